//! A run that is not known to be over: its jobs, and when to read them.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    ledger::{Changes, Ledger},
    pace::Pace,
    topic::{HURRIED, List, NEGLECT, Name, Priority, Readings, Schedule},
};
use crate::{
    github::wire,
    model::{JobStatus, Sighting, Wants},
};

/// How long after a job has come or gone another is likely to.
const LIVELY_FOR: Duration = Duration::from_secs(10);
/// How long a run that was never read comes before all else.
const BACKLOG_AFTER: Duration = Duration::from_secs(10);

pub struct Run {
    pub repository: Name,
    /// As last listed.
    pub summary: wire::Run,
    pub jobs: List<Sighting>,
    pub ledger: Ledger,
    /// Whether a list of unfinished runs has it.
    pub is_listed: bool,
    /// When the lists last showed a change in it.
    pub touched: Instant,
    /// When one of its jobs was last seen to come, start or end.
    stirred: Instant,
    // Of the ledger, which is too long to search at each choice.
    has_queued: bool,
    has_running: bool,
    check: Option<Instant>,
}

impl Run {
    pub fn listed(repository: Name, summary: wire::Run, now: Instant) -> Self {
        Self {
            repository,
            summary,
            jobs: List::default(),
            ledger: Ledger::default(),
            is_listed: true,
            touched: now,
            stirred: now,
            has_queued: false,
            has_running: false,
            check: None,
        }
    }

    /// A delivery stands in for the first reading.
    pub fn delivered(repository: Name, summary: wire::Run, now: Instant) -> Self {
        let jobs = List { readings: Readings::as_of(now), ..List::default() };
        Self { jobs, ..Self::listed(repository, summary, now) }
    }

    /// Its ledger has taken in news, and this came of it.
    pub fn note(&mut self, changes: &Changes, now: Instant) {
        let ledger = &self.ledger;
        (self.has_queued, self.has_running) = (ledger.has(JobStatus::Queued), ledger.has(JobStatus::Running));
        self.check = ledger.next_check();
        self.stirred = if changes.jobs.is_empty() { self.stirred } else { now };
    }

    pub fn is_at_work(&self) -> bool {
        self.has_queued || self.has_running
    }

    pub fn is_read_since_unlisted(&self) -> bool {
        !self.is_listed && self.jobs.readings.read >= Some(self.touched)
    }

    /// Whether the picture of the queue is only as fresh as the last reading of this run. One that
    /// keeps failing, or is in a backlog, is passed over, or it would hold up every other.
    pub fn bears_on_queue(&self, wants: &Wants, now: Instant) -> bool {
        let is_new = self.jobs.readings.read.is_none() && !self.is_in_backlog(now);
        (self.can_take_runners(wants) || is_new) && self.jobs.readings.failures < 3
    }

    fn can_take_runners(&self, wants: &Wants) -> bool {
        self.has_queued || wants.expected.contains(&self.summary.id)
    }

    fn is_in_backlog(&self, now: Instant) -> bool {
        self.jobs.readings.read.is_none() && self.touched + BACKLOG_AFTER <= now
    }

    /// `rest` is the least time between routine readings.
    pub fn schedule(&self, pace: &Pace, rest: Duration, wants: &Wants, now: Instant) -> Schedule {
        let (readings, interval) = (&self.jobs.readings, pace.interval);
        let job_ended = wants.runs.get(&self.summary.id).copied();
        let is_lively = now < self.stirred.max(job_ended.unwrap_or(self.stirred)) + LIVELY_FOR;
        let hurried = HURRIED.min(interval);
        let (period, priority) = match readings.read {
            None if self.is_in_backlog(now) => (hurried, Priority::Backlog),
            None => (hurried / 4, Priority::First),
            Some(_) if readings.is_older_than(job_ended) => (hurried / 4, Priority::First),
            Some(_) if self.can_take_runners(wants) && readings.is_older_than(wants.jobs_after) => {
                (hurried, Priority::Soon)
            }
            Some(read) if read < self.touched => (hurried, pace.promising(read, now)),
            Some(read) if is_lively => (interval, pace.promising(read, now)),
            Some(read) => {
                // A run that only waits can do so for weeks, and one without jobs for ever.
                let patience = if self.jobs.pages.items().next().is_some() { interval * 5 } else { NEGLECT };
                let period =
                    if self.is_at_work() { interval } else { ((now - self.stirred) / 4).min(patience) };
                (period.max(rest), pace.routine(read, now))
            }
        };
        let due = readings.due(period, self.touched)?;
        match self.check.map(|check| check.max(readings.due(Duration::ZERO, check).unwrap_or(check))) {
            Some(check) if check <= due.max(now) => Some((check, priority.min(Priority::Soon))),
            _ => Some((due, priority)),
        }
    }
}
