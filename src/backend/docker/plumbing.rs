//! What every runner's containers need, whoever wrote the jobspec: names, labels, secrets, volumes
//! and one network. The result is a plan, and creates nothing.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use bollard::{
    auth::DockerCredentials,
    models::{ContainerCreateBody, HealthConfig, HostConfig, MountType},
};
use secrecy::ExposeSecret;
use serde_json::json;

use super::{
    dialect::Spec,
    engine::Stamp,
    images::Image,
    status::{SECRETS_LABEL, TEARDOWN_LABEL},
    storage::{Storage, StoredFile},
};
use crate::model::{Container, Delivery, Target, Workload};

pub struct Plan {
    pub stamp: Stamp,
    pub platform: String,
    pub images: Vec<Image>,
    /// The operator's own. Docker would make an empty one of a misspelt name.
    pub existing_volumes: Vec<String>,
    pub storage: Storage,
    /// Volumes are filled through it. If it runs, it holds the network that the others share, which
    /// thus outlasts any sidecar.
    pub base: Option<Part>,
    pub shares_network: bool,
    pub init: Vec<Part>,
    pub sidecars: Vec<Part>,
    pub runner: Part,
}

/// One container.
pub struct Part {
    /// What the config calls it.
    pub title: String,
    pub name: String,
    pub body: ContainerCreateBody,
    pub files: Vec<StoredFile>,
}

impl Part {
    pub fn host_config(&mut self) -> &mut HostConfig {
        self.body.host_config.get_or_insert_default()
    }
}

impl Plan {
    pub fn new(workload: &Workload, mut spec: Spec, stamp: Stamp, secrets: &[Delivery]) -> Result<Self> {
        let id = stamp.runner();
        let architecture = workload.placement.architecture.map(|architecture| json!(architecture));
        let platform =
            architecture.and_then(|name| Some(format!("linux/{}", name.as_str()?))).unwrap_or_default();
        let existing_volumes = existing_volumes(&spec);
        let (mut storage, mut images) = (Storage::new(id, workload.fs_group), Vec::new());

        let mut part = |container: &Container| {
            let title = container.name.clone();
            let name = if container.is_main() { id.to_string() } else { format!("{id}-{title}") };
            let mut body =
                spec.containers.remove(&title).with_context(|| format!("there is no `{title}`"))?;
            let own: Vec<_> = secrets.iter().filter(|delivery| delivery.container == title).collect();
            let image = image(&body, container, &own, &platform);
            if !images.contains(&image) {
                images.push(image);
            }
            body.labels.get_or_insert_default().extend(stamp.labels(&name));
            deliver(&mut body, container, &own);
            let mut part = Part { title, name, body, files: storage.add_files(container, secrets)? };
            part.host_config().mounts.get_or_insert_default().extend(storage.add_space(container)?);
            anyhow::Ok(part)
        };
        let mut init: Vec<_> = workload.init.iter().map(&mut part).collect::<Result<_>>()?;
        let mut sidecars: Vec<_> = workload.sidecars.iter().map(&mut part).collect::<Result<_>>()?;
        let mut runner = part(&workload.main)?;

        let shares_network =
            !sidecars.is_empty() && runner.host_config().network_mode.as_deref() != Some("host");
        let mut base =
            (shares_network || !storage.volumes.is_empty()).then(|| base(&runner, &stamp, &storage));
        if let Some(base) = base.as_mut().filter(|_| shares_network) {
            take_network(base, &mut runner);
            for part in init.iter_mut().chain(&mut sidecars).chain([&mut runner]) {
                part.host_config().network_mode = Some(format!("container:{}", base.name));
            }
        }
        Ok(Self {
            stamp,
            platform,
            images,
            existing_volumes,
            storage,
            base,
            shares_network,
            init,
            sidecars,
            runner,
        })
    }
}

fn existing_volumes(spec: &Spec) -> Vec<String> {
    let mounts =
        spec.containers.values().filter_map(|body| body.host_config.as_ref()?.mounts.as_ref()).flatten();
    mounts
        .filter(|mount| mount.typ == Some(MountType::VOLUME))
        .filter_map(|mount| mount.source.clone())
        .collect()
}

fn image(body: &ContainerCreateBody, container: &Container, secrets: &[&Delivery], platform: &str) -> Image {
    let password = secrets.iter().find(|delivery| delivery.target == Target::RegistryPassword);
    let credentials = container.registry_auth.as_ref().map(|auth| DockerCredentials {
        username: Some(auth.username.clone()),
        password: password.map(|delivery| delivery.value.expose_secret().into()),
        ..Default::default()
    });
    let name = body.image.clone().unwrap_or_default();
    Image { name, pull: container.pull, credentials, platform: platform.into() }
}

/// Gives the container its environment, and the labels that a later daemon needs to explain its end.
fn deliver(body: &mut ContainerCreateBody, container: &Container, secrets: &[&Delivery]) {
    let written = body.env.take().unwrap_or_default();
    let mut env: BTreeMap<&str, &str> = container.plain_env().collect();
    env.extend(written.iter().map(|assignment| assignment.split_once('=').unwrap_or((assignment, ""))));
    let mut places = Vec::new();
    for Delivery { target, value, .. } in secrets {
        match target {
            Target::Env(name) => {
                env.insert(name, value.expose_secret());
                places.push(name);
            }
            Target::File { path, .. } => places.push(path),
            Target::RegistryPassword => {}
        }
    }
    body.env = Some(env.iter().map(|(name, value)| format!("{name}={value}")).collect());
    let tears_down = container.checks.iter().any(|check| check.teardown);
    body.labels.get_or_insert_default().extend([
        (SECRETS_LABEL.into(), json!(places).to_string()),
        (TEARDOWN_LABEL.into(), tears_down.to_string()),
    ]);
}

/// It uses the runner's image, which is here already and has `sleep`, as GitHub's scripts need a shell.
fn base(runner: &Part, stamp: &Stamp, storage: &Storage) -> Part {
    let name = format!("{}_base", runner.name);
    let body = ContainerCreateBody {
        image: runner.body.image.clone(),
        entrypoint: Some(vec!["sleep".into(), i32::MAX.to_string()]),
        user: Some("65534".into()),
        working_dir: Some("/".into()),
        stop_signal: Some("SIGKILL".into()),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        labels: Some(stamp.labels(&name)),
        host_config: Some(HostConfig { mounts: Some(storage.stage()), ..Default::default() }),
        ..Default::default()
    };
    Part { title: "base".into(), name, body, files: Vec::new() }
}

/// Moves the settings that Docker allows only to the container that a network belongs to.
fn take_network(base: &mut Part, runner: &mut Part) {
    base.body.hostname = runner.body.hostname.take();
    base.body.exposed_ports = runner.body.exposed_ports.take();
    base.body.networking_config = runner.body.networking_config.take();
    let (to, from) = (base.host_config(), runner.host_config());
    to.network_mode = from.network_mode.take();
    to.port_bindings = from.port_bindings.take();
    to.publish_all_ports = from.publish_all_ports.take();
    to.links = from.links.take();
    to.extra_hosts = from.extra_hosts.take();
    to.dns = from.dns.take();
    to.dns_options = from.dns_options.take();
    to.dns_search = from.dns_search.take();
}
