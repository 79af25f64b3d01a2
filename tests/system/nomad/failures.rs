//! Runners that cannot start: the reason is in the log, retries slow down, and recovery needs no help.

use std::time::Duration;

use gha_dispatcher::sim::{Conduct, Job, Route, Workflow};
use serde_json::json;

use crate::support::{Driver, Scene, eventually, pool};

/// The `raw_exec` pool `ci`, with a command of its own.
fn pool_running(command: &[&str], keys: &str) -> String {
    format!("[pools.ci]\nlabels = ['ci']\ndriver = 'raw_exec'\ncommand = {}\n{keys}", json!(command))
}

/// The pauses between one registration with `label` and the next.
fn pauses_between_registrations(scene: &Scene, label: &str) -> Vec<Duration> {
    let traffic = scene.github.traffic();
    let calls = traffic.requests.iter().zip(&traffic.exchanges).filter(|(request, exchange)| {
        request.route == Route::GenerateJitConfig && exchange.request_body.contains(&format!("\"{label}\""))
    });
    let times: Vec<_> = calls.map(|(request, _)| request.at).collect();
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// Waits for the sixth launch with `label`, and checks that the three probes came after 1, 2 and 4 s.
async fn assert_backs_off(scene: &Scene, label: &str) {
    eventually("six runners were tried", async || pauses_between_registrations(scene, label).len() >= 5)
        .await;
    let pauses = pauses_between_registrations(scene, label);
    let are_long_enough = pauses[2..].iter().zip([1, 2, 4]).all(|(pause, least)| pause.as_secs() >= least);
    assert!(are_long_enough, "{pauses:?}");
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn the_log_says_why_a_runner_cannot_be_placed() {
    let scene = Scene::new().await;
    let cases = [
        ("memory", "memory = '100 TiB'", "memory is exhausted on 1 node"),
        ("class", "class = 'mainframe'", "`${node.class} = mainframe` rules out 1 node"),
        ("datacenter", "datacenters = ['moon']", "no eligible node is in its datacenters"),
        ("pool", "node_pool = 'absent'", "nonexistent node pool"),
    ];
    let pools = cases.map(|(name, keys, _)| Driver::RawExec.pool(name, &[name], keys));
    let dispatcher = scene.setup(&pools.concat()).env("RUST_LOG", "info").start();
    scene.queue(Workflow::new("CI").jobs(cases.map(|(name, ..)| Job::new(name, [name]))));

    for (_, _, reason) in cases {
        dispatcher.logs(&[reason]).await;
    }
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn the_log_says_why_a_task_failed_and_nomad_never_runs_it_again() {
    for (command, reason) in
        [(&["/bin/sh", "-c", "exit 3"][..], "Exit Code: 3"), (&["/no/such/runner"], "/no/such/runner")]
    {
        let scene = Scene::new().await;
        let mut dispatcher = scene.setup(&pool_running(command, "")).env("RUST_LOG", "info").start();
        scene.queue(Job::new("build", ["ci"]));
        let line = dispatcher.logs(&["WARN", reason]).await;
        dispatcher.kill();

        let runner = scene
            .nomad
            .jobs()
            .await
            .into_iter()
            .find(|job| line.contains(job))
            .expect("it stays for its logs");
        let [allocation] = &scene.nomad.allocations(&runner).await[..] else { panic!("it was rescheduled") };
        assert_eq!(allocation["ClientStatus"], "failed");
        assert_eq!(allocation["TaskStates"]["runner"]["Restarts"], 0);
        assert_eq!(allocation["FollowupEvalID"], "");
    }
}

#[tokio::test]
#[ignore = "needs Nomad and Docker"]
async fn the_log_says_why_a_container_failed_to_start() {
    let scene = Scene::new().await;
    let dispatcher = scene.setup(&Driver::Docker.pool("ci", &["ci"], "user = 'stranger'")).start();
    scene.queue(Job::new("build", ["ci"]));
    dispatcher.logs(&["WARN", "unable to find user stranger"]).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn failed_runners_slow_down_and_leave_the_whole_cap_free() {
    // Back-off is by shape, so three of them reach a dozen failures in seconds.
    const SIZES: [&str; 3] = ["s", "m", "l"];
    let scene = Scene::new().await;
    scene.github.configure(|settings| settings.runner = Conduct::Exits(1).into());
    let _dispatcher = scene.setup(&pool("max = 3\nchoices.size = { s = {}, m = {}, l = {} }")).start();
    scene.queue(Workflow::new("CI").jobs(SIZES.map(|size| Job::new(size, ["ci", size]).endless())));

    assert_backs_off(&scene, "s").await;
    scene.until("ten runners have failed", |state| state.counts().registered >= 13).await;
    scene.github.configure(|settings| settings.runner = Conduct::Works.into());
    scene.until("three jobs run at once", |state| state.counts().running == 3).await;
    SIZES.into_iter().for_each(|size| scene.finish(size));
    scene.ends_clean(3).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn pools_whose_runners_exit_without_a_job_back_off_alone_and_recover() {
    let broken = [("quiet", Conduct::Exits(0)), ("outdated", Conduct::VersionRefused)];
    let scene = Scene::new().await;
    let pools = ["quiet", "outdated", "sound"].map(|name| Driver::RawExec.pool(name, &[name], ""));
    let dispatcher = scene.setup(&pools.concat()).start();
    for (name, conduct) in broken {
        scene.github.faults(|faults| faults.runners.extend([(name.into(), conduct.into())]));
        scene.queue(Job::new(name, [name]));
    }

    for (name, _) in broken {
        dispatcher.logs(&[&format!("runners of {name} keep failing")]).await;
    }
    scene.queue(Job::new("sound", ["sound"]));
    scene.succeeded(1).await;
    for (name, _) in broken {
        assert_backs_off(&scene, name).await;
    }
    scene.github.faults(|faults| faults.runners.clear());
    scene.ends_clean(3).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_runner_whose_prestart_step_hangs_is_replaced_at_the_start_deadline() {
    let scene = Scene::new().await;
    let directory = tempfile::tempdir().unwrap();
    let marker = directory.path().join("hung");
    let hangs_once = json!(["/bin/sh", "-c", "if mkdir \"$0\"; then exec sleep 600; fi", marker]);
    let keys = format!("start_timeout = '20s'\ninit = [{{ name = 'fetch', command = {hangs_once} }}]");
    let dispatcher = scene.setup(&pool(&keys)).env("RUST_LOG", "info").start();
    scene.queue(Job::new("build", ["ci"]));
    scene.until("a runner is registered", |state| state.counts().registrations == 1).await;
    let hung = scene.github.registrations().remove(0).name;

    dispatcher.logs(&[&hung, "task fetch"]).await;
    assert_ne!(scene.started("build").await, hung);
    scene.ends_clean(1).await;
}
