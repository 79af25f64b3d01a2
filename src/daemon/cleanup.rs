//! The loop, run only until all is gone that no job uses.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use serde::Serialize;
use tokio::{sync::watch, time::Instant};

use super::{Calls, Controls, Daemon, Drain, Services, Setup, standby::Election};
use crate::{github::Dismantled, model::RunnerId, plan::Duty, task::Cleared};

/// For any progress. GitHub's limit on removals can hold them up for a minute.
const PATIENCE: Duration = Duration::from_secs(75);
/// For the first readings.
const BLIND_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize)]
pub struct CleanedUp {
    pub removed: BTreeSet<RunnerId>,
    /// The runners that were left alone.
    pub busy: Vec<String>,
    pub at_github: Dismantled,
    #[serde(skip_serializing_if = "Cleared::is_empty")]
    pub tasks: Cleared,
}

pub async fn clean_up(setup: Setup) -> Result<CleanedUp> {
    let services = Services::connect(&setup.config).await?;
    let current = watch::Sender::new(Calls::new(setup, services));
    let work = Daemon::directed(current.subscribe(), Controls::default()).clean_up();
    match Election::open(current.subscribe()).await? {
        Some(election) => election.last_term(work).await?,
        None => work.await,
    }
}

impl Daemon {
    async fn clean_up(mut self) -> Result<CleanedUp> {
        self.snapshot.duty = Duty::CleanUp;
        self.calls.services.github.observe_only();
        self.watch(None);
        let begun = Instant::now();
        let (mut removed, mut last, mut since) = (BTreeSet::new(), None, begun);
        loop {
            self.act();
            let runners = self.snapshot.runners.iter();
            let gone =
                runners.filter(|(_, runner)| runner.fate.is_some() && !self.snapshot.holds_up_drain(runner));
            removed.extend(gone.map(|(id, _)| id.clone()));

            let left = Drain::of(&self.calls.setup.config, &self.snapshot);
            if last.replace(left.clone()).as_ref() != Some(&left) {
                since = Instant::now();
            }
            match left {
                Drain::Left { busy, leaving } if leaving.is_empty() => {
                    let at_github = self.calls.services.github.dismantle().await?;
                    let tasks = self.calls.deployment().clear().await?;
                    return Ok(CleanedUp { removed, busy, at_github, tasks });
                }
                Drain::Left { leaving, .. } if since.elapsed() > PATIENCE => {
                    bail!("cannot remove {}", leaving.join(", "))
                }
                Drain::Blind(lack) if begun.elapsed() > BLIND_PATIENCE => {
                    bail!("cannot tell what is left: {lack}")
                }
                _ => self.rest().await,
            }
        }
    }
}
