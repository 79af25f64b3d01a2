//! The address in `github.url`.

use serde::Deserialize;
use url::Url;

use crate::config::names::is_plain;

/// What the dispatcher serves, and where its API is.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Site {
    /// The address in one spelling, without a trailing slash or `.git`.
    pub url: String,
    /// The base of the REST API, without a trailing slash.
    pub api: String,
    pub scope: Scope,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Repository { owner: String, name: String },
    Organization(String),
    Enterprise(String),
}

impl Site {
    /// `url` without its path.
    pub fn origin(&self) -> &str {
        self.url.match_indices('/').nth(2).map_or(&self.url, |(at, _)| &self.url[..at])
    }
}

impl Scope {
    pub fn name(&self) -> &str {
        match self {
            Self::Repository { name, .. } | Self::Organization(name) | Self::Enterprise(name) => name,
        }
    }

    /// Where the REST API keeps it.
    pub fn api_path(&self) -> String {
        match self {
            Self::Repository { owner, name } => format!("/repos/{owner}/{name}"),
            Self::Organization(name) => format!("/orgs/{name}"),
            Self::Enterprise(name) => format!("/enterprises/{name}"),
        }
    }
}

impl TryFrom<String> for Site {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const FORM: &str = "write the address as a browser shows it, such as https://github.com/OWNER/NAME";
        let url = Url::parse(text.trim()).map_err(|_| FORM)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("the address holds credentials; move them to `token`");
        }
        let path = url.path().trim_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        // No account or repository can have such a name.
        if path.split('/').any(|name| ["", ".", ".."].contains(&name)) || path.ends_with(".git") {
            return Err(FORM);
        }
        let scheme = url.scheme();
        if !["https", "http"].contains(&scheme) || !path.split('/').all(is_plain) {
            return Err(FORM);
        }
        let scope = match path.split('/').collect::<Vec<_>>()[..] {
            [name] => Scope::Organization(name.into()),
            [first, name] if first.eq_ignore_ascii_case("enterprises") => Scope::Enterprise(name.into()),
            [first, _] if first.eq_ignore_ascii_case("orgs") => {
                return Err("leave out `orgs/`: https://github.com/NAME");
            }
            [owner, name] => Scope::Repository { owner: owner.into(), name: name.into() },
            _ => return Err(FORM),
        };

        let host = if url.authority() == "www.github.com" { "github.com" } else { url.authority() };
        let is_cloud = host == "github.com" || host.ends_with(".ghe.com");
        if is_cloud && scheme == "http" {
            return Err("use https, or the token would travel in the clear");
        }
        let api = if is_cloud || host == "github.localhost" {
            format!("{scheme}://api.{host}")
        } else {
            format!("{scheme}://{host}/api/v3")
        };
        Ok(Self { url: format!("{scheme}://{host}/{path}"), api, scope })
    }
}
