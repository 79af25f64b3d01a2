//! What `task run` adds to the backend's own time, and the memory that it streams in.

use std::{process::Stdio, time::Duration};

use bollard::{Docker, models::ContainerCreateBody, query_parameters::LogsOptions};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::{
    Api,
    config::Kubeconfig,
    runtime::{WatchStreamExt, conditions::is_job_completed, wait::Condition, watcher},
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

const SAMPLES: usize = 21;
const SCRIPT: &str = "echo done";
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

    /// How long `task run` takes, and the backend's own time. Clusters report on a tick, whose noise would drown
    /// the difference, so there it is their time for that very run. On Docker it is that of a plain container.
    async fn sample(&self, setup: &Setup) -> (Duration, Duration) {
        let ours = async {
            // The witness is in place first, and the run falls anywhere between two ticks.
            sleep(Duration::from_millis(fastrand::u64(200..400))).await;
            let begun = Instant::now();
            let output = setup.output(&["task", "run", "speed"]).await;
            assert!(output.status.success() && output.stdout == b"done\n", "{output:?}");
            begun.elapsed()
        };
        match self {
            Self::Nomad(namespace) => tokio::join!(ours, next_nomad_job(namespace)),
            Self::Kubernetes(_, client) => tokio::join!(ours, next_kubernetes_job(client.clone())),
            Self::Docker(docker) => (ours.await, plain_container(docker).await),
        }
    }
}

/// From its registration until Nomad tells of its end.
async fn next_nomad_job(namespace: &Namespace) -> Duration {
    let (earlier, mut index) = (namespace.jobs().await, 0);
    loop {
        let all = namespace.api.list(&format!("allocations?index={index}")).await;
        let is_new = |id: &&str| !earlier.iter().any(|old| old == id);
        let mut complete = all.iter().filter(|allocation| allocation["ClientStatus"] == "complete");
        if let Some(id) = complete.find_map(|allocation| allocation["JobID"].as_str().filter(is_new)) {
            let ended = Timestamp::now();
            let submitted = namespace.job(id).await["SubmitTime"].as_i64().unwrap();
            return Duration::from_nanos((ended.as_nanosecond() - i128::from(submitted)).try_into().unwrap());
        }
        index = all.iter().filter_map(|allocation| allocation["ModifyIndex"].as_u64()).max().unwrap_or(1);
    }
}

/// From its being resumed until Kubernetes calls it complete.
async fn next_kubernetes_job(client: kube::Client) -> Duration {
    let mut jobs =
        watcher(Api::<Job>::default_namespaced(client), Default::default()).applied_objects().boxed();
    let mut resumed = None;
    loop {
        let job = jobs.try_next().await.unwrap().unwrap();
        let is_complete = is_job_completed().matches_object(Some(&job));
        match &resumed {
            None if !is_complete && job.spec.unwrap().suspend != Some(true) => {
                resumed = Some((job.metadata.uid, Instant::now()));
            }
            Some((uid, since)) if is_complete && *uid == job.metadata.uid => return since.elapsed(),
            _ => {}
        }
    }
}

/// From its creation until its log has been read, over a connection that is already there.
async fn plain_container(docker: &Docker) -> Duration {
    sleep(Duration::from_millis(300)).await;
    let (begun, entrypoint) = (Instant::now(), Some(["/bin/sh", "-c", SCRIPT].map(Into::into).into()));
    let body = ContainerCreateBody { image: Some(runner_image().into()), entrypoint, ..Default::default() };
    let id = docker.create_container(None, body).await.unwrap().id;
    docker.start_container(&id, None).await.unwrap();
    docker.wait_container(&id, None).boxed().next().await.unwrap().unwrap();
    let options = LogsOptions { stdout: true, ..Default::default() };
    docker.logs(&id, Some(options)).try_collect::<Vec<_>>().await.unwrap();
    let time = begun.elapsed();
    docker.remove_container(&id, None).await.unwrap();
    time
}

pub async fn overhead(host: &str) -> String {
    let host = Host::new(host).await;
    let (setup, mut own, mut added) = (host.setup(SCRIPT), Vec::new(), Vec::new());
    for _ in 0..SAMPLES {
        let (whole, backends) = host.sample(&setup).await;
        own.push(backends);
        added.push(whole.saturating_sub(backends));
    }
    setup.output(&["cleanup"]).await;
    format!("adds {:.0?} to {:.0?} (medians of {SAMPLES})", median(added), median(own))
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
