//! Each way in which a runner can be stuck, and its reason.

use gha_dispatcher::model::Phase;
use serde_json::json;

use super::rig::{IDLE, Rig, running};
use crate::support::eventually;

async fn set_quota(rig: &Rig, resource: &str) {
    let quota = json!({ "metadata": { "name": "full" }, "spec": { "hard": { resource: "0" } } });
    rig.namespace.create("resourcequotas", quota).await;
    let is_counted = async || rig.namespace.get("resourcequotas/full").await["status"]["used"].is_object();
    eventually("the quota is counted", is_counted).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn no_room_is_a_reason_and_stopping_then_leaves_nothing() {
    let rig = Rig::new("cpu = 4096").await;
    let runner = rig.launch().await;
    rig.is_pending_for(&runner, "Insufficient cpu").await;
    rig.backend.stop(&runner).await.unwrap();
    rig.is_left_empty().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_full_pod_quota_is_waited_out() {
    let rig = Rig::new(&running(IDLE)).await;
    set_quota(&rig, "pods").await;
    let runner = rig.launch().await;
    rig.is_pending_for(&runner, "exceeded quota: full").await;
    rig.namespace.delete("resourcequotas/full").await;
    rig.reaches(&runner, Phase::Running).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_full_quota_of_jobs_or_secrets_fails_the_launch_by_name() {
    for resource in ["count/jobs.batch", "secrets"] {
        let rig = Rig::new("").await;
        set_quota(&rig, resource).await;
        let runner = rig.new_runner();
        let error = rig.try_launch(&runner).await.unwrap_err().to_string();
        assert!(error.contains(&format!("exceeded quota: full, requested: {resource}=1")), "{error}");
        rig.backend.remove(&runner).await.unwrap();
        rig.is_left_empty().await;
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_pod_that_is_refused_is_not_waiting_for_room() {
    let rig = Rig::new("privileged = true").await;
    let baseline = json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": "baseline" } } });
    rig.namespace.patch(&format!("/api/v1/namespaces/{}", rig.namespace.name), baseline).await;
    rig.is_stuck_on(&rig.launch().await, "violates PodSecurity").await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn an_image_that_cannot_be_had_is_named() {
    for (keys, words) in [
        (
            "image = 'absent:1'\npull = 'never'",
            "container runner: ErrImageNeverPull: Container image \"absent:1\"",
        ),
        ("image = 'Capital:1'", "InvalidImageName"),
        // Nothing else listens in the cluster's own network.
        ("image = 'localhost:1/absent:1'", "localhost:1/absent:1"),
    ] {
        let rig = Rig::new(keys).await;
        rig.is_stuck_on(&rig.launch().await, words).await;
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_secret_that_is_missing_is_named() {
    for (keys, words) in [
        (
            "env.A = { kubernetes_secret = 'absent', key = 'a' }",
            "CreateContainerConfigError: secret \"absent\"",
        ),
        ("mounts = [{ path = '/a', kubernetes_secret = 'absent' }]", "secret \"absent\" not found"),
    ] {
        let rig = Rig::new(keys).await;
        rig.is_stuck_on(&rig.launch().await, words).await;
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_user_that_may_be_root_is_named() {
    let rig = Rig::with_pod("", "securityContext: { runAsNonRoot: true }").await;
    let runner = rig.launch().await;
    rig.is_stuck_on(&runner, "image has non-numeric user (runner)").await;
    rig.backend.stop(&runner).await.unwrap();
    assert_eq!(rig.end(&runner).await, ("stopped by the dispatcher".into(), None));
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn an_init_container_that_hangs_is_named() {
    let image = crate::support::KubeNamespace::IMAGE;
    let rig =
        Rig::new(&format!("init = [{{ name = 'slow', image = '{image}', cpu = 0.01, {} }}]", running(IDLE)))
            .await;
    rig.is_stuck_on(&rig.launch().await, "waiting for container slow").await;
}
