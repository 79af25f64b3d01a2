//! docs/deploy-kubernetes.md.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{AWKWARD, REPOSITORY, Workflows, attempt, image, program, run};
use crate::support::{KubeNamespace, eventually};

const CHART: &str = "deploy/helm/gha-dispatcher";
const RELEASE: &str = "ci-gha-dispatcher";

/// Dropping it prints the dispatcher's log if the test is failing.
struct Release {
    home: KubeNamespace,
}

impl Release {
    async fn upgrade(&self, config: &str, values: &Value) {
        let directory = tempfile::tempdir().unwrap();
        let [config_file, values_file] = ["config", "values"].map(|name| directory.path().join(name));
        fs::write(&config_file, config).unwrap();
        fs::write(&values_file, values.to_string()).unwrap();
        let mut helm = program("helm");
        helm.args([
            "upgrade",
            "--install",
            "ci",
            CHART,
            "--namespace",
            &self.home.name,
            "--wait",
            "--timeout=90s",
        ]);
        helm.arg("--values").arg(values_file).arg(format!("--set-file=config={}", config_file.display()));
        run(&mut helm).await;
    }

    fn kubectl(&self, arguments: &[&str]) -> Command {
        let mut command = program("kubectl");
        command.args(["--namespace", &self.home.name]).args(arguments);
        command
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.kubectl(&["describe", "pods"]).status();
            let _ = self.kubectl(&["logs", &format!("deployment/{RELEASE}")]).status();
        }
    }
}

async fn load_image_into_node() {
    let archive = tempfile::NamedTempFile::new().unwrap();
    run(program("docker").args(["save", image(), "--output"]).arg(archive.path())).await;
    run(program("tests/testbed/kubernetes").arg("load").arg(archive.path())).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes, Docker and Helm"]
async fn the_chart_runs_jobs_in_another_namespace_through_an_upgrade_to_standby() {
    load_image_into_node().await;
    let (workflows, runners) = (Workflows::new().await, KubeNamespace::new().await);
    let release = Release { home: KubeNamespace::new().await };
    let secret =
        json!({ "metadata": { "name": "github" }, "stringData": { "GITHUB_TOKEN": workflows.0.token() } });
    release.home.create("secrets", secret).await;
    let mut values = json!({
        "image": image(),
        "existingSecret": "github",
        "runnerNamespace": runners.name,
        "files": { "notes.txt": AWKWARD },
        // This cluster has no pod network, and routes no Service.
        "hostNetwork": true,
        "env": { "KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": 6443 },
    });
    let config = workflows.config("kubernetes", "first");
    release.upgrade(&config, &values).await;
    workflows.start(REPOSITORY, "first").await;
    let delivered = release.home.get(&format!("configmaps/{RELEASE}")).await["data"].take();
    assert_eq!(delivered, json!({ "gha-dispatcher.toml": config, "notes.txt": AWKWARD }));
    let health = ["exec", &format!("deployment/{RELEASE}"), "--", "gha-dispatcher", "health", "--ready"];
    run(&mut release.kubectl(&health)).await;

    values["standby"] = true.into();
    release.upgrade(&workflows.config("kubernetes", "second"), &values).await;
    workflows.start(REPOSITORY, "second").await;
    let leases =
        runners.list(&format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", runners.name)).await;
    assert_eq!((leases.len(), runners.names("jobs").await.len()), (1, 2));
    workflows.finish().await;
    eventually("nothing is left of the runners", async || runners.contents().await.is_empty()).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes, Docker and Helm"]
async fn with_every_switch_on_kubernetes_accepts_the_chart_as_a_restricted_pod() {
    let release = Release { home: KubeNamespace::new().await };
    let restricted = json!({ "metadata": { "labels": { "pod-security.kubernetes.io/warn": "restricted" } } });
    release.home.patch(&format!("/api/v1/namespaces/{}", release.home.name), restricted).await;
    let mut helm = template("image=x:1,existingSecret=github,config=text");
    helm.args(["--namespace", &release.home.name, "--values", "tests/system/deploy/every-switch.yaml"]);
    // Its kind comes with the Prometheus Operator.
    let objects = run(helm.arg("--set=podMonitor.enabled=false")).await;

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, objects).unwrap();
    let apply = ["apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename"];
    let accepted = run(release.kubectl(&apply).arg(file.path())).await;
    assert!(accepted.contains("ingress.networking.k8s.io/"), "{accepted}");
}

#[tokio::test]
#[ignore = "needs Kubernetes, Docker and Helm"]
async fn a_missing_or_misspelt_value_is_named() {
    for (values, complaint) in [
        ("existingSecret=github,config=text", "set `image`"),
        ("image=x:1,config=text", "set `existingSecret`"),
        ("image=x:1,existingSecret=github", "set `config`"),
        ("image=x:1,existingSecret=github,config=text,replica=2", "replica"),
        (
            "image=x:1,existingSecret=github,config=text,webhook.ingress.enabled=true",
            "needs `webhook.enabled`",
        ),
    ] {
        let refusal = attempt(&mut template(values)).await.unwrap_err();
        assert!(refusal.contains(complaint), "{refusal}");
    }
}

fn template(values: &str) -> Command {
    let mut helm = program("helm");
    helm.args(["template", "ci", CHART, "--kube-version=1.34.0", "--set", values]);
    helm
}
