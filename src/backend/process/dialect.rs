//! The workload model as commands on the host.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    backend::{Dialect, Unsupported, expect_containers, yaml},
    jobspec::{Format, Template},
    model::{Container, Workload},
};

/// Where GitHub's image has its runner. In the path of a file, it stands for the runner's directory.
pub const IMAGE_HOME: &str = "/home/runner/";

/// A rendered jobspec.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// By the name of the workload's container.
    pub processes: BTreeMap<String, ProcessSpec>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProcessSpec {
    pub command: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Relative to the runner's directory.
    #[serde(default)]
    pub working_dir: PathBuf,
}

impl Spec {
    pub fn parse(jobspec: &str, workload: &Workload) -> Result<Self> {
        let spec: Self = serde_path_to_error::deserialize(yaml::parse(jobspec)?)?;
        expect_containers(spec.processes.keys(), workload)?;
        for (name, process) in &spec.processes {
            ensure!(!process.command.is_empty(), "the `command` of `{name}` is empty");
        }
        Ok(spec)
    }
}

pub struct ProcessDialect;

impl Dialect for ProcessDialect {
    fn template(&self) -> Template {
        Template { text: include_str!("../../../jobspecs/runner.process.yaml.hbs"), format: Format::Yaml }
    }

    fn admit(&self, workload: &Workload) -> Result<(), Unsupported> {
        Unsupported::on_one_host(workload)?;
        let mut seen = BTreeSet::new();
        let mut paths = workload.containers().flat_map(|container| container.files.keys());
        Unsupported::first(
            None,
            [
                ("architecture", workload.placement.architecture.is_some(), "it runs on this host alone"),
                ("sysctls", !workload.sysctls.is_empty(), NO_CONTAINER),
                ("fs_group", workload.fs_group.is_some(), NO_CONTAINER),
                ("gpu_vendor", workload.gpu_vendor.is_some(), SEES_THE_HOST),
                ("files", !paths.all(|path| seen.insert(path)), "two processes have one at the same path"),
            ],
        )?;
        workload.containers().try_for_each(admit_container)
    }

    fn additions(&self, _: &Workload, container: Option<&Container>) -> Value {
        container.map_or(Value::Null, |container| {
            json!({ "words": container.command.iter().chain(&container.args).collect::<Vec<_>>() })
        })
    }

    fn check(&self, jobspec: &str, workload: &Workload) -> Result<()> {
        Spec::parse(jobspec, workload).map(drop)
    }
}

const NO_CONTAINER: &str = "it needs a container";
const SEES_THE_HOST: &str = "a process sees the host's files and devices as they are";

fn admit_container(container: &Container) -> Result<(), Unsupported> {
    const ONE_ACCOUNT: &str = "every process runs as the `user` of [process]";
    Unsupported::first(
        Some(container),
        [
            ("user", container.user.is_some(), ONE_ACCOUNT),
            ("group", container.group.is_some(), ONE_ACCOUNT),
            ("privileged", container.privileged, ONE_ACCOUNT),
            ("pull", container.pull.is_some(), NO_CONTAINER),
            ("registry_auth", container.registry_auth.is_some(), NO_CONTAINER),
            ("read_only_root", container.read_only_root, NO_CONTAINER),
            ("gpus", container.gpus > 0, SEES_THE_HOST),
            ("mounts", !container.mounts.is_empty(), SEES_THE_HOST),
            ("checks", !container.checks.is_empty(), "it runs no health checks"),
            (
                "files",
                container.files.keys().any(|path| !path.starts_with(IMAGE_HOME)),
                "it writes only under /home/runner/, which stands for the runner's own directory",
            ),
        ],
    )
}
