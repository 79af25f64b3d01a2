//! Refusals of what a backend cannot run, and the rules that several backends share.

use crate::model::{Container, EnvFrom, Mount, MountSource, Value, Workload};

/// A workload key that a backend cannot honour.
#[derive(Debug)]
pub struct Unsupported {
    pub key: &'static str,
    /// The container that has the key, unless it is the main one or the key is the whole's.
    pub container: Option<String>,
    /// Why not, or what to do instead.
    pub why: String,
}

impl Unsupported {
    /// Refuses by the first rule that applies. A rule is a key, whether it applies, and why.
    pub fn first<'a>(
        container: Option<&Container>,
        rules: impl IntoIterator<Item = (&'static str, bool, &'a str)>,
    ) -> Result<(), Self> {
        let container =
            container.filter(|container| !container.is_main()).map(|container| container.name.clone());
        match rules.into_iter().find(|(_, applies, _)| *applies) {
            Some((key, _, why)) => Err(Self { key, container, why: why.into() }),
            None => Ok(()),
        }
    }

    /// Refuses what only a cluster's scheduler can honour.
    pub fn on_one_host(workload: &Workload) -> Result<(), Self> {
        const WHY: &str = "it has one host, and so no placement";
        let placement = &workload.placement;
        Self::first(
            None,
            [
                ("driver", workload.driver.is_some(), "only Nomad has task drivers"),
                ("datacenters", !placement.datacenters.is_empty(), WHY),
                ("node_pool", placement.node_pool.is_some(), WHY),
                ("class", placement.class.is_some(), WHY),
                ("constraints", !placement.constraints.is_empty(), WHY),
                ("node_selector", !placement.node_selector.is_empty(), WHY),
                ("tolerations", !placement.tolerations.is_empty(), WHY),
            ],
        )?;
        workload.containers().try_for_each(|container| {
            Self::outside_kubernetes(container)?;
            let in_megahertz = container.cpu().millicores().is_none();
            Self::first(Some(container), [("cpu", in_megahertz, "only Nomad counts in MHz; give cores")])
        })
    }

    /// Refuses references to Secrets and ConfigMaps.
    pub fn outside_kubernetes(container: &Container) -> Result<(), Self> {
        const WHY: &str = "only Kubernetes has Secrets and ConfigMaps";
        let refers = |value: &Value| matches!(value, Value::KubernetesSecret(_) | Value::ConfigMap(_));
        let mounts = |mount: &Mount| {
            matches!(mount.source, MountSource::KubernetesSecret(_) | MountSource::ConfigMap(_))
        };
        Self::first(
            Some(container),
            [
                ("env", container.env.values().any(refers), WHY),
                (
                    "env_from",
                    container.env_from.iter().any(|from| !matches!(from, EnvFrom::NomadVariable(_))),
                    WHY,
                ),
                ("files", container.files.values().any(|file| refers(&file.content)), WHY),
                ("mounts", container.mounts.iter().any(mounts), WHY),
            ],
        )
    }
}
