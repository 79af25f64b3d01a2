//! `cleanup`'s part in tasks.

use anyhow::{Context as _, Result};
use futures::TryStreamExt;
use serde::Serialize;

use super::Deployment;
use crate::{backend::batch, model::TaskRun};

/// What `cleanup` has done about tasks, by the names of schedules and runs.
#[derive(Default, Serialize)]
pub struct Cleared {
    pub removed: Vec<String>,
    pub running: Vec<String>,
}

impl Cleared {
    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.running.is_empty()
    }
}

impl Deployment<'_> {
    /// Removes every schedule, and every run that has ended.
    pub async fn clear(&self) -> Result<Cleared> {
        let mut cleared = Cleared::default();
        for (kind, backend) in self.hosts() {
            let schedules = match backend.schedules().await {
                // A deployment without tasks need not have the permissions for them.
                Err(_) if self.tasks(kind).next().is_none() => continue,
                schedules => schedules.context("cannot list the schedules")?,
            };
            let unscheduled = schedules.keys().map(|task| removal(task.schedule(), backend.unschedule(task)));
            cleared.removed.extend(batch(unscheduled.collect()).try_collect::<Vec<_>>().await?);
            let (live, ended): (Vec<_>, Vec<_>) =
                super::runs(backend, None).await?.into_iter().partition(TaskRun::is_live);
            let removed = ended.iter().map(|run| removal(run.id.to_string(), backend.remove(&run.id)));
            cleared.removed.extend(batch(removed.collect()).try_collect::<Vec<_>>().await?);
            cleared.running.extend(live.iter().map(|run| run.id.to_string()));
        }
        Ok(cleared)
    }
}

async fn removal(name: String, call: impl Future<Output = Result<()>>) -> Result<String> {
    call.await.with_context(|| format!("cannot remove {name}"))?;
    Ok(name)
}
