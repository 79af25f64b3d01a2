//! Runners as the service shows them. It calls them agents.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{exception, sets};
use crate::sim::api::call::Call;
use crate::sim::api::reply::{Answer, Reply};
use crate::sim::api::{json, limits, runners};
use crate::sim::runner::jit_config;
use crate::sim::state::Scope;
use crate::sim::{Registration, State};

pub fn generate_jit_config(state: &mut State, call: &Call, scope: Scope) -> Answer {
    #[derive(Deserialize)]
    struct Body {
        name: String,
    }
    let status = state.settings.scale_sets.statuses.register_in_missing_set;
    let set = sets::find(state, call, &scope).map_err(|_| sets::missing(status))?.id;
    let Body { name } = call.json()?;
    if let Some(complaint) = runners::complaint(state, &scope, &name) {
        return Err(exception(400, "ArgumentException", complaint));
    }
    limits::admit_registration(state, &scope)?;
    let runner = state.register_in_scale_set(set, &name).and_then(|id| state.registration(id));
    let runner =
        runner.ok_or_else(|| exception(409, "TaskAgentExistsException", "A runner has that name."))?;
    Ok(Reply::json(
        200,
        &json!({ "runner": show(state, runner), "encodedJITConfig": jit_config(state, runner) }),
    ))
}

pub fn list(state: &State, call: &Call, scope: &Scope) -> Reply {
    let runners = state.runners_of(scope);
    let ids = match call.query("agentName") {
        Some(name) => Vec::from_iter(runners.get(&name)),
        None => runners.values().collect(),
    };
    super::list(state, ids.into_iter().filter_map(|&id| Some(show(state, state.registration(id)?))))
}

pub fn get(state: &State, call: &Call, scope: &Scope) -> Answer {
    Ok(Reply::json(200, &show(state, find(state, call, scope, 404)?)))
}

pub fn remove(state: &mut State, call: &Call, scope: &Scope) -> Answer {
    let statuses = &state.settings.scale_sets.statuses;
    let runner = find(state, call, scope, statuses.remove_unknown_runner)?;
    if runner.busy() {
        let message = "The runner is still running a job.";
        return Err(exception(statuses.remove_busy_runner, "TaskAgentJobStillRunningException", message));
    }
    state.deregister(runner.id);
    Ok(Reply::empty(204))
}

fn find<'a>(
    state: &'a State,
    call: &Call,
    scope: &Scope,
    if_missing: u16,
) -> Result<&'a Registration, Reply> {
    let runner = state.registration(call.id("agents")?).filter(|runner| runner.scope == *scope);
    runner.ok_or_else(|| exception(if_missing, "TaskAgentNotFoundException", "No such runner."))
}

fn show(state: &State, runner: &Registration) -> Value {
    let status = match (state.settings.scale_sets.numeric_status, runner.online) {
        (true, online) => json!(1 + u8::from(online)),
        (false, online) => json!(if online { "online" } else { "offline" }),
    };
    json!({
        "id": runner.id, "name": runner.name, "runnerScaleSetId": runner.scale_set, "runnerGroupId": runner.group,
        "status": status, "busy": json::looks_busy(state, runner), "enabled": true, "ephemeral": true,
        "provisioningState": "Provisioned", "createdOn": state.clock.wall(runner.created_at),
    })
}
