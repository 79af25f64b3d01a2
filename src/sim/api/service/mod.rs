//! The scale set service, which is in no OpenAPI description.

mod queue;
mod runners;
mod sets;

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

pub use self::queue::{long_poll, message_item};
use super::call::Call;
use super::reply::{Answer, Reply};
use super::route::Route;
use crate::sim::state::{Grant, Scope};
use crate::sim::{State, TokenKind};

/// What a client must keep of our addresses, where they have a query.
const TENANT: &str = "tenant";

pub fn answer(state: &mut State, call: &Call) -> Reply {
    let reply = authorize_and_handle(state, call).unwrap_or_else(|refusal| refusal);
    encode(state, reply)
}

fn authorize_and_handle(state: &mut State, call: &Call) -> Answer {
    if call.route == Route::ConnectToService {
        return connect(state, call);
    }
    if state.settings.scale_sets.urls_have_queries && call.query(TENANT).is_none() {
        return Err(Reply::empty(404));
    }
    let on_queue_url = matches!(call.route, Route::GetMessage | Route::DeleteMessage);
    if !on_queue_url && call.query("api-version").is_none() {
        return Err(exception(400, "VssVersionNotSpecifiedException", "No api-version was supplied."));
    }
    let takes_queue_token = on_queue_url || call.route == Route::AcquireJobs;
    let grant =
        state.grant(call.token(), if takes_queue_token { TokenKind::Queue } else { TokenKind::Admin });
    let Grant { scope, session, .. } =
        grant.cloned().ok_or_else(|| exception(401, "InvalidTokenException", "The token is not valid."))?;
    if let Some((set, session)) = session {
        return queue::answer(state, call, set, &session);
    }
    match call.route {
        Route::FindGroup => Ok(sets::find_group(state, call)),
        Route::ListScaleSets => Ok(sets::list(state, call, &scope)),
        Route::GetScaleSet => Ok(Reply::json(200, &sets::show(state, sets::find(state, call, &scope)?))),
        Route::CreateScaleSet => sets::create(state, call, scope),
        Route::UpdateScaleSet => sets::update(state, call, &scope),
        Route::DeleteScaleSet => sets::delete(state, call, &scope),
        Route::OpenSession => queue::open_session(state, call, scope),
        Route::RefreshSession => queue::refresh_session(state, call, scope),
        Route::CloseSession => queue::close_session(state, call, &scope),
        Route::ListAcquirableJobs => queue::acquirable(state, call, &scope),
        Route::GenerateScaleSetJitConfig => runners::generate_jit_config(state, call, scope),
        Route::ListAgents => Ok(runners::list(state, call, &scope)),
        Route::GetAgent => runners::get(state, call, &scope),
        Route::RemoveAgent => runners::remove(state, call, &scope),
        _ => Err(Reply::empty(404)),
    }
}

pub fn registration_token(state: &mut State, call: &Call) -> Answer {
    let (scope, lifetime) = (call.scope(state)?, Duration::from_secs(3600));
    let token = state.issue(Grant { kind: TokenKind::Registration, scope, session: None }, lifetime);
    // This one time has a fraction and an offset.
    let expires_at = state.clock.wall(Instant::now() + lifetime).strftime("%Y-%m-%dT%H:%M:%S.000+00:00");
    Ok(Reply::json(201, &json!({ "token": token, "expires_at": expires_at.to_string() })))
}

/// Trades a registration token for the service's address and an admin token.
fn connect(state: &mut State, call: &Call) -> Answer {
    #[derive(Deserialize)]
    struct Body {
        url: url::Url,
        runner_event: String,
    }
    let token = call.header("authorization").and_then(|value| value.strip_prefix("RemoteAuth "));
    let grant = state.grant(token, TokenKind::Registration).ok_or_else(|| Reply::failure(401))?.clone();
    let Body { url, runner_event } = call.json()?;
    if state.scope(url.path().trim_matches('/')).as_ref() != Some(&grant.scope) || runner_event != "register"
    {
        return Err(Reply::not_found());
    }
    let token = state
        .issue(Grant { kind: TokenKind::Admin, ..grant }, state.settings.scale_sets.admin_token_lifetime);
    Ok(Reply::json(
        200,
        &json!({ "url": address(state, ""), "token": token, "token_schema": "OAuthAccessToken" }),
    ))
}

fn address(state: &State, path: &str) -> String {
    let query =
        if state.settings.scale_sets.urls_have_queries { format!("?{TENANT}=1") } else { String::new() };
    format!("{}/_services/actions/{path}{query}", state.origin)
}

fn list(state: &State, items: impl Iterator<Item = Value>) -> Reply {
    let items = Vec::from_iter(items.take(state.settings.scale_sets.longest_list));
    Reply::json(200, &json!({ "count": items.len(), "value": items }))
}

/// With the status 204 this is no error after all, which lets a switch choose either.
fn exception(status: u16, class: &str, message: &str) -> Reply {
    if status == 204 {
        return Reply::empty(204);
    }
    let assembly = match class.starts_with("Runner") {
        true => "GitHub.Actions.Runtime.WebApi",
        false => "GitHub.DistributedTask.WebApi",
    };
    let body = json!({
        "typeName": format!("{assembly}.{class}, {assembly}"), "typeKey": class, "message": message,
        "errorCode": 0, "eventId": 3000, "innerException": null,
    });
    Reply::json(status, &body)
}

/// Applies the switches that change how a body is written.
fn encode(state: &State, mut reply: Reply) -> Reply {
    let quirks = &state.settings.scale_sets;
    if quirks.plain_text_errors && !reply.is_success() {
        let error: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let parts = Vec::from_iter(["typeKey", "message"].iter().filter_map(|key| error[key].as_str()));
        reply.body = parts.join(": ").into();
        reply.headers = vec![("content-type", "text/plain".into())];
    }
    if quirks.byte_order_marks && !reply.body.is_empty() {
        reply.body = ["\u{feff}".as_bytes(), &reply.body].concat().into();
    }
    reply
}

fn check_group(state: &State, scope: &Scope, group: u64) -> Result<(), Reply> {
    let missing = || exception(404, "RunnerGroupNotFoundException", "No such runner group.");
    state.group(scope, group).map(drop).ok_or_else(missing)
}
