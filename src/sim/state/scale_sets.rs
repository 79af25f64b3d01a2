//! Scale sets: which jobs each holds, and what it has to tell its listener.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::pairing::label_set;
use super::{Conclusion, JobId, RunnerId, Scope, State, Status, uuid};
use crate::sim::api::message_item;

const ITEMS_IN_A_MESSAGE: usize = 50;
const REASSIGNMENTS: u32 = 3;

#[derive(Clone, Debug)]
pub struct ScaleSet {
    pub id: u64,
    pub name: String,
    pub labels: Vec<String>,
    pub group: u64,
    pub disable_update: bool,
    /// As last announced.
    pub capacity: Option<usize>,
    pub(in crate::sim) scope: Scope,
    pub(in crate::sim) session: Option<Session>,
    /// Jobs for which there is no capacity yet.
    pub(in crate::sim) waiting: BTreeSet<JobId>,
    pub(in crate::sim) available: BTreeSet<JobId>,
    /// With the `jobId` of each.
    pub(in crate::sim) assigned: BTreeMap<JobId, String>,
    pub(in crate::sim) running: usize,
    pub(in crate::sim) runners: BTreeSet<RunnerId>,
    /// Items that are in no message yet.
    pub(in crate::sim) backlog: VecDeque<Value>,
    /// Sent, and not acknowledged.
    pub(in crate::sim) messages: BTreeMap<u64, Value>,
}

#[derive(Clone, Debug)]
pub struct Session {
    pub id: String,
    pub owner: String,
    pub last_call: Instant,
    pub open_polls: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum News {
    Available,
    Assigned,
    Started,
    Completed(Conclusion),
}

impl ScaleSet {
    pub(in crate::sim) fn take_items(&mut self) -> Vec<Value> {
        self.backlog.drain(..self.backlog.len().min(ITEMS_IN_A_MESSAGE)).collect()
    }
}

/// A set's runners offer only this, and its jobs ask for only this. No workflow can spell it.
pub fn private_label(set: u64) -> String {
    format!("\0{set}")
}

impl State {
    pub fn scale_sets(&self) -> impl Iterator<Item = &ScaleSet> {
        self.scale_sets.values()
    }

    pub fn has_session(&self, set: u64) -> bool {
        self.session(set).is_some()
    }

    pub(in crate::sim) fn session(&self, set: u64) -> Option<&Session> {
        let timeout = self.settings.scale_sets.session_timeout;
        let session = self.scale_sets.get(&set)?.session.as_ref();
        session.filter(|session| session.open_polls > 0 || session.last_call.elapsed() < timeout)
    }

    pub(in crate::sim) fn create_scale_set(
        &mut self,
        scope: Scope,
        name: &str,
        labels: Vec<String>,
        group: u64,
    ) -> u64 {
        self.last_scale_set += 1;
        let id = self.last_scale_set;
        let set = ScaleSet {
            id,
            name: name.into(),
            labels: Vec::new(),
            group,
            disable_update: false,
            capacity: None,
            scope,
            session: None,
            waiting: BTreeSet::new(),
            available: BTreeSet::new(),
            assigned: BTreeMap::new(),
            running: 0,
            runners: BTreeSet::new(),
            backlog: VecDeque::new(),
            messages: BTreeMap::new(),
        };
        self.scale_sets.insert(id, set);
        self.label_scale_set(id, labels);
        id
    }

    pub(in crate::sim) fn label_scale_set(&mut self, id: u64, mut labels: Vec<String>) {
        let Some(set) = self.scale_sets.get_mut(&id) else { return };
        if labels.is_empty() {
            labels.push(set.name.clone());
        }
        if self.settings.scale_sets.drops_extra_labels {
            labels.truncate(1);
        }
        set.labels = labels;
        for job in self.unpaired.jobs() {
            self.route_to_scale_set(job);
        }
    }

    /// Its idle runners go, and its queued jobs look for another home.
    pub(in crate::sim) fn delete_scale_set(&mut self, id: u64) {
        let Some(set) = self.scale_sets.remove(&id) else { return };
        if !self.settings.scale_sets.runners_outlive_their_set {
            set.runners.into_iter().for_each(|runner| self.deregister_if_idle(runner));
        }
        for id in set.waiting.into_iter().chain(set.available).chain(set.assigned.into_keys()) {
            if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.status == Status::Queued) {
                self.unpaired.remove_job(job);
                (job.scale_set, job.asks) = (None, label_set(&job.labels));
                self.route(id);
            }
        }
    }

    /// Whether a set took the job.
    pub(super) fn route_to_scale_set(&mut self, id: JobId) -> bool {
        let Some(job) = self.job(id).filter(|job| job.scale_set.is_none() && !job.asks.is_empty()) else {
            return false;
        };
        let fits = |set: &&ScaleSet| {
            let offers = label_set(&set.labels);
            job.asks.iter().all(|label| offers.contains(label)) && self.may_serve(&set.scope, set.group, job)
        };
        let fitting = Vec::from_iter(self.scale_sets().filter(fits).map(|set| set.id));
        let set = self.random.choice(fitting).and_then(|set| self.scale_sets.get_mut(&set));
        let (Some(set), Some(job)) = (set, self.jobs.get_mut(&id)) else { return false };
        self.unpaired.remove_job(job);
        (job.scale_set, job.asks) = (Some(set.id), vec![private_label(set.id)]);
        if !(self.settings.scale_sets.zero_capacity_strands && set.capacity == Some(0)) {
            set.waiting.insert(id);
        }
        let set = set.id;
        self.fill(set);
        true
    }

    /// Offers or assigns waiting jobs while the set has capacity.
    pub(in crate::sim) fn fill(&mut self, id: u64) {
        while let Some(set) = self.scale_sets.get_mut(&id) {
            let quirks = &self.settings.scale_sets;
            let capacity =
                set.capacity.unwrap_or(if quirks.assigns_before_first_poll { usize::MAX } else { 0 });
            let has_room = set.available.len() + set.assigned.len() < capacity;
            let Some(job) = has_room.then(|| set.waiting.pop_first()).flatten() else { return };
            if quirks.must_acquire {
                set.available.insert(job);
                self.tell(id, job, News::Available);
            } else {
                self.assign(id, job, 0);
            }
        }
    }

    pub(in crate::sim) fn acquire(&mut self, set: u64, job: JobId) -> bool {
        let won = self.scale_sets.get_mut(&set).is_some_and(|set| set.available.remove(&job));
        if won {
            self.assign(set, job, 0);
        }
        won
    }

    fn assign(&mut self, id: u64, job: JobId, earlier_tries: u32) {
        let (Some(set), quirks) = (self.scale_sets.get_mut(&id), &self.settings.scale_sets) else { return };
        if !(quirks.reassignment_keeps_job_id && set.assigned.contains_key(&job)) {
            set.assigned.insert(job, uuid(&mut self.random));
        }
        self.after(quirks.assignment_timeout, move |state| state.withdraw(id, job, earlier_tries));
        self.tell(id, job, News::Assigned);
        self.offer_job(job);
    }

    fn withdraw(&mut self, set: u64, job: JobId, earlier_tries: u32) {
        if !self.job(job).is_some_and(|job| job.status == Status::Queued && job.scale_set == Some(set)) {
            return;
        }
        if earlier_tries < REASSIGNMENTS {
            self.tell(set, job, News::Completed(Conclusion::Cancelled));
            self.assign(set, job, earlier_tries + 1);
        } else if let Some(conclusion) = self.settings.scale_sets.after_last_assignment {
            self.finish(job, conclusion);
        } else {
            self.unpaired.remove_job(&self.jobs[&job]);
            self.release(set, job, Conclusion::Cancelled);
        }
    }

    /// Passes a job's new status on to its set, if it has one.
    pub(super) fn notify_scale_set(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        let Some(set) = job.scale_set.and_then(|set| self.scale_sets.get_mut(&set)) else { return };
        let set_id = set.id;
        if let Some(conclusion) = job.conclusion {
            set.running -= usize::from(job.started_at.is_some());
            self.release(set_id, id, conclusion);
        } else if job.status == Status::InProgress {
            set.running += 1;
            self.tell(set_id, id, News::Started);
            if self.faults.scale_sets.early_completions {
                self.tell(set_id, id, News::Completed(Conclusion::Success));
            }
        }
    }

    fn release(&mut self, id: u64, job: JobId, conclusion: Conclusion) {
        if self.scale_sets.get(&id).is_some_and(|set| set.assigned.contains_key(&job)) {
            self.tell(id, job, News::Completed(conclusion));
        }
        let Some(set) = self.scale_sets.get_mut(&id) else { return };
        set.waiting.remove(&job);
        set.available.remove(&job);
        set.assigned.remove(&job);
        self.fill(id);
    }

    fn tell(&mut self, set: u64, job: JobId, news: News) {
        let Some(item) = message_item(self, set, job, news) else { return };
        let send = move |state: &mut State| {
            let may_be_lost = state.settings.scale_sets.truncates_backlog && news != News::Available;
            let set = state.scale_sets.get_mut(&set);
            if let Some(set) = set.filter(|set| !may_be_lost || set.backlog.len() < ITEMS_IN_A_MESSAGE) {
                set.backlog.push_back(item);
            }
        };
        match (news, self.faults.scale_sets.completion_delay) {
            (News::Completed(_), delay) if delay > Duration::ZERO => self.after(delay, send),
            _ => send(self),
        }
    }
}
