//! The runners, sorted by what a plan asks of them. A large fleet fits no cache, so one pass does it all.

use foldhash::HashMap;

use super::{Progress, Runner, Snapshot, matching::Offer, room::Room};
use crate::model::{RegistrationId, RunnerId};

#[derive(Default)]
pub struct Fleet<'a> {
    /// The readiest first. Among equals a forecast's come last, as its claims do, and so stay its own.
    pub candidates: Vec<Candidate<'a>>,
    /// Those whose fate is sealed.
    pub going: Vec<(&'a RunnerId, &'a Runner)>,
    /// How many have a job, by pool.
    pub busy: HashMap<&'a str, usize>,
    /// The registrations of launches that are half made.
    pub unused: Vec<RegistrationId>,
}

/// A runner that can take a job.
pub struct Candidate<'a> {
    pub id: RunnerId,
    pub runner: &'a Runner,
    pub offer: Offer<'a>,
    pub progress: Progress,
}

impl<'a> Fleet<'a> {
    /// Also counts each runner against `room`.
    pub fn survey(snapshot: &'a Snapshot, room: &mut Room) -> Self {
        let mut fleet = Self::default();
        for (id, runner) in &snapshot.runners {
            fleet.going.extend(runner.fate.as_ref().map(|_| (id, runner)));
            fleet.unused.extend(runner.unused_registration());
            let Some(profile) = &runner.profile else { continue };
            room.count(runner, profile);
            if let Some(progress) = runner.progress(snapshot.jobs_read) {
                let unplaced = matches!(progress, Progress::Pending(Some(_))).then_some(&profile.shape);
                let offer = Offer::new(&profile.labels, unplaced);
                fleet.candidates.push(Candidate { id: id.clone(), runner, offer, progress });
            }
            if runner.is_busy() && runner.takes_room() {
                *fleet.busy.entry(&profile.shape.pool).or_default() += 1;
            }
        }
        fleet
            .candidates
            .sort_by_cached_key(|it| (distance(&it.progress), snapshot.ahead.contains_key(&it.id)));
        fleet
    }
}

/// How far a runner is from taking a job.
fn distance(progress: &Progress) -> u8 {
    match progress {
        Progress::Idle => 0,
        Progress::Booting => 1,
        Progress::Starting(_) => 2,
        Progress::Launching => 3,
        Progress::Pending(_) => 4,
        Progress::Unconfirmed => 5,
    }
}
