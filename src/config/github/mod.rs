//! `[github]`.

mod repositories;
mod site;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

pub use repositories::Repositories;
use serde::{Deserialize, Deserializer, de};
pub use site::{Scope, Site};
use url::Url;

use super::{
    Error,
    table::{Span, Table},
};
use crate::model::{SecretSource, Value};

const TOKEN_VARIABLE: &str = "GITHUB_TOKEN";
pub const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// With a webhook, polling only repairs.
const SWEEP_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq)]
pub struct GitHub {
    pub site: Site,
    pub login: Login,
    pub watch: Watch,
    pub poll_interval: Duration,
    /// Only beside [`Watch::Poll`].
    pub webhook: Option<Webhook>,
    /// By name. Absent for the default group, which is the only one that a repository has.
    pub runner_group: Option<String>,
    pub repositories: Repositories,
    /// Absent when left to `HTTPS_PROXY`.
    pub proxy: Option<Proxy>,
    /// Trusted beside the system's authorities: a PEM file, or a directory of them.
    pub ca_cert: Option<PathBuf>,
}

/// Who the dispatcher is to GitHub.
#[derive(Clone, Debug, PartialEq)]
pub enum Login {
    Token(SecretSource),
    App(App),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct App {
    /// The App's number or its client id.
    #[serde(deserialize_with = "app_id")]
    pub id: String,
    pub private_key: SecretSource,
    /// Absent when GitHub is to be asked for it.
    pub installation: Option<u64>,
}

/// How the dispatcher learns of jobs.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Watch {
    Poll,
    ScaleSet,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub listen: SocketAddr,
    pub secret: SecretSource,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub enum Proxy {
    Open(Url),
    /// An address with a password in it.
    Secret(SecretSource),
}

#[derive(Deserialize)]
struct Keys {
    url: Site,
    token: Option<SecretSource>,
    app: Option<App>,
    watch: Option<Watch>,
    poll_interval: Option<Span>,
    webhook: Option<Webhook>,
    runner_group: Option<String>,
    repositories: Option<Vec<String>>,
    skip_repositories: Option<Vec<String>>,
    proxy: Option<Proxy>,
    ca_cert: Option<PathBuf>,
}

impl GitHub {
    pub(super) fn read(mut table: Table) -> Result<Self, Error> {
        if table.entries.get("watch").and_then(|watch| watch.get_ref().as_str()) == Some("webhook") {
            let fix = "remove `watch`, and add the table [github.webhook] with `listen` and `secret`";
            return Err(table.error("watch", "a webhook is not a value of `watch`").with_fix(fix));
        }
        let keys = table.fields::<Keys>();
        // First, since a misspelt `url` is also a missing one.
        table.finish()?;
        let keys = keys?;
        if let Some((key, problem, fix)) = keys.conflict() {
            return Err(table.error(key, problem).with_fix(fix));
        }
        let default_interval = if keys.webhook.is_some() { SWEEP_INTERVAL } else { POLL_INTERVAL };
        let default_token = || SecretSource::Env(TOKEN_VARIABLE.into());
        Ok(Self {
            watch: keys.watch(),
            repositories: Repositories::read(&keys, &table)?,
            login: keys
                .app
                .map_or_else(|| Login::Token(keys.token.unwrap_or_else(default_token)), Login::App),
            site: keys.url,
            poll_interval: keys.poll_interval.map_or(default_interval, |interval| interval.0),
            webhook: keys.webhook,
            runner_group: keys.runner_group,
            proxy: keys.proxy,
            ca_cert: keys.ca_cert.map(|path| table.source.directory().join(path)),
        })
    }

    /// For a file that has only tasks. It has no address, and so nothing can connect to it.
    pub(super) fn nowhere() -> Self {
        Self {
            // The scope's name goes into the default `name`.
            site: Site { url: String::new(), api: String::new(), scope: Scope::Organization("tasks".into()) },
            login: Login::Token(SecretSource::Env(TOKEN_VARIABLE.into())),
            watch: Watch::Poll,
            poll_interval: POLL_INTERVAL,
            webhook: None,
            runner_group: None,
            repositories: Repositories::default(),
            proxy: None,
            ca_cert: None,
        }
    }

    pub(super) fn credentials(&self) -> impl Iterator<Item = SecretSource> {
        let proxy = if let Some(Proxy::Secret(source)) = &self.proxy { Some(source) } else { None };
        let webhook = self.webhook.as_ref().map(|webhook| &webhook.secret);
        [Some(self.login.secret()), webhook, proxy].into_iter().flatten().cloned()
    }
}

impl Login {
    pub fn secret(&self) -> &SecretSource {
        match self {
            Self::Token(secret) | Self::App(App { private_key: secret, .. }) => secret,
        }
    }
}

impl Keys {
    fn is_repository(&self) -> bool {
        matches!(self.url.scope, Scope::Repository { .. })
    }

    fn watch(&self) -> Watch {
        let can_poll = self.is_repository() || self.webhook.is_some();
        self.watch.unwrap_or(if can_poll { Watch::Poll } else { Watch::ScaleSet })
    }

    /// The first key that does not go with the others, why, and what to do.
    fn conflict(&self) -> Option<(&'static str, &'static str, &'static str)> {
        let is_scale_set = self.watch() == Watch::ScaleSet;
        let list = if self.repositories.is_some() { "repositories" } else { "skip_repositories" };
        let has_list = self.repositories.is_some() || self.skip_repositories.is_some();
        let conflicts = [
            (
                self.poll_interval.is_some_and(|interval| interval.0.is_zero()),
                ("poll_interval", "`poll_interval` must be more than zero", "remove it to get the default"),
            ),
            (
                self.token.is_some() && self.app.is_some(),
                ("token", "there is both a `token` and a [github.app]", "keep one of them"),
            ),
            (
                self.app.is_some() && matches!(self.url.scope, Scope::Enterprise(_)),
                (
                    "app",
                    "GitHub lets no App manage an enterprise's runners",
                    "use a classic `token` with the scope manage_runners:enterprise",
                ),
            ),
            (
                !is_scale_set && !self.is_repository() && self.webhook.is_none(),
                (
                    "watch",
                    "polling alone serves one repository",
                    r#"add a [github.webhook], or set watch = "scale-set""#,
                ),
            ),
            (
                is_scale_set && self.webhook.is_some(),
                ("webhook", "scale sets have no use for a webhook", "remove [github.webhook], or `watch`"),
            ),
            (
                self.runner_group.is_some() && self.is_repository(),
                ("runner_group", "a repository has no runner groups", "remove it, or serve the organization"),
            ),
            (
                self.runner_group.as_ref().is_some_and(|name| name.trim().is_empty()),
                ("runner_group", "`runner_group` is empty", "remove it to use the default group"),
            ),
            (
                has_list && self.is_repository(),
                (list, "`url` already names one repository", "remove the list, or serve the organization"),
            ),
            (
                has_list && is_scale_set,
                (
                    list,
                    "a scale set cannot turn down the jobs that GitHub assigns to it",
                    "name a `runner_group` that is limited to those repositories, or add a [github.webhook]",
                ),
            ),
            (
                self.repositories.as_ref().is_some_and(Vec::is_empty),
                ("repositories", "`repositories` is empty", "remove it to serve every repository"),
            ),
        ];
        conflicts.into_iter().find_map(|(applies, conflict)| applies.then_some(conflict))
    }
}

impl TryFrom<Value> for Proxy {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::Secret(source) => Ok(Self::Secret(source)),
            value => match Self::address(value.text().unwrap_or_default())? {
                url if url.password().is_none() => Ok(Self::Open(url)),
                _ => Err(r#"the address holds a password; make it a secret, as in { env = "GITHUB_PROXY" }"#),
            },
        }
    }
}

impl Proxy {
    /// The error never quotes `text`, which may hold a password.
    pub fn address(text: &str) -> Result<Url, &'static str> {
        let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        url.ok_or("write the proxy's address as in http://proxy.example:3128")
    }
}

fn app_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let is_id =
        |id: &str| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
    match toml::Value::deserialize(deserializer)? {
        toml::Value::Integer(number @ 1..) => Ok(number.to_string()),
        toml::Value::String(id) if is_id(&id) => Ok(id),
        _ => Err(de::Error::custom("give the App ID or the Client ID from the App's settings page")),
    }
}

#[cfg(test)]
mod tests;
