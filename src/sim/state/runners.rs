//! Registrations, and the runners that connect with them.

use std::collections::BTreeMap;

use tokio::sync::watch;
use tokio::time::Instant;

use super::pairing::label_set;
use super::scale_sets::private_label;
use super::{JobId, RunnerId, Scope, State, alphanumeric};
use crate::sim::Behaviour;

#[derive(Clone, Debug)]
pub struct Registration {
    pub id: RunnerId,
    pub name: String,
    /// As they were sent.
    pub labels: Vec<String>,
    pub group: u64,
    pub scale_set: Option<u64>,
    pub online: bool,
    pub job: Option<JobId>,
    pub created_at: Instant,
    pub(in crate::sim) scope: Scope,
    pub(in crate::sim) credential: String,
    /// What it has for jobs to ask for.
    pub(super) offers: Vec<String>,
    pub(super) runs_scripts: bool,
}

impl Registration {
    pub fn busy(&self) -> bool {
        self.job.is_some()
    }
}

impl State {
    /// Oldest first.
    pub fn registrations(&self) -> impl Iterator<Item = &Registration> {
        self.registrations.values()
    }

    pub fn registration(&self, id: RunnerId) -> Option<&Registration> {
        self.registrations.get(&id)
    }

    /// The registrations of one scope, by name.
    pub(in crate::sim) fn runners_of(&self, scope: &Scope) -> &BTreeMap<String, RunnerId> {
        static NONE: BTreeMap<String, RunnerId> = BTreeMap::new();
        self.runner_names.get(scope).unwrap_or(&NONE)
    }

    /// `None` if the name is taken.
    pub(in crate::sim) fn register(
        &mut self,
        scope: Scope,
        name: &str,
        labels: Vec<String>,
        group: u64,
    ) -> Option<RunnerId> {
        if self.runners_of(&scope).contains_key(name) {
            return None;
        }
        let id = self.new_id();
        self.runner_names.entry(scope.clone()).or_default().insert(name.into(), id);
        let registration = Registration {
            id,
            name: name.into(),
            offers: label_set(&labels),
            labels,
            group,
            scale_set: None,
            online: false,
            job: None,
            created_at: Instant::now(),
            scope,
            credential: format!("{id}-{}", alphanumeric(&mut self.random, 24)),
            runs_scripts: false,
        };
        self.registrations.insert(id, registration);
        self.orders.insert(id, watch::Sender::new(None));
        self.counts.registered += 1;
        if let Some(lifetime) = self.settings.quirks.unused_config_lifetime {
            self.after(lifetime, move |state| {
                if state.registration(id).is_some_and(|runner| !runner.online) {
                    state.deregister_if_idle(id);
                }
            });
        }
        Some(id)
    }

    pub(in crate::sim) fn register_in_scale_set(&mut self, set_id: u64, name: &str) -> Option<RunnerId> {
        let set = self.scale_sets.get(&set_id)?;
        let id = self.register(set.scope.clone(), name, set.labels.clone(), set.group)?;
        let runner = self.registrations.get_mut(&id)?;
        (runner.scale_set, runner.offers) = (Some(set_id), vec![private_label(set_id)]);
        self.scale_sets.get_mut(&set_id)?.runners.insert(id);
        Some(id)
    }

    pub(in crate::sim) fn deregister(&mut self, id: RunnerId) {
        let Some(runner) = self.registrations.remove(&id) else { return };
        self.unpaired.remove_runner(&runner);
        self.orders.remove(&id);
        if let Some(set) = runner.scale_set.and_then(|set| self.scale_sets.get_mut(&set)) {
            set.runners.remove(&id);
        }
        self.runner_names.entry(runner.scope).or_default().remove(&runner.name);
    }

    pub(super) fn deregister_if_idle(&mut self, id: RunnerId) {
        if self.registration(id).is_some_and(|runner| !runner.busy()) {
            self.deregister(id);
        }
    }

    pub(in crate::sim) fn drop_idle_runners(&mut self) {
        for id in Vec::from_iter(self.registrations.keys().copied()) {
            self.deregister_if_idle(id);
        }
    }

    pub(in crate::sim) fn holder_of(&self, credential: &str) -> Option<&Registration> {
        let (id, _) = credential.split_once('-')?;
        self.registration(id.parse().ok()?).filter(|runner| runner.credential == credential)
    }

    pub(in crate::sim) fn behaviour_of(&self, runner: &Registration) -> Behaviour {
        let has = |label: &str| runner.labels.iter().any(|own| own.eq_ignore_ascii_case(label));
        let special = self.faults.runners.iter().find(|(label, _)| has(label));
        special.map_or(self.settings.runner, |(_, behaviour)| *behaviour)
    }

    pub(in crate::sim) fn orders_for(&self, id: RunnerId) -> Option<watch::Receiver<Option<JobId>>> {
        self.orders.get(&id).map(watch::Sender::subscribe)
    }

    /// `None` if the registration has gone, or another runner has used it.
    pub(in crate::sim) fn connect(
        &mut self,
        id: RunnerId,
        runs_scripts: bool,
    ) -> Option<watch::Receiver<Option<JobId>>> {
        let runner = self.registrations.get_mut(&id).filter(|runner| !runner.online && !runner.busy())?;
        runner.online = true;
        runner.runs_scripts = runs_scripts;
        if let Some(patience) = self.faults.drop_idle_after {
            self.after(patience, move |state| state.deregister_if_idle(id));
        }
        self.offer_runner(id);
        self.orders_for(id)
    }

    pub(in crate::sim) fn disconnect(&mut self, id: RunnerId) {
        let Some(runner) = self.registrations.get_mut(&id) else { return };
        runner.online = false;
        self.unpaired.remove_runner(runner);
        if let Some(job) = runner.job {
            self.kill(job, self.settings.lost_runner_timeout);
        }
    }
}
