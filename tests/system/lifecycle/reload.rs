//! SIGHUP.

use std::time::Duration;

use gha_dispatcher::sim::{Job, Resource, Route, Visibility};

use super::{Load, ready, reload};
use crate::support::{Driver, REPOSITORY, Scene, eventually, pool, throughout};

#[tokio::test]
#[ignore = "needs Nomad"]
async fn reloads_good_and_bad_lose_no_job() {
    let scene = Scene::new().await;
    let mut dispatcher = scene.setup(&pool("env.EDITION = 'first'")).file("bad.hbs", "{{#if}").start();
    let load = Load::begin(&scene).await;
    let edition_of = async |name| {
        scene.queue(Job::new(name, ["ci", "second"]));
        scene.report(name).await.env["EDITION"].clone()
    };

    let second = Driver::RawExec.pool("ci", &["ci", "second"], "env.EDITION = 'second'");
    reload(&mut dispatcher, &scene.config(&second)).await.unwrap();
    assert_eq!(edition_of("after a reload").await, "second");

    let third = scene.config(&pool("env.EDITION = 'third'"));
    for (config, words) in [
        (format!("{third}\n[broken"), "gha-dispatcher.toml"),
        (format!("{third}jobspec = 'bad.hbs'"), "bad.hbs"),
        (format!("name = 'other'\n{third}"), "`name` cannot change"),
        (third.replace("[nomad]", "token.env = 'NOMAD_NAMESPACE'\n[nomad]"), "does not accept"),
    ] {
        let refusal = reload(&mut dispatcher, &config).await.unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    assert_eq!(edition_of("after bad reloads").await, "second");

    // This one replaces the source of jobs, and the client for Nomad.
    let token = dispatcher.setup.directory().join("token");
    std::fs::write(token, &scene.nomad.token).unwrap();
    let config = scene.config(&format!("token.file = 'token'\n{second}")).replace("500ms", "400ms");
    reload(&mut dispatcher, &config).await.unwrap();
    load.flows().await;
    load.ends_well().await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_busy_runner_outlives_its_pool_and_an_idle_one_is_replaced() {
    let scene = Scene::new().await;
    let old = Driver::RawExec.pool("old", &["old"], "");
    let mut dispatcher = scene.setup(&(old + &pool("idle_timeout = '1h'\nenv.EDITION = 'first'"))).start();
    scene.queue(Job::new("long", ["old"]).endless());
    scene.started("long").await;
    scene.github.faults(|faults| faults.hold_assignment = true);
    let cancelled = scene.queue(Job::new("cancelled", ["ci"]));
    scene.online(2).await;
    scene.github.cancel(cancelled);

    let config = scene.config(&pool("idle_timeout = '1h'\nenv.EDITION = 'second'"));
    reload(&mut dispatcher, &config).await.unwrap();
    dispatcher.logs(&["retiring a runner", "its pool has changed"]).await;
    scene.until("only the busy runner is registered", |state| state.counts().registrations == 1).await;
    scene.github.faults(|faults| faults.hold_assignment = false);
    scene.queue(Job::new("next", ["ci"]));
    assert_eq!(scene.report("next").await.env["EDITION"], "second");
    scene.finish("long");
    scene.ends_clean(2).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_reload_cannot_open_a_public_repository_to_the_host() {
    let scene = Scene::new().await;
    let config = pool("public = true");
    scene.github.set_visibility(REPOSITORY, Visibility::Public);
    let mut dispatcher = scene.setup(&config).start();
    ready(&dispatcher).await;
    let unsafe_pool = Driver::RawExec.pool("new", &["new"], "");
    let refusal = reload(&mut dispatcher, &scene.config(&(config + &unsafe_pool))).await.unwrap_err();
    assert!(refusal.contains("is public") && refusal.contains("pool `new`"), "{refusal}");
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn etags_survive_a_reload_that_leaves_github_alone() {
    let scene = Scene::new().await;
    let mut dispatcher = scene.setup(&pool("")).start();
    ready(&dispatcher).await;
    let polls_pass = async || {
        let before = scene.github.traffic().calls(Route::ListRuns);
        eventually("it has polled", async || scene.github.traffic().calls(Route::ListRuns) > before + 6)
            .await;
        scene.github.traffic().quota_spent(Resource::Core)
    };
    let spent = polls_pass().await;
    reload(&mut dispatcher, &scene.config(&pool("max = 3"))).await.unwrap();
    assert_eq!(polls_pass().await, spent + 1, "only the look at the repository's visibility is paid for");
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_job_that_ends_unseen_between_two_sources_is_forgotten() {
    let scene = Scene::new().await;
    let config =
        |interval, labels| scene.config(&Driver::RawExec.pool("ci", labels, "")).replace("500ms", interval);
    let run = scene.queue(Job::new("cancelled", ["ci", "big"]));
    let mut dispatcher = scene.setup("").file("gha-dispatcher.toml", &config("1m", &["ci"])).start();
    ready(&dispatcher).await;
    scene.github.cancel(run);
    reload(&mut dispatcher, &config("500ms", &["ci"])).await.unwrap();
    scene.queue(Job::new("seen", ["ci"]));
    scene.ends_clean(1).await;

    reload(&mut dispatcher, &config("500ms", &["ci", "big"])).await.unwrap();
    throughout(Duration::from_secs(2), async || assert_eq!(scene.counts().registered, 1)).await;
}
