//! docs/deploy.md.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{AWKWARD, REPOSITORY, Workflows, attempt, image, program, run};
use crate::{
    manual::{Shell, example},
    support::{KubeNamespace, eventually},
};

const CHART: &str = "deploy/helm/gha-dispatcher";

/// The release that the page makes. Dropping it prints the dispatcher's log if the test is failing.
struct Release(Shell);

impl Release {
    async fn kubectl(&self, arguments: &str) -> String {
        self.0.run(&format!("kubectl {arguments}"), &[]).await
    }

    /// The names of the `resources` in the runners' namespace.
    async fn of_runners(&self, resources: &str) -> Vec<String> {
        let names = self.kubectl(&format!("--namespace ci-runners get {resources} --output name")).await;
        names.lines().map(Into::into).collect()
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let look = "kubectl -n ci describe pods; kubectl -n ci logs deployment/gha-dispatcher";
            let _ = self.0.command(look).status();
        }
    }
}

fn administrator() -> [(&'static str, String); 1] {
    [("KUBECONFIG", KubeNamespace::testbed().join("kubeconfig").display().to_string())]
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
    let workflows = Workflows::new().await;
    let release = Release(workflows.shell().envs(administrator()));
    let shell = &release.0;
    let values = json!({
        "files": { "notes.txt": AWKWARD },
        // This cluster has no pod network, and routes no Service.
        "hostNetwork": true,
        "env": { "KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": 6443 },
    });
    shell.write("testbed.json", &values.to_string());
    let steps = example("deploy", "helm upgrade");
    let on_the_testbed = ("--wait", "--wait --timeout 90s --values testbed.json");
    workflows.follow(shell, steps, &[on_the_testbed]).await;
    workflows.start(REPOSITORY, "linux").await;

    let config = fs::read_to_string(shell.root().join("gha-dispatcher.toml")).unwrap();
    let delivered = release.kubectl("-n ci get configmap gha-dispatcher --output 'jsonpath={.data}'").await;
    let delivered: Value = serde_json::from_str(&delivered).unwrap();
    assert_eq!(delivered, json!({ "gha-dispatcher.toml": config, "notes.txt": AWKWARD }));
    release.kubectl("-n ci exec deployment/gha-dispatcher -- gha-dispatcher health --ready").await;
    let (listed, runner) =
        (shell.run(example("backends", "get jobs,pods"), &[]).await, &workflows.0.jobs()[0]);
    assert!(listed.contains(&format!("pod/{}", runner.runner_name.as_ref().unwrap())), "{listed}");

    shell.write("gha-dispatcher.toml", &workflows.config("kubernetes", "second"));
    let upgrade = &steps[steps.find("helm upgrade").unwrap()..];
    shell.run(upgrade, &[on_the_testbed, ("--install", "--install --set standby=true")]).await;
    workflows.start(REPOSITORY, "second").await;
    assert_eq!((release.of_runners("leases").await.len(), release.of_runners("jobs").await.len()), (1, 2));
    workflows.finish().await;
    let is_empty = async || release.of_runners("jobs,pods,secrets").await.is_empty();
    eventually("nothing is left of the runners", is_empty).await;
}

/// docs/backends.md. Its config is for github.com, so it is checked and not run.
#[tokio::test]
#[ignore = "needs Kubernetes, Docker and Helm"]
async fn the_set_up_without_the_chart_lets_the_dispatchers_account_create_jobs() {
    let shell = Shell::new().envs(administrator());
    let changes = [("ci-runners", "by-hand"), ("gha-dispatcher run", "gha-dispatcher check")];
    shell.run(example("backends", "create namespace"), &changes).await;
    let ask = "kubectl -n by-hand auth can-i create jobs --as system:serviceaccount:ci:gha-dispatcher";
    eventually("the Role holds", async || attempt(&mut shell.command(ask)).await.is_ok()).await;

    shell.run(example("backends", "tasks-role.yaml"), &changes[..1]).await;
    let ask = ask.replace("jobs", "cronjobs");
    eventually("the Role for tasks holds", async || attempt(&mut shell.command(&ask)).await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes, Docker and Helm"]
async fn with_every_switch_on_kubernetes_accepts_the_chart_as_a_restricted_pod() {
    let home = KubeNamespace::new().await;
    let restricted = json!({ "metadata": { "labels": { "pod-security.kubernetes.io/warn": "restricted" } } });
    home.patch(&format!("/api/v1/namespaces/{}", home.name), restricted).await;
    let mut helm = template("image=x:1,existingSecret=github,config=text");
    helm.args(["--namespace", &home.name, "--values", "tests/system/deploy/every-switch.yaml"]);
    // Its kind comes with the Prometheus Operator.
    let objects = run(helm.arg("--set=podMonitor.enabled=false")).await;

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, objects).unwrap();
    let apply = ["apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename"];
    let accepted =
        run(program("kubectl").args(apply).arg(file.path()).args(["--namespace", &home.name])).await;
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
