//! Tasks on Docker. Each attempt at each completion is launched as a runner is, under the name
//! `<run>-<index>-<attempt>`. Docker has no scheduler, so `task run` itself retries, and there are no schedules.

mod conductor;
mod logs;
mod record;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use async_trait::async_trait;
use conductor::Conductor;
use futures::future::{join_all, try_join_all};
use record::{Record, mark_end};

use super::{Docker, GRACE_SECONDS, doctor, lock, remove_parts, stop_container};
use crate::{
    backend::{Audience, TaskOrder, Tasks},
    model::{Delivery, Finding, RunState, TaskId, TaskRun, TaskRunId},
};

#[async_trait]
impl Tasks for Docker {
    async fn runs(&self, of: Option<&TaskId>) -> Result<Vec<TaskRun>> {
        let client = &self.client().await?;
        let records = Record::all(client, &self.owner).await?.into_iter();
        let wanted = records.filter(|(id, _)| of.is_none_or(|task| id.task == *task));
        let describe = |(id, record): (TaskRunId, Record)| async move {
            Ok(TaskRun { id, created: record.created(), state: record.state(client).await? })
        };
        try_join_all(wanted.map(describe)).await
    }

    async fn start(
        &self,
        run: &TaskRunId,
        order: &TaskOrder,
        secrets: &[Delivery],
        audience: &dyn Audience,
    ) -> Result<Option<TaskRunId>> {
        let conductor = Conductor::new(self, run, order, secrets).await?;
        for image in conductor.plan(0, 0)?.images {
            let (announce, announced) = tokio::sync::oneshot::channel::<()>();
            let provide = self.images.provide(&conductor.docker, &image, || _ = announce.send(()));
            let tell = async {
                if announced.await.is_ok() {
                    audience.note(format!("pulling {}", image.name)).await;
                }
            };
            tokio::join!(provide, tell).0?;
        }
        Ok(conductor.begin().await?.then(|| run.clone()))
    }

    async fn logs(&self, run: &TaskRunId, follow: bool, audience: &dyn Audience) -> Result<RunState> {
        logs::read(self, run, follow, audience).await
    }

    async fn stop(&self, run: &TaskRunId) -> Result<()> {
        let client = &self.client().await?;
        // First, so that its conductor starts nothing more, in whichever process that is.
        lock(&self.conductors).get(run).inspect(|cancel| cancel.cancel());
        let Some(record) = Record::of(client, &self.owner, run).await? else { return Ok(()) };
        mark_end(client, &self.owner, run, "it was stopped", None).await?;
        // The main containers go first: they may need the others to wind up.
        let (mains, others): (Vec<_>, Vec<_>) = record.pieces.iter().partition(|piece| piece.is_main());
        for pieces in [mains, others] {
            join_all(pieces.iter().map(|piece| stop_container(client, &piece.name, GRACE_SECONDS))).await;
        }
        Ok(())
    }

    /// A container keeps its environment for as long as it keeps its log.
    async fn release(&self, _: &TaskRunId) -> Result<()> {
        Ok(())
    }

    async fn remove(&self, run: &TaskRunId) -> Result<()> {
        let client = &self.client().await?;
        match Record::of(client, &self.owner, run).await? {
            Some(record) => remove_parts(client, &record.parts).await,
            None => Ok(()),
        }
    }

    async fn schedules(&self) -> Result<BTreeMap<TaskId, String>> {
        Ok(BTreeMap::new())
    }

    async fn schedule(&self, _: &TaskOrder, _: &[Delivery]) -> Result<()> {
        bail!("Docker has no scheduler")
    }

    async fn unschedule(&self, _: &TaskId) -> Result<()> {
        Ok(())
    }

    async fn rehearse(&self, orders: &[(TaskOrder, Vec<Delivery>)]) -> Vec<Finding> {
        // A lack of the connection has been reported already.
        let Ok(docker) = self.client().await else { return Vec::new() };
        let plans = orders.iter().map(|(order, secrets)| {
            (order.task.name.to_string(), conductor::plan(&self.owner, order, secrets, 0, 0))
        });
        doctor::examine_plans(&docker, plans.collect()).await
    }
}
