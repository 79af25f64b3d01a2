//! A backend that never fails, whose runners are only futures and outlive any daemon.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use async_trait::async_trait;
use gha_dispatcher::{
    backend::{Backend, Document, Order, Reporter},
    model::{BackendKind, BackendReport, Delivery, Metadata, Observed, Owner, Phase, RunnerId},
    sim::GitHub,
};
use secrecy::ExposeSecret;
use tokio::{sync::broadcast, task::AbortHandle};

pub struct Workloads {
    github: GitHub,
    all: Mutex<BTreeMap<RunnerId, (Observed, AbortHandle)>>,
    changes: broadcast::Sender<Observed>,
}

impl Workloads {
    pub fn new(github: &GitHub) -> Arc<Self> {
        Arc::new(Self {
            github: github.clone(),
            all: Mutex::default(),
            changes: broadcast::Sender::new(1 << 14),
        })
    }

    /// The backends of one deployment, which sees only its own workloads.
    pub fn backends(self: &Arc<Self>, owner: &Owner) -> BTreeMap<BackendKind, Arc<dyn Backend>> {
        [(BackendKind::Process, Arc::new(Host(self.clone(), owner.clone())) as Arc<dyn Backend>)].into()
    }

    pub fn phases(&self) -> Vec<Phase> {
        self.all.lock().unwrap().values().map(|(workload, _)| workload.phase.clone()).collect()
    }

    fn end(&self, runner: &RunnerId, exit_code: Option<i64>) {
        if let Some((workload, process)) = self.all.lock().unwrap().get_mut(runner) {
            process.abort();
            workload.phase = Phase::ended("it has ended", exit_code);
            let _ = self.changes.send(workload.clone());
        }
    }
}

struct Host(Arc<Workloads>, Owner);

#[async_trait]
impl Backend for Host {
    async fn prepare(&self, order: &Order) -> Result<Document> {
        Ok(order.jobspec.as_str().into())
    }

    async fn launch(
        &self,
        order: &Order,
        _: Document,
        metadata: &Metadata,
        secrets: &[Delivery],
    ) -> Result<()> {
        let life = self.0.github.runner(secrets.last().unwrap().value.expose_secret());
        let (workloads, runner) = (self.0.clone(), order.runner.clone());
        let process = tokio::spawn(async move {
            let exit_code = life.await;
            workloads.end(&runner, Some(exit_code.into()));
        });
        let workload = Observed {
            runner: order.runner.clone(),
            metadata: Some(metadata.clone()),
            phase: Phase::Running,
            node: None,
        };
        self.0.all.lock().unwrap().insert(order.runner.clone(), (workload.clone(), process.abort_handle()));
        let _ = self.0.changes.send(workload);
        Ok(())
    }

    async fn stop(&self, runner: &RunnerId) -> Result<()> {
        self.0.end(runner, None);
        Ok(())
    }

    async fn remove(&self, runner: &RunnerId) -> Result<()> {
        self.0.end(runner, None);
        self.0.all.lock().unwrap().remove(runner);
        Ok(())
    }

    async fn watch(&self, report: Reporter<'_>) -> Result<Infallible> {
        let is_ours = |workload: &Observed| self.1.claim(workload.runner.as_str()).is_some();
        let mut changes = self.0.changes.subscribe();
        let all = self
            .0
            .all
            .lock()
            .unwrap()
            .values()
            .map(|(workload, _)| workload.clone())
            .filter(is_ours)
            .collect();
        report(BackendReport::Listing { begun: tokio::time::Instant::now(), all });
        loop {
            Some(changes.recv().await?)
                .filter(is_ours)
                .into_iter()
                .for_each(|it| report(BackendReport::Changed(it)));
        }
    }
}
