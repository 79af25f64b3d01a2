//! GitHub gives any idle runner any job that fits it.

use std::time::Duration;

use gha_dispatcher::sim::{Job, Pairing, Workflow};

use crate::support::{Driver, Scene, pool, throughout};

/// A scene in which jobs stay queued until [`release`], and then take the runners that hurt most.
async fn adversarial_scene() -> Scene {
    let scene = Scene::new().await;
    scene.github.configure(|settings| settings.pairing = Pairing::Adversarial);
    scene.github.faults(|faults| faults.hold_assignment = true);
    scene
}

fn release(scene: &Scene) {
    scene.github.faults(|faults| faults.hold_assignment = false);
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_job_whose_runner_goes_to_a_smaller_job_gets_another_and_the_spare_is_removed() {
    let scene = adversarial_scene().await;
    let small = Driver::RawExec.pool("small", &["ci"], "idle_timeout = '1s'");
    let _dispatcher = scene.setup(&(small + &Driver::RawExec.pool("big", &["ci", "big"], ""))).start();
    // GitHub serves the older runner first.
    scene.queue(Job::new("large", ["ci", "big"]));
    scene.online(1).await;
    let big_runner = scene.github.registrations().remove(0).name;
    scene.queue(Job::new("small", ["ci"]));
    scene.online(2).await;

    release(&scene);
    assert_eq!(scene.started("small").await, big_runner);
    scene.ends_clean(2).await;
    assert_eq!(scene.counts().registered, 3);
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_job_whose_runner_goes_to_an_unseen_sibling_gets_another() {
    let scene = adversarial_scene().await;
    let _dispatcher = scene.setup(&pool("")).start();
    scene.queue(Job::new("first", ["ci"]));
    scene.online(1).await;
    let runner = scene.github.registrations().remove(0).name;

    // No poll can come between these two, so the sibling is never seen queued.
    scene.queue(Job::new("sibling", ["ci"]).endless());
    release(&scene);
    assert_eq!(scene.started("sibling").await, runner);
    scene.started("first").await;
    scene.finish("sibling");
    scene.ends_clean(2).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn labels_match_in_any_case_and_count_against_one_cap() {
    let scene = Scene::new().await;
    let _dispatcher = scene.setup(&Driver::RawExec.pool("linux", &["Linux"], "max = 1")).start();
    scene.queue(Workflow::new("CI").jobs(["linux", "LINUX"].map(|label| Job::new(label, [label]).endless())));

    scene.until("one job runs", |state| state.counts().running == 1).await;
    throughout(Duration::from_secs(2), async || assert_eq!(scene.counts().registered, 1)).await;
    let (first, second) =
        if scene.job("linux").started_at.is_some() { ("linux", "LINUX") } else { ("LINUX", "linux") };
    scene.finish(first);
    scene.started(second).await;
    scene.finish(second);
    scene.ends_clean(2).await;
}
