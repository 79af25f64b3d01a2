//! Repositories, and the scopes at which runners register.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{RepositoryId, RunId, State, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Visibility {
    Private,
    Public,
}

pub struct Repository {
    pub id: RepositoryId,
    pub owner: String,
    pub name: String,
    pub visibility: Visibility,
    pub pushed_at: Instant,
    /// Each run is under its status, and under `None`.
    pub runs: BTreeMap<Option<Status>, BTreeSet<RunId>>,
}

impl Repository {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Repository(RepositoryId),
    /// In lowercase.
    Organization(String),
    Enterprise,
}

impl Scope {
    pub fn covers(&self, repository: &Repository) -> bool {
        match self {
            Self::Repository(id) => *id == repository.id,
            Self::Organization(name) => name.eq_ignore_ascii_case(&repository.owner),
            Self::Enterprise => true,
        }
    }
}

impl State {
    /// Finds `owner/repo`, `owner` or `enterprises/slug`.
    pub(in crate::sim) fn scope(&self, path: &str) -> Option<Scope> {
        let path = path.to_lowercase();
        match path.split_once('/') {
            Some(("enterprises", slug)) => {
                slug.eq_ignore_ascii_case(&self.settings.enterprise).then_some(Scope::Enterprise)
            }
            Some(_) => self.repository_names.get(&path).copied().map(Scope::Repository),
            None => self.organizations.contains(&path).then_some(Scope::Organization(path)),
        }
    }

    /// As [`scope`](Self::scope), but creates what is missing.
    pub(in crate::sim) fn mention(&mut self, path: &str) -> Scope {
        match path.split_once('/') {
            Some(("enterprises", slug)) => {
                self.settings.enterprise = slug.into();
                Scope::Enterprise
            }
            Some(_) => Scope::Repository(self.repository_named(path).id),
            None => {
                self.organizations.insert(path.to_lowercase());
                Scope::Organization(path.to_lowercase())
            }
        }
    }

    pub(super) fn repository_named(&mut self, full_name: &str) -> &mut Repository {
        let (owner, name) = full_name.split_once('/').unwrap_or((full_name, full_name));
        self.organizations.insert(owner.to_lowercase());
        let unused = self.new_id();
        let id = *self.repository_names.entry(full_name.to_lowercase()).or_insert(unused);
        self.repositories.entry(id).or_insert_with(|| Repository {
            id,
            owner: owner.into(),
            name: name.into(),
            visibility: Visibility::Private,
            pushed_at: self.clock.start,
            runs: BTreeMap::new(),
        })
    }

    pub(in crate::sim) fn set_visibility(&mut self, repository: &str, visibility: Visibility) {
        self.repository_named(repository).visibility = visibility;
    }
}
