//! `why`: where one job stands, in one line.

use std::process::ExitCode;

use anyhow::Result;
use url::form_urlencoded::byte_serialize;

use super::{Common, NEEDS_ATTENTION, origin::Origin, say, text};
use crate::{
    report::{Answer, JobReference, Outlook, Standing},
    web::report::WHY_PATH,
};

const UNKNOWN: u8 = 4;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher why 29679449526
  gha-dispatcher why https://github.com/OWNER/NAME/actions/runs/10721340567/job/29679449526

Exits with 0 if the job has or is about to get a runner, or has ended; 3 if something holds it back;
4 if it is unknown; 1 if the daemon cannot be asked.")]
pub struct Why {
    /// The job's id, or its address on GitHub
    job: JobReference,
    #[command(flatten)]
    origin: Origin,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Why {
    pub async fn run(self, common: &Common) -> Result<ExitCode> {
        let path = format!("{WHY_PATH}?job={}", String::from_iter(byte_serialize(self.job.text.as_bytes())));
        let answer: Answer = self.origin.ask(common, &path).await?;
        say(if self.json { text::json(&answer)? } else { text::printable(&answer.summary) });
        Ok(match answer.reason {
            _ if answer.standing == Standing::Unknown => UNKNOWN.into(),
            Some(reason) if reason.outlook != Outlook::Underway => NEEDS_ATTENTION.into(),
            _ => ExitCode::SUCCESS,
        })
    }
}
