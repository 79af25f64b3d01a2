//! Who wants a runner, and in which order they are served.

use std::{cmp::Reverse, collections::HashMap, fmt};

use super::{Reason, Snapshot, fallback, matching::Demand};
use crate::{
    config::Config,
    model::{Fit, Job, JobId, JobStatus, Labels, Pool, ShapeName},
};

/// What a runner is wanted for. It may well take another job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Job(JobId),
    Warm,
}

/// The claims on runners. Alike ones share a kind, so that each kind is fitted once.
#[derive(Default)]
pub struct Queue<'a> {
    /// With its kind, first to last. Those of jobs come before all others.
    pub claims: Vec<(Cause, usize)>,
    pub kinds: Vec<Kind<'a>>,
    /// The jobs that get no runner whatever room there is.
    pub barred: Vec<(JobId, Reason)>,
}

pub struct Kind<'a> {
    /// A job's labels. Any other claim is only for the very runner of its `fit`.
    pub asks: Option<&'a Labels>,
    pub is_public: bool,
    pub fit: Result<Fit, Reason>,
    /// The shapes that it can fall back to, in order.
    fallbacks: Vec<ShapeName>,
}

impl<'a> Queue<'a> {
    pub fn new(config: &Config, snapshot: &'a Snapshot) -> Self {
        let mut queue = Self::default();
        queue.add_jobs(config, snapshot);
        queue.add_warm(config, snapshot);
        queue
    }

    pub fn demands(&self) -> Vec<Demand<'_>> {
        let kinds = self.kinds.iter();
        kinds
            .map(|kind| Demand {
                asks: kind.asks,
                would_get: kind.fit.as_ref().ok(),
                fallbacks: &kind.fallbacks,
            })
            .collect()
    }

    /// By priority, then in turns between repositories, the one with the fewest runners first, and
    /// then oldest first.
    fn add_jobs(&mut self, config: &Config, snapshot: &'a Snapshot) {
        // By repository: how many runners it has or is ahead in line for, and how many it may have.
        let mut shares: HashMap<&str, (usize, usize)> = HashMap::new();
        let mut take_turn = |job: &'a Job, is_running: bool| {
            let limit = || (0, config.limits.for_repository(&job.repository));
            let (taken, max) = shares.entry(&job.repository).or_insert_with(limit);
            let turn = if *taken < *max { Ok(*taken) } else { Err(*max) };
            *taken += usize::from(is_running || turn.is_ok());
            turn
        };
        let (mut known, mut queued) = (HashMap::new(), Vec::new());
        for job in snapshot.jobs.values() {
            match job.status {
                JobStatus::Queued => {
                    let (kind, priority) = *known.entry((&job.labels, job.is_public)).or_insert_with(|| {
                        let fit = fit(config, job);
                        let priority = fit.as_ref().map_or(i32::MIN, |fit| pool_of(config, fit).priority);
                        let next = |fit: &Fit| fallback::stand_in(config, pool_of(config, fit), &job.labels);
                        let fallbacks = std::iter::successors(fit.as_ref().ok().and_then(next), next)
                            .map(|fit| fit.shape.name.clone())
                            .collect();
                        self.kinds.push(Kind {
                            asks: Some(&job.labels),
                            is_public: job.is_public,
                            fit,
                            fallbacks,
                        });
                        (self.kinds.len() - 1, priority)
                    });
                    queued.push((Reverse(priority), job.created, kind, job));
                }
                JobStatus::Running if job.runner.is_some() => drop(take_turn(job, true)),
                JobStatus::Held => self.barred.push((job.id, Reason::Held)),
                JobStatus::Running | JobStatus::Completed => {}
            }
        }

        queued.sort_by_key(|(priority, created, ..)| (*priority, *created));
        let mut turns = Vec::with_capacity(queued.len());
        for (priority, _, kind, job) in queued {
            // One that no pool fits takes no turn, but a runner of an earlier config may still serve it.
            match if self.kinds[kind].fit.is_ok() { take_turn(job, false) } else { Ok(usize::MAX) } {
                Ok(turn) => turns.push((priority, turn, Cause::Job(job.id), kind)),
                Err(max) => self
                    .barred
                    .push((job.id, Reason::RepositoryFull { repository: job.repository.clone(), max })),
            }
        }
        turns.sort_by_key(|(priority, turn, ..)| (*priority, *turn));
        self.claims.extend(turns.into_iter().map(|(.., cause, kind)| (cause, kind)));
    }

    fn add_warm(&mut self, config: &Config, snapshot: &Snapshot) {
        let mut pools: Vec<&Pool> = config.pools.iter().filter(|pool| !pool.warm.is_off()).collect();
        pools.sort_by_key(|pool| Reverse(pool.priority));
        for (pool, fit) in pools.into_iter().filter_map(|pool| Some((pool, pool.usual_fit()?))) {
            let busy = snapshot.runners.values().filter(|runner| {
                runner.profile.as_ref().is_some_and(|profile| profile.shape.pool == pool.name)
                    && runner.is_busy()
                    && runner.takes_room()
            });
            let wanted = pool.warm.wanted(busy.count(), snapshot.clock).min(pool.max);
            self.claims.extend(std::iter::repeat_n((Cause::Warm, self.kinds.len()), wanted));
            self.kinds.push(Kind { asks: None, is_public: false, fit: Ok(fit), fallbacks: Vec::new() });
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
            Self::Warm => f.write_str("warm"),
        }
    }
}
