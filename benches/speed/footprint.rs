//! What the dispatcher costs: GitHub's quota when idle, and memory.

use std::time::Duration;

use futures::{StreamExt, stream};
use gha_dispatcher::{
    config::Config,
    model::{Metadata, RegistrationId},
    sim::Resource,
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    floor::Floor,
    rig::{Backend, LABEL, OURS, Rig, Source},
    support::{Cluster, Dispatcher},
};

pub const FLEET: usize = 5000;

pub async fn idle(source: Source) -> String {
    let rig = Rig::new(Backend::Nomad).await;
    let _dispatcher = rig.start(source).await;
    let before = rig.github.traffic();
    sleep(Duration::from_secs(60)).await;
    let after = rig.github.traffic();
    let spent = after.quota_spent(Resource::Core) - before.quota_spent(Resource::Core);
    format!("{} requests in a minute, {spent} of them charged to the quota", after.total - before.total)
}

pub async fn dozen() -> String {
    let rig = Rig::new(Backend::Nomad).await;
    let dispatcher = rig.start(Source::Poll).await;
    rig.queue(OURS, "job", 12);
    rig.github.wait_until(|state| state.counts().succeeded == 12).await;
    sleep(Duration::from_secs(5)).await;
    peak_memory(&dispatcher)
}

pub async fn fleet() -> String {
    let cluster = Cluster::private("").await;
    let rig = Rig::without_nodes(&cluster).await;
    fill(&rig, FLEET).await;
    let dispatcher = rig.start(Source::Poll).await;
    // Long enough for every page of GitHub's, and a second listing of Nomad's.
    sleep(Duration::from_secs(75)).await;
    let added = rig.github.counts().registered - FLEET;
    format!("{} with {FLEET} runners; it launched {added} more", peak_memory(&dispatcher))
}

/// Registering so many would take half an hour, so the dispatcher finds them, as after a restart.
/// Each has a queued job, and waits for a node.
pub async fn fill(rig: &Rig, runners: usize) {
    let setup = rig.setup(Source::Poll, 0);
    let config = Config::load(&setup.config_path(), rig.nomad().env().into_iter().collect()).unwrap();
    let profile = config.pools.fit(&[LABEL].into_iter().collect()).unwrap().profile();
    for _ in 0..runners {
        rig.github.register(OURS, config.owner.new_runner().as_str(), &[LABEL]).unwrap();
    }
    let floor = Floor::new(rig).await;
    let jobs = rig.github.registrations().into_iter().map(|registration| {
        let (dispatcher, profile) = (config.name.clone(), profile.clone());
        let mut job = floor.nomad_job(&registration.name, "");
        job["Meta"] =
            json!(Metadata { dispatcher, profile, registration: RegistrationId(registration.id) }.to_map());
        job
    });
    stream::iter(jobs).for_each_concurrent(32, |job| floor.submit(job)).await;
    rig.queue(OURS, "job", runners);
}

fn peak_memory(dispatcher: &Dispatcher) -> String {
    let status = std::fs::read_to_string(format!("/proc/{}/status", dispatcher.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    format!("{:.1} MiB at its peak", peak.unwrap().parse::<f64>().unwrap() / 1024.0)
}
