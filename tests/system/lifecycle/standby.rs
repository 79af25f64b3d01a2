//! Copies that elect a leader by a Nomad variable's lock.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{LAUNCHING, LEADS, Load, STANDS_BY, STEPS_DOWN, command, count, ready, reload};
use crate::support::{Dispatcher, POLICY, Scene, Setup, eventually, pool};

fn config() -> String {
    pool("idle_timeout = '2s'\n[standby]")
}

async fn start(setup: Setup, as_what: &str) -> Dispatcher {
    let copy = setup.start();
    copy.logs(&[as_what]).await;
    ready(&copy).await;
    copy
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_rolling_upgrade_hands_over() {
    let scene = Scene::new().await;
    let mut old = start(scene.setup(&config()), LEADS).await;
    let load = Load::begin(&scene).await;
    let mut new = start(scene.setup(&config()), STANDS_BY).await;
    reload(&mut old, &scene.config(&config())).await.unwrap();
    reload(&mut new, &scene.config(&config().replace("idle_", "env.EDITION = 'new'\nidle_"))).await.unwrap();
    load.flows().await;
    assert_eq!((count(&new, LEADS), count(&new, LAUNCHING)), (0, 0));

    assert!(old.terminate().await.success());
    load.flows().await;
    load.ends_well().await;
    let last = scene.github.inspect(|state| state.reports().last().unwrap().env["EDITION"].clone());
    assert_eq!(last, "new", "a reload holds while a copy stands by");
    assert_eq!(count(&old, STEPS_DOWN), 0);

    assert!(command(&new, &["cleanup"]).await.unwrap_err().contains("is running"));
    assert!(new.terminate().await.success());
    let locks = async || scene.nomad.api.list("vars?prefix=gha-dispatcher/lock/").await;
    let path = locks().await[0]["Path"].as_str().unwrap().to_owned();
    assert!(scene.nomad.api.get(&format!("var/{path}")).await["Lock"].is_null(), "it was released");
    command(&new, &["cleanup"]).await.unwrap();
    assert!(locks().await.is_empty());
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_standby_copy_takes_over_from_a_leader_that_dies() {
    let scene = Scene::new().await;
    let mut leader = start(scene.setup(&config()), LEADS).await;
    let standby = start(scene.setup(&config()), STANDS_BY).await;
    let load = Load::begin(&scene).await;
    leader.kill();
    standby.logs(&[LEADS]).await;
    load.flows().await;
    load.ends_well().await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_leader_that_cannot_renew_stops_before_another_starts_and_stands_by() {
    let scene = Scene::new().await;
    let (api, name) = (&scene.nomad.api, format!("{}-leader", scene.nomad.name));
    let allow = async |path: &str| {
        let rules =
            POLICY.replace("\"ci\"", &format!("{:?}", scene.nomad.name)).replace("gha-dispatcher/lock", path);
        api.put(&format!("acl/policy/{name}"), json!({ "Name": name, "Rules": rules })).await;
    };
    allow("gha-dispatcher/lock").await;
    let token = api.put("acl/token", json!({ "Type": "client", "Policies": [name] })).await;
    let first =
        start(scene.setup(&config()).env("NOMAD_TOKEN", token["SecretID"].as_str().unwrap()), LEADS).await;
    let mut second = start(scene.setup(&config()), STANDS_BY).await;
    let load = Load::begin(&scene).await;

    // It could still launch.
    allow("elsewhere").await;
    first.logs(&[STEPS_DOWN, "403"]).await;
    assert_eq!(count(&second, LEADS), 0);
    let launches = count(&first, LAUNCHING);
    second.logs(&[LEADS]).await;
    load.flows().await;
    assert_eq!(count(&first, LAUNCHING), launches);

    allow("gha-dispatcher/lock").await;
    first.logs(&[STANDS_BY]).await;
    assert!(second.terminate().await.success());
    load.flows().await;
    load.ends_well().await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_leader_that_was_frozen_does_nothing_when_it_thaws() {
    let scene = Scene::new().await;
    let mut first = start(scene.setup(&config()), LEADS).await;
    let second = start(scene.setup(&config()), STANDS_BY).await;
    first.signal(Signal::SIGSTOP);
    second.logs(&[LEADS]).await;
    let load = Load::begin(&scene).await;
    first.signal(Signal::SIGCONT);
    first.logs(&[STANDS_BY]).await;
    load.flows().await;
    assert_eq!(count(&first, LAUNCHING), 0);
    assert!(command(&first, &["drain"]).await.unwrap_err().contains("only stands by"));
    load.ends_well().await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_copy_that_could_never_take_over_is_not_ready() {
    let scene = Scene::new().await;
    let copy = scene.setup(&config()).env("NOMAD_TOKEN", "").start();
    eventually("it says why", async || {
        command(&copy, &["health", "--ready"])
            .await
            .is_err_and(|why| why.contains("lock") && why.contains("403"))
    })
    .await;
    assert!(command(&copy, &["health"]).await.is_ok());
}
