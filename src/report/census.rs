//! Counts jobs and runners by pool, in one pass over each.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Counts, Outlook, RunnerState, View, advice::classify};
use crate::{
    model::{Job, Labels, Presence},
    plan::{Reason, Runner},
};

/// Stands for the pool of a job that none fits, and of a runner whose workload has not been seen.
pub const NO_POOL: &str = "";

pub struct Census<'a> {
    /// Every pool of the config, and any other that has runners or jobs.
    pub pools: BTreeMap<Arc<str>, Counts>,
    pub waits: Vec<Wait<'a>>,
}

pub struct Wait<'a> {
    pub job: &'a Job,
    pub reason: &'a Reason,
    pub code: &'static str,
    pub outlook: Outlook,
    pub pool: Option<Arc<str>>,
    pub since: Timestamp,
}

impl<'a> Census<'a> {
    pub fn take(view: &View<'a>) -> Self {
        let mut pools: BTreeMap<_, _> =
            view.config.pools.iter().map(|pool| (pool.name.clone(), Counts::default())).collect();
        let no_pool: Arc<str> = NO_POOL.into();
        for runner in view.snapshot.runners.values() {
            let Some(state) = state_of(runner) else { continue };
            let counts = pools.entry(pool_of(runner).unwrap_or_else(|| no_pool.clone())).or_default();
            *match state {
                RunnerState::Starting => &mut counts.starting,
                RunnerState::Idle => &mut counts.idle,
                RunnerState::Busy => &mut counts.busy,
                RunnerState::Leaving => &mut counts.leaving,
            } += 1;
        }
        let waits = waits(view);
        for wait in waits.iter().filter(|wait| wait.outlook != Outlook::Elsewhere) {
            let counts = pools.entry(wait.pool.clone().unwrap_or_else(|| no_pool.clone())).or_default();
            counts.add(&Counts { queued: 1, oldest: Some(wait.since), ..Counts::default() });
        }
        Self { pools, waits }
    }
}

fn waits<'a>(view: &View<'a>) -> Vec<Wait<'a>> {
    let mut fitted: HashMap<&Labels, Option<Arc<str>>> = HashMap::new();
    let waits = view.waits.iter().filter_map(|(id, reason)| {
        let job = view.snapshot.jobs.get(id)?;
        let fit = || Some(view.config.pools.fit(&job.labels).ok()?.shape.name.pool.clone());
        let (pool, (code, outlook)) =
            (fitted.entry(&job.labels).or_insert_with(fit).clone(), classify(reason));
        Some(Wait { job, reason, code, outlook, pool, since: view.history.queued(job) })
    });
    waits.collect()
}

impl Counts {
    pub(super) fn add(&mut self, other: &Self) {
        self.queued += other.queued;
        self.oldest = self.oldest.into_iter().chain(other.oldest).min();
        self.starting += other.starting;
        self.idle += other.idle;
        self.busy += other.busy;
        self.leaving += other.leaving;
    }
}

pub fn pool_of(runner: &Runner) -> Option<Arc<str>> {
    runner.profile.as_ref().map(|profile| profile.shape.pool.clone())
}

/// Nothing, for the mere record of a runner.
pub fn state_of(runner: &Runner) -> Option<RunnerState> {
    runner.takes_room().then(|| match runner.registration.is.presence() {
        _ if runner.has_done_its_job() => RunnerState::Leaving,
        _ if runner.is_busy() => RunnerState::Busy,
        _ if runner.fate.is_some() => RunnerState::Leaving,
        Some(Presence::Idle) => RunnerState::Idle,
        _ => RunnerState::Starting,
    })
}
