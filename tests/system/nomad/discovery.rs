//! Finding the work at GitHub, and living with its faults.

use std::time::Duration;

use gha_dispatcher::sim::{Conclusion, Job, Resource, Route, State, Status, Workflow};

use crate::support::{Scene, pool, throughout};

#[tokio::test]
#[ignore = "needs Nomad"]
async fn jobs_behind_a_full_page_of_finished_ones_run() {
    let scene = Scene::new().await;
    let (done, open) = (Job::new("done", ["ci"]).finished(), Job::new("open", ["ci"]));
    scene.queue(Workflow::new("CI").jobs([done.matrix(100), open.matrix(30)]));
    let _dispatcher = scene.setup(&pool("")).start();

    scene.ends_clean(130).await;
    assert_eq!(scene.counts().registered, 30);
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_waiting_run_serves_its_ready_job_now_and_its_gated_job_once_approved() {
    let scene = Scene::new().await;
    let run =
        scene.queue(Workflow::new("CI").jobs([Job::new("ready", ["ci"]), Job::new("gated", ["ci"]).gated()]));
    assert_eq!(scene.github.inspect(|state| state.run_status(run)), Some(Status::Waiting));
    let _dispatcher = scene.setup(&pool("")).start();

    scene.ends_clean(1).await;
    throughout(Duration::from_secs(2), async || assert_eq!(scene.counts().registered, 1)).await;
    scene.github.approve(run);
    scene.ends_clean(2).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_job_that_ends_while_the_pool_is_full_leaves_no_demand_behind() {
    let scene = Scene::new().await;
    let _dispatcher = scene.setup(&pool("max = 1\nidle_timeout = '1s'")).start();
    scene.queue(Job::new("first", ["ci"]).endless());
    scene.started("first").await;
    let listing = format!("/runs/{}/", scene.queue(Job::new("second", ["ci"])));
    let was_read =
        |state: &State| state.traffic().requests.iter().any(|request| request.path.contains(&listing));
    scene.until("the second job has been seen", was_read).await;

    scene.github.finish(scene.job("second").id, Conclusion::Cancelled);
    scene.finish("first");
    scene.ends_clean(1).await;
    // The room may be free before a poll has shown the ending, which costs one spare runner.
    throughout(Duration::from_secs(4), async || assert!(scene.counts().registered <= 2)).await;
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_registration_whose_reply_is_lost_is_deleted_and_the_job_runs() {
    let scene = Scene::new().await;
    scene.github.faults(|faults| faults.lose_registration_replies = 1);
    let _dispatcher = scene.setup(&pool("")).start();
    scene.queue(Job::new("build", ["ci"]));

    scene.ends_clean(1).await;
    assert_eq!(scene.counts().registered, 2);
}

/// Checks that requests for the spent quota ceased, but for those that were already on their way.
fn assert_quiet_after_the_first_refusal(scene: &Scene) {
    let requests = scene.github.traffic().requests;
    let refusals: Vec<_> = requests.iter().filter(|request| request.status == Some(403)).collect();
    let (first, last) = refusals.first().zip(refusals.last()).expect("the quota ran out");
    assert!(last.at - first.at < Duration::from_secs(5), "{refusals:#?}");
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_registration_quota_that_ends_midway_means_silence_until_the_reset() {
    let scene = Scene::new().await;
    scene.github.spend_quota(Resource::Registration, 25, Duration::from_secs(20));
    scene.queue(Job::new("build", ["ci"]).matrix(50));
    let _dispatcher = scene.setup(&pool("")).start();

    scene.ends_clean(50).await;
    let refused = scene.github.traffic().calls(Route::GenerateJitConfig) - scene.counts().registered;
    assert!(refused <= 25, "{refused} registrations were refused");
    if refused > 0 {
        assert_quiet_after_the_first_refusal(&scene);
    }
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_spent_read_quota_means_silence_until_the_reset_and_stops_no_runner() {
    let scene = Scene::new().await;
    let _dispatcher = scene.setup(&pool("idle_timeout = '1s'")).start();
    scene.queue(Job::new("long", ["ci"]).endless());
    scene.started("long").await;

    scene.github.spend_quota(Resource::Core, 0, Duration::from_secs(12));
    scene.queue(Job::new("later", ["ci"]).matrix(2));
    scene.succeeded(2).await;
    scene.finish("long");
    scene.ends_clean(3).await;
    assert_quiet_after_the_first_refusal(&scene);
}
