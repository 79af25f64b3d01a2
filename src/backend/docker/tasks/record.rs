//! What Docker has of a run, and the state that this amounts to.
//!
//! Success can be read from the containers. A run that has ended otherwise gets an empty volume whose labels
//! say how, since a container that has failed may yet be retried.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use bollard::{Docker, models::ContainerSummaryStateEnum as State};
use futures::future::try_join_all;
use jiff::Timestamp;

use super::super::{
    engine::{self, Labels, Parts, Stamp, optional},
    status,
};
use crate::{
    backend::TaskOrder,
    model::{Container, Ending, Owner, RunState, Task, TaskRunId},
};

const RUN: &str = "gha_dispatcher_run";
const NEEDS_CONDUCTOR: &str = "gha_dispatcher_needs_conductor";
const REASON: &str = "gha_dispatcher_reason";
const EXIT_CODE: &str = "gha_dispatcher_exit_code";
const ENDED: &str = "gha_dispatcher_ended";

pub const UP_TO_CONDUCTOR: &str = "the next step is up to its `task run`, if that still runs";

/// Whether a run has more to be done after its containers have started.
fn needs_conductor(task: &Task) -> bool {
    task.rules.retries > 0 || !task.shape.workload.sidecars.is_empty()
}

/// Of the main container, and the beginning of those of the others.
pub fn attempt_name(run: &str, index: u32, attempt: u32) -> String {
    format!("{run}-{index}-{attempt}")
}

pub fn stamp(owner: &Owner, order: &TaskOrder, name: &str) -> Stamp {
    let own = [(RUN, order.name.clone()), (NEEDS_CONDUCTOR, needs_conductor(&order.task).to_string())];
    Stamp::with(owner, name, order.metadata().into_iter().chain(own.map(|(key, value)| (key.into(), value))))
}

/// The first mark holds: Docker leaves a volume that exists as it is.
pub async fn mark_end(
    docker: &Docker,
    owner: &Owner,
    run: &TaskRunId,
    reason: &str,
    exit_code: Option<i64>,
) -> Result<()> {
    let code = exit_code.map(|code| code.to_string()).unwrap_or_default();
    let labels = [
        (RUN, run.to_string()),
        (REASON, reason.into()),
        (EXIT_CODE, code),
        (ENDED, Timestamp::now().to_string()),
    ];
    let stamp = Stamp::with(owner, run.as_str(), labels.map(|(key, value)| (key.into(), value)));
    docker.create_volume(stamp.volume(&format!("{run}_end"))).await.map(drop).context("cannot note its end")
}

pub struct Record {
    pub parts: Parts,
    /// By completion and attempt, and each main container after the others.
    pub pieces: Vec<Piece>,
}

/// One container.
pub struct Piece {
    pub name: String,
    pub index: u32,
    pub attempt: u32,
    /// What the config calls it. Absent for a base container.
    pub title: Option<String>,
    pub has_started: bool,
    pub is_running: bool,
}

impl Piece {
    pub fn is_main(&self) -> bool {
        self.title.as_deref() == Some(Container::MAIN)
    }

    fn read(run: &TaskRunId, name: &str, state: Option<State>) -> Option<Self> {
        let rest = name.strip_prefix(run.as_str())?.strip_prefix('-')?;
        let (rest, is_base) = rest.strip_suffix("_base").map_or((rest, false), |rest| (rest, true));
        let mut words = rest.splitn(3, '-');
        Some(Self {
            name: name.into(),
            index: words.next()?.parse().ok()?,
            attempt: words.next()?.parse().ok()?,
            title: (!is_base).then(|| words.next().unwrap_or(Container::MAIN).into()),
            has_started: state != Some(State::CREATED),
            is_running: matches!(state, Some(State::RUNNING | State::PAUSED | State::RESTARTING)),
        })
    }

    /// How it has ended, if it is still there.
    pub async fn ending(&self, docker: &Docker) -> Result<Option<Ending>> {
        let container = optional(docker.inspect_container(&self.name, None).await)?;
        let Some(state) = container.and_then(|container| container.state) else { return Ok(None) };
        let ended = state.finished_at.as_ref().and_then(|time| time.parse().ok()).unwrap_or_default();
        let title = self.title.as_deref().filter(|_| !self.is_main());
        let subject = title.map_or("it".into(), |title| format!("`{title}`"));
        let reason = format!("{subject} {}", status::manner(state.exit_code.unwrap_or_default(), &state));
        Ok(Some(Ending { ended, exit_code: state.exit_code, reason }))
    }
}

impl Record {
    pub async fn all(docker: &Docker, owner: &Owner) -> Result<BTreeMap<TaskRunId, Self>> {
        Self::list(docker, owner, RUN.into()).await
    }

    pub async fn of(docker: &Docker, owner: &Owner, run: &TaskRunId) -> Result<Option<Self>> {
        Ok(Self::list(docker, owner, format!("{RUN}={run}")).await?.remove(run))
    }

    async fn list(docker: &Docker, owner: &Owner, label: String) -> Result<BTreeMap<TaskRunId, Self>> {
        let claim = |labels: &Labels| owner.claim_run(labels.get(RUN)?);
        let all = engine::gather(docker, engine::filters(owner, Some(label)), claim).await?;
        let record = |(run, parts): (TaskRunId, Parts)| {
            let containers = parts.containers.iter();
            let mut pieces: Vec<_> =
                containers.filter_map(|(name, container)| Piece::read(&run, name, container.state)).collect();
            let created = |piece: &Piece| parts.containers[&piece.name].created;
            pieces.sort_by_key(|piece| (piece.index, piece.attempt, piece.is_main(), created(piece)));
            (run, Self { parts, pieces })
        };
        Ok(all.into_iter().map(record).collect())
    }

    pub fn created(&self) -> Timestamp {
        let containers = self.parts.containers.values();
        let containers = containers.filter_map(|container| Timestamp::from_second(container.created?).ok());
        let volumes = self.parts.volumes.iter().filter_map(|volume| volume.created_at.as_ref()?.parse().ok());
        containers.chain(volumes).min().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        let containers = self.parts.containers.values().filter_map(|container| container.labels.as_ref());
        let volumes = self.parts.volumes.iter().map(|volume| &volume.labels);
        containers.chain(volumes).find_map(|labels| labels.get(key)).map(String::as_str)
    }

    pub fn completions(&self) -> usize {
        self.label(TaskOrder::COMPLETIONS_KEY).and_then(|count| count.parse().ok()).unwrap_or(1)
    }

    pub fn marked_end(&self) -> Option<Ending> {
        Some(Ending {
            ended: self.label(ENDED)?.parse().ok()?,
            exit_code: self.label(EXIT_CODE)?.parse().ok(),
            reason: self.label(REASON)?.into(),
        })
    }

    pub async fn state(&self, docker: &Docker) -> Result<RunState> {
        let running = || self.pieces.iter().filter(|piece| piece.is_running);
        if running().any(Piece::is_main) {
            return Ok(RunState::Running);
        } else if let Some(title) = running().find_map(|piece| piece.title.as_ref()) {
            return Ok(RunState::Waiting { reason: Some(format!("`{title}` is running")) });
        } else if let Some(ending) = self.marked_end() {
            return Ok(RunState::Ended(ending));
        }

        // The last container of each completion that has started: its main one, or else an init container.
        let started = self.pieces.iter().filter(|piece| piece.has_started && piece.title.is_some());
        let last: BTreeMap<u32, &Piece> = started.map(|piece| (piece.index, piece)).collect();
        let endings = try_join_all(last.values().map(|piece| piece.ending(docker))).await?;
        let numbered =
            |(index, ending): (&u32, Option<Ending>)| Some(ending?.of_completion(*index, self.completions()));
        let endings = last.keys().zip(endings).filter_map(numbered);
        let (successes, failures): (Vec<_>, Vec<_>) = endings.partition(Ending::is_success);
        let is_whole = successes.len() == self.completions() && last.values().all(|piece| piece.is_main());
        let success = successes.into_iter().max_by_key(|ending| ending.ended).filter(|_| is_whole);
        let failure = failures.into_iter().next();
        let idle = |reason: String| RunState::Waiting { reason: Some(reason) };
        Ok(match (success, failure) {
            (Some(success), _) => RunState::Ended(success),
            (_, Some(failure)) if self.label(NEEDS_CONDUCTOR) == Some("false") => RunState::Ended(failure),
            (_, Some(failure)) => idle(format!("{}; {UP_TO_CONDUCTOR}", failure.reason)),
            (None, None) => idle(UP_TO_CONDUCTOR.into()),
        })
    }
}
