//! The floor: what no dispatcher that waits for a job can beat. It is told at once, makes one call
//! to GitHub, and hands the backend the least that runs, with the credential in plain sight.

use bollard::{
    Docker,
    models::{ContainerCreateBody, HostConfig},
    query_parameters::{CreateContainerOptions, StartContainerOptions},
};
use gha_dispatcher::model::JIT_CONFIG_VARIABLE;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{
    rig::{Backend, FLOOR, IMAGE_COMMAND, LABEL, Place, Rig},
    support::{BINARY, KubeNamespace, runner_image},
};

pub struct Floor<'a> {
    rig: &'a Rig,
    /// Keeps its connections, as a dispatcher would.
    http: reqwest::Client,
    docker: Option<Docker>,
    nomad_env: std::collections::BTreeMap<String, String>,
    /// Nomad closes the 101st connection from one address.
    nomad_calls: Semaphore,
}

impl<'a> Floor<'a> {
    pub async fn new(rig: &'a Rig) -> Self {
        let docker = match rig.backend {
            Backend::Docker => {
                Some(Docker::connect_with_defaults().unwrap().negotiate_version().await.unwrap())
            }
            _ => None,
        };
        let nomad_env =
            if let Place::Nomad(namespace) = &rig.place { namespace.env() } else { Default::default() };
        let http =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).user_agent("floor").build().unwrap();
        Self { rig, http, docker, nomad_env, nomad_calls: Semaphore::new(32) }
    }

    pub async fn launch(&self) {
        let name = format!("floor-{:016x}", fastrand::u64(..));
        let jit = self.register(&name).await;
        match (&self.rig.place, &self.docker) {
            (Place::Nomad(_), _) => self.submit(self.nomad_job(&name, &jit)).await,
            (Place::Kubernetes(namespace), _) => {
                drop(namespace.create("jobs", kubernetes_job(&name, &jit)).await)
            }
            (Place::Host, Some(docker)) => {
                let container =
                    docker.create_container(None::<CreateContainerOptions>, container(&jit)).await;
                docker.start_container(&container.unwrap().id, None::<StartContainerOptions>).await.unwrap();
            }
            (Place::Host, None) => {
                let mut runner = tokio::process::Command::new(BINARY);
                runner.arg("sim-runner").env(JIT_CONFIG_VARIABLE, jit).stdout(std::process::Stdio::null());
                runner.spawn().unwrap();
            }
        }
    }

    async fn register(&self, name: &str) -> String {
        let github = &self.rig.github;
        let url = format!("{}/api/v3/repos/{FLOOR}/actions/runners/generate-jitconfig", github.origin());
        let body = json!({ "name": name, "runner_group_id": 1, "labels": [LABEL] });
        let reply = self.http.post(url).bearer_auth(github.token()).json(&body).send().await.unwrap();
        let reply: Value = reply.error_for_status().unwrap().json().await.unwrap();
        reply["encoded_jit_config"].as_str().unwrap().into()
    }

    pub async fn submit(&self, job: Value) {
        let (_turn, env) = (self.nomad_calls.acquire().await, &self.nomad_env);
        let request =
            self.http.post(format!("{}/v1/jobs?namespace={}", env["NOMAD_ADDR"], env["NOMAD_NAMESPACE"]));
        let reply =
            request.header("X-Nomad-Token", &env["NOMAD_TOKEN"]).json(&json!({ "Job": job })).send().await;
        reply.unwrap().error_for_status().unwrap().bytes().await.unwrap();
    }

    pub fn nomad_job(&self, name: &str, jit: &str) -> Value {
        let (driver, config) = match self.rig.backend {
            Backend::Nomad => ("raw_exec", json!({ "command": BINARY, "args": ["sim-runner"] })),
            _ => (
                "docker",
                json!({ "image": runner_image(), "entrypoint": [IMAGE_COMMAND], "network_mode": "host" }),
            ),
        };
        let resources = json!({ "CPU": 500, "MemoryMB": 256 });
        let task = json!({ "Name": "runner", "Driver": driver, "Config": config, "Resources": resources, "Env": { JIT_CONFIG_VARIABLE: jit } });
        json!({ "ID": name, "Type": "batch", "TaskGroups": [{ "Name": "runner", "Tasks": [task] }] })
    }
}

fn kubernetes_job(name: &str, jit: &str) -> Value {
    let runner = json!({
        "name": "runner",
        "image": KubeNamespace::IMAGE,
        "command": [IMAGE_COMMAND],
        "env": [{ "name": JIT_CONFIG_VARIABLE, "value": jit }],
        "resources": { "requests": { "cpu": "250m" }, "limits": { "memory": "256Mi" } },
    });
    let pod = json!({ "containers": [runner], "restartPolicy": "Never", "hostNetwork": true, "automountServiceAccountToken": false });
    json!({ "metadata": { "name": name }, "spec": { "ttlSecondsAfterFinished": 0, "template": { "spec": pod } } })
}

fn container(jit: &str) -> ContainerCreateBody {
    let host =
        HostConfig { network_mode: Some("host".into()), auto_remove: Some(true), ..Default::default() };
    ContainerCreateBody {
        image: Some(runner_image().into()),
        entrypoint: Some(vec![IMAGE_COMMAND.into()]),
        env: Some(vec![format!("{JIT_CONFIG_VARIABLE}={jit}")]),
        host_config: Some(host),
        ..Default::default()
    }
}
