//! Workflow runs: which jobs exist yet, and the status of the whole.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use super::{Conclusion, JobId, RepositoryId, RunId, State, Status};
use crate::sim::{Job, Quirks, Workflow};

pub struct Run {
    pub id: RunId,
    pub repository: RepositoryId,
    pub workflow: Workflow,
    pub status: Status,
    pub conclusion: Option<Conclusion>,
    pub created_at: Instant,
    pub updated_at: Instant,
    /// The jobs of each attempt.
    pub attempts: Vec<Vec<JobId>>,
    progress: Progress,
}

/// How far the latest attempt has come.
#[derive(Default)]
struct Progress {
    /// Entries of the workflow whose `needs` have not ended. GitHub does not list them.
    blocked: Vec<Job>,
    /// For each name, how many legs have not ended.
    unfinished: HashMap<String, usize>,
    unsuccessful: HashSet<String>,
    /// How many jobs have each status.
    jobs: [usize; 5],
    failed: bool,
    cancelled: bool,
}

impl Progress {
    /// GitHub does not say how it derives a run's status. By default one held job hides all the others.
    fn status(&self, quirks: &Quirks) -> Status {
        let any = |status| self.jobs[status as usize] > 0;
        if self.unfinished.is_empty() && (any(Status::Completed) || self.cancelled) {
            Status::Completed
        } else if quirks.progress_hides_waiting && any(Status::InProgress) {
            Status::InProgress
        } else if any(Status::Waiting) {
            Status::Waiting
        } else if any(Status::Pending) {
            Status::Pending
        } else if any(Status::InProgress) || any(Status::Completed) {
            Status::InProgress
        } else {
            Status::Queued
        }
    }

    fn conclusion(&self) -> Conclusion {
        match (self.cancelled, self.failed) {
            (true, _) => Conclusion::Cancelled,
            (false, true) => Conclusion::Failure,
            (false, false) => Conclusion::Success,
        }
    }

    /// Takes the entries that can be created now, each with whether it is skipped.
    fn take_ready(&mut self) -> Vec<(Job, bool)> {
        self.blocked
            .extract_if(.., |job| job.needs.iter().all(|need| !self.unfinished.contains_key(need)))
            .map(|job| {
                let skipped = self.cancelled || job.needs.iter().any(|need| self.unsuccessful.contains(need));
                (job, skipped)
            })
            .collect()
    }
}

impl State {
    /// `None` once the run is forgotten.
    pub fn run_status(&self, run: RunId) -> Option<Status> {
        self.runs.get(&run).map(|run| run.status)
    }

    pub(in crate::sim) fn queue(&mut self, repository: &str, workflow: Workflow) -> RunId {
        let (id, now) = (self.new_id(), Instant::now());
        let repository = self.repository_named(repository);
        repository.runs.entry(None).or_default().insert(id);
        if !workflow.from_fork {
            repository.pushed_at = now;
        }
        let run = Run {
            id,
            repository: repository.id,
            workflow,
            status: Status::Completed,
            conclusion: None,
            created_at: now,
            updated_at: now,
            attempts: Vec::new(),
            progress: Progress::default(),
        };
        self.runs.insert(id, run);
        self.begin_attempt(id);
        id
    }

    pub(in crate::sim) fn approve(&mut self, run: RunId) {
        for id in self.latest_jobs(run) {
            if self.job(id).is_some_and(|job| matches!(job.status, Status::Waiting | Status::Pending)) {
                self.enqueue(id);
            }
        }
    }

    pub(in crate::sim) fn cancel(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.status != Status::Completed) else { return };
        run.progress.cancelled = true;
        for job in self.latest_jobs(id) {
            self.finish(job, Conclusion::Cancelled);
        }
        self.refresh_run(id);
    }

    pub(in crate::sim) fn rerun(&mut self, run: RunId) {
        self.cancel(run);
        self.finished_runs.retain(|&finished| finished != run);
        self.begin_attempt(run);
    }

    fn latest_jobs(&self, run: RunId) -> Vec<JobId> {
        self.runs.get(&run).and_then(|run| run.attempts.last()).cloned().unwrap_or_default()
    }

    fn begin_attempt(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        run.attempts.push(Vec::new());
        if self.settings.quirks.rerun_renews_created_at {
            run.created_at = Instant::now();
        }
        run.progress = Progress { blocked: run.workflow.jobs.clone(), ..Progress::default() };
        for job in run.workflow.jobs.iter().filter(|job| job.legs > 0) {
            *run.progress.unfinished.entry(job.name.clone()).or_default() += job.legs;
        }
        self.counts.unfinished_runs += 1;
        self.refresh_run(id);
        self.create_ready_jobs(id);
    }

    fn create_ready_jobs(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        for (job, skipped) in run.progress.take_ready() {
            let job = if skipped { job.finished().concludes(Conclusion::Skipped) } else { job };
            for leg in 1..=job.legs {
                self.create_job(id, &job, leg);
            }
        }
    }

    /// Takes note that one of the run's jobs has a new status.
    pub(super) fn job_moved(&mut self, id: JobId, from: Option<Status>) {
        let Some(job) = self.jobs.get(&id) else { return };
        let Some(run) = self.runs.get_mut(&job.run) else { return };
        let progress = &mut run.progress;
        if let Some(from) = from {
            progress.jobs[from as usize] -= 1;
        }
        progress.jobs[job.status as usize] += 1;
        let mut stage_ended = false;
        if let (Some(conclusion), Some(left)) = (job.conclusion, progress.unfinished.get_mut(&job.stage)) {
            *left -= 1;
            stage_ended = *left == 0;
            if stage_ended {
                progress.unfinished.remove(&job.stage);
            }
            if conclusion != Conclusion::Success {
                progress.unsuccessful.insert(job.stage.clone());
                progress.failed |= conclusion != Conclusion::Skipped;
            }
        }
        let run = run.id;
        self.refresh_run(run);
        if stage_ended {
            self.create_ready_jobs(run);
        }
    }

    fn refresh_run(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let status = run.progress.status(&self.settings.quirks);
        if status == run.status {
            return;
        }
        if let Some(repository) = self.repositories.get_mut(&run.repository) {
            repository.runs.entry(Some(run.status)).or_default().remove(&id);
            repository.runs.entry(Some(status)).or_default().insert(id);
        }
        run.status = status;
        run.updated_at = Instant::now();
        run.conclusion = (status == Status::Completed).then(|| run.progress.conclusion());
        if status == Status::Completed {
            self.counts.unfinished_runs -= 1;
            self.forget_old_runs();
            self.finished_runs.push_back(id);
        }
    }

    /// Makes room for one more finished run.
    fn forget_old_runs(&mut self) {
        while self.finished_runs.len() >= self.settings.keep_finished_runs {
            let Some(run) = self.finished_runs.pop_front().and_then(|id| self.runs.remove(&id)) else {
                return;
            };
            for job in run.attempts.iter().flatten() {
                self.jobs.remove(job);
            }
            if let Some(repository) = self.repositories.get_mut(&run.repository) {
                for runs in repository.runs.values_mut() {
                    runs.remove(&run.id);
                }
            }
        }
    }
}
