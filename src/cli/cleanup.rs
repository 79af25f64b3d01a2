//! `cleanup`: with no daemon running, remove all that this dispatcher owns and no job uses.

use anyhow::{Result, ensure};
use tracing::Level;

use super::{Common, logging, origin::Origin, say};
use crate::{
    daemon::{self, Setup},
    web::control::Client,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher cleanup
  gha-dispatcher cleanup --repo OWNER/NAME --backend docker")]
pub struct Cleanup {
    #[command(flatten)]
    origin: Origin,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Cleanup {
    pub async fn run(self, common: &Common) -> Result<()> {
        logging::start(common.log_format, Level::WARN)?;
        let config = self.origin.config(common)?;
        ensure!(
            Client::find(&config.environment, Some(&config.owner))?.is_empty(),
            "the dispatcher `{}` is running, and would replace what is removed\n  fix: stop it, or use `drain`",
            config.name
        );
        let report = daemon::clean_up(Setup::new(config)?).await?;
        if self.json {
            say(serde_json::to_string_pretty(&report)?);
            return Ok(());
        }
        report.removed.iter().for_each(|runner| say(format!("removed {runner}")));
        report.busy.iter().for_each(|runner| say(format!("kept {runner}, which has a job")));
        report.at_github.removed.iter().for_each(|what| say(format!("removed {what}")));
        report.at_github.kept.iter().for_each(|what| say(format!("kept {what}, which has a job")));
        report.tasks.removed.iter().for_each(|name| say(format!("removed {name}")));
        report.tasks.running.iter().for_each(|run| say(format!("kept {run}, which has not ended")));
        let removed = report.removed.len() + report.tasks.removed.len();
        say(match report.busy.len() + report.tasks.running.len() {
            0 => format!("{removed} removed; no runner is left"),
            busy => format!("{removed} removed, {busy} busy; run this again when their jobs are over"),
        });
        Ok(())
    }
}
