//! The loop without its last step: it observes and plans, and logs what it would launch.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use tokio::time::Instant;
use tracing::info;

use super::{Daemon, Services, Setup};
use crate::{
    backend::process,
    config::{self, Config, Watch},
    model::BackendKind,
    plan::Cause,
};

/// Runs until it is dropped.
pub async fn dry_run(mut setup: Setup) -> Result<()> {
    poll_only(&mut setup.config)?;
    // Connecting would make the process backend's directory. Without one, there is nothing to list.
    let mut watched = setup.config.clone();
    let is_unused = !process::has_directory(&watched);
    watched.backends.retain(|kind| !(is_unused && *kind == BackendKind::Process));
    let mut daemon = Daemon::new(setup, Services::connect(&watched).await?);
    if is_unused {
        daemon.snapshot.backends.insert(BackendKind::Process, Ok(()));
    }

    daemon.watch(None);
    let mut told = BTreeMap::new();
    loop {
        told = daemon.rehearse(&told);
        daemon.rest().await;
    }
}

/// A scale set would have to be made, and would draw jobs to us. A webhook's port may be another daemon's.
fn poll_only(config: &mut Config) -> Result<()> {
    let github = &mut config.github;
    ensure!(
        github.repositories.owners().next().is_some(),
        "a dry run polls, and GitHub lists no enterprise's repositories\n  \
         fix: set GHA_DISPATCHER__GITHUB__URL to one of its organizations"
    );
    if github.webhook.take().is_some() {
        github.poll_interval = github.poll_interval.min(config::POLL_INTERVAL);
    }
    github.watch = Watch::Poll;
    Ok(())
}

/// How many launches a plan has for each cause and set of labels.
type Launches = BTreeMap<(String, String), usize>;

impl Daemon {
    /// No plan is committed, so each has all the launches that are due. This logs those that are new.
    fn rehearse(&mut self, told: &Launches) -> Launches {
        let mut plan = self.plan(Instant::now());
        // Nobody here will remove these, and the snapshot must not keep them for ever.
        for (runner, _) in std::mem::take(&mut plan.actions) {
            self.snapshot.runners.remove(&runner);
        }
        // Nor must the history, which no listener reads.
        self.history = Default::default();
        self.journal.record(&plan, &self.snapshot);
        self.wants.send_if_modified(|wants| std::mem::replace(wants, plan.wants) != *wants);

        let mut due = Launches::new();
        for (cause, fit) in plan.launches {
            let key = (cause.to_string(), fit.labels.to_string());
            let count = due.entry(key.clone()).or_default();
            *count += 1;
            if told.get(&key).is_none_or(|told| told < count) {
                let job = if let Cause::Job(id) = cause { self.snapshot.jobs.get(&id) } else { None };
                let (name, shape) = (job.map(|job| &*job.name), &fit.shape);
                info!(%cause, name, shape = %shape.name, backend = %shape.backend, labels = key.1, "would launch a runner");
            }
        }
        due
    }
}
