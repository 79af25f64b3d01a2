//! The connection to Docker, and how our objects are told from all others.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context as _, Result};
use bollard::{
    API_DEFAULT_VERSION, Docker,
    errors::Error,
    models::{ContainerSummary, Volume, VolumeCreateRequest},
    query_parameters::{ListContainersOptions, ListVolumesOptions},
};

use crate::{
    config::DockerHost,
    model::{Metadata, Owner, RunnerId},
};

/// For the head of each reply. A pull's progress and a log come after it, and may take any time.
const TIMEOUT_SECONDS: u64 = 120;

const OWNER: &str = "gha_dispatcher_owner";
const RUNNER: &str = "gha_dispatcher_runner";
/// The object's own name. An image committed from our container passes our labels on to containers
/// that are not ours, and this tells them apart.
const OBJECT: &str = "gha_dispatcher_object";

pub type Labels = HashMap<String, String>;
pub type Filters = HashMap<String, Vec<String>>;

pub async fn connect(host: &DockerHost) -> Result<Docker> {
    let (place, client) = match host {
        DockerHost::Socket(path) => {
            (path, Docker::connect_with_unix(path, TIMEOUT_SECONDS, API_DEFAULT_VERSION))
        }
        DockerHost::Tcp { address, cert_path: None } => {
            (address, Docker::connect_with_http(address, TIMEOUT_SECONDS, API_DEFAULT_VERSION))
        }
        DockerHost::Tcp { address, cert_path: Some(directory) } => {
            // bollard panics without a provider for the whole process.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            let [key, cert, ca] = ["key.pem", "cert.pem", "ca.pem"].map(|name| directory.join(name));
            (
                address,
                Docker::connect_with_ssl(address, &key, &cert, &ca, TIMEOUT_SECONDS, API_DEFAULT_VERSION),
            )
        }
    };
    async { client?.negotiate_version().await }
        .await
        .with_context(|| format!("cannot reach Docker at {place}"))
}

/// Takes "there is no such thing" as an answer.
pub fn optional<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// What marks each container and volume of one runner, or of one attempt of a task's run.
#[derive(Clone)]
pub struct Stamp(Labels);

impl Stamp {
    pub fn new(owner: &Owner, runner: &RunnerId, metadata: &Metadata) -> Self {
        Self::with(owner, runner.as_str(), metadata.to_map())
    }

    /// `name` is that of the main container.
    pub fn with(owner: &Owner, name: &str, labels: impl IntoIterator<Item = (String, String)>) -> Self {
        let marks = [(OWNER.into(), owner.hash().into()), (RUNNER.into(), name.into())];
        Self(labels.into_iter().chain(marks).collect())
    }

    pub fn runner(&self) -> &str {
        &self.0[RUNNER]
    }

    pub fn volume(&self, name: &str) -> VolumeCreateRequest {
        VolumeCreateRequest { name: Some(name.into()), labels: Some(self.labels(name)), ..Default::default() }
    }

    pub fn labels(&self, object: &str) -> Labels {
        self.0.clone().into_iter().chain([(OBJECT.into(), object.into())]).collect()
    }
}

/// What Docker has of one runner or run.
#[derive(Default)]
pub struct Parts {
    pub metadata: Option<Metadata>,
    /// By name. The runner's own container has the runner's.
    pub containers: BTreeMap<String, ContainerSummary>,
    pub volumes: Vec<Volume>,
}

/// For all that is ours, or only that with `label`.
pub fn filters(owner: &Owner, label: Option<String>) -> Filters {
    [("label".into(), [format!("{OWNER}={}", owner.hash())].into_iter().chain(label).collect())].into()
}

pub async fn inventory(
    docker: &Docker,
    owner: &Owner,
    only: Option<&RunnerId>,
) -> Result<BTreeMap<RunnerId, Parts>> {
    let filters = filters(owner, only.map(|runner| format!("{RUNNER}={runner}")));
    gather(docker, filters, |labels| owner.claim(labels.get(RUNNER)?)).await
}

/// The containers and volumes that pass `filters`, by what `claim` makes of their labels.
pub async fn gather<K: Ord>(
    docker: &Docker,
    filters: Filters,
    claim: impl Fn(&Labels) -> Option<K>,
) -> Result<BTreeMap<K, Parts>> {
    let filters = || Some(filters.clone());
    let (containers, volumes) = tokio::try_join!(
        docker.list_containers(Some(ListContainersOptions {
            all: true,
            filters: filters(),
            ..Default::default()
        })),
        docker.list_volumes(Some(ListVolumesOptions { filters: filters() })),
    )
    .context("cannot list Docker's containers and volumes")?;

    let mut all = BTreeMap::new();
    for container in containers {
        let labels = container.labels.clone().unwrap_or_default();
        let mut names = container.names.iter().flatten().map(|name| name.trim_start_matches('/'));
        if let Some(name) = names.find(|name| is_original(&labels, name)).map(String::from)
            && let Some(parts) = parts_of(&mut all, claim(&labels), &labels)
        {
            parts.containers.insert(name, container);
        }
    }
    for volume in volumes.volumes.into_iter().flatten() {
        if is_original(&volume.labels, &volume.name)
            && let Some(parts) = parts_of(&mut all, claim(&volume.labels), &volume.labels)
        {
            parts.volumes.push(volume);
        }
    }
    Ok(all)
}

fn is_original(labels: &Labels, name: &str) -> bool {
    labels.get(OBJECT).is_some_and(|object| object == name)
}

fn parts_of<'a, K: Ord>(
    all: &'a mut BTreeMap<K, Parts>,
    key: Option<K>,
    labels: &Labels,
) -> Option<&'a mut Parts> {
    let first = || Parts { metadata: Metadata::read(|key| labels.get(key)), ..Parts::default() };
    Some(all.entry(key?).or_insert_with(first))
}
