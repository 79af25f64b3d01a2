//! Moves launches to another pool while a shape's runners find no place.

use tokio::time::Instant;

use super::{
    Progress, Reason, Runner, Snapshot,
    kinds::Kind,
    queue::{guard, pool_of},
    room::Room,
};
use crate::{
    config::Config,
    model::{Fit, Labels, Pool},
};

pub struct Router<'a> {
    pub config: &'a Config,
    pub snapshot: &'a Snapshot,
    pub now: Instant,
}

impl Router<'_> {
    /// Takes the room for a runner of `fit`, or of its fallback if it has lately found no place, or
    /// cannot be launched at all.
    pub fn admit(&self, fit: &Fit, kind: &Kind, room: &mut Room) -> Result<Fit, Reason> {
        let pool = pool_of(self.config, fit);
        // With the fallback full too, a place in the first pool's queue is better than none.
        if let Some(Ok(other)) = self.is_diverted(fit).then(|| self.admit_instead(pool, kind, room)).flatten()
        {
            return Ok(other);
        }
        room.admit(fit).map(|()| fit.clone()).or_else(|reason| match reason {
            Reason::BackendAway { trouble: Some(_), .. } | Reason::BackOff { .. } => {
                self.admit_instead(pool, kind, room).and_then(Result::ok).ok_or(reason)
            }
            _ => Err(reason),
        })
    }

    /// Whether a runner of this shape was withdrawn so lately that its jobs go straight to the fallback.
    pub fn is_diverted(&self, fit: &Fit) -> bool {
        self.snapshot.unplaced.get(&fit.shape.name).is_some_and(|withdrawn| {
            let fallback = pool_of(self.config, fit).fallback.as_ref();
            fallback.is_some_and(|fallback| self.now < *withdrawn + fallback.retry_after)
        })
    }

    /// Something, if `runner` has waited too long and is to go: what to launch in its place, or the limit
    /// that leaves no room for that until it has gone.
    pub fn replace(
        &self,
        runner: &Runner,
        progress: &Progress,
        kind: &Kind,
        room: &mut Room,
    ) -> Option<Result<Fit, Reason>> {
        let Progress::Pending(_) = progress else { return None };
        let pool = self.config.pools.get(&runner.profile.as_ref()?.shape.pool)?;
        let is_overdue = self.now >= runner.born + pool.fallback.as_ref()?.after;
        let replacement = is_overdue.then(|| self.admit_instead(pool, kind, room)).flatten();
        replacement.filter(|outcome| outcome.as_ref().err().is_none_or(|reason| reason.limit().is_some()))
    }

    fn admit_instead(&self, pool: &Pool, kind: &Kind, room: &mut Room) -> Option<Result<Fit, Reason>> {
        let fit = guard(self.config, stand_in(self.config, pool, kind.asks?)?, kind.is_public).ok()?;
        Some(self.admit(&fit, kind, room))
    }
}

/// The runner that the fallback of `pool` has for a job that `asks` for these labels.
pub fn stand_in(config: &Config, pool: &Pool, asks: &Labels) -> Option<Fit> {
    config.pools.get(&pool.fallback.as_ref()?.pool)?.stand_in(asks)
}
