//! The few fields that we read of GitHub's replies. Anything that GitHub may leave out or add to is
//! optional or open, since one odd job must not fail its whole page.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;

use crate::model::{self, JobId, JobStatus, Labels, Owner, Presence, RegistrationId, RunId};

/// One page of any list.
#[derive(Deserialize)]
pub struct Page<T> {
    #[serde(alias = "workflow_runs", alias = "jobs", alias = "runners")]
    pub items: Vec<T>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Repository {
    pub full_name: Arc<str>,
    /// True of an enterprise's internal repositories as well.
    pub private: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub status: Option<String>,
    pub run_attempt: Option<u32>,
    pub updated_at: Option<Timestamp>,
    pub repository: Repository,
}

#[derive(Deserialize)]
pub struct Job {
    id: JobId,
    run_id: RunId,
    name: Option<Arc<str>>,
    status: String,
    labels: Option<Labels>,
    created_at: Option<Timestamp>,
    runner_name: Option<String>,
}

impl Job {
    pub fn into_model(self, repository: &Repository, owner: &Owner) -> model::Job {
        let status = match self.status.as_str() {
            "queued" => JobStatus::Queued,
            "in_progress" => JobStatus::Running,
            "completed" => JobStatus::Completed,
            _ => JobStatus::Held,
        };
        // A queued job can name a runner that it does not have.
        let has_begun = matches!(status, JobStatus::Running | JobStatus::Completed);
        model::Job {
            id: self.id,
            run: self.run_id,
            repository: repository.full_name.clone(),
            is_public: !repository.private,
            name: self.name.unwrap_or_default(),
            labels: self.labels.unwrap_or_default(),
            status,
            created: self.created_at.unwrap_or_default(),
            runner: self.runner_name.filter(|_| has_begun).and_then(|name| owner.claim(&name)),
        }
    }
}

#[derive(Deserialize)]
pub struct Runner {
    pub id: RegistrationId,
    name: String,
    status: String,
    busy: bool,
}

impl Runner {
    /// Nothing, if the runner is not ours.
    pub fn into_model(self, owner: &Owner) -> Option<model::Registration> {
        let presence = match (self.busy, self.status.as_str()) {
            (true, _) => Presence::Busy,
            (false, "online") => Presence::Idle,
            (false, _) => Presence::Offline,
        };
        Some(model::Registration { runner: owner.claim(&self.name)?, id: self.id, presence })
    }
}

#[derive(Deserialize)]
pub struct JitConfig {
    pub runner: Runner,
    pub encoded_jit_config: String,
}

#[derive(Default, Deserialize)]
pub struct Refusal {
    pub message: String,
}
