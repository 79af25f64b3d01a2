//! The source of a config without `[github]`. It has no jobs and no runners, and says so.

use std::{convert::Infallible, time::Duration};

use async_trait::async_trait;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{Credential, Error, Reporter, Source};
use crate::model::{
    Allowance, Fit, GitHubReport, Job, JobId, Quota, RegistrationId, Removal, RunnerId, Wants,
};

/// Readiness asks for a recent reading.
const REPORT_EVERY: Duration = Duration::from_secs(5);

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
            sleep(REPORT_EVERY).await;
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
