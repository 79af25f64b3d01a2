//! Runners that are started before their jobs are queued.

use gha_dispatcher::sim::{Job, Workflow};

use crate::support::{Driver, Scene};

/// The first stage lasts until the test ends it, so what is online by then was started ahead.
fn pipeline() -> Workflow {
    let job = |name| Job::new(name, ["ci", "run={run_id}"]);
    Workflow::new("CI").jobs([job("build").endless(), job("test").needs("build")])
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn the_second_stage_finds_its_runner_online_on_the_third_run_and_after_a_restart() {
    let scene = Scene::new().await;
    let mut dispatcher = scene.setup(&Driver::RawExec.pool("ci", &["ci", "run=*"], "ahead = true")).start();
    for round in 1..=4 {
        if round == 4 {
            dispatcher.kill();
            dispatcher.restart();
        }
        let run = scene.queue(pipeline());
        scene.started("build").await;
        let ready = if round > 2 {
            scene.online(2).await;
            scene.github.registrations().into_iter().find(|runner| runner.online && !runner.busy())
        } else {
            // The forecast holds for half as long again as its precedents took, which leaves a slow machine time.
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            None
        };
        scene.finish("build");
        let runner = scene.started("test").await;
        if let Some(ready) = ready {
            assert_eq!(runner, ready.name);
            assert!(ready.labels.contains(&format!("run={run}")));
        }
        scene.succeeded(2 * round).await;
    }
    scene.ends_clean(8).await;
}
