//! The things that the poller reads, and how pressing each is.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    github::{pages::Pages, wire},
    model::{Job, JobStatus, Wants},
};

/// Every status of a run that can hold a queued job, and in how many intervals it is read. A run's
/// status does not sum up its jobs: one job that awaits approval makes the whole run `waiting`.
pub const RUN_STATUSES: [(&str, u32); 5] =
    [("queued", 1), ("in_progress", 1), ("waiting", 2), ("pending", 2), ("requested", 5)];

/// The least time between two readings of what the planner is waiting for.
pub const HURRIED: Duration = Duration::from_secs(1);
/// How long after a job has come or gone another is likely to.
const LIVELY_FOR: Duration = Duration::from_secs(10);
/// The longest that a run goes unread while the budget has anything left.
const NEGLECT: Duration = Duration::from_secs(60);
/// How long a run that was never read comes before all else.
const BACKLOG_AFTER: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

/// When something was read, and whether it is being read now.
#[derive(Clone, Copy, Default)]
pub struct Readings {
    /// When the last reading that succeeded began.
    pub read: Option<Instant>,
    tried: Option<Instant>,
    pub failures: u32,
    in_flight: bool,
}

impl Readings {
    pub fn begin(&mut self, now: Instant) {
        (self.tried, self.in_flight) = (Some(now), true);
    }

    pub fn end(&mut self, succeeded: bool) {
        self.in_flight = false;
        (self.read, self.failures) = if succeeded { (self.tried, 0) } else { (self.read, self.failures + 1) };
    }

    /// When the next reading is due, unless one is under way. What was never read has been since `origin`.
    pub fn due(&self, period: Duration, origin: Instant) -> Option<Instant> {
        let pause = match self.failures {
            0 => period,
            failures => (HURRIED * 2u32.pow(failures.min(5) - 1)).min(LONGEST_RETRY),
        };
        (!self.in_flight).then(|| self.tried.map_or(origin, |tried| tried + pause))
    }

    pub fn is_older_than(&self, instant: Option<Instant>) -> bool {
        instant.is_some() && self.read <= instant
    }
}

/// A list that is read for as long as the poller runs.
#[derive(Clone)]
pub struct List<T> {
    pub pages: Pages<T>,
    pub readings: Readings,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { pages: Pages::default(), readings: Readings::default() }
    }
}

/// A run that is not known to be over, and its jobs.
#[derive(Clone)]
pub struct Run {
    /// As last listed.
    pub summary: wire::Run,
    pub jobs: List<Job>,
    /// Whether a list of unfinished runs has it.
    pub is_listed: bool,
    /// When the lists last showed a change in it.
    pub touched: Instant,
    /// When one of its jobs was last seen to come, start or end.
    stirred: Instant,
    has_queued: bool,
    has_running: bool,
}

/// How readily the budget is spent on a run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Just found, or one of our runners has just ended a job of it.
    First,
    /// A job is likely to appear, or the planner is waiting.
    Soon,
    /// It was found with more runs than the budget can read at once, as at start-up.
    Backlog,
    /// It has had no turn for too long.
    Neglected,
    /// Only while the budget has some to spare.
    Idle,
}

impl Run {
    pub fn new(summary: wire::Run, now: Instant) -> Self {
        let jobs = List::default();
        Self {
            summary,
            jobs,
            is_listed: true,
            touched: now,
            stirred: now,
            has_queued: false,
            has_running: false,
        }
    }

    pub fn set_jobs(&mut self, pages: Pages<Job>, has_changed: bool, now: Instant) {
        let has = |status| pages.items().any(|job| job.status == status);
        (self.has_queued, self.has_running) = (has(JobStatus::Queued), has(JobStatus::Running));
        self.stirred = if has_changed { now } else { self.stirred };
        self.jobs.pages = pages;
    }

    pub fn is_read_since_unlisted(&self) -> bool {
        !self.is_listed && self.jobs.readings.read >= Some(self.touched)
    }

    /// Whether the picture of the queue is only as fresh as the last reading of this run. One that
    /// keeps failing, or is in a backlog, is passed over, or it would hold up every other.
    pub fn bears_on_queue(&self, now: Instant) -> bool {
        let is_new = self.jobs.readings.read.is_none() && !self.is_in_backlog(now);
        (self.has_queued || is_new) && self.jobs.readings.failures < 3
    }

    fn is_in_backlog(&self, now: Instant) -> bool {
        self.jobs.readings.read.is_none() && self.touched + BACKLOG_AFTER <= now
    }

    /// When to read it next, and how readily.
    pub fn schedule(&self, interval: Duration, wants: &Wants, now: Instant) -> Option<(Instant, Priority)> {
        let readings = &self.jobs.readings;
        let job_ended = wants.runs.get(&self.summary.id).copied();
        let is_lively = now < self.stirred.max(job_ended.unwrap_or(self.stirred)) + LIVELY_FOR;
        let hurried = HURRIED.min(interval);
        let (period, priority) = if self.is_in_backlog(now) {
            (hurried, Priority::Backlog)
        } else if readings.read.is_none() || readings.is_older_than(job_ended) {
            (hurried / 4, Priority::First)
        } else if readings.read < Some(self.touched)
            || (self.has_queued && readings.is_older_than(wants.jobs_after))
        {
            (hurried, Priority::Soon)
        } else if is_lively {
            (interval, Priority::Soon)
        } else {
            // A run that only waits can do so for weeks, and one without jobs for ever.
            let patience = if self.jobs.pages.items().next().is_some() { interval * 5 } else { NEGLECT };
            let is_active = self.has_queued || self.has_running;
            let period =
                if is_active { interval } else { ((now - self.stirred) / 4).min(patience).max(interval) };
            let is_neglected = readings.read.is_some_and(|read| read + NEGLECT <= now);
            (period, if is_neglected { Priority::Neglected } else { Priority::Idle })
        };
        Some((readings.due(period, self.touched)?, priority))
    }
}
