//! What a seed stands for: a config, some workflows, and the faults that strike them.

use std::time::Duration;

use fastrand::Rng;
use gha_dispatcher::sim::{self, Behaviour, Job, Log, Pairing, Quirks, Workflow};

use super::fault::{Fault, Strike};

/// Every runner of ours carries this label, and no other runner does.
pub const OUR_LABEL: &str = "ci";
pub const POOLS: [&str; 2] = ["small", "big"];
pub const START_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct Scenario {
    pub seed: u64,
    pub github: sim::Settings,
    pub poll_interval: Duration,
    pub idle_timeout: Duration,
    /// For each of [`POOLS`].
    pub max: [usize; 2],
    /// In place of the usual pools, and with any `[limits]`.
    pub pools: Option<String>,
    /// Whether another deployment serves the same repository from the same backend.
    pub has_neighbour: bool,
    pub runs: Vec<Run>,
    pub strikes: Vec<Strike>,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub at: Duration,
    pub workflow: Workflow,
    /// What someone does to the run, and how much later.
    pub sequel: Option<(Duration, Sequel)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Sequel {
    Approve,
    Cancel,
    Rerun,
}

impl Scenario {
    /// No work and no faults, for a test that brings its own.
    pub fn quiet() -> Self {
        Self {
            seed: 0,
            github: sim::Settings { latency: Duration::from_millis(100), ..Default::default() },
            poll_interval: Duration::from_secs(2),
            idle_timeout: Duration::from_secs(30),
            max: [50, 50],
            pools: None,
            has_neighbour: false,
            runs: Vec::new(),
            strikes: Vec::new(),
        }
    }

    pub fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let has_neighbour = random.u8(..10) == 0;
        let mut runs: Vec<Run> = (0..random.u8(1..=3)).map(|_| run(random)).collect();
        if has_neighbour {
            let workflow = Job::new("theirs", ["theirs"]).takes(up_to(random, 20)).matrix(2).into();
            runs.push(Run { at: up_to(random, 10), workflow, sequel: None });
        }
        // A single fault is held to its own recovery time, and none at all to the tightest.
        let faults = pick(random, [0, 1, 1, 1, 2, 2, 3, 3, 4, 6]);
        Self {
            seed,
            github: github(random),
            poll_interval: Duration::from_secs(2),
            idle_timeout: Duration::from_secs(pick(random, [1, 5, 5, 30])),
            max: [pick(random, [1, 2, 50]), pick(random, [1, 3])],
            pools: None,
            has_neighbour,
            runs,
            strikes: (0..faults).map(|_| strike(random)).collect(),
        }
    }

    pub fn faults(&self) -> impl Iterator<Item = Fault> {
        self.strikes.iter().map(|strike| strike.fault)
    }

    pub fn our_config(&self) -> String {
        let Self { poll_interval, idle_timeout, max: [small, big], .. } = self;
        let common = format!(
            "command = ['run.sh']
            start_timeout = '{START_TIMEOUT:?}'
            idle_timeout = '{idle_timeout:?}'"
        );
        let usual = format!(
            "[pools.small]
            labels = ['ci', 'run=*']
            max = {small}
            {common}

            [pools.big]
            labels = ['ci', 'big']
            max = {big}
            env.NPM_TOKEN.env = 'NPM_TOKEN'
            {common}"
        );
        format!(
            "name = 'ours'
            process.user = 1001
            github = {{ url = 'http://github.invalid/acme/app', poll_interval = '{poll_interval:?}' }}
            {}",
            self.pools.as_ref().unwrap_or(&usual)
        )
    }

    pub fn their_config(&self) -> String {
        "name = 'theirs'
        process.user = 1001
        github.url = 'http://github.invalid/acme/app'
        pools.small = { labels = ['theirs'], command = ['run.sh'], idle_timeout = '5s' }"
            .into()
    }
}

/// The index into [`POOLS`] of the pool that we launch from for these labels.
pub fn pool_for(labels: &[String]) -> Option<usize> {
    let has = |label: &str| labels.iter().any(|own| own.eq_ignore_ascii_case(label));
    (has(OUR_LABEL) && !has("unoffered")).then(|| has("big").into())
}

fn github(random: &mut Rng) -> sim::Settings {
    sim::Settings {
        seed: random.u64(..),
        // The same in every run, and far from our own clock.
        epoch: std::time::UNIX_EPOCH + Duration::from_secs(1_700_000_000),
        latency: Duration::from_millis(pick(random, [0, 20, 100, 400])),
        pairing: pick(random, [Pairing::Random, Pairing::Adversarial]),
        runner: Behaviour::boots_in(Duration::from_millis(pick(random, [0, 500, 3000]))),
        lost_runner_timeout: Duration::from_secs(pick(random, [5, 15, 45])),
        log: Log::Counters,
        quirks: Quirks {
            oldest_runs_first: random.bool(),
            progress_hides_waiting: random.bool(),
            rerun_keeps_job_ids: random.bool(),
            no_runner_is_zero: random.bool(),
            deletion_lag: Duration::from_secs(pick(random, [0, 30])),
            ..Quirks::default()
        },
        ..Default::default()
    }
}

fn run(random: &mut Rng) -> Run {
    let (at, later) = (up_to(random, 12), up_to(random, 10));
    let first = job("build", random).matrix(pick(random, [1, 1, 2, 3]));
    let (second, sequel) = match random.u8(..12) {
        0..3 => (Some(job("test", random).needs("build")), None),
        3 => (Some(job("deploy", random).gated()), Some(Sequel::Approve)),
        4 => (Some(Job::new("odd", [OUR_LABEL, "unoffered"])), Some(Sequel::Cancel)),
        5 => (Some(Job::hosted("lint").takes(up_to(random, 5))), None),
        6 => (None, Some(Sequel::Cancel)),
        7 => (None, Some(Sequel::Rerun)),
        _ => (None, None),
    };
    Run { at, workflow: Workflow::new("CI").job(first).jobs(second), sequel: sequel.map(|it| (later, it)) }
}

fn job(name: &str, random: &mut Rng) -> Job {
    let labels: &[&str] = pick(random, [&["ci"], &["CI"], &["ci", "big"], &["ci", "run={run_id}"]]);
    // Some jobs fit between two polls, and some outlast the timeouts.
    let longest = pick(random, [0, 1, 1, 5, 5, 10, 10, 45]);
    Job::new(name, labels).takes(up_to(random, longest))
}

fn strike(random: &mut Rng) -> Strike {
    let fault = match random.u8(..8) {
        0 => Fault::Crash,
        _ => Fault::ALL[random.usize(..Fault::ALL.len())],
    };
    let longest = pick(random, [3, 10, 10, 20, 20, 90]);
    Strike { fault, at: up_to(random, 16), lasts: up_to(random, longest) }
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

fn up_to(random: &mut Rng, seconds: u64) -> Duration {
    Duration::from_millis(random.u64(..=seconds * 1000))
}
