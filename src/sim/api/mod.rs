//! The HTTP side: what happens to every request, before and after its handler.

mod app;
mod call;
pub mod json;
mod limits;
mod listener;
mod reply;
mod repositories;
mod route;
mod runners;
mod runs;
mod service;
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

pub use self::app::App;
use self::call::Call;
use self::limits::Payer;
pub use self::limits::{Meter, Resource};
pub use self::listener::live;
use self::reply::{Answer, Reply};
pub use self::route::Route;
pub use self::service::message_item;
pub use self::traffic::{Exchange, Request, Traffic};
use super::faults::use_up;
use super::shared::{OnDrop, Shared};
use super::state::Scope;
use super::{State, TokenKind};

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
    // The service has no limit on concurrent requests.
    let weight = u32::from(!call.is_for_service());
    let latency = shared.update(|state| {
        state.meter.in_flight += weight;
        state.settings.latency
    });
    let _in_flight = OnDrop(&shared, |state| state.meter.in_flight -= weight);
    travel(latency / 2).await;
    let mut reply = shared.update(|state| answer(state, &call));
    let is_held = call.route == Route::GetMessage && reply.status == Some(202);
    if is_held {
        reply = service::long_poll(&shared, &call).await.unwrap_or(reply);
    }
    let reply = shared.update(|state| traffic::record(state, &call, reply));
    if !(is_held && shared.update(|state| state.settings.tells_at_once)) {
        travel(latency / 2).await;
    }
    reply.into_response()
}

/// Even a sleep of zero lasts until the timer's next millisecond.
async fn travel(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}

fn answer(state: &mut State, call: &Call) -> Reply {
    let failure = state.faults.take_failure(call.route);
    let reply = match &failure {
        _ if state.faults.outage => return Reply::lost(),
        Some(failure) if !failure.takes_effect => return Reply::failure(failure.status),
        _ if call.is_for_service() => service::answer(state, call),
        _ => answer_rest(state, call).unwrap_or_else(|refusal| refusal),
    };
    let registers = matches!(call.route, Route::GenerateJitConfig | Route::GenerateScaleSetJitConfig);
    if let Some(failure) = failure {
        Reply { charged: reply.charged, ..Reply::failure(failure.status) }
    } else if registers && reply.is_success() && use_up(&mut state.faults.lose_registration_replies) {
        Reply { charged: reply.charged, ..Reply::lost() }
    } else {
        reply
    }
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
    if matches!(
        call.route,
        Route::GetInstallation | Route::ListInstallations | Route::CreateInstallationToken
    ) {
        repositories::redirect_if_renamed(state, call)?;
        return app::answer(state, call);
    }
    let payer = authorize(state, call)?;
    Ok(limits::metered(state, call, payer, |state| {
        repositories::redirect_if_renamed(state, call)?;
        match call.route {
            Route::RateLimit => Ok(limits::overview(state, payer)),
            _ => possibly_stale(state, call),
        }
    }))
}

/// The personal token reaches everything, and an installation's only its own organization.
fn authorize(state: &State, call: &Call) -> Result<Payer, Reply> {
    let token = call.token().ok_or_else(|| Reply::error(401, "Requires authentication"))?;
    if token == state.personal_token {
        return Ok(Payer::User);
    }
    let grant = state.grant(Some(token), TokenKind::Installation).ok_or_else(|| Reply::failure(401))?;
    match (call.scope(state), &grant.scope) {
        (Ok(Scope::Enterprise), _) => Err(Reply::error(403, "Resource not accessible by integration")),
        (Ok(scope), Scope::Organization(own)) if !state.is_within(&scope, own) => Err(Reply::not_found()),
        _ => Ok(Payer::Installation),
    }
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
        Route::GetRepository => repositories::get(state, call),
        Route::ListRepositories => repositories::of_organization(state, call),
        Route::ListInstallationRepositories => repositories::of_installation(state, call),
        Route::ListRuns => runs::list(state, call),
        Route::GetRun => runs::get(state, call),
        Route::ListJobs => runs::list_jobs(state, call),
        Route::GetJob => runs::get_job(state, call),
        Route::ListRunners => runners::list(state, call),
        Route::GetRunner => runners::get(state, call),
        Route::DeleteRunner => runners::delete(state, call),
        Route::GenerateJitConfig => runners::generate_jit_config(state, call),
        Route::ListRunnerGroups => runners::list_groups(state, call),
        Route::CreateRegistrationToken => service::registration_token(state, call),
        _ => Err(Reply::not_found()),
    }
}
