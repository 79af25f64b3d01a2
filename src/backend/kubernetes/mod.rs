//! Kubernetes: one Job for each runner, and one immutable Secret that the Job owns.
//!
//! A Secret can name its owner only once the owner exists. So the Job begins suspended, and is
//! resumed when its Secret is there. No pod ever waits for a Secret, and a launch that was cut short
//! shows as a suspended Job, without any right to read Secrets.

mod api;
mod client;
mod delivery;
mod dialect;
pub(super) mod doctor;
mod document;
mod objects;
mod plumbing;
mod status;
mod tasks;
mod watch;

use std::convert::Infallible;

use anyhow::{Context as _, Result, ensure};
pub use api::failure;
use api::{Api, Ignored, Selector};
use async_trait::async_trait;
pub use client::client;
pub use dialect::KubernetesDialect;
use objects::{JOB_NAME_LABEL, Job, Kind, Pod};
pub use plumbing::OWNER_LABEL;
use serde_json::json;

use super::{Backend, Document, Order, Reporter, Tasks, yaml};
use crate::{
    config::{self, Config},
    model::{Delivery, Metadata, Owner, RunnerId},
};

/// A pod that is removed has no job to wind up. The kubelet allows this much in any case.
const REMOVAL_GRACE_SECONDS: u32 = 2;
/// A deadline that has passed is the one way to end a pod and keep it, and so its logs.
const STOPPED_DEADLINE_SECONDS: u64 = 1;
const DELETED_EARLY: &str = "the Job was deleted before it could start";

pub struct Kubernetes {
    owner: Owner,
    namespace: String,
    jobs: Api,
    pods: Api,
    secrets: Api,
    events: Api,
    cron_jobs: Api,
    services: Api,
    reviews: Api,
}

impl Kubernetes {
    /// Works in the client's default namespace.
    pub fn new(client: &kube::Client, config: &Config) -> Self {
        Self {
            owner: config.owner.clone(),
            namespace: client.default_namespace().into(),
            jobs: Api::new(client, "apis/batch/v1", "jobs"),
            pods: Api::new(client, "api/v1", "pods"),
            secrets: Api::new(client, "api/v1", "secrets"),
            events: Api::new(client, "api/v1", "events"),
            cron_jobs: Api::new(client, "apis/batch/v1", "cronjobs"),
            services: Api::new(client, "api/v1", "services"),
            reviews: Api::cluster_wide(client, "apis/authorization.k8s.io/v1", "selfsubjectaccessreviews"),
        }
    }

    fn identity<'a>(&'a self, name: &'a str) -> plumbing::Identity<'a> {
        plumbing::Identity { owner: &self.owner, namespace: &self.namespace, name }
    }

    /// Creates the runner's Job, or finds the one that an earlier attempt made.
    async fn create_job(&self, name: &str, job: &Document) -> Result<Job> {
        match self.jobs.create(job).await? {
            Some(job) => Ok(job),
            None => self.jobs.find(name).await?.context(DELETED_EARLY),
        }
    }

    async fn resume_job(&self, name: &str) -> Result<()> {
        ensure!(self.jobs.patch(name, json!({ "spec": { "suspend": false } })).await?, DELETED_EARLY);
        Ok(())
    }

    async fn remove_job(&self, name: &str) -> Result<()> {
        // The garbage collector would do the first two, but slowly in a burst, and not for orphans.
        self.secrets.delete(name).await?;
        self.pods.delete_all(&pods_of(name), REMOVAL_GRACE_SECONDS).await?;
        self.jobs.delete(name).await
    }
}

fn settings(config: &Config) -> &config::Kubernetes {
    config.kubernetes.as_ref().expect("a backend is used only if it has a table")
}

/// By the label that Kubernetes itself sets: a copy of our Job under another name has all of ours.
fn pods_of(job: &str) -> Selector {
    Selector::Label(format!("{JOB_NAME_LABEL}={job}"))
}

#[async_trait]
impl Backend for Kubernetes {
    async fn prepare(&self, order: &Order) -> Result<Document> {
        self.jobs.warm_up().await;
        yaml::parse(&order.jobspec)
    }

    async fn launch(
        &self,
        order: &Order,
        document: Document,
        metadata: &Metadata,
        secrets: &[Delivery],
    ) -> Result<()> {
        let name = order.runner.as_str();
        let (job, secret) =
            plumbing::install(document, &self.identity(name), &order.workload, metadata.to_map(), secrets)?;
        let job = self.create_job(name, &job).await?;
        if job.spec.suspend {
            self.secrets.create::<Ignored>(&secret.owned_by(Kind::Job, &job.metadata)).await?;
            self.resume_job(name).await?;
        }
        Ok(())
    }

    async fn stop(&self, runner: &RunnerId) -> Result<()> {
        self.secrets.delete(runner.as_str()).await?;
        let mut placed = Vec::new();
        self.pods
            .list(&pods_of(runner.as_str()), |pod: Pod| placed.extend(pod.is_placed().then_some(pod)))
            .await?;
        if placed.is_empty() {
            // There are no logs to keep, and no kubelet to enforce a deadline.
            return self.remove_job(runner.as_str()).await;
        }
        for pod in placed.iter().filter(|pod| pod.lives()) {
            let deadline = json!({ "spec": { "activeDeadlineSeconds": STOPPED_DEADLINE_SECONDS } });
            self.pods.patch(&pod.metadata.name, deadline).await?;
        }
        Ok(())
    }

    async fn remove(&self, runner: &RunnerId) -> Result<()> {
        self.remove_job(runner.as_str()).await
    }

    async fn watch(&self, report: Reporter<'_>) -> Result<Infallible> {
        watch::run(self, report).await
    }

    fn tasks(&self) -> Option<&dyn Tasks> {
        Some(self)
    }
}

#[cfg(test)]
mod tests;
