//! Many scenarios, each made from a seed. `SEEDS=0..100000` or `SEEDS=42` says which.

use std::{collections::BTreeMap, ops::Range, sync::Mutex, thread};

use super::{
    scenario::Scenario,
    trial::{self, Category, Recovery},
};

const USUAL_SEEDS: Range<u64> = 0..300;
const MOST_FAILURES: usize = 20;

#[derive(Default)]
struct Tally {
    /// How many seeds there were of each kind, and the worst times among them.
    passed: BTreeMap<Category, (usize, Recovery)>,
    failed: Vec<String>,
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
    let config = scenario.our_config();
    let attempt = std::panic::catch_unwind(|| trial::run(scenario));
    let (outcome, log) = attempt.unwrap_or_else(|_| (Err("a panic".into()), String::new()));
    if shows_log {
        println!("{config}\n{log}");
    }
    let mut tally = tally.lock().unwrap();
    match outcome {
        Ok(Recovery { stall, litter }) => {
            let (count, worst) = tally.passed.entry(category).or_default();
            *count += 1;
            *worst = Recovery { stall: stall.max(worst.stall), litter: litter.max(worst.litter) };
        }
        Err(complaint) => tally.failed.push(format!("SEEDS={seed} {faults:?}: {complaint}")),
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
    println!("{:32} {:>7} {:>9} {:>9}", "Faults", "Seeds", "Stall", "Litter");
    for (category, (count, Recovery { stall, litter })) in passed {
        println!("{:32} {count:7} {stall:9.1?} {litter:9.1?}", format!("{category:?}"));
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
    for seed in seeds().take(25) {
        let (first, second) = (story(seed), story(seed));
        assert!(first.len() > 5, "SEEDS={seed} logs next to nothing");
        assert_eq!(first.iter().zip(&second).find(|(one, other)| one != other), None, "SEEDS={seed}");
        assert_eq!(first.len(), second.len(), "SEEDS={seed}");
    }
}
