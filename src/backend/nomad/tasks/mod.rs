//! Tasks on Nomad: a batch job for each run by hand, and a periodic job for each schedule. Each has a
//! variable of its own. A periodic job's children carry its identity, and so read its variable.

mod logs;
mod runs;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Nomad, doctor, plumbing, status::Job};
use crate::{
    backend::{Audience, TaskOrder, Tasks},
    model::{Delivery, Finding, Overlap, RunState, TaskId, TaskRun, TaskRunId},
    nomad::Error,
};

/// Takes "there is no such thing" as an answer.
fn optional<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Nomad {
    async fn job(&self, id: &str) -> Result<Option<Job>> {
        Ok(optional(self.client.get(&format!("job/{id}")).await)?)
    }

    /// The job, and the items of its variable.
    pub(super) async fn task_job(
        &self,
        order: &TaskOrder,
        secrets: &[Delivery],
    ) -> Result<(Value, plumbing::Items)> {
        let mut job = self.parse(&order.jobspec).await?;
        let items = plumbing::install_task(&mut job, order, secrets)?;
        Ok((job, items))
    }

    /// Creates the run's variable, unless it exists. Unlike a job's registration, this is atomic.
    async fn claim(&self, run: &TaskRunId, items: &plumbing::Items) -> Result<bool> {
        let create = self.variable(Method::PUT, run.as_str()).query(&[("cas", 0)]);
        match self.client.send(create.json(&json!({ "Items": items }))).await {
            Err(error) if error.status() == Some(StatusCode::CONFLICT) => Ok(false),
            outcome => outcome.map(|()| true).context("cannot write the run's variable"),
        }
    }

    /// Whether a run has to be a child of the task's periodic job, as `prohibit_overlap` sees no other.
    async fn needs_parent(&self, order: &TaskOrder) -> Result<bool> {
        if order.task.rules.overlap == Overlap::Allow {
            return Ok(false);
        }
        let Some(parent) = self.job(&order.task.id.schedule()).await?.filter(Job::is_ticking) else {
            return Ok(false);
        };
        ensure!(
            parent.revision() == order.revision,
            "the schedule of `{}` on Nomad differs from this run, and only that schedule can make a run which \
             it will not overlap\n  fix: give no arguments, and reload the daemon with this config or use the daemon's",
            order.task.name
        );
        Ok(true)
    }

    /// Has the periodic job make a child now. Nothing, if that met with another.
    async fn force(&self, task: &TaskId) -> Result<Option<TaskRunId>> {
        let children = async || -> Result<Vec<TaskRun>> {
            Ok(self.runs(Some(task)).await?.into_iter().filter(|run| run.id.is_scheduled()).collect())
        };
        let before = children().await?;
        if before.iter().any(|child| child.is_live()) {
            return Ok(None);
        }
        let force = self.client.request(Method::POST, &format!("job/{}/periodic/force", task.schedule()));
        let forced: Value = self.client.call(force).await?;
        let path = format!("evaluation/{}", forced["EvalID"].as_str().unwrap_or_default());
        let evaluation: Value = self.client.get(&path).await?;
        let child = evaluation["JobID"].as_str().and_then(|id| self.owner.claim_run(id));
        let child = child.context("Nomad did not say which job it has made")?;

        if before.iter().any(|earlier| earlier.id == child) {
            // A child is named by the second, so Nomad has made none.
            sleep(Duration::from_secs(1)).await;
        } else if children().await?.iter().any(|other| other.id != child && other.is_live()) {
            // The schedule has fired meanwhile.
            self.remove(&child).await?;
        } else {
            return Ok(Some(child));
        }
        Ok(None)
    }

    async fn live_runs(&self, task: &TaskId) -> Result<impl Iterator<Item = TaskRunId>> {
        let runs = self.runs(Some(task)).await?.into_iter();
        Ok(runs.filter(|run| run.is_live()).map(|run| run.id))
    }
}

#[async_trait]
impl Tasks for Nomad {
    async fn runs(&self, of: Option<&TaskId>) -> Result<Vec<TaskRun>> {
        runs::list(self, &of.map_or_else(|| self.owner.task_prefix(), |task| format!("{task}--"))).await
    }

    async fn start(
        &self,
        run: &TaskRunId,
        order: &TaskOrder,
        secrets: &[Delivery],
        _: &dyn Audience,
    ) -> Result<Option<TaskRunId>> {
        let ((job, items), needs_parent) =
            tokio::try_join!(self.task_job(order, secrets), self.needs_parent(order))?;
        if !self.claim(run, &items).await? {
            return Ok(None);
        }
        let started = match needs_parent {
            true => self.force(&run.task).await,
            false => self.register_new(&job).await.map(|is_new| is_new.then(|| run.clone())),
        };
        // Without an answer the job may exist, and must not run without its secrets.
        let is_unknown = |error: &anyhow::Error| error.downcast_ref().and_then(Error::status).is_none();
        if needs_parent || !started.as_ref().map_or_else(is_unknown, Option::is_some) {
            // A variable that stays is listed as a run, and swept.
            let _ = self.release(run).await;
        }
        started
    }

    async fn logs(&self, run: &TaskRunId, follow: bool, audience: &dyn Audience) -> Result<RunState> {
        logs::read(self, run, follow, audience).await
    }

    async fn stop(&self, run: &TaskRunId) -> Result<()> {
        match self.job(run.as_str()).await? {
            Some(job) if job.stop => Ok(()),
            Some(_) => self.deregister(run.as_str(), false).await,
            None => self.release(run).await,
        }
    }

    async fn release(&self, run: &TaskRunId) -> Result<()> {
        // A child has no variable of its own.
        if !run.is_scheduled() {
            self.delete_variable(run.as_str()).await?;
        }
        Ok(())
    }

    async fn remove(&self, run: &TaskRunId) -> Result<()> {
        self.release(run).await?;
        self.deregister(run.as_str(), true).await
    }

    async fn schedules(&self) -> Result<BTreeMap<TaskId, String>> {
        let (variables, jobs) = runs::inventory(self, &self.owner.task_prefix()).await?;
        let revision = |name: &String| {
            let job = jobs.get(name).filter(|job| !job.stop && variables.contains_key(name));
            job.map(Job::revision).unwrap_or_default().to_owned()
        };
        let names = variables.keys().chain(jobs.keys());
        Ok(names.filter_map(|name| Some((self.owner.claim_schedule(name)?, revision(name)))).collect())
    }

    async fn schedule(&self, order: &TaskOrder, secrets: &[Delivery]) -> Result<()> {
        let task = &order.task;
        let (job, items) = self.task_job(order, secrets).await?;
        if task.rules.overlap == Overlap::Forbid
            && job["Periodic"]["Enabled"] == true
            && !self.job(&order.name).await?.is_some_and(|parent| parent.is_ticking())
            && let Some(run) = self.live_runs(&task.id).await?.find(|run| !run.is_scheduled())
        {
            bail!("it waits for the end of {run}, which it would overlap");
        }
        self.write_variable(&order.name, &items).await?;
        Ok(self.client.send(self.client.request(Method::POST, "jobs").json(&json!({ "Job": job }))).await?)
    }

    async fn unschedule(&self, task: &TaskId) -> Result<()> {
        let name = task.schedule();
        self.deregister(&name, true).await?;
        if self.live_runs(task).await?.all(|run| !run.is_scheduled()) {
            self.delete_variable(&name).await?;
        }
        Ok(())
    }

    async fn rehearse(&self, orders: &[(TaskOrder, Vec<Delivery>)]) -> Vec<Finding> {
        doctor::examine_tasks(self, orders).await
    }
}
