//! Nomad: one variable and one plain batch job for each runner.
//!
//! A job's identity can read the variable `nomad/jobs/<its id>`, and no other job's. Dispatched
//! children of a parameterized job share one identity, so they could read each other's secrets.

mod delivery;
mod dialect;
pub(super) mod doctor;
mod lint;
mod nesting;
mod plumbing;
mod status;
mod usage;
mod watch;

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
pub use dialect::NomadDialect;
use reqwest::Method;
use serde_json::json;

use super::{Backend, Document, Order, Reporter};
use crate::{
    config::Config,
    model::{Delivery, Metadata, Owner, RunnerId, Usage},
    nomad::Client,
};

const VARIABLE_PREFIX: &str = "nomad/jobs/";

pub struct Nomad {
    client: Arc<Client>,
    owner: Owner,
}

impl Nomad {
    pub fn new(client: Arc<Client>, config: &Config) -> Self {
        Self { client, owner: config.owner.clone() }
    }

    fn variable(&self, method: Method, runner: &RunnerId) -> reqwest::RequestBuilder {
        self.client.request(method, &format!("var/{VARIABLE_PREFIX}{runner}"))
    }

    async fn end(&self, runner: &RunnerId, purge: bool) -> Result<()> {
        let job = self.client.request(Method::DELETE, &format!("job/{runner}")).query(&[("purge", purge)]);
        // The job goes last: while it is listed, an attempt that fails halfway is made again.
        self.client.send(self.variable(Method::DELETE, runner)).await?;
        Ok(self.client.send(job).await?)
    }
}

#[async_trait]
impl Backend for Nomad {
    async fn prepare(&self, order: &Order) -> Result<Document> {
        let request =
            self.client.request(Method::POST, "jobs/parse").json(&json!({ "JobHCL": order.jobspec }));
        self.client.call(request).await.context("Nomad cannot parse the jobspec")
    }

    async fn launch(
        &self,
        order: &Order,
        mut job: Document,
        metadata: &Metadata,
        secrets: &[Delivery],
    ) -> Result<()> {
        let items = plumbing::install(&mut job, order, metadata, secrets)?;
        // The variable comes first: a task that starts without it has no credential.
        self.client.send(self.variable(Method::PUT, &order.runner).json(&json!({ "Items": items }))).await?;
        let new_job = json!({ "Job": job, "EnforceIndex": true, "JobModifyIndex": 0 });
        match self.client.send(self.client.request(Method::POST, "jobs").json(&new_job)).await {
            Err(error) if error.to_string().contains("job already exists") => Ok(()),
            outcome => Ok(outcome?),
        }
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
}
