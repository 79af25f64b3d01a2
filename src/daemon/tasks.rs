//! Tasks in a daemon's life.

use std::{convert::Infallible, future::pending};

use async_trait::async_trait;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{Calls, HEARTBEAT};
use crate::{
    github::{Credential, Error, Reporter, Source},
    model::{Allowance, Fit, GitHubReport, Job, JobId, Quota, RegistrationId, Removal, RunnerId, Wants},
    task::{Deployment, Keeper},
};

impl Calls {
    pub(super) fn deployment(&self) -> Deployment<'_> {
        let (setup, services) = (&self.setup, &self.services);
        let (secrets, backends) = (&services.secrets, &services.backends);
        Deployment { config: &setup.config, blueprints: &setup.blueprints, secrets, backends }
    }
}

/// Keeps the schedules of whichever config is in force.
pub async fn keep(mut current: watch::Receiver<Calls>) -> Infallible {
    let mut keeper = Keeper::default();
    loop {
        let calls = current.borrow_and_update().clone();
        let pause = keeper.round(&calls.deployment()).await;
        if let Ok(Err(_)) = timeout(pause, current.changed()).await {
            return pending().await;
        }
    }
}

/// The source of a config without `[github]`. It has no jobs and no runners, and says so.
pub struct NoGitHub;

impl NoGitHub {
    fn refusal() -> Error {
        Error::SignIn { cause: "the config has no [github] table".into(), is_lasting: true }
    }
}

#[async_trait]
impl Source for NoGitHub {
    async fn watch(&self, report: Reporter<'_>, _: watch::Receiver<Wants>) -> Infallible {
        loop {
            report(GitHubReport::JobsReadUpTo(Instant::now()));
            report(GitHubReport::Registrations { begun: Instant::now(), all: Vec::new() });
            sleep(HEARTBEAT).await;
        }
    }

    fn allowance(&self) -> Allowance {
        Allowance { registrations: 0, refused_until: None }
    }

    fn quota(&self) -> Option<Quota> {
        None
    }

    async fn look_up(&self, _: &str, _: JobId) -> Result<Option<Job>, Error> {
        Ok(None)
    }

    async fn register(&self, _: &RunnerId, _: &Fit) -> Result<Credential, Error> {
        Err(Self::refusal())
    }

    async fn deregister(&self, _: RegistrationId) -> Result<Removal, Error> {
        Err(Self::refusal())
    }
}
