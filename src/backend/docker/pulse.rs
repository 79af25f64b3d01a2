//! Tells another copy of the dispatcher that a slow launch is still being carried out.
//!
//! A launch that pulls or runs init containers looks just like one that a crash cut short, and two
//! copies would remove each other's for ever. So it keeps making an empty volume anew, which is an
//! event that every copy sees.

use std::{collections::BTreeMap, time::Duration};

use bollard::{Docker, query_parameters::RemoveVolumeOptions};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::engine::Stamp;
use crate::model::{Owner, RunnerId};

const MARK: &str = "_pulse_";
/// Most launches are over before their first pulse.
const INTERVAL: Duration = Duration::from_secs(1);
const HOLDS_FOR: Duration = Duration::from_secs(3);

/// A pulse that fails is only missed, and one that stays goes with the runner's other volumes.
pub async fn send(docker: &Docker, stamp: &Stamp, until: &CancellationToken) {
    let remove = async |name: Option<String>| {
        if let Some(name) = name {
            let _ = docker.remove_volume(&name, None::<RemoveVolumeOptions>).await;
        }
    };
    let (mut last, mut count) = (None, 0);
    while until.run_until_cancelled(sleep(INTERVAL)).await.is_some() {
        count += 1;
        let name = format!("{}{MARK}{count}", stamp.runner());
        let _ = docker.create_volume(stamp.volume(&name)).await;
        remove(last.replace(name)).await;
    }
    remove(last).await;
}

/// When each launch last showed life.
#[derive(Default)]
pub struct Pulses(BTreeMap<RunnerId, Instant>);

impl Pulses {
    /// Notes an event of the object `name`, if that is a pulse.
    pub fn note(&mut self, owner: &Owner, name: &str) {
        let runner = name.split_once(MARK).and_then(|(runner, _)| owner.claim(runner));
        self.0.extend(runner.map(|runner| (runner, Instant::now())));
    }

    pub fn living(&mut self) -> impl Iterator<Item = &RunnerId> {
        self.0.retain(|_, last| last.elapsed() < HOLDS_FOR);
        self.0.keys()
    }
}
