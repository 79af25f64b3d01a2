//! SIGTERM, and an upgrade without standby.

use std::time::Duration;

use gha_dispatcher::sim::Job;

use super::{LAUNCHING, Load, ready};
use crate::support::{Scene, pool};

#[tokio::test]
#[ignore = "needs Nomad"]
async fn sigterm_finishes_the_launches_under_way_and_leaves_runners_alone() {
    let scene = Scene::new().await;
    let mut dispatcher = scene.setup(&pool("")).start();
    ready(&dispatcher).await;
    scene.github.configure(|settings| settings.latency = Duration::from_secs(2));
    scene.queue(Job::new("build", ["ci"]).matrix(3).takes(Duration::from_secs(1)));
    dispatcher.logs(&[LAUNCHING]).await;
    assert!(dispatcher.terminate().await.success());
    scene.succeeded(3).await;
    assert_eq!((scene.counts().registered, scene.counts().killed), (3, 0));
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn old_and_new_may_overlap() {
    let scene = Scene::new().await;
    let mut old = scene.setup(&pool("idle_timeout = '2s'\nenv.EDITION = 'old'")).start();
    let load = Load::begin(&scene).await;
    let new = scene.setup(&pool("idle_timeout = '2s'\nenv.EDITION = 'new'")).start();
    ready(&new).await;
    load.flows().await;
    assert!(old.terminate().await.success());
    load.flows().await;
    load.ends_well().await;
}
