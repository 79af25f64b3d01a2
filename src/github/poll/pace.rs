//! How often things can be read, given how many repositories share the budget.

use std::time::Duration;

use tokio::time::Instant;

use super::topic::{HURRIED, NEGLECT, Priority, Schedule};
use crate::{config, github::budget::Budget};

/// The reads that routine ones leave in the budget, so that a new job never waits for it.
const RESERVE: u32 = 25;
/// Of the hourly quota, for the visits that cost in full when an App's token is renewed.
const VISITS_RESERVE: u32 = 250;
const VISIT_SPACING: Duration = Duration::from_millis(1500);
/// This leaves a visit five minutes to find room in the budget.
const LONGEST_ROUND: Duration = Duration::from_secs(600);

pub struct Pace {
    pub interval: Duration,
    /// Between two visits to one quiet repository.
    pub round: Duration,
    /// Between two sweeps of one active repository, at the least.
    pub beat: Duration,
    /// Between two readings of the queued runs, where new work shows, while the budget has some to spare.
    /// Absent when a webhook tells of new work.
    pub lookout: Option<Duration>,
    /// Many repositories change faster than the quota can follow. They have a webhook, so their
    /// readings only repair, and can wait.
    is_thrifty: bool,
}

impl Pace {
    pub fn new(settings: &config::GitHub, active: usize, quiet: usize, is_thrifty: bool) -> Self {
        let interval = settings.poll_interval;
        let lookout = settings.webhook.is_none().then(|| interval * 2 / 5);
        let round = (VISIT_SPACING * quiet as u32).min(LONGEST_ROUND).max(interval);
        Self { interval, round, beat: HURRIED.min(interval / 2) * active as u32, lookout, is_thrifty }
    }

    /// When the budget will have a read to spare.
    pub fn spare(&self, budget: &Budget, now: Instant) -> Instant {
        budget
            .next_read(RESERVE, now)
            .max(budget.quota_affords(if self.is_thrifty { VISITS_RESERVE } else { 0 }, now))
    }

    /// For a reading that can wait, and has done so `since`.
    pub fn routine(&self, since: Instant, now: Instant) -> Priority {
        let patience = if self.is_thrifty { NEGLECT * 2 } else { NEGLECT };
        if now < since + patience { Priority::Idle } else { Priority::Neglected }
    }

    /// For a reading that is likely to bring news.
    pub fn promising(&self, since: Instant, now: Instant) -> Priority {
        if self.is_thrifty { self.routine(since, now) } else { Priority::Soon }
    }
}

/// A visit waits for spare budget only briefly, since it is what finds a job in a quiet repository.
pub fn visit(due: Option<Instant>, now: Instant) -> Schedule {
    due.map(|due| (due, if now < due + NEGLECT { Priority::Idle } else { Priority::Neglected }))
}
