//! The few fields that we read of GitHub's replies. Anything that GitHub may leave out or add to is
//! optional or open, since one odd job must not fail its whole page.

use std::{fmt, marker::PhantomData, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de};

use crate::model::{
    self, Conclusion, JobId, JobStatus, Labels, Origin, Owner, Presence, RegistrationId, RunId, Sighting,
    WorkflowId,
};

/// One page of any list.
#[derive(Deserialize)]
#[serde(remote = "Self")]
pub struct Page<T> {
    #[serde(alias = "workflow_runs", alias = "jobs", alias = "runners")]
    #[serde(alias = "repositories", alias = "runner_groups")]
    pub items: Vec<T>,
    pub total_count: Option<usize>,
}

/// An organization's repositories come as a bare array. serde's `untagged` would copy the whole page first.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for Page<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Either<T> {
            type Value = Page<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Page<T>, A::Error> {
                Page::deserialize(de::value::MapAccessDeserializer::new(map))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Page<T>, A::Error> {
                Ok(Page {
                    items: Vec::deserialize(de::value::SeqAccessDeserializer::new(items))?,
                    total_count: None,
                })
            }
        }
        deserializer.deserialize_any(Either(PhantomData))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Repository {
    pub id: Option<u64>,
    pub full_name: Arc<str>,
    /// True of an enterprise's internal repositories as well.
    #[serde(default)]
    pub private: bool,
}

/// A repository, as its organization lists it.
#[derive(Clone, Deserialize)]
pub struct Entry {
    pub full_name: Arc<str>,
    pub archived: Option<bool>,
    pub pushed_at: Option<Timestamp>,
}

#[derive(Clone, Deserialize)]
pub struct Group {
    pub id: u64,
    pub name: String,
    pub allows_public_repositories: Option<bool>,
}

impl Group {
    /// Only if GitHub says so.
    pub fn refuses_public(&self) -> bool {
        self.allows_public_repositories == Some(false)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub status: Option<String>,
    pub run_attempt: Option<u32>,
    pub updated_at: Option<Timestamp>,
    pub repository: Repository,
    pub conclusion: Option<String>,
    pub workflow_id: Option<u64>,
    event: Option<Arc<str>>,
    head_branch: Option<Arc<str>>,
}

impl Run {
    /// All that a delivery says of a job's run.
    pub fn delivered(id: RunId, repository: Repository) -> Self {
        let (status, run_attempt, updated_at, conclusion, workflow_id, event, head_branch) =
            Default::default();
        Self { id, status, run_attempt, updated_at, repository, conclusion, workflow_id, event, head_branch }
    }

    pub fn origin(&self) -> Origin {
        let workflow = WorkflowId { repository: self.repository.full_name.clone(), id: self.workflow_id };
        Origin { workflow, event: self.event.clone(), branch: self.head_branch.clone() }
    }

    pub fn is_over(&self) -> bool {
        self.status.as_deref() == Some("completed")
    }
}

#[derive(Deserialize)]
pub struct Job {
    id: JobId,
    run_id: RunId,
    run_attempt: Option<u32>,
    name: Option<Arc<str>>,
    pub status: String,
    conclusion: Option<String>,
    labels: Option<Labels>,
    created_at: Option<Timestamp>,
    started_at: Option<Timestamp>,
    completed_at: Option<Timestamp>,
    runner_name: Option<String>,
}

impl Job {
    /// `attempt` is its run's, as far as that is known.
    pub fn into_sighting(self, repository: &Repository, attempt: Option<u32>, owner: &Owner) -> Sighting {
        let conclusion = match self.conclusion.as_deref() {
            None | Some("success" | "neutral") => Conclusion::Succeeded,
            Some("skipped") => Conclusion::Skipped,
            Some(_) => Conclusion::Failed,
        };
        let attempt = self.run_attempt.or(attempt).unwrap_or(1);
        Sighting { job: self.into_model(repository, owner), attempt, conclusion }
    }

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
            started: self.started_at.filter(|_| has_begun),
            ended: self.completed_at,
            runner: self.runner_name.filter(|_| has_begun).and_then(|name| owner.claim(&name)),
        }
    }
}

/// The payload of a `workflow_job` delivery.
#[derive(Deserialize)]
pub struct JobEvent {
    pub action: String,
    pub workflow_job: Job,
    pub repository: Repository,
    /// Marks a job with an environment, which may hold it for approval.
    pub deployment: Option<de::IgnoredAny>,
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
