//! The state that plans are made from.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    backoff::Streak,
    runner::{Call, Registration, Runner, Work, Workload},
};
use crate::model::{Allowance, BackendKind, Expected, Job, JobId, Phase, RunId, RunnerId, ShapeName};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub started: Instant,
    /// The jobs that are not over.
    pub jobs: BTreeMap<JobId, Job>,
    pub jobs_read: Option<Instant>,
    /// When the last listing of the registrations began.
    pub registrations_read: Option<Instant>,
    pub runners: BTreeMap<RunnerId, Runner>,
    /// The backends that have been listed, or have failed to be. Of the others nothing is known.
    pub backends: BTreeMap<BackendKind, Result<(), Arc<str>>>,
    pub streaks: HashMap<ShapeName, Streak>,
    /// When a runner of each shape was last withdrawn for want of a place.
    pub unplaced: HashMap<ShapeName, Instant>,
    pub allowance: Allowance,
    /// The time of day, for schedules. No deadline depends on it.
    pub clock: Timestamp,
    pub duty: Duty,
    /// The jobs that only an earlier source has reported.
    pub inherited: BTreeSet<JobId>,
    /// From the forecast, the soonest first.
    pub expected: Vec<Expected>,
    /// The runners that are kept for a run's expected jobs, or were and have had no use since.
    pub ahead: BTreeMap<RunnerId, RunId>,
}

/// What the operator wants of the dispatcher.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duty {
    Serve,
    /// Launch nothing, and retire each runner that has no job.
    Drain,
    /// As a drain, and keep no failed runner for its logs either.
    CleanUp,
}

impl Snapshot {
    pub fn new(now: Instant) -> Self {
        Self {
            started: now,
            jobs: BTreeMap::new(),
            jobs_read: None,
            registrations_read: None,
            runners: BTreeMap::new(),
            backends: BTreeMap::new(),
            streaks: HashMap::new(),
            unplaced: HashMap::new(),
            clock: Timestamp::UNIX_EPOCH,
            allowance: Allowance { registrations: 0, refused_until: None },
            duty: Duty::Serve,
            inherited: BTreeSet::new(),
            expected: Vec::new(),
            ahead: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.runners.is_empty()
    }

    pub fn is_launching(&self) -> bool {
        self.runners.values().any(|runner| runner.call == Call::Launch)
    }

    pub fn is_draining(&self) -> bool {
        self.duty != Duty::Serve
    }

    /// The backends that have no place for a runner which is more than a forecast's, each with one such runner
    /// and the backend's words. Only those words tell a full cluster from a constraint that no node meets.
    pub fn crowded_backends(&self) -> BTreeMap<BackendKind, (&RunnerId, &str)> {
        let needed = self.runners.iter().filter(|(id, runner)| {
            runner.fate.is_none() && runner.spare.is_none() && !self.ahead.contains_key(*id)
        });
        let unplaced = needed.filter_map(|(id, runner)| match runner.phase()? {
            Phase::Pending { reason } => Some((runner.backend?, (id, reason.as_deref()?))),
            _ => None,
        });
        unplaced.collect()
    }

    /// Whether anything is left of `runner` that is to go, now or after its job.
    pub fn holds_up_drain(&self, runner: &Runner) -> bool {
        let has_workload = match runner.workload.is {
            Workload::None => false,
            Workload::Stopped(_) => self.duty == Duty::CleanUp,
            _ => true,
        };
        let is_registered = match runner.registration.is {
            Registration::Listed(..) | Registration::Disconnected(_) => true,
            // GitHub removes it after a job.
            Registration::Unknown | Registration::Made(..) => runner.work == Work::None,
            Registration::Unlisted(_) | Registration::Removed | Registration::None => false,
        };
        // GitHub will not remove a runner that died during its job until it has given up on the job.
        has_workload || runner.call == Call::Launch || (is_registered && !runner.is_busy())
    }
}
