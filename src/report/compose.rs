//! Makes the report. Only the rows that are asked for are built, so a large fleet costs little more
//! than counting it.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    Ahead, Counts, Failure, GitHub, Job, Outlook, Pool, Report, Rows, Runner, Stint, View, Waiting,
    advice::explain,
    census::{Census, NO_POOL, pool_of, state_of},
    history::Record,
    links,
};
use crate::model::{self, JobStatus, Lane, Phase};

impl View<'_> {
    /// With at most `limit` rows in each list.
    pub fn report(&self, limit: usize) -> Report {
        let mut census = Census::take(self);
        census.waits.sort_unstable_by_key(|wait| {
            (wait.outlook != Outlook::Stuck, wait.outlook == Outlook::Elsewhere, wait.since, wait.job.id)
        });
        let mut totals = Counts::default();
        census.pools.values().for_each(|counts| totals.add(counts));
        let mut reasons: BTreeMap<&str, usize> = BTreeMap::new();
        census.waits.iter().for_each(|wait| *reasons.entry(wait.code).or_default() += 1);
        Report {
            name: self.config.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            now: self.clock,
            since: self.time_of(self.snapshot.started),
            is_draining: self.snapshot.is_draining(),
            problems: self.problems(&census.waits),
            notes: self.notes(),
            github: GitHub {
                url: self.config.github.site.url.clone(),
                read: self.snapshot.jobs_read.map(|read| self.time_of(read)),
                quota: self.quota,
                registrations_left: self.snapshot.allowance.registrations,
            },
            pools: self.pools(&census),
            totals,
            reasons: reasons.into_iter().map(|(code, count)| (code.into(), count)).collect(),
            queue: rows(census.waits.iter(), limit, |wait| Waiting {
                job: self.job(wait.job, wait.since),
                pool: wait.pool.clone(),
                reason: explain(wait.reason),
            }),
            runners: self.runners(limit),
            jobs: self.stints(limit),
            failures: self.failures(limit),
            sizing: rows(self.size_advice().into_iter(), limit, |advice| advice),
            unmeasured: self.history.sizing.unmeasured(),
        }
    }

    pub(super) fn job(&self, job: &model::Job, queued: Timestamp) -> Job {
        Job {
            id: job.id,
            name: job.name.clone(),
            repository: job.repository.clone(),
            labels: texts(job.labels.iter().filter(|label| Lane::read(label).is_none())),
            url: links::job(self.config, job),
            queued,
        }
    }

    pub(super) fn stint(&self, record: &Record) -> Stint {
        Stint {
            job: self.job(&record.job, record.work.queued),
            pool: record.pool.clone(),
            runner: record.runner.to_string(),
            node: record.node.clone(),
            placed: record.placed.map(|placed| self.time_of(placed)),
            started: record.work.started,
            ended: record.work.ended,
            exit: record.exit.clone(),
        }
    }

    fn pools(&self, census: &Census) -> Vec<Pool> {
        let named = census.pools.iter().filter(|(name, _)| &***name != NO_POOL);
        let mut pauses = self.pauses();
        let pools = named.map(|(name, counts)| {
            let pool = self.config.pools.get(name);
            Pool {
                name: name.clone(),
                labels: texts(pool.iter().flat_map(|pool| pool.patterns())),
                max: pool.map_or(0, |pool| pool.max),
                counts: *counts,
                usage: self.history.usage.get(name).into_iter().flatten().rev().copied().collect(),
                ahead: pool.and_then(|pool| self.ahead(pool)),
                ahead_paused: pool.filter(|pool| pool.ahead).and_then(|pool| pauses.remove(&pool.name)),
            }
        });
        pools.collect()
    }

    /// For each pool on a crowded backend, why it would start no runners ahead.
    fn pauses(&self) -> BTreeMap<Arc<str>, String> {
        let crowded = self.snapshot.crowded_backends();
        let pauses = self.config.pools.shapes().filter_map(|shape| {
            let (runner, words) = crowded.get(&shape.backend)?;
            let pool = pool_of(&self.snapshot.runners[*runner]).unwrap_or_default();
            let why = format!("{} has no place for runner {runner} of pool {pool}: {words}", shape.backend);
            Some((shape.name.pool.clone(), why))
        });
        pauses.collect()
    }

    pub(super) fn ahead(&self, pool: &model::Pool) -> Option<Ahead> {
        pool.ahead.then(|| self.history.bets.tallies.get(&pool.name).copied().unwrap_or_default())
    }

    fn runners(&self, limit: usize) -> Rows<Runner> {
        let all = self.snapshot.runners.iter();
        let mut live: Vec<_> = all.filter_map(|(id, runner)| Some((id, runner, state_of(runner)?))).collect();
        live.sort_by_key(|(_, runner, _)| Reverse(runner.born));
        rows(live.into_iter(), limit, |(id, runner, state)| {
            let job = self
                .history
                .work(id)
                .and_then(|work| Some(self.job(self.snapshot.jobs.get(&work.job)?, work.queued)));
            let detail = match (&runner.fate, runner.phase()) {
                (Some(fate), _) => Some(fate.is.to_string()),
                (_, Some(Phase::Pending { reason: words } | Phase::Starting { detail: words })) => {
                    words.clone()
                }
                (_, Some(Phase::Unreachable)) => Some("the backend has lost touch with its node".into()),
                _ => self.snapshot.ahead.get(id).map(|run| format!("started ahead for run {run}")),
            };
            Runner {
                name: id.to_string(),
                pool: pool_of(runner),
                state,
                detail,
                node: self.history.traces.get(id).and_then(|trace| trace.node.clone()),
                url: links::runner(self.config, id, runner.backend),
                since: self.time_of(runner.born),
                job,
            }
        })
    }

    fn stints(&self, limit: usize) -> Rows<Stint> {
        let all = self.snapshot.jobs.values();
        let running: Vec<_> =
            all.filter(|job| job.status == JobStatus::Running && job.runner.is_some()).collect();
        let newest = running.iter().rev().filter_map(|job| self.history.record(job, self.snapshot));
        let records = newest.chain(self.history.finished.iter().cloned());
        let rows = records.take(limit).map(|record| self.stint(&record)).collect();
        Rows { total: running.len() + self.history.finished.len(), rows }
    }

    fn failures(&self, limit: usize) -> Rows<Failure> {
        rows(self.history.failures.iter(), limit, |setback| Failure {
            at: self.time_of(setback.at),
            runner: setback.runner.to_string(),
            pool: setback.pool.clone(),
            node: setback.node.clone(),
            url: links::runner(self.config, &setback.runner, setback.backend),
            cause: setback.cause.name().into(),
            text: setback.text.clone(),
        })
    }
}

fn texts(items: impl Iterator<Item = impl ToString>) -> Vec<String> {
    items.map(|item| item.to_string()).collect()
}

fn rows<T, Row>(all: impl ExactSizeIterator<Item = T>, limit: usize, row: impl FnMut(T) -> Row) -> Rows<Row> {
    Rows { total: all.len(), rows: all.take(limit).map(row).collect() }
}
