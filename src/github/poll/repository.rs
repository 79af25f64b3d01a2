//! A repository that we serve: its lists of runs, and when to read them.
//!
//! An active one has all its lists swept. A quiet one is only visited, with a glance at its latest
//! runs, and has its lists read when that shows a change.

use std::time::Duration;

use http::HeaderValue;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    pace::{Pace, visit},
    topic::{Choice, HURRIED, Lane, List, Name, Priority, Readings, Topic},
};
use crate::github::wire;

/// Every status of a run that can hold a queued job. A run's status does not sum up its jobs: one
/// job that awaits approval makes the whole run `waiting`.
pub const STATUSES: [Status; 5] = [
    Status { name: "queued", beats: 1, visits: 1 },
    Status { name: "in_progress", beats: 1, visits: 6 },
    Status { name: "waiting", beats: 6, visits: 6 },
    Status { name: "pending", beats: 6, visits: 6 },
    Status { name: "requested", beats: 10, visits: 24 },
];

const QUEUED: usize = 0;
const ACTIVE_FOR: Duration = Duration::from_secs(600);

pub struct Status {
    pub name: &'static str,
    /// How seldom its list is read: in an active repository, and in a quiet one with more runs than a
    /// glance shows, where an old run may have been started again.
    beats: u32,
    visits: u32,
}

/// A repository's latest runs, of any status.
#[derive(Clone, Default)]
pub struct Glance {
    pub etag: Option<HeaderValue>,
    pub runs: Vec<wire::Run>,
    pub total: usize,
}

pub struct Repository {
    /// Where the REST API keeps it.
    pub path: String,
    pub lists: [List<wire::Run>; STATUSES.len()],
    pub glance: Option<Glance>,
    pub glances: Readings,
    /// Whether it is all that we serve, and so always active.
    pub is_sole: bool,
    found: Instant,
    /// From when to when it has shown signs of work.
    activity: Option<(Instant, Instant)>,
    pushed_at: Option<Timestamp>,
    /// When we learnt of a push, which calls for a glance.
    pushed: Option<Instant>,
    /// When a glance showed a change, which calls for a reading of each list.
    changed: Option<Instant>,
}

impl Repository {
    pub fn new(path: String, found: Instant) -> Self {
        Self {
            path,
            lists: Default::default(),
            glance: None,
            glances: Readings::default(),
            is_sole: false,
            found,
            activity: None,
            pushed_at: None,
            pushed: None,
            changed: None,
        }
    }

    pub fn sole(path: String, now: Instant) -> Self {
        Self { is_sole: true, ..Self::new(path, now) }
    }

    pub fn is_active(&self, now: Instant) -> bool {
        self.is_sole || self.activity.is_some_and(|(_, last)| now < last + ACTIVE_FOR)
    }

    pub fn stir(&mut self, now: Instant) {
        let since = self.activity.filter(|_| self.is_active(now)).map_or(now, |(since, _)| since);
        self.activity = Some((since, now));
    }

    pub fn note_push(&mut self, pushed_at: Option<Timestamp>, now: Instant) {
        if std::mem::replace(&mut self.pushed_at, pushed_at).is_some_and(|before| Some(before) != pushed_at) {
            self.pushed = Some(now);
        }
    }

    pub fn note_glance(&mut self, glance: Glance, now: Instant) {
        let has_changed = match &self.glance {
            Some(before) => (before.total, &before.runs) != (glance.total, &glance.runs),
            None => !glance.runs.iter().all(wire::Run::is_over),
        };
        self.changed = if has_changed { Some(now) } else { self.changed };
        self.glance = Some(glance);
    }

    /// For each list that the picture of the queue rests on, how fresh it is.
    pub fn knowledge(&self, now: Instant) -> impl Iterator<Item = Option<Instant>> {
        let lists = if self.is_active(now) { 0..STATUSES.len() } else { 0..0 };
        lists.filter_map(|index| self.bearing(index))
    }

    fn bearing(&self, index: usize) -> Option<Option<Instant>> {
        let (readings, is_main) = (&self.lists[index].readings, STATUSES[index].beats == 1);
        if self.is_sole {
            return (is_main || readings.is_untried()).then_some(readings.read);
        }
        // Nothing is promised of a quiet repository, so one that wakes holds up no earlier question.
        (is_main && !readings.is_denied).then(|| readings.read.max(self.activity.map(|(since, _)| since)))
    }

    /// `awaited` is the instant after which the planner wants a reading.
    pub fn offer(
        &self,
        name: &Name,
        pace: &Pace,
        awaited: Option<Instant>,
        now: Instant,
        choice: &mut Choice,
    ) {
        if !self.is_active(now) {
            return self.offer_visit(name, pace, now, choice);
        }
        for (index, (list, status)) in self.lists.iter().zip(&STATUSES).enumerate() {
            let is_awaited = awaited.is_some() && self.bearing(index).is_some_and(|read| read <= awaited);
            let period = if is_awaited {
                HURRIED.min(pace.interval)
            } else {
                pace.interval.max(pace.beat * status.beats)
            };
            let due = list.due(period, self.activity.map_or(self.found, |(since, _)| since));
            let schedule =
                due.map(|due| (due, if is_awaited { Priority::Soon } else { pace.promising(due, now) }));
            choice.offer(Lane::Lists, schedule, || Topic::Runs(name.clone(), index));
        }
        let lookout = pace.lookout.and_then(|period| self.lists[QUEUED].due(period, self.found));
        choice.offer(Lane::Lists, lookout.map(|due| (due, Priority::Idle)), || {
            Topic::Runs(name.clone(), QUEUED)
        });
    }

    fn offer_visit(&self, name: &Name, pace: &Pace, now: Instant, choice: &mut Choice) {
        let is_called_for = |readings: &Readings, since| readings.read < since && !readings.is_denied;
        let period = if is_called_for(&self.glances, self.pushed) { pace.interval } else { pace.round };
        choice.offer(Lane::Visits, visit(self.glances.due(period, self.found), now), || {
            Topic::Glance(name.clone())
        });

        let has_more = self.glance.as_ref().is_some_and(|glance| glance.total > glance.runs.len());
        if !has_more && self.changed.is_none() {
            return;
        }
        for (index, (list, status)) in self.lists.iter().zip(&STATUSES).enumerate() {
            let schedule = if is_called_for(&list.readings, self.changed) {
                list.due(Duration::ZERO, now).map(|due| (due, Priority::Soon))
            } else if has_more {
                // At first they wait, so that each repository has had its glance.
                visit(
                    list.due(pace.round * status.visits, self.found + pace.round * (index as u32 + 1) / 2),
                    now,
                )
            } else {
                None
            };
            choice.offer(Lane::Visits, schedule, || Topic::Runs(name.clone(), index));
        }
    }
}
