//! Each reason that lasts long enough to ask about. `src/report/tests.rs` has the fleeting ones.

use std::time::Duration;

use gha_dispatcher::sim::{Job, Visibility};

use super::on_host;
use crate::{
    contract::{Kubernetes, Subject, Trial},
    support::{BINARY, Scene, eventually_some, pool},
};

/// A second pool, whose name is its label.
fn other_pool(keys: &str) -> String {
    format!("[pools.other]\nlabels = ['other']\ncommand = [{BINARY:?}, 'sim-runner']\n{keys}\n")
}

#[tokio::test]
async fn a_job_that_awaits_approval() {
    let mut trial = on_host().await.start();
    trial.queue(trial.job("deploy").gated());
    assert!(trial.explains("deploy", "held", "approval", 3).await.advice.contains("approve it"));
}

#[tokio::test]
async fn a_label_that_no_pool_offers() {
    let mut trial = on_host().await.start_beside(&other_pool(""));
    trial.queue(Job::new("typo", ["other", "gpu"]));
    trial.queue(Job::new("hosted", ["windows"]));
    let reason =
        trial.explains("typo", "no_pool", "the nearest is `other`, but it does not offer `gpu`", 3).await;
    assert!(reason.advice.contains("add `gpu` to `pools.other.labels`"), "{reason:?}");
    trial.explains("hosted", "other_runners", "`windows`", 3).await;
}

#[tokio::test]
async fn a_repository_that_has_become_public() {
    let mut trial = on_host().await.start();
    let report = trial.reports("GitHub is read", |report| report.github.read.is_some()).await;
    let repository = report.github.url.splitn(4, '/').last().unwrap();
    trial.github.set_visibility(repository, Visibility::Public);
    trial.queue(trial.job("build"));
    let reason = trial.explains("build", "public_repository", "the host itself", 3).await;
    assert!(reason.advice.contains("`pools.trial.public = true`"));
}

#[tokio::test]
async fn a_backend_that_is_away() {
    let nowhere = tempfile::tempdir().unwrap();
    let nomad = format!("[nomad]\naddress = 'unix://{}/absent.sock'\n", nowhere.path().display());
    let trial = on_host().await.pool("backend = 'process'");
    let mut trial = trial.start_beside(&(nomad + &other_pool("backend = 'nomad'\ndriver = 'raw_exec'")));
    trial.queue(Job::new("build", ["other"]));
    trial.explains("build", "backend_away", "the nomad backend is away", 3).await;
}

#[tokio::test]
async fn a_drain() {
    let mut trial = on_host().await.start();
    trial.reports("it is active", |_| true).await;
    assert_eq!(trial.command(&["drain"]).await.0, 0);
    trial.queue(trial.job("build"));
    assert!(trial.explains("build", "draining", "drain", 3).await.advice.contains("--resume"));
}

/// With these keys in the pool and `more` in the config, one job runs and the next waits.
async fn the_second_job_waits(keys: &str, more: &str, code: &str, advice: &str) {
    let mut trial = on_host().await.pool(keys).start_beside(more);
    trial.begin("first").await;
    trial.queue(trial.job("second"));
    let reason = trial.explains("second", code, "", 3).await;
    assert!(reason.advice.contains(advice), "{reason:?}");
}

#[tokio::test]
async fn a_full_pool() {
    the_second_job_waits("max = 1", "", "pool_full", "`pools.trial.max`").await;
}

#[tokio::test]
async fn a_full_choice() {
    let choice = "choices.size.small = { default = true, max = 1 }";
    the_second_job_waits(choice, "", "choice_full", "the `max` of `small`").await;
}

#[tokio::test]
async fn a_repository_at_its_cap() {
    the_second_job_waits("", "[limits]\nper_repository = 1", "repository_full", "`limits.per_repository`")
        .await;
}

#[tokio::test]
async fn a_limit() {
    the_second_job_waits("", "[limits]\nmemory = '200 MiB'", "limit", "`limits.memory`").await;
}

#[tokio::test]
async fn another_pools_reserve() {
    let more = other_pool("reserve = 1") + "[limits]\nrunners = 2";
    the_second_job_waits("", &more, "reserved", "`reserve`").await;
}

#[tokio::test]
async fn a_larger_job_that_comes_first() {
    let more = other_pool("memory = '1 GiB'\npriority = 1") + "[limits]\nmemory = '1 GiB'";
    let mut trial = on_host().await.start_beside(&more);
    trial.begin("first").await;
    trial.queue(Job::new("large", ["other"]));
    trial.explains("large", "limit", "memory", 3).await;
    trial.queue(trial.job("small"));
    trial.explains("small", "in_line", "memory", 3).await;
}

#[tokio::test]
async fn a_back_off_names_the_failure() {
    let mut trial = on_host().await.script("echo out of widgets; exit 3").start();
    trial.queue(trial.job("build"));
    trial.explains("build", "back_off", "out of widgets", 3).await;
}

#[tokio::test]
async fn a_rate_limit_names_its_end() {
    let mut trial = on_host().await.start();
    trial.reports("it is active", |_| true).await;
    // The drain keeps the job from its runner until GitHub has begun to refuse.
    trial.command(&["drain"]).await;
    trial.queue(trial.job("build"));
    trial.reports("the job is known", |report| report.queue.total == 1).await;
    trial.github.throttle(Duration::from_secs(600));
    trial.command(&["drain", "--resume"]).await;
    trial.explains("build", "rate_limit", "holds until 2", 3).await;
    assert_eq!(trial.command(&["status"]).await.0, 3);
}

#[tokio::test]
async fn a_runner_that_boots() {
    let mut trial = on_host().await.script("sleep 600").start();
    trial.queue(trial.job("build"));
    trial.explains("build", "booting", "is booting", 0).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn nomads_own_reason_for_not_placing_a_runner() {
    let scene = Scene::new().await;
    let dispatcher = scene.setup(&pool("memory = '100 TiB'")).start();
    scene.queue(Job::new("build", ["ci"]));
    let id = scene.job("build").id.to_string();
    let output = eventually_some("`why` has Nomad's reason", async || {
        let output = dispatcher.setup.output(&["why", &id]).await;
        String::from_utf8_lossy(&output.stdout)
            .contains("memory is exhausted on 1 node. Advice: add")
            .then_some(output)
    });
    assert_eq!(output.await.status.code(), Some(3));
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn kubernetes_own_reason_for_not_placing_a_runner() {
    let mut trial = Trial::new(Kubernetes::new().await).await.pool("cpu = 4096").start();
    trial.queue(trial.job("build"));
    trial.explains("build", "placement", "Insufficient cpu", 3).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn an_image_that_cannot_be_pulled_and_the_node_that_tries() {
    let mut trial =
        Trial::new(Kubernetes::new().await).await.pool("image = 'absent:1'\npull = 'never'").start();
    trial.queue(trial.job("build"));
    assert!(trial.explains("build", "starting", "ErrImageNeverPull", 0).await.advice.contains("image"));
    trial
        .reports("the runner has a node", |report| report.runners.rows.iter().any(|one| one.node.is_some()))
        .await;
}
