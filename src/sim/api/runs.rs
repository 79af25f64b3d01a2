//! Endpoints for runs and their jobs.

use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};

use super::call::Call;
use super::json;
use super::reply::{Answer, Page, Reply};
use crate::sim::state::Run;
use crate::sim::{Conclusion, JobState, State, Status};

/// A filtered list of runs ends here, whatever its `total_count` says.
const MOST_RESULTS: usize = 1_000;

pub fn list(state: &State, call: &Call) -> Answer {
    let repository = call.repository(state)?;
    let workflow = call.tail.contains("/workflows/").then(|| call.id("workflows")).transpose()?;
    let with = |status| -> Box<dyn Iterator<Item = _>> {
        let runs = repository.runs.get(&status).into_iter().flatten();
        let runs = runs.filter(move |id| workflow.is_none_or(|it| it == json::workflow_id(&state.runs[*id])));
        if state.settings.quirks.oldest_runs_first { Box::new(runs) } else { Box::new(runs.rev()) }
    };
    let count = |status| match workflow {
        Some(_) => with(status).count(),
        None => repository.runs.get(&status).map_or(0, |runs| runs.len()),
    };
    let filter = call.query("status");
    let (total, ids): (_, Vec<_>) = match filter.as_deref() {
        None => (count(None), with(None).collect()),
        Some(word) => match (named::<Status>(word), named::<Conclusion>(word)) {
            (Some(status), _) => (count(Some(status)), with(Some(status)).take(MOST_RESULTS).collect()),
            (None, Some(conclusion)) => {
                let ended = with(Some(Status::Completed));
                let ids = Vec::from_iter(ended.filter(|id| state.runs[id].conclusion == Some(conclusion)));
                (ids.len(), ids.into_iter().take(MOST_RESULTS).collect())
            }
            (None, None) => (0, Vec::new()),
        },
    };
    Ok(Page::of(state, call, total, ids.into_iter()).reply(
        call,
        Some("workflow_runs"),
        |id| run_version(&state.runs[id]),
        |id| json::run(state, &state.runs[id]),
    ))
}

pub fn get(state: &State, call: &Call) -> Answer {
    let run = find_run(state, call)?;
    Ok(Reply::versioned(call, run_version(run), || json::run(state, run)))
}

pub fn list_jobs(state: &State, call: &Call) -> Answer {
    let attempts = &find_run(state, call)?.attempts;
    let all;
    let ids = if call.tail.contains("/attempts/") {
        attempts.get((call.id("attempts")? as usize).wrapping_sub(1))
    } else if call.query("filter").as_deref() == Some("all") {
        all = attempts.concat();
        Some(&all)
    } else {
        attempts.last()
    };
    let ids = ids.ok_or_else(Reply::not_found)?;
    Ok(Page::of(state, call, ids.len(), ids.iter()).reply(
        call,
        Some("jobs"),
        |&&id| state.job(id).map(|job| job_version(state, job)),
        |&&id| state.job(id).map(|job| json::job(state, job)).into(),
    ))
}

pub fn get_job(state: &State, call: &Call) -> Answer {
    let repository = call.repository(state)?.id;
    let job = state
        .job(call.id("jobs")?)
        .filter(|job| job.repository == repository)
        .ok_or_else(Reply::not_found)?;
    Ok(Reply::versioned(call, job_version(state, job), || json::job(state, job)))
}

fn find_run<'a>(state: &'a State, call: &Call) -> Result<&'a Run, Reply> {
    let repository = call.repository(state)?.id;
    state.runs.get(&call.id("runs")?).filter(|run| run.repository == repository).ok_or_else(Reply::not_found)
}

fn named<T: DeserializeOwned>(word: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<Error>::new(word)).ok()
}

fn run_version(run: &Run) -> (u64, Status, usize, tokio::time::Instant) {
    (run.id, run.status, run.attempts.len(), run.updated_at)
}

fn job_version(state: &State, job: &JobState) -> (u64, usize, Status, usize) {
    (job.id, job.attempt, json::shown_status(state, job), json::steps_done(job))
}
