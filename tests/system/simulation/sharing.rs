//! Sharing a cluster, with the whole daemon in the loop.

use std::time::Duration;

use gha_dispatcher::sim::{Job, Log, Workflow};
use tokio::time::sleep;

use super::{
    scenario::Scenario,
    world::{REPOSITORY, Simulation},
};

const MINUTE: Duration = Duration::from_secs(60);

/// FD.io's Friday night on a cluster with room for 24 runners. Its three benchmark matrices come an
/// hour apart and run for `benchmarks_take`. Every half hour for `hours`, a change is reviewed in two
/// stages. Returns the 95th percentile of the review jobs' waits.
fn friday_night(reserve: usize, hours: u32, benchmarks_take: Duration) -> Duration {
    let pools = format!(
        "[limits]
        runners = 24
        [pools.benchmark]
        labels = ['ci', 'benchmark', 'run=*']
        command = ['run.sh']
        [pools.review]
        labels = ['ci', 'review', 'run=*']
        command = ['run.sh']
        priority = 1
        reserve = {reserve}"
    );
    let mut scenario =
        Scenario { pools: Some(pools), poll_interval: Duration::from_secs(20), ..Scenario::quiet() };
    scenario.github.log = Log::Counters;
    let mut waits = Vec::new();
    Simulation::test(scenario, async |world| {
        world.start_daemon();
        let job = |name: &str| Job::new(name, ["ci", name.split(' ').next().unwrap(), "run={run_id}"]);
        for half_hour in 0..hours * 2 {
            if let Some((_, legs)) = [(0, 14), (2, 11), (4, 4)].into_iter().find(|(at, _)| *at == half_hour) {
                world.github.queue(REPOSITORY, job("benchmark").takes(benchmarks_take).matrix(legs));
            }
            let (style, build) =
                (job("review style").takes(2 * MINUTE), job("review build").takes(20 * MINUTE));
            world.github.queue(
                REPOSITORY,
                Workflow::new("verify").jobs([style, build.matrix(6).needs("review style")]),
            );
            sleep(30 * MINUTE).await;
        }
        while world.github.counts().unfinished_runs > 0 {
            assert!(world.github.counts().running <= 24);
            sleep(MINUTE).await;
        }
        assert_eq!(world.github.counts().succeeded, 29 + 7 * 2 * hours as usize);
        let reviews = world.github.jobs().into_iter().filter(|job| job.name.starts_with("review"));
        waits.extend(reviews.map(|job| job.started_at.unwrap() - job.queued_at.unwrap()));
    });
    waits.sort();
    waits[waits.len() * 95 / 100]
}

/// `FRIDAY=1` plays it at full length, with benchmarks of 20 hours.
#[test]
fn a_reserve_keeps_code_review_going_beside_long_benchmarks() {
    let (hours, benchmarks_take) =
        if std::env::var_os("FRIDAY").is_some() { (12, 1200 * MINUTE) } else { (3, 150 * MINUTE) };
    let [without, with] = [0, 6].map(|reserve| friday_night(reserve, hours, benchmarks_take));
    println!("Review jobs' 95th percentile wait: {without:.0?} without a reserve, {with:.0?} with one");
    assert!(without > 30 * MINUTE && with < MINUTE, "{without:?}, {with:?}");
}

#[test]
fn a_warm_runner_that_github_drops_is_replaced_and_takes_a_job_at_once() {
    let pools = Some("[pools.small]\nlabels = ['ci']\ncommand = ['run.sh']\nwarm = 2".into());
    Simulation::test(Scenario { pools, ..Scenario::quiet() }, async |world| {
        world.start_daemon();
        for round in 1..=5 {
            sleep(2 * MINUTE).await;
            let counts = world.github.counts();
            assert_eq!(
                (counts.registrations, counts.registered),
                (3, 3 * round),
                "one of each three is not ours"
            );
            world.github.drop_idle_runners();
            world.github.register(REPOSITORY, "a-static-runner", &["static"]);
        }
        sleep(2 * MINUTE).await;
        world.github.queue(REPOSITORY, Job::new("build", ["ci"]));
        assert!(world.github.job("build").unwrap().started_at.is_some());
    });
}
