//! Jobs, pods and their warnings, read as a phase and a reason.
//!
//! No reason quotes what a container or a probe wrote: that may hold a secret.

use super::{
    STOPPED_DEADLINE_SECONDS,
    objects::{Condition, ContainerStatus, Event, Job, Pod, RUNNER_ANNOTATION, StateDetail},
};
use crate::model::Phase;

const POD_DELETED: &str = "the pod was deleted";
const SET_UP_FAILURES: [&str; 6] = [
    "FailedAttachVolume",
    "FailedCreatePodContainer",
    "FailedCreatePodSandBox",
    "FailedMapVolume",
    "FailedMount",
    "NetworkNotReady",
];

impl Job {
    /// The phase, as far as it shows without a pod.
    pub fn phase(&self) -> Phase {
        if self.end().is_some() {
            Phase::ended(POD_DELETED, None)
        } else if self.spec.suspend {
            Phase::Partial
        } else {
            Phase::Pending { reason: None }
        }
    }

    pub fn end(&self) -> Option<&Condition> {
        self.first_of(["Complete", "Failed"])
    }

    /// Why the Job itself ends its pod, if it does.
    pub fn verdict(&self) -> Option<Warning> {
        // The other reason only says that the pod failed.
        let failure = self.failure().filter(|failure| failure.reason != "BackoffLimitExceeded")?;
        Some(Warning::Doomed(sentence(&failure.reason, &failure.message)))
    }

    /// Since 1.31, `FailureTarget` comes first, and `Failed` once the pods have ended.
    pub fn failure(&self) -> Option<&Condition> {
        self.first_of(["FailureTarget", "Failed"])
    }

    fn first_of(&self, kinds: [&str; 2]) -> Option<&Condition> {
        kinds.iter().find_map(|kind| find(&self.status.conditions, kind, "True"))
    }
}

impl Pod {
    pub fn is_placed(&self) -> bool {
        !self.spec.node_name.is_empty()
    }

    /// Whether the pod would go on if left alone. Sidecars end by themselves after the others.
    pub fn lives(&self) -> bool {
        let containers = &self.status.container_statuses;
        !self.is_over()
            && (containers.is_empty() || containers.iter().any(|one| one.state.terminated.is_none()))
    }

    pub fn is_over(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.status.phase.as_str())
    }

    pub fn phase(&self) -> Phase {
        let conditions = &self.status.conditions;
        if self.has_ended() {
            self.ending()
        } else if !self.is_placed() {
            let obstacle = find(conditions, "PodScheduled", "False");
            Phase::Pending { reason: obstacle.map(|obstacle| sentence(&obstacle.reason, &obstacle.message)) }
        } else if self.runner().is_none_or(|runner| runner.state.waiting.is_some()) {
            Phase::Starting { detail: self.progress() }
        } else if self.is_on_silent_node() {
            Phase::Unreachable
        } else {
            Phase::Running
        }
    }

    /// The phase of a pod that is over, or no longer exists.
    pub fn ending(&self) -> Phase {
        let status = &self.status;
        let by_cluster = if self.spec.active_deadline_seconds == Some(STOPPED_DEADLINE_SECONDS) {
            Some("stopped by the dispatcher".into())
        } else if !status.reason.is_empty() {
            Some(sentence(&status.reason, &status.message))
        } else if let Some(disruption) = find(&status.conditions, "DisruptionTarget", "True") {
            Some(sentence(&disruption.reason, &disruption.message))
        } else {
            self.metadata.deletion_timestamp.as_ref().map(|_| POD_DELETED.into())
        };
        let failed_init =
            status.init_container_statuses.iter().filter_map(exit).find(|(_, end)| end.exit_code != 0);
        let culprit = self.runner().and_then(exit).or(failed_init);
        let by_container = culprit.map(|(name, end)| end.describe(name));
        let reasons: Vec<String> = [by_cluster, by_container].into_iter().flatten().collect();
        Phase::Ended {
            reason: if reasons.is_empty() { "the pod has ended".into() } else { reasons.join("; ") },
            exit_code: culprit.map(|(_, end)| end.exit_code),
            ran_out_of_memory: culprit.is_some_and(|(_, end)| end.reason == "OOMKilled"),
        }
    }

    pub fn runner(&self) -> Option<&ContainerStatus> {
        let name = self.metadata.annotations.get(RUNNER_ANNOTATION)?;
        self.status.container_statuses.iter().find(|container| container.name == *name)
    }

    pub fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    /// The runner's own end counts, since its sidecars may take long to follow.
    fn has_ended(&self) -> bool {
        let is_explained = |(_, end): (_, &StateDetail)| {
            // The kubelet says why it killed a pod only with the last status, a moment later.
            let was_killed = end.reason == "Error" && end.exit_code > 128;
            !was_killed || self.containers().any(|container| container.state.running.is_some())
        };
        self.is_over() || self.runner().and_then(exit).is_some_and(is_explained)
    }

    /// For a node that stops reporting, the control plane changes `Ready` and nothing else.
    fn is_on_silent_node(&self) -> bool {
        let conditions = &self.status.conditions;
        find(conditions, "ContainersReady", "True").is_some()
            && find(conditions, "Ready", "False")
                .is_some_and(|ready| ready.reason != "ReadinessGatesNotReady")
    }

    /// What holds the runner up, if its containers' states tell.
    fn progress(&self) -> Option<String> {
        const ROUTINE: [&str; 2] = ["ContainerCreating", "PodInitializing"];
        let stuck = self.containers().find_map(|container| {
            let waiting =
                container.state.waiting.as_ref().filter(|state| !ROUTINE.contains(&state.reason.as_str()))?;
            Some(format!("container {}: {}", container.name, sentence(&waiting.reason, &waiting.message)))
        });
        // They start in order, so the last that runs is the one that the next waits for.
        let running = self.status.init_container_statuses.iter().rfind(|init| init.state.running.is_some());
        stuck.or_else(|| running.map(|init| format!("waiting for container {}", init.name)))
    }
}

impl ContainerStatus {
    pub fn has_started(&self) -> bool {
        self.state.running.is_some() || exit(self).is_some() || self.last_state.terminated.is_some()
    }
}

impl StateDetail {
    /// This, as the end of `container`.
    pub fn describe(&self, container: &str) -> String {
        // Otherwise the message is the container's own.
        let is_runtimes = ["StartError", "ContainerCannotRun"].contains(&self.reason.as_str());
        let cause = sentence(&self.reason, if is_runtimes { &self.message } else { "" });
        format!("container {container} exited with code {} ({cause})", self.exit_code)
    }
}

/// What a pod's own status does not tell.
#[derive(Clone, Debug, PartialEq)]
pub enum Warning {
    /// The Job cannot have its pod.
    NoPod(String),
    /// The kubelet cannot set the pod up.
    NoStart(String),
    /// A check with `teardown` failed.
    Unhealthy(String),
    /// The Job is ending its pod.
    Doomed(String),
}

impl Event {
    /// The name of the Job that this is about, and the warning.
    pub fn warning(&self) -> Option<(&str, Warning)> {
        // From the tenth message on that differs from the others of its reason.
        let message = self.message.trim_start_matches("(combined from similar events): ");
        let (name, text) = (self.involved_object.name.as_str(), sentence(&self.reason, message));
        let job_of_pod = || Some(name.rsplit_once('-')?.0);
        match (self.involved_object.kind.as_str(), self.reason.as_str()) {
            ("Job", "FailedCreate") => Some((name, Warning::NoPod(text))),
            ("Pod", "Unhealthy") if !message.starts_with("Readiness") => {
                let without_output = message.split(':').next()?;
                Some((job_of_pod()?, Warning::Unhealthy(without_output.to_lowercase())))
            }
            ("Pod", reason) if SET_UP_FAILURES.contains(&reason) => {
                Some((job_of_pod()?, Warning::NoStart(text)))
            }
            _ => None,
        }
    }
}

impl Warning {
    /// `phase`, with what this warning adds to it. One that the phase has outlived adds nothing.
    pub fn explain(&self, phase: Phase, has_pod: bool) -> Phase {
        match (self, phase) {
            (Self::NoPod(text), Phase::Pending { .. }) if !has_pod => match text.contains("exceeded quota") {
                true => Phase::Pending { reason: Some(text.clone()) },
                // Waiting cures no other refusal, so the start deadline has to run.
                false => Phase::Starting { detail: Some(text.clone()) },
            },
            (Self::NoStart(text), Phase::Starting { detail: None }) => {
                Phase::Starting { detail: Some(text.clone()) }
            }
            (Self::Unhealthy(text), Phase::Starting { detail: Some(detail) }) => {
                Phase::Starting { detail: Some(format!("{detail}; {text}")) }
            }
            (Self::Doomed(text), Phase::Ended { reason, exit_code, ran_out_of_memory }) => {
                Phase::Ended { reason: format!("{text}; {reason}"), exit_code, ran_out_of_memory }
            }
            (Self::Unhealthy(text), Phase::Ended { reason, exit_code, ran_out_of_memory })
                if exit_code != Some(0) =>
            {
                Phase::Ended {
                    reason: format!("{reason}; before that, a {text}"),
                    exit_code,
                    ran_out_of_memory,
                }
            }
            (_, phase) => phase,
        }
    }
}

fn find<'a>(conditions: &'a [Condition], kind: &str, status: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.r#type == kind && condition.status == status)
}

/// A container's name and end. The kubelet makes one up for a container that never started.
fn exit(container: &ContainerStatus) -> Option<(&str, &StateDetail)> {
    let end = container.state.terminated.as_ref().filter(|end| end.reason != "ContainerStatusUnknown")?;
    Some((&container.name, end))
}

pub fn sentence(reason: &str, message: &str) -> String {
    match message.trim() {
        "" => reason.into(),
        message => format!("{reason}: {message}"),
    }
}
