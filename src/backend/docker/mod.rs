//! One Docker host: a container for each runner, and more for its init steps and sidecars.

mod dialect;
pub(super) mod doctor;
mod engine;
mod images;
mod launch;
mod plumbing;
mod pulse;
mod status;
mod storage;
mod tasks;
mod usage;
mod watch;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use bollard::query_parameters::{RemoveContainerOptions, RemoveVolumeOptions, StopContainerOptions};
pub use dialect::DockerDialect;
use dialect::Spec;
use engine::{Parts, Stamp, optional};
use futures::future::try_join_all;
use images::Images;
use launch::{Launch, Progress};
use plumbing::Plan;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{Backend, Document, Order, Reporter, Tasks};
use crate::{
    config::{Config, DockerHost},
    model::{Delivery, Metadata, Owner, RunnerId, TaskRunId, Usage},
};

/// How long a runner that is told to stop has to cancel its job, and how long the others have.
const GRACE_SECONDS: i32 = 30;
const SIDECAR_GRACE_SECONDS: i32 = 2;

pub struct Docker {
    host: DockerHost,
    owner: Owner,
    /// Absent until the engine has first answered.
    client: Mutex<Option<bollard::Docker>>,
    images: Arc<Images>,
    /// Each launch of this process, until its runner is removed.
    launches: Mutex<BTreeMap<RunnerId, Progress>>,
    /// The runs that this process conducts, each with what calls it off.
    conductors: Arc<Mutex<BTreeMap<TaskRunId, CancellationToken>>>,
    /// Tells the watch of changes for which Docker has no event.
    changed: Arc<Notify>,
}

impl Docker {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            host: config.docker.as_ref().context("the config has no [docker] table")?.host.clone(),
            owner: config.owner.clone(),
            client: Mutex::default(),
            images: Arc::default(),
            launches: Mutex::default(),
            conductors: Arc::default(),
            changed: Arc::default(),
        })
    }

    async fn client(&self) -> Result<bollard::Docker> {
        let known = lock(&self.client).clone();
        match known {
            Some(client) => Ok(client),
            None => self.reconnect().await,
        }
    }

    /// Agrees on a version afresh, as the engine may have been upgraded.
    async fn reconnect(&self) -> Result<bollard::Docker> {
        let client = engine::connect(&self.host).await?;
        Ok(lock(&self.client).insert(client).clone())
    }

    fn launches(&self) -> MutexGuard<'_, BTreeMap<RunnerId, Progress>> {
        lock(&self.launches)
    }
}

#[async_trait]
impl Backend for Docker {
    async fn prepare(&self, order: &Order) -> Result<Document> {
        Ok(serde_json::to_value(Spec::parse(&order.jobspec, &order.workload)?)?)
    }

    async fn launch(
        &self,
        order: &Order,
        document: Document,
        metadata: &Metadata,
        secrets: &[Delivery],
    ) -> Result<()> {
        let stamp = Stamp::new(&self.owner, &order.runner, metadata);
        let plan = Plan::new(&order.workload, serde_json::from_value(document)?, stamp, secrets)?;
        let launch = Launch::new(self.client().await?, self.images.clone(), self.changed.clone());
        self.launches()
            .entry(order.runner.clone())
            .or_insert_with(|| launch.spawn(plan, metadata.clone(), secrets.into()));
        self.changed.notify_waiters();
        Ok(())
    }

    /// A container keeps its environment for as long as it keeps its log, so both must go.
    async fn stop(&self, runner: &RunnerId) -> Result<()> {
        Backend::remove(self, runner).await
    }

    async fn remove(&self, runner: &RunnerId) -> Result<()> {
        let launch = self.launches().get(runner).cloned();
        if let Some(launch) = launch {
            launch.abandon().await;
        }
        self.launches().remove(runner);

        let client = &self.client().await?;
        let inventory = engine::inventory(client, &self.owner, Some(runner)).await?;
        let mut parts = inventory.into_values().next().unwrap_or_default();
        // The runner goes first: it may need the others to cancel its job.
        if parts.containers.remove(runner.as_str()).is_some() {
            remove_container(client, runner.as_str(), GRACE_SECONDS).await?;
        }
        remove_parts(client, &parts).await?;
        self.changed.notify_waiters();
        Ok(())
    }

    async fn usage(&self, runner: &RunnerId) -> Result<Option<Usage>> {
        usage::read(&self.client().await?, runner).await.map(Some)
    }

    async fn watch(&self, report: Reporter<'_>) -> Result<Infallible> {
        watch::run(self, &self.reconnect().await?, report).await
    }

    fn tasks(&self) -> Option<&dyn Tasks> {
        Some(self)
    }
}

async fn remove_parts(client: &bollard::Docker, parts: &Parts) -> Result<()> {
    try_join_all(parts.containers.keys().map(|name| remove_container(client, name, SIDECAR_GRACE_SECONDS)))
        .await?;
    for name in parts.volumes.iter().map(|volume| &volume.name) {
        optional(client.remove_volume(name, None::<RemoveVolumeOptions>).await)
            .with_context(|| format!("cannot remove the volume {name}"))?;
    }
    Ok(())
}

/// Whoever calls this goes on to remove the container, or to look at it again.
async fn stop_container(client: &bollard::Docker, name: &str, grace_seconds: i32) {
    let _ = client
        .stop_container(name, Some(StopContainerOptions { t: Some(grace_seconds), signal: None }))
        .await;
}

async fn remove_container(client: &bollard::Docker, name: &str, grace_seconds: i32) -> Result<()> {
    stop_container(client, name, grace_seconds).await;
    // `v` takes the volumes that the image declares, too.
    let options = RemoveContainerOptions { force: true, v: true, link: false };
    let removed = optional(client.remove_container(name, Some(options)).await);
    removed.map(drop).with_context(|| format!("cannot remove the container {name}"))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
