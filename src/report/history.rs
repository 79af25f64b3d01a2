//! What the snapshot forgets: recent jobs and failures, and how busy each pool has been. All of it is
//! bounded, and none of it is planned from.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    Counts, Sample, View,
    bets::Bets,
    census::{Census, pool_of},
    meters::{Cause, Meters, Step},
    seconds_between,
    sizing::Sizing,
};
use crate::{
    model::{
        BackendKind, BackendReport, GitHubReport, Job, JobId, JobStatus, Observed, Phase, Presence, RunnerId,
        Usage,
    },
    plan::{Action, Fate, Launched, Plan, Runner, Snapshot},
};

pub const JOBS_KEPT: usize = 500;
pub const FAILURES_KEPT: usize = 50;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
/// An hour's worth.
const SAMPLES_KEPT: usize = 720;

/// Each `hear` comes before the snapshot takes in the same news.
#[derive(Default)]
pub struct History {
    pub bets: Bets,
    pub(super) sizing: Sizing,
    pub(super) meters: Meters,
    /// Of the runners in the snapshot.
    pub(super) traces: HashMap<RunnerId, Trace>,
    /// The newest first, here and in `failures`.
    pub(super) finished: VecDeque<Record>,
    pub(super) failures: VecDeque<Setback>,
    pub(super) usage: BTreeMap<Arc<str>, VecDeque<Sample>>,
    sampled: Option<Instant>,
    /// When GitHub stopped holding each job that is now queued.
    released: HashMap<JobId, Timestamp>,
}

#[derive(Default)]
pub(super) struct Trace {
    pub node: Option<Arc<str>>,
    pub exit: Option<Arc<str>>,
    /// The last step of its launch that it has taken, and when. Absent for a runner that we found.
    step: Option<(Step, Instant)>,
    pub work: Option<Work>,
}

#[derive(Clone)]
pub(super) struct Work {
    pub job: JobId,
    name: Arc<str>,
    pub queued: Timestamp,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
}

/// A job on one of our runners.
#[derive(Clone)]
pub(super) struct Record {
    pub job: Job,
    pub work: Work,
    pub runner: RunnerId,
    pub pool: Option<Arc<str>>,
    pub placed: Option<Instant>,
    pub node: Option<Arc<str>>,
    pub exit: Option<Arc<str>>,
}

pub(super) struct Setback {
    pub at: Instant,
    pub runner: RunnerId,
    pub pool: Option<Arc<str>>,
    pub node: Option<Arc<str>>,
    /// Absent if the backend never got a workload.
    pub backend: Option<BackendKind>,
    pub cause: Cause,
    pub text: Arc<str>,
}

impl History {
    pub fn hear_github(&mut self, report: &GitHubReport, snapshot: &Snapshot, now: Instant) {
        match report {
            GitHubReport::Jobs(jobs) => jobs.iter().for_each(|job| self.note_job(job, snapshot, now)),
            GitHubReport::JobsGone(ids) => {
                for job in ids.iter().filter_map(|id| snapshot.jobs.get(id)) {
                    self.note_job(&Job { status: JobStatus::Completed, ..job.clone() }, snapshot, now);
                }
            }
            GitHubReport::Registrations { all, .. } => {
                for online in all.iter().filter(|listed| listed.presence != Presence::Offline) {
                    self.advance(&online.runner, Step::Boot, snapshot, now);
                }
            }
            _ => {}
        }
    }

    pub fn hear_backend(&mut self, report: &BackendReport, snapshot: &Snapshot, now: Instant) {
        match report {
            BackendReport::Listing { all, .. } => {
                all.iter().for_each(|one| self.note_workload(one, snapshot, now))
            }
            BackendReport::Changed(observed) => self.note_workload(observed, snapshot, now),
            BackendReport::Gone(_) => {}
        }
    }

    pub fn hear_launch(&mut self, id: &RunnerId, launched: &Launched, snapshot: &Snapshot, now: Instant) {
        let Some(runner) = snapshot.runners.get(id) else { return };
        if let Some(Fate::Failed(text)) = &launched.fate {
            let cause = match launched {
                Launched { asked_backend: true, .. } => Cause::Submit,
                Launched { asked_github: true, registration: None, .. } => Cause::Register,
                _ => Cause::Prepare,
            };
            self.note_failure(id, runner, cause, text.clone(), now);
        } else if let Some(registered) = launched.registered {
            self.meters.step_taken(&pool_of(runner), Step::Register, registered - runner.born);
            self.meters.step_taken(&pool_of(runner), Step::Submit, now - registered);
            // The backend's watch may have been quicker than its reply.
            let step = match runner.phase() {
                Some(Phase::Running) => Step::Start,
                Some(Phase::Starting { .. }) => Step::Place,
                _ => Step::Submit,
            };
            self.traces.entry(id.clone()).or_default().step = Some((step, now));
        }
    }

    pub fn hear_usage(&mut self, readings: &[(RunnerId, Option<Usage>)], snapshot: &Snapshot, now: Instant) {
        for (id, usage) in readings {
            if let Some(runner) = snapshot.runners.get(id) {
                self.sizing.note_usage(runner, self.job_name(id), *usage, now);
            }
        }
    }

    /// `snapshot` is what the plan was made from.
    pub fn hear_plan(&mut self, plan: &Plan, snapshot: &Snapshot, now: Instant) {
        self.bets.review(plan, snapshot, now);
        for (id, action) in &plan.actions {
            let Some(runner) = snapshot.runners.get(id) else { continue };
            let (cause, text) = match action {
                Action::Retire(Fate::Failed(text)) if runner.has_ended() => (Cause::Exited, text.clone()),
                Action::Retire(Fate::Failed(text)) => (Cause::Stalled, text.clone()),
                Action::Retire(fate @ Fate::Dropped) => (Cause::Dropped, fate.to_string().into()),
                Action::Retire(Fate::Finished) => match runner.death_in_job() {
                    Some(reason) => (Cause::Died, format!("it died during its job: {reason}").into()),
                    None => continue,
                },
                Action::Forget => {
                    self.traces.remove(id);
                    continue;
                }
                _ => continue,
            };
            self.note_failure(id, runner, cause, text, now);
        }
    }

    /// Each pool's use, if it is time for another sample.
    pub fn due_sample(view: &View) -> Option<BTreeMap<Arc<str>, Counts>> {
        let is_due = view.history.sampled.is_none_or(|last| view.now >= last + SAMPLE_INTERVAL);
        is_due.then(|| Census::take(view).pools)
    }

    pub fn add_sample(&mut self, pools: BTreeMap<Arc<str>, Counts>, now: Instant) {
        self.sampled = Some(now);
        self.usage.retain(|pool, _| pools.contains_key(pool));
        let time = Timestamp::now().as_second();
        for (pool, counts) in pools {
            let (busy, others) = (counts.busy as u32, (counts.runners() - counts.busy) as u32);
            let samples = self.usage.entry(pool).or_default();
            keep(samples, Sample(time, busy, others, counts.queued as u32), SAMPLES_KEPT);
        }
    }

    /// Since when the job has been ours to serve.
    pub(super) fn queued(&self, job: &Job) -> Timestamp {
        self.released.get(&job.id).copied().unwrap_or(job.created)
    }

    /// Nothing, unless `job` has one of our runners.
    pub(super) fn record(&self, job: &Job, snapshot: &Snapshot) -> Option<Record> {
        let id = job.runner.as_ref()?;
        let (trace, runner) = (self.traces.get(id)?, snapshot.runners.get(id)?);
        Some(Record {
            job: job.clone(),
            work: trace.work.clone()?,
            runner: id.clone(),
            pool: pool_of(runner),
            placed: runner.placed.filter(|_| trace.step.is_some()),
            node: trace.node.clone(),
            exit: trace.exit.clone(),
        })
    }

    fn note_job(&mut self, job: &Job, snapshot: &Snapshot, now: Instant) {
        let known = snapshot.jobs.get(&job.id);
        // GitHub takes a job back from a runner that does not begin it.
        let former =
            known.and_then(|known| known.runner.as_ref()).filter(|id| job.runner.as_ref() != Some(id));
        if let Some(trace) = former.and_then(|id| self.traces.get_mut(id)) {
            trace.work.take_if(|work| work.job == job.id);
        }
        let was = known.map(|known| known.status);
        match (job.status, &job.runner) {
            (JobStatus::Queued, _) => {
                if was == Some(JobStatus::Held) {
                    self.released.insert(job.id, Timestamp::now());
                }
                return;
            }
            (JobStatus::Running, Some(id)) => self.note_start(job, id, snapshot, now),
            // Any other ended before this daemon began.
            (JobStatus::Completed, Some(id))
                if snapshot.runners.contains_key(id) && (was.is_some() || self.has_launched(id)) =>
            {
                self.note_start(job, id, snapshot, now);
                self.note_end(job, id, snapshot);
            }
            _ => {}
        }
        self.released.remove(&job.id);
    }

    fn note_start(&mut self, job: &Job, id: &RunnerId, snapshot: &Snapshot, now: Instant) {
        if self.work(id).is_some_and(|work| work.job == job.id) {
            return;
        }
        self.advance(id, Step::Boot, snapshot, now);
        let is_witnessed = snapshot.jobs.contains_key(&job.id) || self.has_launched(id);
        let (queued, started) = (self.queued(job), job.started.or(is_witnessed.then(Timestamp::now)));
        if let Some(started) = started.filter(|_| is_witnessed) {
            let pool = snapshot.runners.get(id).and_then(pool_of);
            self.meters.job_started(&pool, seconds_between(queued, started));
            self.bets.note_start(id, seconds_between(queued, started), now);
        }
        self.traces.entry(id.clone()).or_default().work =
            Some(Work { job: job.id, name: job.name.clone(), queued, started, ended: None });
    }

    fn note_end(&mut self, job: &Job, id: &RunnerId, snapshot: &Snapshot) {
        let work = self.traces.get_mut(id).and_then(|trace| trace.work.as_mut());
        let Some(work) = work.filter(|work| work.ended.is_none()) else { return };
        let ended = *work.ended.insert(job.ended.unwrap_or_else(Timestamp::now));
        let Some(record) = self.record(job, snapshot) else { return };
        self.meters.job_completed(&record.pool, record.work.started.map(|at| seconds_between(at, ended)));
        keep(&mut self.finished, record, JOBS_KEPT);
    }

    fn note_workload(&mut self, observed: &Observed, snapshot: &Snapshot, now: Instant) {
        let Observed { runner: id, node, phase, .. } = observed;
        if let Some(node) = node {
            self.traces.entry(id.clone()).or_default().node = Some(node.clone());
        }
        match phase {
            Phase::Starting { .. } => self.advance(id, Step::Place, snapshot, now),
            Phase::Running => {
                self.advance(id, Step::Place, snapshot, now);
                self.advance(id, Step::Start, snapshot, now);
            }
            Phase::Ended { reason, ran_out_of_memory, .. } => {
                self.note_exit(id, reason, *ran_out_of_memory, snapshot, now)
            }
            Phase::Partial | Phase::Pending { .. } | Phase::Unreachable => {}
        }
    }

    fn note_exit(
        &mut self,
        id: &RunnerId,
        reason: &str,
        ran_out_of_memory: bool,
        snapshot: &Snapshot,
        now: Instant,
    ) {
        let trace = self.traces.entry(id.clone()).or_default();
        if trace.exit.is_some() {
            return;
        }
        trace.exit = Some(reason.into());
        // Only a job that has ended has a record, and that is among the newest.
        if trace.work.as_ref().is_some_and(|work| work.ended.is_some())
            && let Some(record) = self.finished.iter_mut().find(|record| record.runner == *id)
        {
            record.exit = trace.exit.clone();
        }
        if let Some(runner) = snapshot.runners.get(id) {
            self.sizing.note_end(runner, self.job_name(id), ran_out_of_memory, now);
        }
    }

    fn note_failure(&mut self, id: &RunnerId, runner: &Runner, cause: Cause, text: Arc<str>, at: Instant) {
        let (pool, node) = (pool_of(runner), self.traces.get(id).and_then(|trace| trace.node.clone()));
        self.meters.runner_failed(&pool, cause);
        let backend =
            runner.backend.filter(|_| !matches!(cause, Cause::Prepare | Cause::Register | Cause::Submit));
        let setback = Setback { at, runner: id.clone(), pool, node, backend, cause, text };
        keep(&mut self.failures, setback, FAILURES_KEPT);
    }

    pub(super) fn work(&self, id: &RunnerId) -> Option<&Work> {
        self.traces.get(id)?.work.as_ref()
    }

    /// It outlasts the job, whose end GitHub may tell of before the backend's last word on the runner.
    fn job_name(&self, id: &RunnerId) -> Option<Arc<str>> {
        self.work(id).map(|work| work.name.clone())
    }

    fn has_launched(&self, id: &RunnerId) -> bool {
        self.traces.get(id).is_some_and(|trace| trace.step.is_some())
    }

    /// Times `step`, unless the runner is past it already.
    fn advance(&mut self, id: &RunnerId, step: Step, snapshot: &Snapshot, now: Instant) {
        let last = self.traces.get_mut(id).and_then(|trace| trace.step.as_mut());
        if let Some(last) = last.filter(|(last, _)| *last < step) {
            self.meters.step_taken(&snapshot.runners.get(id).and_then(pool_of), step, now - last.1);
            *last = (step, now);
        }
    }
}

/// Puts `item` first, and drops the oldest of more than `most`.
fn keep<T>(items: &mut VecDeque<T>, item: T, most: usize) {
    items.truncate(most - 1);
    items.push_front(item);
}
