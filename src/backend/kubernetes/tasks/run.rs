//! One Job of a task and its pods, read as a state.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::plumbing::INDEX_ANNOTATION;
use crate::{
    backend::kubernetes::{
        api::Change,
        objects::{ContainerStatus, Job, Pod},
        status::{Warning, sentence},
        watch::News,
    },
    model::{Ending, Phase, RunState},
};

/// On a Job that we have ended: its [`Verdict`].
pub const VERDICT_ANNOTATION: &str = "gha_dispatcher_verdict";
const RETRIES_ANNOTATION: &str = "gha_dispatcher_retries";
/// A Job that has not been resumed after this long never will be.
const LONGEST_START: SignedDuration = SignedDuration::from_mins(3);

/// Why we have ended a run. Kubernetes would only say that its deadline has passed.
#[derive(Serialize, Deserialize)]
pub struct Verdict {
    pub exit_code: Option<i64>,
    pub reason: String,
}

#[derive(Clone, Default)]
pub struct Run {
    job: Option<Job>,
    /// By uid.
    pods: BTreeMap<String, Pod>,
    /// The latest and its time, by the uid of the Job or pod. An earlier run may have had the same name.
    warnings: BTreeMap<String, (Option<String>, Warning)>,
}

impl Run {
    pub fn apply(&mut self, news: News) {
        match news {
            News::Job(Change::Written(job)) => self.job = Some(job),
            News::Job(Change::Deleted(_)) => self.job = None,
            News::Pod(Change::Written(pod)) => drop(self.pods.insert(pod.metadata.uid.clone(), pod)),
            News::Pod(Change::Deleted(pod)) => drop(self.pods.remove(&pod.metadata.uid)),
            News::Event(Change::Written(event)) => {
                let (uid, time) = (&event.involved_object.uid, &event.last_timestamp);
                let is_ours =
                    self.pods.contains_key(uid) || self.job.iter().any(|job| job.metadata.uid == *uid);
                let is_latest = self.warnings.get(uid).is_none_or(|(known, _)| known <= time);
                if let Some((_, warning)) = event.warning().filter(|_| is_ours && is_latest) {
                    self.warnings.insert(uid.clone(), (time.clone(), warning));
                }
            }
            News::Event(Change::Deleted(_)) => {}
        }
    }

    pub fn created(&self) -> Timestamp {
        let all = self.job.iter().map(|job| &job.metadata).chain(self.pods.values().map(|pod| &pod.metadata));
        all.map(|meta| meta.creation_timestamp).min().unwrap_or_default()
    }

    pub fn pod(&self, uid: &str) -> Option<&Pod> {
        self.pods.get(uid)
    }

    /// The oldest first.
    pub fn pods(&self) -> Vec<&Pod> {
        let mut pods = Vec::from_iter(self.pods.values());
        pods.sort_by_key(|pod| pod.metadata.creation_timestamp);
        pods
    }

    pub fn state(&self) -> RunState {
        let living =
            Vec::from_iter(self.pods.values().filter(|pod| !pod.is_over()).map(|pod| self.phase(pod)));
        if living.is_empty() {
            return self
                .ending()
                .map_or_else(|| RunState::Waiting { reason: self.hindrance() }, RunState::Ended);
        }
        let reasons = living.into_iter().map(|phase| match phase {
            Phase::Pending { reason } | Phase::Starting { detail: reason } => Some(reason),
            Phase::Unreachable => Some(Some("its node is silent".into())),
            _ => None,
        });
        match reasons.collect::<Option<Vec<_>>>() {
            Some(reasons) => RunState::Waiting { reason: reasons.into_iter().flatten().next() },
            None => RunState::Running,
        }
    }

    fn phase(&self, pod: &Pod) -> Phase {
        self.explain(&pod.metadata.uid, pod.phase(), true)
    }

    fn explain(&self, uid: &str, phase: Phase, has_pod: bool) -> Phase {
        self.warnings.get(uid).into_iter().fold(phase, |phase, (_, warning)| warning.explain(phase, has_pod))
    }

    /// Why a Job that goes on has no pod that lives.
    fn hindrance(&self) -> Option<String> {
        let job = self.job.as_ref().filter(|job| job.failure().is_none())?;
        if job.spec.suspend {
            return Some("its Job is suspended".into());
        }
        match self.explain(&job.metadata.uid, Phase::Pending { reason: None }, false) {
            Phase::Pending { reason: Some(text) } | Phase::Starting { detail: Some(text) } => Some(text),
            _ => {
                let culprit = self.culprit()?;
                let attempts = self.pods.values().filter(|pod| pod.index() == culprit.index()).count();
                let reason = self.verdict_on(culprit).reason;
                (attempts <= culprit.retries() as usize).then(|| format!("{reason}; it is retried"))
            }
        }
    }

    /// Holds only if no pod lives.
    fn ending(&self) -> Option<Ending> {
        let Some(job) = &self.job else {
            return Some(Ending::without_code(self.created(), "its Job was deleted"));
        };
        let Some(end) = job.end() else {
            let limit = job.metadata.creation_timestamp.checked_add(LONGEST_START).ok()?;
            let is_cut_short = job.spec.suspend && job.metadata.generation == 1 && limit < Timestamp::now();
            return is_cut_short.then(|| Ending::without_code(limit, "its start was cut short"));
        };
        let ours =
            job.metadata.annotations.get(VERDICT_ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
        let by_job = |exit_code| Verdict { exit_code, reason: sentence(&end.reason, &end.message) };
        let Verdict { exit_code, reason } = match (end.r#type.as_str(), end.reason.as_str()) {
            ("Complete", _) => Verdict { exit_code: Some(0), reason: "it has succeeded".into() },
            (_, "DeadlineExceeded") => ours.unwrap_or_else(|| by_job(Some(Ending::TIMED_OUT))),
            _ => self.culprit().map(|pod| self.verdict_on(pod)).or(ours).unwrap_or_else(|| by_job(None)),
        };
        Some(Ending { ended: end.last_transition_time.unwrap_or_else(|| self.created()), exit_code, reason })
    }

    /// The latest failure among the completions that have not succeeded since.
    fn culprit(&self) -> Option<&Pod> {
        let pods = self.pods();
        let succeeded = pods.iter().filter(|pod| pod.status.phase == "Succeeded").map(|pod| pod.index());
        let succeeded = BTreeSet::from_iter(succeeded);
        pods.into_iter().rfind(|pod| pod.status.phase == "Failed" && !succeeded.contains(&pod.index()))
    }

    fn verdict_on(&self, pod: &Pod) -> Verdict {
        let (reason, exit_code) = match self.phase(pod) {
            Phase::Ended { reason, exit_code, .. } => (reason, exit_code),
            _ => ("its pod has failed".into(), None),
        };
        let completion = pod.index().map(|index| format!("completion {index}: ")).unwrap_or_default();
        // A container that is evicted may well exit with 0.
        Verdict { exit_code: exit_code.filter(|code| *code != 0), reason: completion + &reason }
    }
}

impl Pod {
    /// Absent if its run has one completion.
    pub fn index(&self) -> Option<u32> {
        self.metadata.annotations.get(INDEX_ANNOTATION)?.parse().ok()
    }

    fn retries(&self) -> u32 {
        self.metadata.annotations.get(RETRIES_ANNOTATION).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    /// Whether `container` runs beside the main one, and not before it or as it.
    pub fn is_sidecar(&self, container: &str) -> bool {
        match self.spec.init_containers.iter().find(|init| init.name == container) {
            Some(init) => init.restart_policy == "Always",
            None => self.runner().is_none_or(|main| main.name != container),
        }
    }

    /// Whether the kubelet starts `container` again if it fails.
    pub fn restarts(&self, container: &str) -> bool {
        self.spec.restart_policy == "OnFailure" || self.is_sidecar(container)
    }

    /// Whether `container` will write no more.
    pub fn is_done_with(&self, container: &ContainerStatus) -> bool {
        let is_final =
            |code| !self.restarts(&container.name) || code == 0 && !self.is_sidecar(&container.name);
        self.is_over() || container.state.terminated.as_ref().is_some_and(|end| is_final(end.exit_code))
    }

    /// How `container` has failed, if that was the last retry in place that its task allows.
    pub fn last_failure(&self, container: &ContainerStatus) -> Option<Verdict> {
        let ContainerStatus { name, state, last_state, .. } = container;
        let counted = self.containers().filter(|one| !self.is_sidecar(&one.name));
        let is_last = self.spec.restart_policy == "OnFailure"
            && !self.is_sidecar(name)
            && counted.map(|one| one.restart_count).sum::<u32>() >= self.retries();
        let end = if state.waiting.is_some() { &last_state.terminated } else { &state.terminated };
        let end = end.as_ref().filter(|end| is_last && end.exit_code != 0)?;
        Some(Verdict { exit_code: Some(end.exit_code), reason: end.describe(name) })
    }
}
