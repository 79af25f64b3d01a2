//! What GitHub and the backends report. Each report states how things are, never a +1 or -1, so
//! one that is lost or repeated does no lasting harm.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Job, JobId, Metadata, Origin, Registration, RunId, RunnerId, Sighting, WorkflowId};

/// News from GitHub, whichever source it came by.
#[derive(Clone, Debug)]
pub enum GitHubReport {
    /// These jobs are new or have changed.
    Jobs(Vec<Job>),
    /// GitHub no longer has these jobs.
    JobsGone(Vec<JobId>),
    /// Every job that was queued or taken before this instant has been reported as such. Of an
    /// organization, this leaves out the repositories in which nothing was known to be going on.
    JobsReadUpTo(Instant),
    /// All our registrations, from a listing that began at `begun`.
    Registrations { begun: Instant, all: Vec<Registration> },
    /// News of a run that is under way, for the forecast.
    Course(Course),
    /// A workflow's recent runs, whole. `clock` is what GitHub's showed, and when.
    Precedents { workflow: WorkflowId, runs: Vec<Course>, clock: Option<(Timestamp, Instant)> },
}

/// How a run goes, or went.
#[derive(Clone, Debug)]
pub struct Course {
    pub run: RunId,
    /// Deliveries do not tell it.
    pub origin: Option<Origin>,
    /// The jobs that are new or have changed, and those that GitHub no longer has.
    pub jobs: Vec<Sighting>,
    pub gone: Vec<JobId>,
}

/// News from a backend.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every report is of the large kind")]
pub enum BackendReport {
    /// All our workloads, from a listing that began at `begun`.
    Listing {
        begun: Instant,
        all: Vec<Observed>,
    },
    Changed(Observed),
    Gone(RunnerId),
}

/// One of our workloads, as its backend has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Observed {
    pub runner: RunnerId,
    pub metadata: Option<Metadata>,
    pub phase: Phase,
    /// Where a cluster has placed it.
    pub node: Option<Arc<str>>,
}

/// How far a workload has come. The texts are the backend's own words, for an operator to read.
#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// Only a part exists, such as the secret: a launch or a removal is under way, or was cut short.
    Partial,
    /// Waiting for room.
    Pending {
        reason: Option<String>,
    },
    /// Placed, and pulling its image or running its init containers.
    Starting {
        detail: Option<String>,
    },
    Running,
    /// On a node that the backend has lost touch with. It may well be running.
    Unreachable,
    /// Over for good.
    Ended {
        reason: String,
        exit_code: Option<i64>,
        /// Whether the kernel killed any of its processes for passing the memory limit. A runner outlives
        /// the step that was killed, and exits with 0.
        ran_out_of_memory: bool,
    },
}

impl Phase {
    /// An end that is not known to be for lack of memory.
    pub fn ended(reason: impl Into<String>, exit_code: Option<i64>) -> Self {
        Self::Ended { reason: reason.into(), exit_code, ran_out_of_memory: false }
    }
}

/// What the planner is waiting to hear from GitHub, so that requests go where they matter.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wants {
    /// A reading of the queued jobs that begins after this instant.
    pub jobs_after: Option<Instant>,
    /// Frequent listings of the registrations, some of which are about to change.
    pub registrations: bool,
    /// Runs in which a job has just ended, and when. The next stage is likely to follow.
    pub runs: BTreeMap<RunId, Instant>,
    /// A [`Course`] with each change in a run.
    pub courses: bool,
    /// Runs whose next jobs have runners waiting, and so can start at any moment.
    pub expected: BTreeSet<RunId>,
    pub research: Option<Research>,
}

/// What the forecast has to ask GitHub.
#[derive(Clone, Debug, PartialEq)]
pub enum Research {
    Origin { repository: Arc<str>, run: RunId },
    Precedents(WorkflowId),
}

/// How many more runners GitHub's limits let us register right now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    pub registrations: usize,
    /// Until when GitHub has told us to be silent, if it has.
    pub refused_until: Option<Timestamp>,
}

/// GitHub's hourly quota of requests, as it last said. The credential's other users draw on it too.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub limit: u32,
    pub remaining: u32,
    pub resets: Timestamp,
}

/// GitHub's answer when asked to remove a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Removed,
    /// GitHub has removed it itself, as it does after the runner's job.
    WasGone,
    Busy,
}
