//! Lists our containers whenever Docker's events or our own launches say that something has changed.

use std::{collections::BTreeMap, convert::Infallible, pin::pin, time::Duration};

use anyhow::{Context as _, Result, bail};
use bollard::query_parameters::EventsOptions;
use futures::StreamExt;
use tokio::time::{Instant, sleep};

use super::{
    Docker, engine,
    status::{self, Life},
};
use crate::{
    backend::{Reporter, changes::Changes},
    model::{Container, Observed, Phase, RunnerId},
};

/// An event can come before the listing shows its effect, and the first ones before we subscribe.
const SECOND_LOOK: Duration = Duration::from_millis(500);
/// Volumes have no events that can be told by label.
const QUIET_LOOK: Duration = Duration::from_secs(10);

pub async fn run(backend: &Docker, client: &bollard::Docker, report: Reporter<'_>) -> Result<Infallible> {
    let mut filters = engine::filters(&backend.owner, None);
    filters.insert(
        "event".into(),
        ["create", "start", "die", "destroy", "health_status"].map(Into::into).into(),
    );
    let events = client.events(Some(EventsOptions { filters: Some(filters), ..Default::default() }));
    let mut events = pin!(events.ready_chunks(1024));

    let (mut changes, mut endings, mut pause) = (Changes::new(report), BTreeMap::new(), SECOND_LOOK);
    loop {
        let changed = backend.changed.notified();
        changes.report(Instant::now(), list(backend, client, &mut endings).await?);
        pause = tokio::select! {
            batch = events.next() => {
                let Some(batch) = batch else { bail!("Docker closed its stream of events") };
                batch.into_iter().try_for_each(|event| event.map(drop)).context("cannot follow Docker's events")?;
                SECOND_LOOK
            }
            () = changed => SECOND_LOOK,
            () = sleep(pause) => QUIET_LOOK,
        };
    }
}

/// `endings` spares asking twice how a runner ended.
async fn list(
    backend: &Docker,
    client: &bollard::Docker,
    endings: &mut BTreeMap<RunnerId, Phase>,
) -> Result<Vec<Observed>> {
    // Read first, so that a launch which has finished has its container in the inventory.
    let earlier: BTreeMap<_, _> =
        backend.launches().iter().map(|(runner, launch)| (runner.clone(), launch.phase())).collect();
    let mut inventory = engine::inventory(client, &backend.owner, None).await?;
    let mut launching = BTreeMap::new();
    for (runner, launch) in backend.launches().iter() {
        inventory.entry(runner.clone()).or_default().metadata = Some(launch.metadata.clone());
        launching
            .insert(runner.clone(), earlier.get(runner).cloned().unwrap_or(Phase::Starting { detail: None }));
    }

    let mut all = Vec::new();
    for (runner, parts) in inventory {
        let life = parts.containers.get(runner.as_str()).map_or(Life::Absent, status::life);
        let phase = match (life, endings.get(&runner), launching.remove(&runner)) {
            (_, Some(ending), _) => ending.clone(),
            (Life::Running, ..) => Phase::Running,
            (Life::Over, ..) => status::ending(client, runner.as_str(), Container::MAIN).await?,
            (Life::Absent, _, Some(Phase::Running)) => status::removed(Container::MAIN),
            (Life::Absent, _, Some(phase)) => phase,
            (Life::Absent, _, None) => Phase::Partial,
        };
        if matches!(phase, Phase::Ended { .. }) {
            endings.insert(runner.clone(), phase.clone());
        }
        all.push(Observed { runner, metadata: parts.metadata, phase, node: None });
    }
    Ok(all)
}
