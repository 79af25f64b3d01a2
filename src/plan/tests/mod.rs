//! Properties of any plan, over snapshots that reports could have built.

mod ahead;
mod sharing;

use std::{collections::BTreeSet, path::Path, time::Duration};

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::model::*;

const CONFIG: &str = r#"
    github.url = "https://github.com/o/r"
    nomad = {}
    [pools.small]
    labels = ["ci", "run=*"]
    max = 4
    [pools.big]
    labels = ["ci", "big", "run=*"]
    max = 6
    choices.arch = { x86 = { default = true }, arm = {} }
"#;

const LABEL_SETS: [&[&str]; 9] = [
    &["ci"],
    &["ci", "run=1"],
    &["ci", "run=2"],
    &["big"],
    &["ci", "big", "run=1"],
    &["ci", "arm"],
    &["x86", "run=2"],
    &["ubuntu-latest"],
    &[],
];
/// The sets before this index fit a pool.
const FITTING: usize = 7;

struct World {
    config: Config,
    snapshot: Snapshot,
    now: Instant,
    next_id: u64,
}

fn expected(labels: &[&str], count: usize) -> Expected {
    Expected {
        run: RunId(1),
        repository: "o/r".into(),
        is_public: false,
        labels: labels.iter().collect(),
        count,
    }
}

/// How far a runner has come.
#[derive(Clone, Copy, Debug)]
enum Stage {
    Launching,
    Pending,
    Booting,
    Idle,
    /// By GitHub's list of runners alone.
    Busy,
    /// By a job alone, while the list still has it as idle.
    Working,
    Ended,
}

impl World {
    fn new() -> Self {
        Self::with(CONFIG)
    }

    fn with(config: &str) -> Self {
        let config = Config::parse(config, Path::new("test.toml"), Default::default()).unwrap();
        let now = Instant::now();
        let mut snapshot = Snapshot::new(now);
        snapshot.allowance.registrations = 170;
        snapshot.hear_backend(
            BackendKind::Nomad,
            BackendReport::Listing { begun: now, all: Vec::new() },
            now,
        );
        let mut world = Self { config, snapshot, now, next_id: 0 };
        world.pass(Duration::from_secs(1));
        world
    }

    /// Lets time pass, and reads GitHub's jobs.
    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.snapshot.hear_github(GitHubReport::JobsReadUpTo(self.now), self.now);
        self.now += Duration::from_millis(1);
    }

    fn job(&mut self, labels: &[&str], runner: Option<RunnerId>) -> JobId {
        self.next_id += 1;
        let job = Job {
            id: JobId(self.next_id),
            run: RunId(1),
            repository: "o/r".into(),
            is_public: false,
            name: "build".into(),
            labels: labels.iter().collect(),
            status: if runner.is_some() { JobStatus::Running } else { JobStatus::Queued },
            created: jiff::Timestamp::UNIX_EPOCH,
            started: None,
            ended: None,
            runner,
        };
        self.snapshot.hear_github(GitHubReport::Jobs(vec![job]), self.now);
        JobId(self.next_id)
    }

    /// A runner that was launched for a job with these labels.
    fn runner(&mut self, labels: &[&str], stage: Stage) -> RunnerId {
        let (id, now) = (self.config.owner.new_runner(), self.now);
        self.snapshot.begin_launch(
            id.clone(),
            &self.config.pools.fit(&labels.iter().collect()).unwrap(),
            now,
        );
        let (phase, presence) = match stage {
            Stage::Launching => return id,
            Stage::Pending => (Phase::Pending { reason: Some("no node fits".into()) }, Presence::Offline),
            Stage::Booting => (Phase::Running, Presence::Offline),
            Stage::Idle | Stage::Working => (Phase::Running, Presence::Idle),
            Stage::Busy => (Phase::Running, Presence::Busy),
            Stage::Ended => (Phase::ended("exit 0", Some(0)), Presence::Offline),
        };
        self.next_id += 1;
        let number = RegistrationId(self.next_id);
        let launched = Launched {
            asked_github: true,
            registration: Some(number),
            asked_backend: true,
            ..Launched::default()
        };
        self.snapshot.conclude(&id, Outcome::Launched(launched), now);
        let observed = Observed { runner: id.clone(), metadata: None, phase, node: None };
        self.snapshot.hear_backend(BackendKind::Nomad, BackendReport::Changed(observed), now);
        // A listing begun before the others were launched says nothing about them.
        let all = vec![Registration { runner: id.clone(), id: number, presence }];
        self.snapshot.hear_github(GitHubReport::Registrations { begun: self.snapshot.started, all }, now);
        if matches!(stage, Stage::Working) {
            self.job(labels, Some(id.clone()));
        }
        id
    }

    /// Plans, and commits the plan as the daemon does.
    fn step(&mut self) -> Plan {
        let plan = plan(&self.config, &self.snapshot, self.now);
        self.snapshot.commit(&plan, self.now);
        for (_, fit) in &plan.launches {
            self.snapshot.begin_launch(self.config.owner.new_runner(), fit, self.now);
        }
        plan
    }

    fn size_of(&self, pool: &Pool) -> usize {
        let runners = self.snapshot.runners.values().filter(|runner| runner.takes_room());
        runners.filter(|runner| runner.profile.as_ref().unwrap().shape.pool == pool.name).count()
    }
}

#[derive(Clone, Debug)]
struct Scene {
    jobs: Vec<usize>,
    runners: Vec<(usize, Stage)>,
    seconds: u64,
    registrations: usize,
}

impl Scene {
    /// The world, and its busy runners.
    fn build(&self) -> (World, Vec<RunnerId>) {
        self.build_in(World::new())
    }

    fn build_in(&self, mut world: World) -> (World, Vec<RunnerId>) {
        let mut busy = Vec::new();
        for (labels, stage) in &self.runners {
            let runner = world.runner(LABEL_SETS[*labels], *stage);
            busy.extend(matches!(stage, Stage::Busy | Stage::Working).then_some(runner));
        }
        for labels in &self.jobs {
            world.job(LABEL_SETS[*labels], None);
        }
        world.snapshot.allowance.registrations = self.registrations;
        if self.seconds > 0 {
            world.pass(Duration::from_secs(self.seconds));
        }
        (world, busy)
    }
}

fn scenes() -> impl Strategy<Value = Scene> {
    use Stage::*;
    let stages = prop::sample::select(vec![Launching, Pending, Booting, Idle, Busy, Working, Ended]);
    let (seconds, registrations) =
        (prop::sample::select(vec![0, 1, 40, 700]), prop_oneof![0..6usize, Just(170)]);
    (vec(0..LABEL_SETS.len(), 0..16), vec((0..FITTING, stages), 0..10), seconds, registrations)
        .prop_map(|(jobs, runners, seconds, registrations)| Scene { jobs, runners, seconds, registrations })
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_queued_job_has_one_reason_and_it_is_true(scene in scenes()) {
        let (mut world, _) = scene.build();
        let plan = world.step();
        let queued = world.snapshot.jobs.values().filter(|job| job.status == JobStatus::Queued);
        let mut explained: Vec<JobId> = plan.waits.iter().map(|(job, _)| *job).collect();
        explained.sort();
        prop_assert_eq!(explained, queued.map(|job| job.id).collect::<Vec<_>>());

        let launching = world.snapshot.runners.values().filter(|runner| runner.call == runner::Call::Launch).count();
        let (mut promised, mut awaited_launches) = (BTreeSet::new(), 0);
        for (job, reason) in &plan.waits {
            let labels = &world.snapshot.jobs[job].labels;
            match reason {
                Reason::NoFit(_) => prop_assert!(world.config.pools.iter().all(|pool| pool.fit(labels).is_err())),
                Reason::PoolFull { pool, max } => {
                    prop_assert!(world.size_of(world.config.pools.get(pool).unwrap()) >= *max);
                }
                Reason::RateLimit { .. } => prop_assert!(launching >= scene.registrations),
                Reason::Launching => awaited_launches += 1,
                Reason::Runner(runner, _) => {
                    prop_assert!(world.snapshot.runners[runner].profile.as_ref().unwrap().labels.serve(labels));
                    prop_assert!(promised.insert(runner), "two jobs wait for one runner");
                }
                other => prop_assert!(false, "nothing in the scene explains: {other}"),
            }
        }
        prop_assert_eq!(awaited_launches, plan.launches.len());
    }

    #[test]
    fn no_cap_is_passed(scene in scenes()) {
        let (mut world, _) = scene.build();
        let before: Vec<usize> = world.config.pools.iter().map(|pool| world.size_of(pool)).collect();
        let plan = world.step();
        for (pool, before) in world.config.pools.iter().zip(before) {
            prop_assert!(world.size_of(pool) <= pool.max.max(before));
        }
        prop_assert!(plan.launches.len() <= scene.registrations);
    }

    #[test]
    fn no_busy_runner_is_touched_however_long_it_runs(scene in scenes()) {
        let (mut world, busy) = scene.build();
        for seconds in [0, 1, 31, 601, 6 * 24 * 3600] {
            world.pass(Duration::from_secs(seconds));
            let plan = world.step();
            prop_assert!(plan.actions.iter().all(|(runner, _)| !busy.contains(runner)), "{:?}", plan.actions);
        }
    }

    #[test]
    fn planning_twice_adds_nothing(scene in scenes()) {
        let (mut world, _) = scene.build();
        let (first, second) = (world.step(), world.step());
        prop_assert!(second.actions.iter().all(|action| !first.actions.contains(action)));
        // A runner that the first plan gave up on is news, and is replaced.
        let retired = first.actions.iter().filter(|(_, action)| matches!(action, Action::Retire(Fate::Failed(_))));
        prop_assert!(second.launches.len() <= retired.count(), "{:?}", second.launches);
    }

    #[test]
    fn no_pairing_serves_more_jobs(jobs in vec(0..FITTING, 0..7), runners in vec(0..FITTING, 0..7)) {
        fn best(jobs: &[&Labels], runners: &[&Labels]) -> usize {
            let Some((job, rest)) = jobs.split_first() else { return 0 };
            let serving = (0..runners.len()).filter(|at| runners[*at].serve(job));
            let with = serving.map(|at| 1 + best(rest, &[&runners[..at], &runners[at + 1..]].concat()));
            with.max().unwrap_or(0).max(best(rest, runners))
        }
        let pools = World::new().config.pools;
        let asks: Vec<Labels> = LABEL_SETS[..FITTING].iter().map(|labels| labels.iter().collect()).collect();
        let gets: Vec<Fit> = asks.iter().map(|asks| pools.fit(asks).unwrap()).collect();
        let mut demands = kinds::Kinds::default();
        for (asks, gets) in asks.iter().zip(&gets) {
            demands.add(kinds::Kind { asks: Some(asks), ..kinds::Kind::jobless(gets.clone()) });
        }
        let runners: Vec<&Labels> = runners.iter().map(|kind| &gets[*kind].labels).collect();
        let mut graph = matching::Graph::new(&demands);
        runners.iter().for_each(|labels| graph.add(matching::Offer::new(labels, None)));

        let paired: BTreeSet<usize> = graph.pair(&jobs).into_iter().flatten().collect();
        prop_assert_eq!(paired.len(), best(&jobs.iter().map(|kind| &asks[*kind]).collect::<Vec<_>>(), &runners));
    }
}

#[test]
fn a_job_whose_runner_a_smaller_job_took_gets_another() {
    let mut world = World::new();
    let (small, big) = (world.runner(&["ci"], Stage::Idle), world.runner(&["big"], Stage::Idle));
    world.job(&["ci"], Some(big));
    let waiting = world.job(&["big"], None);
    let plan = world.step();
    assert_eq!(plan.launches.iter().map(|(job, _)| *job).collect::<Vec<_>>(), [Cause::Job(waiting)]);
    assert_eq!(plan.spare, [small]);
}

#[test]
fn a_runner_that_ends_is_not_replaced_until_github_has_been_read_again_and_its_failure_counted() {
    let mut world = World::new();
    world.job(&["ci"], None);
    let runner = world.runner(&["ci"], Stage::Ended);
    for outcome in [Outcome::Stopped, Outcome::Deregistered(Removal::Removed)] {
        let plan = world.step();
        assert!(plan.launches.is_empty() && plan.wants.jobs_after.is_some());
        world.snapshot.conclude(&runner, outcome, world.now);
    }
    assert!(world.step().launches.is_empty() && world.snapshot.streaks.is_empty());
    world.pass(Duration::from_secs(1));
    assert!(world.step().launches.is_empty() && !world.snapshot.streaks.is_empty());
    assert_eq!(world.step().launches.len(), 1);
}

#[test]
fn a_job_does_not_wait_for_a_runner_of_another_shape_that_has_no_place() {
    let mut world = World::new();
    let unplaced = world.runner(&["big", "arm"], Stage::Pending);
    let job = world.job(&["big"], None);
    let plan = world.step();
    assert_eq!((plan.waits, plan.spare), (vec![(job, Reason::Launching)], vec![unplaced]));
}

#[test]
fn runners_of_another_run_give_way_at_once_in_a_full_pool() {
    let mut world = World::new();
    for _ in 0..4 {
        world.runner(&["ci", "run=1"], Stage::Idle);
    }
    world.job(&["ci", "run=2"], None);
    let retired =
        |plan: Plan| plan.actions.iter().filter(|(_, action)| matches!(action, Action::Retire(_))).count();
    assert_eq!((retired(world.step()), retired(world.step())), (1, 0));
}

#[test]
fn a_public_job_gets_no_runner_from_a_pool_with_privilege() {
    let mut world = World::with(&format!("{CONFIG}privileged = true"));
    let job = world.job(&["big"], None);
    world.snapshot.jobs.get_mut(&job).unwrap().is_public = true;
    let plan = world.step();
    assert!(plan.launches.is_empty() && matches!(plan.waits[..], [(_, Reason::Exposed { .. })]));
}
