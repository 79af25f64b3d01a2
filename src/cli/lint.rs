//! `lint`: do the pools serve these workflows?

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};

use super::{Common, findings, origin::Origin, say};
use crate::workflows::{self, Survey};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher lint
  gha-dispatcher lint --config ci/dispatcher.toml ../widgets ../gadgets/.github/workflows/test.yml

Exits with 3 if no pool serves a job, or a workflow cannot be read.")]
pub struct Lint {
    /// A checkout, a directory of workflows, or one workflow
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    origin: Origin,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Lint {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let (config, mut files) = (self.origin.config(common)?, Vec::new());
        for path in &self.paths {
            let found = workflows::find(path)?;
            ensure!(
                !found.is_empty(),
                "{} has no workflow\n  fix: name a checkout that has {}",
                path.display(),
                workflows::DIRECTORY
            );
            files.extend(found);
        }
        let found = workflows::lint(&Survey::of(&files)?, &config);
        if self.json {
            say(format!("{:#}", serde_json::json!({ "findings": found })));
        } else {
            findings::print(&found);
        }
        Ok(findings::conclude(&found, self.json))
    }
}
