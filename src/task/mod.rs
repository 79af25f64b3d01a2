//! Tasks: which runs and schedules to make, stop and remove, on any backend.

mod keeper;
mod run;
mod sweep;

use anyhow::{Context as _, Result};
pub use keeper::{Cleared, Keeper, World};
pub use run::{Launcher, Outcome, stop};

use crate::{
    backend::{Backend, Tasks},
    model::{TaskId, TaskRun},
};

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
