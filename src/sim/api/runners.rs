//! Endpoints for self-hosted runners, at any scope.

use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::reply::{Answer, Page, Reply};
use super::{json, limits};
use crate::sim::runner::jit_config;
use crate::sim::state::{Group, Scope};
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
    let about_labels = if !(1..=100).contains(&labels.len()) {
        Some("A runner must have 1 to 100 labels.")
    } else if labels.iter().any(|label| !(1..256).contains(&label.chars().count())) {
        Some("A label must have 1 to 255 characters.")
    } else {
        None
    };
    if let Some(complaint) = about_labels.or(complaint(state, &scope, &name)) {
        return Err(Reply::error(422, complaint));
    }
    state.group(&scope, runner_group_id).ok_or_else(Reply::not_found)?;
    limits::admit_registration(state, &scope)?;
    let runner = state.register(scope, &name, labels, runner_group_id).and_then(|id| state.registration(id));
    let runner = runner.ok_or_else(|| {
        Reply::error(409, &format!("Already exists - A runner with the name {name} already exists."))
    })?;
    let body =
        json!({ "runner": json::runner(state, runner), "encoded_jit_config": jit_config(state, runner) });
    Ok(Reply::json(201, &body))
}

/// Why a runner of this name cannot register here, a clash aside.
pub fn complaint(state: &State, scope: &Scope, name: &str) -> Option<&'static str> {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if !(1..=64).contains(&name.chars().count()) {
        Some("The runner's name must have 1 to 64 characters.")
    } else if state.settings.quirks.strict_runner_names && !is_plain {
        Some("The runner's name has a character that is not allowed.")
    } else if state.runners_of(scope).len() >= MOST_RUNNERS {
        Some("The runner group has reached its limit of 10000 runners.")
    } else {
        None
    }
}

pub fn list_groups(state: &State, call: &Call) -> Answer {
    if let Scope::Repository(_) = call.scope(state)? {
        return Err(Reply::not_found());
    }
    let show = |group: &&Group| {
        json!({
            "id": group.id, "name": group.name, "default": group.id == 1, "visibility": "all",
            "inherited": false, "allows_public_repositories": group.allows_public_repositories,
            "runners_url": format!("{}{}/{}/runners", state.origin, call.head.uri.path(), group.id),
        })
    };
    let page = Page::of(state, call, state.groups.len(), state.groups.iter());
    Ok(page.reply(call, Some("runner_groups"), |group| (group.id, group.allows_public_repositories), show))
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
