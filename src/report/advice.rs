//! What to do about each reason for a wait.

use super::{
    Explanation,
    Outlook::{self, Delayed, Elsewhere, Stuck, Underway},
};
use crate::{
    model::NoFit,
    plan::{Progress, Reason},
    workflows::mend_labels,
};

const NOTHING: &str = "nothing to do";

/// A reason's name in reports and metrics, and what it takes for the wait to end.
pub fn classify(reason: &Reason) -> (&'static str, Outlook) {
    match reason {
        Reason::Held => ("held", Elsewhere),
        Reason::NoFit(NoFit { is_foreign: true, .. }) => ("other_runners", Elsewhere),
        Reason::NoFit(_) => ("no_pool", Stuck),
        Reason::Exposed { .. } => ("public_repository", Stuck),
        Reason::FirstSweep | Reason::BackendAway { trouble: None, .. } => ("starting_up", Underway),
        Reason::BackendAway { .. } => ("backend_away", Stuck),
        Reason::Draining => ("draining", Delayed),
        Reason::PoolFull { .. } => ("pool_full", Delayed),
        Reason::ChoiceFull { .. } => ("choice_full", Delayed),
        Reason::RepositoryFull { .. } => ("repository_full", Delayed),
        Reason::LimitReached(_) => ("limit", Delayed),
        Reason::Reserved(_) => ("reserved", Delayed),
        Reason::InLine(_) => ("in_line", Delayed),
        Reason::BackOff { .. } => ("back_off", Stuck),
        Reason::RateLimit { .. } => ("rate_limit", Delayed),
        Reason::Launching => ("launching", Underway),
        Reason::Runner(_, progress) => match progress {
            Progress::Launching | Progress::Pending(None) => ("launching", Underway),
            Progress::Pending(Some(_)) => ("placement", Delayed),
            Progress::Starting(_) => ("starting", Underway),
            Progress::Booting => ("booting", Underway),
            Progress::Idle | Progress::Unconfirmed => ("handover", Underway),
        },
    }
}

pub fn explain(reason: &Reason) -> Explanation {
    let (code, outlook) = classify(reason);
    Explanation { code: code.into(), outlook, text: reason.to_string(), advice: advise(reason) }
}

fn advise(reason: &Reason) -> String {
    match reason {
        Reason::Held => "approve it on GitHub, or let the run ahead of it end".into(),
        Reason::NoFit(NoFit { is_foreign: true, .. }) => {
            "nothing to do if it is meant for other runners; else correct its `runs-on`".into()
        }
        Reason::NoFit(no_fit) => mend_labels(no_fit),
        Reason::Exposed { pool, .. } => {
            format!(
                "take that from the pool, or set `pools.{pool}.public = true` if anyone's pull request may have it"
            )
        }
        Reason::FirstSweep | Reason::Launching | Reason::BackendAway { trouble: None, .. } => NOTHING.into(),
        Reason::BackendAway { backend, .. } => {
            format!("check that it is up, and the address and credentials in `[{backend}]`")
        }
        Reason::Draining => "end the drain with `gha-dispatcher drain --resume`".into(),
        Reason::PoolFull { pool, .. } => format!("wait for a job to end, or raise `pools.{pool}.max`"),
        Reason::ChoiceFull { pick, .. } => format!("wait for a job to end, or raise the `max` of `{pick}`"),
        Reason::RepositoryFull { .. } => {
            "wait for one of its jobs to end, or raise `limits.per_repository` or its own cap".into()
        }
        Reason::LimitReached(resource) => format!("wait for a job to end, or raise `limits.{resource}`"),
        Reason::Reserved(resource) => format!("raise `limits.{resource}`, or lower another pool's `reserve`"),
        Reason::InLine(resource) => format!("wait, or raise `limits.{resource}` or this pool's `priority`"),
        Reason::BackOff { .. } => "mend what that failure names; one success ends the back-off".into(),
        Reason::RateLimit { refused_until: Some(_) } => {
            "wait; if it recurs, give the dispatcher a token or a GitHub App of its own".into()
        }
        Reason::RateLimit { refused_until: None } => "wait; more are allowed within a minute".into(),
        Reason::Runner(_, progress) => match progress {
            Progress::Launching | Progress::Pending(None) | Progress::Unconfirmed => NOTHING,
            Progress::Pending(Some(_)) => {
                "add or free a node that fits, have the pool ask for less, or give it a `fallback` with room"
            }
            Progress::Starting(_) => "if this lasts, check the image, its registry and any init containers",
            Progress::Booting => "if this lasts, read the runner's log, and check that it can reach GitHub",
            Progress::Idle => {
                "if this lasts, check that the runner group admits the repository and the workflow"
            }
        }
        .into(),
    }
}
