//! Slows the launches of a shape whose runners keep failing.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

const TOLERATED_FAILURES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// A runner that GitHub refuses connects too, but is gone within moments.
const PROVEN_AFTER: Duration = Duration::from_secs(10);

/// A shape's failures in a row. One success removes the record.
#[derive(Clone, Debug, Default)]
pub struct Streak {
    failures: u32,
    pub last_cause: Arc<str>,
    pub backoff: Option<BackOff>,
}

#[derive(Clone, Copy, Debug)]
pub struct BackOff {
    /// Runners launched from then on are probes.
    pub since: Instant,
    pub delay: Duration,
}

impl Streak {
    /// Whether a runner that has had no job is a success all the same. Otherwise a probe that no job
    /// comes for, such as a warm one, would hold back every other runner of its shape.
    pub fn is_ended_by(&self, launched: Instant, online: Instant, now: Instant) -> bool {
        self.backoff.is_some_and(|backoff| launched > backoff.since) && now >= online + PROVEN_AFTER
    }

    pub fn add_failure(&mut self, cause: Arc<str>, launched: Instant, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.last_cause = cause;
        let delay = match self.backoff {
            None if self.failures >= TOLERATED_FAILURES => FIRST_DELAY,
            // Only a probe lengthens the delay: a burst of runners that fail together is one fault.
            Some(BackOff { since, delay }) if launched > since => (delay * 2).min(LONGEST_DELAY),
            _ => return,
        };
        self.backoff = Some(BackOff { since: now, delay });
    }
}
