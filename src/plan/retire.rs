//! Decides which runners go, and takes each through the steps of going.
//!
//! A workload that may be alive is ended only after GitHub has agreed to remove its registration,
//! which it refuses for a busy runner, and after a later reading has shown no job on it.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashMapExt, HashSet};
use tokio::time::Instant;

use super::{
    Action, Duty, Fate, Plan, Snapshot, Step,
    fleet::Fleet,
    kinds::Kinds,
    runner::{Call, Registration, Runner, Since, Work, Workload},
};
use crate::{
    config::Config,
    model::{Phase, Pool, Presence, RegistrationId, RunnerId, ShapeName, Wants},
};

/// Long enough for another copy of the dispatcher to finish a launch that we see half of.
const ORPHAN_GRACE: Duration = Duration::from_secs(3);
/// A copy makes no more registrations in a minute, so older ones are no launch of its that is under way.
const MOST_HALF_MADE: usize = 170;
/// How long a runner of a changed shape may go on starting. The change may be what it lacks.
const OUTDATED_GRACE: Duration = Duration::from_secs(10);
/// For runners whose pool is gone.
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The most that a runner gets to exit after its job, or to connect again, whatever its idle timeout.
const LONGEST_GRACE: Duration = Duration::from_secs(30);
/// How long each shape's latest failure is kept for its logs.
const KEEP_FAILED: Duration = Duration::from_secs(3600);
/// How long a record outlives its runner, to recognise late reports.
const REMEMBER: Duration = Duration::from_secs(30);

pub fn review(
    config: &Config,
    snapshot: &Snapshot,
    fleet: Fleet,
    queued: &Kinds,
    now: Instant,
    plan: &mut Plan,
) {
    let (kept, abandoned) = (latest_failures(&fleet.going), newest_abandoned(fleet.unused));
    let mut review = Review { config, snapshot, queued, now, kept, abandoned, wants: &mut plan.wants };
    let decided: HashSet<RunnerId> = plan.actions.iter().map(|(id, _)| id.clone()).collect();
    let on_hand: HashSet<&RunnerId> = plan.on_hand.iter().map(|(id, _)| id).collect();
    let spare: HashSet<&RunnerId> = plan.spare.iter().collect();
    for (id, runner) in &snapshot.runners {
        review.note_ended_job(runner);
        review.wants.registrations |=
            snapshot.is_draining() && !runner.takes_room() && snapshot.holds_up_drain(runner);
        let is_free = match runner.call {
            Call::None => true,
            Call::Resting(until) => until <= now,
            // What is left of a workload does not wait for GitHub.
            Call::Refused(until) => until <= now || !runner.takes_room(),
            Call::Launch | Call::CleanUp => false,
        };
        let action = match &runner.fate {
            _ if !is_free || decided.contains(id) => None,
            Some(_) => review.next_step(id, runner),
            None if runner.has_ended() => review.inquest(runner),
            None => review.judge(runner, spare.contains(id), on_hand.contains(id)).map(Action::Retire),
        };
        plan.actions.extend(action.map(|action| (id.clone(), action)));
    }
}

fn failed(cause: impl Into<Arc<str>>) -> Fate {
    Fate::Failed(cause.into())
}

/// For each shape, the last runner to fail that has logs to show.
fn latest_failures<'a>(going: &[(&'a RunnerId, &Runner)]) -> HashSet<&'a RunnerId> {
    let mut latest: HashMap<&ShapeName, (Instant, &RunnerId)> = HashMap::new();
    for &(id, runner) in going {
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

/// Up to which registration those without a workload need no grace. In a crash loop the grace begins
/// anew each time, and they would pile up without end.
fn newest_abandoned(mut unused: Vec<RegistrationId>) -> Option<RegistrationId> {
    let place = unused.len().checked_sub(MOST_HALF_MADE + 1)?;
    Some(*unused.select_nth_unstable(place).1)
}

struct Review<'a> {
    config: &'a Config,
    snapshot: &'a Snapshot,
    queued: &'a Kinds<'a>,
    now: Instant,
    kept: HashSet<&'a RunnerId>,
    abandoned: Option<RegistrationId>,
    wants: &'a mut Wants,
}

impl<'a> Review<'a> {
    /// Why a runner that has not ended should go, if it should.
    fn judge(&mut self, runner: &Runner, is_spare: bool, is_on_hand: bool) -> Option<Fate> {
        if runner.is_unconfirmed(self.snapshot.jobs_read) {
            self.is_read_since(runner.spent?);
            return None;
        }
        if runner.is_busy() {
            return None;
        }
        self.wants.registrations |=
            matches!(runner.registration.is, Registration::Made(_, due) if due <= self.now);
        let pool = self.pool(runner);
        let idle_timeout = match self.snapshot.is_draining() {
            true => Duration::ZERO,
            false => pool.map_or(DEFAULT_IDLE_TIMEOUT, |pool| pool.idle_timeout),
        };
        let grace = idle_timeout.clamp(ORPHAN_GRACE, LONGEST_GRACE);
        let is_online = runner.registration.is.presence() == Some(Presence::Idle);
        let is_outdated = runner.profile.as_ref().is_none_or(|profile| {
            self.config.pools.shape(&profile.shape).is_none_or(|shape| shape.revision != profile.revision)
        });

        match (&runner.workload.is, runner.work, runner.registration.is) {
            (Workload::None | Workload::Unlisted | Workload::Reported(Phase::Partial), ..) => {
                // It takes two listings to be sure that there is none, and the first need not wait for the grace.
                self.wants.registrations |= runner.registration.is == Registration::Unknown;
                let is_abandoned = runner.unused_registration().is_some_and(|id| Some(id) <= self.abandoned);
                let is_sure = self.knows_workload(runner)
                    && (is_abandoned || self.has_passed(runner.workload.since, ORPHAN_GRACE));
                let has_vanished = runner.witnessed && runner.work == Work::None;
                is_sure.then(|| if has_vanished { failed("its workload has vanished") } else { Fate::Orphan })
            }
            (_, Work::Done(_, at), _) => self.has_passed(at, grace).then_some(Fate::Finished),
            (.., Registration::Unlisted(_) | Registration::Removed | Registration::None) => {
                Some(if self.leaves_work(runner) { Fate::Dropped } else { Fate::Finished })
            }
            (.., Registration::Disconnected(_)) => self
                .has_passed(runner.registration.since, grace)
                .then(|| failed("it has lost its connection to GitHub")),
            (Workload::Reported(Phase::Unreachable), ..) if !is_online => {
                Some(failed("its node does not answer"))
            }
            _ if is_outdated
                && (is_spare
                    || is_on_hand
                    || (!is_online && self.has_passed(runner.born, OUTDATED_GRACE))) =>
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
        if runner.work != Work::None {
            return Some(Action::Retire(Fate::Finished));
        }
        if !runner.witnessed {
            return Some(Action::Retire(Fate::Orphan));
        }
        let is_read = self.is_read_since(runner.spent.unwrap_or(runner.workload.since));
        let jobless = || failed(format!("it ended without a job: {}", runner.last_words()));
        // The calls below settle it. If they fail, the job that waits for a verdict gets the likely one.
        let has_failed =
            matches!(runner.call, Call::Resting(until) | Call::Refused(until) if until <= self.now);
        if is_read && has_failed && !runner.is_busy() && self.leaves_work(runner) {
            return Some(Action::Retire(jobless()));
        }
        // Its secrets and registration need not wait for the reading.
        if runner.phase().is_some() {
            return runner.backend.map(Step::Stop).map(Action::Call);
        }
        let fate = match runner.registration.is {
            _ if runner.is_busy() => Fate::Finished,
            registration if registration.id().is_some() => return self.deregister(runner),
            // GitHub would have removed it after a job.
            Registration::Removed => jobless(),
            _ if self.leaves_work(runner) => Fate::Dropped,
            _ => Fate::Finished,
        };
        is_read.then_some(Action::Retire(fate))
    }

    /// Whether a job that `runner` could have taken is still queued.
    fn leaves_work(&self, runner: &Runner) -> bool {
        runner
            .profile
            .as_ref()
            .is_some_and(|profile| self.queued.jobs_served_by(&profile.labels).next().is_some())
    }

    /// The next step for a runner whose fate is sealed.
    fn next_step(&mut self, id: &RunnerId, runner: &Runner) -> Option<Action> {
        let (fate, registration) = (runner.fate.as_ref()?, &runner.registration);
        let is_kept = self.snapshot.duty != Duty::CleanUp
            && self.kept.contains(id)
            && !self.has_passed(fate.since, KEEP_FAILED);
        if runner.takes_room() {
            if !registration.is.is_gone() {
                return self.deregister(runner);
            }
            if !self.is_safe_to_end(runner) {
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
        let lingers = registration.is.presence().is_some()
            && self.snapshot.registrations_read > Some(runner.workload.since);
        if runner.is_busy() || (runner.work != Work::None && !lingers) {
            self.wants.registrations |= !self.has_passed(runner.workload.since, ORPHAN_GRACE);
        } else if !registration.is.is_gone() && !matches!(registration.is, Registration::Unlisted(_)) {
            return self.deregister(runner);
        }
        let is_needless = runner.workload.is == Workload::None && !runner.is_busy();
        let removed = (registration.is == Registration::Removed).then_some(registration.since);
        let last_step = removed.map_or(runner.workload.since, |at| at.max(runner.workload.since));
        (is_needless && self.has_passed(last_step, REMEMBER)).then_some(Action::Forget)
    }

    /// Whether a runner whose registration is gone can be running no job.
    fn is_safe_to_end(&mut self, runner: &Runner) -> bool {
        let Since { is: registration, since } = runner.registration;
        if matches!(runner.phase(), Some(Phase::Pending { .. })) && registration == Registration::Removed {
            return !runner.is_busy();
        }
        // A token that has lost its access is told 404 too. So "gone" holds only once a listing agrees.
        let is_gone = registration == Registration::Removed || self.snapshot.registrations_read > Some(since);
        self.wants.registrations |= !is_gone;
        self.is_read_since(since) && is_gone && !runner.is_busy()
    }

    fn deregister(&mut self, runner: &Runner) -> Option<Action> {
        if matches!(runner.call, Call::Refused(until) if self.now < until) {
            return None;
        }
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
    fn knows_workload(&self, runner: &Runner) -> bool {
        let is_listed = |backend| self.snapshot.backends.get(&backend) == Some(&Ok(()));
        runner
            .backend
            .map_or_else(|| self.config.pools.shapes().all(|shape| is_listed(shape.backend)), is_listed)
    }

    fn has_passed(&self, since: Instant, duration: Duration) -> bool {
        self.now >= since + duration
    }

    fn pool(&self, runner: &Runner) -> Option<&'a Pool> {
        self.config.pools.get(&runner.profile.as_ref()?.shape.pool)
    }
}
