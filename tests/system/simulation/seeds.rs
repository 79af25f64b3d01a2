//! Many scenarios, each made from a seed. `SEEDS=0..100000` or `SEEDS=42` says which.

use std::{collections::BTreeMap, fmt, ops::Range, sync::Mutex, thread, time::Duration};

use super::{
    scenario::{Scenario, Source},
    trial::{self, Category, Recovery},
};

const USUAL_SEEDS: Range<u64> = 0..300;
const MOST_FAILURES: usize = 10;

#[derive(Default)]
struct Tally {
    passed: BTreeMap<Category, [Worst; Source::ALL.len()]>,
    failed: Vec<String>,
}

/// The worst times among some seeds, and the seed of each.
#[derive(Clone, Copy, Default)]
struct Worst {
    seeds: usize,
    stall: (Duration, u64),
    litter: (Duration, u64),
}

impl fmt::Display for Worst {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |(time, seed): (Duration, u64)| format!("{:.0} s ({seed})", time.as_secs_f64().ceil());
        write!(f, "{:6} {:>14} {:>14}", self.seeds, show(self.stall), show(self.litter))
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a number, or a range such as 0..1000");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

fn try_seed(seed: u64, tally: &Mutex<Tally>, shows_log: bool) {
    let scenario = Scenario::new(seed);
    let (category, faults) = (trial::category(&scenario), Vec::from_iter(scenario.faults()));
    let (config, source) = (scenario.our_config(), scenario.source);
    let attempt = std::panic::catch_unwind(|| trial::run(scenario));
    let (outcome, log) = attempt.unwrap_or_else(|_| (Err("a panic".into()), String::new()));
    if shows_log {
        println!("{config}\n{log}");
    }
    let mut tally = tally.lock().unwrap();
    match outcome {
        Ok(Recovery { stall, litter }) => {
            let worst = &mut tally.passed.entry(category).or_default()[source as usize];
            *worst = Worst {
                seeds: worst.seeds + 1,
                stall: worst.stall.max((stall, seed)),
                litter: worst.litter.max((litter, seed)),
            };
        }
        Err(complaint) => tally.failed.push(format!("SEEDS={seed} {source:?} {faults:?}: {complaint}")),
    }
}

#[test]
fn the_promises_hold_under_every_fault() {
    let (seeds, tally) = (seeds(), Mutex::<Tally>::default());
    assert!(!seeds.is_empty(), "SEEDS names no seed");
    let (shows_log, seeds) = (seeds.end - seeds.start == 1, Mutex::new(seeds));
    let next = || seeds.lock().unwrap().next().filter(|_| tally.lock().unwrap().failed.len() < MOST_FAILURES);
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| std::iter::from_fn(next).for_each(|seed| try_seed(seed, &tally, shows_log)));
        }
    });

    let Tally { passed, failed } = tally.into_inner().unwrap();
    println!("For each of {:?}: seeds, the longest stall and the longest litter (seed)", Source::ALL);
    for (category, [poll, webhook, scale_set]) in passed {
        println!("{:26} {poll} | {webhook} | {scale_set}", format!("{category:?}"));
    }
    assert!(failed.is_empty(), "run one of these alone to see its log:\n{}", failed.join("\n"));
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    // The end of a rate limit is told in our own time of day, which is not simulated.
    let story = |seed| {
        let (_, log) = trial::run(Scenario::new(seed));
        Vec::from_iter(log.lines().filter(|line| !line.contains("rate limit holds until")).map(String::from))
    };
    // Scale sets' listeners share channels, whose waiters tokio wakes in an order that cannot be seeded.
    for seed in seeds().filter(|seed| Scenario::new(*seed).source != Source::ScaleSet).take(15) {
        let (first, second) = (story(seed), story(seed));
        assert!(first.len() > 5, "SEEDS={seed} logs next to nothing");
        assert_eq!(first.iter().zip(&second).find(|(one, other)| one != other), None, "SEEDS={seed}");
        assert_eq!(first.len(), second.len(), "SEEDS={seed}");
    }
}
