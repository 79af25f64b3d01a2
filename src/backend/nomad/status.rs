//! Nomad's allocations and evaluations, read as a phase and a reason.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use crate::model::{Container, Phase};

/// Go writes an empty list or map as null.
type Map<T> = Option<BTreeMap<String, T>>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub node_name: Option<Arc<str>>,
    pub modify_index: u64,
    client_status: String,
    client_description: Option<String>,
    desired_status: String,
    desired_description: Option<String>,
    task_states: Map<TaskState>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskState {
    state: String,
    #[serde(default)]
    failed: bool,
    events: Option<Vec<TaskEvent>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskEvent {
    r#type: String,
    #[serde(default)]
    display_message: String,
    details: Map<String>,
}

impl Allocation {
    pub fn phase(&self) -> Phase {
        let tasks = || self.task_states.iter().flatten();
        let runner = tasks().find(|(name, _)| *name == Container::MAIN);
        match self.client_status.as_str() {
            "unknown" => Phase::Unreachable,
            "complete" | "failed" | "lost" => {
                let task = tasks().find(|(_, task)| task.failed).or(runner).or(tasks().next());
                self.ending(task.and_then(|(name, task)| Some((name.as_str(), task.cause_of_death()?))))
            }
            // An allocation counts as running as soon as any task does, a prestart one too.
            _ => match runner
                .into_iter()
                .chain(tasks().filter(|_| runner.is_none()))
                .any(|(_, task)| task.state == "pending")
            {
                false if self.client_status == "running" => Phase::Running,
                _ => Phase::Starting { detail: self.progress() },
            },
        }
    }

    /// What the tasks that have not finished did last.
    fn progress(&self) -> Option<String> {
        let unfinished = self.task_states.iter().flatten().filter(|(_, task)| task.state != "dead");
        let last = unfinished.filter_map(|(name, task)| Some((name, task.events.as_ref()?.last()?)));
        let steps: Vec<_> =
            last.map(|(name, event)| format!("task {name}: {}", event.display_message)).collect();
        (!steps.is_empty()).then(|| steps.join("; "))
    }

    fn ending(&self, cause: Option<(&str, &TaskEvent)>) -> Phase {
        let by_task = cause.map(|(name, event)| format!("task {name}: {}", event.display_message));
        let by_server =
            self.desired_description.clone().filter(|text| self.desired_status != "run" && !text.is_empty());
        let reasons: Vec<String> =
            [by_server, by_task.or(self.client_description.clone())].into_iter().flatten().collect();
        let exit_code = cause.and_then(|(_, event)| event.details.as_ref()?.get("exit_code")?.parse().ok());
        Phase::Ended { reason: reasons.join("; "), exit_code }
    }
}

impl TaskState {
    fn cause_of_death(&self) -> Option<&TaskEvent> {
        // These follow from the cause, and say nothing about it.
        const AFTERMATH: [&str; 4] = ["Not Restarting", "Killed", "Alloc Unhealthy", "Sibling Task Failed"];
        let events =
            || self.events.iter().flatten().rev().filter(|event| !AFTERMATH.contains(&event.r#type.as_str()));
        let is_plain_kill = |event: &&TaskEvent| event.display_message.starts_with("Sent interrupt");
        events().find(|event| !is_plain_kill(event)).or_else(|| events().next())
    }
}

#[derive(Deserialize)]
pub struct Evaluation {
    #[serde(rename = "JobID")]
    pub job_id: String,
    #[serde(rename = "FailedTGAllocs")]
    failures: Map<PlacementFailure>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PlacementFailure {
    nodes_evaluated: u64,
    constraint_filtered: Map<u64>,
    class_filtered: Map<u64>,
    dimension_exhausted: Map<u64>,
    quota_exhausted: Option<Vec<String>>,
}

impl Evaluation {
    /// Why the job could not be placed, if so. Nomad gives only counts, and no sentence.
    pub fn obstacle(&self) -> Option<String> {
        let failure = self.failures.as_ref()?.values().next()?;
        let nodes = |count: &u64| if *count == 1 { "1 node".into() } else { format!("{count} nodes") };
        let full = failure.dimension_exhausted.iter().flatten();
        let unfit = failure.constraint_filtered.iter().flatten();
        let mut reasons: Vec<String> = full
            .map(|(resource, count)| format!("{resource} is exhausted on {}", nodes(count)))
            .chain(unfit.map(|(constraint, count)| format!("`{constraint}` rules out {}", nodes(count))))
            .chain(failure.quota_exhausted.iter().flatten().map(|quota| format!("quota reached: {quota}")))
            .collect();
        if reasons.is_empty() && failure.nodes_evaluated == 0 {
            reasons.push("no eligible node is in its datacenters and node pool".into());
        } else if reasons.is_empty() {
            let classes = failure.class_filtered.iter().flatten();
            reasons.extend(
                classes.map(|(class, count)| format!("{} of class `{class}` ruled out", nodes(count))),
            );
        }
        Some(reasons.join("; ")).filter(|reason| !reason.is_empty())
    }
}
