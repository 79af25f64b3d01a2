//! Nomad: one variable and one plain batch job for each runner.
//!
//! A job's identity can read the variable `nomad/jobs/<its id>`, and no other job's. Dispatched
//! children of a parameterized job share one identity, so they could read each other's secrets.

mod delivery;
mod dialect;
pub(super) mod doctor;
mod lint;
mod listings;
mod nesting;
mod plumbing;
mod relay;
mod status;
mod tasks;
mod usage;
mod watch;

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
pub use dialect::NomadDialect;
use reqwest::Method;
use serde_json::json;

use super::{Backend, Document, Order, Reporter, Tasks};
use crate::{
    config::Config,
    model::{Delivery, Metadata, Owner, RunnerId, Usage},
    nomad::Client,
};

const VARIABLE_PREFIX: &str = "nomad/jobs/";

pub struct Nomad {
    client: Arc<Client>,
    owner: Owner,
    namespace: String,
}

impl Nomad {
    pub fn new(client: Arc<Client>, config: &Config) -> Self {
        Self { client, owner: config.owner.clone(), namespace: config.nomad.namespace.clone() }
    }

    /// A request for the variable of the job `id`.
    fn variable(&self, method: Method, id: &str) -> reqwest::RequestBuilder {
        self.client.request(method, &format!("var/{VARIABLE_PREFIX}{id}"))
    }

    async fn write_variable(&self, id: &str, items: &plumbing::Items) -> Result<()> {
        Ok(self.client.send(self.variable(Method::PUT, id).json(&json!({ "Items": items }))).await?)
    }

    async fn delete_variable(&self, id: &str) -> Result<()> {
        Ok(self.client.send(self.variable(Method::DELETE, id)).await?)
    }

    async fn parse(&self, jobspec: &str) -> Result<Document> {
        let request = self.client.request(Method::POST, "jobs/parse").json(&json!({ "JobHCL": jobspec }));
        self.client.call(request).await.context("Nomad cannot parse the jobspec")
    }

    /// Registers `job`, unless there is one of its ID, and tells which.
    async fn register_new(&self, job: &Document) -> Result<bool> {
        let new_job = json!({ "Job": job, "EnforceIndex": true, "JobModifyIndex": 0 });
        match self.client.send(self.client.request(Method::POST, "jobs").json(&new_job)).await {
            Err(error) if error.to_string().contains("job already exists") => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    async fn deregister(&self, id: &str, purge: bool) -> Result<()> {
        let request = self.client.request(Method::DELETE, &format!("job/{id}")).query(&[("purge", purge)]);
        Ok(self.client.send(request).await?)
    }

    async fn end(&self, runner: &RunnerId, purge: bool) -> Result<()> {
        // The job goes last: while it is listed, an attempt that fails halfway is made again.
        self.delete_variable(runner.as_str()).await?;
        self.deregister(runner.as_str(), purge).await
    }
}

#[async_trait]
impl Backend for Nomad {
    async fn prepare(&self, order: &Order) -> Result<Document> {
        self.parse(&order.jobspec).await
    }

    async fn launch(
        &self,
        order: &Order,
        mut job: Document,
        metadata: &Metadata,
        secrets: &[Delivery],
    ) -> Result<()> {
        let id = order.runner.as_str();
        let items = plumbing::install(&mut job, id, &order.workload, metadata.to_map(), secrets)?;
        // The variable comes first: a task that starts without it has no credential.
        self.write_variable(id, &items).await?;
        self.register_new(&job).await.map(drop)
    }

    async fn stop(&self, runner: &RunnerId) -> Result<()> {
        self.end(runner, false).await
    }

    async fn remove(&self, runner: &RunnerId) -> Result<()> {
        self.end(runner, true).await
    }

    async fn usage(&self, runner: &RunnerId) -> Result<Option<Usage>> {
        usage::read(&self.client, runner).await
    }

    async fn watch(&self, report: Reporter<'_>) -> Result<Infallible> {
        watch::run(&self.client, &self.owner, report).await
    }

    fn tasks(&self) -> Option<&dyn Tasks> {
        Some(self)
    }
}
