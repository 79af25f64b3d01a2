//! What a backend does for tasks. What to start, stop and remove, and when, is decided in `task`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::{Instant, sleep};

use crate::model::{Delivery, Finding, Metadata, RunState, Task, TaskId, TaskRun, TaskRunId};

/// One run or schedule to make.
#[derive(Clone)]
pub struct TaskOrder {
    /// On the backend: that of a [`TaskRunId`], or [`TaskId::schedule`].
    pub name: String,
    pub task: Arc<Task>,
    /// Rendered.
    pub jobspec: String,
    /// A hash that changes when the task's schedule would differ. It is the same in each order of a task.
    pub revision: String,
    /// The dispatcher's `name`.
    pub dispatcher: Arc<str>,
    /// Whether this process stays until the run has ended.
    pub is_attended: bool,
}

impl TaskOrder {
    /// Where [`metadata`](Self::metadata) has the revision.
    pub const REVISION_KEY: &str = "gha_dispatcher_revision";
    pub const COMPLETIONS_KEY: &str = "gha_dispatcher_completions";

    pub fn is_schedule(&self) -> bool {
        self.name == self.task.id.schedule()
    }

    /// What the run or schedule carries.
    pub fn metadata(&self) -> BTreeMap<String, String> {
        let rules = &self.task.rules;
        Metadata::entries([
            ("name", self.dispatcher.to_string()),
            ("task", self.task.name.to_string()),
            ("revision", self.revision.clone()),
            ("completions", rules.completions.to_string()),
            ("retries", rules.retries.to_string()),
        ])
    }
}

/// Where a piece of output comes from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// Absent if the run has only one completion.
    pub index: Option<u32>,
    /// Absent for the main container.
    pub container: Option<String>,
    pub is_stderr: bool,
}

/// Whoever follows a run.
#[async_trait]
pub trait Audience: Send + Sync {
    /// Takes output in pieces of any size. It waits for a slow reader.
    async fn output(&self, origin: &Origin, bytes: Bytes);

    /// Takes a line about the run, such as why it waits. One that repeats the last is dropped.
    async fn note(&self, text: String);

    /// Takes the cause of a gap in the output.
    async fn loss(&self, cause: String);
}

/// Tells an audience why a run does not get on, for a backend that follows it by looking again and again.
pub struct Vigil<'a> {
    audience: &'a dyn Audience,
    waiting_since: Instant,
}

impl<'a> Vigil<'a> {
    /// Every run waits a little, and that is no news.
    const USUAL_WAIT: Duration = Duration::from_secs(2);

    pub fn new(audience: &'a dyn Audience) -> Self {
        Self { audience, waiting_since: Instant::now() }
    }

    /// Takes in one look. After one that has failed it pauses, and returns nothing.
    pub async fn consider(&mut self, look: Result<RunState>) -> Option<RunState> {
        match &look {
            Ok(RunState::Waiting { reason: Some(reason) })
                if self.waiting_since.elapsed() > Self::USUAL_WAIT =>
            {
                self.audience.note(format!("waiting: {reason}")).await;
            }
            Ok(RunState::Waiting { .. }) => {}
            Ok(_) => self.waiting_since = Instant::now(),
            Err(error) => {
                self.audience.note(format!("cannot see the run for now: {error:#}")).await;
                sleep(Duration::from_secs(1)).await;
            }
        }
        look.ok()
    }
}

/// Each call touches only what is ours, and no error holds a secret.
#[async_trait]
pub trait Tasks: Send + Sync {
    /// The runs of one task or of all, in any order. Those of schedules are among them, and so is whatever
    /// a start that was cut short has left.
    async fn runs(&self, of: Option<&TaskId>) -> Result<Vec<TaskRun>>;

    /// Hands a run over, and returns its id. That is `run`, unless the backend has the task's schedule
    /// make it, so that the schedule knows of it. Nothing, if another has taken the name: of several
    /// who ask for one name at once, only one succeeds.
    async fn start(
        &self,
        run: &TaskRunId,
        order: &TaskOrder,
        secrets: &[Delivery],
        audience: &dyn Audience,
    ) -> Result<Option<TaskRunId>>;

    /// Passes on all output of all containers and attempts, from its beginning and in constant memory.
    /// With `follow`, it goes on until the run has ended, through any outage. Returns the last state.
    async fn logs(&self, run: &TaskRunId, follow: bool, audience: &dyn Audience) -> Result<RunState>;

    /// Has a run end for good, with time to wind up. It need not wait for that, and keeps what logs it can.
    async fn stop(&self, run: &TaskRunId) -> Result<()>;

    /// Deletes the secrets of a run that has ended, as far as its logs can stay without them.
    async fn release(&self, run: &TaskRunId) -> Result<()>;

    /// Removes every part of a run that exists.
    async fn remove(&self, run: &TaskRunId) -> Result<()>;

    /// Our schedules, each with its order's revision. One that is incomplete has an empty revision.
    async fn schedules(&self) -> Result<BTreeMap<TaskId, String>>;

    /// Creates or replaces a schedule and its secrets. Its runs carry on.
    async fn schedule(&self, order: &TaskOrder, secrets: &[Delivery]) -> Result<()>;

    /// Removes a schedule and its secrets. Its runs carry on. What they still need stays, and is listed as
    /// an incomplete schedule.
    async fn unschedule(&self, task: &TaskId) -> Result<()>;

    /// For `doctor`: whether these orders would work, permissions included. It makes nothing.
    async fn rehearse(&self, orders: &[(TaskOrder, Vec<Delivery>)]) -> Vec<Finding>;
}
