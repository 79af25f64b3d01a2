//! The life of a job.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::pairing::label_set;
use super::{JobId, RepositoryId, RunId, RunnerId, State};
use crate::sim::{Job, RUN_ID};

const HOSTED_LABELS: [&str; 5] =
    ["ubuntu-latest", "ubuntu-24.04", "ubuntu-22.04", "windows-latest", "macos-latest"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// For approval.
    Waiting,
    /// In a concurrency group.
    Pending,
    Queued,
    InProgress,
    Completed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    Success,
    Failure,
    Cancelled,
    Skipped,
    TimedOut,
}

#[derive(Clone, Debug)]
pub struct JobState {
    pub id: JobId,
    pub run: RunId,
    pub attempt: usize,
    pub name: String,
    pub labels: Vec<String>,
    pub status: Status,
    pub conclusion: Option<Conclusion>,
    pub created_at: Instant,
    pub queued_at: Option<Instant>,
    pub started_at: Option<Instant>,
    pub finished_at: Option<Instant>,
    pub runner_id: Option<RunnerId>,
    pub runner_name: Option<String>,
    /// Its runner died or was signalled under it. GitHub may not have noticed yet.
    pub killed: bool,
    pub script_result: Option<ScriptResult>,
    pub(in crate::sim) repository: RepositoryId,
    pub(in crate::sim) duration: Option<Duration>,
    /// Until its result is in.
    pub(in crate::sim) script: Option<String>,
    pub(in crate::sim) first_status: Status,
    pub(super) group: Option<String>,
    pub(super) scale_set: Option<u64>,
    /// The name by which others need it.
    pub(super) stage: String,
    /// What a runner must offer.
    pub(super) asks: Vec<String>,
    outcome: Conclusion,
}

impl JobState {
    /// From queued to started.
    pub fn wait(&self) -> Option<Duration> {
        Some(self.started_at? - self.queued_at?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptResult {
    pub code: i32,
    /// Standard output and standard error.
    pub output: String,
}

/// A job, as it was when its status changed.
#[derive(Clone, Debug)]
pub enum Event {
    /// Gated or held.
    Waiting(JobState),
    Queued(JobState),
    Started(JobState),
    Finished(JobState),
}

impl State {
    /// Oldest first. A job whose `needs` have not ended does not exist yet.
    pub fn jobs(&self) -> impl DoubleEndedIterator<Item = &JobState> {
        self.jobs.values()
    }

    pub fn job(&self, id: JobId) -> Option<&JobState> {
        self.jobs.get(&id)
    }

    /// The newest job of this name.
    pub fn job_named(&self, name: &str) -> Option<&JobState> {
        self.jobs().rfind(|job| job.name == name)
    }

    pub(super) fn create_job(&mut self, run: RunId, entry: &Job, leg: usize) {
        let fresh_id = self.new_id();
        let Some(run) = self.runs.get_mut(&run) else { return };
        let id = match &run.attempts[..] {
            [.., earlier, now] if self.settings.quirks.rerun_keeps_job_ids => {
                *earlier.get(now.len()).unwrap_or(&fresh_id)
            }
            _ => fresh_id,
        };
        run.attempts.last_mut().into_iter().for_each(|jobs| jobs.push(id));
        let labels: Vec<_> =
            entry.labels.iter().map(|label| label.replace(RUN_ID, &run.id.to_string())).collect();
        let job = JobState {
            id,
            run: run.id,
            attempt: run.attempts.len(),
            name: if entry.legs > 1 { format!("{} ({leg})", entry.name) } else { entry.name.clone() },
            asks: label_set(&labels),
            labels,
            status: if entry.first_status == Status::Waiting { Status::Waiting } else { Status::Pending },
            conclusion: None,
            created_at: Instant::now(),
            queued_at: None,
            started_at: None,
            finished_at: None,
            runner_id: None,
            runner_name: None,
            killed: false,
            script_result: None,
            repository: run.repository,
            duration: entry.duration,
            script: entry.script.clone(),
            first_status: entry.first_status,
            group: entry.group.clone(),
            scale_set: None,
            stage: entry.name.clone(),
            outcome: entry.conclusion,
        };
        self.jobs.insert(id, job);
        self.job_moved(id, None);
        match entry.first_status {
            Status::Queued => self.enqueue(id),
            Status::Completed => self.finish(id, entry.conclusion),
            _ => self.announce(id),
        }
    }

    pub(super) fn enqueue(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.queued_at = Some(Instant::now());
        let hosted = matches!(&job.asks[..], [label] if HOSTED_LABELS.contains(&label.as_str()));
        self.set_status(id, Status::Queued);
        if hosted {
            let runner = self.new_id();
            self.start(id, runner, format!("GitHub Actions {runner}"), false);
        } else {
            if let Some((limit, conclusion)) = self.settings.quirks.queue_limit {
                self.after(limit, move |state| {
                    state.finish_if(id, conclusion, |job| job.status == Status::Queued)
                });
            }
            self.route(id);
        }
    }

    pub(super) fn start(&mut self, id: JobId, runner: RunnerId, runner_name: String, runs_scripts: bool) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.started_at = Some(Instant::now());
        job.runner_id = Some(runner);
        job.runner_name = Some(runner_name);
        job.script.take_if(|_| !runs_scripts);
        if let Some(duration) = job.duration {
            self.after(duration, move |state| state.finish_if_done(id));
        }
        self.set_status(id, Status::InProgress);
    }

    pub(in crate::sim) fn record_script(&mut self, id: JobId, result: ScriptResult) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if result.code != 0 {
            job.outcome = Conclusion::Failure;
        }
        job.script = None;
        job.script_result = Some(result);
        self.finish_if_done(id);
    }

    fn finish_if_done(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        let time_is_up = job.started_at.zip(job.duration).is_some_and(|(at, takes)| at.elapsed() >= takes);
        if time_is_up && job.script.is_none() && !job.killed {
            self.finish(id, job.outcome);
        }
    }

    /// The job's runner has gone. GitHub fails the job when it notices.
    pub(in crate::sim) fn kill(&mut self, id: JobId, noticed_after: Duration) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        self.counts.killed += usize::from(!job.killed);
        job.killed = true;
        self.after(noticed_after, move |state| state.finish_if(id, Conclusion::Failure, |job| job.killed));
    }

    fn finish_if(&mut self, id: JobId, conclusion: Conclusion, condition: fn(&JobState) -> bool) {
        if self.job(id).is_some_and(condition) {
            self.finish(id, conclusion);
        }
    }

    pub(in crate::sim) fn finish(&mut self, id: JobId, conclusion: Conclusion) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.status != Status::Completed) else { return };
        job.conclusion = Some(conclusion);
        job.finished_at = Some(Instant::now());
        self.unpaired.remove_job(job);
        self.counts.succeeded += usize::from(conclusion == Conclusion::Success);
        if let Some(runner) = job.runner_id {
            self.deregister(runner);
        }
        self.set_status(id, Status::Completed);
    }

    fn set_status(&mut self, id: JobId, status: Status) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let from = std::mem::replace(&mut job.status, status);
        let counts = &mut self.counts;
        for (counted, count) in [
            (Status::Queued, &mut counts.queued),
            (Status::InProgress, &mut counts.running),
            (Status::Completed, &mut counts.finished),
        ] {
            *count = *count + usize::from(status == counted) - usize::from(from == counted);
        }
        self.announce(id);
        self.notify_scale_set(id);
        self.job_moved(id, Some(from));
    }

    fn announce(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        let event = match job.status {
            Status::Waiting | Status::Pending => Event::Waiting,
            Status::Queued => Event::Queued,
            Status::InProgress => Event::Started,
            Status::Completed => Event::Finished,
        };
        self.subscribers.retain(|subscriber| subscriber.send(event(job.clone())).is_ok());
        self.notify_hooks(id);
    }
}
