//! Where to read more of a job or a runner.

use crate::{
    config::{Config, Watch},
    model::{BackendKind, Job, RunId, RunnerId},
};

pub fn job(config: &Config, job: &Job) -> Option<String> {
    let (origin, Job { id, run, repository, .. }) = (config.github.site.origin(), job);
    match config.github.watch {
        _ if *run == RunId(0) => None,
        // A scale set's jobs have ids of our own making.
        Watch::ScaleSet => Some(format!("{origin}/{repository}/actions/runs/{run}")),
        Watch::Poll => Some(format!("{origin}/{repository}/actions/runs/{run}/job/{id}")),
    }
}

pub fn runner(config: &Config, id: &RunnerId, backend: Option<BackendKind>) -> Option<String> {
    let ui = config.nomad.ui.as_ref().filter(|_| backend == Some(BackendKind::Nomad))?;
    // Not `join`, which would keep any credentials in the address.
    let (origin, path) = (ui.origin().ascii_serialization(), ui.path().trim_end_matches('/'));
    let path = path.strip_suffix("/ui").unwrap_or(path);
    let region = config.nomad.region.as_ref().map(|region| format!("?region={region}")).unwrap_or_default();
    Some(format!("{origin}{path}/ui/jobs/{id}@{}{region}", config.nomad.namespace))
}
