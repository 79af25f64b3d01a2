//! Asks GitHub whether a config can work, so that a mistake shows at the start and not at the first job.

mod strangers;

use std::time::Duration;

use anyhow::anyhow;
use http::StatusCode;
pub use strangers::{Strangers, is_guarded};
use tokio::time::timeout;

use super::{
    client::{Client, Error},
    pages::Pages,
    wire,
};
use crate::config::{Config, Login, Scope};

/// A repository has no other.
pub const DEFAULT_GROUP: u64 = 1;
/// How long a start or a reload waits to hear whether GitHub is as the config needs it.
pub const PATIENCE: Duration = Duration::from_secs(5);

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

/// The runner group of this name, or else the default one. `groups` is the last reading, and is renewed.
pub async fn group(
    client: &Client,
    scope: &str,
    name: Option<&str>,
    groups: &mut Pages<wire::Group>,
) -> Result<wire::Group, Error> {
    let path = format!("{scope}/actions/runner-groups?");
    *groups = groups.reread(client, client.book_read(), &path, Some).await?;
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
    let (runners, mut groups) = (format!("{scope}/actions/runners?per_page=1"), Pages::default());
    let (runners, group) = tokio::join!(client.get(&runners), group(client, &scope, name, &mut groups));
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
    if let Some(pool) = config.pools.iter().find(|pool| pool.public && group.refuses_public()) {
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
