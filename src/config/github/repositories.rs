//! Which of an organization's or an enterprise's repositories are served.

use super::{Error, Keys, Scope, Table};
use crate::config::names::is_plain;

/// Patterns of the form `owner/name`, in lower case. One may end in `*`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Repositories {
    wanted: Vec<String>,
    skipped: Vec<String>,
}

impl Repositories {
    pub(super) fn read(keys: &Keys, table: &Table) -> Result<Self, Error> {
        let scope = &keys.url.scope;
        let list = |key: &str, entries: &Option<Vec<String>>| {
            let qualify = |entry: &String| {
                pattern(entry, scope)
                    .map_err(|fix| table.error(key, format!("`{key}` cannot have {entry:?}")).with_fix(fix))
            };
            entries.as_ref().map(|entries| entries.iter().map(qualify).collect()).transpose()
        };
        let whole_scope = match scope {
            Scope::Repository { owner, name } => format!("{owner}/{name}"),
            Scope::Organization(name) => format!("{name}/*"),
            Scope::Enterprise(_) => "*".into(),
        };
        Ok(Self {
            wanted: list("repositories", &keys.repositories)?.unwrap_or(vec![whole_scope.to_lowercase()]),
            skipped: list("skip_repositories", &keys.skip_repositories)?.unwrap_or_default(),
        })
    }

    pub fn include(&self, full_name: &str) -> bool {
        let name = full_name.to_lowercase();
        let covers = |pattern: &String| {
            pattern.strip_suffix('*').map_or(*pattern == name, |start| name.starts_with(start))
        };
        self.wanted.iter().any(covers) && !self.skipped.iter().any(covers)
    }

    /// The organizations that the config names, some perhaps twice.
    pub fn owners(&self) -> impl Iterator<Item = &str> {
        self.wanted.iter().filter_map(|pattern| Some(pattern.split_once('/')?.0))
    }
}

fn pattern(entry: &str, scope: &Scope) -> Result<String, String> {
    let (owner, name) = match (entry.split_once('/'), scope) {
        (None, Scope::Organization(ours)) => (ours.as_str(), entry),
        (Some((owner, _)), Scope::Organization(ours)) if !owner.eq_ignore_ascii_case(ours) => {
            return Err(format!("name a repository of {ours}"));
        }
        (parts, _) => parts.ok_or("write OWNER/NAME, or OWNER/* for a whole organization")?,
    };
    if owner.is_empty()
        || name.is_empty()
        || !is_plain(owner)
        || !is_plain(name.strip_suffix('*').unwrap_or(name))
    {
        return Err("write a repository's name, or the start of one and then `*`".into());
    }
    Ok(format!("{owner}/{name}").to_lowercase())
}
