//! A scale set's session, and the messages that it reads.

use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{address, encode, exception, list, sets};
use crate::sim::api::call::Call;
use crate::sim::api::json::merge;
use crate::sim::api::reply::{Answer, Reply};
use crate::sim::faults::use_up;
use crate::sim::shared::{OnDrop, Shared};
use crate::sim::state::{Grant, News, Scope, Session, uuid};
use crate::sim::{Conclusion, JobId, Route, State, TokenKind};

const UNSET_TIME: &str = "0001-01-01T00:00:00Z";

pub fn open_session(state: &mut State, call: &Call, scope: Scope) -> Answer {
    let set = sets::find(state, call, &scope)?.id;
    if let Some(session) = state.session(set) {
        let message = format!("The scale set already has an active session for owner {}.", session.owner);
        return Err(exception(409, "RunnerScaleSetSessionConflictException", &message));
    }
    let owner = call.json::<Value>()?["ownerName"].as_str().unwrap_or_default().into();
    let session = Session { id: uuid(&mut state.random), owner, last_call: Instant::now(), open_polls: 0 };
    state.scale_sets.entry(set).and_modify(|set| set.session = Some(session.clone()));
    Ok(show_session(state, scope, set, session))
}

pub fn refresh_session(state: &mut State, call: &Call, scope: Scope) -> Answer {
    let (set, status) =
        (sets::find(state, call, &scope)?.id, state.settings.scale_sets.statuses.refresh_dead_session);
    let session = touch(state, set, call.segment("sessions")).ok_or_else(|| dead_session(status))?.clone();
    Ok(show_session(state, scope, set, session))
}

pub fn close_session(state: &mut State, call: &Call, scope: &Scope) -> Answer {
    let set = sets::find(state, call, scope)?.id;
    touch(state, set, call.segment("sessions")).ok_or_else(|| dead_session(400))?;
    state.scale_sets.entry(set).and_modify(|set| set.session = None);
    Ok(Reply::empty(204))
}

/// Keeps the session alive, if it still is.
fn touch<'a>(state: &'a mut State, set: u64, id: &str) -> Option<&'a mut Session> {
    state.session(set).filter(|session| session.id == id)?;
    let session = state.scale_sets.get_mut(&set)?.session.as_mut()?;
    session.last_call = Instant::now();
    Some(session)
}

fn dead_session(status: u16) -> Reply {
    let class = if status == 400 { "RunnerScaleSetSessionExpiredException" } else { "RunnerAdminException" };
    exception(status, class, "The session has ended.")
}

fn show_session(state: &mut State, scope: Scope, set: u64, session: Session) -> Reply {
    let grant = Grant { kind: TokenKind::Queue, scope, session: Some((set, session.id.clone())) };
    let token = state.issue(grant, state.settings.scale_sets.queue_token_lifetime);
    let has_no_url = use_up(&mut state.faults.scale_sets.empty_queue_urls);
    let set = &state.scale_sets[&set];
    let body = json!({
        "sessionId": session.id, "ownerName": session.owner, "runnerScaleSet": sets::show(state, set),
        "messageQueueUrl": if has_no_url { String::new() } else { address(state, "message") },
        "messageQueueAccessToken": token, "statistics": sets::statistics(state, set),
    });
    Reply::json(200, &body)
}

/// Answers the routes that take a queue token.
pub fn answer(state: &mut State, call: &Call, set: u64, session: &str) -> Answer {
    check_session(state, set, session)?;
    match call.route {
        Route::GetMessage => {
            let capacity = call.header("x-scalesetmaxcapacity").and_then(|text| text.parse().ok());
            state.scale_sets.entry(set).and_modify(|set| set.capacity = capacity.or(Some(usize::MAX)));
            state.fill(set);
            let is_empty = use_up(&mut state.faults.scale_sets.empty_polls);
            Ok(if is_empty { Reply::empty(200) } else { next_message(state, call, set) })
        }
        Route::DeleteMessage => {
            let (id, if_gone) = (call.id("message")?, state.settings.scale_sets.statuses.acknowledge_twice);
            let removed = state.scale_sets.get_mut(&set).and_then(|set| set.messages.remove(&id));
            Ok(Reply::empty(if removed.is_some() { 204 } else { if_gone }))
        }
        _ if state.settings.scale_sets.must_acquire && call.id("runnerscalesets")? == set => {
            let mut jobs: Vec<JobId> = call.json()?;
            jobs.retain(|&job| state.acquire(set, job));
            Ok(Reply::json(200, &json!({ "count": jobs.len(), "value": jobs })))
        }
        _ => Err(Reply::empty(404)),
    }
}

fn check_session(state: &mut State, set: u64, session: &str) -> Result<(), Reply> {
    if !state.scale_sets.contains_key(&set) {
        return Err(sets::missing(404));
    }
    let status = state.settings.scale_sets.statuses.poll_dead_session;
    touch(state, set, session).map(drop).ok_or_else(|| dead_session(status))
}

/// Holds open a poll that found nothing, until there is something to say or its time is up.
pub async fn long_poll(shared: &Shared, call: &Call) -> Option<Reply> {
    let (set, session, patience) = shared.update(|state| {
        let (set, session) = state.grant(call.token(), TokenKind::Queue)?.session.clone()?;
        touch(state, set, &session)?.open_polls += 1;
        Some((set, session, state.settings.scale_sets.long_poll))
    })?;
    let _open = OnDrop(shared, |state| {
        if let Some(session) = touch(state, set, &session) {
            session.open_polls -= 1;
        }
    });
    let news = shared.wait_for(|state| {
        let is_alive = state.session(set).is_some_and(|current| current.id == session);
        (!is_alive || !state.scale_sets[&set].backlog.is_empty()).then_some(())
    });
    shared.stopped.run_until_cancelled(timeout(patience, news)).await?.ok()?;
    Some(shared.update(|state| {
        let reply = check_session(state, set, &session).map(|()| next_message(state, call, set));
        encode(state, reply.unwrap_or_else(|refusal| refusal))
    }))
}

/// The first message past the client's cursor, or a 202.
fn next_message(state: &mut State, call: &Call, id: u64) -> Reply {
    let cursor = call.query("lastMessageId").and_then(|text| text.parse::<u64>().ok()).unwrap_or_default();
    let (statistics, message_id) = (sets::statistics(state, &state.scale_sets[&id]), state.new_id());
    let Some(set) = state.scale_sets.get_mut(&id) else { return sets::missing(404) };
    if let Some((_, message)) = set.messages.range(cursor.saturating_add(1)..).next() {
        let historic = state.settings.scale_sets.historic_statistics;
        let update = if historic { json!({}) } else { json!({ "statistics": statistics }) };
        return Reply::json(200, &merge(message.clone(), update));
    }
    if set.backlog.is_empty() {
        return Reply::empty(202);
    }
    let message = json!({
        "messageId": message_id, "messageType": "RunnerScaleSetJobMessages", "statistics": statistics,
        "body": Value::from(set.take_items()).to_string(),
    });
    Reply::json(200, set.messages.entry(message_id).or_insert(message))
}

pub fn acquirable(state: &State, call: &Call, scope: &Scope) -> Answer {
    let set = sets::find(state, call, scope)?;
    let items = set.available.iter().filter_map(|&job| message_item(state, set.id, job, News::Available));
    Ok(if set.available.is_empty() { Reply::empty(204) } else { list(state, items) })
}

pub fn message_item(state: &State, set: u64, job: JobId, news: News) -> Option<Value> {
    let (set, job) = (state.scale_sets.get(&set)?, state.job(job)?);
    let (repository, run) = (state.repositories.get(&job.repository)?, state.runs.get(&job.run)?);
    let time = |at: Option<Instant>| {
        at.map_or(UNSET_TIME.into(), |at| {
            state.clock.wall(at).strftime("%Y-%m-%dT%H:%M:%S.0000001Z").to_string()
        })
    };
    let (event, git_ref) = match run.workflow.from_fork {
        true => ("pull_request", "refs/pull/1/merge"),
        false => ("push", "refs/heads/main"),
    };
    let item = json!({
        "ownerName": repository.owner, "repositoryName": repository.name, "workflowRunId": job.run,
        "jobWorkflowRef": format!("{}/.github/workflows/ci.yml@{git_ref}", repository.full_name()),
        "jobDisplayName": job.name, "eventName": event, "requestLabels": job.labels, "queueTime": UNSET_TIME,
        "scaleSetAssignTime": time(job.queued_at), "runnerAssignTime": time(job.started_at),
        "finishTime": time(job.finished_at),
    });
    let identity = match state.settings.scale_sets.must_acquire {
        true => json!({ "runnerRequestId": job.id }),
        false => json!({ "runnerRequestId": 0, "jobId": set.assigned.get(&job.id) }),
    };
    let runner = json!({
        "runnerId": job.runner_id.unwrap_or_default(), "runnerName": job.runner_name.as_deref().unwrap_or_default(),
    });
    let particulars = match news {
        News::Available => {
            let url = address(state, &format!("_apis/runtime/runnerscalesets/{}/acquirejobs", set.id));
            json!({ "messageType": "JobAvailable", "acquireJobUrl": url })
        }
        News::Assigned => json!({ "messageType": "JobAssigned" }),
        News::Started => merge(runner, json!({ "messageType": "JobStarted" })),
        News::Completed(conclusion) => {
            let result = match conclusion {
                Conclusion::Success => "succeeded",
                Conclusion::Failure | Conclusion::TimedOut => "failed",
                Conclusion::Cancelled => "canceled",
                Conclusion::Skipped => "skipped",
            };
            merge(runner, json!({ "messageType": "JobCompleted", "result": result }))
        }
    };
    Some(merge(merge(item, identity), particulars))
}
