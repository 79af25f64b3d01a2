//! `health`: a health check for images that have no HTTP client.

use anyhow::{Result, ensure};
use reqwest::Method;

use super::{Common, say};
use crate::{
    config::{Config, Environment},
    web::control::Client,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher health
  gha-dispatcher health --ready")]
pub struct Health {
    /// Ask whether it is ready, as /readyz does, and not only alive
    #[arg(long)]
    ready: bool,
}

impl Health {
    pub async fn run(self, common: &Common) -> Result<()> {
        let environment = Environment::of_process();
        // A daemon runs on after a bad edit of its file, and `run --repo` has none. Both are healthy,
        // so without a config every daemon of this user is asked. A container has only one.
        let config = Config::load(&common.path(), environment.clone()).ok();
        let daemons = Client::find(&environment, config.as_ref().map(|config| &config.owner))?;
        let which = config.map(|config| format!(" named `{}`", config.name)).unwrap_or_default();
        ensure!(!daemons.is_empty(), "this user runs no dispatcher{which} on this host");
        for daemon in daemons {
            daemon.call(Method::GET, if self.ready { "/readyz" } else { "/healthz" }).await?;
        }
        say("ok");
        Ok(())
    }
}
