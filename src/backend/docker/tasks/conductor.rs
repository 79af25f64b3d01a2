//! Does for a run what a cluster's scheduler would: it starts each completion, retries it, and ends its sidecars.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context as _, Result};
use bollard::{errors::Error, models::HostConfigLogConfig};
use futures::{FutureExt, StreamExt, future::join_all};
use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    super::{
        Docker, GRACE_SECONDS, SIDECAR_GRACE_SECONDS, dialect::Spec, images::Images, launch::Launch, lock,
        plumbing::Plan, remove_parts, stop_container,
    },
    record::{self, Record, attempt_name, mark_end},
};
use crate::{
    backend::{TaskOrder, last_words},
    model::{Delivery, Ending, Owner, Phase, Retry, Task, TaskRunId},
};

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Why a completion has failed, and with which exit code.
type Failure = (String, Option<i64>);

pub struct Conductor {
    pub docker: bollard::Docker,
    owner: Owner,
    images: Arc<Images>,
    changed: Arc<Notify>,
    conductors: Arc<Mutex<BTreeMap<TaskRunId, CancellationToken>>>,
    run: TaskRunId,
    order: TaskOrder,
    secrets: Vec<Delivery>,
    /// Cancelled once a container exists. Docker refuses a second of its name, so the run is ours.
    claimed: CancellationToken,
    cancel: CancellationToken,
}

pub fn plan(
    owner: &Owner,
    order: &TaskOrder,
    secrets: &[Delivery],
    index: u32,
    attempt: u32,
) -> Result<Plan> {
    let workload = &order.task.shape.workload;
    let mut spec = Spec::parse(&order.jobspec, workload)?;
    for body in spec.containers.values_mut() {
        body.env.get_or_insert_default().push(format!("{}={index}", Task::INDEX_VARIABLE));
        // A terminal would merge the streams.
        body.tty = Some(false);
        // The host's own driver may rotate output away, or change what is not UTF-8.
        body.host_config.get_or_insert_default().log_config.get_or_insert_with(|| HostConfigLogConfig {
            typ: Some("local".into()),
            config: Some([("max-size".into(), "1t".into())].into()),
        });
    }
    let stamp = record::stamp(owner, order, &attempt_name(&order.name, index, attempt));
    Plan::new(workload, spec, stamp, secrets)
}

impl Conductor {
    pub async fn new(
        backend: &Docker,
        run: &TaskRunId,
        order: &TaskOrder,
        secrets: &[Delivery],
    ) -> Result<Self> {
        Ok(Self {
            docker: backend.client().await?,
            owner: backend.owner.clone(),
            images: backend.images.clone(),
            changed: backend.changed.clone(),
            conductors: backend.conductors.clone(),
            run: run.clone(),
            order: order.clone(),
            secrets: secrets.into(),
            claimed: CancellationToken::new(),
            cancel: CancellationToken::new(),
        })
    }

    pub fn plan(&self, index: u32, attempt: u32) -> Result<Plan> {
        plan(&self.owner, &self.order, &self.secrets, index, attempt)
    }

    /// Tells whether the run is ours: as soon as that is known, or if nobody attends it, once it has started.
    pub async fn begin(self) -> Result<bool> {
        let (claimed, is_attended) = (self.claimed.clone(), self.order.is_attended);
        lock(&self.conductors).insert(self.run.clone(), self.cancel.clone());
        let work = tokio::spawn(async move {
            let outcome = self.conduct().await;
            lock(&self.conductors).remove(&self.run);
            self.changed.notify_waiters();
            outcome
        });
        tokio::select! {
            outcome = work => outcome?,
            () = claimed.cancelled(), if is_attended => Ok(true),
        }
    }

    async fn conduct(&self) -> Result<bool> {
        let first_is_over = CancellationToken::new();
        let first = self.complete(0).inspect(|_| first_is_over.cancel());
        let others = async {
            first_is_over.run_until_cancelled(self.claimed.cancelled()).await;
            let indexes = (1..self.order.task.rules.completions).filter(|_| self.claimed.is_cancelled());
            join_all(indexes.map(|index| self.complete(index))).await
        };
        let (first, others) = tokio::join!(first, others);
        let explain = |error| last_words::of_error(&error, &self.secrets);
        match first {
            Err(error) if !self.claimed.is_cancelled() => {
                if let Some(Error::DockerResponseServerError { status_code: 409, .. }) = error.downcast_ref()
                {
                    return Ok(false);
                }
                if let Some(record) = self.record().await?.filter(|record| record.pieces.is_empty()) {
                    remove_parts(&self.docker, &record.parts).await?;
                }
                anyhow::bail!(explain(error))
            }
            first => {
                let mut outcomes = (0..).zip([first].into_iter().chain(others));
                let failure = outcomes.find_map(|(index, outcome)| {
                    let (reason, exit_code) = outcome.unwrap_or_else(|error| Some((explain(error), None)))?;
                    let ending = Ending { ended: jiff::Timestamp::now(), exit_code, reason };
                    Some(ending.of_completion(index, self.order.task.rules.completions as usize))
                });
                if let Some(Ending { reason, exit_code, .. }) = failure {
                    mark_end(&self.docker, &self.owner, &self.run, &reason, exit_code).await?;
                    anyhow::ensure!(self.order.is_attended, reason);
                }
                Ok(true)
            }
        }
    }

    async fn complete(&self, index: u32) -> Result<Option<Failure>> {
        let outcome = self.try_until_done(index).await;
        self.end_sidecars(index).await?;
        outcome
    }

    async fn try_until_done(&self, index: u32) -> Result<Option<Failure>> {
        let rules = &self.order.task.rules;
        let (mut main, mut failure) = (None::<String>, None);
        for attempt in 0..=rules.retries {
            if attempt > 0 {
                self.cancel.run_until_cancelled(sleep(RETRY_DELAY)).await;
                if self.is_stopped().await? {
                    break;
                }
            }
            let name = match main.take().filter(|_| rules.retry == Retry::InPlace) {
                Some(name) => self.docker.start_container(&name, None).await.map(|_| name)?,
                None => {
                    if attempt > 0 {
                        self.end_sidecars(index).await?;
                    }
                    if let Phase::Ended { reason, exit_code, .. } = self.launch(index, attempt).await? {
                        failure = Some((reason, exit_code));
                        continue;
                    }
                    attempt_name(self.run.as_str(), index, attempt)
                }
            };
            failure = if self.order.is_attended { self.wait_for(main.insert(name)).await? } else { None };
            if failure.is_none() {
                break;
            }
        }
        Ok(failure)
    }

    async fn launch(&self, index: u32, attempt: u32) -> Result<Phase> {
        let mut plan = self.plan(index, attempt)?;
        // The start has provided them.
        plan.images.clear();
        let mut launch = Launch::new(self.docker.clone(), self.images.clone(), self.changed.clone());
        (launch.cancel, launch.has_created) = (self.cancel.clone(), self.claimed.clone());
        launch.run(plan).await
    }

    async fn wait_for(&self, main: &str) -> Result<Option<Failure>> {
        const REMOVED: &str = "it was removed from the host";
        loop {
            let Ok(record) = self.record().await else {
                // Docker may be restarting, with the container still running.
                sleep(RETRY_DELAY).await;
                continue;
            };
            let record = record.context(REMOVED)?;
            let piece = record.pieces.iter().find(|piece| piece.name == main).context(REMOVED)?;
            if !piece.is_running {
                let ending = piece.ending(&self.docker).await?.context(REMOVED)?;
                return Ok((!ending.is_success()).then_some((ending.reason, ending.exit_code)));
            } else if record.marked_end().is_some() {
                // The stop came just before it started.
                stop_container(&self.docker, main, GRACE_SECONDS).await;
            }
            let exit = pin!(self.docker.wait_container(main, None)).next().await;
            if !matches!(exit, Some(Ok(_) | Err(Error::DockerContainerWaitError { .. }))) {
                sleep(RETRY_DELAY).await;
            }
        }
    }

    async fn end_sidecars(&self, index: u32) -> Result<()> {
        if !self.order.task.shape.workload.sidecars.is_empty() && self.claimed.is_cancelled() {
            let pieces = self.record().await?.map(|record| record.pieces).unwrap_or_default();
            let own = pieces.iter().filter(|piece| piece.index == index && piece.is_running);
            join_all(own.map(|piece| stop_container(&self.docker, &piece.name, SIDECAR_GRACE_SECONDS))).await;
        }
        Ok(())
    }

    async fn is_stopped(&self) -> Result<bool> {
        Ok(self.cancel.is_cancelled()
            || self.record().await?.is_none_or(|record| record.marked_end().is_some()))
    }

    async fn record(&self) -> Result<Option<Record>> {
        Record::of(&self.docker, &self.owner, &self.run).await
    }
}
