//! All that is known of one runner. GitHub and the backend each report their own part, late and in
//! any order, so the parts are kept side by side and the questions below put them together.

use std::{fmt, sync::Arc};

use tokio::time::Instant;

use super::Progress;
use crate::model::{BackendKind, JobId, Phase, Presence, Profile, RegistrationId, RunId};

/// The exit code of a runner whose version GitHub refuses.
const VERSION_REFUSED: i64 = 7;

#[derive(Clone, Debug)]
pub struct Runner {
    /// When we launched it, or first heard of it.
    pub born: Instant,
    /// Whether this process launched it, or saw it alive. Only then can its end count as a failure.
    pub witnessed: bool,
    /// Absent until a workload tells us, for a runner that we did not launch.
    pub profile: Option<Profile>,
    pub backend: Option<BackendKind>,
    pub workload: Since<Workload>,
    /// Whether the backend has ever confirmed its removal. Having no workload does not show that.
    pub(super) was_removed: bool,
    pub registration: Since<Registration>,
    pub work: Work,

    /// When the backend found it a place, from which the start deadline runs.
    pub placed: Option<Instant>,
    /// Since when no job has needed it.
    pub spare: Option<Instant>,
    /// When it last did something that a runner with a job does: turn busy, end, or leave GitHub's list.
    pub spent: Option<Instant>,
    pub fate: Option<Since<Fate>>,
    pub call: Call,
}

/// A state, and when it was entered.
#[derive(Clone, Debug)]
pub struct Since<T> {
    pub is: T,
    pub since: Instant,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Workload {
    /// Handed to the backend, which has not reported it yet.
    Submitted,
    Reported(Phase),
    /// Not in the backend's listing, which may be mistaken.
    Unlisted,
    /// We stopped it, and keep it for its logs.
    Stopped(Arc<str>),
    /// It never existed, or we removed it.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Registration {
    /// There may be one. Only a listing can tell.
    Unknown,
    /// Made, and not in any listing so far. Listings lag, so only one begun from then on must have it.
    Made(RegistrationId, Instant),
    Listed(RegistrationId, Presence),
    /// Offline after it had been online.
    Disconnected(RegistrationId),
    /// Missing from a listing that should have had it.
    Unlisted(RegistrationId),
    /// We removed it, so it ran no job.
    Removed,
    /// GitHub removed it, or never made it.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    None,
    Running(JobId, RunId),
    Done(RunId, Instant),
}

/// The call that is under way for a runner. There is at most one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    None,
    Launch,
    CleanUp,
    /// The last one did not get through, and the next must wait until then.
    Resting(Instant),
    /// GitHub would not remove it, as it was busy, and is not asked again until then.
    Refused(Instant),
}

/// Why a runner is going.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Finished,
    Unneeded,
    /// Its shape has changed, or is gone.
    Outdated,
    /// It found no place in time, and its pool's fallback is tried.
    Unplaced,
    /// Left over from a launch or a clean-up that was cut short.
    Orphan,
    /// GitHub removed it while a job still waited. It may have run another, too short for us to see,
    /// so this is no failure. It counts towards the back-off all the same, in case it never stops.
    Dropped,
    Failed(Arc<str>),
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Finished => "its job is over",
            Self::Unneeded => "no job needs it",
            Self::Outdated => "its pool has changed",
            Self::Unplaced => "it found no place, so its pool's fallback takes over",
            Self::Orphan => "it is left over",
            Self::Dropped => "GitHub no longer lists it",
            Self::Failed(cause) => cause,
        })
    }
}

impl Registration {
    pub fn id(self) -> Option<RegistrationId> {
        match self {
            Self::Made(id, _) | Self::Listed(id, _) | Self::Disconnected(id) | Self::Unlisted(id) => Some(id),
            Self::Unknown | Self::Removed | Self::None => None,
        }
    }

    pub fn is_gone(self) -> bool {
        matches!(self, Self::Removed | Self::None)
    }

    pub fn presence(self) -> Option<Presence> {
        if let Self::Listed(_, presence) = self { Some(presence) } else { None }
    }
}

impl<T: PartialEq> Since<T> {
    pub fn set(&mut self, state: T, now: Instant) {
        if self.is != state {
            *self = Self { is: state, since: now };
        }
    }
}

impl Runner {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            born: now,
            witnessed: false,
            profile: None,
            backend: None,
            workload: Since { is: Workload::None, since: now },
            was_removed: false,
            registration: Since { is: Registration::Unknown, since: now },
            work: Work::None,
            placed: None,
            spare: None,
            spent: None,
            fate: None,
            call: Call::None,
        }
    }

    /// The job that is running on it.
    pub fn job(&self) -> Option<JobId> {
        if let Work::Running(job, _) = self.work { Some(job) } else { None }
    }

    pub fn phase(&self) -> Option<&Phase> {
        if let Workload::Reported(phase) = &self.workload.is { Some(phase) } else { None }
    }

    /// Whether its workload has ended for good.
    pub fn has_ended(&self) -> bool {
        matches!(self.workload.is, Workload::Reported(Phase::Ended { .. }) | Workload::Stopped(_))
    }

    /// Whether we have removed its workload, and heard nothing of it since.
    pub(super) fn is_removed(&self) -> bool {
        self.was_removed && self.workload.is == Workload::None
    }

    /// Its registration, if no runner is connected to that and no more than a secret is on the backend.
    pub(super) fn unused_registration(&self) -> Option<RegistrationId> {
        let is_half_made = matches!(self.workload.is, Workload::None | Workload::Reported(Phase::Partial));
        let is_offline = self.registration.is.presence() == Some(Presence::Offline);
        self.registration.is.id().filter(|_| is_half_made && is_offline)
    }

    /// How its workload ended, in the backend's words.
    pub(super) fn last_words(&self) -> Arc<str> {
        match &self.workload.is {
            Workload::Reported(Phase::Ended { exit_code: Some(VERSION_REFUSED), .. }) => {
                "GitHub refuses this version of the runner (exit code 7); update the image".into()
            }
            Workload::Reported(Phase::Ended { reason, .. }) => reason.as_str().into(),
            Workload::Stopped(words) => words.clone(),
            _ => "".into(),
        }
    }

    /// Whether it holds, or may come to hold, a place on the backend, and so counts against caps.
    pub fn takes_room(&self) -> bool {
        self.call == Call::Launch || !(self.has_ended() || self.workload.is == Workload::None)
    }

    /// Whether there is any sign that a job is running on it.
    pub fn is_busy(&self) -> bool {
        matches!(self.work, Work::Running(..)) || self.registration.is.presence() == Some(Presence::Busy)
    }

    /// Since when it has been online and waiting for a job, if it is.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let is_idle =
            self.registration.is.presence() == Some(Presence::Idle) && self.phase() == Some(&Phase::Running);
        is_idle.then_some(self.registration.since)
    }

    pub fn has_done_its_job(&self) -> bool {
        matches!(self.work, Work::Done(..))
    }

    /// How its workload ended, if that cut a job short.
    pub fn death_in_job(&self) -> Option<&str> {
        match self.phase()? {
            Phase::Ended { reason, exit_code, .. } if *exit_code != Some(0) && self.is_busy() => Some(reason),
            _ => None,
        }
    }

    /// Whether it may have taken a job that we still have as queued. `read` is how far GitHub's
    /// jobs have been read.
    pub fn is_unconfirmed(&self, read: Option<Instant>) -> bool {
        self.work == Work::None && self.spent.is_some() && self.spent >= read
    }

    /// Whether it has ended, and may be about to count as a failure. A replacement that came first
    /// would escape the back-off.
    fn awaits_verdict(&self) -> bool {
        self.has_ended() && self.witnessed && !self.is_busy()
    }

    /// How near it is to taking a job, if it can still take one.
    pub fn progress(&self, read: Option<Instant>) -> Option<Progress> {
        if self.fate.is_some() || self.work != Work::None {
            return None;
        }
        if self.is_unconfirmed(read) || self.awaits_verdict() {
            return Some(Progress::Unconfirmed);
        }
        let is_idle = match self.registration.is {
            Registration::Listed(_, Presence::Idle) => true,
            Registration::Made(..) | Registration::Listed(_, Presence::Offline) => false,
            Registration::Unknown if self.call == Call::Launch => false,
            _ => return None,
        };
        Some(match self.phase() {
            Some(Phase::Ended { .. }) => return None,
            Some(_) if is_idle => Progress::Idle,
            Some(Phase::Pending { reason }) => Progress::Pending(reason.clone()),
            Some(Phase::Starting { detail }) => Progress::Starting(detail.clone()),
            Some(Phase::Running) => Progress::Booting,
            // A listing can catch a launch halfway. One that stays so is retired within seconds.
            Some(Phase::Partial) => Progress::Launching,
            None if self.call == Call::Launch || self.workload.is == Workload::Submitted => {
                Progress::Launching
            }
            Some(Phase::Unreachable) | None => return None,
        })
    }
}
