//! The things that the poller reads, and the choice of which to read next.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use tokio::time::Instant;

use crate::{
    github::{Error, pages::Pages},
    model::RunId,
};

/// The least time between two readings of what the planner is waiting for.
pub const HURRIED: Duration = Duration::from_secs(1);
/// The longest that a reading is put off while the budget has anything left.
pub const NEGLECT: Duration = Duration::from_secs(60);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

/// `owner` or `owner/name`, in lower case.
pub type Name = Arc<str>;

#[derive(Clone)]
pub enum Topic {
    Registrations,
    /// An organization's repositories.
    Directory(Name),
    /// A repository's latest runs.
    Glance(Name),
    /// A repository's runs of one status, by its index.
    Runs(Name, usize),
    Jobs(RunId),
}

/// These take turns, so that none starves another.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Lists,
    Runs,
    Visits,
}

/// How readily the budget is spent on a reading.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A run that was just found, or of which one of our runners has just ended a job.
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

/// When to read something next, and how readily. Nothing, while it is being read.
pub type Schedule = Option<(Instant, Priority)>;

/// The best of what is offered to it, in each lane.
pub struct Choice {
    now: Instant,
    affordable: Instant,
    spare: Instant,
    wake: Instant,
    best: [Option<(Rank, Topic)>; 3],
}

type Rank = (Priority, Option<Instant>);

impl Choice {
    /// The budget has a read from `affordable` on, and one to spare from `spare` on.
    pub fn new(affordable: Instant, spare: Instant, now: Instant, wake: Instant) -> Self {
        Self { now, affordable, spare, wake, best: Default::default() }
    }

    /// Of equals, the one offered first wins.
    pub fn offer(&mut self, lane: Lane, schedule: Schedule, topic: impl FnOnce() -> Topic) {
        let Some((due, priority)) = schedule else { return };
        let start = due.max(if priority == Priority::Idle { self.spare } else { self.affordable });
        self.wake = self.wake.min(start);
        let (rank, best) =
            ((priority, (priority != Priority::First).then_some(due)), &mut self.best[lane as usize]);
        if start <= self.now && best.as_ref().is_none_or(|(best, _)| rank < *best) {
            *best = Some((rank, topic()));
        }
    }

    /// What to read now, or else when to think again. The lane that is served goes to the back.
    pub fn decide(mut self, lanes: &mut [Lane]) -> Result<Topic, Instant> {
        let mut offers = lanes.iter().map(|lane| self.best[*lane as usize].take()).enumerate();
        let (place, topic) = offers.find_map(|(place, best)| Some((place, best?.1))).ok_or(self.wake)?;
        lanes[place..].rotate_left(1);
        Ok(topic)
    }
}

/// When something was read, and whether it is being read now.
#[derive(Clone, Copy, Default)]
pub struct Readings {
    /// When the last reading that succeeded began.
    pub read: Option<Instant>,
    tried: Option<Instant>,
    pub failures: u32,
    /// Whether the last answer was that we may not see it.
    pub is_denied: bool,
    in_flight: bool,
}

impl Readings {
    pub fn as_of(instant: Instant) -> Self {
        Self { read: Some(instant), tried: Some(instant), ..Self::default() }
    }

    pub fn begin(&mut self, now: Instant) {
        (self.tried, self.in_flight) = (Some(now), true);
    }

    pub fn end(&mut self, error: Option<&Error>) {
        self.in_flight = false;
        self.is_denied =
            matches!(error.and_then(Error::status), Some(StatusCode::FORBIDDEN | StatusCode::NOT_FOUND));
        (self.read, self.failures) =
            if error.is_none() { (self.tried, 0) } else { (self.read, self.failures + 1) };
    }

    /// When the next reading is due, unless one is under way. What was never read has been since `origin`.
    pub fn due(&self, period: Duration, origin: Instant) -> Option<Instant> {
        let retry = || (HURRIED * 2u32.pow(self.failures.min(5) - 1)).min(LONGEST_RETRY);
        let pause = match self.failures {
            0 => period,
            _ if self.is_denied => period.max(retry()),
            _ => retry(),
        };
        (!self.in_flight).then(|| self.tried.map_or(origin, |tried| tried + pause))
    }

    pub fn is_older_than(&self, instant: Option<Instant>) -> bool {
        instant.is_some() && self.read <= instant
    }

    /// Whether its first reading has yet to end, one way or the other.
    pub fn is_untried(&self) -> bool {
        self.read.is_none() && self.failures == 0
    }
}

/// A list that is read again and again.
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

impl<T: Clone> List<T> {
    /// As [`Readings::due`], with a `period` for each page.
    pub fn due(&self, period: Duration, origin: Instant) -> Option<Instant> {
        self.readings.due(period * self.pages.cost(), origin)
    }
}
