//! `doctor`: would this config work against the real services?

use std::process::ExitCode;

use anyhow::Result;
use futures::future::join_all;
use serde_json::Value;
use tracing::Level;

use super::{Common, findings, logging, origin::Origin, say};
use crate::{
    backend::{self, Rehearsal},
    daemon::Setup,
    github,
    secrets::Secrets,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher doctor
  gha-dispatcher doctor --repo OWNER/NAME --backend docker

Run it with the daemon's own environment. Exits with 3 if a check fails.")]
pub struct Doctor {
    #[command(flatten)]
    origin: Origin,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub async fn run(self, common: &Common) -> Result<ExitCode> {
        logging::start(common.log_format, Level::WARN)?;
        let Setup { config, blueprints } = &Setup::new(self.origin.config(common)?)?;
        let secrets = &Secrets::new(config);
        // First, since only a credential that has been read can be known where it does not belong.
        let of_github = if config.has_github() { github::examine(config, secrets).await } else { Vec::new() };
        let mut sections = vec![("github".to_owned(), of_github)];
        let (rehearsals, of_secrets) = Rehearsal::of_all(config, blueprints, secrets).await?;
        sections.push(("secrets".into(), of_secrets));
        let examine = async |kind: &_| {
            (ToString::to_string(kind), backend::examine(*kind, config, secrets, &rehearsals).await)
        };
        sections.extend(join_all(config.backends.iter().map(examine)).await);
        if !config.tasks.is_empty() {
            sections.push(("tasks".into(), backend::examine_tasks(config, blueprints, secrets).await?));
        }

        if self.json {
            let report = sections.iter().map(|(name, found)| (name.clone(), serde_json::json!(found)));
            say(format!("{:#}", Value::from_iter(report)));
        }
        for (name, found) in sections.iter().filter(|(_, found)| !self.json && !found.is_empty()) {
            say(name);
            findings::print(found);
        }
        Ok(findings::conclude(
            &sections.into_iter().flat_map(|(_, found)| found).collect::<Vec<_>>(),
            self.json,
        ))
    }
}
