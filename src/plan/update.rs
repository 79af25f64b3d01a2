//! How reports, plans and the outcomes of calls change the snapshot.

use std::time::Duration;

use foldhash::HashSet;
use tokio::time::Instant;

use super::{
    Action, Cause, Fate, Plan, Snapshot,
    runner::{Call, Registration, Runner, Since, Work, Workload},
};
use crate::model::{
    self, BackendKind, BackendReport, Fit, GitHubReport, Job, JobStatus, Observed, Phase, Presence,
    RegistrationId, Removal, RunnerId,
};

const RETRY_AFTER: Duration = Duration::from_secs(2);
/// GitHub's listing can call a runner idle that it will not remove, so asking again has to wait.
const RETRY_BUSY_AFTER: Duration = Duration::from_secs(15);
/// How long GitHub's listings may take to show a registration that we made, and one that we only found.
const LAG_OF_OUR_OWN: Duration = Duration::from_secs(30);
const LAG_OF_ONE_FOUND: Duration = Duration::from_secs(3);

/// How a call for one runner went.
#[derive(Clone, Debug)]
pub enum Outcome {
    Launched(Launched),
    Deregistered(Removal),
    Stopped,
    Removed,
    /// A clean-up call failed, and will be tried again.
    Failed,
}

/// How far a launch came.
#[derive(Clone, Debug, Default)]
pub struct Launched {
    /// Whether GitHub was asked. If so, there may be a registration even without an id.
    pub asked_github: bool,
    pub registration: Option<RegistrationId>,
    /// When it had both the registration and the backend's document.
    pub registered: Option<Instant>,
    /// Whether the backend was asked. If so, there may be a workload even after an error.
    pub asked_backend: bool,
    /// Absent if the launch went through.
    pub fate: Option<Fate>,
}

impl Snapshot {
    /// Reports come from a new source now, which will never tell of the jobs that ended before it began.
    pub fn change_source(&mut self) {
        self.inherited = self.jobs.keys().copied().collect();
    }

    pub fn hear_github(&mut self, report: GitHubReport, now: Instant) {
        match report {
            GitHubReport::Jobs(jobs) => jobs.into_iter().for_each(|job| self.note_job(job, now)),
            GitHubReport::JobsGone(ids) => {
                for id in ids {
                    if let Some(job) = self.jobs.get(&id) {
                        self.note_job(Job { status: JobStatus::Completed, ..job.clone() }, now);
                    }
                }
            }
            GitHubReport::JobsReadUpTo(instant) => {
                self.jobs_read = self.jobs_read.max(Some(instant));
                let over = std::mem::take(&mut self.inherited);
                self.hear_github(GitHubReport::JobsGone(over.into_iter().collect()), now);
            }
            GitHubReport::Registrations { begun, all } => self.note_registrations(begun, all, now),
            GitHubReport::Course(_) | GitHubReport::Precedents { .. } => {}
        }
    }

    pub fn hear_backend(&mut self, backend: BackendKind, report: BackendReport, now: Instant) {
        match report {
            BackendReport::Listing { begun, all } => {
                self.backends.insert(backend, Ok(()));
                let listed: HashSet<&RunnerId> = all.iter().map(|observed| &observed.runner).collect();
                for (id, runner) in &mut self.runners {
                    let should_be_listed = runner.backend == Some(backend)
                        && runner.call != Call::Launch
                        && runner.takes_room()
                        && runner.workload.since < begun;
                    if should_be_listed && !listed.contains(id) {
                        runner.workload.set(Workload::Unlisted, now);
                    }
                }
                for observed in all {
                    self.note_survivor(&observed.runner, begun, now);
                    self.note_workload(backend, observed, now);
                }
            }
            BackendReport::Changed(observed) => {
                if !matches!(observed.phase, Phase::Ended { .. }) {
                    self.note_survivor(&observed.runner, now, now);
                }
                self.note_workload(backend, observed, now);
            }
            BackendReport::Gone(runner) if self.runners.contains_key(&runner) => {
                let phase = Phase::ended("its workload was removed", None);
                self.note_workload(backend, Observed { runner, metadata: None, phase, node: None }, now);
            }
            BackendReport::Gone(_) => {}
        }
    }

    /// Records that `runner` is being launched.
    pub fn begin_launch(&mut self, id: RunnerId, fit: &Fit, now: Instant) {
        let (profile, backend) = (Some(fit.profile()), Some(fit.shape.backend));
        self.runners
            .insert(id, Runner { witnessed: true, profile, backend, call: Call::Launch, ..Runner::new(now) });
    }

    /// Records that the plan's actions are under way. Its launches need [`begin_launch`](Self::begin_launch).
    pub fn commit(&mut self, plan: &Plan, now: Instant) {
        let spare: HashSet<&RunnerId> = plan.spare.iter().collect();
        self.ahead.retain(|id, _| spare.contains(id));
        for (id, cause) in &plan.on_hand {
            if let Cause::Ahead(run) = cause {
                self.ahead.insert(id.clone(), *run);
            }
        }
        for (id, runner) in &mut self.runners {
            runner.spare = spare.contains(id).then(|| runner.spare.unwrap_or(now));
            if let (Some(profile), Some(online)) = (&runner.profile, runner.idle_since())
                && self
                    .streaks
                    .get(&profile.shape)
                    .is_some_and(|streak| streak.is_ended_by(runner.born, online, now))
            {
                self.streaks.remove(&profile.shape);
            }
        }
        for (id, action) in &plan.actions {
            match action {
                Action::Retire(fate) => self.seal(id, fate.clone(), now),
                Action::Forget => drop(self.runners.remove(id)),
                Action::Call(_) => self.runner(id, now).call = Call::CleanUp,
            }
        }
    }

    pub fn conclude(&mut self, id: &RunnerId, outcome: Outcome, now: Instant) {
        let runner = self.runner(id, now);
        runner.call = Call::None;
        match outcome {
            Outcome::Launched(launched) => self.conclude_launch(id, launched, now),
            Outcome::Deregistered(Removal::Busy) => {
                runner.call = Call::Refused(now + RETRY_BUSY_AFTER);
                if let Some(registration) = runner.registration.is.id() {
                    self.note_presence(id, Registration::Listed(registration, Presence::Busy), now);
                }
            }
            Outcome::Deregistered(Removal::Removed) => runner.registration.set(Registration::Removed, now),
            Outcome::Deregistered(Removal::WasGone) => runner.registration.set(Registration::None, now),
            Outcome::Stopped => runner.workload.set(Workload::Stopped(runner.last_words()), now),
            Outcome::Removed => {
                runner.was_removed = true;
                runner.workload.set(Workload::None, now);
            }
            Outcome::Failed => runner.call = Call::Resting(now + RETRY_AFTER),
        }
    }

    fn conclude_launch(&mut self, id: &RunnerId, launched: Launched, now: Instant) {
        let runner = self.runner(id, now);
        if matches!(runner.registration.is, Registration::Unknown | Registration::Made(..)) {
            let is = match launched.registration {
                Some(number) => Registration::Made(number, now + LAG_OF_OUR_OWN),
                None if launched.asked_github => Registration::Unknown,
                None => Registration::None,
            };
            runner.registration = Since { is, since: now };
        }
        if launched.asked_backend && runner.workload.is == Workload::None {
            runner.workload.is = Workload::Submitted;
        }
        // A listing begun before now proves nothing by lacking it.
        runner.workload.since = now;
        // Only the reply was lost, if the runner is there.
        let went_through = runner.phase().is_some_and(|phase| *phase != Phase::Partial)
            || runner.is_busy()
            || runner.work != Work::None;
        if let Some(fate) = launched.fate.filter(|_| !went_through) {
            self.seal(id, fate, now);
        }
    }

    fn runner(&mut self, id: &RunnerId, now: Instant) -> &mut Runner {
        self.runners.entry(id.clone()).or_insert_with(|| Runner::new(now))
    }

    fn seal(&mut self, id: &RunnerId, fate: Fate, now: Instant) {
        let runner = self.runner(id, now);
        let setback = matches!(fate, Fate::Failed(_) | Fate::Dropped).then(|| fate.to_string());
        let is_unplaced = fate == Fate::Unplaced;
        runner.fate = Some(Since { is: fate, since: now });
        let (Some(profile), born) = (runner.profile.clone(), runner.born) else { return };
        if let Some(cause) = setback {
            self.streaks.entry(profile.shape).or_default().add_failure(cause.into(), born, now);
        } else if is_unplaced {
            self.unplaced.insert(profile.shape, now);
        }
    }

    /// A runner has taken a job: it is reprieved, and its shape works.
    fn note_success(&mut self, id: &RunnerId, now: Instant) {
        let runner = self.runner(id, now);
        if runner.takes_room() {
            runner.fate = None;
        } else if let Some(fate) = &mut runner.fate {
            fate.is = Fate::Finished;
        }
        if let Some(profile) = runner.profile.clone() {
            self.streaks.remove(&profile.shape);
        }
    }

    fn note_job(&mut self, job: Job, now: Instant) {
        self.inherited.remove(&job.id);
        let earlier = self.jobs.remove(&job.id).and_then(|earlier| earlier.runner);
        // GitHub takes a job back from a runner that does not begin it.
        if let Some(runner) = earlier.filter(|earlier| Some(earlier) != job.runner.as_ref()) {
            self.runner(&runner, now).work = Work::None;
        }
        let is_over = job.status == JobStatus::Completed;
        if let Some(id) = job.runner.as_ref().filter(|id| !is_over || self.runners.contains_key(id)) {
            let runner = self.runner(id, now);
            let was = runner.work;
            runner.work = match was {
                Work::Done(..) if is_over => was,
                _ if is_over => Work::Done(job.run, now),
                _ => Work::Running(job.id, job.run),
            };
            if was == Work::None {
                self.note_success(id, now);
            }
        }
        if !is_over {
            self.jobs.insert(job.id, job);
        }
    }

    fn note_registrations(&mut self, begun: Instant, all: Vec<model::Registration>, now: Instant) {
        self.registrations_read = self.registrations_read.max(Some(begun));
        let listed: HashSet<&RunnerId> = all.iter().map(|registration| &registration.runner).collect();
        for (id, runner) in &mut self.runners {
            if listed.contains(id) || runner.call == Call::Launch || runner.registration.since >= begun {
                continue;
            }
            match runner.registration.is {
                Registration::Unknown => runner.registration.set(Registration::None, now),
                Registration::Made(_, due) if begun < due => {}
                Registration::Made(id, _) | Registration::Listed(id, _) | Registration::Disconnected(id) => {
                    runner.registration.set(Registration::Unlisted(id), now);
                    runner.spent.get_or_insert(now);
                }
                Registration::Unlisted(_) | Registration::Removed | Registration::None => {}
            }
        }
        for model::Registration { runner: id, id: number, presence } in all {
            let state = match (&self.runner(&id, now).registration, presence) {
                (Since { is, since }, _) if *since > begun && (is.is_gone() || is.presence().is_some()) => {
                    continue;
                }
                (
                    Since {
                        is: Registration::Listed(_, Presence::Idle) | Registration::Disconnected(_), ..
                    },
                    Presence::Offline,
                ) => Registration::Disconnected(number),
                _ => Registration::Listed(number, presence),
            };
            self.note_presence(&id, state, now);
        }
    }

    fn note_presence(&mut self, id: &RunnerId, state: Registration, now: Instant) {
        let runner = self.runner(id, now);
        let was_busy = runner.is_busy();
        runner.registration.set(state, now);
        if runner.is_busy() && !was_busy {
            runner.spent = Some(now);
            self.note_success(id, now);
        } else if !runner.is_busy() && runner.takes_room() {
            runner.spent = None;
        }
    }

    /// A workload that was there `at` a time after we had removed it goes again. A launch that we
    /// gave up on can still take effect.
    fn note_survivor(&mut self, id: &RunnerId, at: Instant, now: Instant) {
        let runner = self.runners.get_mut(id);
        if let Some(runner) = runner.filter(|runner| runner.is_removed() && runner.workload.since <= at) {
            let phase = Phase::ended("it was removed once already", None);
            runner.workload.set(Workload::Reported(phase), now);
        }
    }

    fn note_workload(&mut self, backend: BackendKind, observed: Observed, now: Instant) {
        let runner = self.runner(&observed.runner, now);
        // What we ended stays ended: reports of it may still be on their way.
        if runner.has_ended() || runner.is_removed() {
            return;
        }
        runner.backend = Some(backend);
        if let Some(metadata) = observed.metadata {
            runner.profile.get_or_insert(metadata.profile);
            if runner.registration.is == Registration::Unknown {
                runner
                    .registration
                    .set(Registration::Made(metadata.registration, now + LAG_OF_ONE_FOUND), now);
            }
        }
        match &observed.phase {
            Phase::Partial => {}
            Phase::Pending { .. } => (runner.witnessed, runner.placed) = (true, None),
            Phase::Ended { .. } => runner.spent = Some(now),
            Phase::Starting { .. } | Phase::Running | Phase::Unreachable => {
                (runner.witnessed, runner.placed) = (true, runner.placed.or(Some(now)));
            }
        }
        runner.workload.set(Workload::Reported(observed.phase), now);
    }
}
