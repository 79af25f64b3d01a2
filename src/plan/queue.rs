//! Who wants a runner, and in which order they are served.

use std::{cmp::Reverse, fmt, sync::Arc};

use foldhash::{HashMap, HashMapExt};

use super::{
    Reason, Snapshot,
    fallback::{self, Router},
    fleet::Fleet,
    kinds::{Kind, Kinds},
};
use crate::{
    config::Config,
    model::{Expected, Fit, Job, JobId, JobStatus, Pool, RunId},
};

/// What a runner is wanted for. It may well take another job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Job(JobId),
    /// A job that this run is expected to queue.
    Ahead(RunId),
    Warm,
}

/// The claims on runners.
#[derive(Default)]
pub struct Queue<'a> {
    /// First to last. Those of jobs come before all others.
    pub claims: Vec<Claim>,
    pub kinds: Kinds<'a>,
    pub shares: Vec<Share>,
    /// The jobs that GitHub keeps back.
    pub held: Vec<JobId>,
}

/// With indexes into the queue's kinds and shares.
#[derive(Clone, Copy)]
pub struct Claim {
    pub cause: Cause,
    pub kind: usize,
    pub share: Option<usize>,
}

/// How many of a repository's jobs run on our runners, and how many may.
pub struct Share {
    pub repository: Arc<str>,
    pub running: usize,
    pub max: usize,
}

impl<'a> Queue<'a> {
    pub fn new(router: &Router<'a>, fleet: &Fleet) -> Self {
        let (&Router { config, snapshot, .. }, mut queue) = (router, Self::default());
        queue.add_jobs(config, snapshot);
        // Warm claims keep the runners that they have, so the one that a forecast adds is the forecast's.
        queue.add_warm(config, snapshot, fleet);
        queue.add_expected(router);
        queue
    }

    /// By priority, then in turns between repositories, the one with the fewest runners first, and
    /// then oldest first. Turns past a repository's limit come last, and so claim no other's runner.
    fn add_jobs(&mut self, config: &Config, snapshot: &'a Snapshot) {
        let (mut kinds, mut shares, mut queued) = (HashMap::new(), HashMap::new(), Vec::new());
        for job in snapshot.jobs.values() {
            let share = *shares.entry(&job.repository).or_insert_with(|| {
                let max = config.limits.for_repository(&job.repository);
                self.shares.push(Share { repository: job.repository.clone(), running: 0, max });
                self.shares.len() - 1
            });
            match job.status {
                JobStatus::Queued => {
                    let (kind, priority) = *kinds
                        .entry((job.labels.digest(), job.is_public))
                        .or_insert_with(|| self.add_kind(config, job));
                    queued.push((
                        Reverse(priority),
                        job.created,
                        Claim { cause: Cause::Job(job.id), kind, share: Some(share) },
                    ));
                }
                JobStatus::Running => self.shares[share].running += usize::from(job.runner.is_some()),
                JobStatus::Held => self.held.push(job.id),
                JobStatus::Completed => {}
            }
        }

        queued.sort_by_key(|(priority, created, _)| (*priority, *created));
        let mut turns: Vec<usize> = self.shares.iter().map(|share| share.running).collect();
        let place = |(priority, _, claim): (_, _, Claim)| {
            let share = claim.share.unwrap_or_default();
            turns[share] += 1;
            ((turns[share] > self.shares[share].max, priority, turns[share]), claim)
        };
        let mut line: Vec<_> = queued.into_iter().map(place).collect();
        line.sort_by_key(|(place, _)| *place);
        self.claims.extend(line.into_iter().map(|(_, claim)| claim));
    }

    /// Returns its index and priority.
    fn add_kind(&mut self, config: &Config, job: &'a Job) -> (usize, i32) {
        let fit = fit(config, job);
        let priority = fit.as_ref().map_or(i32::MIN, |fit| pool_of(config, fit).priority);
        let next = |fit: &Fit| fallback::stand_in(config, pool_of(config, fit), &job.labels);
        let fallbacks = std::iter::successors(fit.as_ref().ok().and_then(next), next)
            .map(|fit| fit.shape.name.clone())
            .collect();
        (self.kinds.add(Kind { asks: Some(&job.labels), is_public: job.is_public, fit, fallbacks }), priority)
    }

    /// Only within what a repository's limit leaves after its real jobs, as an idle runner would let those pass it.
    fn add_expected(&mut self, router: &Router) {
        let &Router { config, snapshot, .. } = router;
        if snapshot.expected.is_empty() {
            return;
        }
        let mut left: Vec<usize> = self.shares.iter().map(|it| it.max.saturating_sub(it.running)).collect();
        for share in
            self.claims.iter().filter(|claim| self.kinds[claim.kind].fit.is_ok()).flat_map(|it| it.share)
        {
            left[share] = left[share].saturating_sub(1);
        }
        let mut left: HashMap<_, _> = self.shares.iter().map(|it| it.repository.clone()).zip(left).collect();
        let (crowded, mut kinds, mut line) = (snapshot.crowded_backends(), HashMap::new(), Vec::new());
        for Expected { run, repository, is_public, labels, count } in &snapshot.expected {
            let kind = *kinds.entry((labels, is_public)).or_insert_with(|| {
                let fit = guard(config, config.pools.fit(labels).ok()?, *is_public).ok()?;
                let pool = pool_of(config, &fit);
                // Its job would wait for a runner that has no place, and not go straight to the fallback.
                let has_no_place = crowded.contains_key(&fit.shape.backend) || router.is_diverted(&fit);
                (pool.ahead && !has_no_place).then(|| (self.kinds.add(Kind::jobless(fit)), pool))
            });
            let Some((kind, pool)) = kind else { continue };
            let left =
                left.entry(repository.clone()).or_insert_with(|| config.limits.for_repository(repository));
            let count = (*count).min(pool.max).min(*left);
            *left -= count;
            line.push((pool.priority, Claim { cause: Cause::Ahead(*run), kind, share: None }, count));
        }
        line.sort_by_key(|(priority, ..)| Reverse(*priority));
        self.claims.extend(line.into_iter().flat_map(|(_, claim, count)| std::iter::repeat_n(claim, count)));
    }

    fn add_warm(&mut self, config: &Config, snapshot: &Snapshot, fleet: &Fleet) {
        let mut pools: Vec<&Pool> = config.pools.iter().filter(|pool| !pool.warm.is_off()).collect();
        pools.sort_by_key(|pool| Reverse(pool.priority));
        for (pool, fit) in pools.into_iter().filter_map(|pool| Some((pool, pool.usual_fit()?))) {
            let busy = fleet.busy.get(&*pool.name).copied().unwrap_or_default();
            let wanted = pool.warm.wanted(busy, snapshot.clock).min(pool.max);
            let kind = self.kinds.add(Kind::jobless(fit));
            self.claims.extend(std::iter::repeat_n(Claim { cause: Cause::Warm, kind, share: None }, wanted));
        }
    }
}

fn fit(config: &Config, job: &Job) -> Result<Fit, Reason> {
    guard(config, config.pools.fit(&job.labels).map_err(Reason::NoFit)?, job.is_public)
}

/// Keeps what a stranger should not have from the jobs of a public repository.
pub fn guard(config: &Config, fit: Fit, is_public: bool) -> Result<Fit, Reason> {
    let pool = pool_of(config, &fit);
    match (is_public && !pool.public).then(|| fit.shape.exposure()).flatten() {
        Some(to) => Err(Reason::Exposed { pool: pool.name.clone(), to }),
        None => Ok(fit),
    }
}

pub fn pool_of<'a>(config: &'a Config, fit: &Fit) -> &'a Pool {
    config.pools.get(&fit.shape.name.pool).expect("a fit comes from the config's pools")
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(job) => write!(f, "job {job}"),
            Self::Ahead(run) => write!(f, "ahead of run {run}"),
            Self::Warm => f.write_str("warm"),
        }
    }
}
