//! `run --dry-run`.

use std::{fs, net::TcpListener, time::Duration};

use gha_dispatcher::sim::{GitHub, Job, Route, Settings};
use tokio::time::sleep;

use crate::support::{REPOSITORY, Scene, Setup, eventually, pool};

#[tokio::test]
async fn whatever_the_source_it_only_reads_and_tells_of_each_launch_once() {
    // As if a daemon were running.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = listener.local_addr().unwrap();
    let webhook = format!("webhook = {{ listen = '{taken}', secret.env = 'UNSET' }}");
    for (scope, source) in [(REPOSITORY, ""), ("acme", "watch = 'scale-set'"), ("acme", &webhook)] {
        let github = GitHub::start(Settings::default()).await.unwrap();
        github.queue(REPOSITORY, Job::new("first", ["ci"]));
        github.queue(REPOSITORY, Job::new("odd", ["ci", "gpu"]));
        let config = format!(
            "health_listen = '{taken}'\n[github]\nurl = '{}'\npoll_interval = '200ms'\n{source}
            [process]\nuser = {}\ndirectory = 'runners'\n[pools.ci]\nlabels = ['ci']\ncommand = ['true']",
            github.url(scope),
            nix::unistd::geteuid()
        );
        let setup = Setup::new(&config).env("GITHUB_TOKEN", github.token());
        let mut daemon =
            setup.env("GHA_DISPATCHER__LISTEN", taken.to_string()).start_with(&["run", "--dry-run"]);
        daemon.logs(&["would launch", "first"]).await;
        daemon.logs(&["odd", "does not offer `gpu`"]).await;
        github.queue(REPOSITORY, Job::new("second", ["ci"]));
        daemon.logs(&["would launch", "second"]).await;

        assert_eq!(fs::read_dir(daemon.setup.directory()).unwrap().count(), 1, "only the config is there");
        assert!(daemon.terminate().await.success());
        assert_eq!(daemon.log().matches("would launch").count(), 2);
        assert!(github.traffic().requests.iter().all(|request| request.method == "GET"));
    }
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn it_takes_no_lock_and_leaves_what_a_daemon_would_clean_up() {
    let scene = Scene::new().await;
    let setup = scene.setup(&format!("{}[standby]", pool("")));
    let checked: serde_json::Value =
        serde_json::from_str(&super::run(&setup, "check --json").await.1).unwrap();
    let orphan = format!("{}0123456789", checked["runner_prefix"].as_str().unwrap());
    scene.github.register(REPOSITORY, &orphan, &["other"]).unwrap();
    scene.nomad.put_variable(&format!("nomad/jobs/{orphan}"), serde_json::json!({ "a": "b" })).await;
    scene.queue(Job::new("build", ["ci"]));

    let daemon = setup.start_with(&["run", "--dry-run"]);
    daemon.logs(&["would launch", "build", "nomad"]).await;
    eventually("it has seen the orphan", async || scene.github.traffic().calls(Route::ListRunners) > 0).await;
    // Longer than a daemon takes to remove one.
    sleep(Duration::from_secs(9)).await;
    assert_eq!((scene.counts().registrations, scene.nomad.jobs().await.len()), (1, 0));
    assert_eq!(scene.nomad.api.list("vars").await.len(), 1);
}
