//! The fields that we read of Kubernetes' objects. The parser skips the rest, which is most of them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Kubernetes puts it on each pod of a Job.
pub const JOB_NAME_LABEL: &str = "batch.kubernetes.io/job-name";
/// Which of a pod's containers is the runner. Admission webhooks may add others.
pub const RUNNER_ANNOTATION: &str = "gha_dispatcher_container";

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub resource_version: String,
    /// 1 until the spec first changes.
    pub generation: u64,
    pub creation_timestamp: Timestamp,
    pub deletion_timestamp: Option<String>,
}

/// What can own our other objects.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Kind {
    Job,
    CronJob,
}

impl Meta {
    /// No `blockOwnerDeletion`: some clusters ask a further permission for it.
    pub fn reference(&self, kind: Kind) -> Value {
        json!({ "apiVersion": "batch/v1", "kind": kind, "name": self.name, "uid": self.uid })
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CronJob {
    pub metadata: Meta,
    pub status: CronJobStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CronJobStatus {
    pub active: Vec<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub metadata: Meta,
    pub spec: JobSpec,
    pub status: JobStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct JobSpec {
    pub suspend: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct JobStatus {
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub active_deadline_seconds: Option<u64>,
    pub restart_policy: String,
    pub init_containers: Vec<InitContainer>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InitContainer {
    pub name: String,
    pub restart_policy: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub reason: String,
    pub message: String,
    pub conditions: Vec<Condition>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub state: ContainerState,
    /// How its attempt before this one ended.
    pub last_state: ContainerState,
    pub restart_count: u32,
}

/// At most one is set.
#[derive(Clone, Default, Deserialize)]
pub struct ContainerState {
    pub waiting: Option<StateDetail>,
    pub running: Option<StateDetail>,
    pub terminated: Option<StateDetail>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateDetail {
    pub reason: String,
    pub message: String,
    pub exit_code: i64,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub involved_object: Reference,
    pub reason: String,
    pub message: String,
    /// In UTC, so that later times sort later.
    pub last_timestamp: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
    pub uid: String,
}
