//! A scheduler in memory. As on Nomad, a workload is a secret and a job, made and removed one by one.

use std::{
    collections::BTreeMap,
    future::pending,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use gha_dispatcher::model::{BackendReport, Metadata, Observed, Phase, RunnerId};
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    task::AbortHandle,
    time::{Instant, sleep, sleep_until},
};

use super::{copy::Deployment, fault::Fault, rules::Shape, world::World};

const PLACEMENT: Duration = Duration::from_millis(50);
const PULL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Cluster(Mutex<State>);

#[derive(Default)]
pub struct State {
    pub workloads: BTreeMap<RunnerId, Workload>,
    /// The longest that a workload has been kept, or its secret, after it ended.
    pub slowest_clean_up: Duration,
    /// The next launch goes through, and then times out.
    pub loses_a_launch_reply: bool,
    watches: Vec<UnboundedSender<BackendReport>>,
    stale_listing: Option<Vec<Observed>>,
}

pub struct Workload {
    pub deployment: Deployment,
    pub jit_config: Option<String>,
    pub job: Option<Job>,
}

pub struct Job {
    pub metadata: Metadata,
    /// The truth, which the backend may not know.
    pub phase: Phase,
    pub ended: Option<Instant>,
    is_out_of_touch: bool,
    process: AbortHandle,
}

impl Workload {
    pub fn is_live(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.ended.is_none())
    }

    fn observed(&self, runner: &RunnerId) -> Observed {
        let phase = match &self.job {
            None => Phase::Partial,
            Some(job) if job.is_out_of_touch => Phase::Unreachable,
            Some(job) => job.phase.clone(),
        };
        Observed {
            node: None,
            runner: runner.clone(),
            metadata: self.job.as_ref().map(|job| job.metadata.clone()),
            phase,
        }
    }
}

impl Cluster {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// A listing, and each change after it.
    pub fn watch(&self, world: &World) -> (Vec<Observed>, UnboundedReceiver<BackendReport>) {
        let (mut state, (sender, changes)) = (self.state(), unbounded_channel());
        state.watches.push(sender);
        let stale = state.stale_listing.clone().filter(|_| world.suffers(Fault::BackendStaleListings));
        (stale.unwrap_or_else(|| state.listing()), changes)
    }

    pub fn break_watches(&self) {
        self.state().watches.clear();
    }

    /// Makes every watch start anew before `end`, from today's listing.
    pub async fn freeze_listings(&self, world: &World, end: Instant) {
        let listing = self.state().listing();
        self.state().stale_listing = Some(listing);
        sleep(world.up_to(end - Instant::now())).await;
        self.break_watches();
    }

    pub fn put_secret(&self, runner: &RunnerId, deployment: Deployment, jit_config: String) {
        self.state().workload(runner, deployment).jit_config = Some(jit_config);
    }

    pub fn put_job(&self, world: &Arc<World>, runner: &RunnerId, deployment: Deployment, metadata: Metadata) {
        let process =
            tokio::spawn(live(world.clone(), runner.clone(), Shape::of_ours(&metadata.profile.labels)))
                .abort_handle();
        let phase = Phase::Pending { reason: None };
        let mut state = self.state();
        state.workload(runner, deployment).job =
            Some(Job { metadata, phase, ended: None, is_out_of_touch: false, process });
        state.announce(runner);
    }

    pub fn delete_secret(&self, runner: &RunnerId) {
        let mut state = self.state();
        let Some(workload) = state.workloads.get_mut(runner) else { return };
        workload.jit_config = None;
        if workload.job.is_none() {
            state.workloads.remove(runner);
        }
    }

    pub fn stop_job(&self, runner: &RunnerId) {
        self.state().end(runner, "it was stopped", None);
    }

    pub fn purge_job(&self, runner: &RunnerId) {
        let mut state = self.state();
        let Some(workload) = state.workloads.get_mut(runner) else { return };
        let Some(job) = workload.job.take() else { return };
        job.process.abort();
        if workload.jit_config.is_none() {
            state.workloads.remove(runner);
        }
        state.slowest_clean_up =
            state.slowest_clean_up.max(job.ended.map_or(Duration::ZERO, |at| at.elapsed()));
        state.send(BackendReport::Gone(runner.clone()));
    }

    pub fn kill_one(&self, world: &World) {
        if let Some(runner) = self.victims(world).first() {
            self.state().end(runner, "out of memory", Some(137));
        }
    }

    pub fn purge_one(&self, world: &World) {
        self.victims(world).iter().take(1).for_each(|runner| self.purge_job(runner));
    }

    /// Until `end`, the backend hears nothing of some workloads.
    pub async fn lose_node(&self, world: &World, fault: Fault, end: Instant) {
        let mut victims = self.victims(world);
        victims.truncate(2);
        for runner in &victims {
            self.state().change(runner, |job| job.is_out_of_touch = true);
            if fault == Fault::LostNode {
                self.state().end(runner, "its node was lost", None);
            }
        }
        sleep_until(end).await;
        victims.iter().for_each(|runner| self.state().change(runner, |job| job.is_out_of_touch = false));
    }

    /// The workloads that are on a node, in any order.
    fn victims(&self, world: &World) -> Vec<RunnerId> {
        let is_placed = |job: &Job| matches!(job.phase, Phase::Starting { .. } | Phase::Running);
        let state = self.state();
        let placed =
            state.workloads.iter().filter(|(_, workload)| workload.job.as_ref().is_some_and(is_placed));
        let mut victims: Vec<_> = placed.map(|(runner, _)| runner.clone()).collect();
        world.random(|random| random.shuffle(&mut victims));
        victims
    }
}

impl State {
    fn listing(&self) -> Vec<Observed> {
        self.workloads.iter().map(|(runner, workload)| workload.observed(runner)).collect()
    }

    fn workload(&mut self, runner: &RunnerId, deployment: Deployment) -> &mut Workload {
        self.workloads.entry(runner.clone()).or_insert(Workload { deployment, jit_config: None, job: None })
    }

    fn change(&mut self, runner: &RunnerId, change: impl FnOnce(&mut Job)) {
        if let Some(job) = self.workloads.get_mut(runner).and_then(|workload| workload.job.as_mut()) {
            change(job);
            self.announce(runner);
        }
    }

    fn end(&mut self, runner: &RunnerId, reason: &str, exit_code: Option<i64>) {
        if self.workloads.get(runner).is_some_and(Workload::is_live) {
            self.change(runner, |job| {
                job.process.abort();
                (job.phase, job.ended) = (Phase::ended(reason, exit_code), Some(Instant::now()));
            });
        }
    }

    fn announce(&mut self, runner: &RunnerId) {
        self.send(BackendReport::Changed(self.workloads[runner].observed(runner)));
    }

    fn send(&mut self, report: BackendReport) {
        self.watches.retain(|watch| watch.send(report.clone()).is_ok());
    }
}

/// A workload's life.
async fn live(world: Arc<World>, runner: RunnerId, shape: Shape) {
    let has_no_place =
        || world.suffers(Fault::NoRoom) || (shape != Shape::Big && world.suffers(Fault::NoRoomInOnePool));
    let enter = |phase| world.cluster.state().change(&runner, |job| job.phase = phase);
    sleep(PLACEMENT).await;
    if has_no_place() {
        enter(Phase::Pending { reason: Some("memory is exhausted".into()) });
    }
    while has_no_place() {
        sleep(Duration::from_millis(500)).await;
    }
    enter(Phase::Starting { detail: Some("pulling the image".into()) });
    sleep(PULL).await;
    let jit_config = world.cluster.state().workloads[&runner].jit_config.clone();
    let Some(jit_config) = jit_config.filter(|_| !world.suffers(Fault::NeverStarts)) else {
        return pending().await;
    };
    enter(Phase::Running);
    let code = world.github.runner(&jit_config).await;
    world.cluster.state().end(&runner, &format!("exit code {code}"), Some(code.into()));
}
