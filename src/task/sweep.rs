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
        for (run, is_due) in ended(config, runs, Timestamp::now()) {
            let key = (run.id.clone(), run.created);
            if is_due {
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

/// The runs that have ended, each with whether it has had its time.
fn ended<'a>(config: &Config, runs: &'a [TaskRun], now: Timestamp) -> Vec<(&'a TaskRun, bool)> {
    let mut counts = BTreeMap::new();
    let judge = |run: &'a TaskRun| {
        let ended = run.state.ending()?.ended;
        let place = *counts.entry(&run.id.task).and_modify(|count| *count += 1).or_insert(0);
        let stay = match config.tasks.iter().find(|task| task.id == run.id.task) {
            Some(task) if place < Rules::HISTORY => task.rules.stay(),
            _ => Rules::SHORTEST_STAY,
        };
        Some((run, ended + stay < now))
    };
    runs.iter().filter_map(judge).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::{Ending, RunState};

    #[test]
    fn a_run_goes_after_its_keep_or_five_later_ones_but_never_within_a_minute() {
        let text = "[nomad]\n[tasks]\nusual.image = 'a'\nbrief = { image = 'a', keep = '0s' }";
        let config = Config::parse(text, "ci.toml".as_ref(), Default::default()).unwrap();
        let now = Timestamp::UNIX_EPOCH;
        // Of runs that ended so many seconds ago, and one that goes on.
        let due = |task: &str, ages: &[u64]| {
            let endings = ages.iter().map(|age| Ending::without_code(now - Duration::from_secs(*age), ""));
            let states = [RunState::Running].into_iter().chain(endings.map(RunState::Ended));
            let id = config.owner.task(task).run(1);
            let runs: Vec<_> = states.map(|state| TaskRun { id: id.clone(), created: now, state }).collect();
            let verdicts = ended(&config, &runs, now).into_iter().zip(ages);
            Vec::from_iter(verdicts.filter(|((_, is_due), _)| *is_due).map(|(_, age)| *age))
        };
        assert_eq!(due("usual", &[61, 86_399, 86_401]), [86_401]);
        assert_eq!(due("usual", &[61, 62, 63, 64, 65, 66]), [66]);
        assert_eq!(due("usual", &[1, 2, 3, 4, 5, 59, 61]), [61]);
        assert_eq!([due("brief", &[59, 61]), due("forgotten", &[59, 61])], [[61]; 2]);
    }
}
