//! From the end of a leader until a standby copy launches a runner.

use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::time::{Instant, sleep};

use crate::{
    median,
    rig::{Backend, OURS, Rig, Source},
};

/// A job is queued as the leader gets `signal`, and the clock stops when GitHub registers its runner.
pub async fn measure(backend: Backend, signal: Signal) -> String {
    let rig = Rig::new(backend).await;
    let lock = if backend == Backend::Kubernetes { "kubernetes" } else { "nomad" };
    let start = async |as_what| {
        let copy = rig.setup(Source::Poll, 0).env("GHA_DISPATCHER__STANDBY__LOCK", lock).start();
        copy.logs(&[as_what]).await;
        copy
    };
    let rounds = if signal == Signal::SIGKILL { 3 } else { 9 };
    let (mut leader, mut gaps) = (start("this copy leads").await, Vec::new());
    for round in 1..=rounds {
        let standby = start("standing by").await;
        // A leader ends at any point between two renewals.
        sleep(Duration::from_millis(fastrand::u64(1000..3000))).await;
        let ended = Instant::now();
        leader.signal(signal);
        rig.queue(OURS, "job", 1);
        rig.github.wait_until(|state| state.counts().registered >= round).await;
        gaps.push(ended.elapsed());
        rig.github.wait_until(|state| state.counts().succeeded == round).await;
        standby.logs(&["launching a runner"]).await;
        leader = standby;
    }
    let slowest = gaps.iter().max().expect("there are samples").as_secs_f64();
    format!("{:.2} s (median of {rounds}; slowest {slowest:.2} s)", median(gaps).as_secs_f64())
}
