//! Endpoints for self-hosted runners, at any scope.

use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::json;
use super::reply::{Answer, Page, Reply};
use crate::sim::runner::jit_config;
use crate::sim::{Registration, State};

const MOST_RUNNERS: usize = 10_000;

pub fn list(state: &State, call: &Call) -> Answer {
    let runners = state.runners_of(&call.scope(state)?);
    let page = match call.query("name").map(|name| runners.get(&name).into_iter()) {
        Some(named) => Page::of(state, call, named.len(), named),
        None => Page::of(state, call, runners.len(), runners.values()),
    };
    Ok(page.reply(
        call,
        Some("runners"),
        |&&id| state.registration(id).map(|runner| version(state, runner)),
        |&&id| state.registration(id).map(|runner| json::runner(state, runner)).into(),
    ))
}

pub fn get(state: &State, call: &Call) -> Answer {
    let runner = find(state, call)?;
    Ok(Reply::versioned(call, version(state, runner), || json::runner(state, runner)))
}

pub fn delete(state: &mut State, call: &Call) -> Answer {
    let runner = find(state, call)?;
    if runner.busy() {
        let message =
            format!("Bad request - Runner {} is currently running a job and cannot be deleted.", runner.name);
        return Err(Reply::error(422, &message));
    }
    state.deregister(runner.id);
    Ok(Reply::empty(204))
}

pub fn generate_jit_config(state: &mut State, call: &Call) -> Answer {
    #[derive(Deserialize)]
    struct Body {
        name: String,
        runner_group_id: u64,
        labels: Vec<String>,
    }
    let scope = call.scope(state)?;
    let Body { name, runner_group_id, labels } = call.json()?;
    let complaint = if !(1..=64).contains(&name.chars().count()) {
        Some("The runner's name must have 1 to 64 characters.")
    } else if !(1..=100).contains(&labels.len()) {
        Some("A runner must have 1 to 100 labels.")
    } else if labels.iter().any(|label| !(1..256).contains(&label.chars().count())) {
        Some("A label must have 1 to 255 characters.")
    } else if state.runners_of(&scope).len() >= MOST_RUNNERS {
        Some("The runner group has reached its limit of 10000 runners.")
    } else {
        None
    };
    if let Some(complaint) = complaint {
        return Err(Reply::error(422, complaint));
    }
    let runner = state.register(scope, &name, labels, runner_group_id).and_then(|id| state.registration(id));
    let runner = runner.ok_or_else(|| {
        Reply::error(409, &format!("Already exists - A runner with the name {name} already exists."))
    })?;
    let body =
        json!({ "runner": json::runner(state, runner), "encoded_jit_config": jit_config(state, runner) });
    Ok(Reply::json(201, &body))
}

fn find<'a>(state: &'a State, call: &Call) -> Result<&'a Registration, Reply> {
    let scope = call.scope(state)?;
    state
        .registration(call.id("runners")?)
        .filter(|runner| runner.scope == scope)
        .ok_or_else(Reply::not_found)
}

fn version(state: &State, runner: &Registration) -> (u64, bool, bool) {
    (runner.id, runner.online, json::looks_busy(state, runner))
}
