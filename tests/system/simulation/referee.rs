//! Checks the promises at each step: every plan, every call and every line of the log.

use std::{
    fmt,
    io::{self, Write},
    sync::{Arc, Mutex, MutexGuard},
};

use gha_dispatcher::{
    backend::Document,
    model::{Delivery, JobStatus, Metadata, RunnerId},
    plan::{Plan, Snapshot},
    sim::GitHub,
};
use secrecy::ExposeSecret;
use tokio::time::Instant;
use tracing::{Level, subscriber::DefaultGuard};
use tracing_subscriber::{
    filter::Targets,
    fmt::{format::Writer, time::FormatTime},
    prelude::*,
};

use super::{
    copy::Deployment,
    fault::Fault,
    rules::{Shape, Sharing},
    scenario::{OUR_LABEL, Scenario},
    world::{REPOSITORY, World},
};

pub const POOL_SECRET: &str = "npm_for_runners_alone";
pub const WEBHOOK_SECRET: &str = "for_github_and_us_alone";
/// Only the end of a long log is kept.
const LOG_BYTES: usize = 256 << 10;

pub struct Referee {
    github: GitHub,
    started: Instant,
    /// Ours, or how they begin: an installation's token, and any JWT.
    credentials: [String; 5],
    /// How every JIT config begins.
    jit_config: String,
    /// Unless a test brings its own pools.
    sharing: Option<Sharing>,
    /// Unless a fault hides a launch from the daemon.
    caps: Option<[usize; 2]>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
pub struct Notes {
    /// How many jobs and runners our daemon last had on record.
    pub records: usize,
    copies: usize,
    broken: Option<String>,
    log: String,
}

impl Referee {
    pub fn new(scenario: &Scenario, github: &GitHub) -> Self {
        let blinds = [Fault::SecondCopy, Fault::BackendDelays, Fault::BackendStaleListings];
        let sample = github.register(REPOSITORY, "a-static-runner", &["static"]).unwrap();
        Self {
            github: github.clone(),
            started: Instant::now(),
            credentials: [&github.token(), WEBHOOK_SECRET, "PRIVATE KEY-----", "ghs_", "eyJhbGciOi"]
                .map(String::from),
            jit_config: sample[..24].into(),
            sharing: scenario.pools.is_none().then_some(scenario.sharing),
            caps: scenario.faults().all(|fault| !blinds.contains(&fault)).then_some(scenario.max),
            notes: Mutex::default(),
        }
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap()
    }

    /// The first promise that was broken.
    pub fn verdict(&self) -> Result<(), String> {
        self.notes().broken.clone().map_or(Ok(()), Err)
    }

    pub fn require(&self, holds: bool, complaint: impl FnOnce() -> String) {
        if !holds {
            let complaint = format!("{}, at {:.3?}", complaint(), self.started.elapsed());
            self.notes().broken.get_or_insert(complaint);
        }
    }

    pub fn count_copy(&self) -> usize {
        let mut notes = self.notes();
        notes.copies += 1;
        notes.copies
    }

    pub fn see_plan(&self, deployment: Deployment, snapshot: &Snapshot, plan: &Plan) {
        if deployment == Deployment::Ours {
            self.notes().records = snapshot.jobs.len() + snapshot.runners.len();
            let breach = self.sharing.and_then(|sharing| sharing.breach(snapshot, plan));
            self.require(breach.is_none(), || breach.unwrap_or_default());
        }
        let is_waiting = |status| matches!(status, JobStatus::Queued | JobStatus::Held);
        let waiting = snapshot.jobs.values().filter(|job| is_waiting(job.status)).map(|job| job.id);
        let mut explained: Vec<_> = plan.waits.iter().map(|(job, _)| *job).collect();
        explained.sort();
        self.require(waiting.eq(explained), || {
            format!("promise 5: a job lacks its reason in {:?}", plan.waits)
        });
    }

    pub fn see_order(&self, document: &Document, metadata: &Metadata, secrets: &[Delivery]) {
        self.see_public_text("a jobspec", &document.to_string());
        metadata.to_map().values().for_each(|value| self.see_public_text("metadata", value));
        let is_delivered =
            |ours: &&String| secrets.iter().any(|secret| secret.value.expose_secret().contains(*ours));
        let leak = self.credentials.iter().find(is_delivered);
        self.require(leak.is_none(), || format!("promise 4: a runner gets our credential {leak:?}"));
    }

    fn see_public_text(&self, place: &str, text: &str) {
        let mut secrets = self.credentials.iter().map(String::as_str).chain([&self.jit_config, POOL_SECRET]);
        let leak = secrets.find(|secret| text.contains(secret));
        self.require(leak.is_none(), || format!("promise 4: the secret {leak:?} is in {place}"));
    }

    pub fn see_launch(&self, world: &World) {
        let Some((sharing, max)) = self.sharing.zip(self.caps) else { return };
        let state = world.cluster.state();
        let ours = state.workloads.values().filter(|it| it.deployment == Deployment::Ours && it.is_live());
        let runners = Vec::from_iter(
            ours.flat_map(|it| &it.job).map(|job| Shape::of_ours(&job.metadata.profile.labels)),
        );
        let cap = Shape::ALL.into_iter().find_map(|shape| sharing.passed_cap(max, shape, &runners));
        let passed = cap.or(sharing.excess(&runners));
        self.require(passed.is_none(), || format!("the runners {runners:?} pass the bound on {passed:?}"));
    }

    /// A daemon is about to end a workload.
    pub fn see_ending(&self, world: &World, by: Deployment, runner: &RunnerId) {
        let state = world.cluster.state();
        let Some(workload) = state.workloads.get(runner) else { return };
        self.require(workload.deployment == by, || format!("promise 3: {runner} is another's workload"));
        let is_busy = self.github.inspect(|github| {
            github
                .registrations()
                .any(|registration| registration.name == runner.as_str() && registration.busy())
        });
        self.require(!(is_busy && workload.is_live()), || {
            format!("promise 2: {runner} is ended during its job")
        });
    }

    /// A daemon's `DELETE` has reached GitHub.
    pub fn see_deletion(&self, by: Deployment, path: &str) {
        let id = path.rsplit('/').next().and_then(|id| id.parse().ok());
        let Some(runner) = self.github.inspect(|github| github.registration(id?).cloned()) else { return };
        let label = if by == Deployment::Ours { OUR_LABEL } else { "theirs" };
        let is_own = runner.labels.iter().any(|own| own == label);
        self.require(is_own, || format!("promise 3: {} is another's registration", runner.name));
    }

    /// Takes in all that this thread logs, at every level.
    pub fn read_log(self: &Arc<Self>) -> DefaultGuard {
        // As in the product, libraries are heard only when they warn.
        let ours = ["gha_dispatcher", env!("CARGO_CRATE_NAME")].map(|target| (target, Level::TRACE));
        let log = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false);
        let log = log.with_timer(Since(self.started)).with_writer(self.clone());
        tracing_subscriber::registry()
            .with(log)
            .with(Targets::new().with_default(Level::WARN).with_targets(ours))
            .set_default()
    }

    pub fn forget_log(&self) {
        self.notes().log = String::new();
    }

    pub fn log(&self) -> String {
        self.notes().log.clone()
    }
}

impl Write for &Referee {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        self.see_public_text("the log", &text);
        let log = &mut self.notes().log;
        if log.len() + text.len() > LOG_BYTES {
            log.drain(..log.ceil_char_boundary(LOG_BYTES / 2));
        }
        log.push_str(&text);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Since(Instant);

impl FormatTime for Since {
    fn format_time(&self, writer: &mut Writer<'_>) -> fmt::Result {
        write!(writer, "{:8.3}", self.0.elapsed().as_secs_f64())
    }
}
