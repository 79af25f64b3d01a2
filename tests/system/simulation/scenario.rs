//! What a seed stands for: a config, some workflows, and the faults that strike them.

use std::time::Duration;

use fastrand::Rng;
use gha_dispatcher::sim::{
    self, App, Behaviour, Job, Log, Pairing, Quirks, ScaleSetQuirks, WebhookQuirks, Workflow,
};

use super::{
    ahead::seeds::add_forecasts,
    fault::{Fault, Strike},
    rules::{Shape, Sharing},
};

/// Every runner of ours carries this label, and no other runner does.
pub const OUR_LABEL: &str = "ci";
pub const POOLS: [&str; 2] = ["small", "big"];
pub const START_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct Scenario {
    pub seed: u64,
    pub github: sim::Settings,
    pub source: Source,
    pub poll_interval: Duration,
    pub sharing: Sharing,
    /// Whether both pools start runners ahead.
    pub ahead: bool,
    /// Whether the daemon signs in as an App, and not with a personal token.
    pub is_app: bool,
    pub idle_timeout: Duration,
    /// For each of [`POOLS`].
    pub max: [usize; 2],
    /// Whether another deployment serves the same repository from the same backend.
    pub has_neighbour: bool,
    /// In place of the usual pools, and with any `[limits]`.
    pub pools: Option<String>,
    pub runs: Vec<Run>,
    pub strikes: Vec<Strike>,
}

/// How the daemon learns of jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Poll,
    Webhook,
    ScaleSet,
}

impl Source {
    pub const ALL: [Self; 3] = [Self::Poll, Self::Webhook, Self::ScaleSet];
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
            source: Source::Poll,
            poll_interval: Duration::from_secs(2),
            sharing: Sharing::default(),
            ahead: false,
            is_app: false,
            idle_timeout: Duration::from_secs(30),
            max: [50, 50],
            has_neighbour: false,
            pools: None,
            runs: Vec::new(),
            strikes: Vec::new(),
        }
    }

    pub fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let source = pick(random, Source::ALL);
        let has_neighbour = random.u8(..10) == 0;
        let mut runs: Vec<Run> = (0..random.u8(1..=3)).map(|_| run(source, random)).collect();
        if has_neighbour {
            let workflow = Job::new("theirs", ["theirs"]).takes(up_to(random, 20)).matrix(2).into();
            runs.push(Run { at: up_to(random, 10), workflow, sequel: None });
        }
        // The fewer the faults, the tighter the times to which the seed is held.
        let faults = pick(random, [0, 1, 1, 1, 2, 2, 3, 3, 4, 6]);
        let mut strikes: Vec<Strike> = (0..faults).map(|_| strike(source, &runs, random)).collect();
        let sharing = if random.bool() { sharing(source, random) } else { Sharing::default() };
        if let Some(first) = strikes.first_mut().filter(|_| sharing.has_fallback && random.bool()) {
            first.fault = Fault::NoRoomInOnePool;
        }
        add_forecasts(Self {
            seed,
            ahead: false,
            github: github(random),
            source,
            poll_interval: Duration::from_secs(if source == Source::Webhook { 15 } else { 2 }),
            sharing,
            is_app: random.u8(..6) == 0,
            idle_timeout: Duration::from_secs(pick(random, [1, 5, 5, 30])),
            max: [pick(random, [1, 2, 50]), pick(random, [1, 3])],
            has_neighbour,
            pools: None,
            strikes,
            runs,
        })
    }

    pub fn faults(&self) -> impl Iterator<Item = Fault> {
        self.strikes.iter().map(|strike| strike.fault)
    }

    pub fn our_config(&self) -> String {
        let polling = format!("poll_interval = '{:?}'", self.poll_interval);
        let watch = match self.source {
            Source::Poll => polling,
            Source::Webhook => {
                polling + "\nwebhook = { listen = '127.0.0.1:0', secret.env = 'WEBHOOK_SECRET' }"
            }
            Source::ScaleSet => "watch = 'scale-set'".into(),
        };
        let app = format!("app = {{ id = {}, private_key.env = 'APP_KEY' }}", App::ID);
        format!(
            "name = 'ours'
            process.user = 1001
            [github]
            url = 'http://github.invalid/acme/app'
            {watch}
            {}
            {}",
            if self.is_app { &app } else { "" },
            self.pools.clone().unwrap_or_else(|| self.usual_pools())
        )
    }

    fn usual_pools(&self) -> String {
        let Self { ahead, idle_timeout, max: [small, big], .. } = self;
        let Sharing { warm, most_large, reserve, priority, has_fallback, .. } = self.sharing;
        let [small_size, large_size, big_size] = Shape::ALL.map(Shape::keys);
        let large =
            Vec::from_iter(large_size.into_iter().chain(most_large.map(|most| format!("max = {most}"))));
        let (own_label, choice) = match self.source {
            Source::ScaleSet => ("small", String::new()),
            _ => ("run=*", format!("choices.size.large = {{ {} }}", large.join(", "))),
        };
        let (limits, [small_size, big_size]) =
            (self.sharing.limits_table(), [small_size, big_size].map(|keys| keys.join("\n")));
        let fallback = if has_fallback { "fallback = 'big'\nfallback_after = '3s'" } else { "" };
        let common = format!(
            "command = ['run.sh']
            ahead = {ahead}
            start_timeout = '{START_TIMEOUT:?}'
            idle_timeout = '{idle_timeout:?}'"
        );
        format!(
            "{limits}
            [pools.small]
            labels = ['ci', '{own_label}']
            max = {small}
            {small_size}
            {choice}
            warm = {warm}
            {fallback}
            {common}
            [pools.big]
            labels = ['ci', 'big']
            max = {big}
            {big_size}
            priority = {priority}
            reserve = {reserve}
            env.NPM_TOKEN.env = 'NPM_TOKEN'
            {common}"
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
        webhooks: WebhookQuirks {
            queued_on_release: random.bool(),
            queued_twice: random.bool(),
            queued_names_a_runner: random.bool(),
            in_progress_looks_queued: random.bool(),
            ..WebhookQuirks::default()
        },
        scale_sets: ScaleSetQuirks {
            historic_statistics: random.bool(),
            assigns_before_first_poll: random.bool(),
            ..if random.bool() { ScaleSetQuirks::enterprise_server() } else { ScaleSetQuirks::default() }
        },
        ..Default::default()
    }
}

fn sharing(source: Source, random: &mut Rng) -> Sharing {
    let mut limit = |low, high| pick(random, [None, None, None, Some(low), Some(high), Some(high)]);
    let sharing = Sharing {
        limits: [limit(1, 3), limit(3, 5), limit(3, 6)],
        most_large: limit(1, 2),
        per_repository: pick(random, [None, None, None, None, Some(1), Some(3)]),
        warm: random.usize(..=1),
        reserve: 0,
        priority: random.i32(-1..=1),
        has_fallback: random.bool() && source != Source::ScaleSet,
    };
    let reserved = Sharing { reserve: 1, ..sharing };
    let is_sound = sharing.has_limits() && reserved.excess(&[Shape::Large]).is_none();
    if is_sound && random.bool() { reserved } else { sharing }
}

fn run(source: Source, random: &mut Rng) -> Run {
    let (at, later) = (up_to(random, 12), up_to(random, 10));
    let first = job("build", source, random).matrix(pick(random, [1, 1, 2, 3]));
    let (second, sequel) = match random.u8(..12) {
        0..3 => (Some(job("test", source, random).needs("build")), None),
        3 => (Some(job("deploy", source, random).gated()), Some(Sequel::Approve)),
        4 => (Some(Job::new("odd", [OUR_LABEL, "unoffered"])), Some(Sequel::Cancel)),
        5 => (Some(Job::hosted("lint").takes(up_to(random, 5))), None),
        6 => (None, Some(Sequel::Cancel)),
        7 => (None, Some(Sequel::Rerun)),
        _ => (None, None),
    };
    Run { at, workflow: Workflow::new("CI").job(first).jobs(second), sequel: sequel.map(|it| (later, it)) }
}

fn job(name: &str, source: Source, random: &mut Rng) -> Job {
    let labels: &[&str] = match source {
        // GitHub would give a job that fits both sets to either.
        Source::ScaleSet => pick(random, [&["small"], &["CI", "small"], &["ci", "big"]]),
        _ => pick(random, [&["ci"], &["CI"], &["ci", "big"], &["ci", "large"], &["ci", "run={run_id}"]]),
    };
    // Some jobs fit between two polls, and some outlast the timeouts.
    let longest = pick(random, [0, 1, 1, 5, 5, 10, 10, 45]);
    Job::new(name, labels).takes(up_to(random, longest))
}

fn strike(source: Source, runs: &[Run], random: &mut Rng) -> Strike {
    let fault = match random.u8(..8) {
        0 => Fault::Crash,
        _ => random
            .choice(Vec::from_iter(Fault::ALL.iter().filter(|fault| fault.can_strike(source))))
            .copied()
            .unwrap(),
    };
    let longest = pick(random, [3, 10, 10, 20, 20, 90]);
    // Around the start of a run, when there is most to get wrong.
    let spread = pick(random, [2, 6, 6, 15]);
    let at =
        (runs[random.usize(..runs.len())].at + up_to(random, spread)).saturating_sub(Duration::from_secs(1));
    Strike { fault, at, lasts: up_to(random, longest) }
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

fn up_to(random: &mut Rng, seconds: u64) -> Duration {
    Duration::from_millis(random.u64(..=seconds * 1000))
}
