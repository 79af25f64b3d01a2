//! Decides which runners go, and takes each through the steps of going.
//!
//! A workload that may be alive is ended only after GitHub has agreed to remove its registration,
//! which it refuses for a busy runner, and after a later reading has shown no job on it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Action, Fate, Plan, Snapshot, Step,
    demand::Crowding,
    runner::{Call, Registration, Runner, Work, Workload},
    snapshot::last_words,
};
use crate::{
    config::Config,
    model::{JobStatus, Phase, Pool, Presence, RunnerId, ShapeName, Wants},
};

/// Long enough for another copy of the dispatcher to finish a launch that we see half of.
const ORPHAN_GRACE: Duration = Duration::from_secs(3);
/// How long a runner of a changed shape may go on starting. The change may be what it lacks.
const OUTDATED_GRACE: Duration = Duration::from_secs(10);
/// For runners whose pool is gone.
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long each shape's latest failure is kept for its logs.
const KEEP_FAILED: Duration = Duration::from_secs(3600);
/// How long a record outlives its runner, to recognise late reports.
const REMEMBER: Duration = Duration::from_secs(30);

pub fn review(config: &Config, snapshot: &Snapshot, now: Instant, mut crowding: Crowding, plan: &mut Plan) {
    let mut review =
        Review { config, snapshot, now, kept: latest_failures(snapshot), wants: &mut plan.wants };
    // Room that is being freed already needs no second runner to give way.
    for runner in snapshot.runners.values().filter(|runner| runner.fate.is_some() && runner.takes_room()) {
        give_way(&mut crowding, runner);
    }
    let spare: HashSet<&RunnerId> = plan.spare.iter().collect();
    for (id, runner) in &snapshot.runners {
        review.note_ended_job(runner);
        let is_free = match runner.call {
            Call::None => true,
            Call::Resting(until) => until <= now,
            Call::Launch | Call::CleanUp => false,
        };
        let action = match &runner.fate {
            _ if !is_free => None,
            Some(_) => review.next_step(id, runner),
            None if runner.has_ended() => review.inquest(runner),
            None => {
                let is_spare = spare.contains(id);
                let unneeded = || (is_spare && give_way(&mut crowding, runner)).then_some(Fate::Unneeded);
                review.judge(runner, is_spare).or_else(unneeded).map(Action::Retire)
            }
        };
        plan.actions.extend(action.map(|action| (id.clone(), action)));
    }
}

fn failed(cause: impl Into<Arc<str>>) -> Fate {
    Fate::Failed(cause.into())
}

/// Whether a job is waiting for the room that `runner` takes. If so, that job is counted as helped.
fn give_way(crowding: &mut Crowding, runner: &Runner) -> bool {
    let waiting = runner.profile.as_ref().and_then(|profile| crowding.get_mut(&profile.shape.pool));
    waiting.filter(|waiting| **waiting > 0).map(|waiting| *waiting -= 1).is_some()
}

/// For each shape, the last runner to fail that has logs to show.
fn latest_failures(snapshot: &Snapshot) -> HashSet<&RunnerId> {
    let mut latest: HashMap<&ShapeName, (Instant, &RunnerId)> = HashMap::new();
    for (id, runner) in &snapshot.runners {
        let has_logs = runner.placed.is_some() || runner.has_ended();
        if let (Some(fate), Some(profile)) = (&runner.fate, &runner.profile)
            && matches!(fate.is, Fate::Failed(_))
            && has_logs
        {
            let entry = latest.entry(&profile.shape).or_insert((fate.since, id));
            *entry = (*entry).max((fate.since, id));
        }
    }
    latest.into_values().map(|(_, id)| id).collect()
}

struct Review<'a> {
    config: &'a Config,
    snapshot: &'a Snapshot,
    now: Instant,
    kept: HashSet<&'a RunnerId>,
    wants: &'a mut Wants,
}

impl<'a> Review<'a> {
    /// Why a runner that has not ended should go, if it should.
    fn judge(&mut self, runner: &Runner, is_spare: bool) -> Option<Fate> {
        if runner.is_unconfirmed(self.snapshot.jobs_read) {
            self.is_read_since(runner.spent?);
            return None;
        }
        if runner.is_busy() {
            return None;
        }
        let pool = self.pool(runner);
        let idle_timeout = pool.map_or(DEFAULT_IDLE_TIMEOUT, |pool| pool.idle_timeout);
        let is_online = runner.registration.is.presence() == Some(Presence::Idle);
        let is_outdated = runner.profile.as_ref().is_none_or(|profile| {
            self.config.pools.shape(&profile.shape).is_none_or(|shape| shape.revision != profile.revision)
        });

        match (&runner.workload.is, runner.work, runner.registration.is) {
            (Workload::None | Workload::Unlisted | Workload::Reported(Phase::Partial), ..) => {
                let is_sure =
                    self.knows_all_workloads() && self.has_passed(runner.workload.since, ORPHAN_GRACE);
                let has_vanished = runner.witnessed && runner.work == Work::None;
                is_sure.then(|| if has_vanished { failed("its workload has vanished") } else { Fate::Orphan })
            }
            (_, Work::Done(_, at), _) => {
                self.has_passed(at, idle_timeout.max(ORPHAN_GRACE)).then_some(Fate::Finished)
            }
            (.., Registration::Unlisted(_) | Registration::Removed | Registration::None) => {
                Some(failed("GitHub no longer lists it"))
            }
            (.., Registration::Disconnected(_)) => self
                .has_passed(runner.registration.since, idle_timeout)
                .then(|| failed("it has lost its connection to GitHub")),
            (Workload::Reported(Phase::Unreachable), ..) if !is_online => {
                Some(failed("its node does not answer"))
            }
            _ if is_outdated
                && (is_spare || (!is_online && self.has_passed(runner.born, OUTDATED_GRACE))) =>
            {
                self.snapshot.jobs_read.map(|_| Fate::Outdated)
            }
            _ => {
                let late = pool.filter(|_| !is_online).and_then(|pool| self.missed_start(runner, pool));
                let idle = runner.spare.filter(|since| is_spare && self.has_passed(*since, idle_timeout));
                late.or_else(|| idle.is_some_and(|since| self.is_read_since(since)).then_some(Fate::Unneeded))
            }
        }
    }

    fn missed_start(&self, runner: &Runner, pool: &Pool) -> Option<Fate> {
        let state = match runner.phase()? {
            Phase::Starting { detail: Some(detail) } => detail,
            Phase::Starting { detail: None } => "it was still starting",
            _ => "it ran, but never connected to GitHub",
        };
        let is_late = self.has_passed(runner.placed?, pool.start_timeout);
        is_late.then(|| failed(format!("not online within {:?}: {state}", pool.start_timeout)))
    }

    /// Finds out whether a runner that has ended ran a job. Its exit code proves nothing.
    fn inquest(&mut self, runner: &Runner) -> Option<Action> {
        if runner.work != Work::None || runner.is_busy() {
            return Some(Action::Retire(Fate::Finished));
        }
        if !runner.witnessed {
            return Some(Action::Retire(Fate::Orphan));
        }
        // Its secrets and registration need not wait for the answer.
        let is_read = self.is_read_since(runner.spent?);
        if runner.phase().is_some() {
            return runner.backend.map(Step::Stop).map(Action::Call);
        }
        if let Some(id) = runner.registration.is.id() {
            return Some(Action::Call(Step::Deregister(id)));
        }
        // GitHub removes a runner after its job, which may have come and gone between two readings.
        // So one that is gone has failed only if it left work undone.
        let labels = &runner.profile.as_ref()?.labels;
        let left_work = || {
            self.snapshot
                .jobs
                .values()
                .any(|job| job.status == JobStatus::Queued && labels.serve(&job.labels))
        };
        is_read.then(|| {
            Action::Retire(if runner.registration.is == Registration::Removed || left_work() {
                failed(format!("it ended without a job: {}", last_words(runner)))
            } else {
                Fate::Finished
            })
        })
    }

    /// The next step for a runner whose fate is sealed.
    fn next_step(&mut self, id: &RunnerId, runner: &Runner) -> Option<Action> {
        let (fate, registration) = (runner.fate.as_ref()?, &runner.registration);
        let is_kept = self.kept.contains(id) && !self.has_passed(fate.since, KEEP_FAILED);
        if runner.takes_room() {
            if !registration.is.is_gone() {
                return self.deregister(runner);
            }
            let cannot_have_job = matches!(runner.phase(), Some(Phase::Pending { .. }));
            if runner.is_busy() || !(cannot_have_job || self.is_read_since(registration.since)) {
                return None;
            }
        }
        match runner.workload.is {
            Workload::None => {}
            Workload::Stopped(_) if is_kept => {}
            _ if is_kept => return runner.backend.map(Step::Stop).map(Action::Call),
            _ => return runner.backend.map(Step::Remove).map(Action::Call),
        }

        // GitHub removes the registration of a runner that has had a job. If a listing still has it, so do we.
        let lingers = registration.is.presence().is_some() && registration.since > runner.workload.since;
        if runner.is_busy() || (runner.work != Work::None && !lingers) {
            self.wants.registrations |= !self.has_passed(runner.workload.since, ORPHAN_GRACE);
        } else if !registration.is.is_gone() && !matches!(registration.is, Registration::Unlisted(_)) {
            return self.deregister(runner);
        }
        let is_needless = runner.workload.is == Workload::None && !runner.is_busy();
        (is_needless && self.has_passed(runner.workload.since, REMEMBER)).then_some(Action::Forget)
    }

    fn deregister(&mut self, runner: &Runner) -> Option<Action> {
        let id = runner.registration.is.id();
        self.wants.registrations |= id.is_none();
        id.map(Step::Deregister).map(Action::Call)
    }

    fn note_ended_job(&mut self, runner: &Runner) {
        if let (Work::Running(_, run), Some(ended), false) = (runner.work, runner.spent, runner.takes_room())
        {
            let latest = self.wants.runs.entry(run).or_insert(ended);
            *latest = ended.max(*latest);
        }
    }

    /// Whether a reading of the jobs, begun after `instant`, has returned. If not, asks for one.
    fn is_read_since(&mut self, instant: Instant) -> bool {
        let is_read = self.snapshot.jobs_read > Some(instant);
        if !is_read {
            self.wants.jobs_after = self.wants.jobs_after.max(Some(instant));
        }
        is_read
    }

    /// A failed listing means "unknown", never "empty".
    fn knows_all_workloads(&self) -> bool {
        self.config.pools.shapes().all(|shape| self.snapshot.backends.get(&shape.backend) == Some(&Ok(())))
    }

    fn has_passed(&self, since: Instant, duration: Duration) -> bool {
        self.now >= since + duration
    }

    fn pool(&self, runner: &Runner) -> Option<&'a Pool> {
        self.config.pools.get(&runner.profile.as_ref()?.shape.pool)
    }
}
