//! The report, as `/api/status` and `status --json` give it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{BackendKind, JobId, Quota, Usage};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub name: Arc<str>,
    pub version: String,
    pub now: Timestamp,
    /// Since when this copy has been the active one.
    pub since: Timestamp,
    pub is_draining: bool,
    /// What needs an operator.
    pub problems: Vec<Explanation>,
    /// What may need one, but is no sign of ill health. An older daemon sends none.
    #[serde(default)]
    pub notes: Vec<Explanation>,
    pub github: GitHub,
    pub pools: Vec<Pool>,
    /// Of all pools together.
    pub totals: Counts,
    /// How many jobs wait, by reason.
    pub reasons: BTreeMap<String, usize>,
    /// Those that are stuck first, then the oldest. Jobs for other runners come last.
    pub queue: Rows<Waiting>,
    /// The newest first, in this list and those below.
    pub runners: Rows<Runner>,
    /// Those that our runners are running, and then those that they ran.
    pub jobs: Rows<Stint>,
    pub failures: Rows<Failure>,
    /// Those that call for a change first.
    pub sizing: Rows<SizeAdvice>,
    /// The backends that give no figures of what runners use.
    pub unmeasured: Vec<BackendKind>,
}

/// The head of a list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rows<T> {
    pub total: usize,
    pub rows: Vec<T>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    /// One of a fixed set, listed in `docs/observing.md`.
    pub code: String,
    pub outlook: Outlook,
    pub text: String,
    pub advice: String,
}

/// What it takes for a wait to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outlook {
    /// Someone has to mend something.
    Stuck,
    /// Room has to come free, or time to pass.
    Delayed,
    /// A runner is on its way.
    Underway,
    /// It is up to GitHub, or to runners that are not ours.
    Elsewhere,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitHub {
    pub url: String,
    /// How far its jobs have been read.
    pub read: Option<Timestamp>,
    pub quota: Option<Quota>,
    /// How many more runners may be registered right now.
    pub registrations_left: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pool {
    pub name: Arc<str>,
    pub labels: Vec<String>,
    /// 0 for a pool that has left the config, and still has runners.
    pub max: usize,
    #[serde(flatten)]
    pub counts: Counts,
    /// The last hour, oldest first.
    pub usage: Vec<Sample>,
    /// Absent for a pool without `ahead`.
    pub ahead: Option<Ahead>,
    /// Why it starts no runners ahead on one of its backends, if that is so.
    pub ahead_paused: Option<String>,
}

/// What has come of the runners that this copy started before their jobs were queued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ahead {
    /// Those that were clearly launched before the job that they took, and those that went without one.
    pub hits: u64,
    pub misses: u64,
    /// Over all hits: the runner's boot, less its job's wait.
    pub saved_seconds: f64,
    /// How long they all were online without a job.
    pub idle_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    /// Jobs, but for those that GitHub holds.
    pub queued: usize,
    /// Since when the oldest of them has waited.
    pub oldest: Option<Timestamp>,
    pub starting: usize,
    pub idle: usize,
    pub busy: usize,
    pub leaving: usize,
}

impl Counts {
    /// What counts against `max`.
    pub fn runners(&self) -> usize {
        self.starting + self.idle + self.busy + self.leaving
    }
}

/// Unix time, busy runners, other runners, and queued jobs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample(pub i64, pub u32, pub u32, pub u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub name: Arc<str>,
    pub repository: Arc<str>,
    pub labels: Vec<String>,
    pub url: Option<String>,
    /// When it was created, or when GitHub stopped holding it.
    pub queued: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiting {
    pub job: Job,
    pub pool: Option<Arc<str>>,
    pub reason: Explanation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Runner {
    pub name: String,
    pub pool: Option<Arc<str>>,
    pub state: RunnerState,
    /// The backend's own words, or why it is leaving.
    pub detail: Option<String>,
    pub node: Option<Arc<str>>,
    /// Its page in Nomad's UI.
    pub url: Option<String>,
    /// When it was launched, or first seen.
    pub since: Timestamp,
    pub job: Option<Job>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunnerState {
    Starting,
    Idle,
    Busy,
    Leaving,
}

/// A job's time on one of our runners. A time that this daemon did not witness is absent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stint {
    pub job: Job,
    pub pool: Option<Arc<str>>,
    pub runner: String,
    pub node: Option<Arc<str>>,
    /// When its runner got a place, and began to boot. For a runner that stood ready, that is before `queued`.
    pub placed: Option<Timestamp>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// How the runner ended, in the backend's words.
    pub exit: Option<Arc<str>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub at: Timestamp,
    pub runner: String,
    pub pool: Option<Arc<str>>,
    pub node: Option<Arc<str>>,
    pub url: Option<String>,
    /// One of a fixed set, listed in `docs/observing.md`.
    pub cause: String,
    pub text: Arc<str>,
}

/// How well a shape fits the jobs of one name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SizeAdvice {
    pub shape: String,
    pub job: Arc<str>,
    /// Absent where the backend gives no figures.
    pub peak: Option<Usage>,
    pub reserved: Usage,
    /// How many of these jobs have ended since figures were first taken.
    pub runs: usize,
    /// In how many a process was killed for lack of memory.
    pub out_of_memory: usize,
    /// What to change in the config, if anything.
    pub change: Option<String>,
}
