//! A daemon's part in tasks: its schedules are the config's, their secrets are current, and ended runs go.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use aws_lc_rs::digest::{self, SHA256};
use futures::StreamExt;
use secrecy::ExposeSecret;
use tracing::{debug, info, warn};

use super::{Deployment, sweep::Sweeper};
use crate::{
    backend::{Tasks, batch},
    model::{BackendKind, Delivery, Task, TaskId},
};

/// How soon a changed secret reaches a schedule, and a run that nobody follows loses its secrets.
const INTERVAL: Duration = Duration::from_secs(10);
/// For a config without tasks, on a backend that has none either.
const IDLE_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Keeper {
    /// A hash of the secrets that each schedule was last given. A backend does not show them again.
    delivered: BTreeMap<TaskId, Vec<u8>>,
    sweepers: BTreeMap<BackendKind, Sweeper>,
    /// What has been logged, so that a trouble which lasts is logged once.
    troubles: Vec<String>,
    /// The last pause after a backend without tasks could not be asked.
    back_off: Duration,
}

impl Keeper {
    /// Sets right what it can, and tells when the next round is due.
    pub async fn round(&mut self, deployment: &Deployment<'_>) -> Duration {
        let mut pause = IDLE_INTERVAL;
        let (mut troubles, mut has_work) = (Vec::new(), !deployment.config.tasks.is_empty());
        for (kind, backend) in deployment.hosts() {
            match self.tend(deployment, kind, backend, &mut troubles).await {
                Ok(has_any) => has_work |= has_any,
                // A deployment without tasks need not have the permissions for them.
                Err(error) if deployment.tasks(kind).next().is_none() => {
                    debug!(backend = %kind, cause = format!("{error:#}"), "cannot look for former tasks");
                    self.back_off = (self.back_off * 2).clamp(INTERVAL, IDLE_INTERVAL);
                    pause = self.back_off;
                }
                Err(error) => troubles.push(error.context(format!("on {kind}"))),
            }
        }
        let troubles: Vec<String> = troubles.iter().map(|error| format!("{error:#}")).collect();
        for cause in troubles.iter().filter(|cause| !self.troubles.contains(cause)) {
            warn!(cause, "the tasks are not yet as the config says");
        }
        self.troubles = troubles;
        if has_work { INTERVAL } else { pause }
    }

    /// Tells whether the backend has any schedule or run of ours.
    async fn tend(
        &mut self,
        deployment: &Deployment<'_>,
        kind: BackendKind,
        backend: &dyn Tasks,
        troubles: &mut Vec<anyhow::Error>,
    ) -> Result<bool> {
        let mut present = backend.schedules().await.context("cannot list the schedules")?;
        let keeping = deployment.tasks(kind).filter(|task| task.schedule.is_some()).map(|task| {
            let (revision, mut delivered) = (present.remove(&task.id), self.delivered.remove(&task.id));
            async move {
                let kept = keep_schedule(deployment, backend, task, revision, &mut delivered).await;
                (task, delivered, kept)
            }
        });
        for (task, delivered, kept) in batch(keeping.collect()).collect::<Vec<_>>().await {
            self.delivered.extend(delivered.map(|hash| (task.id.clone(), hash)));
            troubles.extend(kept.with_context(|| format!("cannot schedule `{}`", task.name)).err());
        }
        for (task, revision) in &present {
            match backend.unschedule(task).await {
                Ok(()) if revision.is_empty() => {}
                Ok(()) => info!(schedule = task.schedule(), "removed a schedule"),
                Err(error) => troubles.push(error.context(format!("cannot remove {}", task.schedule()))),
            }
        }
        let runs = super::runs(backend, None).await?;
        let swept = self.sweepers.entry(kind).or_default().sweep(backend, deployment.config, &runs).await;
        troubles.extend(swept.context("cannot clear up after a run").err());
        Ok(!(present.is_empty() && runs.is_empty()))
    }
}

/// `delivered` is the hash of the secrets that the schedule has, if that is known.
async fn keep_schedule(
    deployment: &Deployment<'_>,
    backend: &dyn Tasks,
    task: &Arc<Task>,
    revision: Option<String>,
    delivered: &mut Option<Vec<u8>>,
) -> Result<()> {
    let order = deployment.blueprints.schedule_order(task)?;
    let secrets = deployment.secrets.deliveries(&task.shape.workload).await?;
    let hash = Some(hash_of(&secrets));
    if revision.as_ref() != Some(&order.revision) || *delivered != hash {
        // An attempt that fails may have replaced the secrets all the same.
        *delivered = None;
        backend.schedule(&order, &secrets).await?;
        *delivered = hash;
        info!(task = &*task.name, schedule = order.name, "a schedule is up to date");
    }
    Ok(())
}

fn hash_of(secrets: &[Delivery]) -> Vec<u8> {
    let mut hash = digest::Context::new(&SHA256);
    for Delivery { container, target, value } in secrets {
        hash.update(format!("{:?}", (container, target, value.expose_secret())).as_bytes());
    }
    hash.finish().as_ref().into()
}
