//! Nomad's jobs, allocations and evaluations, read as a phase and a reason.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Deserialize;

use super::VARIABLE_PREFIX;
use crate::{
    backend::TaskOrder,
    model::{Container, Phase},
};

/// Go writes an empty list or map as null.
type Map<T> = Option<BTreeMap<String, T>>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Variable {
    path: String,
    #[serde(default)]
    pub create_time: i64,
}

impl Variable {
    /// The ID of the job that can read it.
    pub fn job(&self) -> Option<&str> {
        self.path.strip_prefix(VARIABLE_PREFIX)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Job {
    #[serde(rename = "ID")]
    pub id: String,
    meta: Map<String>,
    pub status: String,
    pub stop: bool,
    #[serde(default)]
    pub submit_time: i64,
    #[serde(default)]
    pub create_index: u64,
    /// In a listing, only whether it has one.
    #[serde(default)]
    periodic: serde_json::Value,
}

impl Job {
    pub fn meta(&self, key: &str) -> Option<&String> {
        self.meta.as_ref()?.get(key)
    }

    pub fn number(&self, key: &str) -> usize {
        self.meta(key).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    pub fn revision(&self) -> &str {
        self.meta(TaskOrder::REVISION_KEY).map_or("", String::as_str)
    }

    /// Whether it is a periodic job that makes children.
    pub fn is_ticking(&self) -> bool {
        !self.stop && self.periodic["Enabled"] == true
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub node_name: Option<Arc<str>>,
    pub modify_index: u64,
    #[serde(default)]
    pub create_index: u64,
    #[serde(default)]
    pub modify_time: i64,
    /// As in `job.group[2]`.
    #[serde(default)]
    name: String,
    reschedule_tracker: Option<RescheduleTracker>,
    client_status: String,
    client_description: Option<String>,
    desired_status: String,
    desired_description: Option<String>,
    task_states: Map<TaskState>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RescheduleTracker {
    events: Option<Vec<serde::de::IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskState {
    started_at: Option<jiff::Timestamp>,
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

    /// Which of its group's count it is.
    pub fn index(&self) -> u32 {
        self.name.trim_end_matches(']').rsplit('[').next().and_then(|index| index.parse().ok()).unwrap_or(0)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase(), Phase::Ended { .. })
    }

    /// Whether it has failed, and has had fewer than `retries` forerunners.
    pub fn has_retries(&self, retries: usize) -> bool {
        let earlier = self.reschedule_tracker.iter().flat_map(|tracker| tracker.events.iter().flatten());
        self.client_status == "failed" && earlier.count() < retries
    }

    /// The reason and exit code of one that has ended. The code is 0 only if it did all its work.
    pub fn outcome(&self) -> (String, Option<i64>) {
        let Phase::Ended { reason, exit_code, .. } = self.phase() else {
            return ("it has not ended".into(), None);
        };
        let mut tasks = self.task_states.iter().flatten();
        let main = tasks.clone().find(|(name, _)| *name == Container::MAIN).or(tasks.next());
        match main.is_some_and(|(_, task)| task.has_ended_by_itself()) {
            false if self.client_status == "complete" => (format!("it was stopped: {reason}"), None),
            _ => (reason, exit_code.filter(|code| *code != 0 || self.client_status == "complete")),
        }
    }

    pub fn task_count(&self) -> usize {
        self.task_states.as_ref().map_or(0, BTreeMap::len)
    }

    /// The names of the tasks that have logs, in the order in which they started.
    pub fn started_tasks(&self) -> Vec<&str> {
        let times =
            self.task_states.iter().flatten().filter_map(|(name, task)| Some((task.started_at?, name)));
        // Go's zero time is in the year 1.
        let started: BTreeSet<_> = times.filter(|(time, _)| time.as_second() > 0).collect();
        started.into_iter().map(|(_, name)| name.as_str()).collect()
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
        let detail = |key| cause.and_then(|(_, event)| event.details.as_ref()?.get(key));
        Phase::Ended {
            reason: reasons.join("; "),
            exit_code: detail("exit_code").and_then(|code| code.parse().ok()),
            ran_out_of_memory: detail("oom_killed").is_some_and(|flag| flag == "true"),
        }
    }
}

impl TaskState {
    /// One that is told to stop may well exit with 0.
    fn has_ended_by_itself(&self) -> bool {
        let kinds = self.events.iter().flatten().map(|event| event.r#type.as_str());
        let since_start = kinds.rev().take_while(|kind| *kind != "Started");
        since_start.filter(|kind| ["Killing", "Terminated"].contains(kind)).last() == Some("Terminated")
    }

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
    #[serde(default, rename = "Status")]
    pub status: String,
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
