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
        // An allocation counts as running as soon as any task does, a prestart one too.
        let is_pending = || match runner {
            Some((_, task)) => task.state == "pending",
            None => tasks().any(|(_, task)| task.state == "pending"),
        };
        match self.client_status.as_str() {
            "unknown" => Phase::Unreachable,
            "complete" | "failed" | "lost" => {
                let task = tasks().find(|(_, task)| task.failed).or(runner).or(tasks().next());
                self.ending(task.and_then(|(name, task)| Some((name.as_str(), task.cause_of_death()?))))
            }
            "running" if !is_pending() => Phase::Running,
            _ => Phase::Starting { detail: self.progress() },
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
        let own_exit = main.and_then(|(name, task)| Some((name, task.last_exit(self.has_late_sidecar())?)));
        match own_exit.and_then(|(name, exit)| Some((name, exit, exit.exit_code()?))) {
            Some((name, exit, code)) => (format!("task {name}: {}", exit.display_message), Some(code)),
            None if self.client_status == "complete" => ("it was stopped".into(), None),
            None => (reason, exit_code.filter(|code| *code != 0)),
        }
    }

    /// Whether a sidecar could not join the main container's network, as that had finished by itself.
    fn has_late_sidecar(&self) -> bool {
        let mut events = self.task_states.iter().flatten().flat_map(|(_, task)| task.events.iter().flatten());
        let is_late = |event: &TaskEvent| {
            let says = |words: &&str| event.display_message.contains(*words);
            event.r#type == "Driver Failure" && ["running container", "No such container"].iter().any(says)
        };
        self.desired_status == "run" && events.any(is_late)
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
            exit_code: cause.and_then(|(_, event)| event.exit_code()),
            ran_out_of_memory: detail("oom_killed").is_some_and(|flag| flag == "true"),
        }
    }
}

impl TaskEvent {
    fn exit_code(&self) -> Option<i64> {
        self.details.as_ref()?.get("exit_code")?.parse().ok()
    }
}

impl TaskState {
    /// Nothing, if it was told to stop before then, even as it started: it may well have exited with 0.
    fn last_exit(&self, ignores_stop: bool) -> Option<&TaskEvent> {
        let mut earlier = self.events.iter().flatten().rev().skip_while(|event| event.r#type != "Terminated");
        let exit = earlier.next()?;
        (ignores_stop || earlier.all(|event| event.r#type != "Killing")).then_some(exit)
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each event is a type, and after a colon its message. A task that is `Terminated` exits with 0.
    fn exit_code(status: &str, main: &[&str], sidecar: &[&str]) -> Option<i64> {
        let task = |events: &[&str], failed: bool| {
            let event = |text: &&str| {
                let (kind, message) = text.split_once(':').unwrap_or((text, ""));
                let details = (kind == "Terminated").then(|| json!({ "exit_code": "0" }));
                json!({ "Type": kind, "DisplayMessage": message, "Details": details })
            };
            json!({ "State": "dead", "Failed": failed, "Events": Value::from_iter(events.iter().map(event)) })
        };
        let tasks = json!({ "runner": task(main, false), "beside": task(sidecar, status == "failed") });
        let allocation = json!({
            "ID": "a", "JobID": "j", "ModifyIndex": 1, "ClientStatus": status, "DesiredStatus": "run", "TaskStates": tasks,
        });
        serde_json::from_value::<Allocation>(allocation).unwrap().outcome().1
    }

    #[test]
    fn only_a_main_task_that_nothing_has_told_to_stop_succeeds() {
        assert_eq!(exit_code("complete", &["Started", "Terminated", "Killing"], &[]), Some(0));
        let killed = ["Started", "Killing", "Terminated", "Killed"];
        for events in [&killed[..], &["Killing", "Started", "Terminated"], &["Killing"]] {
            assert_eq!(exit_code("complete", events, &[]), None, "{events:?}");
        }
        let late = ["Driver Failure:cannot join network of a non running container"];
        assert_eq!(exit_code("failed", &["Started", "Terminated"], &late), Some(0));
        assert_eq!(exit_code("failed", &killed, &late), Some(0));
        assert_eq!(exit_code("failed", &killed, &["Driver Failure:Failed to pull"]), None);
    }
}
