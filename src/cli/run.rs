//! `run`: the daemon.

use anyhow::{Result, ensure};
use futures::{Stream, StreamExt, stream};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
};
use tokio_util::sync::CancellationToken;
use tracing::{Level, info};

use super::{Common, logging, origin::Origin};
use crate::{
    daemon::{self, Controls, Setup},
    web::Web,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher run
  gha-dispatcher run --repo OWNER/NAME --backend docker
  gha-dispatcher run --dry-run")]
pub struct Run {
    #[command(flatten)]
    origin: Origin,
    /// Poll the real queue and log what would be launched, but change nothing and open no port
    #[arg(long)]
    dry_run: bool,
}

impl Run {
    pub async fn run(self, common: &Common) -> Result<()> {
        logging::start(common.log_format, Level::INFO)?;
        let (terminated, hangups) = (termination()?, hangups()?);
        let common = common.clone();
        let load = move || Setup::new(self.origin.config(&common)?);

        let setup = load()?;
        let config = &setup.config;
        let (version, url, runners) =
            (env!("CARGO_PKG_VERSION"), &config.github.site.url, config.owner.prefix());
        info!(version, name = &*config.name, url, runners = format!("{runners}*"), "starting");
        if self.dry_run {
            ensure!(
                config.has_github(),
                "a dry run polls GitHub, and the config has only tasks; try `doctor`"
            );
            info!("this is a dry run: nothing is launched, registered or removed");
            return tokio::select! {
                outcome = daemon::dry_run(setup) => outcome,
                () = terminated => Ok(()),
            };
        }
        let controls = Controls::default();
        let _web = Web::start(config, &controls).await?;

        let stop = CancellationToken::new();
        let stop_on_drop = stop.clone().drop_guard();
        tokio::spawn(async move {
            terminated.await;
            info!("stopping");
            drop(stop_on_drop);
        });
        // On a thread of its own, as rendering every shape of a large config would pause launching.
        let reloads = hangups.then(|()| async { spawn_blocking(load.clone()).await? });
        daemon::serve(setup, controls, reloads, stop).await?;
        info!("stopped; runners carry on");
        Ok(())
    }
}

fn hangups() -> Result<impl Stream<Item = ()>> {
    let mut hangups = signal(SignalKind::hangup())?;
    Ok(stream::poll_fn(move |context| hangups.poll_recv(context)))
}

/// Resolves on SIGTERM or SIGINT, even one that comes before it is first awaited.
pub fn termination() -> Result<impl Future<Output = ()> + use<>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
