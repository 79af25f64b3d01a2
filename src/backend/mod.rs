//! Where workloads run. Each backend has an offline half, its [`Dialect`], and an online half, the
//! [`Backend`] itself. Neither decides anything.

mod batch;
mod blueprints;
mod changes;
pub mod docker;
mod doctor;
pub mod kubernetes;
mod last_words;
pub mod nomad;
pub mod process;
mod tasks;
mod unsupported;
mod yaml;

use std::{collections::BTreeSet, convert::Infallible, sync::Arc};

use anyhow::{Result, bail};
use async_trait::async_trait;
pub use batch::batch;
pub use blueprints::Blueprints;
pub use doctor::{Rehearsal, examine, examine_tasks};
use secrecy::ExposeSecret;
pub use tasks::{Audience, Origin, TaskOrder, Tasks, Vigil};
pub use unsupported::Unsupported;

use crate::{
    config::Config,
    jobspec::Template,
    model::{
        BackendKind, BackendReport, Container, Delivery, Metadata, Observed, RunnerId, Target, Task, Usage,
        Workload,
    },
    secrets::Secrets,
};

/// What a backend can run, and how to write that down. It does no I/O.
pub trait Dialect: Send + Sync {
    fn template(&self) -> Template;

    /// Refuses a workload that the backend cannot run in full.
    fn admit(&self, workload: &Workload) -> Result<(), Unsupported>;

    /// An object of further values for templates: those of `container`, or else of the whole.
    fn additions(&self, workload: &Workload, container: Option<&Container>) -> serde_json::Value;

    /// Finds what mistakes it can in a rendered jobspec, and all that would break our plumbing.
    fn check(&self, jobspec: &str, workload: &Workload) -> Result<()>;

    /// Refuses a task whose rules or schedule the backend cannot keep. Its workload has been admitted.
    fn admit_task(&self, _task: &Task) -> Result<(), Unsupported> {
        Unsupported::first(None, [("tasks", true, "it runs only runners")])
    }

    /// Refuses a task that needs `task run` to stay until its end.
    fn admit_detached(&self, _task: &Task) -> Result<(), Unsupported> {
        Ok(())
    }

    /// As [`check`](Self::check). A task with a schedule is checked as a run and as a schedule.
    fn check_task(&self, order: &TaskOrder) -> Result<()> {
        self.check(&order.jobspec, &order.task.shape.workload)
    }
}

/// One workload to start.
pub struct Order {
    pub runner: RunnerId,
    pub workload: Arc<Workload>,
    /// Rendered.
    pub jobspec: String,
}

/// The path, mode and content of each file that the dispatcher delivers to `container`.
fn files_of<'a>(
    container: &'a Container,
    secrets: &'a [Delivery],
) -> impl Iterator<Item = (&'a str, u32, &'a str)> {
    let plain = container.files.iter();
    let plain = plain.filter_map(|(path, file)| Some((path.as_str(), file.mode, file.content.text()?)));
    plain.chain(secrets.iter().filter_map(|delivery| match &delivery.target {
        Target::File { path, mode } if delivery.container == container.name => {
            Some((path.as_str(), *mode, delivery.value.expose_secret()))
        }
        _ => None,
    }))
}

/// Refuses a jobspec whose containers are not exactly the workload's.
fn expect_containers<'a>(written: impl Iterator<Item = &'a String>, workload: &Workload) -> Result<()> {
    let written: BTreeSet<&String> = written.collect();
    let wanted: BTreeSet<&String> = workload.containers().map(|container| &container.name).collect();
    match (wanted.difference(&written).next(), written.difference(&wanted).next()) {
        (Some(name), _) => bail!("the jobspec has nothing named `{name}`"),
        (_, Some(name)) => bail!("`{name}` would never run: add it to `init` or `sidecars`"),
        _ => Ok(()),
    }
}

/// A jobspec in the form that the backend's API takes, before our plumbing is added.
pub type Document = serde_json::Value;

/// Where a watch sends what it sees.
pub type Reporter<'a> = &'a (dyn Fn(BackendReport) + Send + Sync);

/// Every call has a deadline of its own, touches only what is ours, and is safe to repeat. No error
/// holds a secret.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Parses the jobspec, and creates nothing. This runs while GitHub registers the runner.
    async fn prepare(&self, order: &Order) -> Result<Document>;

    /// Adds the name, metadata and secrets to `document`, and hands it over. The workload runs at
    /// most once. Waiting for room or an image is not part of this call: the watch reports it.
    async fn launch(
        &self,
        order: &Order,
        document: Document,
        metadata: &Metadata,
        secrets: &[Delivery],
    ) -> Result<()>;

    /// Ends a failed workload and deletes its secrets, but keeps its logs where that is possible.
    async fn stop(&self, runner: &RunnerId) -> Result<()>;

    /// Ends a workload and removes every part of it that exists.
    async fn remove(&self, runner: &RunnerId) -> Result<()>;

    /// What the runner's own container is using now. Nothing, if the backend has no figures.
    async fn usage(&self, _runner: &RunnerId) -> Result<Option<Usage>> {
        Ok(None)
    }

    /// Reports a listing of our workloads, and then each change, until something breaks. The caller
    /// drops the watch now and then and begins another, which repairs whatever was missed.
    async fn watch(&self, report: Reporter<'_>) -> Result<Infallible>;

    /// Present if its dialect admits tasks.
    fn tasks(&self) -> Option<&dyn Tasks> {
        None
    }
}

pub fn dialect(kind: BackendKind, config: &Config) -> Arc<dyn Dialect> {
    match kind {
        BackendKind::Nomad => Arc::new(nomad::NomadDialect::new(&config.nomad)),
        BackendKind::Kubernetes => Arc::new(kubernetes::KubernetesDialect::new(config)),
        BackendKind::Docker => Arc::new(docker::DockerDialect::new(config.docker.as_ref())),
        BackendKind::Process => Arc::new(process::ProcessDialect),
    }
}

/// Fails on bad settings, but not on a backend that is away: that shows in the watch.
pub async fn connect(kind: BackendKind, config: &Config, secrets: &Secrets) -> Result<Arc<dyn Backend>> {
    Ok(match kind {
        BackendKind::Nomad => Arc::new(nomad::Nomad::new(secrets.nomad()?.clone(), config)),
        BackendKind::Kubernetes => {
            let client = kubernetes::client(config, secrets).await?;
            Arc::new(kubernetes::Kubernetes::new(&client, config))
        }
        BackendKind::Docker => Arc::new(docker::Docker::new(config)?),
        BackendKind::Process => Arc::new(process::Processes::new(config)?),
    })
}

/// One listing of our workloads.
pub async fn list(backend: &dyn Backend) -> Result<Vec<Observed>> {
    let (sender, mut listings) = tokio::sync::mpsc::unbounded_channel();
    let report = |report| {
        if let BackendReport::Listing { all, .. } = report {
            let _ = sender.send(all);
        }
    };
    tokio::select! {
        Some(all) = listings.recv() => Ok(all),
        // A watch can fail just after it has listed.
        Err(error) = backend.watch(&report) => listings.try_recv().map_err(|_| error),
    }
}
