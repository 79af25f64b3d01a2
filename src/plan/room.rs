//! What may still be launched: every rule that can hold a launch back.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

use super::{
    Reason, Snapshot,
    queue::pool_of,
    runner::{Call, Runner, Work},
};
use crate::{
    config::Config,
    model::{Fit, Label, Pool, Profile, Resource, Shape, ShapeName, Size},
};

/// How long launches wait for GitHub's first sweep, which shows what earlier runners are doing.
const FIRST_SWEEP_PATIENCE: Duration = Duration::from_secs(5);
/// The registrations that launches ahead leave for jobs that may be queued within the minute.
const REGISTRATIONS_KEPT: usize = 50;

pub struct Room<'a> {
    config: &'a Config,
    snapshot: &'a Snapshot,
    now: Instant,
    /// By pool. Runners count from the start of their launch until their workload has ended.
    pools: HashMap<Arc<str>, Taken>,
    total: Size,
    /// `total`, and the reserves that lie unused.
    committed: Size,
    /// The resources that an earlier claim is waiting for. Later ones may not take them, or a large
    /// job would never see enough free at once.
    awaited: HashSet<Resource>,
    /// The shapes in back-off whose one probe is out.
    probing: HashSet<ShapeName>,
    registrations: usize,
}

#[derive(Default)]
struct Taken {
    size: Size,
    reserve: Size,
    /// How many runners have each pick that has a cap.
    picks: BTreeMap<Label, usize>,
}

impl Taken {
    fn nothing_of(pool: &Pool) -> Self {
        let picks = pool.caps.keys().map(|pick| (pick.clone(), 0)).collect();
        Self { size: Size::default(), reserve: pool.reserve, picks }
    }

    /// The part of `size` that what is left of the reserve would not cover.
    fn beyond_reserve(&self, size: Size) -> Size {
        size - (self.reserve - self.size)
    }
}

impl<'a> Room<'a> {
    /// With no runner [counted](Self::count) yet.
    pub fn new(config: &'a Config, snapshot: &'a Snapshot, now: Instant) -> Self {
        let (total, awaited, probing) = Default::default();
        let pools = config.pools.iter().map(|pool| (pool.name.clone(), Taken::nothing_of(pool))).collect();
        let committed = config.pools.reserved();
        let registrations = snapshot.allowance.registrations;
        Self { config, snapshot, now, pools, total, committed, awaited, probing, registrations }
    }

    /// Takes note of a runner that is there already.
    pub fn count(&mut self, runner: &Runner, profile: &Profile) {
        if runner.takes_room() {
            self.take(&profile.shape, profile.size);
        }
        self.registrations = self.registrations.saturating_sub(usize::from(runner.call == Call::Launch));
        let backoff = self.snapshot.streaks.get(&profile.shape).and_then(|streak| streak.backoff);
        let is_undecided = runner.fate.is_none() && runner.work == Work::None && !runner.is_busy();
        if is_undecided && backoff.is_some_and(|backoff| runner.born > backoff.since) {
            self.probing.insert(profile.shape.clone());
        }
    }

    /// Claims are about to be considered from the first again.
    pub fn rewind(&mut self) {
        self.awaited.clear();
    }

    /// Takes the room for one runner, or says what is lacking.
    pub fn admit(&mut self, fit: &Fit) -> Result<(), Reason> {
        let (shape, pool) = (&*fit.shape, pool_of(self.config, fit));
        self.check_readiness(shape)?;
        self.check_caps(shape, pool)?;
        self.check_backoff(shape, true)?;
        self.shortages(shape).last().map_or(Ok(()), Err)?;
        if self.registrations == 0 {
            return Err(Reason::RateLimit { refused_until: self.snapshot.allowance.refused_until });
        }
        self.registrations -= 1;
        self.take(&shape.name, shape.size);
        self.probing.insert(shape.name.clone());
        Ok(())
    }

    /// Keeps what is scarce from a runner that no job may come for: the last registrations, and a
    /// failing shape's one probe.
    pub fn check_slack(&self, shape: &Shape) -> Result<(), Reason> {
        if self.registrations <= REGISTRATIONS_KEPT {
            return Err(Reason::RateLimit { refused_until: None });
        }
        self.check_backoff(shape, false)
    }

    /// Keeps later claims from whatever a runner of `fit` lacks.
    pub fn save_up_for(&mut self, fit: &Fit) {
        let lacking: Vec<Resource> = self.shortages(&fit.shape).filter_map(|reason| reason.limit()).collect();
        self.awaited.extend(lacking);
    }

    /// How much of what `pool` has taken is not covered by its reserve.
    pub fn shared_use(&self, pool: &str) -> Size {
        self.pools.get(pool).map(|taken| taken.size - taken.reserve).unwrap_or_default()
    }

    fn check_readiness(&self, shape: &Shape) -> Result<(), Reason> {
        if self.snapshot.is_draining() {
            return Err(Reason::Draining);
        }
        match self.snapshot.backends.get(&shape.backend) {
            Some(Ok(())) => {}
            state => {
                let trouble = state.and_then(|state| state.clone().err());
                return Err(Reason::BackendAway { backend: shape.backend, trouble });
            }
        }
        if self.snapshot.jobs_read.is_none() && self.now < self.snapshot.started + FIRST_SWEEP_PATIENCE {
            return Err(Reason::FirstSweep);
        }
        Ok(())
    }

    fn check_caps(&self, shape: &Shape, pool: &Pool) -> Result<(), Reason> {
        let taken = &self.pools[&pool.name];
        if taken.size[Resource::Runners] >= pool.max as u64 {
            return Err(Reason::PoolFull { pool: pool.name.clone(), max: pool.max });
        }
        match pool
            .caps
            .iter()
            .find(|(pick, max)| shape.name.picks.contains(pick) && taken.picks[*pick] >= **max)
        {
            Some((pick, max)) => {
                Err(Reason::ChoiceFull { pool: pool.name.clone(), pick: pick.clone(), max: *max })
            }
            None => Ok(()),
        }
    }

    fn check_backoff(&self, shape: &Shape, may_probe: bool) -> Result<(), Reason> {
        let streak = self.snapshot.streaks.get(&shape.name);
        let Some((streak, backoff)) = streak.and_then(|streak| Some((streak, streak.backoff?))) else {
            return Ok(());
        };
        if !may_probe || self.now < backoff.since + backoff.delay || self.probing.contains(&shape.name) {
            let failure = streak.last_cause.clone();
            return Err(Reason::BackOff { shape: shape.name.clone(), delay: backoff.delay, failure });
        }
        Ok(())
    }

    /// For each resource that the limits cannot spare for a runner of `shape`, why not.
    fn shortages(&self, shape: &Shape) -> impl Iterator<Item = Reason> {
        let (limit, shared) =
            (self.config.limits.total, self.pools[&shape.name.pool].beyond_reserve(shape.size));
        let (total, committed) = (self.total + shape.size, self.committed + shared);
        Resource::ALL.into_iter().filter_map(move |resource| match resource {
            _ if shape.size[resource] > 0 && total[resource] > limit[resource] => {
                Some(Reason::LimitReached(resource))
            }
            _ if shared[resource] == 0 => None,
            _ if committed[resource] > limit[resource] => Some(Reason::Reserved(resource)),
            _ => self.awaited.contains(&resource).then_some(Reason::InLine(resource)),
        })
    }

    fn take(&mut self, shape: &ShapeName, size: Size) {
        let taken = self.pools.entry(shape.pool.clone()).or_default();
        self.committed = self.committed + taken.beyond_reserve(size);
        self.total = self.total + size;
        taken.size = taken.size + size;
        for (pick, count) in &mut taken.picks {
            *count += usize::from(shape.picks.contains(pick));
        }
    }
}
