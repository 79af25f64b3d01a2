//! What a backend runs. The model is the same for every backend.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::{Container, EnvFrom, MountSource, Size, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    Nomad,
    Kubernetes,
    Docker,
    Process,
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    /// The runner or the task itself. The workload ends when it does.
    #[serde(skip_deserializing)]
    pub main: Container,
    /// Run to their end, in order, before the others start.
    pub init: Vec<Container>,
    /// Run beside the main container, share its network, and end with it.
    pub sidecars: Vec<Container>,
    pub driver: Option<Driver>,
    pub host_network: bool,
    pub sysctls: BTreeMap<String, String>,
    pub fs_group: Option<u32>,
    pub gpu_vendor: Option<String>,
    #[serde(skip_deserializing)]
    pub placement: Placement,
}

impl Workload {
    /// All containers, in the order in which they start.
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.init.iter().chain(&self.sidecars).chain([&self.main])
    }

    pub fn containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.init.iter_mut().chain(&mut self.sidecars).chain([&mut self.main])
    }

    /// What it takes of a cluster at most. Init containers run alone.
    pub fn size(&self, mhz_per_core: u32) -> Size {
        let size = |container: &Container| {
            Size([
                0,
                container.cpu().in_millicores(mhz_per_core),
                container.memory().0,
                container.gpus.into(),
            ])
        };
        let together: Size = self.sidecars.iter().chain([&self.main]).map(size).sum();
        Size([1, 0, 0, 0]) + self.init.iter().map(size).fold(together, Size::max)
    }

    /// Whether containers are images, rather than commands on the host.
    pub fn uses_images(&self, backend: BackendKind) -> bool {
        backend != BackendKind::Process && self.driver.is_none_or(|driver| driver == Driver::Docker)
    }

    /// Whether any container can read a secret.
    pub fn has_secrets(&self) -> bool {
        self.containers().any(|container| {
            container.values().any(|value| matches!(value, Value::Secret(_) | Value::KubernetesSecret(_)))
                || container.env_from.iter().any(|source| !matches!(source, EnvFrom::ConfigMap(_)))
                || container
                    .mounts
                    .iter()
                    .any(|mount| matches!(mount.source, MountSource::KubernetesSecret(_)))
        })
    }

    /// What, if anything, a stranger's pull request should not get from this workload.
    pub fn exposure(&self, backend: BackendKind) -> Option<&'static str> {
        let any = |test: fn(&Container) -> bool| self.containers().any(test);
        let has_volumes = |container: &Container| {
            let mut sources = container.mounts.iter().map(|mount| &mount.source);
            sources.any(|source| matches!(source, MountSource::Host(_) | MountSource::Volume(_)))
        };
        [
            (self.has_secrets(), "secrets"),
            (any(|container| container.privileged), "a privileged container"),
            (any(has_volumes), "a host path or a lasting volume"),
            (self.host_network, "the host's network"),
            (self.driver == Some(Driver::RawExec), "the host itself, through `raw_exec`"),
            // Nomad's `exec` driver confines files, but not the network.
            (self.driver == Some(Driver::Exec), "the host's network, through `exec`"),
            (backend == BackendKind::Process, "the host itself, through the process backend"),
        ]
        .into_iter()
        .find_map(|(applies, what)| applies.then_some(what))
    }
}

/// Nomad's task driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Driver {
    Docker,
    Exec,
    RawExec,
}

/// Where a workload may run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub architecture: Option<Architecture>,
    pub datacenters: Vec<String>,
    pub node_pool: Option<String>,
    pub class: Option<String>,
    pub constraints: Vec<Constraint>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
}

/// Written as Go does, which is how every backend knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    #[serde(alias = "x86_64", alias = "x64")]
    Amd64,
    #[serde(alias = "aarch64")]
    Arm64,
    Arm,
    Ppc64le,
    Riscv64,
    S390x,
}

/// A Nomad constraint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Constraint {
    pub attribute: String,
    pub operator: Option<String>,
    pub value: Option<String>,
}

/// A Kubernetes toleration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Toleration {
    pub key: Option<String>,
    pub operator: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
}
