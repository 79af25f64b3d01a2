//! `run`: the daemon.

use std::path::Path;

use anyhow::{Result, ensure};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tracing::Level;

use super::{Common, logging};
use crate::{
    config::{Config, Environment},
    daemon::{Daemon, Services, Setup},
    web::Web,
};

#[derive(clap::Args)]
pub struct Run {
    /// Serve this repository with GitHub's official runner image, in place of a config file
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<String>,
    /// Where the runners of --repo run [default: nomad]
    #[arg(long, requires = "repo", value_parser = ["nomad", "kubernetes", "docker"])]
    backend: Option<String>,
}

impl Run {
    pub async fn run(self, common: &Common) -> Result<()> {
        logging::start(common.log_format, Level::INFO)?;
        let shutdown = termination()?;
        let setup = match &self.repo {
            Some(repo) => {
                ensure!(common.config.is_none(), "--repo stands in for a config file; give one or the other");
                stand_in(repo, self.backend.as_deref().unwrap_or("nomad"))?
            }
            None => common.load()?,
        };
        let config = &setup.config;
        let status = watch::Sender::default();
        let _web = Web::start(config, status.subscribe()).await?;
        let services = Services::connect(config).await?;
        let (version, url, runners) =
            (env!("CARGO_PKG_VERSION"), &config.github.site.url, config.owner.prefix());
        tracing::info!(version, name = &*config.name, url, runners = format!("{runners}*"), "starting");
        Daemon::new(setup, services).publishing(status).run(shutdown).await;
        tracing::info!("stopped; runners carry on");
        Ok(())
    }
}

/// The config that `--repo` stands for. The repository may also be a whole address.
fn stand_in(repo: &str, backend: &str) -> Result<Setup> {
    let url = if repo.contains("://") { repo.to_owned() } else { format!("https://github.com/{repo}") };
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    let text = format!(
        "github.url = {}\n{backend} = {{}}\n[pools.default]\nlabels = ['self-hosted', 'linux', '{backend}', '{architecture}']\n\
         architecture = '{architecture}'",
        toml::Value::from(url)
    );
    Setup::new(Config::parse(&text, Path::new("--repo"), Environment::of_process())?)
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
