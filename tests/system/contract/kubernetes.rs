use serde_json::json;

use super::Subject;
use crate::support::KubeNamespace;

pub struct Kubernetes(pub KubeNamespace);

impl Subject for Kubernetes {
    async fn new() -> Self {
        Self(KubeNamespace::new().await)
    }

    fn table(&self) -> String {
        "[kubernetes]".into()
    }

    fn env(&self) -> Vec<(String, String)> {
        // The second variable is only there for the cases to look for.
        self.0.env().into_iter().chain([("CLUSTER_TOKEN".into(), self.0.token.clone())]).collect()
    }

    fn container_keys(&self) -> Vec<String> {
        vec![format!("image = {:?}", KubeNamespace::IMAGE)]
    }

    fn pool_keys(&self) -> Vec<String> {
        vec!["host_network = true".into()]
    }

    fn runner_command(&self) -> Vec<String> {
        vec!["/home/runner/run.sh".into()]
    }

    fn exit_words(code: u8) -> String {
        format!("exited with code {code}")
    }

    async fn objects(&self, prefix: &str) -> Vec<String> {
        self.0.contents().await.into_iter().filter(|path| path.contains(&format!("/{prefix}"))).collect()
    }

    async fn description(&self, _runner: &str) -> String {
        json!([self.0.list("jobs").await, self.0.list("pods").await, self.0.list("events").await]).to_string()
    }

    /// With our label, and suspended: under a name of ours, it would be removed.
    async fn plant(&self, name: &str) {
        let metadata = json!({ "name": name, "labels": { "gha_dispatcher_owner": name[3..13] } });
        let pod = json!({ "restartPolicy": "Never", "containers": [{ "name": "runner", "image": KubeNamespace::IMAGE }] });
        let spec = json!({ "suspend": true, "template": { "spec": pod } });
        self.0.create("jobs", json!({ "metadata": metadata, "spec": spec })).await;
        self.0.create("secrets", json!({ "metadata": metadata })).await;
    }
}

contract!(Kubernetes, #[ignore = "needs Kubernetes"]);
container_contract!(Kubernetes, #[ignore = "needs Kubernetes"]);
cases!(
    Kubernetes,
    #[ignore = "needs Kubernetes"]
    [delivery::init_containers_run_in_order_before_the_runner, containers::fs_group_owns_volumes_and_files]
);
cases!(
    Kubernetes,
    #[ignore = "needs Kubernetes and dockerd"]
    [dind::a_runner_builds_and_runs_containers_in_a_daemon_of_its_own]
);
