//! A daemon's life around its loop: start, reloads, standby and shutdown.

use anyhow::Result;
use futures::Stream;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Calls, Daemon, Desk, Services, Setup, Status, reload, standby::Election, tasks};
use crate::github;

/// What a daemon shares with its listeners. It outlives the loop, which begins anew with each term
/// as leader.
#[derive(Clone, Default)]
pub struct Controls {
    pub status: watch::Sender<Status>,
    /// Whether the operator wants a drain.
    pub drain: watch::Sender<bool>,
    pub desk: Desk,
}

/// Runs a dispatcher until `stop`. Each of `reloads` is the config as just read again.
pub async fn serve(
    setup: Setup,
    controls: Controls,
    reloads: impl Stream<Item = Result<Setup>>,
    stop: CancellationToken,
) -> Result<()> {
    let Some(services) = stop.run_until_cancelled(Services::connect(&setup.config)).await else {
        return Ok(());
    };
    let current = watch::Sender::new(Calls::new(setup, services?));
    let (calls, settings) = (current.subscribe(), current.borrow().setup.config.github.clone());
    let _webhook = github::listen(&settings, move || calls.borrow().services.github.clone()).await?;
    let election = Election::open(current.subscribe()).await?;

    let term = || async {
        tokio::select! {
            () = Daemon::directed(current.subscribe(), controls.clone()).run(stop.cancelled()) => {}
            never = tasks::keep(current.subscribe()) => match never {},
        }
    };
    let work = async {
        match election {
            Some(election) => election.run(term, &controls.status, &stop).await,
            None => term().await,
        }
    };
    tokio::select! {
        () = work => Ok(()),
        never = reload::follow(reloads, &current, &controls.status) => match never {},
    }
}
