//! Tasks: which runs and schedules to make, stop and remove, on any backend.

mod clear;
mod keeper;
mod run;
mod sweep;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context as _, Result};
pub use clear::Cleared;
pub use keeper::Keeper;
pub use run::{Launcher, Outcome, stop};

use crate::{
    backend::{Backend, Blueprints, Tasks},
    config::Config,
    model::{BackendKind, Task, TaskId, TaskRun, TaskRunId},
    secrets::Secrets,
};

/// A config's tasks, and the backends that a daemon has connected.
pub struct Deployment<'a> {
    pub config: &'a Config,
    pub blueprints: &'a Blueprints,
    pub secrets: &'a Secrets,
    pub backends: &'a BTreeMap<BackendKind, Arc<dyn Backend>>,
}

impl Deployment<'_> {
    fn hosts(&self) -> impl Iterator<Item = (BackendKind, &dyn Tasks)> {
        self.backends.iter().filter_map(|(kind, backend)| Some((*kind, backend.tasks()?)))
    }

    fn tasks(&self, kind: BackendKind) -> impl Iterator<Item = &Arc<Task>> {
        self.config.tasks.iter().filter(move |task| task.shape.backend == kind)
    }
}

pub fn tasks_of(backend: &dyn Backend) -> Result<&dyn Tasks> {
    backend.tasks().context("this backend runs no tasks")
}

/// The runs of one task or of all, newest first.
pub async fn runs(backend: &dyn Tasks, of: Option<&TaskId>) -> Result<Vec<TaskRun>> {
    let mut runs = backend.runs(of).await.context("cannot list the runs")?;
    // Some backends count in whole seconds.
    runs.sort_by_key(|run| std::cmp::Reverse((run.created, run.id.number())));
    Ok(runs)
}

pub async fn live_runs(backend: &dyn Tasks, task: &TaskId) -> Result<Vec<TaskRunId>> {
    Ok(runs(backend, Some(task)).await?.into_iter().filter(TaskRun::is_live).map(|run| run.id).collect())
}
