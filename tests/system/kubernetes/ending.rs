//! Each way in which a runner can end, its reason, and what remains.

use gha_dispatcher::model::Phase;
use serde_json::json;

use super::rig::{IDLE, Rig, running};
use crate::support::{KubeNamespace, eventually};

async fn end_of(keys: &str) -> (String, Option<i64>) {
    let rig = Rig::new(keys).await;
    rig.end(&rig.launch().await).await
}

async fn idle_runner() -> (Rig, gha_dispatcher::model::RunnerId) {
    let rig = Rig::new(&running(IDLE)).await;
    let runner = rig.launch().await;
    rig.reaches(&runner, Phase::Running).await;
    (rig, runner)
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_failed_runner_keeps_its_log_and_loses_its_secret() {
    let script = "echo \"$A\" | tee /dev/termination-log; exit 3";
    let rig = Rig::new(&format!("env.A.env = 'SECRET'\n{}", running(script))).await;
    let runner = rig.launch().await;
    let end = ("container runner exited with code 3 (Error)".into(), Some(3));
    assert_eq!(rig.end(&runner).await, end);
    rig.backend.stop(&runner).await.unwrap();
    assert_eq!(rig.namespace.names("secrets").await, [""; 0]);
    assert!(rig.log().await.starts_with("s3cret"));
    assert_eq!(rig.end(&runner).await, end);
    rig.backend.remove(&runner).await.unwrap();
    rig.is_left_empty().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_runner_that_hangs_is_stopped_and_keeps_its_log() {
    let rig = Rig::new(&running(&format!("echo cannot connect; {IDLE}"))).await;
    let runner = rig.launch().await;
    rig.reaches(&runner, Phase::Running).await;
    rig.backend.stop(&runner).await.unwrap();
    let (reason, _) = rig.end(&runner).await;
    assert!(reason.starts_with("stopped by the dispatcher"), "{reason}");
    let has_failed = async || rig.namespace.get(&format!("jobs/{runner}")).await["status"]["failed"] == 1;
    eventually("the Job has failed", has_failed).await;
    assert_eq!(rig.log().await, "cannot connect\n");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_command_that_is_missing_is_named() {
    let (reason, exit_code) = end_of("command = ['/absent']").await;
    assert!(reason.contains("StartError") && reason.contains("/absent: no such file"), "{reason}");
    assert_eq!(exit_code, Some(128));
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn an_init_container_that_fails_is_named() {
    let init = format!(
        "{{ name = 'setup', image = '{}', cpu = 0.01, {} }}",
        KubeNamespace::IMAGE,
        running("exit 4")
    );
    assert_eq!(
        end_of(&format!("init = [{init}]")).await,
        ("container setup exited with code 4 (Error)".into(), Some(4))
    );
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn running_out_of_memory_is_named() {
    // containerd misses the kill of a container that it has only just started.
    let (reason, _) = end_of(&running("sleep 2; exec dd if=/dev/zero of=/dev/null bs=200M count=1")).await;
    assert_eq!(reason, "container runner exited with code 137 (OOMKilled)");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_sysctl_that_the_node_forbids_is_named() {
    let (reason, _) = end_of("sysctls.'kernel.msgmax' = '1024'").await;
    assert!(reason.contains("SysctlForbidden") && reason.contains("kernel.msgmax"), "{reason}");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_check_that_fails_is_named_and_not_quoted() {
    let check =
        "{ probe.exec = ['sh', '-c', 'echo $A; exit 1'], interval = '1s', timeout = '20s', teardown = true }";
    let (reason, _) = end_of(&format!("env.A.env = 'SECRET'\nchecks = [{check}]\n{}", running(IDLE))).await;
    assert_eq!(reason, "container runner exited with code 143 (Error); before that, a liveness probe failed");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn an_eviction_by_the_kubelet_is_named() {
    let script = running(&format!("head -c 3000000 /dev/zero >/a/full; {IDLE}"));
    let limit = "volumes: [{ name: runner-scratch-0, emptyDir: { sizeLimit: 1Mi } }]";
    let rig = Rig::with_pod(&format!("mounts = [{{ path = '/a' }}]\n{script}"), limit).await;
    let (reason, _) = rig.end(&rig.launch().await).await;
    assert!(reason.starts_with("Evicted: Usage of EmptyDir volume"), "{reason}");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn an_eviction_by_a_drain_is_named() {
    let (rig, runner) = idle_runner().await;
    let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": rig.pod().await["metadata"]["name"] } });
    let path = format!("{}/eviction", rig.pod_path().await);
    let (reason, _) = rig.end_by(&runner, rig.namespace.create(&path, eviction)).await;
    assert!(reason.starts_with("EvictionByEvictionAPI"), "{reason}");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_pod_that_is_deleted_ends_for_good() {
    let (rig, runner) = idle_runner().await;
    let (reason, _) = rig.end_by(&runner, rig.namespace.delete(&rig.pod_path().await)).await;
    assert!(reason.starts_with("the pod was deleted"), "{reason}");
    eventually("the pod is gone", async || rig.namespace.names("pods").await.is_empty()).await;
    assert_eq!(rig.end(&runner).await, ("the pod was deleted".into(), None));
    assert_eq!(rig.namespace.names("pods").await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_deadline_that_someone_sets_is_named() {
    // The Job's controller deletes the pod first, and gives its reason afterwards.
    let rig = Rig::new(&running("trap 'sleep 10; exit 143' TERM; sleep 600 & wait")).await;
    let runner = rig.launch().await;
    let (job, deadline) = (format!("jobs/{runner}"), json!({ "spec": { "activeDeadlineSeconds": 1 } }));
    // A change that crosses one of its own makes it forget the reason.
    eventually("the Job has settled", async || rig.namespace.get(&job).await["status"]["ready"] == 1).await;
    let (reason, _) = rig.end_by(&runner, rig.namespace.patch(&job, deadline)).await;
    assert!(reason.starts_with("DeadlineExceeded"), "{reason}");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_pod_that_outlives_its_job_is_still_ours() {
    let (rig, runner) = idle_runner().await;
    rig.namespace.delete(&format!("jobs/{runner}?propagationPolicy=Orphan")).await;
    eventually("the Job is gone", async || rig.namespace.names("jobs").await.is_empty()).await;
    let found = rig.listing().await.remove(0);
    assert_eq!((found.phase, found.metadata.is_some()), (Phase::Running, true));
    rig.backend.remove(&runner).await.unwrap();
    rig.is_left_empty().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_copy_of_our_job_is_not_ours() {
    let (rig, runner) = idle_runner().await;
    let mut copy = rig.namespace.get(&format!("jobs/{runner}")).await;
    copy["metadata"] = json!({ "name": format!("{runner}-copy"), "labels": copy["metadata"]["labels"] });
    copy["spec"]["selector"].take();
    let labels = copy["spec"]["template"]["metadata"]["labels"].as_object_mut().unwrap();
    labels.retain(|key, _| !key.ends_with("controller-uid") && !key.ends_with("job-name"));
    rig.namespace.create("jobs", copy).await;
    eventually("the copy has a pod", async || rig.namespace.names("pods").await.len() == 2).await;

    assert_eq!(rig.listing().await.len(), 1);
    rig.backend.remove(&runner).await.unwrap();
    eventually("ours is gone", async || rig.namespace.contents().await.len() == 2).await;
    assert!(rig.namespace.contents().await.iter().all(|name| name.contains("-copy")));
    assert!(rig.pod().await["metadata"]["deletionTimestamp"].is_null());
}

/// The test is the node's kubelet, for one report. The control plane waits 50 s for the next.
#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_busy_runner_on_a_silent_node_is_unreachable_and_not_evicted() {
    let rig = Rig::with_pod("", "nodeName: silent").await;
    let is = |kind: &str| json!({ "type": kind, "status": "True" });
    let node = json!({ "metadata": { "name": "silent" }, "spec": { "unschedulable": true }, "status": { "conditions": [is("Ready")] } });
    rig.namespace.create("/api/v1/nodes", node).await;
    let runner = rig.launch().await;
    rig.reaches(&runner, Phase::Starting { detail: None }).await;
    let container =
        json!({ "name": "runner", "image": "", "imageID": "", "ready": true, "state": { "running": {} } });
    let status = json!({ "phase": "Running", "conditions": [is("Ready"), is("ContainersReady")], "containerStatuses": [container] });
    rig.namespace.patch(&format!("{}/status", rig.pod_path().await), json!({ "status": status })).await;

    rig.reaches(&runner, Phase::Running).await;
    rig.reaches(&runner, Phase::Unreachable).await;
    let tolerations = rig.pod().await["spec"]["tolerations"].take();
    assert!(tolerations.as_array().unwrap().iter().all(|one| one["tolerationSeconds"] == 7 * 24 * 3600));
    rig.namespace.delete("/api/v1/nodes/silent").await;
}
