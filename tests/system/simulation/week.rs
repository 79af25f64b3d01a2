//! Nothing grows with the number of jobs that have run.

use std::time::Duration;

use gha_dispatcher::{
    report::metrics,
    sim::{self, Job, Log, Workflow},
};
use tokio::time::sleep;

use super::{
    scenario::Scenario,
    world::{REPOSITORY, Simulation, World},
};

/// With five jobs in a run, a little over 100,000 jobs a week.
const RUN_EVERY: Duration = Duration::from_secs(30);
const JOBS_A_RUN: usize = 5;
/// An hour and 600 jobs, which fill the history that the daemon keeps for reports.
const FIRST_RUNS: usize = 120;
/// Room for maps that settle at a larger size. A leak of two bytes a job would pass it in a week.
const SLACK: i64 = 100_000;

/// Queues `runs` runs, and lets all come to rest.
async fn work(world: &World, runs: usize) {
    let takes = || world.up_to(Duration::from_secs(90));
    for _ in 0..runs {
        // A label of its own makes each run a new kind of job.
        let build = Job::new("build", ["ci", "run={run_id}"]).takes(takes()).matrix(JOBS_A_RUN - 1);
        let test = Job::new("test", ["ci", "big"]).takes(takes()).needs("build");
        world.github.queue(REPOSITORY, Workflow::new("CI").jobs([build, test]));
        sleep(RUN_EVERY).await;
    }
    world
        .within(Duration::from_secs(600), "all jobs run", |github| github.counts().unfinished_runs == 0)
        .await;
    sleep(Duration::from_secs(120)).await;
}

async fn metric_series(world: &World) -> usize {
    let page = world.first_copy().controls.desk.ask(|view| metrics::render(Some(view))).await.unwrap();
    page.lines().filter(|line| !line.starts_with('#')).count()
}

/// How the heap grew over each of `periods`. It holds the daemon, its poller and the simulated world.
fn growth(periods: usize, runs: usize) -> Vec<i64> {
    let github = sim::Settings { log: Log::Counters, keep_finished_runs: 10, ..Scenario::quiet().github };
    let simulation = Simulation::new(Scenario { github, ahead: true, ..Scenario::quiet() });
    let (world, runtime) = (&simulation.world, &simulation.runtime);
    runtime.block_on(async { world.start_daemon() });
    let runs = |period| if period == 0 { runs.max(FIRST_RUNS) } else { runs };
    let period = |period| {
        let heap = allocation_counter::measure(|| {
            runtime.block_on(work(world, runs(period)));
            world.referee.forget_log();
        });
        assert_eq!(world.referee.verdict(), Ok(()));
        assert_eq!((world.referee.notes().records, world.cluster.state().workloads.len()), (0, 0));
        (heap.bytes_current, runtime.block_on(metric_series(world)))
    };
    let (growth, series): (_, Vec<_>) = (0..periods).map(period).unzip();
    let counts = world.github.counts();
    println!("{} jobs; the heap grew by {growth:?} bytes; {series:?} metric series", counts.succeeded);
    assert!(series.iter().all(|count| *count == series[0]));
    let jobs = (0..periods).map(runs).sum::<usize>() * JOBS_A_RUN;
    assert_eq!((counts.succeeded, world.github.traffic().limits_tripped()), (jobs, 0));
    growth
}

/// `WEEK=1` makes it a week.
#[test]
fn memory_stays_flat() {
    let (growth, slack) = match std::env::var_os("WEEK") {
        Some(_) => (growth(7, 24 * 120), SLACK),
        // Maps alone move the heap by up to 17 kB a period, either way. This catches 130 bytes a job.
        None => (growth(3, 30), SLACK * 2 / 5),
    };
    assert!(growth[1..].iter().sum::<i64>() < slack, "{growth:?}");
}
