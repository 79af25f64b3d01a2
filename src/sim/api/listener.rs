//! GitHub's side of the simulated runner. The protocol is our own, and is described in [`crate::sim::runner`].

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{self, Path};
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::travel;
use crate::sim::shared::{OnDrop, Shared};
use crate::sim::{Conduct, Log, Report, ScriptResult};

const WANTS_EXIT_7: &str = "ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE";

/// How a runner ends.
pub struct Exit {
    pub code: u8,
    last_words: &'static str,
}

const DEREGISTERED: Exit = Exit { code: 0, last_words: "The runner no longer exists on the server." };

pub async fn serve(
    extract::State(shared): extract::State<Arc<Shared>>,
    Path((credential, verb)): Path<(String, String)>,
    body: String,
) -> Result<String, StatusCode> {
    let answer = async {
        match verb.as_str() {
            "live" => {
                let exit = live(&shared, &credential, Some(Report::decode(&body)?)).await;
                Some(format!("{} {}", exit.code, exit.last_words))
            }
            "job" => next_job(&shared, &credential).await,
            "result" => script_ended(&shared, &credential, &body),
            "cancel" => cancel(&shared, &credential),
            _ => None,
        }
    };
    shared.stopped.run_until_cancelled(answer).await.flatten().ok_or(StatusCode::NOT_FOUND)
}

/// A runner's whole life. Dropping this future is its death.
pub async fn live(shared: &Shared, credential: &str, report: Option<Report>) -> Exit {
    // A runner inside this process has no environment, and stands for one that was set up well.
    let wants_exit_7 =
        report.as_ref().is_none_or(|report| report.env.get(WANTS_EXIT_7).is_some_and(|v| v == "1"));
    let is_process = report.is_some();
    let started = shared.update(|state| {
        let runner = state.holder_of(credential)?;
        let (started, name) = ((runner.id, state.behaviour_of(runner)), runner.name.clone());
        let report = report.filter(|_| state.settings.log >= Log::Requests);
        state.reports.extend(report.map(|report| Report { runner_name: name, ..report }));
        Some(started)
    });
    let Some((id, behaviour)) = started else { return DEREGISTERED };
    travel(behaviour.boot).await;
    match behaviour.conduct {
        Conduct::Works | Conduct::HangsAfterJob => {}
        Conduct::NeverConnects => pending().await,
        Conduct::Exits(code) => return Exit { code, last_words: "Exiting without a job." },
        Conduct::VersionRefused => {
            let last_words = "Runner version v2.300.0 is deprecated and cannot receive messages.";
            return Exit { code: if wants_exit_7 { 7 } else { 0 }, last_words };
        }
    }
    let Some(mut orders) = shared.update(|state| state.connect(id, is_process)) else {
        return Exit { code: 0, last_words: "The registration has gone, or another runner has used it." };
    };
    let _connection = OnDrop(shared, |state| state.disconnect(id));
    while orders.changed().await.is_ok() {}
    if orders.borrow().is_none() {
        let lag = shared.read().settings.quirks.deletion_lag;
        travel(lag).await;
        return DEREGISTERED;
    }
    if behaviour.conduct == Conduct::HangsAfterJob {
        pending::<()>().await;
    }
    Exit { code: 0, last_words: "Job completed." }
}

async fn next_job(shared: &Shared, credential: &str) -> Option<String> {
    let mut orders = {
        let state = shared.read();
        state.orders_for(state.holder_of(credential)?.id)?
    };
    let id = (*orders.wait_for(Option::is_some).await.ok()?)?;
    let state = shared.read();
    let job = state.job(id)?;
    Some(format!("{}\n{}", job.name.replace('\n', " "), job.script.as_deref().unwrap_or_default()))
}

fn script_ended(shared: &Shared, credential: &str, body: &str) -> Option<String> {
    let (code, output) = body.split_once(' ')?;
    let output = String::from_utf8_lossy(&BASE64_STANDARD.decode(output).ok()?).into();
    let result = ScriptResult { code: code.parse().ok()?, output };
    shared.update(|state| {
        state.record_script(state.holder_of(credential)?.job?, result);
        Some(String::new())
    })
}

fn cancel(shared: &Shared, credential: &str) -> Option<String> {
    shared.update(|state| {
        state.kill(state.holder_of(credential)?.job?, Duration::ZERO);
        Some(String::new())
    })
}
