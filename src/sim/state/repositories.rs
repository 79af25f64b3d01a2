//! Repositories, and the scopes and groups in which runners register.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{JobState, RepositoryId, RunId, State, Status};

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

pub struct Group {
    pub id: u64,
    pub name: String,
    pub allows_public_repositories: bool,
}

impl Group {
    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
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
            None => self.organizations.contains_key(&path).then_some(Scope::Organization(path)),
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
                self.add_organization(path);
                Scope::Organization(path.to_lowercase())
            }
        }
    }

    fn add_organization(&mut self, name: &str) {
        let installation = self.new_id();
        self.organizations.entry(name.to_lowercase()).or_insert(installation);
    }

    /// Whether the scope is this organization or one of its repositories.
    pub(in crate::sim) fn is_within(&self, scope: &Scope, organization: &str) -> bool {
        match scope {
            Scope::Repository(id) => self.repositories[id].owner.eq_ignore_ascii_case(organization),
            Scope::Organization(name) => name == organization,
            Scope::Enterprise => false,
        }
    }

    pub(super) fn repository_named(&mut self, full_name: &str) -> &mut Repository {
        let (owner, name) = full_name.split_once('/').unwrap_or((full_name, full_name));
        self.add_organization(owner);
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
        self.assign_all();
    }

    pub(in crate::sim) fn rename(&mut self, repository: &str, new_name: &str) {
        let (owner, name) = new_name.split_once('/').unwrap_or((new_name, new_name));
        let repository = self.repository_named(repository);
        (repository.owner, repository.name) = (owner.into(), name.into());
        let id = repository.id;
        self.repository_names.insert(new_name.to_lowercase(), id);
        self.add_organization(owner);
    }

    pub(in crate::sim) fn set_group(&mut self, name: &str, allows_public_repositories: bool) -> u64 {
        let existing = self.groups.iter().find(|group| group.is_named(name));
        let id = existing.map_or(self.groups.len() as u64 + 1, |group| group.id);
        self.groups.retain(|group| group.id != id);
        self.groups.insert(id as usize - 1, Group { id, name: name.into(), allows_public_repositories });
        self.assign_all();
        id
    }

    /// A repository has only the default group.
    pub(in crate::sim) fn group(&self, scope: &Scope, id: u64) -> Option<&Group> {
        self.groups.iter().find(|group| group.id == id && (id == 1 || !matches!(scope, Scope::Repository(_))))
    }

    /// Whether a runner at this scope and in this group may take the job, labels aside.
    pub(super) fn may_serve(&self, scope: &Scope, group: u64, job: &JobState) -> bool {
        let (repository, Some(group)) = (&self.repositories[&job.repository], self.group(scope, group))
        else {
            return false;
        };
        let is_admitted = group.allows_public_repositories
            || repository.visibility == Visibility::Private
            || matches!(scope, Scope::Repository(_));
        scope.covers(repository) && is_admitted && job.group.as_ref().is_none_or(|name| group.is_named(name))
    }
}
