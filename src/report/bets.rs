//! What has come of the runners that were started ahead. The plan says what each is kept for, and
//! this only keeps the score.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use tokio::time::Instant;

use super::Ahead;
use crate::{
    model::{Fit, Presence, RunnerId},
    plan::{Cause, Plan, Snapshot},
};

/// Less may be only timestamps that are cut to the second, and news that is late.
const CLEAR_SAVING_SECONDS: f64 = 2.0;

#[derive(Default)]
pub struct Bets {
    open: HashMap<RunnerId, Bet>,
    /// By pool.
    pub(super) tallies: BTreeMap<Arc<str>, Ahead>,
}

struct Bet {
    pool: Arc<str>,
    launched: Instant,
    /// When it was first seen online, and up to when its idle time is counted.
    online: Option<(Instant, Instant)>,
    /// Whether it was online while its job was still only expected.
    was_early: bool,
}

impl Bets {
    pub fn place(&mut self, runner: RunnerId, fit: &Fit, now: Instant) {
        self.open.insert(
            runner,
            Bet { pool: fit.shape.name.pool.clone(), launched: now, online: None, was_early: false },
        );
    }

    /// The runner has taken a job, which would otherwise have waited for a whole boot. It is no hit
    /// unless its launch clearly came before the job.
    pub(super) fn note_start(&mut self, runner: &RunnerId, wait_seconds: f64, now: Instant) {
        let Some(bet) = self.open.remove(runner) else { return };
        let (online, counted) = bet.online.unwrap_or((now, now));
        let tally = self.tallies.entry(bet.pool).or_default();
        let saved = ((online - bet.launched).as_secs_f64() - wait_seconds).max(0.0);
        if bet.was_early || saved >= CLEAR_SAVING_SECONDS {
            tally.hits += 1;
            tally.saved_seconds += saved;
        }
        tally.idle_seconds += (now - counted).as_secs_f64();
    }

    pub(super) fn review(&mut self, plan: &Plan, snapshot: &Snapshot, now: Instant) {
        let warm: HashSet<&RunnerId> =
            plan.on_hand.iter().filter(|(_, cause)| *cause == Cause::Warm).map(|(id, _)| id).collect();
        self.open.retain(|id, bet| {
            let (runner, tally) =
                (snapshot.runners.get(id), self.tallies.entry(bet.pool.clone()).or_default());
            if runner.is_some_and(|runner| runner.registration.is.presence() == Some(Presence::Idle)) {
                bet.was_early |= snapshot.ahead.contains_key(id);
                let (_, counted) = bet.online.get_or_insert((now, now));
                tally.idle_seconds += (now - std::mem::replace(counted, now)).as_secs_f64();
            } else if let Some((_, counted)) = &mut bet.online {
                *counted = now;
            }
            // Until it has gone, a job can still reprieve it.
            let is_lost = runner.is_none_or(|runner| runner.fate.is_some() && !runner.takes_room());
            tally.misses += u64::from(is_lost);
            // One that replaces a warm runner would have been launched anyway.
            !is_lost && !warm.contains(id)
        });
    }
}
