//! Asks GitHub whether a config can work, so that a mistake shows at the start and not at the first job.

use std::time::Duration;

use anyhow::{anyhow, bail};
use http::StatusCode;
use tokio::time::timeout;

use super::{
    client::{Client, Error},
    pages::Pages,
    wire,
};
use crate::{
    config::{Config, Login, Scope},
    model::Pool,
};

/// A repository has no other.
pub const DEFAULT_GROUP: u64 = 1;
const PATIENCE: Duration = Duration::from_secs(5);

/// What GitHub has said. Nothing, if it is away: the planner still keeps public jobs from pools that are not.
#[derive(Default)]
pub struct Access {
    pub repository: Option<wire::Repository>,
    pub group: Option<u64>,
    /// Whether no public repository's job can take our runners.
    is_private: bool,
}

/// Fails on what waiting will not mend.
pub async fn check(client: &Client, config: &Config) -> anyhow::Result<Access> {
    // A reload is often for a new credential, and must not be refused for the old one.
    client.auth.expect_change();
    let checking = async {
        match config.github.site.scope {
            Scope::Repository { .. } => check_repository(client, config).await,
            _ => check_group(client, config).await,
        }
    };
    let access = timeout(PATIENCE, checking).await.unwrap_or_else(|_| Ok(Access::default()))?;
    // The planner never sees the job that takes a warm runner, and so cannot keep it away.
    let warm = config.pools.iter().filter(|pool| !pool.warm.is_off());
    if let Some((pool, exposure)) = exposed(warm).filter(|_| !access.is_private) {
        bail!(
            "pool `{pool}` keeps runners warm that give jobs {exposure}, and GitHub has not confirmed that \
             no public repository can use them\n  \
             fix: start again once GitHub answers, close the runner group to public repositories, or add `public = true`"
        );
    }
    Ok(access)
}

/// The runner group of this name, or else the default one.
pub async fn group(client: &Client, scope: &str, name: Option<&str>) -> Result<wire::Group, Error> {
    let path = format!("{scope}/actions/runner-groups?");
    let groups = Pages::<wire::Group>::default().reread(client, client.book_read(), &path, Some).await?;
    let is_it = |group: &&wire::Group| {
        name.map_or(group.id == DEFAULT_GROUP, |name| name.to_lowercase() == group.name.to_lowercase())
    };
    groups.items().find(is_it).cloned().ok_or_else(|| Error::NoGroup {
        name: name.unwrap_or("Default").into(),
        known: groups.items().map(|group| group.name.clone()).collect(),
    })
}

async fn check_repository(client: &Client, config: &Config) -> anyhow::Result<Access> {
    let site = &config.github.site;
    let reply = client.read(client.book_read(), &site.scope.api_path(), None).await;
    let repository: wire::Repository = match reply.and_then(|reply| reply.json()) {
        Ok(repository) => repository,
        Err(error) => return explain(error, config),
    };
    if let Some((pool, exposure)) = exposed(config.pools.iter()).filter(|_| !repository.private) {
        bail!(
            "{} is public, so anyone's pull request can run on pool `{pool}`, which gives jobs {exposure}\n  \
             fix: if that is acceptable, add `public = true` to the pool",
            site.url
        );
    }
    Ok(Access { is_private: repository.private, repository: Some(repository), group: None })
}

async fn check_group(client: &Client, config: &Config) -> anyhow::Result<Access> {
    let (scope, name) = (config.github.site.scope.api_path(), config.github.runner_group.as_deref());
    let runners = format!("{scope}/actions/runners?per_page=1");
    let (runners, group) =
        tokio::join!(client.read(client.book_read(), &runners, None), group(client, &scope, name));
    let group = match (runners, group) {
        (Err(error), _) => return explain(error, config),
        (_, Ok(group)) => group,
        (_, Err(error)) if name.is_some() => return explain(error, config),
        (_, Err(_)) => return Ok(Access::default()),
    };
    warn_of_mismatch(&group, config);
    Ok(Access {
        repository: None,
        group: Some(group.id),
        is_private: group.allows_public_repositories == Some(false),
    })
}

/// Warnings only, since the group may be limited to repositories that are all private.
fn warn_of_mismatch(group: &wire::Group, config: &Config) {
    let public_pool = config.pools.iter().find(|pool| pool.public);
    match (group.allows_public_repositories, exposed(config.pools.iter()), public_pool) {
        (Some(true), Some((pool, exposure)), _) => tracing::warn!(
            group = group.name,
            pool,
            "the runner group admits public repositories, whose jobs can take an idle runner and so get {exposure}"
        ),
        (Some(false), _, Some(pool)) => tracing::warn!(
            group = group.name,
            pool = &*pool.name,
            "the pool is public, but its runner group admits no public repository, so their jobs will stay queued"
        ),
        _ => {}
    }
}

/// A pool that is not meant for public repositories, and what it would give their jobs.
fn exposed<'a>(pools: impl Iterator<Item = &'a Pool>) -> Option<(&'a str, &'static str)> {
    let mut pools = pools.filter(|pool| !pool.public);
    pools.find_map(|pool| Some((&*pool.name, pool.shapes.values().find_map(|shape| shape.exposure())?)))
}

fn explain(error: Error, config: &Config) -> anyhow::Result<Access> {
    let (url, login) = (&config.github.site.url, &config.github.login);
    let who = if matches!(login, Login::App(_)) { "the App" } else { "the token" };
    let meaning = match (&error, error.status()) {
        (Error::SignIn { is_lasting: true, .. } | Error::NoGroup { .. }, _) => return Err(error.into()),
        (_, Some(StatusCode::UNAUTHORIZED)) => {
            format!("GitHub does not accept the token in {}", login.secret())
        }
        (_, Some(StatusCode::FORBIDDEN)) => format!("{who} lacks a permission for {url}"),
        (_, Some(StatusCode::NOT_FOUND)) => format!("{url} does not exist, or {who} cannot see it"),
        _ => return Ok(Access::default()),
    };
    Err(anyhow!(error).context(meaning))
}
