//! Merges deliveries and readings into one picture of a run's jobs.
//!
//! A delivery can be late, and a reading can be stale. So a job that is over stays over, a delivery
//! only ever moves a job forward, and a reading moves it back only once it cannot be the older news.
//! Where the two disagree, the run is read again.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{recent::Recent, topic::HURRIED};
use crate::{
    github::wire,
    model::{JobId, JobStatus, Owner, Sighting},
};

/// How far the REST API is taken to lag behind a delivery at most.
const LAG: Duration = Duration::from_secs(30);
/// GitHub sends `queued` for jobs that it holds back too, so one that has not started by now is read.
const VERIFY_AFTER: Duration = Duration::from_secs(3);

/// The jobs that are over, each with its attempt: a re-run may keep a job's id.
pub type Finished = Recent<JobId, u32>;

impl Sighting {
    fn progress(&self) -> (u32, JobStatus) {
        (self.attempt, self.job.status)
    }
}

/// What a delivery says.
pub struct Word {
    pub sighting: Sighting,
    /// The status that the job may have. It is `Queued` for a job that is perhaps just approved.
    hope: JobStatus,
}

impl Word {
    pub fn new(event: wire::JobEvent, owner: &Owner) -> Self {
        let wire::JobEvent { action, workflow_job: mut job, repository, deployment } = event;
        let is_announced = action == "queued";
        // The action and the status can differ, and a job with an environment is announced before its approval.
        match (action.as_str(), job.status.as_str()) {
            (_, "completed") => {}
            ("completed" | "in_progress", _) | ("waiting", "queued") => job.status = action,
            (_, "queued") if deployment.is_some() => job.status = "waiting".into(),
            _ => {}
        }
        let sighting = job.into_sighting(&repository, None, owner);
        let least = if is_announced { JobStatus::Queued } else { JobStatus::Held };
        Self { hope: sighting.job.status.max(least), sighting }
    }
}

/// The jobs of one run that are not over.
#[derive(Default)]
pub struct Ledger(BTreeMap<JobId, Entry>);

struct Entry {
    /// As last reported.
    sighting: Sighting,
    told: Option<Told>,
    /// When to read it, to settle a doubt.
    check: Option<Instant>,
}

/// The last delivery that was news.
#[derive(Clone, Copy)]
struct Told {
    at: Instant,
    hope: JobStatus,
    /// Whether a reading that contradicts it is likelier to be stale than right.
    is_firm: bool,
}

/// What the planner has to be told.
#[derive(Default)]
pub struct Changes {
    pub jobs: Vec<Sighting>,
    pub gone: Vec<JobId>,
    /// When each queued job that was not known before was created.
    pub arrivals: Vec<Timestamp>,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, status: JobStatus) -> bool {
        self.0.values().any(|entry| entry.sighting.job.status == status)
    }

    pub fn next_check(&self) -> Option<Instant> {
        self.0.values().filter_map(|entry| entry.check).min()
    }

    pub fn hear(&mut self, Word { sighting, hope }: Word, finished: &mut Finished, now: Instant) -> Changes {
        let (id, status) = (sighting.job.id, sighting.job.status);
        let is_doubtful = hope != status;
        let mut changes = Changes::default();
        match self.0.get_mut(&id) {
            Some(known) if sighting.progress() <= known.sighting.progress() => {
                let was = known.sighting.job.status;
                if is_doubtful && was == JobStatus::Held {
                    known.told = Some(Told { at: now, hope, is_firm: false });
                }
                if is_doubtful || sighting != known.sighting {
                    let due = if was < JobStatus::Running { now } else { now + VERIFY_AFTER };
                    known.check = Some(known.check.map_or(due, |check| check.min(due)));
                }
            }
            known => {
                let told =
                    Some(Told { at: now, hope, is_firm: known.is_some() || status > JobStatus::Queued });
                let check = if is_doubtful { now } else { now + VERIFY_AFTER };
                let check = (status < JobStatus::Running).then_some(check);
                self.enter(Entry { sighting, told, check }, finished, &mut changes);
            }
        }
        changes
    }

    /// Takes in all of the run's jobs, from a reading that began at `begun`.
    pub fn read<'a>(
        &mut self,
        sightings: impl Iterator<Item = &'a Sighting>,
        begun: Instant,
        finished: &mut Finished,
        now: Instant,
    ) -> Changes {
        let (mut changes, mut seen) = (Changes::default(), HashSet::new());
        for sighting in sightings {
            seen.insert(sighting.job.id);
            let (mut told, mut check) = (None, None);
            if let Some(known) = self.0.get_mut(&sighting.job.id) {
                known.settle(Some(sighting), begun, now);
                if known.outweighs(sighting, begun) {
                    continue;
                }
                (told, check) = (known.told, known.check);
            }
            self.enter(Entry { sighting: sighting.clone(), told, check }, finished, &mut changes);
        }
        for (id, entry) in self.0.iter_mut().filter(|(id, _)| !seen.contains(*id)) {
            entry.settle(None, begun, now);
            changes.gone.extend(entry.recently_told(begun).is_none().then_some(*id));
        }
        changes.gone.iter().for_each(|id| drop(self.0.remove(id)));
        changes
    }

    fn enter(&mut self, entry: Entry, finished: &mut Finished, changes: &mut Changes) {
        let Sighting { job, attempt, .. } = &entry.sighting;
        if finished.get(&job.id) >= Some(*attempt) {
            return;
        }
        let known = self.0.remove(&job.id);
        if known.is_none() && job.status == JobStatus::Queued {
            changes.arrivals.push(job.created);
        }
        if known.is_none_or(|known| known.sighting.job != *job) {
            changes.jobs.push(entry.sighting.clone());
        }
        if job.status == JobStatus::Completed {
            finished.insert(job.id, *attempt);
        } else {
            self.0.insert(job.id, entry);
        }
    }
}

impl Entry {
    /// The delivery that a reading begun at `begun` may not reflect yet.
    fn recently_told(&self, begun: Instant) -> Option<Told> {
        self.told.filter(|told| begun < told.at + LAG)
    }

    fn outweighs(&self, read: &Sighting, begun: Instant) -> bool {
        let is_newer = self.recently_told(begun).is_some_and(|told| told.is_firm || begun <= told.at);
        read.attempt < self.sighting.attempt || (is_newer && read.progress() < self.sighting.progress())
    }

    /// A reading ends the doubt, unless it falls short of a delivery. Then the pauses between checks double.
    fn settle(&mut self, read: Option<&Sighting>, begun: Instant, now: Instant) {
        let falls_short =
            |told: &Told| read.is_none_or(|read| read.progress() < (self.sighting.attempt, told.hope));
        self.check = match self.recently_told(begun).filter(falls_short) {
            Some(told) => Some((now + (now - told.at).max(HURRIED)).min(told.at + LAG)),
            None => self.check.filter(|check| begun < *check),
        };
    }
}

#[cfg(test)]
mod tests;
