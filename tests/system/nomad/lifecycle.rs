//! A runner's life on Nomad, through waits, time limits and restarts.

use std::time::Duration;

use gha_dispatcher::sim::{Conclusion, Job, Workflow};
use serde_json::{Value, json};

use crate::support::{Cluster, Driver, REPOSITORY, Scene, eventually, pool, throughout};

/// What changes if a runner's allocation is replaced, updated, restarted or stopped.
async fn allocation_of(scene: &Scene, runner: &str) -> Value {
    let [allocation] = &scene.nomad.allocations(runner).await[..] else {
        panic!("{runner} has one allocation")
    };
    assert_eq!(allocation["DesiredStatus"], "run");
    let restarts = allocation["TaskStates"]["runner"]["Restarts"].as_u64().unwrap_or(0);
    json!([allocation["ID"], allocation["JobVersion"], restarts])
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_job_outlives_every_time_limit_fivefold_on_one_allocation() {
    let scene = Scene::new().await;
    let _dispatcher = scene.setup(&pool("start_timeout = '4s'\nidle_timeout = '1s'")).start();
    scene.queue(Job::new("long", ["ci"]).endless());
    let runner = scene.started("long").await;

    let allocation = allocation_of(&scene, &runner).await;
    let is_unchanged = async || assert_eq!(allocation_of(&scene, &runner).await, allocation);
    throughout(Duration::from_secs(20), is_unchanged).await;
    scene.finish("long");
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn runners_that_wait_for_a_node_count_as_supply_and_never_time_out() {
    let cluster = Cluster::private("").await;
    let scene = Scene::on(&cluster).await;
    scene.queue(Job::new("build", ["ci"]).matrix(4));
    let dispatcher = scene.setup(&pool("start_timeout = '8s'")).start();
    dispatcher.logs(&["no eligible node"]).await;

    eventually("each job has a Nomad job", async || scene.nomad.live_jobs().await.len() == 4).await;
    let waiting = scene.nomad.jobs().await;
    throughout(Duration::from_secs(10), async || assert_eq!(scene.nomad.jobs().await, waiting)).await;
    assert_eq!(scene.nomad.live_jobs().await, waiting);
    cluster.add_client("late", "").await;
    scene.ends_clean(4).await;
    assert_eq!(scene.counts().registered, 4);
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn after_a_crash_busy_runners_finish_the_idle_one_goes_and_anothers_stays() {
    let scene = Scene::new().await;
    let other_pool = Driver::RawExec.pool("other", &["other"], "");
    let other = scene.setup(&other_pool).env("GHA_DISPATCHER__NAME", "other").start();
    scene.queue(Job::new("foreign", ["other"]).endless());
    let foreign = scene.started("foreign").await;
    drop(other);

    let start = || scene.setup(&pool("idle_timeout = '1s'")).start();
    let crashing = start();
    scene.queue(Job::new("busy", ["ci"]).endless().matrix(2));
    let busy = [scene.started("busy (1)").await, scene.started("busy (2)").await];
    scene.github.faults(|faults| faults.hold_assignment = true);
    scene.queue(Job::new("cancelled", ["ci"]));
    scene.online(4).await;
    drop(crashing);
    scene.github.finish(scene.job("cancelled").id, Conclusion::Cancelled);
    let foreign_allocation = allocation_of(&scene, &foreign).await;

    let _dispatcher = start();
    let mut kept = [&busy[..], std::slice::from_ref(&foreign)].concat();
    kept.sort();
    eventually("only the idle runner has gone", async || scene.nomad.jobs().await == kept).await;
    scene.finish("busy (1)");
    scene.finish("busy (2)");
    eventually("our runners have gone", async || scene.nomad.jobs().await == [foreign.as_str()]).await;
    assert_eq!(allocation_of(&scene, &foreign).await, foreign_allocation);
    assert_eq!(scene.nomad.job_variables().await, [format!("nomad/jobs/{foreign}")]);
    let counts = scene.counts();
    assert_eq!((counts.succeeded, counts.running, counts.killed), (2, 1, 0));
    assert_eq!((counts.registered, counts.registrations), (4, 1));
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn what_a_crash_left_of_a_launch_is_swept_at_the_next_start() {
    let scene = Scene::new().await;
    let mut dispatcher = scene.setup(&pool("")).start();
    scene.queue(Job::new("build", ["ci"]));
    let runner = scene.started("build").await;
    scene.ends_clean(1).await;
    dispatcher.kill();

    let prefix = runner.rsplit_once('-').unwrap().0;
    let (registered, written) = (format!("{prefix}-aaaaaaaaaa"), format!("{prefix}-bbbbbbbbbb"));
    for name in [&registered, &written] {
        scene.github.register(REPOSITORY, name, &["ci"]).unwrap();
    }
    scene.nomad.put_variable(&format!("nomad/jobs/{written}"), json!({ "key": "value" })).await;
    dispatcher.restart();
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn two_sizes_in_one_run_get_independent_nomad_jobs() {
    let scene = Scene::new().await;
    let sizes =
        "[pools.ci.choices.size]\nsmall = { memory = '1 GiB' }\nlarge = { cpu = 4, memory = '8 GiB' }";
    let _dispatcher = scene.setup(&pool(sizes)).start();
    let job = |size| Job::new(size, ["ci", size]).endless();
    let run = scene.queue(Workflow::new("CI").jobs([job("small"), job("large").gated()]));
    let small = scene.started("small").await;
    let allocation = allocation_of(&scene, &small).await;

    scene.github.approve(run);
    let large = scene.started("large").await;
    assert_eq!(allocation_of(&scene, &small).await, allocation);
    for (runner, expected) in [(small, json!([2000, 1024])), (large, json!([8000, 8192]))] {
        let resources = &scene.nomad.job(&runner).await["TaskGroups"][0]["Tasks"][0]["Resources"];
        assert_eq!(json!([resources["CPU"], resources["MemoryMB"]]), expected);
    }
    scene.finish("small");
    scene.finish("large");
    scene.ends_clean(2).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_job_survives_restarts_of_nomads_server_and_client_and_the_next_job_runs() {
    let cluster = Cluster::private("").await;
    cluster.add_client("client", "").await;
    let scene = Scene::on(&cluster).await;
    let dispatcher = scene.setup(&pool("")).start();
    scene.queue(Job::new("long", ["ci"]).endless());
    let runner = scene.started("long").await;
    let allocation = allocation_of(&scene, &runner).await;

    cluster.kill("server").await;
    scene.queue(Job::new("next", ["ci"]));
    dispatcher.logs(&["WARN", "Nomad"]).await;
    cluster.restart("server").await;
    cluster.restart("client").await;
    scene.succeeded(1).await;
    assert_eq!(allocation_of(&scene, &runner).await, allocation);
    scene.finish("long");
    scene.ends_clean(2).await;
}
