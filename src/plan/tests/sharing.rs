//! Limits, reserves, priorities, warm runners and fallback.

use super::*;

const HEAD: &str = "github.url = 'https://github.com/o/r'\nnomad = {}\n";

fn world(pools: &str) -> World {
    World::with(&format!("{HEAD}{pools}"))
}

/// Jobs of three kinds are expected for ever, which matters to the pools that have `ahead`.
fn expecting(pools: &str) -> World {
    let mut world = world(pools);
    world.snapshot.expected = [1, 4, 5].map(|set| expected(LABEL_SETS[set], 2)).into();
    world
}

/// The pools of [`CONFIG`], with every rule on. A small runner has 1 core, and a big one 3 or 4.
fn configs() -> impl Strategy<Value = String> {
    (3..9u64, 6..14u64, 0..3usize, -1..2i32, 0..3usize, 1..4usize, any::<bool>()).prop_map(
        |(runners, cpu, reserve, priority, warm, cap, ahead)| {
            format!(
                "limits = {{ runners = {runners}, cpu = {cpu} }}
             pools.small = {{ labels = ['ci', 'run=*'], max = 4, reserve = {reserve}, warm = {warm}, ahead = {ahead} }}
             [pools.big]
             labels = ['ci', 'big', 'run=*']
             cpu = 3
             priority = {priority}
             warm = 1
             ahead = {ahead}
             choices.arch = {{ x86.default = true, arm = {{ cpu = 4, max = {cap} }} }}"
            )
        },
    )
}

impl World {
    fn taken(&self, counts: impl Fn(&Profile) -> bool) -> Size {
        let profiles = self
            .snapshot
            .runners
            .values()
            .filter(|runner| runner.takes_room())
            .flat_map(|runner| &runner.profile);
        profiles.filter(|profile| counts(profile)).map(|profile| profile.size).sum()
    }

    /// What is taken, with each reserve in full.
    fn committed(&self) -> Size {
        let pools = self.config.pools.iter();
        pools.map(|pool| self.taken(|profile| profile.shape.pool == pool.name).max(pool.reserve)).sum()
    }

    /// Plans, and lets each job that has a runner run to its end. Retired runners go. Returns the
    /// jobs that ran.
    fn work(&mut self) -> Vec<JobId> {
        let mut ran = Vec::new();
        for (job, reason) in self.step().waits {
            if let Reason::Runner(runner, _) = reason {
                self.snapshot.runners.remove(&runner);
                self.snapshot.jobs.remove(&job);
                ran.push(job);
            }
        }
        self.snapshot.runners.retain(|_, runner| runner.fate.is_none());
        ran
    }

    fn job_in(&mut self, repository: &str, runner: Option<RunnerId>) -> JobId {
        let job = self.job(&["ci"], runner);
        self.snapshot.jobs.get_mut(&job).unwrap().repository = repository.into();
        job
    }
}

fn launched(plan: &Plan) -> Vec<Cause> {
    plan.launches.iter().map(|(cause, _)| *cause).collect()
}

fn pools_launched(plan: &Plan) -> Vec<&str> {
    plan.launches.iter().map(|(_, fit)| &*fit.shape.name.pool).collect()
}

proptest! {
    #![proptest_config(seeded())]

    /// A scene may begin over a limit, as after a reload. Then nothing may be added to it.
    #[test]
    fn no_limit_is_passed_and_no_reserve_taken(config in configs(), scene in scenes()) {
        let (mut world, _) = scene.build_in(expecting(&config));
        let (limit, arm) = (world.config.limits.total, Label::from("arm"));
        let cap = world.config.pools.get("big").unwrap().caps[&arm] as u64;
        let with_arm = |world: &World| world.taken(|profile| profile.labels.contains(&arm))[Resource::Runners];
        for seconds in [0, 1, 40] {
            world.pass(Duration::from_secs(seconds));
            let before = (world.taken(|_| true), world.committed(), with_arm(&world));
            world.step();
            prop_assert_eq!(world.taken(|_| true).max(limit), before.0.max(limit));
            prop_assert_eq!(world.committed().max(limit), before.1.max(limit));
            prop_assert!(with_arm(&world) <= cap.max(before.2));
        }
    }

    #[test]
    fn planning_twice_adds_no_runner(config in configs(), scene in scenes()) {
        let (mut world, _) = scene.build_in(expecting(&config));
        let retired = world.step().actions.iter().any(|(_, action)| matches!(action, Action::Retire(_)));
        prop_assert!(retired || world.step().launches.is_empty());
    }

    #[test]
    fn every_job_that_fits_is_served_in_the_end(config in configs(), jobs in vec(0..FITTING, 1..20)) {
        let mut world = expecting(&config);
        // Warm runners, and those started ahead, are there first.
        world.work();
        for labels in &jobs {
            world.job(LABEL_SETS[*labels], None);
        }
        let served: usize = (0..jobs.len() * 6).map(|_| world.work().len()).sum();
        prop_assert_eq!(served, jobs.len());
    }
}

#[test]
fn a_runner_that_is_stopping_still_counts() {
    let mut world = world("limits.runners = 1\npools.ci.labels = ['ci', 'run=*']");
    world.runner(&["run=1"], Stage::Idle);
    let job = world.job(&["run=2"], None);
    for _ in 0..3 {
        assert_eq!(world.step().waits, [(job, Reason::LimitReached(Resource::Runners))]);
    }
}

#[test]
fn a_stream_of_small_jobs_does_not_starve_a_large_one() {
    let mut world =
        world("limits.cpu = 4\npools.ci.labels = ['ci']\npools.big = { labels = ['big'], cpu = 4 }");
    let mut busy: Vec<_> = (0..4).map(|_| world.runner(&["ci"], Stage::Working)).collect();
    let large = world.job(&["big"], None);
    while let Some(runner) = busy.pop() {
        assert_eq!(launched(&world.step()), []);
        world.snapshot.runners.remove(&runner);
        world.job(&["ci"], None);
    }
    assert_eq!(launched(&world.step()), [Cause::Job(large)]);
}

#[test]
fn a_job_that_waits_for_a_gpu_holds_up_no_job_without_one() {
    let mut world =
        world("limits.gpus = 1\npools.ci.labels = ['ci']\npools.gpu = { labels = ['gpu'], gpus = 1 }");
    world.runner(&["gpu"], Stage::Working);
    world.job(&["gpu"], None);
    let plain = world.job(&["ci"], None);
    assert_eq!(launched(&world.step()), [Cause::Job(plain)]);
}

#[test]
fn a_reserve_is_kept_for_its_pool_even_behind_older_jobs() {
    let mut world = world(
        "limits.runners = 3\npools.long.labels = ['long']\npools.ci = { labels = ['ci'], reserve = 1 }",
    );
    let long = [(); 3].map(|()| world.job(&["long"], None));
    assert_eq!(world.step().waits[2], (long[2], Reason::Reserved(Resource::Runners)));
    let review = world.job(&["ci"], None);
    assert_eq!(launched(&world.step()), [Cause::Job(review)]);
}

#[test]
fn priority_comes_before_age() {
    let mut world =
        world("limits.runners = 1\npools.ci.labels = ['ci']\npools.hot = { labels = ['hot'], priority = 1 }");
    world.job(&["ci"], None);
    let urgent = world.job(&["hot"], None);
    assert_eq!(launched(&world.step()), [Cause::Job(urgent)]);
}

#[test]
fn repositories_take_turns_and_the_one_with_fewest_runners_begins() {
    let mut world = world("pools.ci = { labels = ['ci'], max = 5 }");
    let runner = world.runner(&["ci"], Stage::Idle);
    world.job_in("o/busy", Some(runner));
    let busy = [(); 4].map(|()| world.job_in("o/busy", None));
    let quiet = [(); 2].map(|()| world.job_in("o/quiet", None));
    assert_eq!(launched(&world.step()), [quiet[0], busy[0], quiet[1], busy[1]].map(Cause::Job));
}

#[test]
fn a_repository_keeps_to_its_own_limit() {
    let mut world =
        world("limits = { per_repository = 1, repositories.'O/Big' = 2 }\npools.ci.labels = ['ci']");
    let jobs = ["o/a", "o/a", "o/big", "o/big", "o/big"].map(|repository| world.job_in(repository, None));
    let plan = world.step();
    assert_eq!(launched(&plan), [jobs[0], jobs[2], jobs[3]].map(Cause::Job));
    assert!(plan.waits.contains(&(jobs[1], Reason::RepositoryFull { repository: "o/a".into(), max: 1 })));
}

#[test]
fn a_warm_runner_outlasts_the_idle_timeout_and_is_replaced_once_a_job_wants_it() {
    let mut world = world("pools.ci = { labels = ['ci'], warm = 1 }");
    let warm = world.runner(&["ci"], Stage::Idle);
    for _ in 0..3 {
        world.pass(Duration::from_secs(3600));
        let plan = world.step();
        assert!(plan.launches.is_empty() && plan.actions.is_empty());
    }
    let job = world.job(&["ci"], None);
    let plan = world.step();
    assert_eq!(
        (launched(&plan), plan.waits),
        (vec![Cause::Warm], vec![(job, Reason::Runner(warm, Progress::Idle))])
    );
}

#[test]
fn a_warm_runner_gives_way_to_a_job_of_another_pool() {
    let mut world =
        world("limits.runners = 1\npools.ci = { labels = ['ci'], warm = 1 }\npools.big.labels = ['big']");
    let warm = world.runner(&["ci"], Stage::Idle);
    let job = world.job(&["big"], None);
    assert_eq!(world.step().actions, [(warm.clone(), Action::Retire(Fate::Unneeded))]);
    world.snapshot.runners.remove(&warm);
    assert_eq!(launched(&world.step()), [Cause::Job(job)]);
}

#[test]
fn of_two_pending_runners_the_one_that_may_find_a_place_is_kept_warm() {
    // Either may have the name that sorts first.
    for place in 0..2 {
        let mut world = world("pools.ci = { labels = ['ci'], warm = 1 }");
        let mut runners = [(); 2].map(|()| world.runner(&["ci"], Stage::Pending));
        runners.sort();
        let (runner, phase) = (runners[place].clone(), Phase::Pending { reason: None });
        let report = BackendReport::Changed(Observed { runner, metadata: None, phase, node: None });
        world.snapshot.hear_backend(BackendKind::Nomad, report, world.now);
        assert_eq!(world.step().on_hand, [(runners[place].clone(), Cause::Warm)]);
    }
}

#[test]
fn warm_follows_the_busy_runners_and_the_local_clock() {
    let wanted = |busy, clock: &str| {
        let mut world = world(
            "[pools.ci]\nlabels = ['ci']\nwarm = { share = '25%', time_zone = 'europe/prague', schedule = [
                { days = 'Mon-Fri', from = '8:00', until = '18:00', count = 5 },
                { days = 'friday', from = '22:00', until = '02:00', count = 9 } ] }",
        );
        (0..busy).for_each(|_| _ = world.runner(&["ci"], Stage::Working));
        world.snapshot.clock = clock.parse().unwrap();
        world.step().launches.len()
    };
    assert_eq!([0, 1, 5].map(|busy| wanted(busy, "2027-01-03T12:00:00Z")), [0, 1, 2]);
    // Monday 06:30 UTC is 07:30 in winter, and 08:30 in summer.
    assert_eq!(["2027-01-04T06:30:00Z", "2027-07-05T06:30:00Z"].map(|clock| wanted(0, clock)), [0, 5]);
    // Friday's night runs into Saturday, and Saturday has none.
    assert_eq!(["2027-01-09T00:30:00Z", "2027-01-10T00:30:00Z"].map(|clock| wanted(0, clock)), [9, 0]);
}

const SPOT: &str = "pools.spot = { labels = ['ci', 'cheap'], fallback = 'on-demand', fallback_after = '20s', fallback_for = '2m' }";

#[test]
fn a_runner_with_no_place_falls_back_and_its_pool_is_tried_again_later() {
    let mut world = world(&format!("{SPOT}\npools.on-demand.labels = ['ci', 'dear']"));
    let pending = world.runner(&["ci"], Stage::Pending);
    world.job(&["ci"], None);
    world.pass(Duration::from_secs(19));
    assert!(world.step().launches.is_empty());
    world.pass(Duration::from_secs(1));
    let plan = world.step();
    assert_eq!(
        (pools_launched(&plan), &plan.actions[..]),
        (vec!["on-demand"], &[(pending, Action::Retire(Fate::Unplaced))][..])
    );

    for (seconds, pool) in [(119, "on-demand"), (1, "spot")] {
        world.pass(Duration::from_secs(seconds));
        world.job(&["ci"], None);
        assert_eq!(pools_launched(&world.step()), [pool]);
    }
    assert!(world.snapshot.streaks.is_empty());
}

#[test]
fn a_runner_keeps_its_place_in_line_if_the_fallback_is_full_or_does_not_fit() {
    for (max, labels) in [(0, ["ci"]), (1, ["cheap"])] {
        let mut world =
            world(&format!("{SPOT}\npools.on-demand = {{ labels = ['ci', 'dear'], max = {max} }}"));
        world.runner(&labels, Stage::Pending);
        world.job(&labels, None);
        world.pass(Duration::from_secs(600));
        let plan = world.step();
        assert!(plan.launches.is_empty() && plan.actions.is_empty());
    }
}

#[test]
fn jobs_fall_back_while_the_first_backend_is_away_and_wait_for_the_fallbacks_runner() {
    let mut world = world(
        "docker = {}
        pools.a = { labels = ['ci'], backend = 'docker', fallback = 'b' }
        pools.b = { labels = ['ci', 'other'], backend = 'nomad' }",
    );
    world.snapshot.backends.insert(BackendKind::Docker, Err("no socket".into()));
    world.runner(&["other"], Stage::Pending);
    world.job(&["ci"], None);
    assert!(world.step().launches.is_empty());
    world.job(&["ci"], None);
    assert_eq!(pools_launched(&world.step()), ["b"]);
}

#[test]
fn a_runner_with_no_place_gives_up_the_room_that_its_replacement_needs() {
    let mut world = world(&format!("limits.runners = 1\n{SPOT}\npools.on-demand.labels = ['ci', 'dear']"));
    let pending = world.runner(&["ci"], Stage::Pending);
    world.job(&["ci"], None);
    world.pass(Duration::from_secs(20));
    let plan = world.step();
    assert_eq!(
        (launched(&plan), plan.actions),
        (vec![], vec![(pending.clone(), Action::Retire(Fate::Unplaced))])
    );
    world.snapshot.runners.remove(&pending);
    assert_eq!(pools_launched(&world.step()), ["on-demand"]);
}

#[test]
fn a_job_that_is_too_large_for_its_fallback_does_not_wait_behind_itself() {
    let mut world =
        world(&format!("limits.cpu = 4\n{SPOT}\npools.on-demand = {{ labels = ['ci', 'dear'], cpu = 3 }}"));
    world.runner(&["dear"], Stage::Working);
    let spot = world.config.pools.get("spot").unwrap().usual_fit().unwrap();
    world.snapshot.unplaced.insert(spot.shape.name.clone(), world.now);
    world.job(&["ci"], None);
    assert_eq!(pools_launched(&world.step()), ["spot"]);
}

#[test]
fn jobs_that_wait_for_a_full_pool_use_none_of_their_repositorys_limit() {
    let mut world = world(
        "limits.per_repository = 3\npools.ci.labels = ['ci']\npools.long = { labels = ['long'], max = 1 }",
    );
    let long = [(); 3].map(|()| world.job(&["long"], None));
    let review = [(); 3].map(|()| world.job(&["ci"], None));
    assert_eq!(launched(&world.step()), [long[0], review[0], review[1]].map(Cause::Job));
    assert_eq!(launched(&world.step()), []);
}

#[test]
fn no_runner_is_kept_warm_that_would_take_a_job_past_its_repositorys_limit() {
    let mut world = world("limits.per_repository = 1\npools.ci = { labels = ['ci'], warm = 1 }");
    world.runner(&["ci"], Stage::Working);
    let capped = world.job(&["ci"], None);
    assert_eq!(launched(&world.step()), []);
    world.snapshot.jobs.remove(&capped);
    assert_eq!(launched(&world.step()), [Cause::Warm]);
}

#[test]
fn jobs_that_a_cap_holds_back_do_not_spill_into_a_warm_pool() {
    for cap in [
        "pools.small = { labels = ['ci'], max = 1 }",
        "pools.small = { labels = ['ci'], choices.os.noble = { default = true, max = 1 } }",
        "pools.small.labels = ['ci']\npools.gpu.reserve = 5\nlimits.runners = 6",
    ] {
        let mut world = world(&format!("pools.gpu.labels = ['ci', 'gpu', 'arm']\npools.gpu.warm = 1\n{cap}"));
        (0..8).for_each(|_| _ = world.job(&["ci"], None));
        assert_eq!(pools_launched(&world.step()), ["small"], "{cap}");
        world.snapshot.jobs.clear();
        assert_eq!(pools_launched(&world.step()), ["gpu"], "{cap}");
    }
}

#[test]
fn a_pattern_among_the_repositories_limits_is_refused() {
    let text = format!("{HEAD}pools.ci.labels = ['ci']\nlimits.repositories = {{ 'o/*' = 1 }}");
    let error = Config::parse(&text, Path::new("ci.toml"), Default::default()).unwrap_err().to_string();
    assert!(error.contains("\"o/*\" has a `*`"), "{error}");
}
