//! What `task run` adds to the backend's own time, and the memory that it streams in.

use std::{process::Stdio, time::Duration};

use bollard::{Docker, models::ContainerCreateBody, query_parameters::LogsOptions};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::{
    Api,
    config::Kubeconfig,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    time::{Instant, sleep},
};

use crate::{
    median,
    support::{KubeNamespace, Namespace, Setup, docker_env, runner_image},
};

const SAMPLES: usize = 30;
const MEGABYTE: usize = 1_000_000;

pub enum Host {
    Nomad(Namespace),
    Docker(Docker),
    Kubernetes(Box<KubeNamespace>, kube::Client),
}

impl Host {
    async fn new(name: &str) -> Self {
        match name {
            "nomad" => Self::Nomad(Namespace::new().await),
            "kubernetes" => {
                let namespace = KubeNamespace::new().await;
                namespace.grant(KubeNamespace::tasks_role()).await;
                let client = Kubeconfig::read_from(namespace.kubeconfig()).unwrap().try_into().unwrap();
                Self::Kubernetes(namespace.into(), client)
            }
            _ => Self::Docker(Docker::connect_with_defaults().unwrap().negotiate_version().await.unwrap()),
        }
    }

    fn setup(&self, script: &str) -> Setup {
        let (table, keys, env) = match self {
            Self::Nomad(namespace) => {
                ("nomad", "driver = 'raw_exec'".into(), Vec::from_iter(namespace.env()))
            }
            Self::Docker(_) => ("docker", format!("image = '{}'", runner_image()), docker_env()),
            Self::Kubernetes(namespace, _) => {
                let keys = format!("image = '{}'\nhost_network = true", KubeNamespace::IMAGE);
                ("kubernetes", keys, Vec::from_iter(namespace.env()))
            }
        };
        let (name, command) = (format!("speed-{:08x}", fastrand::u32(..)), json!(["/bin/sh", "-c", script]));
        let task = format!("[tasks.speed]\n{keys}\ncommand = {command}\ncpu = 0.25\nmemory = '256 MiB'");
        Setup::new(&format!("name = '{name}'\n[{table}]\n{task}")).envs(env).env("RUST_LOG", "warn")
    }

    /// The least that runs `script` and learns of its end, over a connection that is already there.
    async fn floor(&self, script: &str) -> Duration {
        let begun = Instant::now();
        match self {
            Self::Nomad(namespace) => {
                let id = format!("floor-{:016x}", fastrand::u64(..));
                let config = json!({ "command": "/bin/sh", "args": ["-c", script] });
                let tasks = json!([{ "Name": "floor", "Driver": "raw_exec", "Config": config }]);
                let job =
                    json!({ "ID": id, "Type": "batch", "TaskGroups": [{ "Name": "floor", "Tasks": tasks }] });
                let mut index =
                    namespace.api.put("jobs", json!({ "Job": job })).await["JobModifyIndex"].clone();
                loop {
                    let allocation =
                        namespace.api.get(&format!("job/{id}/allocations?index={index}")).await[0].take();
                    if allocation["ClientStatus"] == "complete" {
                        break begun.elapsed();
                    }
                    index = allocation.get("ModifyIndex").cloned().unwrap_or(index);
                }
            }
            Self::Docker(docker) => {
                let entrypoint = Some(["/bin/sh", "-c", script].map(Into::into).into());
                let body = ContainerCreateBody {
                    image: Some(runner_image().into()),
                    entrypoint,
                    ..Default::default()
                };
                let id = docker.create_container(None, body).await.unwrap().id;
                docker.start_container(&id, None).await.unwrap();
                docker.wait_container(&id, None).boxed().next().await.unwrap().unwrap();
                let options = LogsOptions { stdout: true, ..Default::default() };
                docker.logs(&id, Some(options)).try_collect::<Vec<_>>().await.unwrap();
                let time = begun.elapsed();
                docker.remove_container(&id, None).await.unwrap();
                time
            }
            Self::Kubernetes(_, client) => {
                let name = format!("floor-{:016x}", fastrand::u64(..));
                let container = json!({ "name": "floor", "image": KubeNamespace::IMAGE, "command": ["/bin/sh", "-c", script] });
                let pod = json!({ "containers": [container], "restartPolicy": "Never", "hostNetwork": true, "automountServiceAccountToken": false });
                let job = json!({ "metadata": { "name": name }, "spec": { "template": { "spec": pod } } });
                let jobs = Api::<Job>::default_namespaced(client.clone());
                jobs.create(&Default::default(), &serde_json::from_value(job).unwrap()).await.unwrap();
                let its_own = watcher::Config::default().labels(&format!("job-name={name}"));
                let mut pods = watcher(Api::<Pod>::default_namespaced(client.clone()), its_own)
                    .applied_objects()
                    .boxed();
                let phase = |pod: Pod| pod.status.and_then(|status| status.phase);
                while phase(pods.try_next().await.unwrap().unwrap()).as_deref() != Some("Succeeded") {}
                begun.elapsed()
            }
        }
    }
}

pub async fn overhead(host: &str) -> String {
    const SCRIPT: &str = "echo done";
    let host = Host::new(host).await;
    let (setup, mut ours, mut floor) = (host.setup(SCRIPT), Vec::new(), Vec::new());
    // Nomad's clients report on a tick, with which neither side must fall into step.
    let pause = || sleep(Duration::from_millis(fastrand::u64(200..400)));
    for _ in 0..SAMPLES {
        pause().await;
        let begun = Instant::now();
        let output = setup.output(&["task", "run", "speed"]).await;
        ours.push(begun.elapsed());
        assert!(output.status.success() && output.stdout == b"done\n", "{output:?}");
        pause().await;
        floor.push(host.floor(SCRIPT).await);
    }
    setup.output(&["cleanup"]).await;
    let (ours, floor) = (median(ours).as_secs_f64(), median(floor).as_secs_f64());
    format!("{ours:.3} s, floor {floor:.3} s: adds {:.0} ms (median of {SAMPLES})", (ours - floor) * 1000.0)
}

/// Absent once the process has ended.
fn peak_memory(pid: u32) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().into())
}

pub async fn streaming(host: &str) -> String {
    let (host, mut figures) = (Host::new(host).await, Vec::new());
    for size in [MEGABYTE, 100 * MEGABYTE] {
        // It lingers, so that the peak can be read once all has arrived.
        let setup = host.setup(&format!("yes {} | head -c {size}; sleep 2", "x".repeat(99)));
        let mut command = tokio::process::Command::from(setup.command(&["task", "run", "speed"]));
        let (begun, mut child) = (Instant::now(), command.stdout(Stdio::piped()).spawn().unwrap());
        let (mut stdout, mut buffer) = (child.stdout.take().unwrap(), vec![0; 1 << 16]);
        let (mut count, mut figure) = (0, String::new());
        while let length @ 1.. = stdout.read(&mut buffer).await.unwrap() {
            if count / MEGABYTE != (count + length) / MEGABYTE
                && let Some(peak) = peak_memory(child.id().unwrap())
            {
                figure = format!(
                    "{} MB in {:.1?}, {peak} at its peak",
                    (count + length) / MEGABYTE,
                    begun.elapsed()
                );
            }
            count += length;
        }
        assert!(child.wait().await.unwrap().success() && count == size, "{count} of {size} bytes arrived");
        setup.output(&["cleanup"]).await;
        figures.push(figure);
    }
    figures.join("; ")
}
