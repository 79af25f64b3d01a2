//! Gives each queued job a runner, a launch, or a reason for neither.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Plan, Progress, Reason, Snapshot,
    matching::{self, Demand},
    runner::{Call, Work},
};
use crate::{
    config::Config,
    model::{Fit, Job, JobStatus, Labels, Pool, RunnerId, ShapeName},
};

/// How long launches wait for GitHub's first sweep, which shows what earlier runners are doing.
const FIRST_SWEEP_PATIENCE: Duration = Duration::from_secs(5);

/// By pool, how many jobs wait only for it to have room.
pub type Crowding = HashMap<Arc<str>, usize>;

pub fn serve(config: &Config, snapshot: &Snapshot, now: Instant, plan: &mut Plan) -> Crowding {
    let queue = Queue::new(config, snapshot);
    let mut supply = supply(snapshot);
    if snapshot.is_draining() {
        plan.spare.extend(supply.drain(..).map(|(id, ..)| id.clone()));
    }
    let demands = queue.demands();
    let mut room = Room::new(config, snapshot, now);

    // New runners change the best pairing. Going on until none is added leaves the next plan nothing to do.
    let mut runners: Vec<&Labels> = supply.iter().map(|(_, labels, _)| *labels).collect();
    let verdicts = loop {
        let before = runners.len();
        let pairs = matching::pair(&demands, &queue.kind_of, &runners);
        let mut verdicts = Vec::with_capacity(pairs.len());
        for ((job, kind), paired) in queue.jobs.iter().zip(&queue.kind_of).zip(pairs) {
            verdicts.push(match (paired, &queue.kinds[*kind].1) {
                (Some(runner), _) => Ok(runner),
                (None, Err(reason)) => Err(reason.clone()),
                (None, Ok(fit)) => room.admit(fit).map(|()| {
                    plan.launches.push((job.id, fit.clone()));
                    runners.push(&fit.labels);
                    runners.len() - 1
                }),
            });
        }
        if runners.len() == before {
            break verdicts;
        }
    };

    let (mut needed, mut crowding) = (vec![false; runners.len()], Crowding::new());
    for (job, verdict) in queue.jobs.iter().zip(verdicts) {
        let reason = match verdict {
            Ok(runner) => {
                needed[runner] = true;
                let existing = supply.get(runner);
                existing.map_or(Reason::Launching, |(id, _, progress)| {
                    Reason::Runner((*id).clone(), progress.clone())
                })
            }
            Err(reason) => reason,
        };
        if let Reason::PoolFull { pool, .. } = &reason {
            *crowding.entry(pool.clone()).or_default() += 1;
        }
        plan.waits.push((job.id, reason));
    }
    let held = snapshot.jobs.values().filter(|job| job.status == JobStatus::Held);
    plan.waits.extend(held.map(|job| (job.id, Reason::Held)));
    for ((id, _, progress), needed) in supply.iter().zip(needed) {
        if !needed && *progress != Progress::Unconfirmed {
            plan.spare.push((*id).clone());
        }
        plan.wants.registrations |= *progress == Progress::Booting || (needed && *progress == Progress::Idle);
    }
    crowding
}

/// The queued jobs, oldest first, sorted into kinds so that each kind is fitted once.
struct Queue<'a> {
    jobs: Vec<&'a Job>,
    kind_of: Vec<usize>,
    kinds: Vec<(&'a Labels, Result<Fit, Reason>)>,
}

impl<'a> Queue<'a> {
    fn new(config: &Config, snapshot: &'a Snapshot) -> Self {
        let mut jobs: Vec<&Job> =
            snapshot.jobs.values().filter(|job| job.status == JobStatus::Queued).collect();
        jobs.sort_by_key(|job| job.created);
        let (mut kinds, mut known) = (Vec::new(), HashMap::new());
        let mut kind = |job: &&'a Job| {
            *known.entry((&job.labels, job.is_public)).or_insert_with(|| {
                kinds.push((&job.labels, fit(config, job)));
                kinds.len() - 1
            })
        };
        Self { kind_of: jobs.iter().map(&mut kind).collect(), jobs, kinds }
    }

    fn demands(&self) -> Vec<Demand<'_>> {
        let kinds = self.kinds.iter();
        kinds
            .map(|(asks, fit)| Demand { asks, would_get: fit.as_ref().ok().map(|fit| &fit.labels) })
            .collect()
    }
}

fn fit(config: &Config, job: &Job) -> Result<Fit, Reason> {
    let fit = config.pools.fit(&job.labels).map_err(Reason::NoFit)?;
    let pool = pool_of(config, &fit);
    match fit.shape.exposure() {
        Some(to) if job.is_public && !pool.public => Err(Reason::Exposed { pool: pool.name.clone(), to }),
        _ => Ok(fit),
    }
}

fn pool_of<'a>(config: &'a Config, fit: &Fit) -> &'a Pool {
    config.pools.get(&fit.shape.name.pool).expect("a fit comes from the config's pools")
}

/// The runners that can take a job, the readiest first.
fn supply(snapshot: &Snapshot) -> Vec<(&RunnerId, &Labels, Progress)> {
    let runners = snapshot.runners.iter();
    let mut supply: Vec<_> = runners
        .filter_map(|(id, runner)| {
            Some((id, &runner.profile.as_ref()?.labels, runner.progress(snapshot.jobs_read)?))
        })
        .collect();
    supply.sort_by_key(|(_, _, progress)| match progress {
        Progress::Idle => 0,
        Progress::Booting => 1,
        Progress::Starting(_) => 2,
        Progress::Launching => 3,
        Progress::Pending(_) => 4,
        Progress::Unconfirmed => 5,
    });
    supply
}

/// What may still be launched.
struct Room<'a> {
    config: &'a Config,
    snapshot: &'a Snapshot,
    now: Instant,
    /// By pool.
    runners: HashMap<&'a str, usize>,
    /// The shapes in back-off whose one probe is out.
    probing: HashSet<&'a ShapeName>,
    registrations: usize,
}

impl<'a> Room<'a> {
    fn new(config: &'a Config, snapshot: &'a Snapshot, now: Instant) -> Self {
        let (mut runners, mut probing) = (HashMap::new(), HashSet::new());
        let mut registrations = snapshot.allowance.registrations;
        for runner in snapshot.runners.values() {
            let Some(profile) = &runner.profile else { continue };
            *runners.entry(&*profile.shape.pool).or_default() += usize::from(runner.takes_room());
            registrations = registrations.saturating_sub(usize::from(runner.call == Call::Launch));
            let backoff = snapshot.streaks.get(&profile.shape).and_then(|streak| streak.backoff);
            let is_undecided = runner.fate.is_none() && runner.work == Work::None && !runner.is_busy();
            if is_undecided && backoff.is_some_and(|backoff| runner.born > backoff.since) {
                probing.insert(&profile.shape);
            }
        }
        Self { config, snapshot, now, runners, probing, registrations }
    }

    /// Takes the room for one runner, or says what is lacking.
    fn admit(&mut self, fit: &'a Fit) -> Result<(), Reason> {
        let (snapshot, shape, pool) = (self.snapshot, &fit.shape, pool_of(self.config, fit));
        if snapshot.is_draining() {
            return Err(Reason::Draining);
        }
        match snapshot.backends.get(&shape.backend) {
            Some(Ok(())) => {}
            state => {
                let trouble = state.and_then(|state| state.clone().err());
                return Err(Reason::BackendAway { backend: shape.backend, trouble });
            }
        }
        if snapshot.jobs_read.is_none() && self.now < snapshot.started + FIRST_SWEEP_PATIENCE {
            return Err(Reason::FirstSweep);
        }
        let runners = self.runners.entry(&pool.name).or_default();
        if *runners >= pool.max {
            return Err(Reason::PoolFull { pool: pool.name.clone(), max: pool.max });
        }
        let streak = snapshot.streaks.get(&shape.name);
        if let Some((streak, backoff)) = streak.and_then(|streak| Some((streak, streak.backoff?)))
            && (self.now < backoff.since + backoff.delay || self.probing.contains(&shape.name))
        {
            let failure = streak.last_cause.clone();
            return Err(Reason::BackOff { shape: shape.name.clone(), delay: backoff.delay, failure });
        }
        if self.registrations == 0 {
            return Err(Reason::RateLimit { refused_until: snapshot.allowance.refused_until });
        }
        *runners += 1;
        self.registrations -= 1;
        self.probing.insert(&shape.name);
        Ok(())
    }
}
