//! One run by hand, from its start to its end.

use std::{convert::Infallible, future::pending, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use futures::{FutureExt, future::try_join_all};
use tokio::time::{sleep, timeout};

use super::sweep::Sweeper;
use crate::{
    backend::{Audience, Blueprints, Tasks},
    config::Config,
    model::{Ending, Overlap, RunState, Task, TaskRun, TaskRunId},
    secrets::Secrets,
};

/// Each try is lost to another who starts a run of the task at that moment.
const START_TRIES: u32 = 50;
/// For a start that is under way when the run is called off. One that takes longer is pulling an image.
const START_PATIENCE: Duration = Duration::from_secs(5);
/// Twice the time that a container has to wind up.
const STOP_PATIENCE: Duration = Duration::from_secs(60);
const STOP_PAUSE: Duration = Duration::from_millis(250);

pub enum Outcome {
    Ended(Ending),
    TimedOut,
    Interrupted,
}

pub struct Launcher<'a> {
    pub config: &'a Config,
    pub blueprints: &'a Blueprints,
    pub secrets: &'a Secrets,
    pub task: &'a Arc<Task>,
    pub backend: &'a dyn Tasks,
    pub audience: &'a dyn Audience,
}

impl Launcher<'_> {
    /// Starts a run, and leaves it to the backend.
    pub async fn detach(&self) -> Result<TaskRunId> {
        let (run, earlier) = self.start(false).await?;
        self.sweep(&earlier).await;
        Ok(run)
    }

    /// Starts a run, and passes on its output until it has ended. `interrupt` stops it.
    pub async fn attend(&self, interrupt: impl Future<Output = ()>) -> Result<Outcome> {
        let deadline = async {
            match self.task.rules.timeout {
                Some(timeout) => sleep(timeout).await,
                None => pending().await,
            }
        };
        let mut called_off = pin!(async {
            tokio::select! {
                () = deadline => Outcome::TimedOut,
                () = interrupt => Outcome::Interrupted,
            }
        });

        let (mut start, mut cause) = (pin!(self.start(true)), None);
        let (run, earlier) = tokio::select! {
            started = &mut start => started?,
            outcome = &mut called_off => match timeout(START_PATIENCE, start).await {
                Ok(started) => {
                    cause = Some(outcome);
                    started?
                }
                Err(_) => return Ok(outcome),
            },
        };
        let stopping = async {
            if cause.is_none() {
                let outcome = called_off.await;
                // It may have ended in time, with its output still on the way to a slow reader.
                if !is_live(self.backend, &run).await.unwrap_or(true) {
                    return pending().await;
                }
                cause = Some(outcome);
            }
            // Beside the note, which a reader that has stalled would hold up.
            let (outcome, ()) =
                tokio::join!(stop(self.backend, &run), self.audience.note(format!("stopping {run}")));
            outcome?;
            pending::<Result<Infallible>>().await
        };
        let state = tokio::select! {
            state = self.backend.logs(&run, true, self.audience) => state?,
            Err(error) = stopping => return Err(error),
            never = self.sweep(&earlier).then(|()| pending::<Infallible>()) => match never {},
        };

        let cleared = match self.task.rules.keep.is_zero() {
            true => self.backend.remove(&run).await,
            false => self.backend.release(&run).await,
        };
        if let Err(error) = cleared {
            self.audience.note(format!("cannot clear up after {run}: {error:#}")).await;
        }
        let ending = state.ending().context("the backend left the run before its end")?.clone();
        // It may have succeeded just before the stop.
        Ok(cause.filter(|_| !ending.is_success()).unwrap_or(Outcome::Ended(ending)))
    }

    /// Returns the new run, and those before it.
    async fn start(&self, is_attended: bool) -> Result<(TaskRunId, Vec<TaskRun>)> {
        let task = self.task;
        // Whatever can be refused is refused before another run is replaced.
        self.blueprints.run_order(task, &task.id.run(0), is_attended)?;
        let secrets = self.secrets.deliveries(&task.shape.workload).await?;
        for _ in 0..START_TRIES {
            let earlier = super::runs(self.backend, Some(&task.id)).await?;
            let mut live = earlier.iter().filter(|run| run.is_live()).peekable();
            match (task.rules.overlap, live.peek().copied()) {
                (Overlap::Allow, _) | (_, None) => {}
                (Overlap::Forbid, Some(TaskRun { id, state, .. })) => {
                    let name = &task.name;
                    let advice = match state {
                        RunState::Waiting { reason: Some(reason) } => {
                            format!("; it is waiting: {reason}\n  fix: ")
                        }
                        _ => format!("\n  fix: wait for it with `task logs {name} --follow`, or "),
                    };
                    bail!(
                        "the run {id} has not ended, and `overlap` is \"forbid\"{advice}end it with `task stop {name}`"
                    )
                }
                (Overlap::Replace, Some(TaskRun { id: other, .. })) => {
                    self.audience.note(format!("stopping {other}, as `overlap` is \"replace\"")).await;
                    try_join_all(live.map(|run| stop(self.backend, &run.id))).await?;
                    continue;
                }
            }
            let run = task.id.run(earlier.iter().filter_map(|run| run.id.number()).max().unwrap_or(0) + 1);
            let order = self.blueprints.run_order(task, &run, is_attended)?;
            if let Some(run) = self.backend.start(&run, &order, &secrets, self.audience).await? {
                return Ok((run, earlier));
            }
            sleep(Duration::from_millis(fastrand::u64(10..100))).await;
        }
        bail!("others keep starting runs of `{}`, and each name was taken", task.name)
    }

    async fn sweep(&self, earlier: &[TaskRun]) {
        if let Err(error) = Sweeper::default().sweep(self.backend, self.config, earlier).await {
            self.audience.note(format!("cannot clear up after an earlier run: {error:#}")).await;
        }
    }
}

async fn is_live(backend: &dyn Tasks, run: &TaskRunId) -> Result<bool> {
    Ok(super::live_runs(backend, &run.task).await?.contains(run))
}

/// Returns once nothing of `run` is running.
pub async fn stop(backend: &dyn Tasks, run: &TaskRunId) -> Result<()> {
    let mut trouble = anyhow::anyhow!("it has not ended within {STOP_PATIENCE:?}");
    let stopping = async {
        loop {
            match is_live(backend, run).await {
                Ok(false) => break,
                Ok(true) => backend.stop(run).await.unwrap_or_else(|error| trouble = error),
                Err(error) => trouble = error,
            }
            sleep(STOP_PAUSE).await;
        }
    };
    let outcome = timeout(STOP_PATIENCE, stopping).await;
    outcome.map_err(|_| trouble.context(format!("cannot stop {run}, so it may still be running")))
}
