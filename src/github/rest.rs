//! The source that needs only the REST API: it polls for jobs, and registers through JIT configs.

use std::{convert::Infallible, time::Duration};

use anyhow::{anyhow, bail};
use async_trait::async_trait;
use http::{Method, StatusCode};
use serde_json::json;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep_until, timeout},
};

use super::{
    Credential, Reporter, Source, Transport,
    client::{Client, Error, Request},
    poll::Poller,
    wire,
};
use crate::{
    config::Config,
    model::{Allowance, Fit, Owner, RegistrationId, Removal, RunnerId, Wants},
    secrets::Secrets,
};

/// With the poller's reads, these stay under GitHub's limit of 100 requests at once.
const CONCURRENT_REGISTRATIONS: usize = 50;
const CONCURRENT_REMOVALS: usize = 10;
/// How long a start waits to hear whether the repository is as the config needs it.
const CHECK_PATIENCE: Duration = Duration::from_secs(5);
/// A repository has only the default group.
const RUNNER_GROUP: u32 = 1;

pub struct Rest {
    client: Client,
    /// The API path of what we serve.
    scope: String,
    owner: Owner,
    poll_interval: Duration,
    registrations: Semaphore,
    removals: Semaphore,
}

impl Rest {
    pub async fn connect(config: &Config, secrets: &Secrets, transport: Transport) -> anyhow::Result<Self> {
        let client = Client::new(&config.github, secrets, transport).await?;
        let mut scope = config.github.site.scope.api_path();
        if let Some(repository) = check_repository(&client, &scope, config).await? {
            // Under its present name, which saves a redirect on each request.
            scope = format!("/repos/{}", repository.full_name);
        }
        Ok(Self {
            client,
            scope,
            owner: config.owner.clone(),
            poll_interval: config.github.poll_interval,
            registrations: Semaphore::new(CONCURRENT_REGISTRATIONS),
            removals: Semaphore::new(CONCURRENT_REMOVALS),
        })
    }
}

/// Nothing, if GitHub is away. The planner still keeps public jobs from pools that are not.
async fn check_repository(
    client: &Client,
    path: &str,
    config: &Config,
) -> anyhow::Result<Option<wire::Repository>> {
    let url = &config.github.site.url;
    let reply = timeout(CHECK_PATIENCE, client.read(client.book_read(), path, None)).await;
    let repository: wire::Repository = match reply.map(|reply| reply?.json()) {
        Ok(Ok(repository)) => repository,
        Ok(Err(error)) if error.status() == Some(StatusCode::UNAUTHORIZED) => {
            return Err(anyhow!(error)
                .context(format!("GitHub does not accept the token in {}", config.github.login.secret())));
        }
        Ok(Err(error)) if error.status() == Some(StatusCode::NOT_FOUND) => {
            return Err(anyhow!(error).context(format!("{url} does not exist, or the token cannot see it")));
        }
        _ => return Ok(None),
    };
    for pool in config.pools.iter().filter(|pool| !repository.private && !pool.public) {
        if let Some(exposure) = pool.shapes.values().find_map(|shape| shape.exposure()) {
            bail!(
                "{url} is public, so anyone's pull request can run on pool `{}`, which gives jobs {exposure}\n  \
                 fix: if that is acceptable, add `public = true` to the pool",
                pool.name
            );
        }
    }
    Ok(Some(repository))
}

#[async_trait]
impl Source for Rest {
    async fn watch(&self, report: Reporter<'_>, wants: watch::Receiver<Wants>) -> Infallible {
        Poller::new(&self.client, &self.scope, &self.owner, self.poll_interval, report).run(wants).await
    }

    async fn vet(&self, config: &Config) -> anyhow::Result<()> {
        check_repository(&self.client, &self.scope, config).await.map(drop)
    }

    fn allowance(&self) -> Allowance {
        self.client.budget().allowance(Instant::now())
    }

    async fn register(&self, runner: &RunnerId, fit: &Fit) -> Result<Credential, Error> {
        let _turn = self.registrations.acquire().await;
        let path = format!("{}/actions/runners/generate-jitconfig", self.scope);
        let body = json!({ "name": runner, "runner_group_id": RUNNER_GROUP, "labels": fit.labels });
        let reply = self.client.send(Request { body: Some(body), ..Request::new(Method::POST, &path) }).await;
        if !matches!(reply, Err(Error::RateLimited)) {
            self.client.budget().note_registration(Instant::now());
        }
        let jit: wire::JitConfig = reply?.json()?;
        Ok(Credential { registration: jit.runner.id, jit_config: jit.encoded_jit_config.into() })
    }

    async fn deregister(&self, registration: RegistrationId) -> Result<Removal, Error> {
        let _turn = self.removals.acquire().await;
        let book = || {
            let (mut budget, now) = (self.client.budget(), Instant::now());
            budget.silent_until(now).map_or_else(|| budget.book_removal(now), Err)
        };
        while let Err(later) = book() {
            sleep_until(later).await;
        }
        let path = format!("{}/actions/runners/{registration}", self.scope);
        match self.client.send(Request::new(Method::DELETE, &path)).await {
            Ok(_) => Ok(Removal::Removed),
            Err(error) => match error.status() {
                Some(StatusCode::NOT_FOUND) => Ok(Removal::WasGone),
                Some(StatusCode::UNPROCESSABLE_ENTITY) => Ok(Removal::Busy),
                _ => Err(error),
            },
        }
    }
}
