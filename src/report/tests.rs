//! What is too fleeting, or takes too long, to show with the real binary.

use std::{path::Path, time::Duration};

use super::{
    history::{FAILURES_KEPT, JOBS_KEPT},
    *,
};
use crate::{
    model::{self, *},
    plan::{Fate, Launched, Outcome, plan},
};

const CONFIG: &str = "github.url = 'https://github.com/o/r'
    nomad = { namespace = 'prod', ui = 'https://someone:secret@nomad.example/ui/' }
    pools.ci.labels = ['ci']";

/// The loop's state, which hears news in the order that the loop does.
struct World {
    config: Config,
    snapshot: Snapshot,
    history: History,
    now: Instant,
}

impl World {
    fn starting() -> Self {
        let (config, now) =
            (Config::parse(CONFIG, Path::new("ci.toml"), Default::default()).unwrap(), Instant::now());
        let mut snapshot = Snapshot::new(now);
        snapshot.allowance.registrations = 170;
        Self { config, snapshot, history: History::default(), now }
    }

    fn new() -> Self {
        let mut world = Self::starting();
        world.backend(BackendReport::Listing { begun: world.now, all: Vec::new() });
        world.github(GitHubReport::JobsReadUpTo(world.now));
        world
    }

    /// With `ahead` and further `keys`, and the fit of its pool.
    fn ahead(keys: &str) -> (Self, Fit) {
        let text = format!("{CONFIG}\npools.ci.ahead = true\n{keys}");
        let config = Config::parse(&text, Path::new("ci.toml"), Default::default()).unwrap();
        let fit = config.pools.fit(&["ci"].into_iter().collect()).unwrap();
        (Self { config, ..Self::new() }, fit)
    }

    fn github(&mut self, report: GitHubReport) {
        self.history.hear_github(&report, &self.snapshot, self.now);
        self.snapshot.hear_github(report, self.now);
    }

    fn backend(&mut self, report: BackendReport) {
        self.history.hear_backend(&report, &self.snapshot, self.now);
        self.snapshot.hear_backend(BackendKind::Nomad, report, self.now);
    }

    fn job(&mut self, id: u64, status: JobStatus, runner: Option<&RunnerId>) {
        self.github(GitHubReport::Jobs(vec![job(id, status, runner)]));
    }

    fn reach(&mut self, runner: &RunnerId, phase: Phase, after: u64) {
        self.now += Duration::from_secs(after);
        let node = Some("node-1".into());
        self.backend(BackendReport::Changed(Observed {
            runner: runner.clone(),
            metadata: None,
            phase,
            node,
        }));
    }

    /// Registering takes 1 s, and submitting 2 s.
    fn launch(&mut self, fate: Option<Fate>) -> RunnerId {
        let (id, fit) =
            (self.config.owner.new_runner(), self.config.pools.fit(&["ci"].into_iter().collect()));
        self.snapshot.begin_launch(id.clone(), &fit.unwrap(), self.now);
        let (registration, registered) = (Some(RegistrationId(1)), Some(self.now + Duration::from_secs(1)));
        let launched = Launched { asked_github: true, registration, registered, asked_backend: true, fate };
        self.now += Duration::from_secs(3);
        self.history.hear_launch(&id, &launched, &self.snapshot, self.now);
        self.snapshot.conclude(&id, Outcome::Launched(launched), self.now);
        id
    }

    fn ask<T>(&self, question: impl FnOnce(&View) -> T) -> T {
        let Self { config, snapshot, history, now } = self;
        let waits = &plan(config, snapshot, *now).waits;
        question(&View {
            config,
            snapshot,
            waits,
            history,
            quota: None,
            bad_signatures: None,
            unannounced_jobs: 0,
            refused_reload: None,
            now: *now,
            clock: Timestamp::now(),
        })
    }

    fn reason(&self) -> String {
        self.ask(|view| view.why(JobId(1))).unwrap().reason.unwrap().code
    }

    #[track_caller]
    fn has_metric(&self, line: &str) {
        let metrics = self.ask(|view| metrics::render(Some(view)));
        assert!(metrics.lines().any(|has| has == line), "{metrics}");
    }
}

/// It waits for 10 s and runs for 60.
fn job(id: u64, status: JobStatus, runner: Option<&RunnerId>) -> model::Job {
    let at = |second| Timestamp::from_second(second).unwrap();
    model::Job {
        id: JobId(id),
        run: RunId(7),
        repository: "o/r".into(),
        is_public: false,
        name: "build".into(),
        labels: ["ci"].into_iter().collect(),
        status,
        created: at(1000),
        started: runner.map(|_| at(1010)),
        ended: (status == JobStatus::Completed).then(|| at(1070)),
        runner: runner.cloned(),
    }
}

#[test]
fn each_stage_of_an_ordinary_start_has_its_reason_and_its_time() {
    let mut world = World::starting();
    world.job(1, JobStatus::Queued, None);
    assert_eq!(world.reason(), "starting_up");
    world.backend(BackendReport::Listing { begun: world.now, all: Vec::new() });
    assert_eq!(world.reason(), "starting_up");
    world.github(GitHubReport::JobsReadUpTo(world.now));
    assert_eq!(world.reason(), "launching");
    let runner = world.launch(None);
    world.reach(&runner, Phase::Starting { detail: None }, 3);
    assert_eq!(world.reason(), "starting");
    world.reach(&runner, Phase::Running, 4);
    assert_eq!(world.reason(), "booting");
    world.now += Duration::from_secs(5);
    let all = vec![Registration { runner, id: RegistrationId(1), presence: Presence::Idle }];
    world.github(GitHubReport::Registrations { begun: world.now, all });
    assert_eq!(world.reason(), "handover");

    for (seconds, step) in (1..).zip(["register", "submit", "place", "start", "boot"]) {
        world.has_metric(&format!(
            "gha_launch_step_duration_seconds_sum{{pool=\"ci\",step=\"{step}\"}} {seconds}.0"
        ));
    }
    world.has_metric("gha_idle_runners{pool=\"ci\"} 1.0");
    world.has_metric("gha_desired_runners{pool=\"ci\"} 1.0");
}

#[test]
fn runners_started_ahead_count_as_hits_or_misses_with_their_times() {
    let (mut world, fit) = World::ahead("");
    let [hit, miss] = [(); 2].map(|()| world.launch(None));
    let pass = |world: &mut World, seconds| {
        world.now += Duration::from_secs(seconds);
        world.history.hear_plan(&Default::default(), &world.snapshot, world.now);
    };
    for runner in [&hit, &miss] {
        world.history.bets.place(runner.clone(), &fit, world.now);
    }
    pass(&mut world, 25);
    let idle = |runner: &RunnerId| Registration {
        runner: runner.clone(),
        id: RegistrationId(1),
        presence: Presence::Idle,
    };
    world.github(GitHubReport::Registrations { begun: world.now, all: vec![idle(&hit), idle(&miss)] });
    pass(&mut world, 0);
    pass(&mut world, 4);
    world.job(1, JobStatus::Running, Some(&hit));
    pass(&mut world, 3);
    world.snapshot.runners.remove(&miss);
    pass(&mut world, 100);
    // The job waited 10 s of a boot of 25.
    let tally = Ahead { hits: 1, misses: 1, saved_seconds: 15.0, idle_seconds: 4.0 + 7.0 };
    assert_eq!(world.ask(|view| view.report(0)).pools[0].ahead, Some(tally));
    world.has_metric("gha_ahead_saved_seconds_total{pool=\"ci\"} 15.0");
    world.has_metric("gha_ahead_idle_seconds_total{pool=\"ci\"} 11.0");
}

#[test]
fn a_runner_that_was_launched_as_its_job_was_queued_is_no_hit() {
    // The job waits 10 s.
    for (boot, hits, saved_seconds) in [(10, 0, 0.0), (11, 0, 0.0), (12, 1, 2.0)] {
        let (mut world, fit) = World::ahead("");
        let runner = world.launch(None);
        world.history.bets.place(runner.clone(), &fit, world.now);
        world.reach(&runner, Phase::Running, boot);
        world.job(1, JobStatus::Running, Some(&runner));
        let tally = Ahead { hits, saved_seconds, ..Ahead::default() };
        assert_eq!(world.ask(|view| view.report(0)).pools[0].ahead, Some(tally));
    }
}

#[test]
fn a_runner_that_replaces_a_warm_one_is_neither_hit_nor_miss() {
    let (mut world, fit) = World::ahead("pools.ci.warm = 1");
    let runner = world.launch(None);
    world.history.bets.place(runner.clone(), &fit, world.now);
    world.history.hear_plan(&plan(&world.config, &world.snapshot, world.now), &world.snapshot, world.now);
    world.reach(&runner, Phase::Running, 3600);
    world.job(1, JobStatus::Running, Some(&runner));
    assert_eq!(world.ask(|view| view.report(0)).pools[0].ahead, Some(Ahead::default()));
}

#[test]
fn a_pool_says_why_starting_ahead_is_paused_for_as_long_as_it_is() {
    let (mut world, _) = World::ahead("pools.other.labels = ['other']");
    let paused = |world: &World| {
        Vec::from_iter(world.ask(|view| view.report(0)).pools.into_iter().map(|pool| pool.ahead_paused))
    };
    let runner = world.launch(None);
    world.reach(&runner, Phase::Pending { reason: Some("no node fits".into()) }, 1);
    let why = format!("nomad has no place for runner {runner} of pool ci: no node fits");
    assert_eq!(paused(&world), [Some(why), None]);
    world.reach(&runner, Phase::Running, 1);
    assert_eq!(paused(&world), [None, None]);
}

#[test]
fn a_job_counts_once_however_it_is_reported() {
    use JobStatus::{Completed, Queued, Running};
    for reports in [&[Queued, Running, Running, Completed, Completed][..], &[Queued, Completed], &[Completed]]
    {
        let mut world = World::new();
        let runner = world.launch(None);
        for &status in reports {
            world.job(1, status, Some(&runner).filter(|_| status != Queued));
        }
        world.reach(&runner, Phase::ended("exit 0", Some(0)), 1);
        world.has_metric("gha_started_jobs_total{pool=\"ci\"} 1");
        world.has_metric("gha_completed_jobs_total{pool=\"ci\"} 1");
        world.has_metric("gha_job_startup_duration_seconds_sum{pool=\"ci\"} 10.0");
        world.has_metric("gha_job_execution_duration_seconds_sum{pool=\"ci\"} 60.0");
        let report = world.ask(|view| view.report(10));
        assert_eq!((report.jobs.total, report.jobs.rows[0].exit.as_deref()), (1, Some("exit 0")));
    }
}

#[test]
fn a_job_is_sized_in_whatever_order_its_end_and_its_figures_come() {
    let usage = Usage { millicores: 100, memory: 1 << 20 };
    for order in [["figures", "exit", "end"], ["figures", "end", "exit"], ["end", "figures", "exit"]] {
        let mut world = World::new();
        let runner = world.launch(None);
        world.job(1, JobStatus::Running, Some(&runner));
        for news in order {
            match news {
                "figures" => {
                    world.history.hear_usage(&[(runner.clone(), Some(usage))], &world.snapshot, world.now)
                }
                "end" => world.job(1, JobStatus::Completed, Some(&runner)),
                _ => world.reach(&runner, Phase::ended("exit 0", Some(0)), 1),
            }
        }
        let report = world.ask(|view| view.report(10));
        let rows = Vec::from_iter(report.sizing.rows.iter().map(|row| (&*row.job, row.peak, row.runs)));
        assert_eq!(rows, [("build", Some(usage), 1)], "{order:?}");
        assert_eq!(report.jobs.rows[0].exit.as_deref(), Some("exit 0"), "{order:?}");
    }
}

#[test]
fn a_runner_does_not_show_a_job_that_github_has_taken_back() {
    let mut world = World::new();
    let runner = world.launch(None);
    let shown = |world: &World| world.ask(|view| view.report(1)).runners.rows.remove(0).job.map(|job| job.id);
    world.job(1, JobStatus::Running, Some(&runner));
    assert_eq!(shown(&world), Some(JobId(1)));
    world.job(1, JobStatus::Queued, None);
    assert_eq!(shown(&world), None);
}

#[test]
fn a_job_that_began_before_a_restart_is_shown_and_not_counted_again() {
    let mut world = World::new();
    world.job(1, JobStatus::Running, Some(&world.config.owner.new_runner()));
    assert_eq!(world.ask(|view| view.report(10)).jobs.rows.len(), 1);
    assert!(!world.ask(|view| metrics::render(Some(view))).contains("gha_started_jobs_total{pool=\"\"}"));
}

#[test]
fn waiting_for_an_approval_is_not_waiting_for_us() {
    let mut world = World::new();
    world.job(1, JobStatus::Held, None);
    assert_eq!(world.ask(|view| view.report(10)).totals.oldest, None);
    let approved = Timestamp::now();
    world.job(1, JobStatus::Queued, None);
    assert!(world.ask(|view| view.report(10)).totals.oldest >= Some(approved));
}

#[test]
fn the_history_and_the_report_are_bounded() {
    let mut world = World::new();
    for id in 0..JOBS_KEPT as u64 + 10 {
        let runner = world.launch(None);
        world.job(id, JobStatus::Completed, Some(&runner));
        world.launch(Some(Fate::Failed("refused".into())));
    }
    let report = world.ask(|view| view.report(3));
    assert_eq!((report.jobs.total, report.failures.total), (JOBS_KEPT, FAILURES_KEPT));
    assert_eq!((report.jobs.rows.len(), report.jobs.rows[0].job.id), (3, JobId(JOBS_KEPT as u64 + 9)));
    world
        .has_metric(&format!("gha_runner_failures_total{{pool=\"ci\",cause=\"submit\"}} {}", JOBS_KEPT + 10));
}

#[test]
fn a_job_that_only_github_knows_of_says_so_unless_github_is_unread() {
    let mut world = World::new();
    let code = |world: &World| {
        world.ask(|view| view.why_of(&job(1, JobStatus::Queued, None), None)).reason.unwrap().code
    };
    assert_eq!(code(&world), "unheard");
    world.now += Duration::from_secs(301);
    assert_eq!(code(&world), "github_unread");
    assert_eq!(
        world.ask(|view| view.report(0)).problems[0].text,
        "GitHub's jobs have not been read for 5m 1s"
    );
}

#[test]
fn a_link_to_nomad_has_no_credentials() {
    let mut world = World::new();
    let runner = world.launch(None);
    let url = world.ask(|view| view.report(1)).runners.rows.remove(0).url;
    assert_eq!(url, Some(format!("https://nomad.example/ui/jobs/{runner}@prod")));
}

#[test]
fn a_copy_that_stands_by_says_only_that() {
    let metrics = metrics::render(None);
    assert!(metrics.contains("gha_dispatcher_active 0.0\n") && !metrics.contains("runners"), "{metrics}");
}

#[test]
fn a_job_is_named_by_any_address_that_github_gives_it() {
    for text in [
        "https://github.com/o/r/actions/runs/1/job/42",
        " https://ghes.example/o/r/actions/runs/1/job/42/?pr=3#step:4:5\n",
        "github.com/o/r/runs/42?check_suite_focus=true",
        "https://ghes.example/api/v3/repos/o/r/actions/jobs/42",
    ] {
        let job: JobReference = text.parse().unwrap();
        assert_eq!((job.id, job.repository.as_deref()), (JobId(42), Some("o/r")), "{text}");
    }
    for text in
        ["", "-1", "99999999999999999999", "github.com/o/r", "github.com/o/r%2Fs/runs/1", "x/o/r/runs/one"]
    {
        assert!(text.parse::<JobReference>().is_err(), "{text}");
    }
}

#[test]
fn the_advice_for_a_refused_reload_reads_well_after_a_question() {
    for (cause, advice) in [
        ("unknown key\n  fix: did you mean `ahead`?", "did you mean `ahead`? Mend that, then reload again"),
        ("unknown key\n  fix: remove it", "remove it; then reload again"),
        ("unknown key", "mend that; then reload again"),
    ] {
        let problems = World::new()
            .ask(|view| View { refused_reload: Some((view.now, cause.into())), ..*view }.problems(&[]));
        assert_eq!(problems[0].advice, advice);
    }
}

#[test]
fn how_to_end_a_drain_is_said_once() {
    let Explanation { text, advice, .. } = advice::explain(&Reason::Draining);
    assert_eq!([text, advice].map(|part| part.contains("drain --resume")), [false, true]);
}
