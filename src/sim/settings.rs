//! How the simulated GitHub behaves.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, SystemTime};

use super::{Quirks, ScaleSetQuirks, WebhookQuirks};

#[derive(Clone, Debug)]
pub struct Settings {
    /// Decides every random choice. Read once, at the start.
    pub seed: u64,
    /// Read once, at the start.
    pub listen: SocketAddr,
    /// What GitHub's clock shows at the start. Read once.
    pub epoch: SystemTime,
    /// The time that a request takes: half on the way in, half on the way out.
    pub latency: Duration,
    /// Whether the answer to a poll that was held open arrives at once, as a delivery does.
    pub tells_at_once: bool,
    pub limits: Limits,
    pub pairing: Pairing,
    /// What runners do, unless [`Faults::runners`](super::Faults::runners) has one of their labels.
    pub runner: Behaviour,
    /// How long a runner that died during a job stays busy and undeletable.
    pub lost_runner_timeout: Duration,
    /// Beyond this many finished runs, the oldest are forgotten along with their jobs.
    pub keep_finished_runs: usize,
    pub log: Log,
    /// The slug of the enterprise that every organization belongs to.
    pub enterprise: String,
    pub app: AppSettings,
    pub quirks: Quirks,
    pub webhooks: WebhookQuirks,
    pub scale_sets: ScaleSetQuirks,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seed: 0,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            epoch: SystemTime::now(),
            latency: Duration::ZERO,
            tells_at_once: false,
            limits: Limits::default(),
            pairing: Pairing::default(),
            runner: Behaviour::default(),
            lost_runner_timeout: Duration::from_secs(600),
            keep_finished_runs: usize::MAX,
            log: Log::default(),
            enterprise: "enterprise".into(),
            app: AppSettings { installed: true, token_lifetime: Duration::from_secs(3600) },
            quirks: Quirks::default(),
            webhooks: WebhookQuirks::default(),
            scale_sets: ScaleSetQuirks::default(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct AppSettings {
    /// On every organization, or on none.
    pub installed: bool,
    pub token_lifetime: Duration,
}

/// Rate limits. The defaults are github.com's for a personal access token.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Requests an hour, for each credential.
    pub core: u32,
    /// Registrations in each `registration_window`, for each credential.
    pub registrations: u32,
    pub registration_window: Duration,
    /// Registrations in any 5 minutes at one scope, by REST and by scale set together.
    pub registrations_per_scope: u32,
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
            registrations_per_scope: 1_500,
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
