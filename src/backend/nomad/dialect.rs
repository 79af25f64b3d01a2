//! The workload model in Nomad's terms.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::{Value, json};

use super::{delivery, lint};
use crate::{
    backend::{Dialect, TaskOrder, Unsupported},
    config,
    jobspec::{Format, Template},
    model::{
        BackendKind, Check, Container, Driver, HttpProbe, MountSource, Overlap, Probe, Pull, Task, Workload,
        is_env_name,
    },
};

/// The directories that Nomad makes writable for any user, and removes with the allocation. Docker
/// would create any other as root's alone.
const SHARED_DIRECTORIES: [&str; 2] = ["../alloc/data", "../alloc/tmp"];
const SCRATCH_DIRECTORIES: [&str; 2] = ["local", "tmp"];

pub struct NomadDialect {
    namespace: String,
    region: Option<String>,
    mhz_per_core: u32,
}

impl NomadDialect {
    pub fn new(settings: &config::Nomad) -> Self {
        Self {
            namespace: settings.namespace.clone(),
            region: settings.region.clone(),
            mhz_per_core: settings.mhz_per_core,
        }
    }
}

impl Dialect for NomadDialect {
    fn template(&self) -> Template {
        Template { text: include_str!("../../../jobspecs/runner.nomad.hcl.hbs"), format: Format::NomadHcl }
    }

    fn admit(&self, workload: &Workload) -> Result<(), Unsupported> {
        let on_host = !workload.uses_images(BackendKind::Nomad);
        let placement = &workload.placement;
        Unsupported::first(
            None,
            [
                ("node_selector", !placement.node_selector.is_empty(), "use `constraints`"),
                ("tolerations", !placement.tolerations.is_empty(), "Nomad has no taints; use `node_pool`"),
                ("fs_group", workload.fs_group.is_some(), "Nomad does not change the owner of volumes"),
                (
                    "init",
                    workload.init.len() > 1,
                    "Nomad would start several at once, and not in order; `git` and `docker` each add one",
                ),
                (
                    "mounts",
                    shared_names(workload).len() > SHARED_DIRECTORIES.len(),
                    "there is room for two shared volumes",
                ),
                ("sysctls", on_host && !workload.sysctls.is_empty(), NEEDS_DOCKER),
            ],
        )?;
        workload.containers().try_for_each(|container| admit_container(container, workload, on_host))
    }

    fn additions(&self, workload: &Workload, container: Option<&Container>) -> Value {
        let Some(container) = container else {
            let driver = workload.driver.unwrap_or(Driver::Docker);
            let vendor = workload.gpu_vendor.as_deref().unwrap_or("nvidia");
            // Nomad orders nothing within a hook. And a sidecar can join the runner's network, which
            // unlike a group's needs no CNI plugins, only once that exists.
            let joins_runner = driver == Driver::Docker && !workload.host_network;
            let follows = joins_runner || !workload.init.is_empty();
            let checks = workload.containers().flat_map(|container| &container.checks);
            return json!({
                "sidecar_hook": if follows { "poststart" } else { "prestart" },
                "namespace": self.namespace,
                "driver": driver,
                "is_docker": driver == Driver::Docker,
                "gpu_device": format!("{}/gpu", vendor.trim_end_matches(".com")),
                "host_volumes": host_volumes(workload),
                "checked_ports": checks.filter_map(port).collect::<BTreeSet<_>>(),
            });
        };
        let words: Vec<&String> = container.command.iter().chain(&container.args).collect();
        let env: BTreeMap<_, _> =
            container.plain_env().filter(|(_, text)| !delivery::is_expanded(text)).collect();
        let account = container.user.as_ref().map(|user| match &container.group {
            Some(group) => format!("{user}:{group}"),
            None => user.to_string(),
        });
        json!({
            "cpu_mhz": container.cpu().megahertz(self.mhz_per_core),
            "program": words.first(),
            "arguments": words.get(1..).unwrap_or_default(),
            "account": account,
            "env": env,
            "binds": binds(container, workload),
            "checks": container.checks.iter().map(check).collect::<Vec<_>>(),
        })
    }

    fn check(&self, jobspec: &str, workload: &Workload) -> anyhow::Result<()> {
        lint::check(jobspec, workload, &self.namespace, self.region.as_deref(), &lint::RUNNER)
    }

    fn admit_task(&self, task: &Task) -> Result<(), Unsupported> {
        let (rules, is_scheduled) = (&task.rules, task.schedule.is_some());
        let workload = &task.shape.workload;
        let lends_network = !workload.sidecars.is_empty()
            && workload.uses_images(BackendKind::Nomad)
            && !workload.host_network;
        Unsupported::first(
            None,
            [
                (
                    "retries",
                    lends_network && rules.retries > 0,
                    "a sidecar that comes too late to join a brief task's network would have finished work \
                     repeated; set `host_network`, or retry within the command",
                ),
                ("parallelism", rules.parallelism.is_some(), "Nomad starts all completions at once"),
                ("timeout", is_scheduled && rules.timeout.is_some(), NO_DEADLINE),
                (
                    "overlap",
                    is_scheduled && rules.overlap == Overlap::Replace,
                    "a periodic job can skip a run or allow it, but not replace one",
                ),
            ],
        )
    }

    fn admit_detached(&self, task: &Task) -> Result<(), Unsupported> {
        Unsupported::first(None, [("timeout", task.rules.timeout.is_some(), NO_DEADLINE)])
    }

    fn check_task(&self, order: &TaskOrder) -> anyhow::Result<()> {
        let workload = &order.task.shape.workload;
        lint::check(&order.jobspec, workload, &self.namespace, self.region.as_deref(), &lint::TASK)
    }
}

const NO_DEADLINE: &str = "Nomad has no deadline, so only a `task run` that stays attached can keep one; \
                           for other runs, begin the command with `timeout SECONDS`";
const NEEDS_DOCKER: &str = "it needs the `docker` driver";

fn admit_container(container: &Container, workload: &Workload, on_host: bool) -> Result<(), Unsupported> {
    Unsupported::outside_kubernetes(container)?;
    let any_mount = |test: fn(&MountSource) -> bool| container.mounts.iter().any(|mount| test(&mount.source));
    let scratch = container.mounts.iter().filter(|mount| mount.source == MountSource::Scratch).count();
    let any_check = |test: fn(&Check) -> bool| container.checks.iter().any(test);
    // Otherwise the port would have to be published, for the whole cluster to reach.
    let reaches_ports = on_host || workload.host_network;
    let is_raw = workload.driver == Some(Driver::RawExec);
    Unsupported::first(
        Some(container),
        [
            ("group", container.group.is_some() && container.user.is_none(), "set `user` as well"),
            ("group", on_host && container.group.is_some(), NEEDS_DOCKER),
            ("privileged", on_host && container.privileged, NEEDS_DOCKER),
            ("read_only_root", on_host && container.read_only_root, NEEDS_DOCKER),
            ("files", on_host && !container.files.is_empty(), NEEDS_DOCKER),
            ("checks", any_check(has_odd_header), "a header's name has only letters, digits and dashes"),
            ("pull", on_host && container.pull.is_some(), NEEDS_DOCKER),
            ("pull", container.pull == Some(Pull::Never), "Nomad pulls any image that is missing"),
            ("registry_auth", on_host && container.registry_auth.is_some(), NEEDS_DOCKER),
            (
                "checks",
                any_check(|check| matches!(check.probe, Probe::Exec(_))),
                "only Consul runs `exec` checks",
            ),
            (
                "checks",
                !reaches_ports && any_check(|_| true),
                "a check reaches a port only with `host_network`",
            ),
            (
                "checks",
                any_check(|check| check.interval.min(check.timeout).as_secs() == 0),
                "`interval` and `timeout` are at least 1s",
            ),
            (
                "mounts",
                is_raw && !container.mounts.is_empty(),
                "`raw_exec` sees the host's files as they are",
            ),
            (
                "mounts",
                on_host && any_mount(|source| !matches!(source, MountSource::Volume(_))),
                "`exec` mounts only a `volume`",
            ),
            (
                "mounts",
                container.mounts.iter().any(|mount| mount.sub_path.is_some()),
                "Nomad has no `sub_path`",
            ),
            ("mounts", scratch > SCRATCH_DIRECTORIES.len(), "there is room for two scratch volumes"),
        ],
    )
}

/// In HCL the name is a bare word, which nothing can escape.
fn has_odd_header(check: &Check) -> bool {
    http(check).is_some_and(|http| http.headers.keys().any(|name| !is_env_name(&name.replace('-', "_"))))
}

fn http(check: &Check) -> Option<&HttpProbe> {
    if let Probe::Http(http) | Probe::Https(http) = &check.probe { Some(http) } else { None }
}

fn port(check: &Check) -> Option<u16> {
    if let Probe::Tcp(port) = check.probe { Some(port) } else { Some(http(check)?.port) }
}

fn check(check: &Check) -> Value {
    let time = |duration: Duration| format!("{}ms", duration.as_millis());
    json!({
        "port": port(check),
        "http": http(check),
        "is_https": matches!(check.probe, Probe::Https(_)),
        "delay": time(check.delay),
        "interval": time(check.interval),
        "timeout": time(check.timeout),
        "retries": check.retries.max(1),
        "teardown": check.teardown,
    })
}

fn shared_names(workload: &Workload) -> BTreeSet<&str> {
    let mounts = workload.containers().flat_map(|container| &container.mounts);
    mounts
        .filter_map(
            |mount| if let MountSource::Shared(name) = &mount.source { Some(name.as_str()) } else { None },
        )
        .collect()
}

/// Each host volume, and whether it is only read: a node may offer it for reading alone.
fn host_volumes(workload: &Workload) -> BTreeMap<&str, bool> {
    let mut volumes = BTreeMap::new();
    for mount in workload.containers().flat_map(|container| &container.mounts) {
        if let MountSource::Volume(name) = &mount.source {
            *volumes.entry(name.as_str()).or_insert(true) &= mount.read_only;
        }
    }
    volumes
}

/// The mounts that the Docker driver makes itself.
fn binds(container: &Container, workload: &Workload) -> Vec<Value> {
    let shared: BTreeMap<_, _> = shared_names(workload).into_iter().zip(SHARED_DIRECTORIES).collect();
    let mut scratch = SCRATCH_DIRECTORIES.into_iter();
    let binds = container.mounts.iter().filter_map(|mount| {
        let source = match &mount.source {
            MountSource::Host(path) => path,
            MountSource::Shared(name) => *shared.get(name.as_str())?,
            MountSource::Scratch => scratch.next()?,
            _ => return None,
        };
        Some(json!({ "source": source, "target": mount.path, "read_only": mount.read_only }))
    });
    binds.collect()
}
