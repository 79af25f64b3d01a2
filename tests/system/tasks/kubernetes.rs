//! Runs by hand on Kubernetes. `kubernetes::cron_jobs` has the schedules.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{Chores, Host, once::lasting};
use crate::{
    contract::{Kubernetes, Subject, is_running, marker},
    support::{KubeNamespace, eventually},
};

impl Host for Kubernetes {
    const HAS_STDERR: bool = false;
    const LINGER: &str = "; sleep 3";

    async fn grant(&self) {
        self.0.grant(KubeNamespace::tasks_role()).await;
    }

    async fn secret_holders(&self, prefix: &str) -> Vec<String> {
        self.objects(prefix).await.into_iter().filter(|path| path.starts_with("secrets/")).collect()
    }
}

once_contract!(Kubernetes, #[ignore = "needs Kubernetes"]);
task_cases!(
    Kubernetes,
    #[ignore = "needs Kubernetes"]
    [once::much_output_arrives_whole, once::a_sidecar_ends_with_the_task]
);

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn completions_take_turns_have_names_and_go_with_their_job() {
    let mut chores = Chores::<Kubernetes>::new().await;
    let keys = "completions = 2\nparallelism = 1\nhost_network = false\nkeep = '1h'";
    chores.task("mesh", "echo $(hostname) $TASK_PEERS; sleep 1; echo over", keys);
    let run = chores.run("task run mesh --detach").await.exits(0).trim().to_owned();
    let peers = format!("{run}-0.{run},{run}-1.{run}");
    assert_eq!(
        chores.run("task logs mesh --follow").await.exits(0),
        format!("[0] {run}-0 {peers}\n[0] over\n[1] {run}-1 {peers}\n[1] over\n")
    );

    // These are what a cluster's DNS makes HOSTNAME.SERVICE of.
    let namespace = &chores.host.0;
    let service = namespace.get(&format!("services/{run}")).await["spec"].take();
    assert_eq!(json!([service["clusterIP"], service["publishNotReadyAddresses"]]), json!(["None", true]));
    let labels = service["selector"].as_object().unwrap().iter();
    let selector = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap())));
    let pods = namespace.list(&format!("pods?labelSelector={}", selector.join(","))).await;
    let name =
        |pod: &Value| ["hostname", "subdomain"].map(|key| pod["spec"][key].as_str().unwrap()).join(".");
    assert_eq!(Vec::from_iter(pods.iter().map(name)).join(","), peers);

    let job = format!("jobs/{run}");
    assert_eq!(namespace.get(&job).await["spec"]["ttlSecondsAfterFinished"], 3600);
    assert_eq!(chores.host.secret_holders(&chores.prefix()).await.len(), 1);
    namespace.patch(&job, json!({ "spec": { "ttlSecondsAfterFinished": 0 } })).await;
    chores.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_timeout_holds_with_nobody_attached() {
    let (mut chores, marker) = (Chores::<Kubernetes>::new().await, marker());
    chores.task("slow", &lasting(&marker), "timeout = '5s'").run("task run slow --detach").await.exits(0);
    chores.run("task logs slow --follow").await.exits(0);
    assert!(chores.listed("slow").await["runs"][0]["exit_code"] == 124 && !is_running(&marker));
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn retries_are_counted_for_each_completion_and_in_place() {
    let mut chores = Chores::<Kubernetes>::new().await;
    chores.task("each", "echo attempt; exit 3", "retries = 1\ncompletions = 2");
    chores.task("in-place", "echo attempt; sleep 2; echo failed; exit 4", "retries = 1\nretry = 'in-place'");
    let (each, in_place) = tokio::join!(chores.run("task run each"), chores.run("task run in-place"));
    assert_eq!(["[0] attempt", "[1] attempt"].map(|line| each.exits(3).matches(line).count()), [2, 2]);
    assert!(in_place.exits(4).starts_with(&"attempt\nfailed\n".repeat(2)), "{in_place:#?}");
    assert_eq!(chores.listed("in-place").await["runs"][0]["exit_code"], 4);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_run_that_waits_says_why_and_can_be_stopped() {
    for (keys, quota, words) in [
        ("memory = '100 TiB'", 1, "Insufficient memory"),
        ("mounts = [{ path = '/a', config_map = 'absent' }]", 1, "configmap \"absent\" not found"),
        ("", 0, "exceeded quota"),
    ] {
        let mut chores = Chores::<Kubernetes>::new().await;
        let (namespace, hard) = (&chores.host.0, json!({ "pods": quota.to_string() }));
        namespace
            .create("resourcequotas", json!({ "metadata": { "name": "a" }, "spec": { "hard": hard } }))
            .await;
        let is_counted = async || namespace.get("resourcequotas/a").await["status"]["hard"] == hard;
        eventually("the quota holds", is_counted).await;

        let mut attached = chores.task("stuck", "true", keys).spawn("task run stuck");
        attached.logs(&["waiting: ", words]).await;
        assert!(chores.run("task list").await.exits(0).contains(words));
        attached.signal(Signal::SIGINT);
        assert_eq!(attached.exit().await.code(), Some(130));
        assert_eq!(chores.listed("stuck").await["runs"][0]["reason"], "it was stopped");
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn without_their_role_tasks_say_what_they_lack() {
    let mut chores = Chores::on(<Kubernetes as Subject>::new().await);
    chores.task("parts", "true", "completions = 2");
    chores.run("task run parts").await.complains(1, "cannot create resource \"services\"");
    chores.leaves_nothing().await;
    chores.task("quiet", "true", "").run("task run quiet").await.complains(1, "\"pods/log\"");
    let daemon = chores.task("daily", "true", "schedule = '@daily'").spawn("run");
    daemon.logs(&["cannot schedule `daily`", "cannot update resource", "cronjobs"]).await;
    let found = chores.run("doctor").await;
    for rule in ["pods/log: get", "cronjobs: create", "cronjobs/status: patch", "services: create"] {
        assert!(found.exits(3).contains(&format!("FAILED  {rule}")), "{found:#?}");
    }
}

#[tokio::test]
#[ignore = "needs a Kubernetes of its own"]
async fn output_is_whole_after_the_api_server_has_been_away() {
    let (mut chores, signals) = (Chores::<Kubernetes>::new().await, tempfile::tempdir().unwrap());
    let script = "seq 1 3; until [ -e /signals/away ]; do sleep 0.1; done; seq 4 6; exit 7";
    let keys = format!("user = 0\nmounts = [{{ host = {:?}, path = '/signals' }}]", signals.path());
    let mut attached = chores.task("count", script, &keys).spawn("task run count");
    eventually("it has begun", async || attached.log().contains("2\n3\n")).await;
    KubeNamespace::set_api_away(true).await;
    std::fs::write(signals.path().join("away"), "").unwrap();
    attached.logs(&["cannot see the run for now"]).await;
    KubeNamespace::set_api_away(false).await;
    assert_eq!(attached.exit().await.code(), Some(7));
    let numbers = Vec::from_iter(attached.log().lines().filter_map(|line| line.parse::<u8>().ok()));
    assert_eq!(numbers, [1, 2, 3, 4, 5, 6]);
}
