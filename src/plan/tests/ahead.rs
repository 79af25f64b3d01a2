//! Expected jobs, which get only what real ones leave.

use super::*;

const RUN: RunId = RunId(1);

/// Its pool `a` has `ahead` and further `keys`, and three jobs are expected for it.
fn world(keys: &str) -> World {
    let mut world = World::with(&format!(
        "github.url = 'https://github.com/o/r'\nnomad = {{}}\npools.b.labels = ['b']
        [pools.a]\nlabels = ['a', 'run=*']\nahead = true\n{keys}"
    ));
    world.expect(&["a", "run=1"], 3);
    world
}

impl World {
    fn expect(&mut self, labels: &[&str], count: usize) {
        self.snapshot.expected = vec![expected(labels, count)];
    }

    fn launches(&mut self) -> Vec<Cause> {
        self.step().launches.into_iter().map(|(cause, _)| cause).collect()
    }

    /// How many runners are going, once those that are spare have had their grace.
    fn retired(&mut self) -> usize {
        self.step();
        self.pass(Duration::from_secs(2));
        self.step();
        self.snapshot.runners.values().filter(|runner| runner.fate.is_some()).count()
    }

    /// Gives the expected jobs idle runners.
    fn with_idle_runners(mut self) -> Self {
        (0..3).for_each(|_| _ = self.runner(&["a", "run=1"], Stage::Idle));
        assert_eq!((self.step().on_hand.len(), self.retired()), (3, 0));
        self
    }
}

#[test]
fn expected_jobs_get_runners_once_and_within_every_limit() {
    for (keys, count) in [
        ("", 3),
        ("max = 2", 2),
        ("[limits]\ncpu = 1", 1),
        ("reserve = 0\n[limits]\nrunners = 3\n[pools.c]\nlabels = ['c']\nreserve = 2", 1),
        ("[limits]\nper_repository = 2", 2),
    ] {
        let mut world = world(keys);
        assert_eq!(world.launches(), vec![Cause::Ahead(RUN); count], "{keys}");
        assert_eq!(world.launches(), [], "{keys}");
    }
}

#[test]
fn none_is_started_that_a_real_job_would_not_get_or_might_miss() {
    let changes: [fn(&mut World); 6] = [
        |world| world.expect(&["b"], 1),
        |world| world.expect(&["a", "run=${x}"], 1),
        |world| world.snapshot.expected[0].is_public = true,
        |world| world.snapshot.duty = Duty::Drain,
        |world| world.snapshot.allowance.registrations = 50,
        |world| {
            let shape = world.config.pools.get("a").unwrap().usual_fit().unwrap().shape.name.clone();
            let streak = world.snapshot.streaks.entry(shape).or_default();
            (0..3).for_each(|_| streak.add_failure("exit 1".into(), world.now, world.now));
            world.pass(Duration::from_secs(5));
        },
    ];
    assert_eq!(world("privileged = true").launches().len(), 3);
    for (index, change) in changes.into_iter().enumerate() {
        let mut world = world("privileged = true");
        change(&mut world);
        assert_eq!(world.launches(), [], "change {index}");
    }
}

#[test]
fn none_is_started_while_its_job_would_go_straight_to_the_fallback() {
    let mut world = world("fallback = 'c'\n[pools.c]\nlabels = ['a', 'c', 'run=*']");
    let shape = world.config.pools.get("a").unwrap().usual_fit().unwrap().shape.name.clone();
    world.snapshot.unplaced.insert(shape, world.now);
    assert_eq!(world.launches(), []);
    world.pass(Duration::from_secs(300));
    assert_eq!(world.launches().len(), 3);
}

#[test]
fn they_give_way_to_a_job_that_waits_for_any_kind_of_room() {
    for (keys, retired) in [("max = 3", 1), ("[limits]\nrunners = 3", 1), ("[limits]\nper_repository = 3", 1)]
    {
        let mut world = world(keys).with_idle_runners();
        world.job(&["a", "run=2"], None);
        assert_eq!(world.retired(), retired, "{keys}");
    }
    let mut world = world("").with_idle_runners();
    world.job(&["b"], None);
    world.runner(&["b"], Stage::Pending);
    assert_eq!(world.retired(), 3, "the cluster is full");
}

#[test]
fn they_go_with_the_forecast_but_for_those_that_a_job_has_claimed() {
    let mut world = world("").with_idle_runners();
    world.snapshot.expected.clear();
    let job = world.job(&["a", "run=1"], None);
    assert_eq!(world.retired(), 2);
    assert!(matches!(world.step().waits[..], [(id, Reason::Runner(_, Progress::Idle))] if id == job));
}

#[test]
fn beside_a_warm_runner_the_extra_one_is_the_forecast_s_and_goes_with_it() {
    // Runners' names are random, and must not decide it.
    for _ in 0..20 {
        let mut world = world("warm = 1");
        world.expect(&["a"], 1);
        let warm = world.runner(&["a"], Stage::Idle);
        assert_eq!(plan(&world.config, &world.snapshot, world.now).launches[0].0, Cause::Ahead(RUN));
        let extra = world.runner(&["a"], Stage::Idle);
        world.snapshot.ahead.insert(extra.clone(), RUN);
        assert_eq!(world.step().on_hand, [(warm, Cause::Warm), (extra.clone(), Cause::Ahead(RUN))]);
        world.snapshot.expected.clear();
        assert_eq!(world.retired(), 1);
        assert!(world.snapshot.runners[&extra].fate.is_some());
    }
}

#[test]
fn a_scale_set_refuses_the_key() {
    let text = "github.url = 'https://github.com/o'\nnomad = {}\npools.a = { labels = ['a'], ahead = true }";
    let error = Config::parse(text, Path::new("ci.toml"), Default::default()).unwrap_err().to_string();
    assert!(error.contains("a scale set tells only of its own jobs, so `ahead`"), "{error}");
}
