//! The latest attempt of a run, as far as it has come.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use jiff::Timestamp;

use super::clock::Seconds;
use crate::model::{Conclusion, Course, Expected, JobId, JobStatus, Labels, Origin, RunId, Sighting};

/// Of a larger run nothing is learnt or expected.
pub const MAX_JOBS_A_RUN: usize = 1000;

/// A hash of a name, which may be of any length.
pub type Name = u64;

pub struct Run {
    pub id: RunId,
    pub attempt: u32,
    pub repository: Arc<str>,
    pub origin: Option<Origin>,
    is_public: bool,
    legs: BTreeMap<JobId, Leg>,
    /// How many of them have not ended.
    open: usize,
}

/// One job. The legs of a matrix make one stage, and any other job is a stage of its own.
#[derive(Clone)]
pub struct Leg {
    pub name: Name,
    pub stage: Name,
    pub labels: Labels,
    pub status: JobStatus,
    pub conclusion: Conclusion,
    /// Whether GitHub was seen to hold it before it was `queued`.
    pub was_held: bool,
    pub queued: Seconds,
    /// These two mean nothing until `status` has come so far.
    pub started: Seconds,
    pub ended: Seconds,
}

impl Run {
    pub fn new(id: RunId) -> Self {
        let (repository, legs) = Default::default();
        Self { id, attempt: 0, repository, origin: None, is_public: true, legs, open: 0 }
    }

    /// `time` stands in for what GitHub leaves out.
    pub fn hear(&mut self, course: &Course, time: Seconds) {
        self.origin = self.origin.take().or_else(|| course.origin.clone());
        for sighting in &course.jobs {
            if sighting.attempt > self.attempt {
                (self.attempt, self.legs, self.open) = (sighting.attempt, BTreeMap::new(), 0);
            }
            if sighting.attempt == self.attempt {
                let job = &sighting.job;
                (self.repository, self.is_public) = (job.repository.clone(), job.is_public);
                self.enter(job.id, Leg::new(sighting, self.legs.get(&job.id), time));
            }
        }
        for id in &course.gone {
            if let Some(leg) = self.legs.get(id).cloned() {
                self.enter(
                    *id,
                    Leg { status: JobStatus::Completed, conclusion: Conclusion::Failed, ended: time, ..leg },
                );
            }
        }
    }

    /// Whether it is over, or else between two stages.
    pub fn is_at_rest(&self) -> bool {
        self.open == 0
    }

    /// When the first job that ran came to its end.
    pub fn first_end(&self) -> Option<Seconds> {
        let ran = self.known_legs().filter(|leg| !leg.has(Conclusion::Skipped));
        ran.filter(|leg| leg.status == JobStatus::Completed).map(|leg| leg.ended).min()
    }

    pub fn jobs(&self) -> usize {
        self.legs.len()
    }

    /// In the order of their first jobs.
    pub fn stages(&self) -> Vec<Vec<&Leg>> {
        let (mut places, mut stages) = (BTreeMap::new(), Vec::<Vec<&Leg>>::new());
        for leg in self.known_legs() {
            let place = *places.entry(leg.stage).or_insert(stages.len());
            stages.resize_with(places.len(), Vec::new);
            stages[place].push(leg);
        }
        stages
    }

    pub fn expected(&self, labels: Labels, count: usize) -> Expected {
        Expected {
            run: self.id,
            repository: self.repository.clone(),
            is_public: self.is_public,
            labels,
            count,
        }
    }

    /// None, if the run is too large.
    fn known_legs(&self) -> impl Iterator<Item = &Leg> {
        self.legs.values().filter(|_| self.legs.len() <= MAX_JOBS_A_RUN)
    }

    fn enter(&mut self, id: JobId, leg: Leg) {
        if self.legs.len() <= MAX_JOBS_A_RUN || self.legs.contains_key(&id) {
            let is_open = |leg: &Leg| usize::from(leg.status != JobStatus::Completed);
            self.open += is_open(&leg);
            self.open -= self.legs.insert(id, leg).as_ref().map_or(0, is_open);
        }
    }
}

impl Leg {
    fn new(Sighting { job, conclusion, .. }: &Sighting, before: Option<&Self>, time: Seconds) -> Self {
        let has_begun = |leg: &&Self| leg.status >= JobStatus::Running;
        let started = (job.started.map(Timestamp::as_second))
            .or(before.filter(has_begun).map(|leg| leg.started))
            .unwrap_or(time);
        let queued = match before {
            Some(leg) if leg.status == JobStatus::Held => time,
            Some(leg) => leg.queued,
            None if job.created == Timestamp::default() => time,
            None => job.created.as_second(),
        };
        let hash = |name: &str| BuildHasherDefault::<DefaultHasher>::default().hash_one(name);
        Self {
            name: hash(&job.name),
            stage: hash(stem(&job.name)),
            labels: job.labels.clone(),
            status: job.status,
            conclusion: *conclusion,
            was_held: job.status == JobStatus::Held || before.is_some_and(|leg| leg.was_held),
            // A re-run of the failed jobs keeps the times of the others.
            queued: queued.min(started),
            started,
            ended: job.ended.map_or(time, Timestamp::as_second).max(started),
        }
    }

    pub fn has(&self, conclusion: Conclusion) -> bool {
        self.status == JobStatus::Completed && self.conclusion == conclusion
    }
}

/// GitHub names a matrix's legs `test (a, b)`, and a called workflow's jobs `caller (a) / job`.
fn stem(name: &str) -> &str {
    let own = name.rfind(" / ").unwrap_or(0);
    name[own..].find(" (").map_or(name, |values| &name[..own + values])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_legs_of_a_matrix_share_a_stem() {
        let names = ["test", "test (1)", "test (a (b), c)", "ci (arm) / test", "ci (arm) / test (1)", ""];
        assert_eq!(
            names.map(super::stem),
            ["test", "test", "test", "ci (arm) / test", "ci (arm) / test", ""]
        );
    }
}
