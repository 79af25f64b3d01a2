//! Jobs get their runners, on each driver.

use std::{collections::BTreeSet, fs, time::Duration};

use gha_dispatcher::sim::{Job, Visibility, Workflow};
use serde_json::{Value, json};

use crate::support::{Driver, REPOSITORY, Scene, eventually, pool, runner_image};

async fn a_matrix_and_its_next_stage_get_one_runner_a_job(driver: Driver) {
    let scene = Scene::new().await;
    let pools = driver.pool("ci", &["self-hosted", "ci"], "");
    let mut dispatcher = scene.setup(&pools).start_with(&["run", "--log-format", "json"]);
    let job = |name| Job::new(name, ["self-hosted", "ci"]).takes(Duration::from_millis(500));
    let jobs = [job("build").matrix(3), job("deploy").needs("build"), Job::hosted("lint")];
    scene.queue(Workflow::new("CI").jobs(jobs));

    scene.ends_clean(5).await;
    eventually("the Nomad jobs are purged", async || scene.nomad.jobs().await.is_empty()).await;
    let ours = scene.github.jobs().into_iter().filter(|job| job.name != "lint");
    let runners: BTreeSet<_> = ours.filter_map(|job| job.runner_name).collect();
    assert_eq!((runners.len(), scene.counts().registered), (4, 4));

    assert!(dispatcher.terminate().await.success());
    let log = dispatcher.log();
    assert!(runners.iter().all(|runner| log.contains(runner)));
    for line in log.lines() {
        let entry: Value = serde_json::from_str(line).expect(line);
        assert!(["DEBUG", "INFO"].contains(&entry["level"].as_str().unwrap()), "{line}");
    }
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_pipeline_runs_on_raw_exec() {
    a_matrix_and_its_next_stage_get_one_runner_a_job(Driver::RawExec).await;
}

#[tokio::test]
#[ignore = "needs Nomad and Docker"]
async fn a_pipeline_runs_on_docker() {
    a_matrix_and_its_next_stage_get_one_runner_a_job(Driver::Docker).await;
}

#[tokio::test]
#[ignore = "needs Nomad and Docker"]
async fn a_container_has_privilege_and_host_volumes_only_when_its_pool_asks() {
    let scene = Scene::new().await;
    let keys = "privileged = true\nmounts = [{ volume = 'cache', path = '/cache' }]";
    let pools =
        Driver::Docker.pool("plain", &["plain"], "") + &Driver::Docker.pool("trusted", &["trusted"], keys);
    let _dispatcher = scene.setup(&pools).start();
    let file = &scene.nomad.name;
    let script = format!(
        "id -u; pwd
         if grep -q ' /sys sysfs rw' /proc/mounts; then echo privileged; fi
         if test -e /var/run/docker.sock; then echo socket; fi
         if test -d /cache; then echo kept > /cache/{file}; fi"
    );
    for name in ["plain", "trusted"] {
        scene.queue(Job::new(name, [name]).script(&script));
    }

    assert_eq!(scene.output("plain").await, "1001\n/home/runner\n");
    assert_eq!(scene.output("trusted").await, "1001\n/home/runner\nprivileged\n");
    let cache = scene.nomad.cluster.directory().join("cache");
    assert_eq!(fs::read_to_string(cache.join(file)).unwrap(), "kept\n");
    scene.ends_clean(2).await;
}

#[tokio::test]
#[ignore = "needs Nomad and Docker"]
async fn an_init_container_and_a_sidecar_share_a_volume_with_the_runner_and_end_with_it() {
    let scene = Scene::new().await;
    let mounts = "mounts = [{ shared = 'work', path = '/work' }]";
    let container = |kind, script| {
        let (image, command) = (runner_image(), json!(["sh", "-c", script]));
        format!("[[pools.ci.{kind}]]\nname = '{kind}'\nimage = '{image}'\ncommand = {command}\n{mounts}\n")
    };
    let pools = Driver::Docker.pool("ci", &["ci"], mounts)
        + &container("init", "sleep 1; echo first > /work/init")
        + &container(
            "sidecars",
            "trap exit TERM INT; cp /work/init /work/a; mv /work/a /work/sidecar; sleep 600 & wait",
        );
    let _dispatcher = scene.setup(&pools).start();
    let script = "cat /work/init; until test -e /work/sidecar; do sleep 0.1; done; cat /work/sidecar";
    scene.queue(Job::new("build", ["ci"]).script(script));

    assert_eq!(scene.output("build").await, "first\nfirst\n");
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_public_repository_gets_the_host_only_from_a_pool_that_says_public() {
    let scene = Scene::new().await;
    scene.github.set_visibility(REPOSITORY, Visibility::Public);
    scene.queue(Job::new("build", ["ci"]));

    let mut refusing = scene.setup(&pool("")).start();
    assert!(!refusing.exit().await.success());
    assert!(refusing.log().contains("`raw_exec`") && refusing.log().contains("add `public = true`"));
    assert_eq!((scene.counts().registered, scene.nomad.jobs().await.len()), (0, 0));

    let _dispatcher = scene.setup(&pool("public = true")).start();
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_repository_that_turns_public_gets_the_host_no_more() {
    let scene = Scene::new().await;
    let dispatcher = scene.setup(&pool("")).start();
    scene.queue(Job::new("private", ["ci"]));
    scene.ends_clean(1).await;

    scene.github.set_visibility(REPOSITORY, Visibility::Public);
    scene.queue(Job::new("public", ["ci"]));
    dispatcher.logs(&["a public repository's job", "without `public = true`"]).await;
    assert_eq!(scene.counts().registered, 1);
}
