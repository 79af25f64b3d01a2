//! Ways to make the simulated GitHub misbehave.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::{Behaviour, Route};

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
    pub webhooks: WebhookFaults,
    pub scale_sets: ScaleSetFaults,
}

/// These apply to an event when it happens, so a `delay` that is set for one event lets later ones overtake it.
#[derive(Clone, Debug, Default)]
pub struct WebhookFaults {
    pub lose_next: u32,
    /// The chance, from 0 to 1, that a delivery is lost.
    pub loss: f64,
    /// The chance that a delivery which is not lost comes again, with the same GUID.
    pub repetition: f64,
    pub repeat_after: Duration,
    pub delay: Duration,
    /// A further delay of up to this much, which reorders deliveries.
    pub jitter: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct ScaleSetFaults {
    /// This many more polls get a 200 with no body.
    pub empty_polls: u32,
    /// This many more sessions come with an empty `messageQueueUrl`.
    pub empty_queue_urls: u32,
    /// `totalAssignedJobs` is 0, whatever is assigned.
    pub zero_assigned: bool,
    /// A re-run is left out of `totalAssignedJobs` while the set has no runner online.
    pub uncounted_reruns: bool,
    /// `JobCompleted` comes this late. With `Duration::MAX` it never does.
    pub completion_delay: Duration,
    /// `JobCompleted` also comes right after `JobStarted`, while the job runs on.
    pub early_completions: bool,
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

/// Whether a fault that strikes so many more times strikes now.
pub(super) fn use_up(remaining: &mut u32) -> bool {
    let strikes = *remaining > 0;
    *remaining -= u32::from(strikes);
    strikes
}
