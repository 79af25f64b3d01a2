//! `drain`: stop launching, and wait for the busy runners.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use futures::future::try_join_all;
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;

use super::{Common, origin::Origin, say};
use crate::{
    daemon::{self, Role},
    web::drain::{PATH, Report},
};

/// The first pauses are shorter, as a daemon without runners is drained at once.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How many busy runners a line of progress names.
const NAMED: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher drain
  gha-dispatcher drain --resume")]
pub struct Drain {
    #[command(flatten)]
    origin: Origin,
    /// End the drain, and launch runners again
    #[arg(long)]
    resume: bool,
    /// Report as JSON, one object a line
    #[arg(long)]
    json: bool,
}

#[derive(PartialEq)]
enum Progress {
    Waiting(String),
    Draining { busy: BTreeSet<String>, leaving: BTreeSet<String> },
    Drained,
    Resumed,
}

impl Drain {
    pub async fn run(self, common: &Common) -> Result<()> {
        // Afresh each time, so that a copy that is started or stopped meanwhile counts.
        let ask_all = async |method: Method| -> Result<Vec<Report>> {
            let daemons = self.origin.daemons(common)?;
            let answers =
                try_join_all(daemons.iter().map(|daemon| daemon.call(method.clone(), PATH))).await?;
            answers.iter().map(|answer| Ok(serde_json::from_str(answer)?)).collect()
        };
        if self.resume {
            ask_all(Method::DELETE).await?;
            self.show(&Progress::Resumed);
            return Ok(());
        }

        let (mut reports, mut shown) = (ask_all(Method::PUT).await?, None);
        let mut pause = POLL_INTERVAL / 32;
        loop {
            let progress = sum_up(reports)?;
            if shown.as_ref() != Some(&progress) {
                self.show(&progress);
            }
            if *shown.insert(progress) == Progress::Drained {
                return Ok(());
            }
            sleep(pause).await;
            pause = POLL_INTERVAL.min(pause * 2);
            reports = ask_all(Method::GET).await?;
        }
    }

    fn show(&self, progress: &Progress) {
        let (object, text) = match progress {
            Progress::Waiting(reason) => {
                (json!({ "state": "waiting", "reason": reason }), format!("waiting: {reason}"))
            }
            Progress::Draining { busy, leaving } => {
                let more = (busy.len() > NAMED).then_some("...");
                let names: Vec<&str> = busy.iter().map(String::as_str).take(NAMED).chain(more).collect();
                let names = if busy.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
                let text = format!("draining: {} busy{names}, {} being removed", busy.len(), leaving.len());
                (json!({ "state": "draining", "busy": busy, "leaving": leaving }), text)
            }
            Progress::Drained => (json!({ "state": "drained" }), "drained: no runner is left".into()),
            Progress::Resumed => {
                (json!({ "state": "resumed" }), "resumed: runners are launched again".into())
            }
        };
        say(if self.json { object.to_string() } else { text });
    }
}

/// Of all the copies on this host.
fn sum_up(reports: Vec<Report>) -> Result<Progress> {
    if reports.iter().any(|report| !report.is_wanted) {
        bail!("the drain was called off, by `drain --resume` or by a new daemon");
    }
    if reports.iter().all(|report| report.role == Role::Standby) {
        bail!("this copy is drained, but it only stands by; drain the leader too");
    }
    let (mut all_busy, mut all_leaving) = (BTreeSet::new(), BTreeSet::new());
    for report in reports.into_iter().filter(|report| report.role != Role::Standby) {
        match report.progress {
            None => return Ok(Progress::Waiting("the drain is about to begin".into())),
            Some(daemon::Drain::Blind(lack)) => return Ok(Progress::Waiting(lack)),
            Some(daemon::Drain::Left { busy, leaving }) => {
                all_busy.extend(busy);
                all_leaving.extend(leaving);
            }
        }
    }
    Ok(match all_busy.is_empty() && all_leaving.is_empty() {
        true => Progress::Drained,
        false => Progress::Draining { busy: all_busy, leaving: all_leaving },
    })
}
