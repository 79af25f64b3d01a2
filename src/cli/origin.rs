//! Which daemon a command means: that of a config file, or of `--repo`.

use std::path::Path;

use anyhow::{Context as _, Result, anyhow, ensure};
use reqwest::Method;
use serde::de::DeserializeOwned;

use super::Common;
use crate::{
    config::{Config, Environment},
    web::control::Client,
};

/// Those that need no key of their own.
pub const BACKENDS: [&str; 3] = ["nomad", "kubernetes", "docker"];

#[derive(Clone, clap::Args)]
pub struct Origin {
    /// In place of a config file: this repository, with GitHub's official runner image
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<String>,
    /// Where the runners of --repo run [default: nomad]
    #[arg(long, requires = "repo", value_parser = BACKENDS)]
    backend: Option<String>,
}

impl Origin {
    pub fn config(&self, common: &Common) -> Result<Config> {
        match &self.repo {
            Some(repo) => {
                ensure!(common.config.is_none(), "--repo stands in for a config file; give one or the other");
                stand_in(repo, self.backend.as_deref().unwrap_or("nomad"))
            }
            None => Ok(Config::load(&common.path(), Environment::of_process())?),
        }
    }

    /// The copies on this host that run this config. There is at least one.
    pub fn daemons(&self, common: &Common) -> Result<Vec<Client>> {
        let mistake = match self.config(common) {
            Ok(config) => return Client::of(&config),
            Err(mistake) => mistake,
        };
        // A daemon runs on after a bad edit of its file.
        let daemons = Client::started_on(&Environment::of_process(), &common.path())?;
        if daemons.is_empty() || self.repo.is_some() { Err(mistake) } else { Ok(daemons) }
    }

    /// The answer of whichever of them is active.
    pub async fn ask<T: DeserializeOwned>(&self, common: &Common, path: &str) -> Result<T> {
        let mut trouble = anyhow!("no daemon answers");
        for daemon in self.daemons(common)? {
            match daemon.call(Method::GET, path).await {
                Ok(body) => return serde_json::from_str(&body).context("the daemon is of another version"),
                Err(error) => trouble = error,
            }
        }
        Err(trouble)
    }
}

/// The value of `--repo` may also be a whole address.
pub fn address(repo: &str) -> String {
    if repo.contains("://") { repo.to_owned() } else { format!("https://github.com/{repo}") }
}

/// The config that `--repo` stands for.
fn stand_in(repo: &str, backend: &str) -> Result<Config> {
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    let text = format!(
        "github.url = {}\n{backend} = {{}}\n[pools.default]\nlabels = ['self-hosted', 'linux', '{backend}', '{architecture}']\n\
         architecture = '{architecture}'",
        toml::Value::from(address(repo))
    );
    Ok(Config::parse(&text, Path::new("--repo"), Environment::of_process())?)
}
