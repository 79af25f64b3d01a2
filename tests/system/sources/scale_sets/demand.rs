//! Each job gets one runner, in its own set and without delay.

use std::time::Duration;

use gha_dispatcher::sim::{Conduct, Failure, Job, Route, ScaleSetQuirks};
use tokio::time::sleep;

use super::rig::{BOOT, POOL, Rig, job, seconds};

const WIDE_POOL: &str = "ci = { labels = ['ci'], command = ['run'], max = 2000 }";

#[tokio::test(start_paused = true)]
async fn a_launch_takes_one_request_even_while_acknowledgements_fail() {
    let rig = Rig::new();
    rig.start(POOL).await;
    rig.github.fail(Failure::lasting(seconds(7200)).on(Route::DeleteMessage));
    // Through several lifetimes of each token.
    for number in 1..=10 {
        rig.queue(job("build"));
        rig.succeed_within(10, number).await;
        let (queued, started) = (rig.job("build").queued_at.unwrap(), rig.job("build").started_at.unwrap());
        assert!(started - queued < BOOT + Duration::from_millis(200), "job {number}: {:?}", started - queued);
        sleep(seconds(397)).await;
    }
    assert_eq!(rig.github.counts().registered, 10);
}

#[tokio::test(start_paused = true)]
async fn a_hundred_jobs_are_registered_in_two_rounds_although_half_are_never_named() {
    let rig = Rig::new();
    rig.start(WIDE_POOL).await;
    rig.queue(job("build").matrix(100));
    sleep(Duration::from_millis(260)).await;
    assert_eq!(rig.github.counts().registered, 100);
    rig.succeed_within(10, 100).await;
    rig.ends_clean().await;
    assert_eq!((rig.github.counts().registered, rig.workloads()), (100, 0));
}

#[tokio::test(start_paused = true)]
async fn a_burst_beyond_the_limit_on_registrations_uses_most_of_it_and_never_trips_it() {
    let rig = Rig::new();
    rig.start(WIDE_POOL).await;
    (0..8).for_each(|_| _ = rig.queue(job("build").matrix(200)));
    rig.succeed_within(20, 1350).await;
    rig.succeed_within(320, 1600).await;
    rig.ends_clean().await;
}

#[tokio::test(start_paused = true)]
async fn jobs_beyond_max_wait_at_github() {
    for quirks in [ScaleSetQuirks::default(), ScaleSetQuirks::enterprise_server()] {
        let rig = Rig::new();
        rig.github.configure(|settings| settings.scale_sets = quirks);
        rig.start("ci = { labels = ['ci'], command = ['run'], max = 2 }").await;
        rig.queue(job("build").matrix(7));
        rig.within(30, "7 jobs succeed", |state| {
            assert!(state.counts().registrations <= 2);
            state.counts().succeeded == 7
        })
        .await;
        assert_eq!((rig.github.scale_sets()[0].capacity, rig.github.counts().registered), (Some(2), 7));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_with_no_room_still_announces_some() {
    let rig = Rig::new();
    rig.start("ci = { labels = ['ci'], command = ['run'], max = 0 }").await;
    assert_eq!(rig.github.scale_sets()[0].capacity, Some(1));
}

#[tokio::test(start_paused = true)]
async fn pools_with_overlapping_labels_each_launch_for_their_own_jobs() {
    let rig = Rig::new();
    rig.start(&format!(
        "{POOL}\nbig = {{ labels = ['ci', 'big'], command = ['run'] }}\n{}",
        POOL.replacen("ci", "twin", 1)
    ))
    .await;
    rig.queue(job("any").matrix(20));
    rig.queue(Job::new("large", ["CI", "big"]).matrix(3));
    rig.succeed_within(7, 23).await;
    rig.ends_clean().await;
    assert_eq!(rig.github.counts().registered, 23);
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_fails_is_replaced_long_before_the_poll_returns() {
    let rig = Rig::new();
    rig.start(POOL).await;
    rig.github.faults(|faults| _ = faults.runners.insert("ci".into(), Conduct::Exits(0).into()));
    rig.queue(job("build"));
    rig.within(2, "a second runner is registered", |state| state.counts().registered == 2).await;
    rig.github.faults(|faults| faults.runners.clear());
    rig.succeed_within(8, 1).await;
    rig.ends_clean().await;
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_never_connects_meets_its_start_deadline() {
    let rig = Rig::new();
    rig.start("ci = { labels = ['ci'], command = ['run'], start_timeout = '20s' }").await;
    rig.github.faults(|faults| _ = faults.runners.insert("ci".into(), Conduct::NeverConnects.into()));
    rig.queue(job("build"));
    sleep(seconds(5)).await;
    rig.github.faults(|faults| faults.runners.clear());
    rig.succeed_within(25, 1).await;
    rig.ends_clean().await;
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_that_is_never_told_ends_the_launches() {
    let rig = Rig::new();
    rig.start(POOL).await;
    rig.github.faults(|faults| {
        faults.scale_sets.completion_delay = Duration::MAX;
        faults.hold_assignment = true;
    });
    let run = rig.queue(job("build"));
    sleep(seconds(10)).await;
    rig.github.cancel(run);
    rig.within(40, "the idle runner goes", |state| state.counts().registrations == 0).await;
    rig.ends_clean().await;
    assert_eq!(rig.github.counts().registered, 1);
}

#[tokio::test(start_paused = true)]
async fn an_idle_hour_takes_few_requests_and_hardly_any_quota() {
    let rig = Rig::new();
    rig.start(POOL).await;
    sleep(seconds(10)).await;
    let before = rig.github.traffic().requests.len();
    sleep(seconds(3600)).await;
    let requests = &rig.github.traffic().requests[before..];
    let charged: Vec<_> =
        requests.iter().filter(|request| request.charged).map(|request| request.route).collect();
    assert!(requests.len() < 7 * 60, "{}", requests.len());
    assert!(
        charged.len() <= 5 && charged.iter().all(|route| *route == Route::CreateRegistrationToken),
        "{charged:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_that_the_limits_hold_back_is_not_assigned_and_so_never_withdrawn() {
    let rig = Rig::new();
    rig.start("ci = { labels = ['ci'], command = ['run'], memory = '2 GiB' }\n[limits]\nmemory = '5 GiB'")
        .await;
    rig.queue(job("long").takes(seconds(1500)).matrix(3));
    rig.succeed_within(3100, 3).await;
}
