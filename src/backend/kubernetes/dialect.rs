//! The workload model in Kubernetes' terms.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::{plumbing, tasks};
use crate::{
    backend::{Dialect, TaskOrder, Unsupported, yaml},
    config::Config,
    jobspec::{Format, Template},
    model::{
        Account, Check, Container, Driver, EnvFrom, HttpProbe, MountSource, Owner, Probe, Pull, Retry, Task,
        Workload,
    },
};

const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";

pub struct KubernetesDialect {
    namespace: String,
    owner: Owner,
}

impl KubernetesDialect {
    pub fn new(config: &Config) -> Self {
        Self { namespace: super::settings(config).namespace.clone(), owner: config.owner.clone() }
    }

    fn identity<'a>(&'a self, name: &'a str) -> plumbing::Identity<'a> {
        plumbing::Identity { owner: &self.owner, namespace: &self.namespace, name }
    }
}

impl Dialect for KubernetesDialect {
    fn template(&self) -> Template {
        let text = include_str!("../../../jobspecs/runner.kubernetes.yaml.hbs");
        Template { text, format: Format::KubernetesYaml }
    }

    fn admit(&self, workload: &Workload) -> Result<(), Unsupported> {
        const SELECT: &str = "it is Nomad's; use `node_selector`";
        let placement = &workload.placement;
        let selects_twice =
            placement.architecture.is_some() && placement.node_selector.contains_key(ARCHITECTURE_LABEL);
        Unsupported::first(
            None,
            [
                (
                    "driver",
                    workload.driver.is_some_and(|driver| driver != Driver::Docker),
                    "it runs only images",
                ),
                ("datacenters", !placement.datacenters.is_empty(), SELECT),
                ("node_pool", placement.node_pool.is_some(), SELECT),
                ("class", placement.class.is_some(), SELECT),
                ("constraints", !placement.constraints.is_empty(), SELECT),
                ("architecture", selects_twice, "`node_selector` names an architecture too"),
            ],
        )?;
        for init in &workload.init {
            let why = "Kubernetes does not probe an init container";
            Unsupported::first(Some(init), [("checks", !init.checks.is_empty(), why)])?;
        }
        workload.containers().try_for_each(|container| admit_container(container, workload))
    }

    fn additions(&self, workload: &Workload, container: Option<&Container>) -> Value {
        let Some(container) = container else {
            let mut node_selector = json!(workload.placement.node_selector);
            if let Some(architecture) = workload.placement.architecture {
                node_selector[ARCHITECTURE_LABEL] = json!(architecture);
            }
            let vendor = workload.gpu_vendor.as_deref().unwrap_or("nvidia");
            let sysctls: Vec<_> = workload
                .sysctls
                .iter()
                .map(|(name, value)| json!({ "name": name, "value": value }))
                .collect();
            let volumes: BTreeMap<_, _> =
                workload.containers().flat_map(|one| volumes(one, workload)).collect();
            return json!({
                "namespace": self.namespace,
                "node_selector": node_selector,
                "gpu_resource": format!("{vendor}{}/gpu", if vendor.contains('.') { "" } else { ".com" }),
                "pod_security": present([
                    ("fsGroup", json!(workload.fs_group)),
                    ("sysctls", json!((!sysctls.is_empty()).then_some(sysctls))),
                ]),
                "volumes": volumes,
            });
        };
        let mounts = container.mounts.iter().zip(volumes(container, workload)).map(|(mount, (name, _))| {
            present([
                ("name", json!(name)),
                ("mountPath", json!(mount.path)),
                ("subPath", json!(mount.sub_path)),
                ("readOnly", flag(mount.read_only)),
            ])
        });
        json!({
            "millicores": container.cpu().millicores(),
            "pull_policy": container.pull.map(|pull| match pull {
                Pull::IfMissing => "IfNotPresent",
                Pull::Always => "Always",
                Pull::Never => "Never",
            }),
            "security": present([
                ("runAsUser", json!(container.user)),
                ("runAsGroup", json!(container.group)),
                ("privileged", flag(container.privileged)),
                ("readOnlyRootFilesystem", flag(container.read_only_root)),
            ]),
            "volume_mounts": mounts.collect::<Vec<_>>(),
            "probes": probes(container),
        })
    }

    fn check(&self, jobspec: &str, workload: &Workload) -> anyhow::Result<()> {
        let runner = self.owner.sample_runner();
        let identity = self.identity(runner.as_str());
        plumbing::install(yaml::parse(jobspec)?, &identity, workload, BTreeMap::new(), &[]).map(drop)
    }

    fn admit_task(&self, Task { rules, schedule, .. }: &Task) -> Result<(), Unsupported> {
        let has_seconds = schedule.as_ref().is_some_and(|schedule| schedule.cron.has_seconds());
        let counts_apart = rules.retry == Retry::InPlace && rules.retries > 0 && rules.completions > 1;
        Unsupported::first(
            None,
            [
                ("schedule", has_seconds, "it takes five fields, and no seconds or years"),
                (
                    "retry",
                    counts_apart,
                    "it counts `retries` for each completion only if they are \"afresh\"",
                ),
            ],
        )
    }

    fn check_task(&self, order: &TaskOrder) -> anyhow::Result<()> {
        tasks::Objects::new(order, &self.identity(&order.name), &[]).map(drop)
    }
}

fn admit_container(container: &Container, workload: &Workload) -> Result<(), Unsupported> {
    const NUMBER: &str = "Kubernetes takes a number, not a name";
    let is_name = |account: &Option<Account>| matches!(account, Some(Account::Name(_)));
    let is_variable = |source: &EnvFrom| matches!(source, EnvFrom::NomadVariable(_));
    let variable_too_early = !container.env_from.is_sorted_by_key(is_variable);
    let is_locked_out = matches!(container.user, Some(Account::Id(1..)))
        && workload.fs_group.is_none()
        && container.files.values().any(|file| file.mode & 0o004 == 0);
    let is_inexact = |check: &Check| {
        [check.delay, check.interval, check.timeout].iter().any(|time| time.subsec_nanos() != 0)
            || check.interval.is_zero()
            || check.timeout.is_zero()
            || check.retries == 0
    };
    let kinds: BTreeSet<_> = container.checks.iter().map(probe_kind).collect();
    Unsupported::first(
        Some(container),
        [
            ("cpu", container.cpu().millicores().is_none(), "give it in cores"),
            ("user", is_name(&container.user), NUMBER),
            ("group", is_name(&container.group), NUMBER),
            ("env_from", variable_too_early, "a Nomad variable always wins there, so list it last"),
            (
                "files",
                is_locked_out,
                "root owns each file there; set `fs_group`, or a `mode` that lets all read",
            ),
            (
                "checks",
                container.checks.iter().any(is_inexact),
                "times are whole seconds, and `interval`, `timeout` and `retries` are at least 1",
            ),
            (
                "checks",
                kinds.len() < container.checks.len(),
                "there is room for one without `teardown`, one with it, and one with it and a `delay`",
            ),
        ],
    )
}

/// The name and source of the volume behind each mount. Mounts of one source share a volume, since
/// a pod that lists a claim twice never starts.
fn volumes<'a>(container: &'a Container, workload: &'a Workload) -> impl Iterator<Item = (String, Value)> {
    container.mounts.iter().enumerate().map(|(index, mount)| {
        let all = workload.containers().flat_map(|container| &container.mounts);
        let numbered = format!("volume-{}", all.take_while(|earlier| earlier.source != mount.source).count());
        match &mount.source {
            MountSource::Scratch => {
                (format!("{}-scratch-{index}", container.name), json!({ "emptyDir": {} }))
            }
            MountSource::Shared(name) => (format!("shared-{name}"), json!({ "emptyDir": {} })),
            MountSource::Host(path) => (numbered, json!({ "hostPath": { "path": path } })),
            MountSource::Volume(name) => {
                (numbered, json!({ "persistentVolumeClaim": { "claimName": name } }))
            }
            MountSource::KubernetesSecret(name) => (numbered, json!({ "secret": { "secretName": name } })),
            MountSource::ConfigMap(name) => (numbered, json!({ "configMap": { "name": name } })),
        }
    })
}

fn probe_kind(check: &Check) -> &'static str {
    match (check.teardown, check.delay.is_zero()) {
        (false, _) => "readinessProbe",
        (true, true) => "livenessProbe",
        (true, false) => "startupProbe",
    }
}

fn probes(container: &Container) -> BTreeMap<&'static str, Value> {
    let mut probes: BTreeMap<_, _> =
        container.checks.iter().map(|check| (probe_kind(check), probe(check))).collect();
    // A startup probe ends with its first success, and the check has to go on.
    if let Some(startup) = probes.get("startupProbe").cloned() {
        probes.entry("livenessProbe").or_insert(startup);
    }
    probes
}

fn probe(check: &Check) -> Value {
    let get = |scheme: &str, HttpProbe { port, path, headers }: &HttpProbe| {
        let headers: Vec<_> =
            headers.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
        ("httpGet", json!({ "scheme": scheme, "port": port, "path": path, "httpHeaders": headers }))
    };
    let (key, action) = match &check.probe {
        // The kubelet expands `$(NAME)` here, and in no other kind of probe.
        Probe::Exec(words) => {
            let words: Vec<_> = words.iter().map(|word| Format::KubernetesYaml.shield(word)).collect();
            ("exec", json!({ "command": words }))
        }
        Probe::Tcp(port) => ("tcpSocket", json!({ "port": port })),
        Probe::Http(probe) => get("HTTP", probe),
        Probe::Https(probe) => get("HTTPS", probe),
    };
    json!({
        key: action,
        "initialDelaySeconds": check.delay.as_secs(),
        "periodSeconds": check.interval.as_secs(),
        "timeoutSeconds": check.timeout.as_secs(),
        "failureThreshold": check.retries,
    })
}

/// An object of the entries that are set. Built here, since a template's `#if` takes user 0 for unset.
fn present<const N: usize>(entries: [(&str, Value); N]) -> Map<String, Value> {
    entries
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.into(), value))
        .collect()
}

fn flag(is_set: bool) -> Value {
    json!(is_set.then_some(true))
}
