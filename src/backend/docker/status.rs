//! Containers, read as a phase and a reason.

use std::io::Read as _;

use anyhow::{Result, ensure};
use bollard::{
    Docker,
    models::{ContainerConfig, ContainerState, ContainerSummary, ContainerSummaryStateEnum as State},
    query_parameters::{DownloadFromContainerOptions, LogsOptions},
};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};

use super::engine::optional;
use crate::{backend::last_words, model::Phase};

/// The names of the variables and the paths of the files that hold secrets, as a JSON list.
pub const SECRETS_LABEL: &str = "gha_dispatcher_secrets";
/// Whether a failed health check ends the container.
pub const TEARDOWN_LABEL: &str = "gha_dispatcher_teardown";

/// A job decides what its container's log and files hold.
const MAX_READ_BYTES: usize = 4 << 20;

pub enum Life {
    /// Not yet started, or already on its way out.
    Absent,
    Running,
    Over,
}

pub fn life(container: &ContainerSummary) -> Life {
    let label = container.labels.as_ref().and_then(|labels| labels.get(TEARDOWN_LABEL));
    let is_unhealthy = container.status.as_ref().is_some_and(|status| status.contains("(unhealthy)"));
    match container.state {
        Some(State::CREATED | State::REMOVING) => Life::Absent,
        Some(State::EXITED | State::DEAD) => Life::Over,
        Some(State::RUNNING) if is_unhealthy && label.is_some_and(|label| label == "true") => Life::Over,
        _ => Life::Running,
    }
}

pub fn removed(title: &str) -> Phase {
    Phase::ended(format!("`{title}` was removed from the host"), None)
}

/// How the container `name` ended.
pub async fn ending(docker: &Docker, name: &str, title: &str) -> Result<Phase> {
    let Some(container) = optional(docker.inspect_container(name, None).await)? else {
        return Ok(removed(title));
    };
    let state = container.state.unwrap_or_default();
    let exit_code = state.exit_code.filter(|_| state.running != Some(true));
    let (how, output) = match (exit_code, state.health.clone().and_then(|health| health.log?.pop())) {
        (Some(code), _) => (manner(code, &state), tail(docker, name).await),
        (None, Some(probe)) => ("failed its health check".into(), probe.output.unwrap_or_default().into()),
        (None, None) => ("was lost sight of".into(), Vec::new()),
    };
    let what = format!("`{title}` {how}");
    let reason = match secrets(docker, name, container.config.unwrap_or_default()).await {
        Ok(secrets) => last_words::explain(&what, &output, secrets.iter().map(String::as_str)),
        // Output that cannot be masked is not shown.
        Err(_) => what,
    };
    Ok(Phase::Ended { reason, exit_code, ran_out_of_memory: state.oom_killed == Some(true) })
}

pub fn manner(exit_code: i64, state: &ContainerState) -> String {
    match exit_code != 0 && state.oom_killed == Some(true) {
        true => "ran out of memory".into(),
        false => format!("exited with code {exit_code}"),
    }
}

/// Empty where the log driver cannot be read from.
async fn tail(docker: &Docker, name: &str) -> Vec<u8> {
    let options = LogsOptions { stdout: true, stderr: true, tail: "20".into(), ..Default::default() };
    read(docker.logs(name, Some(options)).map_ok(|piece| piece.into_bytes())).await.unwrap_or_default()
}

async fn read(pieces: impl Stream<Item = Result<Bytes, bollard::errors::Error>>) -> Result<Vec<u8>> {
    let append = |mut all: Vec<u8>, piece: Bytes| async move {
        all.extend_from_slice(&piece);
        ensure!(all.len() <= MAX_READ_BYTES, "it is larger than the limit of 4 MiB");
        Ok(all)
    };
    pieces.err_into().try_fold(Vec::new(), append).await
}

/// The secrets that the container was given, perhaps by an earlier daemon.
async fn secrets(docker: &Docker, name: &str, config: ContainerConfig) -> Result<Vec<String>> {
    let label = config.labels.and_then(|mut labels| labels.remove(SECRETS_LABEL)).unwrap_or_default();
    let places: Vec<String> = serde_json::from_str(&label)?;
    let env = config.env.iter().flatten().filter_map(|assignment| assignment.split_once('='));
    let env = env.filter(|(variable, _)| places.iter().any(|place| place == variable));
    let mut secrets: Vec<String> = env.map(|(_, value)| value.into()).collect();
    for path in places.into_iter().filter(|place| place.starts_with('/')) {
        let download = docker.download_from_container(name, Some(DownloadFromContainerOptions { path }));
        let archive = read(download).await?;
        for file in tar::Archive::new(&archive[..]).entries()? {
            let mut content = String::new();
            file?.read_to_string(&mut content)?;
            secrets.push(content);
        }
    }
    Ok(secrets)
}
