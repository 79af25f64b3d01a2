//! From queued to started, one job at a time.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    against_floor,
    floor::Floor,
    rig::{Backend, FLOOR, OURS, Rig, Source},
};

const ROUNDS: usize = 21;

pub async fn measure(backend: Backend, source: Source) -> String {
    let rig = Rig::new(backend).await;
    let (_dispatcher, floor) = (rig.start(source).await, Floor::new(&rig).await);
    // The last job's clean-up must be over, or it would slow the next one's start.
    let rest = Duration::from_millis(if backend == Backend::Kubernetes { 3500 } else { 800 });
    let (mut our_waits, mut floor_waits) = (Vec::new(), Vec::new());
    // They take turns, so that a busy moment slows both. The first round only warms them up.
    for round in 0..=ROUNDS {
        // Jobs come at any point between two polls.
        sleep(
            rest + if source == Source::Poll {
                Duration::from_millis(fastrand::u64(..2000))
            } else {
                Duration::ZERO
            },
        )
        .await;
        rig.queue(OURS, &format!("ours {round}"), 1);
        our_waits.push(wait(&rig, &format!("ours {round}")).await);

        sleep(rest).await;
        rig.queue(FLOOR, &format!("floor {round}"), 1);
        floor.launch().await;
        floor_waits.push(wait(&rig, &format!("floor {round}")).await);
    }
    sleep(rest).await;
    against_floor(our_waits.split_off(1), floor_waits.split_off(1))
}

/// Returns when the job is over, with how long it was queued.
async fn wait(rig: &Rig, name: &str) -> Duration {
    rig.github.wait_until(|state| state.job_named(name).is_some_and(|job| job.finished_at.is_some())).await;
    let job = rig.github.job(name).unwrap();
    job.started_at.unwrap() - job.queued_at.unwrap()
}
