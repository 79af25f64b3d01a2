//! Our share of GitHub's rate limits.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use gha_dispatcher::sim::{Failure, Job, Request, Resource, Route, TokenKind};
use tokio::time::{Instant, sleep};

use super::{
    copy::{Deployment, config},
    fault::Fault,
    scenario::{Scenario, Source},
    world::{REPOSITORY, Simulation, World},
};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// The most requests of one kind in any minute.
fn busiest_minute(world: &World, kind: impl Fn(&Request) -> bool) -> usize {
    let times: Vec<Instant> =
        world.github.traffic().requests.iter().filter(|it| kind(it)).map(|it| it.at).collect();
    let within_a_minute =
        |(index, at): (usize, &Instant)| times.partition_point(|it| *it < *at + MINUTE) - index;
    times.iter().enumerate().map(within_a_minute).max().unwrap_or_default()
}

fn is_read(request: &Request) -> bool {
    request.method == "GET"
}

/// Queues a job, and waits until it has run.
async fn wait_of_a_new_job(world: &World) -> Duration {
    world.queue(Job::new("ours", ["ci"]).takes(5 * SECOND));
    let has_run =
        |github: &gha_dispatcher::sim::State| github.job_named("ours").unwrap().finished_at.is_some();
    world.within(10 * MINUTE, "the job runs", has_run).await;
    world.github.job("ours").unwrap().wait().unwrap()
}

#[test]
fn an_idle_dispatcher_reads_under_150_times_a_minute_and_spends_no_quota() {
    Simulation::test(Scenario::quiet(), async |world| {
        world.start_daemon();
        sleep(10 * SECOND).await;
        let spent = world.github.traffic().quota_spent(Resource::Core);
        sleep(5 * MINUTE).await;
        assert!(busiest_minute(world, is_read) < 150);
        assert_eq!(world.github.traffic().quota_spent(Resource::Core), spent);
        assert!(wait_of_a_new_job(world).await < 3 * SECOND);
    });
}

#[test]
fn twenty_runs_that_keep_changing_take_half_the_quota_and_delay_no_job() {
    Simulation::test(Scenario::quiet(), async |world| {
        let start = || world.github.queue(REPOSITORY, Job::hosted("theirs").endless());
        let mut runs: VecDeque<_> = (0..20).map(|_| start()).collect();
        world.start_daemon();
        let churn = async {
            loop {
                sleep(10 * SECOND).await;
                runs.push_back(start());
                world.github.cancel(runs.pop_front().unwrap());
            }
        };
        let waits = async {
            let mut waits = Vec::new();
            for _ in 0..10 {
                sleep(5 * MINUTE + 45 * SECOND).await;
                waits.push(wait_of_a_new_job(world).await);
            }
            waits
        };
        let waits = tokio::select! { biased; waits = waits => waits, () = churn => unreachable!() };
        let traffic = world.github.traffic();
        let spent = traffic.requests.iter().filter(|request| is_read(request) && request.charged).count();
        println!("{spent} of the quota, {} reads a minute, waits {waits:?}", busiest_minute(world, is_read));
        assert!(spent <= 2500 && busiest_minute(world, is_read) <= 300 && traffic.limits_tripped() == 0);
        assert!(waits.iter().all(|wait| *wait < 5 * SECOND));
    });
}

#[test]
fn a_thousand_runs_take_a_third_of_a_minute_and_delay_no_job() {
    Simulation::test(Scenario::quiet(), async |world| {
        (0..1000).for_each(|_| world.queue(Job::hosted("theirs").endless()));
        world.start_daemon();
        // The first sweep is under way for all but the last of these.
        let mut waits = Vec::new();
        for pause in [MINUTE / 2, 3 * MINUTE, 5 * MINUTE, 15 * MINUTE] {
            sleep(pause).await;
            waits.push(wait_of_a_new_job(world).await);
            sleep(5 * SECOND).await;
            assert!(world.cluster.state().workloads.is_empty(), "after waits of {waits:?}");
        }
        let (traffic, reads) = (world.github.traffic(), busiest_minute(world, is_read));
        println!(
            "{} of the quota, {reads} reads a minute, waits {waits:?}",
            traffic.quota_spent(Resource::Core)
        );
        assert!(reads <= 300 && traffic.limits_tripped() == 0);
        assert!(waits.iter().all(|wait| *wait < 10 * SECOND));
    });
}

#[test]
fn registrations_keep_to_170_a_minute() {
    Simulation::test(Scenario { max: [1000, 1], ..Scenario::quiet() }, async |world| {
        world.start_daemon();
        world.queue(Job::new("build", ["ci"]).endless().matrix(200));
        world.within(5 * SECOND, "the bucket is used at once", |github| github.counts().running == 170).await;
        world.within(MINUTE + SECOND, "the rest follow", |github| github.counts().running == 200).await;
        assert_eq!(busiest_minute(world, |request| request.route == Route::GenerateJitConfig), 170);
        assert_eq!(world.github.traffic().limits_tripped(), 0);
    });
}

#[test]
fn a_spent_quota_means_silence_until_the_reset() {
    Simulation::test(Scenario { max: [5, 1], ..Scenario::quiet() }, async |world| {
        world.start_daemon();
        world.queue(Job::new("build", ["ci"]).takes(20 * SECOND).matrix(15));
        sleep(10 * SECOND).await;
        let reset = Instant::now() + 10 * MINUTE;
        world.github.spend_quota(Resource::Core, 0, 10 * MINUTE);
        world.within(11 * MINUTE, "all jobs run", |github| github.counts().succeeded == 15).await;

        let requests = world.github.traffic().requests;
        let refused = requests.iter().find(|request| request.status == Some(403)).unwrap().at;
        // Those that were on their way cannot be called back.
        let silence = refused + Duration::from_millis(100)..reset - SECOND;
        assert!(requests.iter().all(|request| !silence.contains(&request.at)));
        assert!(world.referee.log().contains("GitHub's rate limit holds until"));
    });
}

async fn crash_every(world: &Arc<World>, life: Duration, times: usize) {
    for _ in 0..times {
        world.start_daemon();
        sleep(life).await;
        world.first_copy().kill();
    }
}

#[test]
fn a_crash_loop_slows_down_at_half_the_quota_and_jobs_run_once_it_ends() {
    Simulation::test(Scenario::quiet(), async |world| {
        (0..100).for_each(|_| world.queue(Job::hosted("theirs").endless()));
        crash_every(world, 4 * SECOND, 165).await;
        let spent = world.github.traffic().quota_spent(Resource::Core);
        world.start_daemon();
        let wait = wait_of_a_new_job(world).await;
        println!("{spent} of the quota in 11 minutes, and then a wait of {wait:?}");
        assert!(spent <= 2500 + 1250 * 11 / 60 && world.github.traffic().limits_tripped() == 0);
        assert!(wait < 20 * SECOND);
    });
}

#[test]
fn unused_registrations_do_not_pile_up_in_a_crash_loop() {
    Simulation::test(Scenario::quiet(), async |world| {
        let owner = config(world, Deployment::Ours).owner;
        for _ in 0..8 {
            // What a kill leaves of launches that wait for a slow backend.
            for _ in 0..30 {
                world.github.register(REPOSITORY, owner.new_runner().as_str(), &["ci"]);
            }
            crash_every(world, 2 * SECOND, 1).await;
        }
        assert_eq!(world.parts(), (170, 0));
        // Until GitHub has forgotten those removals.
        sleep(MINUTE).await;
        world.start_daemon();
        sleep(8 * SECOND).await;
        assert_eq!(world.parts(), (0, 0));
    });
}

#[test]
fn a_rate_limit_on_signing_in_is_waited_out() {
    for (source, route) in [
        (Source::Webhook, Route::CreateInstallationToken),
        (Source::ScaleSet, Route::CreateRegistrationToken),
    ] {
        Simulation::test(Scenario { source, is_app: true, ..Scenario::quiet() }, async |world| {
            world.start_daemon();
            world.add_webhook();
            sleep(10 * SECOND).await;
            world.github.fail(Failure::next(1).on(route).status(429));
            world.github.expire_tokens(TokenKind::Installation);
            world.github.expire_tokens(TokenKind::Admin);
            let wait = wait_of_a_new_job(world).await;
            assert!((MINUTE..MINUTE + 10 * SECOND).contains(&wait), "{wait:?}");
            assert!(world.referee.log().matches("launching a runner").count() < 20);
        });
    }
}

#[test]
fn the_quota_for_strangers_that_comes_with_a_401_is_not_taken_for_ours() {
    Simulation::test(Scenario::quiet(), async |world| {
        world.start_daemon();
        sleep(10 * SECOND).await;
        world.begin(Fault::RefusedToken);
        sleep(MINUTE).await;
        world.end(Fault::RefusedToken);
        assert!(wait_of_a_new_job(world).await < 20 * SECOND);
    });
}
