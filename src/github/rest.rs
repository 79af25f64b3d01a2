//! The source that needs only the REST API: it polls for jobs, perhaps behind a webhook, and registers
//! through JIT configs.

use std::{convert::Infallible, sync::Arc};

use async_trait::async_trait;
use axum::Router;
use http::{Method, StatusCode};
use serde_json::json;
use tokio::{
    sync::{Mutex, Semaphore, watch},
    time::{Instant, sleep_until},
};

use super::{
    BadSignatures, Credential, Reporter, Source, Transport,
    access::{self, Access},
    client::{Client, Error, Request},
    lookup,
    poll::{Poller, Reader},
    webhook::Receiver,
    wire,
};
use crate::{
    config::{self, Config},
    model::{Allowance, Fit, Job, JobId, Owner, Quota, RegistrationId, Removal, RunnerId, Wants},
    secrets::Secrets,
};

/// With the poller's reads, these stay under GitHub's limit of 100 requests at once.
const CONCURRENT_REGISTRATIONS: usize = 50;
const CONCURRENT_REMOVALS: usize = 10;

pub struct Rest {
    client: Client,
    settings: config::GitHub,
    /// The API path of what we serve.
    scope: String,
    /// The one repository that we serve, as GitHub had it at the start.
    repository: Option<wire::Repository>,
    owner: Owner,
    /// Absent until GitHub has said, and again once it may have changed.
    group: Mutex<Option<u64>>,
    webhook: Option<Arc<Receiver>>,
    registrations: Semaphore,
    removals: Semaphore,
}

impl Rest {
    pub async fn connect(config: &Config, secrets: &Secrets, transport: Transport) -> anyhow::Result<Self> {
        let (settings, owner) = (config.github.clone(), config.owner.clone());
        let client = Client::new(&settings, secrets, transport).await?;
        let webhook = match &settings.webhook {
            Some(webhook) => Some(Receiver::new(webhook, secrets).await?.into()),
            None => None,
        };
        let Access { repository, group, .. } = access::check(&client, config).await?;
        // Under its present name, which saves a redirect on each request.
        let renamed = repository.as_ref().map(|repository| format!("/repos/{}", repository.full_name));
        Ok(Self {
            client,
            scope: renamed.unwrap_or_else(|| settings.site.scope.api_path()),
            settings,
            repository,
            owner,
            group: group.into(),
            webhook,
            registrations: Semaphore::new(CONCURRENT_REGISTRATIONS),
            removals: Semaphore::new(CONCURRENT_REMOVALS),
        })
    }

    async fn group(&self) -> Result<u64, Error> {
        let Some(name) = &self.settings.runner_group else { return Ok(access::DEFAULT_GROUP) };
        let mut known = self.group.lock().await;
        match *known {
            Some(id) => Ok(id),
            None => {
                let group =
                    access::group(&self.client, &self.scope, Some(name), &mut Default::default()).await?;
                Ok(*known.insert(group.id))
            }
        }
    }
}

#[async_trait]
impl Source for Rest {
    async fn watch(&self, report: Reporter<'_>, wants: watch::Receiver<Wants>) -> Infallible {
        let Self { client, settings, scope, repository, owner, .. } = self;
        let reader = Reader { client, settings, scope, owner };
        Poller::new(reader, repository.clone(), self.webhook.as_deref(), report).run(wants).await
    }

    fn webhook(&self) -> Option<Router> {
        self.webhook.clone().map(Receiver::router)
    }

    fn bad_signatures(&self) -> Option<BadSignatures> {
        *self.webhook.as_ref()?.bad_signatures()
    }

    fn unannounced_jobs(&self) -> usize {
        self.webhook.as_deref().map_or(0, Receiver::unannounced_jobs)
    }

    async fn vet(&self, config: &Config) -> anyhow::Result<()> {
        access::check(&self.client, config).await.map(drop)
    }

    fn allowance(&self) -> Allowance {
        self.client.budget().allowance(Instant::now())
    }

    fn quota(&self) -> Option<Quota> {
        self.client.budget().reported
    }

    async fn look_up(&self, repository: &str, id: JobId) -> Result<Option<Job>, Error> {
        lookup::job(&self.client, &self.owner, repository, id).await
    }

    async fn register(&self, runner: &RunnerId, fit: &Fit) -> Result<Credential, Error> {
        let _turn = self.registrations.acquire().await;
        let path = format!("{}/actions/runners/generate-jitconfig", self.scope);
        let body = json!({ "name": runner, "runner_group_id": self.group().await?, "labels": fit.labels });
        let reply = self.client.send(Request { body: Some(body), ..Request::new(Method::POST, &path) }).await;
        if !matches!(reply, Err(Error::RateLimited)) {
            self.client.budget().registrations.note(Instant::now());
        }
        // A group that was deleted and made again has another id.
        if reply.as_ref().is_err_and(Error::is_client_error) {
            *self.group.lock().await = None;
        }
        let jit: wire::JitConfig = reply?.json()?;
        Ok(Credential { registration: jit.runner.id, jit_config: jit.encoded_jit_config.into() })
    }

    async fn deregister(&self, registration: RegistrationId) -> Result<Removal, Error> {
        let _turn = self.removals.acquire().await;
        let book = || self.client.budget().book_removal(Instant::now());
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
