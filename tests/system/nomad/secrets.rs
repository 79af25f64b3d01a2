//! Secrets reach their runner whole, and nowhere else.

use gha_dispatcher::{model::JIT_CONFIG_VARIABLE, sim::Job};
use serde_json::json;

use super::text::AWKWARD_TEXTS;
use crate::support::{Driver, Scene, Setup, pool};

/// A value that is hard to carry, with a `marker` that survives any escaping.
fn secret(marker: &str) -> String {
    format!("{marker} {}", AWKWARD_TEXTS.join(" "))
}

async fn secrets_arrive_whole_and_are_stored_and_logged_nowhere(driver: Driver) {
    let markers = ["MarkerOfTheEnv", "MarkerOfTheFile", "MarkerOfTheItem", "MarkerOfTheSet"];
    let [env, file, item, set] = markers.map(secret);
    let scene = Scene::new().await;
    scene.nomad.put_variable("ci/npm", json!({ "token": item, "other": "UnaskedItem" })).await;
    scene.nomad.put_variable("ci/common", json!({ "FROM_SET": set, "EMPTY": "" })).await;
    let keys = "env.FROM_ENV = { env = 'SOURCE' }
                env.FROM_FILE = { file = 'secret.txt' }
                env.FROM_ITEM = { nomad_variable = 'ci/npm', key = 'token' }
                env_from = [{ nomad_variable = 'ci/common' }]";
    let setup = scene.setup(&driver.pool("ci", &["ci"], keys)).env("RUST_LOG", "trace");
    let mut dispatcher = setup.env("SOURCE", &env).file("secret.txt", &format!("{file}\n")).start();
    scene.queue(Job::new("build", ["ci"]).script("env").endless());

    let report = scene.report("build").await;
    for (name, value) in
        [("FROM_ENV", &*env), ("FROM_FILE", &file), ("FROM_ITEM", &item), ("FROM_SET", &set), ("EMPTY", "")]
    {
        assert_eq!(report.env[name], value, "{name}");
    }
    assert!(!report.env.contains_key("NOMAD_TOKEN"));
    let ours = [scene.github.token(), scene.nomad.token.clone(), "UnaskedItem".into()];
    let seen_by_the_job = format!("{report:?}\n{}", scene.output("build").await);
    let variable = scene.nomad.api.get(&format!("var/nomad/jobs/{}", report.runner_name)).await.to_string();
    for credential in &ours {
        assert!(!seen_by_the_job.contains(credential) && !variable.contains(credential), "{credential}");
    }

    let allocation = scene.nomad.allocations(&report.runner_name).await.remove(0);
    let allocation = scene.nomad.api.get(&format!("allocation/{}", allocation["ID"].as_str().unwrap())).await;
    let job = scene.nomad.job(&report.runner_name).await;
    scene.finish("build");
    scene.ends_clean(1).await;
    dispatcher.terminate().await;
    assert!(dispatcher.log().contains("DEBUG"));
    let places = [
        ("the stored job", job.to_string()),
        ("the allocation", allocation.to_string()),
        ("our log", dispatcher.log()),
        ("the server's log", scene.nomad.cluster.log("server")),
        ("the client's log", scene.nomad.cluster.log("client")),
    ];
    // Any 64 characters of a JIT config, since a log may cut it short.
    let jit_config = &report.env[JIT_CONFIG_VARIABLE][..64];
    for (place, text) in places {
        for secret in markers.into_iter().chain([jit_config]).chain(ours.iter().map(String::as_str)) {
            assert!(!text.contains(secret), "{place} holds {secret}");
        }
    }
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn secrets_reach_only_their_runner_on_raw_exec() {
    secrets_arrive_whole_and_are_stored_and_logged_nowhere(Driver::RawExec).await;
}

#[tokio::test]
#[ignore = "needs Nomad and Docker"]
async fn secrets_reach_only_their_runner_on_docker() {
    secrets_arrive_whole_and_are_stored_and_logged_nowhere(Driver::Docker).await;
}

#[tokio::test]
#[ignore = "needs Nomad and Docker"]
async fn files_arrive_whole_with_their_modes() {
    let scene = Scene::new().await;
    let (key, text) = (secret("MarkerOfTheKey") + "\n", secret("plain"));
    scene.nomad.put_variable("ci/ssh", json!({ "key": key })).await;
    let keys = format!(
        "user = 1001
         files.'/etc/key' = {{ content = {{ nomad_variable = 'ci/ssh', key = 'key' }}, mode = '0400' }}
         files.'/etc/${{x}} y'.content = {}",
        json!(text)
    );
    let _dispatcher = scene.setup(&Driver::Docker.pool("ci", &["ci"], &keys)).start();
    let script = "for file in /etc/key '/etc/${x} y'; do stat -c %a \"$file\"; cat \"$file\"; done";
    scene.queue(Job::new("build", ["ci"]).script(script).endless());

    assert_eq!(scene.output("build").await, format!("400\n{key}644\n{text}"));
    assert!(!scene.nomad.job(&scene.started("build").await).await.to_string().contains("MarkerOfTheKey"));
    scene.finish("build");
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_variable_that_holds_our_token_is_refused_by_name_until_it_is_put_right() {
    let scene = Scene::new().await;
    scene.nomad.put_variable("ci/common", json!({ "SITE": "yul1", "PAT": scene.github.token() })).await;
    let dispatcher = scene.setup(&pool("env_from = [{ nomad_variable = 'ci/common' }]")).start();
    scene.queue(Job::new("build", ["ci"]));

    dispatcher.logs(&["PAT", "ci/common", "dispatcher's own"]).await;
    assert!(scene.nomad.jobs().await.is_empty() && scene.nomad.job_variables().await.is_empty());
    scene.nomad.put_variable("ci/common", json!({ "SITE": "yul1" })).await;
    assert_eq!(scene.report("build").await.env["SITE"], "yul1");
    scene.ends_clean(1).await;
    assert!(!dispatcher.log().contains(&scene.github.token()));
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn our_own_token_can_come_from_a_nomad_variable() {
    let scene = Scene::new().await;
    scene.nomad.put_variable("ci/dispatcher", json!({ "token": scene.github.token() })).await;
    let token = "[github]\ntoken = { nomad_variable = 'ci/dispatcher', key = 'token' }";
    let config = scene.config(&pool("")).replace("[github]", token);
    let _dispatcher = Setup::new(&config).envs(scene.nomad.env()).start();
    scene.queue(Job::new("build", ["ci"]));
    scene.ends_clean(1).await;
}
