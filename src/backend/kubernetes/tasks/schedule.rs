//! CronJobs. All the Jobs of one read its Secret, so that changes only while it is suspended.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};
use kube::api::PropagationPolicy;
use serde_json::{Value, json};

use super::{Objects, plumbing::LAYOUT_ANNOTATION};
use crate::{
    backend::{
        TaskOrder,
        kubernetes::{
            Kubernetes, api,
            objects::{CronJob, Job, Kind, Meta},
        },
    },
    model::{Delivery, Overlap, TaskId, TaskRunId},
};

const DELETED: &str = "the CronJob was deleted while it was being written";
/// How often to try while the controller keeps writing a CronJob's status.
const ENLIST_ATTEMPTS: usize = 10;

pub async fn list(cluster: &Kubernetes) -> Result<BTreeMap<TaskId, String>> {
    let mut all = BTreeMap::new();
    let note = |CronJob { metadata: mut meta, .. }| {
        let task = cluster.owner.claim_schedule(&meta.name).filter(|_| meta.deletion_timestamp.is_none());
        all.extend(
            task.map(|task| (task, meta.annotations.remove(TaskOrder::REVISION_KEY).unwrap_or_default())),
        );
    };
    match cluster.cron_jobs.list(&cluster.of_tasks(None), note).await {
        // The Role is optional. Without it we have made none, and making one says what is missing.
        Err(error) if !api::is_forbidden(&error) => Err(error),
        _ => Ok(all),
    }
}

pub async fn write(cluster: &Kubernetes, order: &TaskOrder, secrets: &[Delivery]) -> Result<()> {
    let (name, task, api) = (order.name.as_str(), &order.task, &cluster.cron_jobs);
    let objects = Objects::new(order, &cluster.identity(name), secrets)?;
    let CronJob { metadata, .. } = match api.update(name, &objects.head).await? {
        Some(updated) => updated,
        None => api.create(&objects.head).await?.context("another copy is writing the CronJob")?,
    };
    ensure!(metadata.deletion_timestamp.is_none(), DELETED);

    // A pod that lacks a key waits for ever, unless the next run replaces it.
    if task.rules.overlap != Overlap::Replace {
        let layout = Some(objects.secret.layout());
        let differs = |job: &Job| job.metadata.annotations.get(LAYOUT_ANNOTATION) != layout.as_ref();
        let runs = unfinished(cluster, &task.id).await?;
        if let Some((run, _)) = runs.iter().find(|(run, job)| run.number().is_none() && differs(job)) {
            bail!("the schedule is suspended until {run} has ended, which needs other secrets or files");
        }
    }
    cluster.equip(&objects, Kind::CronJob, &metadata).await?;
    let suspend = task.schedule.as_ref().is_some_and(|schedule| schedule.suspend);
    ensure!(settle(cluster, name, &order.revision, suspend).await?, DELETED);
    Ok(())
}

pub async fn remove(cluster: &Kubernetes, task: &TaskId) -> Result<()> {
    let name = &task.schedule();
    settle(cluster, name, "", true).await?;
    if unfinished(cluster, task).await?.iter().any(|(run, _)| run.number().is_none()) {
        return Ok(());
    }
    cluster.secrets.delete(name).await?;
    cluster.services.delete(name).await?;
    // Its Jobs stay for their logs.
    cluster.cron_jobs.delete_by(name, PropagationPolicy::Orphan).await
}

/// Makes the task's CronJob the owner of `job`, and says whether there is one.
pub async fn adopt(cluster: &Kubernetes, task: &TaskId, job: &mut Value) -> Result<bool> {
    let found = cluster.cron_jobs.find::<CronJob>(&task.schedule()).await?;
    let Some(parent) = found.filter(|found| found.metadata.deletion_timestamp.is_none()) else {
        return Ok(false);
    };
    let mut reference = parent.metadata.reference(Kind::CronJob);
    reference["controller"] = true.into();
    job["metadata"]["ownerReferences"] = json!([reference]);
    Ok(true)
}

/// Adds a Job that it has [adopted](adopt) to a CronJob's `active`, which is all that its concurrency policy
/// looks at. The controller takes it off at its end. Says whether no other run has got in first.
pub async fn enlist(cluster: &Kubernetes, task: &TaskId, job: &Meta) -> Result<bool> {
    let (name, api) = (&task.schedule(), &cluster.cron_jobs);
    let mut entry = job.reference(Kind::Job);
    entry["namespace"] = cluster.namespace.clone().into();
    for _ in 0..ENLIST_ATTEMPTS {
        let Some(CronJob { metadata, mut status }) = api.find(name).await? else { return Ok(true) };
        status.active.push(entry.clone());
        if api.patch_status(name, &metadata.resource_version, json!({ "active": status.active })).await? {
            let others = unfinished(cluster, task).await?;
            return Ok(others.iter().all(|(run, _)| run.number().is_some()));
        }
    }
    bail!("the CronJob {name} keeps changing")
}

/// Whether the CronJob was there.
async fn settle(cluster: &Kubernetes, name: &str, revision: &str, suspend: bool) -> Result<bool> {
    let annotations = json!({ TaskOrder::REVISION_KEY: revision });
    let patch = json!({ "metadata": { "annotations": annotations }, "spec": { "suspend": suspend } });
    cluster.cron_jobs.patch(name, patch).await
}

/// The task's Jobs that may yet start a container.
async fn unfinished(cluster: &Kubernetes, task: &TaskId) -> Result<Vec<(TaskRunId, Job)>> {
    let mut runs = Vec::new();
    let note = |job: Job| {
        let run = cluster.owner.claim_run(&job.metadata.name).filter(|_| job.end().is_none());
        runs.extend(run.map(|run| (run, job)));
    };
    cluster.jobs.list(&cluster.of_tasks(Some(task)), note).await?;
    Ok(runs)
}
