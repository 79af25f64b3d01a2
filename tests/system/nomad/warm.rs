//! Runners that are kept ready.

use gha_dispatcher::sim::{Failure, Job, Route};

use crate::support::{Scene, pool};

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_warm_runner_takes_a_job_with_no_launch_on_its_path() {
    let scene = Scene::new().await;
    let mut dispatcher = scene.setup(&pool("warm = 1\nidle_timeout = '1s'")).start();
    scene.online(1).await;
    let warm = scene.github.registrations().remove(0).name;

    // With no dispatcher at all, no launch can be on the path.
    dispatcher.kill();
    scene.queue(Job::new("build", ["ci"]).endless());
    assert_eq!(scene.started("build").await, warm);

    dispatcher.restart();
    scene.online(2).await;
    scene.finish("build");
    scene.succeeded(1).await;
    assert_eq!(scene.counts().registered, 2);
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn no_runner_with_host_access_is_kept_warm_for_a_repository_that_may_be_public() {
    let scene = Scene::new().await;
    scene.github.fail(Failure::next(1).on(Route::GetRepository));
    let mut dispatcher = scene.setup(&pool("warm = 1")).start();
    assert!(!dispatcher.exit().await.success());
    assert!(dispatcher.log().contains("has not confirmed") && scene.counts().registered == 0);
}
