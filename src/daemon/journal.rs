//! The log's account of what happens: one line for each change that an operator would ask about.

use std::{collections::HashMap, time::Duration};

use tracing::{debug, info, warn};

use super::News;
use crate::{
    model::{BackendReport, GitHubReport, Job, JobId, JobStatus},
    plan::{Action, Fate, Outcome, Plan, Reason, Snapshot},
};

const SETTLED: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Journal {
    /// The last obstacle that was logged for each queued job.
    told: HashMap<JobId, Reason>,
}

impl Journal {
    /// `snapshot` has not taken in the news yet.
    pub fn hear(&mut self, news: &News, snapshot: &Snapshot) {
        match news {
            News::GitHub(GitHubReport::Jobs(jobs)) => jobs.iter().for_each(|job| note_job(job, snapshot)),
            News::Backend(backend, BackendReport::Listing { all, .. })
                if snapshot.backends.get(backend) != Some(&Ok(())) =>
            {
                info!(%backend, workloads = all.len(), "watching the backend");
            }
            News::Backend(_, BackendReport::Changed(observed)) => {
                debug!(runner = %observed.runner, phase = ?observed.phase)
            }
            News::Outcome(runner, Outcome::Launched(launched)) => {
                debug!(%runner, registration = ?launched.registration, fate = ?launched.fate, "a launch has ended");
            }
            News::Outcome(runner, outcome) => debug!(%runner, ?outcome),
            _ => {}
        }
    }

    /// `snapshot` is what the plan was made from.
    pub fn record(&mut self, plan: &Plan, snapshot: &Snapshot) {
        for (id, action) in &plan.actions {
            let (Action::Retire(fate), Some(runner)) = (action, snapshot.runners.get(id)) else { continue };
            let shape = runner.profile.as_ref().map(|profile| tracing::field::display(&profile.shape));
            match (fate, runner.death_in_job()) {
                (Fate::Failed(cause), _) => warn!(runner = %id, shape, cause = &**cause, "a runner failed"),
                (Fate::Finished, Some(reason)) => {
                    warn!(runner = %id, shape, cause = reason, "a runner died during its job");
                }
                // Those of our own making are there from the start, or follow a launch that we saw fail.
                (Fate::Orphan, None)
                    if runner.backend.is_none() && runner.born > snapshot.started + SETTLED =>
                {
                    warn!(runner = %id, "removing a registration in our name that we did not make; if this goes on, another dispatcher needs a different `name`");
                }
                _ => info!(runner = %id, shape, because = fate.to_string(), "retiring a runner"),
            }
        }

        self.told.retain(|job, _| snapshot.jobs.get(job).is_some_and(|job| job.status == JobStatus::Queued));
        for (id, reason) in plan.waits.iter().filter(|(_, reason)| reason.is_obstacle()) {
            let Some(job) = snapshot.jobs.get(id).filter(|_| self.told.get(id) != Some(reason)) else {
                continue;
            };
            self.told.insert(*id, reason.clone());
            let (name, labels, text) = (&*job.name, job.labels.to_string(), reason.to_string());
            if matches!(reason, Reason::NoFit(no_fit) if no_fit.is_foreign) {
                debug!(job = %id, name, labels, reason = text, "a job is for other runners");
            } else {
                info!(job = %id, name, labels, reason = text, "a job is waiting");
            }
        }
    }
}

fn note_job(job: &Job, snapshot: &Snapshot) {
    let Some(runner) = job.runner.as_ref().filter(|runner| snapshot.runners.contains_key(runner)) else {
        return;
    };
    let (id, name) = (job.id, &*job.name);
    match (snapshot.jobs.get(&id).map(|known| known.status), job.status) {
        (None | Some(JobStatus::Queued | JobStatus::Held), JobStatus::Running) => {
            info!(job = %id, name, %runner, "a job has started")
        }
        (_, JobStatus::Completed) => info!(job = %id, name, %runner, "a job has ended"),
        _ => {}
    }
}
