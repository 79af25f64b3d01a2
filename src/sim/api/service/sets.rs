//! Endpoints for scale sets themselves.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{address, check_group, exception};
use crate::sim::api::call::Call;
use crate::sim::api::reply::{Answer, Reply};
use crate::sim::state::Scope;
use crate::sim::{ScaleSet, State};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    name: Option<String>,
    runner_group_id: Option<u64>,
    labels: Option<Vec<Label>>,
    #[serde(default, alias = "RunnerSetting")]
    runner_setting: Value,
}

#[derive(Deserialize)]
struct Label {
    name: String,
}

fn names(labels: Vec<Label>) -> Vec<String> {
    labels.into_iter().map(|label| label.name).collect()
}

pub fn find_group(state: &State, call: &Call) -> Reply {
    let name = call.query("groupName");
    let groups = state.groups.iter().filter(|group| name.as_ref().is_none_or(|name| group.is_named(name)));
    let show = groups.map(
        |group| json!({ "id": group.id, "name": group.name, "size": 0, "isDefaultGroup": group.id == 1 }),
    );
    super::list(state, show)
}

pub fn list(state: &State, call: &Call, scope: &Scope) -> Reply {
    let (group, name) = (call.query("runnerGroupId"), call.query("name"));
    let sets = state.scale_sets().filter(|set| {
        set.scope == *scope
            && group.as_ref().is_none_or(|group| *group == set.group.to_string())
            && name.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(&set.name))
    });
    super::list(state, sets.map(|set| show(state, set)))
}

pub fn create(state: &mut State, call: &Call, scope: Scope) -> Answer {
    let body: Body = call.json()?;
    let name = body.name.filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| exception(400, "ArgumentException", "A scale set needs a name."))?;
    let group = body.runner_group_id.unwrap_or_default();
    check_place(state, &scope, &name, group, None)?;
    let id = state.create_scale_set(scope, &name, names(body.labels.unwrap_or_default()), group);
    state
        .scale_sets
        .entry(id)
        .and_modify(|set| set.disable_update = body.runner_setting["disableUpdate"] == true);
    Ok(Reply::json(200, &show(state, &state.scale_sets[&id])))
}

pub fn update(state: &mut State, call: &Call, scope: &Scope) -> Answer {
    let (set, body) = (find(state, call, scope)?, call.json::<Body>()?);
    let name = body.name.filter(|name| !name.is_empty()).unwrap_or_else(|| set.name.clone());
    let (id, group) = (set.id, body.runner_group_id.filter(|&group| group > 0).unwrap_or(set.group));
    check_place(state, scope, &name, group, Some(id))?;
    state.scale_sets.entry(id).and_modify(|set| (set.name, set.group) = (name, group));
    if let Some(labels) = body.labels.filter(|_| state.settings.scale_sets.labels_can_change) {
        state.label_scale_set(id, names(labels));
    }
    Ok(Reply::json(200, &show(state, &state.scale_sets[&id])))
}

pub fn delete(state: &mut State, call: &Call, scope: &Scope) -> Answer {
    let (set, status) = (find(state, call, scope)?, state.settings.scale_sets.statuses.delete_busy_set);
    if set.running > 0 && status != 204 {
        return Err(exception(
            status,
            "TaskAgentJobStillRunningException",
            "The scale set is running a job.",
        ));
    }
    state.delete_scale_set(set.id);
    Ok(Reply::empty(204))
}

fn check_place(
    state: &State,
    scope: &Scope,
    name: &str,
    group: u64,
    own_id: Option<u64>,
) -> Result<(), Reply> {
    check_group(state, scope, group)?;
    let mut others = state.scale_sets().filter(|set| Some(set.id) != own_id && set.scope == *scope);
    match others.any(|set| set.group == group && set.name.eq_ignore_ascii_case(name)) {
        true => {
            Err(exception(400, "RunnerScaleSetExistsException", "The group has a scale set of that name."))
        }
        false => Ok(()),
    }
}

pub fn missing(status: u16) -> Reply {
    exception(status, "RunnerScaleSetNotFoundException", "No such scale set.")
}

pub fn find<'a>(state: &'a State, call: &Call, scope: &Scope) -> Result<&'a ScaleSet, Reply> {
    let set = state.scale_sets.get(&call.id("runnerscalesets")?);
    set.filter(|set| set.scope == *scope).ok_or_else(|| missing(404))
}

pub fn show(state: &State, set: &ScaleSet) -> Value {
    let (setting, label_type) = match state.settings.scale_sets.capitalized {
        true => ("RunnerSetting", "System"),
        false => ("runnerSetting", "system"),
    };
    let link = |verb| address(state, &format!("_apis/runtime/runnerscalesets/{}/{verb}", set.id));
    json!({
        "id": set.id, "name": set.name, "enabled": true, "createdOn": state.clock.wall(state.clock.start),
        "runnerGroupId": set.group, "runnerGroupName": state.group(&set.scope, set.group).map(|group| &group.name),
        "labels": Value::from_iter(set.labels.iter().map(|name| json!({ "type": label_type, "name": name }))),
        setting: { "disableUpdate": set.disable_update, "ephemeral": true, "isElastic": true },
        "runnerJitConfigUrl": link("generatejitconfig"), "acquireJobsUrl": link("acquirejobs"),
        "statistics": statistics(state, set),
    })
}

pub fn statistics(state: &State, set: &ScaleSet) -> Value {
    let (faults, idle) = (&state.faults.scale_sets, state.idle_runners_in(set.id));
    let assigned = if faults.zero_assigned {
        0
    } else if faults.uncounted_reruns && idle + set.running == 0 {
        set.assigned.keys().filter(|&&job| state.job(job).is_some_and(|job| job.attempt == 1)).count()
    } else {
        set.assigned.len()
    };
    let beyond = if state.settings.scale_sets.shows_jobs_beyond_capacity { set.waiting.len() } else { 0 };
    json!({
        "totalAvailableJobs": set.available.len() + beyond, "totalAcquiredJobs": 0, "totalAssignedJobs": assigned,
        "totalRunningJobs": set.running, "totalRegisteredRunners": set.runners.len(),
        "totalBusyRunners": set.running, "totalIdleRunners": idle,
    })
}
