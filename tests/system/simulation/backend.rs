//! The [`Backend`] through which one copy of the daemon reaches the cluster.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use gha_dispatcher::{
    backend::{Backend, Document, Order, Reporter},
    model::{BackendReport, Delivery, JIT_CONFIG_VARIABLE, Metadata, Owner, RunnerId, Target},
};
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep, timeout};

use super::{
    fault::Fault,
    link::{Link, hold},
    world::World,
};

const LATENCY: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_DELAY: Duration = Duration::from_secs(15);

pub struct MemoryBackend {
    link: Arc<Link>,
    owner: Owner,
}

impl MemoryBackend {
    pub fn new(link: Arc<Link>, owner: Owner) -> Self {
        Self { link, owner }
    }

    /// One request. Once sent it takes effect, whatever becomes of its sender.
    async fn call(
        &self,
        runner: &RunnerId,
        effect: impl FnOnce(&Arc<World>, &RunnerId) + Send + 'static,
    ) -> Result<()> {
        self.link.pass(true).await;
        let (world, runner) = (self.link.world.clone(), runner.clone());
        self.reach()?;
        let travel = || LATENCY + world.delay(Fault::BackendDelays, LONGEST_DELAY);
        let (there, back, loses_reply) = (travel(), travel(), world.strikes(Fault::BackendLostReplies));
        let exchange = tokio::spawn(async move {
            sleep(there).await;
            effect(&world, &runner);
            sleep(back).await;
        });
        timeout(PATIENCE, exchange).await.context("the backend does not answer")??;
        self.link.pass(true).await;
        ensure!(!loses_reply, "connection reset");
        Ok(())
    }

    fn reach(&self) -> Result<()> {
        ensure!(!self.link.world.suffers(Fault::BackendAway), "connection refused");
        ensure!(!self.link.world.strikes(Fault::BackendErrors), "500: no cluster leader");
        Ok(())
    }

    async fn end(&self, runner: &RunnerId, purge: bool) -> Result<()> {
        let deployment = self.link.deployment;
        self.call(runner, |world, runner| world.cluster.delete_secret(runner)).await?;
        self.call(runner, move |world, runner| {
            world.referee.see_ending(world, deployment, runner);
            if purge { world.cluster.purge_job(runner) } else { world.cluster.stop_job(runner) }
        })
        .await
    }

    /// The real backends tell what is theirs in the same way.
    fn owns(&self, runner: &RunnerId) -> bool {
        self.owner.claim(runner.as_str()).is_some()
    }

    fn concerns_us(&self, report: &BackendReport) -> bool {
        match report {
            BackendReport::Changed(observed) => self.owns(&observed.runner),
            BackendReport::Gone(runner) => self.owns(runner),
            BackendReport::Listing { .. } => true,
        }
    }

    /// After how long each delivery of one event arrives.
    fn deliveries(&self, change: &BackendReport) -> Vec<Duration> {
        let world = &self.link.world;
        let count = match () {
            () if !self.concerns_us(change) || world.strikes(Fault::BackendLostEvents) => 0,
            () if world.strikes(Fault::BackendUnrulyEvents) => 2,
            () => 1,
        };
        (0..count).map(|_| world.delay(Fault::BackendUnrulyEvents, LONGEST_DELAY)).collect()
    }
}

#[async_trait]
impl Backend for MemoryBackend {
    async fn prepare(&self, order: &Order) -> Result<Document> {
        self.reach().map(|()| order.jobspec.as_str().into())
    }

    async fn launch(
        &self,
        order: &Order,
        document: Document,
        metadata: &Metadata,
        secrets: &[Delivery],
    ) -> Result<()> {
        let (deployment, metadata) = (self.link.deployment, metadata.clone());
        self.link.world.referee.see_order(&document, &metadata, secrets);
        let jit = secrets.iter().find(|secret| secret.target == Target::Env(JIT_CONFIG_VARIABLE.into()));
        let jit = jit.context("there is no JIT config")?.value.expose_secret().to_owned();
        self.call(&order.runner, move |world, runner| world.cluster.put_secret(runner, deployment, jit))
            .await?;
        self.call(&order.runner, move |world, runner| {
            world.cluster.put_job(world, runner, deployment, metadata);
            world.referee.see_launch(world);
        })
        .await?;
        if std::mem::take(&mut self.link.world.cluster.state().loses_a_launch_reply) {
            sleep(PATIENCE).await;
            bail!("the backend does not answer");
        }
        Ok(())
    }

    async fn stop(&self, runner: &RunnerId) -> Result<()> {
        self.end(runner, false).await
    }

    async fn remove(&self, runner: &RunnerId) -> Result<()> {
        self.end(runner, true).await
    }

    async fn watch(&self, report: Reporter<'_>) -> Result<Infallible> {
        let (world, begun) = (&self.link.world, Instant::now());
        self.link.pass(false).await;
        self.reach()?;
        let (mut all, mut changes) = world.cluster.watch(world);
        sleep(LATENCY + world.delay(Fault::BackendDelays, LONGEST_DELAY)).await;
        all.retain(|observed| self.owns(&observed.runner));
        report(BackendReport::Listing { begun, all });

        let mut under_way = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(change) = under_way.next() => report(change),
                change = changes.recv() => {
                    let change = change.context("the event stream has broken")?;
                    for delay in self.deliveries(&change) {
                        let change = change.clone();
                        under_way.push(hold(delay).map(move |()| change));
                    }
                }
            }
        }
    }
}
