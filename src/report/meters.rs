//! The metrics that count events, and so cannot be read off the snapshot.

use std::{sync::Arc, time::Duration};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use super::census::NO_POOL;

/// In seconds.
const WAITS: [f64; 13] = [0.25, 0.5, 1., 2., 5., 10., 20., 30., 60., 120., 300., 900., 3600.];
const RUNS: [f64; 11] = [10., 30., 60., 120., 300., 600., 1200., 1800., 3600., 7200., 21600.];
const STEPS: [f64; 12] = [0.05, 0.1, 0.25, 0.5, 1., 2., 5., 10., 30., 60., 180., 600.];

/// What a launch goes through, in order.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Step {
    Register,
    Submit,
    Place,
    Start,
    Boot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Prepare,
    Register,
    Submit,
    Stalled,
    Exited,
    Dropped,
    Died,
}

impl Step {
    fn name(self) -> &'static str {
        ["register", "submit", "place", "start", "boot"][self as usize]
    }
}

impl Cause {
    pub const NAMES: [&str; 7] = ["prepare", "register", "submit", "stalled", "exited", "dropped", "died"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

type Labels<'a, const N: usize> = [(&'static str, &'a str); N];
type Key = Vec<(&'static str, String)>;

pub fn key<const N: usize>(labels: Labels<N>) -> Key {
    labels.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

pub struct Meters {
    started: Family<Key, Counter>,
    completed: Family<Key, Counter>,
    failures: Family<Key, Counter>,
    waits: Family<Key, Histogram>,
    runs: Family<Key, Histogram>,
    steps: Family<Key, Histogram>,
}

impl Default for Meters {
    fn default() -> Self {
        Self {
            started: Family::default(),
            completed: Family::default(),
            failures: Family::default(),
            waits: Family::new_with_constructor(|| Histogram::new(WAITS)),
            runs: Family::new_with_constructor(|| Histogram::new(RUNS)),
            steps: Family::new_with_constructor(|| Histogram::new(STEPS)),
        }
    }
}

fn of(pool: &Option<Arc<str>>) -> (&'static str, &str) {
    ("pool", pool.as_deref().unwrap_or(NO_POOL))
}

impl Meters {
    pub fn job_started(&self, pool: &Option<Arc<str>>, wait_seconds: f64) {
        self.started.get_or_create(&key([of(pool)])).inc();
        self.waits.get_or_create(&key([of(pool)])).observe(wait_seconds);
    }

    pub fn job_completed(&self, pool: &Option<Arc<str>>, run_seconds: Option<f64>) {
        self.completed.get_or_create(&key([of(pool)])).inc();
        run_seconds.inspect(|seconds| self.runs.get_or_create(&key([of(pool)])).observe(*seconds));
    }

    pub fn step_taken(&self, pool: &Option<Arc<str>>, step: Step, time: Duration) {
        self.steps.get_or_create(&key([of(pool), ("step", step.name())])).observe(time.as_secs_f64());
    }

    pub fn runner_failed(&self, pool: &Option<Arc<str>>, cause: Cause) {
        self.failures.get_or_create(&key([of(pool), ("cause", cause.name())])).inc();
    }

    /// Prometheus sees no increase in a series that begins at 1, so each pool's begin at 0.
    pub fn register<'a>(&self, pools: impl Iterator<Item = &'a str>, registry: &mut Registry) {
        for pool in pools {
            let pool = ("pool", pool);
            for counters in [&self.started, &self.completed] {
                drop(counters.get_or_create(&key([pool])));
            }
            for histograms in [&self.waits, &self.runs] {
                drop(histograms.get_or_create(&key([pool])));
            }
            for step in [Step::Register, Step::Submit, Step::Place, Step::Start, Step::Boot] {
                drop(self.steps.get_or_create(&key([pool, ("step", step.name())])));
            }
            for cause in Cause::NAMES {
                drop(self.failures.get_or_create(&key([pool, ("cause", cause)])));
            }
        }
        for (name, help, counters) in [
            ("started_jobs", "Jobs that a runner took", &self.started),
            ("completed_jobs", "Jobs that ended on a runner", &self.completed),
            ("runner_failures", "Runners that failed", &self.failures),
        ] {
            registry.register(name, help, counters.clone());
        }
        for (name, help, histograms) in [
            ("job_startup_duration_seconds", "From a job's being queued to its start", &self.waits),
            ("job_execution_duration_seconds", "From a job's start to its end", &self.runs),
            ("launch_step_duration_seconds", "Time in each step of a launch", &self.steps),
        ] {
            registry.register(name, help, histograms.clone());
        }
    }
}
