//! The HTTP side: what happens to every request, before and after its handler.

mod call;
mod json;
mod limits;
mod listener;
mod reply;
mod runners;
mod runs;
mod traffic;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract;
use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::post;
use tokio::time::{Instant, sleep};

use self::call::Call;
pub use self::call::Route;
pub use self::limits::{Meter, Resource};
pub use self::listener::live;
use self::reply::{Answer, Reply};
pub use self::traffic::{Exchange, Request, Traffic};
use super::State;
use super::shared::{OnDrop, Shared};

const API_VERSIONS: [&str; 2] = ["2022-11-28", "2026-03-10"];

/// For each credential and address, the answer that a stale listing repeats, and when it was true.
#[derive(Default)]
pub struct StaleReplies(HashMap<(String, String), (Instant, Reply)>);

pub fn router(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/_runner/{credential}/{verb}", post(listener::serve))
        .fallback(serve)
        .with_state(shared)
}

async fn serve(extract::State(shared): extract::State<Arc<Shared>>, head: Parts, body: Bytes) -> Response {
    let call = Call::new(head, body);
    let latency = shared.update(|state| {
        state.meter.in_flight += 1;
        state.settings.latency
    });
    let _in_flight = OnDrop(&shared, |state| state.meter.in_flight -= 1);
    travel(latency / 2).await;
    let reply = shared.update(|state| {
        let reply = answer(state, &call);
        traffic::record(state, &call, reply)
    });
    travel(latency / 2).await;
    reply.into_response()
}

/// Even a sleep of zero lasts until the timer's next millisecond.
async fn travel(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}

fn answer(state: &mut State, call: &Call) -> Reply {
    if state.faults.outage {
        return Reply::lost();
    }
    let failure = state.faults.take_failure(call.route);
    let mut reply = match &failure {
        Some(failure) if !failure.takes_effect => Reply::failure(failure.status),
        _ => answer_rest(state, call).unwrap_or_else(|refusal| refusal),
    };
    if let Some(failure) = failure {
        reply = Reply { charged: reply.charged, ..Reply::failure(failure.status) };
    }
    if call.route == Route::GenerateJitConfig
        && reply.is_success()
        && state.faults.lose_registration_replies > 0
    {
        state.faults.lose_registration_replies -= 1;
        reply = Reply { charged: reply.charged, ..Reply::lost() };
    }
    reply
}

fn answer_rest(state: &mut State, call: &Call) -> Answer {
    if call.header("user-agent").is_none_or(str::is_empty) {
        return Err(Reply::error(
            403,
            "Request forbidden by administrative rules: a User-Agent is required.",
        ));
    }
    if call.header("x-github-api-version").is_some_and(|version| !API_VERSIONS.contains(&version)) {
        return Err(Reply::error(400, "The API version that you specified is not supported."));
    }
    match call.token() {
        None => return Err(Reply::error(401, "Requires authentication")),
        Some(token) if token != state.personal_token => return Err(Reply::error(401, "Bad credentials")),
        Some(_) => {}
    }
    Ok(limits::metered(state, call, limits::Payer::User, |state| possibly_stale(state, call)))
}

fn possibly_stale(state: &mut State, call: &Call) -> Answer {
    let lag = state.faults.stale_listings;
    if lag.is_zero() || !matches!(call.route, Route::ListRuns | Route::ListJobs | Route::ListRunners) {
        return handle(state, call);
    }
    state.stale_replies.0.retain(|_, (at, _)| at.elapsed() < lag);
    let key = (call.token().unwrap_or_default().to_owned(), call.head.uri.to_string());
    let reply = match state.stale_replies.0.get(&key) {
        Some((_, reply)) => reply.clone(),
        None => {
            let reply = handle(state, &call.unconditional())?;
            state.stale_replies.0.insert(key, (Instant::now(), reply.clone()));
            reply
        }
    };
    Ok(reply.unless_cached(call))
}

fn handle(state: &mut State, call: &Call) -> Answer {
    match call.route {
        Route::RateLimit => Ok(limits::overview(state, limits::Payer::User)),
        Route::GetRepository => runs::repository(state, call),
        Route::ListRuns => runs::list(state, call),
        Route::GetRun => runs::get(state, call),
        Route::ListJobs => runs::list_jobs(state, call),
        Route::GetJob => runs::get_job(state, call),
        Route::ListRunners => runners::list(state, call),
        Route::GetRunner => runners::get(state, call),
        Route::DeleteRunner => runners::delete(state, call),
        Route::GenerateJitConfig => runners::generate_jit_config(state, call),
        Route::Unknown => Err(Reply::not_found()),
    }
}
