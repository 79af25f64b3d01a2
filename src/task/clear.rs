//! `cleanup`'s part in tasks.

use anyhow::{Context as _, Result};
use serde::Serialize;

use super::Deployment;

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
            for task in schedules.keys() {
                backend
                    .unschedule(task)
                    .await
                    .with_context(|| format!("cannot remove {}", task.schedule()))?;
                cleared.removed.push(task.schedule());
            }
            for run in super::runs(backend, None).await? {
                if !run.is_live() {
                    backend.remove(&run.id).await.with_context(|| format!("cannot remove {}", run.id))?;
                    cleared.removed.push(run.id.to_string());
                } else {
                    cleared.running.push(run.id.to_string());
                }
            }
        }
        Ok(cleared)
    }
}
