//! Clears up after runs that have ended.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    backend::Tasks,
    config::Config,
    model::{Rules, TaskRun, TaskRunId},
};

#[derive(Default)]
pub struct Sweeper {
    /// The runs whose secrets are gone. A name can come back, with another time.
    released: BTreeSet<(TaskRunId, Timestamp)>,
}

impl Sweeper {
    /// Deletes the secrets of each of `runs` that has ended, and removes those that have had their time.
    /// The newest come first. One failure holds up no other run.
    pub async fn sweep(&mut self, backend: &dyn Tasks, config: &Config, runs: &[TaskRun]) -> Result<()> {
        let (known, mut outcome) = (std::mem::take(&mut self.released), Ok(()));
        let mut counts = BTreeMap::new();
        for (run, ending) in runs.iter().filter_map(|run| Some((run, run.state.ending()?))) {
            let place = *counts.entry(&run.id.task).and_modify(|count| *count += 1).or_insert(0);
            let task = config.tasks.iter().find(|task| task.id == run.id.task);
            let stay = match task {
                Some(task) if place < Rules::HISTORY => task.rules.stay(),
                _ => Rules::SHORTEST_STAY,
            };
            let key = (run.id.clone(), run.created);
            if ending.ended + stay < Timestamp::now() {
                outcome = outcome.and(backend.remove(&run.id).await);
            } else {
                let release = if known.contains(&key) { Ok(()) } else { backend.release(&run.id).await };
                self.released.extend(release.is_ok().then_some(key));
                outcome = outcome.and(release);
            }
        }
        outcome
    }
}
