//! Everything that talks to GitHub. The daemon sees only a [`Source`].

mod absent;
mod access;
mod auth;
mod budget;
mod client;
mod doctor;
mod limits;
mod lookup;
mod pages;
mod poll;
mod request;
mod research;
mod rest;
mod scale_set;
mod transport;
mod webhook;
mod wire;

use std::{convert::Infallible, sync::Arc};

use async_trait::async_trait;
use axum::Router;
pub use client::Error;
pub use doctor::examine;
use secrecy::SecretString;
use tokio::sync::watch;
pub use transport::Transport;
pub use webhook::{BadSignatures, listen};

use crate::{
    config::{Config, Watch},
    model::{Allowance, Fit, GitHubReport, Job, JobId, Quota, RegistrationId, Removal, RunnerId, Wants},
    secrets::Secrets,
};

/// Where a watch sends what it sees.
pub type Reporter<'a> = &'a (dyn Fn(GitHubReport) + Send + Sync);

/// A new registration, and the single-use credential with which a runner takes it up.
pub struct Credential {
    pub registration: RegistrationId,
    pub jit_config: SecretString,
}

/// What a source had made at GitHub for itself, in words for an operator.
#[derive(Debug, Default, serde::Serialize)]
pub struct Dismantled {
    pub removed: Vec<String>,
    /// Since jobs still use them.
    pub kept: Vec<String>,
}

/// One way to learn of jobs and to register runners for them.
#[async_trait]
pub trait Source: Send + Sync {
    /// Reports jobs and registrations for as long as it is polled. It outlasts any fault.
    async fn watch(&self, report: Reporter<'_>, wants: watch::Receiver<Wants>) -> Infallible;

    /// Not counting calls of [`register`](Self::register) that have yet to return.
    fn allowance(&self) -> Allowance;

    /// Absent until GitHub has said, and where it has none.
    fn quota(&self) -> Option<Quota>;

    /// The job that has this id in the REST API, if there is one.
    async fn look_up(&self, repository: &str, id: JobId) -> Result<Option<Job>, Error>;

    /// The name of our runner group, if GitHub says that it refuses `repository` for being public. Only a
    /// source that then never hears of the repository's jobs asks.
    async fn group_that_refuses(&self, _repository: &str) -> Option<String> {
        None
    }

    /// Never repeated: the credential in a reply that was lost cannot be had again.
    async fn register(&self, runner: &RunnerId, fit: &Fit) -> Result<Credential, Error>;

    async fn deregister(&self, registration: RegistrationId) -> Result<Removal, Error>;

    /// Where GitHub's deliveries go, if this source takes any. Whoever runs the source serves it.
    fn webhook(&self) -> Option<Router> {
        None
    }

    fn bad_signatures(&self) -> Option<BadSignatures> {
        None
    }

    /// How many jobs were queued since the webhook's last delivery, and found by polling.
    fn unannounced_jobs(&self) -> usize {
        0
    }

    /// Refuses what [`connect`] would refuse of a config that is about to be reloaded, such as a pool
    /// that is unsafe for a public repository. It has the same `[github]`, and nothing changes yet.
    async fn vet(&self, _config: &Config) -> anyhow::Result<()> {
        Ok(())
    }

    /// A reload has put `config` in force. It has the same `[github]`, but its pools may differ.
    fn reconfigure(&self, _config: &Config) {}

    /// Returns once GitHub has been told that a watch which was dropped is over, so that another can begin.
    async fn close(&self) {}

    /// From now on a watch only reads: it makes nothing at GitHub, and draws no job to us.
    fn observe_only(&self) {}

    /// Removes what watches have made at GitHub, as far as no job uses it.
    async fn dismantle(&self) -> Result<Dismantled, Error> {
        Ok(Dismantled::default())
    }
}

/// Fails on what waiting will not mend, such as a wrong token. A GitHub that is away is no error.
pub async fn connect(config: &Config, secrets: &Secrets) -> anyhow::Result<Arc<dyn Source>> {
    if !config.has_github() {
        return Ok(Arc::new(absent::NoGitHub));
    }
    connect_through(Transport::network(&config.github, secrets).await?, config, secrets).await
}

pub async fn connect_through(
    transport: Transport,
    config: &Config,
    secrets: &Secrets,
) -> anyhow::Result<Arc<dyn Source>> {
    Ok(match config.github.watch {
        Watch::Poll => Arc::new(rest::Rest::connect(config, secrets, transport).await?),
        Watch::ScaleSet => Arc::new(scale_set::ScaleSets::connect(config, secrets, transport).await?),
    })
}
