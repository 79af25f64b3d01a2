//! Runners that are started ahead, with the whole daemon in the loop.

mod pipelines;
pub mod seeds;

use std::{sync::Arc, time::Duration};

use gha_dispatcher::sim::{
    Behaviour, Conclusion, Job, JobState, Log, Resource, Route, RunId, Status, Workflow,
};
use tokio::time::sleep;

use super::{
    scenario::{Scenario, Source},
    world::{REPOSITORY, Simulation, World},
};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const BOOT: Duration = Duration::from_secs(15);
const OWN_RUN: [&str; 2] = ["ci", "run={run_id}"];

/// One pool with further `keys`, whose runners take [`BOOT`].
fn scenario(source: Source, keys: &str) -> Scenario {
    let pool = format!("[pools.small]\nlabels = ['ci', 'run=*']\ncommand = ['run.sh']\n{keys}");
    let poll_interval = SECOND * if source == Source::Webhook { 30 } else { 2 };
    let mut scenario = Scenario { source, poll_interval, pools: Some(pool), ..Scenario::quiet() };
    scenario.github.runner = Behaviour::boots_in(BOOT);
    scenario.github.log = Log::Counters;
    // Far from our own clock.
    scenario.github.epoch = std::time::UNIX_EPOCH + 1_700_000_000 * SECOND;
    scenario
}

async fn start(world: &Arc<World>) {
    world.start_daemon();
    if world.scenario.source == Source::Webhook {
        world.add_webhook();
    }
    sleep(5 * SECOND).await;
}

/// Runs `test` under polling and under webhooks, with `ahead` and further `keys`.
fn test(keys: &str, test: impl AsyncFn(&Arc<World>)) {
    for source in [Source::Poll, Source::Webhook] {
        println!("under {source:?}");
        Simulation::test(scenario(source, &format!("ahead = true\n{keys}")), async |world| {
            start(world).await;
            test(world).await;
        });
    }
}

fn job(name: &str) -> Job {
    Job::new(name, OWN_RUN).takes(MINUTE)
}

fn two_stages(first: Job) -> Workflow {
    Workflow::new("CI").jobs([first, job("test").matrix(3).needs("build")])
}

/// Waits for the run's end, and returns the jobs of its last attempt that ran without a wait.
async fn prompt_jobs(world: &World, run: RunId) -> Vec<String> {
    world.github.wait_until(|state| state.run_status(run) == Some(Status::Completed)).await;
    sleep(5 * SECOND).await;
    let jobs: Vec<JobState> = world.github.jobs().into_iter().filter(|job| job.run == run).collect();
    let last = jobs.iter().map(|job| job.attempt).max();
    let is_prompt = |job: &&JobState| {
        Some(job.attempt) == last && job.labels[0] == "ci" && job.wait() == Some(Duration::ZERO)
    };
    jobs.iter().filter(is_prompt).map(|job| job.name.clone()).collect()
}

async fn play(world: &World, workflow: Workflow) -> Vec<String> {
    prompt_jobs(world, world.github.queue(REPOSITORY, workflow)).await
}

async fn teach(world: &World, workflow: Workflow) {
    for _ in 0..2 {
        assert_eq!(play(world, workflow.clone()).await, [""; 0]);
    }
}

/// Starts a run whose first stage goes on, and returns once the second stage's runners are online.
async fn await_second_stage(world: &World) -> RunId {
    let run = world.github.queue(REPOSITORY, two_stages(job("build").endless()));
    sleep(BOOT + MINUTE + 3 * SECOND).await;
    assert_eq!(runners(world), 4);
    run
}

fn runners(world: &World) -> usize {
    world.cluster.state().workloads.values().filter(|workload| workload.is_live()).count()
}

const TESTS: [&str; 3] = ["test (1)", "test (2)", "test (3)"];

#[test]
fn from_the_third_run_on_no_later_stage_waits_and_no_runner_is_wasted() {
    let workflow = Workflow::new("CI").jobs([
        job("build"),
        job("lint").takes(20 * SECOND),
        job("test").matrix(3).needs("build"),
        job("pack").takes(2 * SECOND).needs("test").needs("lint"),
        job("sign").needs("pack"),
        Job::hosted("scan").takes(MINUTE).needs("sign"),
        job("ship").needs("scan"),
    ]);
    test("", async |world| {
        teach(world, workflow.clone()).await;
        assert_eq!(play(world, workflow.clone()).await, [&TESTS[..], &["pack", "sign", "ship"]].concat());
        let counts = world.github.counts();
        assert_eq!((counts.registered, runners(world)), (1 + 3 * 8, 0), "one is not ours");
    });
}

#[test]
fn a_restart_learns_again_from_history_even_in_the_middle_of_a_run() {
    test("", async |world| {
        let workflow = || two_stages(job("build").takes(3 * MINUTE));
        teach(world, workflow()).await;
        // These push the workflow off the first page of the repository's runs.
        for _ in 0..50 {
            world.github.queue(REPOSITORY, Workflow::new("Other").job(Job::hosted("label")));
        }
        sleep(2 * MINUTE).await;
        let run = world.github.queue(REPOSITORY, workflow());
        sleep(2 * MINUTE).await;
        world.first_copy().kill();
        world.start_daemon();
        assert_eq!(prompt_jobs(world, run).await, TESTS);
    });
}

#[test]
fn a_rerun_is_forecast_like_a_new_run() {
    test("", async |world| {
        teach(world, two_stages(job("build"))).await;
        let run = world.github.queue(REPOSITORY, two_stages(job("build")));
        sleep(30 * SECOND).await;
        world.github.rerun(run);
        assert_eq!(prompt_jobs(world, run).await, TESTS);
    });
}

#[test]
fn runners_go_within_seconds_when_the_run_fails_or_is_cancelled() {
    test("idle_timeout = '10m'", async |world| {
        teach(world, two_stages(job("build"))).await;
        await_second_stage(world).await;
        world.github.finish(world.github.job("build").unwrap().id, Conclusion::Failure);
        sleep(8 * SECOND).await;
        assert_eq!(runners(world), 0);

        let run = await_second_stage(world).await;
        world.github.cancel(run);
        sleep(8 * SECOND).await;
        assert_eq!((runners(world), world.github.counts().registrations), (0, 1), "one is not ours");
    });
}

#[test]
fn beside_a_warm_runner_the_extra_ones_go_and_count_as_misses_when_the_run_fails() {
    let plain = |name| Job::new(name, ["ci"]).takes(MINUTE);
    let stages = |first| Workflow::new("CI").jobs([first, plain("test").matrix(2).needs("build")]);
    test("warm = 1\nidle_timeout = '10m'", async |world| {
        sleep(2 * BOOT).await;
        for _ in 0..2 {
            play(world, stages(plain("build"))).await;
        }
        world.github.queue(REPOSITORY, stages(plain("build").endless()));
        sleep(MINUTE + 3 * SECOND).await;
        assert_eq!(runners(world), 1 + 1 + 2);
        world.github.finish(world.github.job("build").unwrap().id, Conclusion::Failure);
        sleep(8 * SECOND).await;
        assert_eq!(runners(world), 1);
        let report = world.first_copy().controls.desk.ask(|view| view.report(0)).await.unwrap();
        let tally = report.pools[0].ahead.unwrap();
        assert!((tally.hits, tally.misses) == (0, 2) && tally.idle_seconds > 0.0, "{tally:?}");
    });
}

#[test]
fn runners_go_when_the_stage_before_overruns_or_nothing_follows_it() {
    test("idle_timeout = '10m'", async |world| {
        teach(world, two_stages(job("build"))).await;
        let run = await_second_stage(world).await;
        sleep(MINUTE).await;
        assert_eq!(runners(world), 1);
        world.github.cancel(run);

        play(world, job("build").into()).await;
        assert_eq!(runners(world), 3);
        sleep(15 * SECOND).await;
        assert_eq!(runners(world), 0);
    });
}

#[test]
fn each_branch_and_each_workflow_goes_its_own_way() {
    test("", async |world| {
        let short = |workflow: &str, branch| Workflow::new(workflow).job(job("build")).on_branch(branch);
        teach(world, two_stages(job("build"))).await;
        play(world, short("CI", "first")).await;
        sleep(MINUTE).await;

        let before = world.github.counts().registered;
        for workflow in [short("CI", "first"), short("CI", "second"), short("Docs", "main")] {
            play(world, workflow).await;
        }
        assert_eq!(world.github.counts().registered, before + 3);
        assert_eq!(play(world, two_stages(job("build"))).await, TESTS);
    });
}

#[test]
fn a_queued_job_takes_the_room_of_a_runner_that_was_started_ahead() {
    test("max = 4", async |world| {
        teach(world, two_stages(job("build"))).await;
        await_second_stage(world).await;
        world.github.queue(REPOSITORY, Workflow::new("Other").job(job("urgent")));
        for _ in 0..25 {
            sleep(SECOND).await;
            assert!(runners(world) <= 4);
        }
        assert_eq!(world.github.job("urgent").unwrap().status, Status::InProgress);
    });
}

#[test]
fn history_is_read_only_with_ahead_and_an_idle_daemon_spends_no_quota() {
    let reads = |keys| {
        let mut reads = 0;
        Simulation::test(scenario(Source::Poll, keys), async |world| {
            let old = Workflow::from(Job::hosted("build"));
            (0..20).for_each(|_| _ = world.github.queue(REPOSITORY, old.clone()));
            start(world).await;
            assert_eq!(world.github.traffic().calls(Route::ListJobs), 0);
            play(world, Job::hosted("build").takes(3 * SECOND).into()).await;
            sleep(MINUTE).await;
            let charged = world.github.traffic().quota_spent(Resource::Core);
            sleep(10 * MINUTE).await;
            assert_eq!(world.github.traffic().quota_spent(Resource::Core), charged);
            reads = charged;
        });
        reads
    };
    assert_eq!(reads("ahead = true") - reads(""), 1 + 6, "one list, and the jobs of six runs");
}
