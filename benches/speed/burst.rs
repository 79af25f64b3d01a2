//! Many jobs at once, until Nomad has accepted a runner for each. No node is eligible, since
//! starting that many processes would measure the machine.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::sleep;

use crate::{
    against_floor,
    floor::Floor,
    rig::{FLOOR, OURS, Rig, Source},
    support::Cluster,
};

const ROUNDS: u32 = 7;
/// The pattern of polls repeats after this. Bursts are spread evenly over it, as so few at random would
/// mostly measure luck.
const POLL_CYCLE: Duration = Duration::from_secs(4);
/// GitHub takes 100 requests at once.
const FLOOR_CONCURRENCY: usize = 100;

pub async fn hundred(source: Source) -> String {
    let cluster = Cluster::private("").await;
    let (mut ours, mut floors) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        // A new GitHub each time, whose limits are whole again.
        let rig = Rig::without_nodes(&cluster).await;
        let dispatcher = rig.start(source).await;
        sleep(POLL_CYCLE * round / ROUNDS).await;
        let begun = jiff::Timestamp::now();
        rig.queue(OURS, "ours", 100);
        ours.push(accepted(&rig, 100, begun).await);
        drop((dispatcher, rig));

        let rig = Rig::without_nodes(&cluster).await;
        let floor = Floor::new(&rig).await;
        sleep(Duration::from_secs(1)).await;
        let begun = jiff::Timestamp::now();
        rig.queue(FLOOR, "floor", 100);
        stream::iter(0..100).for_each_concurrent(FLOOR_CONCURRENCY, |_| floor.launch()).await;
        floors.push(accepted(&rig, 100, begun).await);
    }
    against_floor(ours, floors)
}

/// Here GitHub's limits set the pace.
pub async fn thousand(source: Source) -> String {
    let cluster = Cluster::private("").await;
    let rig = Rig::without_nodes(&cluster).await;
    let _dispatcher = rig.start(source).await;
    let begun = jiff::Timestamp::now();
    rig.queue(OURS, "ours", 1000);
    let took = accepted(&rig, 1000, begun).await.as_secs_f64();
    let (traffic, registered) = (rig.github.traffic(), rig.github.counts().registered);
    let refusals = traffic.limits_tripped();
    format!("{took:.1} s for {registered} registrations, {refusals} requests refused")
}

/// Waits until Nomad has `count` jobs, and returns how long after `begun` it stamped the last.
async fn accepted(rig: &Rig, count: usize, begun: jiff::Timestamp) -> Duration {
    rig.github.wait_until(|state| state.counts().registered >= count).await;
    loop {
        // Seldom, so that asking does not slow what it measures.
        sleep(Duration::from_secs(1)).await;
        let jobs = rig.nomad().api.list("jobs").await;
        if jobs.len() >= count {
            let last = jobs.iter().filter_map(|job| job["SubmitTime"].as_i64()).max().unwrap();
            return Duration::from_nanos((i128::from(last) - begun.as_nanosecond()).try_into().unwrap());
        }
    }
}
