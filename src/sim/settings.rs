//! How the simulated GitHub behaves, and how it can be made to misbehave.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::Route;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Decides every random choice. Read once, at the start.
    pub seed: u64,
    /// Read once, at the start.
    pub listen: SocketAddr,
    /// What GitHub's clock shows at the start. Read once.
    pub epoch: SystemTime,
    /// Where runners find us, if not at our own address: `http://HOST:PORT`.
    pub runner_origin: Option<String>,
    /// The time that a request takes: half on the way in, half on the way out.
    pub latency: Duration,
    pub limits: Limits,
    pub pairing: Pairing,
    /// What runners do, unless [`Faults::runners`] has one of their labels.
    pub runner: Behaviour,
    /// How long a runner that died during a job stays busy and undeletable.
    pub lost_runner_timeout: Duration,
    /// Beyond this many finished runs, the oldest are forgotten along with their jobs.
    pub keep_finished_runs: usize,
    pub log: Log,
    /// The slug of the enterprise that every organization belongs to.
    pub enterprise: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seed: 0,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            epoch: SystemTime::now(),
            runner_origin: None,
            latency: Duration::ZERO,
            limits: Limits::default(),
            pairing: Pairing::default(),
            runner: Behaviour::default(),
            lost_runner_timeout: Duration::from_secs(600),
            keep_finished_runs: usize::MAX,
            log: Log::default(),
            enterprise: "enterprise".into(),
        }
    }
}

/// Rate limits. The defaults are github.com's for a personal access token.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Requests an hour, for each credential.
    pub core: u32,
    /// Registrations in each `registration_window`, for each credential.
    pub registrations: u32,
    pub registration_window: Duration,
    /// Points in any 60 s, for each endpoint. A read costs 1 and a write 5.
    pub points: u32,
    /// Whether all endpoints draw on the same points.
    pub points_are_shared: bool,
    /// Whether a 304 costs a point.
    pub not_modified_costs_a_point: bool,
    /// Whether registrations count as created content, which is held to 80 a minute and 500 an hour.
    pub registrations_are_content: bool,
    pub concurrent: u32,
    /// The status of a refusal: 403 or 429.
    pub status: u16,
    /// Off, nothing is refused and no rate-limit header is sent, as on Enterprise Server by default.
    pub enabled: bool,
}

impl Limits {
    pub fn none() -> Self {
        Self { enabled: false, ..Self::default() }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            core: 5_000,
            registrations: 10_000,
            registration_window: Duration::from_secs(3600),
            points: 900,
            points_are_shared: false,
            not_modified_costs_a_point: true,
            registrations_are_content: false,
            concurrent: 100,
            status: 403,
            enabled: true,
        }
    }
}

/// How GitHub picks among the idle runners that fit a job, and among the jobs that fit a runner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pairing {
    #[default]
    Random,
    /// The job with the fewest labels takes the runner with the most.
    Adversarial,
}

/// What is kept of each request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Log {
    /// Totals only, so memory stays flat.
    Counters,
    /// Also a line for each request, and each runner's report.
    #[default]
    Requests,
    /// Also the bodies.
    Exchanges,
}

/// What a runner does once it is started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Behaviour {
    pub boot: Duration,
    pub conduct: Conduct,
}

impl Behaviour {
    pub fn boots_in(boot: Duration) -> Self {
        Self { boot, conduct: Conduct::Works }
    }
}

impl From<Conduct> for Behaviour {
    fn from(conduct: Conduct) -> Self {
        Self { boot: Duration::ZERO, conduct }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Conduct {
    #[default]
    Works,
    NeverConnects,
    /// Exits with this code, without a job.
    Exits(u8),
    /// Says that its version is deprecated. Exits 7 if its environment asks for that code, else 0.
    VersionRefused,
    HangsAfterJob,
}

/// Faults, all off by default. Change them with [`GitHub::faults`](super::GitHub::faults).
#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// This many more registrations are recorded, and then lose their connection.
    pub lose_registration_replies: u32,
    pub failures: Vec<Failure>,
    /// Every request loses its connection. Runners that are at work carry on.
    pub outage: bool,
    /// Each listing repeats its answer for this long, starting with the next one that it gives.
    pub stale_listings: Duration,
    /// A runner is still shown as not busy for this long after it took a job.
    pub stale_busy: Duration,
    /// A runner that connects from now on loses its registration after idling for this long.
    pub drop_idle_after: Option<Duration>,
    /// Jobs stay queued, and runners idle.
    pub hold_assignment: bool,
    /// What runners with a given label do, if they start from now on.
    pub runners: BTreeMap<String, Behaviour>,
}

/// Requests that fail.
#[derive(Clone, Debug)]
pub struct Failure {
    /// `None` is every route.
    pub route: Option<Route>,
    /// A 403 reads as a missing permission.
    pub status: u16,
    pub remaining: u32,
    pub until: Option<Instant>,
    /// Whether the request takes effect all the same.
    pub takes_effect: bool,
}

impl Failure {
    /// The next `count` requests get a 502.
    pub fn next(count: u32) -> Self {
        Self { route: None, status: 502, remaining: count, until: None, takes_effect: false }
    }

    /// Requests get a 502 for this long.
    pub fn lasting(period: Duration) -> Self {
        Self { until: Some(Instant::now() + period), ..Self::next(u32::MAX) }
    }

    pub fn on(self, route: Route) -> Self {
        Self { route: Some(route), ..self }
    }

    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn after_effect(self) -> Self {
        Self { takes_effect: true, ..self }
    }
}

impl Faults {
    /// Uses up one failure that applies to a request.
    pub(super) fn take_failure(&mut self, route: Route) -> Option<Failure> {
        let now = Instant::now();
        self.failures.retain(|failure| failure.remaining > 0 && failure.until.is_none_or(|end| now < end));
        let failure = self.failures.iter_mut().find(|failure| failure.route.is_none_or(|on| on == route))?;
        failure.remaining -= 1;
        Some(failure.clone())
    }
}
