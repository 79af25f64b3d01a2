//! Gives queued jobs to idle runners. Both sides are indexed by label, so that neither is ever scanned.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::scale_sets::private_label;
use super::{JobId, JobState, Registration, RunnerId, State};
use crate::sim::Pairing;

/// A choice is made among this many of the longest waiting, so that its cost does not grow with the queue.
const SHORTLIST: usize = 16;

/// Labels as GitHub compares them: lowercase, sorted, each once.
pub fn label_set(labels: &[String]) -> Vec<String> {
    BTreeSet::from_iter(labels.iter().map(|label| label.to_lowercase())).into_iter().collect()
}

#[derive(Default)]
pub struct Unpaired {
    jobs: BTreeMap<Vec<String>, BTreeSet<JobId>>,
    /// Each runner is under each of its labels, those with the most labels first.
    runners: BTreeMap<String, BTreeSet<(Reverse<usize>, RunnerId)>>,
}

impl Unpaired {
    pub fn jobs(&self) -> Vec<JobId> {
        self.jobs.values().flatten().copied().collect()
    }

    pub fn remove_job(&mut self, job: &JobState) {
        remove(&mut self.jobs, &job.asks, &job.id);
    }

    pub fn remove_runner(&mut self, runner: &Registration) {
        for label in &runner.offers {
            remove(&mut self.runners, label, &(Reverse(runner.offers.len()), runner.id));
        }
    }

    /// The queues whose label set is `prefix` and then some of `rest`. The sorted map serves as a trie.
    fn queues_within(&self, prefix: &[String], rest: &[String]) -> Vec<&BTreeSet<JobId>> {
        let mut queues = Vec::new();
        for (index, label) in rest.iter().enumerate() {
            let prefix = [prefix, std::slice::from_ref(label)].concat();
            let mut later = self.jobs.range::<[String], _>((Bound::Included(&prefix[..]), Bound::Unbounded));
            if later.next().is_some_and(|(labels, _)| labels.starts_with(&prefix)) {
                queues.extend(self.jobs.get(&prefix));
                queues.extend(self.queues_within(&prefix, &rest[index + 1..]));
            }
        }
        queues
    }
}

fn remove<K: Ord, V: Ord>(index: &mut BTreeMap<K, BTreeSet<V>>, key: &K, value: &V) {
    if index.get_mut(key).is_some_and(|values| values.remove(value) && values.is_empty()) {
        index.remove(key);
    }
}

impl State {
    /// Sends a queued job to a scale set that fits it, or else to the runners.
    pub(super) fn route(&mut self, job: JobId) {
        if !self.route_to_scale_set(job) {
            self.offer_job(job);
        }
    }

    pub(in crate::sim) fn idle_runners_in(&self, set: u64) -> usize {
        self.unpaired.runners.get(&private_label(set)).map_or(0, BTreeSet::len)
    }

    pub(super) fn offer_job(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        self.unpaired.jobs.entry(job.asks.clone()).or_default().insert(id);
        let with_label = job.asks.iter().map(|label| self.unpaired.runners.get(label));
        let with_rarest_label = with_label.min_by_key(|runners| runners.map(BTreeSet::len)).flatten();
        let runners = with_rarest_label.into_iter().flatten().map(|&(_, runner)| (id, runner));
        let pairs = runners.filter_map(|pair| self.spare_labels(pair)).take(SHORTLIST).collect();
        self.pair_one(pairs);
    }

    pub(super) fn offer_runner(&mut self, id: RunnerId) {
        let Some(runner) = self.registrations.get(&id) else { return };
        for label in &runner.offers {
            self.unpaired
                .runners
                .entry(label.clone())
                .or_default()
                .insert((Reverse(runner.offers.len()), id));
        }
        let queues = self.unpaired.queues_within(&[], &runner.offers).into_iter();
        let pairs = queues
            .flat_map(|jobs| jobs.iter().filter_map(|&job| self.spare_labels((job, id))).take(SHORTLIST))
            .collect();
        self.pair_one(pairs);
    }

    /// Makes the pairs that were not possible when their halves arrived.
    pub(in crate::sim) fn assign_all(&mut self) {
        if !self.scale_sets.is_empty() {
            for job in self.unpaired.jobs() {
                self.route_to_scale_set(job);
            }
        }
        let idle = self.registrations().filter(|runner| runner.online && !runner.busy());
        for runner in Vec::from_iter(idle.map(|runner| runner.id)) {
            self.offer_runner(runner);
        }
    }

    /// If the runner can take the job: how many of its labels the job leaves unused, and the pair.
    fn spare_labels(&self, pair: (JobId, RunnerId)) -> Option<(usize, (JobId, RunnerId))> {
        let (job, runner) = (self.job(pair.0)?, self.registration(pair.1)?);
        let fits = job.asks.iter().all(|label| runner.offers.contains(label))
            && self.may_serve(&runner.scope, runner.group, job);
        fits.then(|| (runner.offers.len() - job.asks.len(), pair))
    }

    fn pair_one(&mut self, pairs: Vec<(usize, (JobId, RunnerId))>) {
        let choice = match self.settings.pairing {
            _ if self.faults.hold_assignment => None,
            Pairing::Random => self.random.choice(pairs),
            Pairing::Adversarial => pairs.into_iter().max(),
        };
        let Some((_, (job, runner))) = choice else { return };
        let (Some(job), Some(runner)) = (self.jobs.get(&job), self.registrations.get_mut(&runner)) else {
            return;
        };
        runner.job = Some(job.id);
        self.unpaired.remove_job(job);
        self.unpaired.remove_runner(runner);
        if let Some(orders) = self.orders.get(&runner.id) {
            orders.send_replace(runner.job);
        }
        let (job, id, name, runs_scripts) = (job.id, runner.id, runner.name.clone(), runner.runs_scripts);
        self.start(job, id, name, runs_scripts);
    }
}
