//! Tasks: a run is a Job, and a schedule is a CronJob. Each begins suspended, as a runner's Job does,
//! and owns a Secret of its own name.

mod cursor;
mod follow;
mod plumbing;
mod run;
mod schedule;

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use async_trait::async_trait;
pub use plumbing::Objects;
use plumbing::TASK_LABEL;
use run::{Run, VERDICT_ANNOTATION, Verdict};
use serde_json::json;

use super::{
    Kubernetes, OWNER_LABEL,
    api::{Change, Selector},
    doctor,
    objects::{JOB_NAME_LABEL, Job, Kind, Meta},
    watch::{Feed, News},
};
use crate::{
    backend::{Audience, TaskOrder, Tasks},
    model::{Delivery, Finding, Overlap, RunState, TaskId, TaskRun, TaskRunId},
};

impl Kubernetes {
    fn of_tasks(&self, only: Option<&TaskId>) -> Selector {
        let value = only.map(|task| format!("={task}")).unwrap_or_default();
        Selector::Label(format!("{OWNER_LABEL}={},{TASK_LABEL}{value}", self.owner.hash()))
    }

    async fn list_runs(&self, of: Option<&TaskId>) -> Result<BTreeMap<TaskRunId, Run>> {
        let (mut runs, mut by_uid) = (BTreeMap::<_, Run>::new(), HashMap::new());
        let note = |news: News| {
            let mut claim = |meta: &Meta, job: Option<&String>| {
                let id = self.owner.claim_run(job?)?;
                by_uid.insert(meta.uid.clone(), id.clone());
                Some(id)
            };
            let id = match &news {
                News::Job(Change::Written(job)) => claim(&job.metadata, Some(&job.metadata.name)),
                News::Pod(Change::Written(pod)) => {
                    claim(&pod.metadata, pod.metadata.labels.get(JOB_NAME_LABEL))
                }
                // Not by name: a pod's may cut its Job's short.
                News::Event(Change::Written(event)) => by_uid.get(&event.involved_object.uid).cloned(),
                _ => None,
            };
            if let Some(id) = id {
                runs.entry(id).or_default().apply(news);
            }
        };
        Feed::list(self, self.of_tasks(of), self.of_tasks(of), note).await?;
        Ok(runs)
    }

    /// Makes what a Job or a CronJob owns. What has its name already is left from an earlier one.
    async fn equip(&self, objects: &Objects, kind: Kind, owner: &Meta) -> Result<()> {
        self.secrets.create_anew(&owner.name, &objects.secret.owned_by(kind, owner)).await?;
        if let Some(mut service) = objects.service.clone() {
            service["metadata"]["ownerReferences"] = json!([owner.reference(kind)]);
            self.services.create_anew(&owner.name, &service).await?;
        }
        Ok(())
    }

    /// A deadline that has passed ends a Job for good, and gives its pods their grace period.
    async fn end_run(&self, run: &TaskRunId, verdict: Verdict) -> Result<()> {
        let annotations = json!({ VERDICT_ANNOTATION: json!(verdict).to_string() });
        let patch =
            json!({ "metadata": { "annotations": annotations }, "spec": { "activeDeadlineSeconds": 1 } });
        self.jobs.patch(run.as_str(), patch).await.map(drop)
    }
}

#[async_trait]
impl Tasks for Kubernetes {
    async fn runs(&self, of: Option<&TaskId>) -> Result<Vec<TaskRun>> {
        let runs = self.list_runs(of).await?.into_iter();
        Ok(runs.map(|(id, run)| TaskRun { id, created: run.created(), state: run.state() }).collect())
    }

    async fn start(
        &self,
        run: &TaskRunId,
        order: &TaskOrder,
        secrets: &[Delivery],
        _: &dyn Audience,
    ) -> Result<Option<TaskRunId>> {
        let (name, task) = (run.as_str(), &order.task);
        let mut objects = Objects::new(order, &self.identity(name), secrets)?;
        let is_shared = task.schedule.is_some() && task.rules.overlap != Overlap::Allow;
        let is_enlisted = is_shared && schedule::adopt(self, &task.id, &mut objects.head).await?;
        let Some(Job { metadata: job, .. }) = self.jobs.create(&objects.head).await? else { return Ok(None) };

        let launch = async {
            self.equip(&objects, Kind::Job, &job).await?;
            if is_enlisted && !schedule::enlist(self, &task.id, &job).await? {
                return Ok(None);
            }
            self.resume_job(name).await.map(|()| Some(run.clone()))
        };
        let outcome = launch.await;
        if !matches!(outcome, Ok(Some(_))) {
            // If this fails too, the Job counts as ended after a while.
            let _ = self.remove_job(name).await;
        }
        outcome
    }

    async fn logs(&self, run: &TaskRunId, follow: bool, audience: &dyn Audience) -> Result<RunState> {
        follow::Follower::new(self, run, follow, audience).run().await
    }

    async fn stop(&self, run: &TaskRunId) -> Result<()> {
        match self.jobs.find::<Job>(run.as_str()).await? {
            Some(job) if job.end().is_some() || job.failure().is_some() => Ok(()),
            Some(job) if !job.spec.suspend => {
                self.end_run(run, Verdict { exit_code: None, reason: "it was stopped".into() }).await
            }
            // No deadline runs for a Job that is suspended, or for pods that have lost theirs.
            _ => self.remove(run).await,
        }
    }

    async fn release(&self, run: &TaskRunId) -> Result<()> {
        self.secrets.delete(run.as_str()).await
    }

    async fn remove(&self, run: &TaskRunId) -> Result<()> {
        self.remove_job(run.as_str()).await
    }

    async fn schedules(&self) -> Result<BTreeMap<TaskId, String>> {
        schedule::list(self).await
    }

    async fn schedule(&self, order: &TaskOrder, secrets: &[Delivery]) -> Result<()> {
        schedule::write(self, order, secrets).await
    }

    async fn unschedule(&self, task: &TaskId) -> Result<()> {
        schedule::remove(self, task).await
    }

    async fn rehearse(&self, orders: &[(TaskOrder, Vec<Delivery>)]) -> Vec<Finding> {
        doctor::examine_tasks(self, orders).await
    }
}

#[cfg(test)]
mod tests;
