//! `task list`: each task, its schedule and its runs.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use serde::Serialize;

use super::Session;
use crate::{
    cli::{say, table::table, text},
    model::{BackendKind, RunState, Schedule, TaskRun},
    report::{Rows, span},
    task,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum ScheduleState {
    Active,
    Suspended,
    Missing,
    Outdated,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    backend: BackendKind,
    schedule: Option<&'a Schedule>,
    /// Absent if neither the config nor the backend has a schedule.
    schedule_state: Option<ScheduleState>,
    /// Newest first.
    runs: Vec<TaskRun>,
}

pub async fn run(session: &Session, is_json: bool) -> Result<()> {
    let (mut rows, mut listings) = (Vec::new(), BTreeMap::new());
    for task in &session.setup.config.tasks {
        let (kind, backend) = (task.shape.backend, session.backend(task)?);
        if let Entry::Vacant(entry) = listings.entry(kind) {
            let schedules = backend.schedules().await.context("cannot list the schedules")?;
            entry.insert((schedules, task::runs(backend, None).await?));
        }
        let (schedules, runs) = &listings[&kind];
        let revision = || session.setup.blueprints.schedule_order(task).map(|order| order.revision);
        let schedule_state = match (&task.schedule, schedules.get(&task.id)) {
            (None, None) => None,
            (Some(_), None) => Some(ScheduleState::Missing),
            (Some(schedule), Some(kept)) if *kept == revision()? => {
                Some(if schedule.suspend { ScheduleState::Suspended } else { ScheduleState::Active })
            }
            (_, Some(_)) => Some(ScheduleState::Outdated),
        };
        let runs = runs.iter().filter(|run| run.id.task == task.id).cloned().collect();
        rows.push(Row {
            name: &task.name,
            backend: kind,
            schedule: task.schedule.as_ref(),
            schedule_state,
            runs,
        });
    }
    if is_json {
        say(text::json(&serde_json::json!({ "tasks": rows }))?);
    } else if rows.is_empty() {
        say("the config has no tasks");
    } else {
        let needs_daemon = rows
            .iter()
            .any(|row| matches!(row.schedule_state, Some(ScheduleState::Missing | ScheduleState::Outdated)));
        let heads = ["TASK", "BACKEND", "SCHEDULE", "LAST RUN", "AGE", "STATE"];
        table(heads, &Rows { total: rows.len(), rows }, cells).iter().for_each(say);
        if needs_daemon {
            say(
                "\nA schedule is not as this config says. The daemon sets it: start or reload that, and see its log.",
            );
        }
    }
    Ok(())
}

fn cells(row: &Row) -> [String; 6] {
    let schedule = row.schedule.map(|schedule| format!("{} {}", schedule.cron, schedule.time_zone));
    let state = row.schedule_state.filter(|state| *state != ScheduleState::Active);
    let state = state.map(|state| format!("({state:?})").to_lowercase());
    let last = row.runs.first();
    [
        row.name.into(),
        row.backend.to_string(),
        schedule.into_iter().chain(state).collect::<Vec<_>>().join(" "),
        last.map(|run| run.id.short().to_owned()).unwrap_or_default(),
        last.map(|run| span(run.created, Timestamp::now())).unwrap_or_default(),
        match last.map(|run| &run.state) {
            None => String::new(),
            Some(RunState::Running) => "running".into(),
            Some(RunState::Waiting { reason: None }) => "waiting".into(),
            Some(RunState::Waiting { reason: Some(reason) }) => format!("waiting: {reason}"),
            Some(RunState::Ended(ending)) if ending.is_success() => "succeeded".into(),
            Some(RunState::Ended(ending)) => format!("failed: {}", ending.reason),
        },
    ]
}
