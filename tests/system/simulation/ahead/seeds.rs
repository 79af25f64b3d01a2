//! Turns `ahead` on in the fault simulation, with runs that it can forecast.

use std::time::Duration;

use fastrand::Rng;
use gha_dispatcher::sim::{Conclusion, Job, Workflow};

use super::super::{
    scenario::{Run, Scenario, Sequel, Source},
    trial,
};

/// Time for two runs, which come before the scenario's own runs and faults.
const LESSON: Duration = Duration::from_secs(40);

/// Changes every other scenario that is not of scale sets. The pipeline runs again beside each of its runs.
pub fn add_forecasts(mut scenario: Scenario) -> Scenario {
    let random = &mut Rng::with_seed(scenario.seed ^ u64::from_le_bytes(*b"forecast"));
    if scenario.source == Source::ScaleSet || random.bool() {
        return scenario;
    }
    let mut job = |name| {
        let labels: [&[&str]; 4] = [&["ci"], &["ci", "big"], &["ci", "run={run_id}"], &["ubuntu-latest"]];
        let choices = if name == "second" { 3 } else { 4 };
        Job::new(name, labels[random.usize(..choices)]).takes(Duration::from_millis(random.u64(..6000)))
    };
    let (first, second, third) = (job("first"), job("second").needs("first"), job("third").needs("second"));
    let (second, third) = (second.matrix(random.usize(1..=2)), random.bool().then_some(third));
    let pipeline = |first| Workflow::new("Pipeline").jobs([first, second.clone()]).jobs(third.clone());

    scenario.ahead = true;
    scenario.strikes.iter_mut().for_each(|strike| strike.at += LESSON);
    scenario.runs.iter_mut().for_each(|run| run.at += LESSON);
    for at in Vec::from_iter(scenario.runs.iter().map(|run| run.at).take(2)) {
        let later = Duration::from_millis(random.u64(..10_000));
        let (first, sequel) = match random.u8(..8) {
            0 => (first.clone().concludes(Conclusion::Failure), None),
            1 => (first.clone().takes(Duration::from_secs(30)), None),
            2 => (first.clone(), Some((later, Sequel::Cancel))),
            3 => (first.clone(), Some((later, Sequel::Rerun))),
            _ => (first.clone(), None),
        };
        scenario.runs.push(Run { at, workflow: pipeline(first), sequel });
    }
    let lesson = Run { at: Duration::from_secs(1), workflow: pipeline(first), sequel: None };
    scenario.runs.extend([lesson.clone(), lesson]);
    scenario
}

#[test]
fn runners_are_launched_ahead_in_many_of_these_seeds() {
    let scenarios = (0..).map(Scenario::new).filter(|scenario| scenario.ahead).take(12);
    let fired = scenarios.map(trial::run).filter(|(_, log)| log.contains("cause=ahead of run")).count();
    assert!(fired >= 4, "only in {fired} of 12");
}
