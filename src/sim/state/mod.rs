//! Everything that GitHub knows. Nothing here does I/O.

mod jobs;
mod pairing;
mod repositories;
mod runners;
mod runs;
mod scale_sets;
mod tokens;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, UNIX_EPOCH};

use jiff::Timestamp;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::Instant;

pub use self::jobs::{Conclusion, Event, JobState, ScriptResult, Status};
pub use self::pairing::label_set;
pub use self::repositories::{Group, Repository, Scope, Visibility};
pub use self::runners::Registration;
pub use self::runs::Run;
pub use self::scale_sets::{News, ScaleSet, Session};
pub use self::tokens::{Grant, TokenKind};
use super::api::{Meter, StaleReplies};
use super::webhooks::Hook;
use super::{Faults, Report, Settings, Traffic};

pub type JobId = u64;
pub type RunId = u64;
pub type RunnerId = u64;
pub type RepositoryId = u64;

/// Real ids no longer fit 32 bits.
const FIRST_ID: u64 = 20_000_000_000;

type Timer = Box<dyn FnOnce(&mut State) + Send>;

pub struct State {
    pub(super) settings: Settings,
    pub(super) faults: Faults,
    pub(super) origin: String,
    pub(super) personal_token: String,
    pub(super) clock: Clock,
    pub(super) random: fastrand::Rng,
    pub(super) meter: Meter,
    pub(super) traffic: Traffic,
    pub(super) stale_replies: StaleReplies,
    pub(super) reports: Vec<Report>,
    pub(super) repositories: BTreeMap<RepositoryId, Repository>,
    pub(super) runs: BTreeMap<RunId, Run>,
    /// By lowercase name, with the id of the App's installation on each.
    pub(super) organizations: BTreeMap<String, u64>,
    pub(super) groups: Vec<Group>,
    pub(super) scale_sets: BTreeMap<u64, ScaleSet>,
    pub(super) hooks: Vec<Hook>,
    /// Names are lowercase here, since GitHub ignores their case.
    repository_names: HashMap<String, RepositoryId>,
    tokens: HashMap<String, Grant>,
    last_scale_set: u64,
    finished_runs: VecDeque<RunId>,
    jobs: BTreeMap<JobId, JobState>,
    registrations: BTreeMap<RunnerId, Registration>,
    runner_names: HashMap<Scope, BTreeMap<String, RunnerId>>,
    /// Tells each runner its job. Closing the channel tells it that its registration has gone.
    orders: HashMap<RunnerId, watch::Sender<Option<JobId>>>,
    unpaired: pairing::Unpaired,
    counts: Counts,
    timers: BTreeMap<(Instant, u64), Timer>,
    subscribers: Vec<UnboundedSender<Event>>,
    last_id: u64,
}

/// Totals that cost nothing to read, and that include forgotten runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub queued: usize,
    pub running: usize,
    pub finished: usize,
    pub succeeded: usize,
    /// Jobs whose runner died or was signalled under them.
    pub killed: usize,
    pub unfinished_runs: usize,
    /// Registrations that exist now.
    pub registrations: usize,
    /// Registrations ever made.
    pub registered: usize,
}

impl State {
    pub(super) fn new(settings: Settings, origin: String) -> Self {
        let mut random = fastrand::Rng::with_seed(settings.seed);
        let epoch = settings.epoch.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            personal_token: new_personal_token(&mut random),
            clock: Clock { start: Instant::now(), epoch },
            settings,
            origin,
            random,
            faults: Default::default(),
            meter: Default::default(),
            traffic: Default::default(),
            stale_replies: Default::default(),
            reports: Default::default(),
            repositories: Default::default(),
            runs: Default::default(),
            repository_names: Default::default(),
            organizations: Default::default(),
            groups: vec![Group { id: 1, name: "Default".into(), allows_public_repositories: false }],
            scale_sets: Default::default(),
            hooks: Default::default(),
            tokens: Default::default(),
            last_scale_set: 0,
            finished_runs: Default::default(),
            jobs: Default::default(),
            registrations: Default::default(),
            runner_names: Default::default(),
            orders: Default::default(),
            unpaired: Default::default(),
            counts: Default::default(),
            timers: Default::default(),
            subscribers: Default::default(),
            last_id: FIRST_ID,
        }
    }

    pub fn counts(&self) -> Counts {
        Counts { registrations: self.registrations.len(), ..self.counts }
    }

    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    /// What each runner process was started with, oldest first.
    pub fn reports(&self) -> &[Report] {
        &self.reports
    }

    pub(super) fn subscribe(&mut self) -> UnboundedReceiver<Event> {
        let (sender, receiver) = unbounded_channel();
        self.subscribers.push(sender);
        receiver
    }

    pub(super) fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn after(&mut self, delay: Duration, act: impl FnOnce(&mut State) + Send + 'static) {
        let order = self.new_id();
        if let Some(due) = Instant::now().checked_add(delay) {
            self.timers.insert((due, order), Box::new(act));
        }
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first_key_value().map(|((due, _), _)| *due)
    }

    pub(super) fn fire_due_timers(&mut self) {
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= Instant::now()) {
            timer.remove()(self);
        }
    }
}

pub fn new_personal_token(random: &mut fastrand::Rng) -> String {
    format!("ghp_{}", alphanumeric(random, 36))
}

fn alphanumeric(random: &mut fastrand::Rng, length: usize) -> String {
    (0..length).map(|_| random.alphanumeric()).collect()
}

pub fn uuid(random: &mut fastrand::Rng) -> String {
    [8, 4, 4, 4, 12].map(|length| String::from_iter((0..length).map(|_| random.digit(16)))).join("-")
}

/// Derives wall time from tokio's, so that both stop and jump together.
#[derive(Clone, Copy)]
pub struct Clock {
    pub start: Instant,
    epoch: Duration,
}

impl Clock {
    /// Time since 1970.
    pub fn unix(self, at: Instant) -> Duration {
        self.epoch + at.duration_since(self.start)
    }

    /// In whole seconds, as GitHub shows it.
    pub fn wall(self, at: Instant) -> Timestamp {
        Timestamp::from_second(self.unix(at).as_secs().cast_signed()).unwrap_or_default()
    }
}
