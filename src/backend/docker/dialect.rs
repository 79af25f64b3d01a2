//! The workload model in Docker's terms.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use bollard::models::{ContainerCreateBody, RestartPolicyNameEnum};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    backend::{Dialect, Unsupported, expect_containers, yaml},
    config,
    jobspec::{Format, Template},
    model::{Check, Container, Metadata, Mount, MountSource, Probe, Task, Workload},
};

pub struct DockerDialect {
    network: Option<String>,
}

impl DockerDialect {
    pub fn new(settings: Option<&config::Docker>) -> Self {
        Self { network: settings.and_then(|settings| settings.network.clone()) }
    }
}

impl Dialect for DockerDialect {
    fn template(&self) -> Template {
        Template { text: include_str!("../../../jobspecs/runner.docker.yaml.hbs"), format: Format::Yaml }
    }

    fn admit(&self, workload: &Workload) -> Result<(), Unsupported> {
        Unsupported::on_one_host(workload)?;
        let tunes_network = workload.sysctls.keys().any(|name| name.starts_with("net."));
        let vendor = workload.gpu_vendor.as_deref().map(|vendor| vendor.trim_end_matches(".com"));
        Unsupported::first(
            None,
            [
                (
                    "sysctls",
                    workload.host_network && tunes_network,
                    "`net.*` would change the host's network",
                ),
                (
                    "gpu_vendor",
                    vendor.is_some_and(|vendor| vendor != "nvidia"),
                    "it allots only NVIDIA's GPUs",
                ),
            ],
        )?;
        workload.containers().try_for_each(admit_container)
    }

    fn additions(&self, workload: &Workload, container: Option<&Container>) -> Value {
        let Some(container) = container else {
            return json!({
                "network": if workload.host_network { Some("host") } else { self.network.as_deref() },
                "extra_groups": Vec::from_iter(workload.fs_group.map(|group| group.to_string())),
            });
        };
        let millicores = u64::from(container.cpu().millicores().unwrap_or_default());
        json!({
            "assignments": Vec::from_iter(container.plain_env().map(|(name, text)| format!("{name}={text}"))),
            // The kernel's range. As on Nomad and Kubernetes, cores are a share and not a cap.
            "cpu_shares": (millicores * 1024 / 1000).clamp(2, 262_144),
            "healthcheck": container.checks.first().and_then(healthcheck),
            "existing_mounts": Vec::from_iter(container.mounts.iter().filter_map(existing_mount)),
        })
    }

    fn check(&self, jobspec: &str, workload: &Workload) -> Result<()> {
        Spec::parse(jobspec, workload).map(drop)
    }

    fn admit_task(&self, task: &Task) -> Result<(), Unsupported> {
        let tears_down = task.shape.workload.main.checks.iter().any(|check| check.teardown);
        Unsupported::first(
            None,
            [
                ("schedule", task.schedule.is_some(), "Docker has no scheduler; call `task run` from cron"),
                ("parallelism", task.rules.parallelism.is_some(), "all completions start at once"),
                ("checks", tears_down, "only a runner's check can have `teardown`"),
            ],
        )
    }

    fn admit_detached(&self, task: &Task) -> Result<(), Unsupported> {
        const WHY: &str = "Docker has no scheduler, so it takes a `task run` that stays attached";
        let Task { rules, shape, .. } = task;
        Unsupported::first(
            None,
            [
                ("timeout", rules.timeout.is_some(), WHY),
                ("retries", rules.retries > 0, WHY),
                ("sidecars", !shape.workload.sidecars.is_empty(), WHY),
            ],
        )
    }
}

fn admit_container(container: &Container) -> Result<(), Unsupported> {
    let any_check = |test: fn(&Check) -> bool| container.checks.iter().any(test);
    Unsupported::first(
        Some(container),
        [
            ("group", container.group.is_some() && container.user.is_none(), "set `user` as well"),
            (
                "mounts",
                container.mounts.iter().any(|mount| mount.sub_path.is_some()),
                "`sub_path` is not supported; mount the whole",
            ),
            (
                "checks",
                any_check(|check| check.interval.min(check.timeout).as_millis() == 0 || check.retries == 0),
                "it takes 0 for `interval`, `timeout` or `retries` to mean its own default",
            ),
            ("checks", container.checks.len() > 1, "a container has one health check"),
            (
                "checks",
                any_check(|check| !matches!(check.probe, Probe::Exec(_))),
                "a health check is a command; use an `exec` probe",
            ),
            (
                "checks",
                !container.is_main() && any_check(|check| check.teardown),
                "only the runner's check can have `teardown`",
            ),
        ],
    )
}

fn healthcheck(check: &Check) -> Option<Value> {
    let Probe::Exec(command) = &check.probe else { return None };
    let nanoseconds = |duration: Duration| duration.as_nanos() as u64;
    Some(json!({
        "Test": Vec::from_iter(["CMD"].into_iter().chain(command.iter().map(String::as_str))),
        "StartPeriod": nanoseconds(check.delay),
        "Interval": nanoseconds(check.interval),
        "Timeout": nanoseconds(check.timeout),
        "Retries": check.retries,
    }))
}

fn existing_mount(mount: &Mount) -> Option<Value> {
    let (kind, source) = match &mount.source {
        MountSource::Host(path) => ("bind", path),
        MountSource::Volume(name) => ("volume", name),
        _ => return None,
    };
    Some(json!({ "Type": kind, "Source": source, "Target": mount.path, "ReadOnly": mount.read_only }))
}

/// A rendered jobspec.
#[derive(Serialize, Deserialize)]
pub struct Spec {
    /// By the name of the workload's container.
    pub containers: BTreeMap<String, ContainerCreateBody>,
}

impl Spec {
    pub fn parse(jobspec: &str, workload: &Workload) -> Result<Self> {
        let written = yaml::parse(jobspec)?;
        let spec: Self = serde_path_to_error::deserialize(&written)?;
        if let Some(path) = first_lost(&written, &serde_json::to_value(&spec)?) {
            bail!("Docker has no `{}`", path.trim_end_matches('.'));
        }
        expect_containers(spec.containers.keys(), workload)?;
        for (name, body) in &spec.containers {
            lint(body, name == Container::MAIN).with_context(|| format!("container `{name}`"))?;
        }
        Ok(spec)
    }
}

/// The path of a key that was written but not understood. Docker would pass over it in silence.
fn first_lost(written: &Value, understood: &Value) -> Option<String> {
    match written {
        Value::Object(entries) => entries.iter().find_map(|(key, value)| {
            let rest = understood.get(key).map_or(Some(String::new()), |kept| first_lost(value, kept))?;
            Some(format!("{key}.{rest}"))
        }),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| first_lost(item, &understood[index]))
        }
        _ => None,
    }
}

fn lint(body: &ContainerCreateBody, is_runner: bool) -> Result<()> {
    ensure!(body.image.is_some(), "it has no `Image`");
    if let Some(ours) = body.labels.iter().flatten().find(|(key, _)| key.starts_with(Metadata::KEY_PREFIX)) {
        bail!("remove `{}` from `Labels`: the dispatcher sets it", ours.0);
    }
    let host = body.host_config.clone().unwrap_or_default();
    ensure!(host.auto_remove != Some(true), "remove `AutoRemove`: the dispatcher must see how it ended");
    let policy = host.restart_policy.and_then(|policy| policy.name);
    let restarts = !matches!(policy, None | Some(RestartPolicyNameEnum::NO | RestartPolicyNameEnum::EMPTY));
    ensure!(!(is_runner && restarts), "remove `RestartPolicy`: a runner runs once, and a task has `retries`");
    Ok(())
}
