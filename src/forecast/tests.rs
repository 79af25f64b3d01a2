//! What is expected when, from runs that are written out second by second.

use std::time::Duration;

use jiff::Timestamp;

use super::*;
use crate::{config::Config, model::*};

/// A job's name and labels, and the seconds into its run at which it starts and ends. It is queued at its start.
type Line<'a> = (&'a str, &'a str, Seconds, Seconds);

const NOW: Seconds = 1_700_000_000;

struct World {
    forecast: Forecast,
    pools: Pools,
    /// When GitHub's clock showed [`NOW`], and the run under test began.
    start: Instant,
}

fn origin(workflow: u64) -> Origin {
    Origin {
        workflow: WorkflowId { repository: "o/r".into(), id: Some(workflow) },
        event: None,
        branch: None,
    }
}

/// A run as it stands `at` seconds after it `began`.
fn course(run: u64, lines: &[Line], began: Seconds, at: Seconds) -> Course {
    let time = |second| (second <= at).then(|| Timestamp::from_second(began + second).unwrap());
    let jobs = (0..).zip(lines).filter_map(|(id, &(name, labels, start, end))| {
        let job = Job {
            id: JobId(id),
            run: RunId(run),
            repository: "o/r".into(),
            is_public: false,
            name: name.into(),
            labels: labels.replace("{id}", &run.to_string()).split(' ').collect(),
            status: if end <= at { JobStatus::Completed } else { JobStatus::Running },
            created: time(start)?,
            started: time(start),
            ended: time(end),
            runner: None,
        };
        Some(Sighting { job, attempt: 1, conclusion: Conclusion::Succeeded })
    });
    Course { run: RunId(run), origin: Some(origin(1)), jobs: jobs.collect(), gone: Vec::new() }
}

impl World {
    /// Its runners take 8 s to boot, and so are launched 10 s ahead.
    fn after(past: &[&[Line]]) -> Self {
        let text = "github.url = 'https://github.com/o/r'\nnomad = {}
            pools.a = { labels = ['ci', 'gen2', 'run=*'], ahead = true }\npools.b.labels = ['plain']";
        let config = Config::parse(text, "ci.toml".as_ref(), Default::default()).unwrap();
        let (mut forecast, runner, launched) =
            (Forecast::default(), config.owner.new_runner(), Instant::now());
        forecast.hear_launch(
            runner.clone(),
            &config.pools.fit(&Labels::from_iter(["ci"])).unwrap(),
            launched,
        );
        let start = launched + Duration::from_secs(8);
        let all = vec![Registration { runner, id: RegistrationId(1), presence: Presence::Idle }];
        forecast.hear(&GitHubReport::Registrations { begun: start, all }, start);

        let runs = (1..).zip(past).map(|(run, lines)| course(run, lines, NOW - 100_000, 50_000)).collect();
        let clock = Some((Timestamp::from_second(NOW).unwrap(), start));
        forecast.hear(&GitHubReport::Precedents { workflow: origin(1).workflow, runs, clock }, start);
        Self { forecast, pools: config.pools, start }
    }

    fn at(&self, second: Seconds) -> Instant {
        self.start + Duration::from_millis(second.unsigned_abs() * 1001 + 200)
    }

    fn hear(&mut self, course: Course, second: Seconds) {
        self.forecast.hear(&GitHubReport::Course(course), self.at(second));
    }

    fn expected(&mut self, second: Seconds) -> Vec<String> {
        let expected = self.forecast.expect(&self.pools, self.at(second));
        expected.iter().map(|it| format!("{} x {}", it.count, it.labels)).collect()
    }

    /// Each second at which the forecast changes as run 77 goes by `lines`, and what it is then.
    fn changes(&mut self, lines: &[Line], seconds: Seconds) -> Vec<String> {
        let (mut changes, mut last) = (Vec::new(), Vec::new());
        for second in 0..seconds {
            if lines.iter().any(|line| second == line.2 || second == line.3) {
                self.hear(course(77, lines, NOW, second), second);
            }
            if std::mem::replace(&mut last, self.expected(second)) != last {
                changes.push(format!("{second}: {}", last.join(" and ")));
            }
        }
        changes
    }
}

fn two_stages(first_takes: Seconds, labels: &str) -> [Line<'_>; 2] {
    [("build", "ci", 0, first_takes), ("test", labels, first_takes, first_takes + 50)]
}

#[test]
fn two_runs_are_enough_and_one_is_not() {
    let run = two_stages(100, "ci run={id}");
    assert_eq!(World::after(&[&run]).changes(&run, 200), [""; 0]);
    assert_eq!(World::after(&[&run, &run]).changes(&run, 200), ["90: 1 x ci, run=77", "100: "]);
}

#[test]
fn only_the_value_of_a_star_label_is_taken_for_the_run_id_and_attempt() {
    let past = two_stages(100, "gen2 run=x{id}-1");
    let mut world = World::after(&[&past, &past]);
    let mut rerun = course(77, &past, NOW, 0);
    rerun.jobs[0].attempt = 3;
    world.hear(rerun, 0);
    // Late news of the first attempt changes nothing.
    world.hear(course(77, &past, NOW - 500, 200), 1);
    assert_eq!(world.expected(95), ["1 x gen2, run=x77-3"]);
}

#[test]
fn nothing_is_expected_for_other_pools_or_with_a_value_that_no_runner_may_carry() {
    for labels in ["plain", "ubuntu-latest", "ci run=$({id})"] {
        let run = two_stages(100, labels);
        assert_eq!(World::after(&[&run, &run]).changes(&run, 200), [""; 0], "{labels}");
    }
}

#[test]
fn runners_are_due_with_the_earliest_quarter_of_the_precedents() {
    let past = [80, 100, 104, 108, 112, 116, 120, 124].map(|takes| two_stages(takes, "ci"));
    let mut world = World::after(&past.each_ref().map(|run| &run[..]));
    assert_eq!(world.changes(&two_stages(110, "ci"), 200), ["90: 1 x ci", "110: "]);
}

#[test]
fn no_runner_idles_between_a_job_s_quick_and_slow_ways() {
    let (quick, slow) = (two_stages(20, "ci"), two_stages(600, "ci"));
    let changes = World::after(&[&quick, &slow, &quick, &slow]).changes(&slow, 700);
    assert_eq!(changes, ["10: 1 x ci", "41: ", "590: 1 x ci", "600: "]);
}

/// As [`course`], but `job` was queued at the second `queued`, and so waited until its line begins.
fn with_wait(
    run: u64,
    lines: &[Line],
    (job, queued): (usize, Seconds),
    began: Seconds,
    at: Seconds,
) -> Course {
    let mut lines = lines.to_vec();
    let start = std::mem::replace(&mut lines[job].2, queued);
    let mut course = course(run, &lines, began, at);
    let job = &mut course.jobs[job].job;
    job.started = (start <= at).then(|| Timestamp::from_second(began + start).unwrap());
    job.status = if job.started.is_some() { job.status } else { JobStatus::Queued };
    course
}

#[test]
fn a_first_stage_waits_for_its_boot_even_if_another_job_ends_meanwhile() {
    let lines = [("lint", "ubuntu-latest", 0, 3), ("build", "ci", 8, 22), ("test", "ci", 22, 30)];
    let mut world = World::after(&[]);
    for run in [1, 2] {
        world.hear(with_wait(run, &lines, (1, 0), NOW - 1000, 100), 0);
    }
    world.hear(with_wait(77, &lines, (1, 0), NOW, 3), 3);
    assert_eq!([11, 12].map(|second| world.expected(second).len()), [0, 1]);
}

#[test]
fn a_stage_that_is_put_off_by_less_than_a_boot_keeps_its_runners() {
    let past = [("build", "ci", 0, 20), ("pack", "ci", 20, 34), ("test", "gen2", 34, 60)];
    let (mut world, lines) = (World::after(&[&past, &past]), [past[0], ("pack", "ci", 27, 41)]);
    for second in [24, 27] {
        world.hear(with_wait(77, &lines, (1, 20), NOW, second), second);
        assert_eq!(world.expected(second), ["1 x gen2"], "at {second}");
    }
}

#[test]
fn a_fan_in_waits_for_the_last_leg_of_a_matrix_whose_legs_differ_on_each_run() {
    let run =
        |legs: [&'static str; 2]| [(legs[0], "ci", 0, 30), (legs[1], "ci", 0, 90), ("report", "ci", 90, 95)];
    let mut world = World::after(&[&run(["test (a)", "test (b)"]), &run(["test (c)", "test (b)"])]);
    assert_eq!(world.changes(&run(["test (d)", "test (e)"]), 120), ["80: 1 x ci", "90: "]);
}

#[test]
fn the_jobs_so_far_tell_which_way_a_run_goes() {
    let docs = [("plan", "ci", 0, 5), ("docs", "plain", 5, 60), ("publish", "ci", 60, 70)];
    let code = [("plan", "ci", 0, 5), ("code", "plain", 5, 60), ("bench", "gen2", 60, 70)];
    let mut world = World::after(&[&docs, &docs, &code, &code, &code]);
    assert_eq!(world.changes(&docs, 100), ["50: 1 x ci", "60: "]);
}

#[test]
fn a_job_that_is_listed_while_it_waits_is_expected_unless_it_waits_for_a_person() {
    for (released, expected) in [(100, 1), (400, 0)] {
        let lines = [("build", "ci", 0, 100), ("ship", "ci", released, 500)];
        let mut world = World::after(&[]);
        for (run, began) in [(1, 0), (2, 1000), (3, 2000)] {
            let mut first = course(run, &[lines[0], ("ship", "ci", 0, 500)], NOW + began, 0);
            first.jobs[1].job.status = JobStatus::Held;
            world.hear(first, began);
            assert_eq!(world.expected(began + 95).len(), if run == 3 { expected } else { 0 });
            for second in [100, released, 500] {
                world.hear(course(run, &lines, NOW + began, second), began + second);
            }
        }
    }
}

#[test]
fn each_run_s_workflow_and_each_workflow_s_history_is_asked_for_once() {
    let (mut world, lines) = (World::after(&[]), two_stages(100, "ci"));
    assert_eq!(world.forecast.research(), None);
    world.hear(Course { origin: None, ..course(77, &lines, NOW, 0) }, 0);
    assert_eq!(
        world.forecast.research(),
        Some(Research::Origin { repository: "o/r".into(), run: RunId(77) })
    );
    world.hear(Course { origin: Some(origin(2)), ..course(77, &[], NOW, 0) }, 0);
    let workflow = origin(2).workflow;
    assert_eq!(world.forecast.research(), Some(Research::Precedents(workflow.clone())));
    world.forecast.hear(&GitHubReport::Precedents { workflow, runs: Vec::new(), clock: None }, world.start);
    world.hear(Course { origin: Some(origin(2)), ..course(78, &lines, NOW, 0) }, 0);
    assert_eq!(world.forecast.research(), None);
}

#[test]
fn a_reload_reaches_large_runs_one_plan_after_another() {
    let names = Vec::from_iter((1..run::MAX_JOBS_A_RUN).map(|leg| format!("test ({leg})")));
    let mut lines = vec![("build", "ci", 0, 100)];
    lines.extend(names.iter().map(|name| (&name[..], "ci", 100, 200)));
    let mut world = World::after(&[&lines, &lines]);
    (77..80).for_each(|run| world.hear(course(run, &lines, NOW, 0), 0));
    assert_eq!(world.expected(95), ["999 x ci"; 3]);

    let without_ahead = world.pools.iter().map(|pool| Pool { ahead: false, ..pool.clone() });
    world.pools = Pools::new(without_ahead).unwrap();
    world.forecast.reconsider();
    assert_eq!([(); 3].map(|()| world.expected(95).len()), [2, 1, 0]);
}

#[test]
fn memory_stays_within_its_limits() {
    let names = Vec::from_iter((0..=run::MAX_JOBS_A_RUN).map(|leg| format!("test ({leg})")));
    let legs = Vec::from_iter(names.iter().map(|name| (&name[..], "ci", 0, 1)));
    let mut world = World::after(&[]);
    for run in 0..2100_u64 {
        let size = if run < 60 { run::MAX_JOBS_A_RUN + usize::from(run == 59) } else { 1 };
        let second = run.cast_signed() / 100;
        world.hear(
            Course { origin: Some(origin(run)), ..course(run, &legs[..size], NOW + second - 1, 1) },
            second,
        );
        let (workflows, jobs) = world.forecast.library.size();
        assert!(workflows <= library::MAX_WORKFLOWS && jobs <= library::MAX_JOBS_KEPT, "{workflows}, {jobs}");
        assert!(run != 59 || jobs == library::MAX_JOBS_KEPT);
    }
    assert_eq!(
        (world.forecast.runs.len(), world.forecast.library.size().0),
        (MAX_RUNS, library::MAX_WORKFLOWS)
    );
    world.expected(100);
    assert_eq!(world.forecast.runs.len(), 0);
}
