//! Asks GitHub whether a config can work, so that a mistake shows at the start and not at the first job.

mod strangers;

use std::time::Duration;

use anyhow::anyhow;
use http::StatusCode;
use strangers::Strangers;
pub use strangers::exposure;
use tokio::time::timeout;

use super::{
    client::{Client, Error},
    pages::Pages,
    wire,
};
use crate::config::{Config, Login, Scope};

/// A repository has no other.
pub const DEFAULT_GROUP: u64 = 1;
const PATIENCE: Duration = Duration::from_secs(5);

/// What GitHub has said. Nothing, if it is away: the planner still keeps public jobs from pools that are not.
#[derive(Default)]
pub struct Access {
    pub repository: Option<wire::Repository>,
    pub group: Option<u64>,
    strangers: Strangers,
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
    access.strangers.vet(config).map(|()| access)
}

/// Refuses only the pools that strangers could reach, for a source that needs no more of the REST API.
pub async fn check_strangers(client: &Client, config: &Config) -> anyhow::Result<()> {
    let (scope, name) = (&config.github.site.scope, config.github.runner_group.as_deref());
    if let Scope::Repository { .. } = scope {
        return check(client, config).await.map(drop);
    }
    if config.pools.iter().all(|pool| exposure(pool).is_none()) {
        return Ok(());
    }
    let asking = async {
        let group = group(client, &scope.api_path(), name).await.ok();
        Strangers::of_group(group.as_ref(), client, config).await
    };
    timeout(PATIENCE, asking).await.unwrap_or_default().vet(config)
}

/// The runner group of this name, or else the default one.
pub async fn group(client: &Client, scope: &str, name: Option<&str>) -> Result<wire::Group, Error> {
    let path = format!("{scope}/actions/runner-groups?");
    let groups = Pages::<wire::Group>::default().reread(client, client.book_read(), &path, Some).await?;
    groups.items().find(|group| is_named(group, name)).cloned().ok_or_else(|| Error::NoGroup {
        name: name.unwrap_or("Default").into(),
        known: groups.items().map(|group| group.name.clone()).collect(),
    })
}

/// Without a name, whether it is the default group.
pub fn is_named(group: &wire::Group, name: Option<&str>) -> bool {
    name.map_or(group.id == DEFAULT_GROUP, |name| name.to_lowercase() == group.name.to_lowercase())
}

async fn check_repository(client: &Client, config: &Config) -> anyhow::Result<Access> {
    let site = &config.github.site;
    let reply = client.get(&site.scope.api_path()).await;
    let repository: wire::Repository = match reply.and_then(|reply| reply.json()) {
        Ok(repository) => repository,
        Err(error) => return explain(error, config),
    };
    let strangers = Strangers::of_repository(&repository, config);
    Ok(Access { repository: Some(repository), group: None, strangers })
}

async fn check_group(client: &Client, config: &Config) -> anyhow::Result<Access> {
    let (scope, name) = (config.github.site.scope.api_path(), config.github.runner_group.as_deref());
    let runners = format!("{scope}/actions/runners?per_page=1");
    let (runners, group) = tokio::join!(client.get(&runners), group(client, &scope, name));
    let group = match (runners, group) {
        (Err(error), _) => return explain(error, config),
        (_, Err(error)) if name.is_some() => return explain(error, config),
        (_, group) => group.ok(),
    };
    group.iter().for_each(|group| warn_if_closed(group, config));
    let strangers = Strangers::of_group(group.as_ref(), client, config).await;
    Ok(Access { repository: None, group: group.map(|group| group.id), strangers })
}

fn warn_if_closed(group: &wire::Group, config: &Config) {
    let public_pool = config.pools.iter().find(|pool| pool.public);
    if let (Some(false), Some(pool)) = (group.allows_public_repositories, public_pool) {
        tracing::warn!(
            group = group.name,
            pool = &*pool.name,
            "the pool is public, but its runner group admits no public repository, so their jobs will stay queued"
        );
    }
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
