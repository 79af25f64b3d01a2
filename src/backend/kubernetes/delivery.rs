//! Gives each container its environment and files, and the kubelet its registry credentials.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::ExposeSecret;
use serde_json::{Map, json};

use super::{
    OWNER_LABEL,
    document::{PodContainer, PodSpec},
    objects::{Kind, Meta},
    plumbing::Identity,
};
use crate::{
    backend::files_of,
    jobspec::Format,
    model::{
        Container, Delivery, EnvFrom, JIT_CONFIG_VARIABLE, KubernetesItem, Target, Value, Workload,
        short_hash,
    },
};

type Json = serde_json::Value;

/// Where the kubelet looks for registry credentials. Such a Secret may hold other keys as well.
const REGISTRIES_KEY: &str = ".dockerconfigjson";

/// A workload's Secret. Each container is given its own keys, and never the whole.
pub struct Secret {
    name: String,
    owner_hash: String,
    /// In base64.
    data: BTreeMap<String, String>,
}

impl Secret {
    pub fn owned_by(&self, kind: Kind, owner: &Meta) -> Json {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": self.name,
                "labels": { OWNER_LABEL: self.owner_hash },
                "ownerReferences": [owner.reference(kind)],
            },
            "type": if self.data.contains_key(REGISTRIES_KEY) { "kubernetes.io/dockerconfigjson" } else { "Opaque" },
            // A schedule's is made anew under its name, and a kubelet stops watching one that is immutable.
            "immutable": kind == Kind::Job,
            "data": self.data,
        })
    }

    /// The same for two Secrets if a pod that was written for one can read the other.
    pub fn layout(&self) -> String {
        short_hash(&json!(Vec::from_iter(self.data.keys())).to_string())
    }

    /// Keeps `value`, and returns the reference that reads it back.
    fn store(&mut self, key: String, value: &str) -> Value {
        self.data.insert(key.clone(), BASE64_STANDARD.encode(value));
        Value::KubernetesSecret(KubernetesItem { name: self.name.clone(), key })
    }
}

/// Completes the containers of `pod`, of which the one named `runner` is the workload's main one.
pub fn install(
    pod: &mut PodSpec,
    runner: &str,
    identity: &Identity,
    workload: &Workload,
    secrets: &[Delivery],
) -> Result<Secret> {
    let (name, owner_hash) = (identity.name.into(), identity.owner.hash().into());
    let mut secret = Secret { name, owner_hash, data: BTreeMap::new() };
    let mut registries = Map::new();
    for container in workload.containers() {
        let name = if container.is_main() { runner } else { &container.name };
        let mut all = pod.init_containers.iter_mut().chain(&mut pod.containers);
        let target = all
            .find(|found| found.name == name)
            .with_context(|| format!("there is no container named `{name}`"))?;
        let own = || secrets.iter().filter(|delivery| delivery.container == container.name);
        add_environment(target, container, own(), &mut secret)?;
        add_files(target, &mut pod.volumes, container, secrets, &mut secret);

        let password = own().find(|delivery| delivery.target == Target::RegistryPassword);
        if let Some((auth, password)) = container.registry_auth.as_ref().zip(password) {
            let login = json!({ "username": auth.username, "password": password.value.expose_secret() });
            registries.insert(repository(&target.image), login);
        }
    }
    if !registries.is_empty() {
        secret.store(REGISTRIES_KEY.into(), &json!({ "auths": registries }).to_string());
        pod.image_pull_secrets.push(json!({ "name": secret.name }));
    }
    Ok(secret)
}

fn add_environment<'a>(
    target: &mut PodContainer,
    container: &Container,
    secrets: impl Iterator<Item = &'a Delivery>,
    secret: &mut Secret,
) -> Result<()> {
    let mut set: BTreeSet<String> =
        target.env.iter().filter_map(|variable| Some(variable["name"].as_str()?.into())).collect();
    let not_plain = container.env.iter().filter(|(_, value)| value.text().is_none());
    for name in not_plain.map(|(name, _)| name.as_str()).chain([JIT_CONFIG_VARIABLE]) {
        ensure!(
            !set.contains(name),
            "remove `{name}` from container `{}`: the dispatcher sets it",
            target.name
        );
    }
    // Secrets come last, since `$(NAME)` in a value sees the variables before it.
    let mut values: Vec<(&String, Value)> =
        container.env.iter().map(|(name, value)| (name, value.clone())).collect();
    for delivery in secrets {
        if let Target::Env(name) = &delivery.target {
            values.push((
                name,
                secret.store(format!("{}.env.{name}", container.name), delivery.value.expose_secret()),
            ));
        }
    }
    for (name, value) in values {
        let variable = match value {
            _ if set.contains(name) => continue,
            Value::Secret(_) => continue,
            Value::Text(text) => json!({ "name": name, "value": Format::KubernetesYaml.shield(&text) }),
            Value::KubernetesSecret(item) => json!({ "name": name, "valueFrom": { "secretKeyRef": item } }),
            Value::ConfigMap(item) => json!({ "name": name, "valueFrom": { "configMapKeyRef": item } }),
        };
        set.insert(name.clone());
        target.env.push(variable);
    }
    target.env_from.extend(container.env_from.iter().filter_map(|source| match source {
        EnvFrom::KubernetesSecret(name) => Some(json!({ "secretRef": { "name": name } })),
        EnvFrom::ConfigMap(name) => Some(json!({ "configMapRef": { "name": name } })),
        EnvFrom::NomadVariable(_) => None,
    }));
    Ok(())
}

/// Inline files travel in the Secret too, which spares a ConfigMap and the right to make one.
fn add_files(
    target: &mut PodContainer,
    volumes: &mut Vec<Json>,
    container: &Container,
    secrets: &[Delivery],
    secret: &mut Secret,
) {
    let texts: BTreeMap<_, _> = files_of(container, secrets).map(|(path, _, text)| (path, text)).collect();
    for (index, (path, file)) in container.files.iter().enumerate() {
        let name = format!("{}-file-{index}", container.name);
        let key = format!("{}.file.{}", container.name, short_hash(path));
        let stored = texts.get(path.as_str()).map(|text| secret.store(key, text));
        let items = |item: &KubernetesItem| json!([{ "key": item.key, "path": "file", "mode": file.mode }]);
        volumes.push(match stored.as_ref().unwrap_or(&file.content) {
            Value::KubernetesSecret(item) => {
                json!({ "name": name, "secret": { "secretName": item.name, "items": items(item) } })
            }
            Value::ConfigMap(item) => {
                json!({ "name": name, "configMap": { "name": item.name, "items": items(item) } })
            }
            // Only an offline check has a secret that was not read.
            Value::Text(_) | Value::Secret(_) => continue,
        });
        target
            .volume_mounts
            .push(json!({ "name": name, "mountPath": path, "subPath": "file", "readOnly": true }));
    }
}

/// An image's full name without tag or digest, which is what the kubelet looks credentials up by.
pub fn repository(image: &str) -> String {
    let untagged = image.split('@').next().unwrap_or(image);
    let name =
        untagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(untagged, |(name, _)| name);
    let (registry, path) = match name.split_once('/') {
        Some(("index.docker.io", path)) => ("docker.io", path),
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
        _ => ("docker.io", name),
    };
    let library = if registry == "docker.io" && !path.contains('/') { "library/" } else { "" };
    format!("{registry}/{library}{path}")
}
