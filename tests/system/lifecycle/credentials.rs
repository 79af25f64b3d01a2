//! Rotated credentials, which need neither a restart nor a signal.

use std::{fs, process::Command};

use gha_dispatcher::sim::Job;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{command, ready};
use crate::support::{Cluster, Scene, eventually, pool};

#[tokio::test]
#[ignore = "needs Nomad"]
async fn tokens_are_read_again_when_the_old_ones_are_revoked() {
    let scene = Scene::new().await;
    let issue = async || {
        scene.nomad.api.put("acl/token", json!({ "Type": "client", "Policies": [scene.nomad.name] })).await
    };
    let first = issue().await;
    let setup = scene.setup(&format!("token.file = 'nomad'\n{}", pool("")));
    let setup = setup.env("GHA_DISPATCHER__GITHUB__TOKEN", "{ file = 'github' }");
    let setup =
        setup.file("nomad", first["SecretID"].as_str().unwrap()).file("github", &scene.github.token());
    let dispatcher = setup.start();
    scene.queue(Job::new("before", ["ci"]).endless());
    scene.started("before").await;

    let directory = dispatcher.setup.directory();
    fs::write(directory.join("nomad"), issue().await["SecretID"].as_str().unwrap()).unwrap();
    scene.nomad.api.delete(&format!("acl/token/{}", first["AccessorID"].as_str().unwrap())).await;
    fs::write(directory.join("github"), scene.github.rotate_token()).unwrap();
    scene.queue(Job::new("after", ["ci"]));
    scene.finish("before");
    scene.ends_clean(2).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_reload_just_after_a_revocation_uses_the_new_token() {
    let scene = Scene::new().await;
    let setup = scene.setup(&pool("")).env("GHA_DISPATCHER__GITHUB__TOKEN", "{ file = 'github' }");
    let mut dispatcher = setup.file("github", &scene.github.token()).start();
    ready(&dispatcher).await;
    let token = scene.github.rotate_token();
    dispatcher.logs(&["401 Unauthorized"]).await;
    fs::write(dispatcher.setup.directory().join("github"), token).unwrap();
    dispatcher.signal(Signal::SIGHUP);
    dispatcher.logs(&["reloaded the config"]).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn tls_files_are_read_again_when_they_change() {
    let scene = Scene::on(&Cluster::private_with_tls().await).await;
    let files = [
        ("NOMAD_CACERT", "nomad-agent-ca.pem"),
        ("NOMAD_CLIENT_CERT", "global-cli-nomad.pem"),
        ("NOMAD_CLIENT_KEY", "global-cli-nomad-key.pem"),
    ];
    // It starts with files of an authority that the cluster has left behind.
    let setup = scene.setup(&pool("")).envs(files);
    for arguments in [&["tls", "ca", "create"][..], &["tls", "cert", "create", "-cli"]] {
        let made = Command::new("nomad").args(arguments).current_dir(setup.directory()).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    let dispatcher = setup.start();
    dispatcher.logs(&["cannot watch the backend", "certificate"]).await;
    assert!(
        command(&dispatcher, &["health", "--ready"]).await.unwrap_err().contains("nomad backend is away")
    );

    let replace = |(variable, name): (&str, &str)| {
        fs::copy(&scene.nomad.env()[variable], dispatcher.setup.directory().join(name)).unwrap();
    };
    files[..2].iter().copied().for_each(replace);
    dispatcher.logs(&["keeping the TLS files"]).await;
    replace(files[2]);
    ready(&dispatcher).await;
    scene.queue(Job::new("build", ["ci"]));
    eventually("Nomad has a runner's job", async || scene.nomad.jobs().await.len() == 1).await;
}
