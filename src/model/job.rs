//! What GitHub knows: jobs and runner registrations.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Labels, RunnerId};

macro_rules! github_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

github_id!(
    /// A GitHub Actions job.
    JobId
);
github_id!(
    /// A workflow run.
    RunId
);
github_id!(
    /// GitHub's own number for a runner.
    RegistrationId
);

/// A GitHub Actions job, as last read.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub run: RunId,
    /// `OWNER/NAME`.
    pub repository: Arc<str>,
    /// Whether the repository is public, so that the job may come from anyone.
    pub is_public: bool,
    /// Chosen by whoever wrote the workflow: show it as text, and never launch anything from it.
    pub name: Arc<str>,
    pub labels: Labels,
    pub status: JobStatus,
    pub created: Timestamp,
    /// Like `created`, these are by GitHub's clock. They are absent where it has not said.
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// The runner that took the job, if it is one of ours.
    pub runner: Option<RunnerId>,
}

/// In the order in which a job goes through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobStatus {
    /// Kept back by GitHub, for an approval or a concurrency group.
    Held,
    Queued,
    Running,
    Completed,
}

/// A job, as one delivery or reading has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub job: Job,
    /// Of its run.
    pub attempt: u32,
    /// It means nothing until the job is over.
    pub conclusion: Conclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conclusion {
    Succeeded,
    Skipped,
    /// Or was cancelled, or timed out.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkflowId {
    /// `OWNER/NAME`.
    pub repository: Arc<str>,
    /// A repository's runs that lack one count as one workflow.
    pub id: Option<u64>,
}

/// What a run is a run of.
#[derive(Clone, Debug)]
pub struct Origin {
    pub workflow: WorkflowId,
    pub event: Option<Arc<str>>,
    pub branch: Option<Arc<str>>,
}

/// Jobs that a run is likely to queue within a runner's boot.
#[derive(Clone, Debug, PartialEq)]
pub struct Expected {
    pub run: RunId,
    pub repository: Arc<str>,
    pub is_public: bool,
    pub labels: Labels,
    pub count: usize,
}

/// One of our runners, as GitHub lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub runner: RunnerId,
    pub id: RegistrationId,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Offline,
    Idle,
    Busy,
}
