//! Lists our containers whenever Docker's events or our own launches say that something has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    pin::pin,
    time::Duration,
};

use anyhow::{Context as _, Result, bail};
use bollard::{models::EventMessage, query_parameters::EventsOptions};
use futures::{StreamExt, TryStreamExt, future, stream::select};
use tokio::time::{Instant, sleep};

use super::{
    Docker, engine,
    pulse::Pulses,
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
    let follow =
        |filters| client.events(Some(EventsOptions { filters: Some(filters), ..Default::default() }));
    let name = |event: EventMessage| event.actor.and_then(|actor| actor.id).unwrap_or_default();
    let made = [("type", "volume"), ("event", "create")].map(|(key, value)| (key.into(), vec![value.into()]));
    let volumes = follow(made.into()).map_ok(name);
    let volumes = volumes.try_filter(|name| future::ready(name.starts_with(backend.owner.prefix())));
    let mut events = pin!(select(follow(filters).map_ok(name), volumes).ready_chunks(1024));

    let (mut changes, mut endings, mut pause) = (Changes::new(report), BTreeMap::new(), SECOND_LOOK);
    let mut pulses = Pulses::default();
    loop {
        let changed = backend.changed.notified();
        let tended = pulses.living().cloned().collect();
        changes.report(Instant::now(), list(backend, client, &mut endings, &tended).await?);
        pause = tokio::select! {
            batch = events.next() => {
                let Some(batch) = batch else { bail!("Docker closed its stream of events") };
                for name in batch {
                    pulses.note(&backend.owner, &name.context("cannot follow Docker's events")?);
                }
                SECOND_LOOK
            }
            () = changed => SECOND_LOOK,
            () = sleep(pause) => if tended.is_empty() { QUIET_LOOK } else { SECOND_LOOK },
        };
    }
}

/// `endings` spares asking twice how a runner ended. `tended` are the launches that have a pulse.
async fn list(
    backend: &Docker,
    client: &bollard::Docker,
    endings: &mut BTreeMap<RunnerId, Phase>,
    tended: &BTreeSet<RunnerId>,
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
            (Life::Absent, _, None) if tended.contains(&runner) => {
                Phase::Starting { detail: Some("another copy of the dispatcher is starting it".into()) }
            }
            (Life::Absent, _, None) => Phase::Partial,
        };
        if matches!(phase, Phase::Ended { .. }) {
            endings.insert(runner.clone(), phase.clone());
        }
        all.push(Observed { runner, metadata: parts.metadata, phase, node: None });
    }
    Ok(all)
}
