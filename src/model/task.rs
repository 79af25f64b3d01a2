//! Container work that is not a runner, and its runs.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Cron, Owner, Shape};

#[derive(Clone, Debug)]
pub struct Task {
    pub name: Arc<str>,
    pub id: TaskId,
    /// Its workload, backend and jobspec. The main container is named as a runner's is.
    pub shape: Arc<Shape>,
    pub rules: Rules,
    pub schedule: Option<Schedule>,
}

impl Task {
    /// In every container: the task's name, how many completions it has, and which of them this is.
    pub const NAME_VARIABLE: &str = "TASK_NAME";
    pub const COMPLETIONS_VARIABLE: &str = "TASK_COMPLETIONS";
    /// Only a backend can set this one.
    pub const INDEX_VARIABLE: &str = "TASK_INDEX";

    /// The same task, with other `args`.
    pub fn with_args(&self, args: Vec<String>) -> Self {
        let mut task = self.clone();
        Arc::make_mut(&mut Arc::make_mut(&mut task.shape).workload).main.args = args;
        task
    }
}

/// How each run of a task goes.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rules {
    /// For the whole run, waits and retries included.
    pub timeout: Option<Duration>,
    /// Further attempts, for each completion.
    pub retries: u32,
    pub retry: Retry,
    /// How many numbered copies must succeed.
    pub completions: u32,
    /// How many of them run at once. Absent for all.
    pub parallelism: Option<u32>,
    pub overlap: Overlap,
    /// How long a run stays after its end, for its logs.
    pub keep: Duration,
}

impl Rules {
    pub const DEFAULT_KEEP: Duration = Duration::from_secs(24 * 3600);
    /// How many ended runs of a task are kept at most.
    pub const HISTORY: usize = 5;
    /// Whoever follows a run has this long to read the rest of its output.
    pub const SHORTEST_STAY: Duration = Duration::from_secs(60);

    /// How long after its end anyone may remove a run.
    pub fn stay(&self) -> Duration {
        self.keep.max(Self::SHORTEST_STAY)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Retry {
    /// With new containers and scratch space, perhaps on another node.
    #[default]
    Afresh,
    InPlace,
}

/// What happens to a new run while an earlier one has not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Overlap {
    #[default]
    Forbid,
    Allow,
    Replace,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Schedule {
    pub cron: Cron,
    /// As IANA spells it.
    pub time_zone: String,
    pub suspend: bool,
}

/// `ght-<owner's hash>-<the task's name as a slug>`, with which all that a task has on a backend begins.
/// Two dashes end it, since a slug has no two in a row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct TaskId(Arc<str>);

impl TaskId {
    /// Kubernetes allows a CronJob's name 52 characters.
    pub const MAX_NAME_LENGTH: usize = 30;
    const SCHEDULE: &str = "cron";

    /// The name of its periodic job or CronJob.
    pub fn schedule(&self) -> String {
        format!("{self}--{}", Self::SCHEDULE)
    }

    /// Runs by hand are numbered, so that two who start one at once ask for the same name.
    pub fn run(&self, number: u64) -> TaskRunId {
        TaskRunId { task: self.clone(), name: format!("{self}--{number}").into() }
    }

    /// The task's name, as far as the id holds it.
    pub fn slug(&self) -> &str {
        self.0.splitn(3, '-').last().unwrap_or_default()
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A run's name on its backend.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(into = "Arc<str>")]
pub struct TaskRunId {
    pub task: TaskId,
    name: Arc<str>,
}

impl TaskRunId {
    pub fn as_str(&self) -> &str {
        &self.name
    }

    /// What tells it from the other runs of its task.
    pub fn short(&self) -> &str {
        self.name.split_once("--").map_or("", |(_, rest)| rest)
    }

    /// Absent for a run that a schedule has made.
    pub fn number(&self) -> Option<u64> {
        self.short().parse().ok()
    }

    pub fn is_scheduled(&self) -> bool {
        self.number().is_none()
    }
}

impl From<TaskRunId> for Arc<str> {
    fn from(id: TaskRunId) -> Self {
        id.name
    }
}

impl fmt::Display for TaskRunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl Owner {
    /// What the name of each of its schedules and runs begins with.
    pub fn task_prefix(&self) -> String {
        format!("ght-{}-", self.hash())
    }

    pub fn task(&self, name: &str) -> TaskId {
        let words = name.split(|character: char| !character.is_ascii_alphanumeric());
        let slug = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-").to_lowercase();
        TaskId(format!("{}{slug}", self.task_prefix()).into())
    }

    /// The task whose schedule has exactly this name.
    pub fn claim_schedule(&self, name: &str) -> Option<TaskId> {
        self.split_task(name).filter(|(_, rest)| *rest == TaskId::SCHEDULE).map(|(task, _)| task)
    }

    /// The run of this name: one by hand, or one that Nomad or Kubernetes has named after our schedule.
    pub fn claim_run(&self, name: &str) -> Option<TaskRunId> {
        let (task, rest) = self.split_task(name)?;
        let number = match rest.strip_prefix(TaskId::SCHEDULE) {
            Some(rest) => rest.strip_prefix("/periodic-").or(rest.strip_prefix('-'))?,
            None => rest,
        };
        let is_number = (1..=18).contains(&number.len()) && number.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| TaskRunId { task, name: name.into() })
    }

    fn split_task<'a>(&self, name: &'a str) -> Option<(TaskId, &'a str)> {
        let (slug, rest) = name.strip_prefix(&self.task_prefix())?.split_once("--")?;
        Some((self.task(slug), rest)).filter(|(task, _)| task.slug() == slug)
    }
}

/// One run of a task, as its backend has it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TaskRun {
    pub id: TaskRunId,
    pub created: Timestamp,
    #[serde(flatten)]
    pub state: RunState,
}

impl TaskRun {
    pub fn is_live(&self) -> bool {
        self.state.ending().is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum RunState {
    /// For room, an image, an init container or a retry.
    Waiting {
        reason: Option<String>,
    },
    Running,
    /// For good: nothing of it runs, and nothing will be retried.
    Ended(Ending),
}

impl RunState {
    pub fn ending(&self) -> Option<&Ending> {
        if let Self::Ended(ending) = self { Some(ending) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ending {
    pub ended: Timestamp,
    /// 0 only if every completion has succeeded. Else that of a container which failed for good, if any did.
    pub exit_code: Option<i64>,
    /// In the backend's words.
    pub reason: String,
}

impl Ending {
    /// The exit code of a run that its `timeout` has ended, as with the `timeout` command.
    pub const TIMED_OUT: i64 = 124;

    pub fn without_code(ended: Timestamp, reason: &str) -> Self {
        Self { ended, exit_code: None, reason: reason.into() }
    }

    /// Of a run that is gone while it is followed.
    pub fn removed() -> Self {
        Self::without_code(Timestamp::now(), "it has been removed from the backend")
    }

    /// Says which completion has failed, if there are several.
    pub fn of_completion(self, index: u32, completions: usize) -> Self {
        match completions > 1 && self.exit_code.is_some_and(|code| code != 0) {
            true => Self { reason: format!("completion {index}: {}", self.reason), ..self },
            false => self,
        }
    }

    pub fn is_success(&self) -> bool {
        self.exit_code == Some(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_forms_are_a_tasks() {
        let owner = Owner::new("ci", "https://github.com/FDio/csit", "prod");
        let task = owner.task("Pull__images.2");
        assert_eq!(task.schedule(), "ght-172015ec58-pull-images-2--cron");
        assert_eq!(owner.claim_schedule(&task.schedule()), Some(task.clone()));
        for (rest, number) in [("--7", Some(7)), ("--cron/periodic-1798", None), ("--cron-29", None)] {
            let run = owner.claim_run(&format!("{task}{rest}")).unwrap();
            assert_eq!((&run.task, run.number()), (&task, number));
            assert_eq!((owner.claim(run.as_str()), owner.claim_schedule(run.as_str())), (None, None));
        }
        for rest in ["", "--", "--cron", "--7-copy", "--+7", "--cron-", "-7", "X--7", "---7"] {
            assert_eq!(owner.claim_run(&format!("{task}{rest}")), None, "{rest}");
        }
        assert_eq!(Owner::new("cd", "", "prod").claim_run(task.run(1).as_str()), None);
    }
}
