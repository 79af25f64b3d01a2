//! `drain` and `cleanup`.

use gha_dispatcher::sim::Job;
use serde_json::{Value, json};

use super::{command, reload};
use crate::support::{Dispatcher, Driver, REPOSITORY, Scene, eventually, pool};

/// A dispatcher with one busy runner, whose name this returns, and one that would idle for an hour.
async fn busy_and_idle(scene: &Scene, further_pools: &str) -> (Dispatcher, String) {
    let dispatcher = scene.setup(&(pool("idle_timeout = '1h'") + further_pools)).start();
    scene.queue(Job::new("long", ["ci"]).endless());
    let busy = scene.started("long").await;
    scene.github.faults(|faults| faults.hold_assignment = true);
    let cancelled = scene.queue(Job::new("cancelled", ["ci"]));
    scene.online(2).await;
    scene.github.cancel(cancelled);
    scene.github.faults(|faults| faults.hold_assignment = false);
    (dispatcher, busy)
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_drain_waits_for_busy_runners_and_holds_jobs_back_until_it_is_resumed() {
    let scene = Scene::new().await;
    let (mut dispatcher, busy) = busy_and_idle(&scene, "").await;
    let runtime = dispatcher.setup.directory().to_str().unwrap();
    let drain = scene.setup(&pool("")).env("GHA_DISPATCHER_RUNTIME_DIR", runtime);
    let mut drain = drain.start_with(&["drain", "--json"]);
    drain.logs(&[&format!(r#""busy":["{busy}"]"#), r#""leaving":[]"#]).await;
    assert_eq!((scene.nomad.jobs().await, scene.counts().registrations), (vec![busy], 1));

    reload(&mut dispatcher, &scene.config(&pool(""))).await.unwrap();
    scene.queue(Job::new("held back", ["ci"]));
    dispatcher.logs(&["a job is waiting", "held back", "the dispatcher is draining"]).await;
    assert!(drain.is_running());
    scene.finish("long");
    assert!(drain.exit().await.success());
    assert!(drain.log().ends_with("{\"state\":\"drained\"}\n"), "{}", drain.log());
    assert!(scene.nomad.jobs().await.is_empty());
    assert_eq!((scene.counts().registrations, scene.counts().registered), (0, 2));

    assert!(command(&dispatcher, &["drain", "--resume"]).await.unwrap().starts_with("resumed"));
    scene.ends_clean(2).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn cleanup_removes_all_of_ours_but_a_busy_runner_and_nothing_of_others() {
    let scene = Scene::new().await;
    let broken =
        format!("[pools.broken]\nlabels = ['broken']\ncommand = ['/bin/false']\n{}", Driver::RawExec.keys());
    let (mut dispatcher, busy) = busy_and_idle(&scene, &broken).await;
    scene.queue(Job::new("fails", ["broken"]));
    dispatcher.logs(&["a runner failed"]).await;
    assert!(dispatcher.terminate().await.success());

    // What a crash leaves, and what looks much like it.
    let prefix = busy.rsplit_once('-').unwrap().0;
    let (orphan, secret, foreign) =
        (format!("{prefix}-0000000000"), format!("{prefix}-1111111111"), format!("{busy}-copy"));
    for name in [&orphan, &foreign] {
        scene.github.register(REPOSITORY, name, &["other"]).unwrap();
    }
    for name in [&secret, &foreign] {
        scene.nomad.put_variable(&format!("nomad/jobs/{name}"), json!({ "key": "value" })).await;
    }
    let (mut ours, registered) = (scene.nomad.jobs().await, scene.counts().registered);
    ours.retain(|name| *name != busy);
    assert!(ours.len() >= 2, "an idle runner and a failed one: {ours:?}");

    let cleanup = async || {
        serde_json::from_str::<Value>(&command(&dispatcher, &["cleanup", "--json"]).await.unwrap()).unwrap()
    };
    let report = cleanup().await;
    assert_eq!(report["busy"], json!([busy]));
    for name in ours.iter().chain([&orphan, &secret]) {
        assert!(report["removed"].as_array().unwrap().contains(&json!(name)), "{name}: {report}");
    }
    assert_eq!(scene.nomad.jobs().await, [busy.as_str()]);
    assert_eq!((scene.counts().registrations, scene.counts().running), (2, 1));

    scene.finish("long");
    eventually("its runner has ended", async || scene.nomad.live_jobs().await.is_empty()).await;
    let nothing = json!({ "removed": [], "kept": [] });
    assert_eq!(cleanup().await, json!({ "removed": [busy], "busy": [], "at_github": nothing }));
    assert!(scene.nomad.jobs().await.is_empty());
    assert_eq!(scene.nomad.job_variables().await, [format!("nomad/jobs/{foreign}")]);
    assert_eq!(
        scene.github.registrations().into_iter().map(|runner| runner.name).collect::<Vec<_>>(),
        [foreign]
    );
    assert_eq!((scene.counts().registered, scene.counts().killed), (registered, 0));
}
