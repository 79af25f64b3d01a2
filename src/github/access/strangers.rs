//! Keeps pools with secrets or host access from where anyone's pull request could take their runners.
//!
//! The planner launches nothing for a public repository's job. That is not enough: GitHub gives such a
//! job any idle runner that fits, whoever it was launched for.

use anyhow::bail;

use crate::{
    config::{Config, Scope},
    github::{
        client::Client,
        pages::Pages,
        wire::{Group, Repository},
    },
    model::Pool,
};

/// Whether the jobs of a public repository can take our runners.
#[derive(Default)]
pub enum Strangers {
    KeptOut,
    /// GitHub has not said.
    #[default]
    Possible,
    /// How they get in, and how else they could be kept out.
    LetIn {
        how: String,
        or_else: &'static str,
    },
}

impl Strangers {
    pub fn of_repository(repository: &Repository, config: &Config) -> Self {
        match repository.private {
            true => Self::KeptOut,
            false => Self::LetIn { how: format!("{} is public", config.github.site.url), or_else: "" },
        }
    }

    /// `group` is absent if it could not be read.
    pub async fn of_group(group: Option<&Group>, client: &Client, config: &Config) -> Self {
        let admitting = group.filter(|group| group.allows_public_repositories == Some(true));
        let let_in = |whom: &str| {
            admitting.map_or(Self::Possible, |group| Self::LetIn {
                how: format!("the runner group `{}` admits {whom}", group.name),
                or_else: "; or else close the group to public repositories, or name another `runner_group`",
            })
        };
        let scope = &config.github.site.scope;
        if group.is_some_and(Group::refuses_public) {
            return Self::KeptOut;
        }
        // An enterprise's repositories cannot be listed, and without such a pool they do not matter.
        if !matches!(scope, Scope::Organization(_)) || guarded(config).next().is_none() {
            return let_in("public repositories");
        }
        let path = format!("{}/repos?type=public&", scope.api_path());
        let name_if_public = |repository: Repository| (!repository.private).then_some(repository.full_name);
        match Pages::read(client, &path, name_if_public).await {
            Ok(public) => match public.items().next() {
                Some(name) => let_in(&format!("public repositories, such as {name}")),
                None => Self::KeptOut,
            },
            Err(_) => Self::Possible,
        }
    }

    pub fn vet(&self, config: &Config) -> anyhow::Result<()> {
        // A forecast knows whether its own run's repository is public, but not the others.
        let is_shared = !matches!(config.github.site.scope, Scope::Repository { .. });
        for (pool, exposure) in guarded(config) {
            let name = &*pool.name;
            match self {
                Self::KeptOut => {}
                Self::LetIn { how, or_else } => bail!(
                    "{how}, so anyone's pull request can run on pool `{name}`, which gives jobs {exposure}\n  \
                     fix: if that is acceptable, add `public = true` to the pool{or_else}"
                ),
                // The planner never sees the job that takes a runner which stands ready.
                Self::Possible if !pool.warm.is_off() || (pool.ahead && is_shared) => bail!(
                    "pool `{name}` keeps runners ready that give jobs {exposure}, and GitHub has not confirmed that \
                     no public repository can use them\n  \
                     fix: start again once GitHub answers, close the runner group to public repositories, or add `public = true`"
                ),
                Self::Possible => tracing::warn!(
                    pool = name,
                    "GitHub has not confirmed that public repositories are kept from this pool's runners"
                ),
            }
        }
        Ok(())
    }
}

/// Whether `pool` must be kept from the jobs of public repositories.
pub fn is_guarded(pool: &Pool) -> bool {
    exposure(pool).is_some()
}

/// What `pool` gives a job, if that is why.
fn exposure(pool: &Pool) -> Option<&'static str> {
    pool.shapes.values().filter(|_| !pool.public).find_map(|shape| shape.exposure())
}

fn guarded(config: &Config) -> impl Iterator<Item = (&Pool, &'static str)> {
    config.pools.iter().filter_map(|pool| Some((pool, exposure(pool)?)))
}
