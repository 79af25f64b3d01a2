//! What a test asks GitHub to run.

use std::time::Duration;

use super::{Conclusion, Status};

/// In a label, this stands for the run's id, as `${{ github.run_id }}` does.
pub const RUN_ID: &str = "{run_id}";

/// Jobs that run together. A workflow with no jobs stays queued for ever.
#[derive(Clone, Debug)]
pub struct Workflow {
    pub(super) name: String,
    pub(super) jobs: Vec<Job>,
    pub(super) from_fork: bool,
    pub(super) branch: String,
}

impl Workflow {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), jobs: Vec::new(), from_fork: false, branch: "main".into() }
    }

    pub fn job(self, job: Job) -> Self {
        self.jobs([job])
    }

    pub fn jobs(mut self, jobs: impl IntoIterator<Item = Job>) -> Self {
        self.jobs.extend(jobs);
        self
    }

    pub fn on_branch(self, branch: impl Into<String>) -> Self {
        Self { branch: branch.into(), ..self }
    }

    /// Runs for a pull request from a fork, not for a push.
    pub fn forked(self) -> Self {
        Self { from_fork: true, ..self }
    }
}

impl From<Job> for Workflow {
    fn from(job: Job) -> Self {
        Self::new("CI").job(job)
    }
}

/// One entry of a workflow. Entries that share a name are legs of one matrix, and `needs` waits for them all.
#[derive(Clone, Debug)]
pub struct Job {
    pub(super) name: String,
    pub(super) labels: Vec<String>,
    pub(super) group: Option<String>,
    pub(super) duration: Option<Duration>,
    pub(super) needs: Vec<String>,
    pub(super) legs: usize,
    pub(super) first_status: Status,
    pub(super) conclusion: Conclusion,
    pub(super) script: Option<String>,
}

impl Job {
    /// A job that succeeds as soon as it starts.
    pub fn new(name: impl Into<String>, labels: impl IntoIterator<Item = impl ToString>) -> Self {
        Self {
            name: name.into(),
            labels: labels.into_iter().map(|label| label.to_string()).collect(),
            duration: Some(Duration::ZERO),
            group: None,
            needs: Vec::new(),
            legs: 1,
            first_status: Status::Queued,
            conclusion: Conclusion::Success,
            script: None,
        }
    }

    /// A job that GitHub runs on a machine of its own.
    pub fn hosted(name: impl Into<String>) -> Self {
        Self::new(name, ["ubuntu-latest"])
    }

    /// Runs only on a runner of this group.
    pub fn in_group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    pub fn takes(self, duration: Duration) -> Self {
        Self { duration: Some(duration), ..self }
    }

    /// Runs until [`GitHub::finish`](super::GitHub::finish) or a cancellation ends it.
    pub fn endless(self) -> Self {
        Self { duration: None, ..self }
    }

    /// GitHub creates the job only when the named one has ended, and skips it unless that succeeded.
    pub fn needs(mut self, name: impl Into<String>) -> Self {
        self.needs.push(name.into());
        self
    }

    /// Makes this many jobs, named `name (1)` and so on.
    pub fn matrix(self, legs: usize) -> Self {
        Self { legs, ..self }
    }

    /// Is `waiting` for its environment until [`GitHub::approve`](super::GitHub::approve).
    pub fn gated(self) -> Self {
        Self { first_status: Status::Waiting, ..self }
    }

    /// Is `pending` in a concurrency group until [`GitHub::approve`](super::GitHub::approve).
    pub fn held(self) -> Self {
        Self { first_status: Status::Pending, ..self }
    }

    /// Has already ended when it is first listed.
    pub fn finished(self) -> Self {
        Self { first_status: Status::Completed, ..self }
    }

    pub fn concludes(self, conclusion: Conclusion) -> Self {
        Self { conclusion, ..self }
    }

    /// The runner passes this to `sh -c`. The job lasts at least as long, and fails if the script does.
    pub fn script(self, script: impl Into<String>) -> Self {
        Self { script: Some(script.into()), ..self }
    }
}
