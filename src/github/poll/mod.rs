//! Finds a repository's queued jobs by polling.
//!
//! No endpoint lists queued jobs. So the poller reads the unfinished runs, one list for each status,
//! and then the jobs of each run. When the budget cannot pay for all of that in each interval, it
//! goes first to where a job is likeliest to appear.

mod topic;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    convert::Infallible,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::StatusCode;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use topic::{HURRIED, List, Priority, RUN_STATUSES, Readings, Run};

use super::{
    Reporter,
    client::{Client, Error, Turn},
    pages::Pages,
    wire,
};
use crate::model::{GitHubReport, Job, JobId, JobStatus, Owner, Registration, RunId, Wants};

const CONCURRENT_READINGS: usize = 16;
/// The reads that idle runs leave in the budget, so that a new job never waits for it.
const RESERVE: u32 = 25;
/// How often registrations are listed while none is expected to change. This finds orphans.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    /// By index into [`RUN_STATUSES`].
    Runs(usize),
    Registrations,
    Jobs(RunId),
}

enum Reading {
    Runs(usize, Pages<wire::Run>),
    Registrations(Pages<Registration>),
    Jobs(RunId, Pages<Job>),
    /// The run is over or deleted, whatever its jobs say.
    Over(RunId, Pages<Job>),
}

pub struct Poller<'a> {
    client: &'a Client,
    scope: &'a str,
    owner: &'a Owner,
    interval: Duration,
    report: Reporter<'a>,

    started: Instant,
    lists: [List<wire::Run>; RUN_STATUSES.len()],
    registrations: List<Registration>,
    runs: BTreeMap<RunId, Run>,
    /// Lists and runs take turns, so that neither starves the other.
    runs_go_first: bool,
    read_up_to: Option<Instant>,
}

impl<'a> Poller<'a> {
    pub fn new(
        client: &'a Client,
        scope: &'a str,
        owner: &'a Owner,
        interval: Duration,
        report: Reporter<'a>,
    ) -> Self {
        let (lists, registrations, runs) = Default::default();
        let started = Instant::now();
        Self {
            client,
            scope,
            owner,
            interval,
            report,
            started,
            lists,
            registrations,
            runs,
            runs_go_first: false,
            read_up_to: None,
        }
    }

    pub async fn run(mut self, mut wants: watch::Receiver<Wants>) -> Infallible {
        let mut in_flight = FuturesUnordered::new();
        loop {
            let now = Instant::now();
            let next = self.choose(&wants.borrow_and_update(), now);
            let has_room = in_flight.len() < CONCURRENT_READINGS;
            let wake = match next {
                Ok(topic) if has_room => {
                    in_flight.push(self.begin(topic, now).map(move |outcome| (topic, outcome)));
                    continue;
                }
                Ok(_) => now + self.interval,
                Err(wake) => wake,
            };
            tokio::select! {
                biased;
                Some((topic, outcome)) = in_flight.next() => self.absorb(topic, outcome),
                Ok(()) = wants.changed() => {}
                () = sleep_until(wake) => {}
            }
        }
    }

    /// What to read now, or else when to think again.
    fn choose(&self, wants: &Wants, now: Instant) -> Result<Topic, Instant> {
        let (affordable, spare) = {
            let budget = self.client.budget();
            (budget.next_read(0, now), budget.next_read(RESERVE, now))
        };
        let list = self.lists_due(wants).min();
        let mut wake = list.map_or(now + self.interval, |(due, _)| due.max(affordable));

        let mut best = None;
        for (id, run) in &self.runs {
            let Some((due, priority)) = run.schedule(self.interval, wants, now) else { continue };
            let start = due.max(if priority == Priority::Idle { spare } else { affordable });
            wake = wake.min(start);
            // Among new runs the newest, since those found at start-up may be days old.
            let order = (priority, (priority != Priority::First).then_some(due), Reverse(*id));
            if start <= now && best.is_none_or(|best| order < best) {
                best = Some(order);
            }
        }
        let run = best.map(|(_, _, Reverse(id))| Topic::Jobs(id));
        let list = list.filter(|(due, _)| *due <= now && affordable <= now).map(|(_, topic)| topic);
        if self.runs_go_first { run.or(list) } else { list.or(run) }.ok_or(wake.min(now + self.interval))
    }

    fn lists_due(&self, wants: &Wants) -> impl Iterator<Item = (Instant, Topic)> {
        let runs =
            self.lists.iter().zip(RUN_STATUSES).enumerate().map(move |(index, (list, (_, intervals)))| {
                let is_awaited = intervals == 1 && list.readings.is_older_than(wants.jobs_after);
                let period = if is_awaited { HURRIED.min(self.interval) } else { self.interval * intervals };
                (list.readings, period * list.pages.cost(), Topic::Runs(index))
            });
        let period = if wants.registrations { self.interval.min(HURRIED * 2) } else { SWEEP_INTERVAL };
        let registrations =
            (self.registrations.readings, period * self.registrations.pages.cost(), Topic::Registrations);
        runs.chain([registrations])
            .filter_map(|(readings, period, topic)| Some((readings.due(period, self.started)?, topic)))
    }

    fn readings(&mut self, topic: Topic) -> &mut Readings {
        match topic {
            Topic::Runs(index) => &mut self.lists[index].readings,
            Topic::Registrations => &mut self.registrations.readings,
            Topic::Jobs(id) => {
                &mut self.runs.get_mut(&id).expect("a run goes only after its reading").jobs.readings
            }
        }
    }

    fn begin(&mut self, topic: Topic, now: Instant) -> BoxFuture<'a, Result<Reading, Error>> {
        self.readings(topic).begin(now);
        self.runs_go_first = !matches!(topic, Topic::Jobs(_));
        let (client, scope, owner, turn) = (self.client, self.scope, self.owner, self.client.book_read());
        match topic {
            Topic::Runs(index) => {
                let pages = self.lists[index].pages.clone();
                let path = format!(
                    "{scope}/actions/runs?status={}&exclude_pull_requests=true&",
                    RUN_STATUSES[index].0
                );
                async move { Ok(Reading::Runs(index, pages.reread(client, turn, &path, Some).await?)) }
                    .boxed()
            }
            Topic::Registrations => {
                let (pages, path) = (self.registrations.pages.clone(), format!("{scope}/actions/runners?"));
                let ours = |runner: wire::Runner| runner.into_model(owner);
                async move { Ok(Reading::Registrations(pages.reread(client, turn, &path, ours).await?)) }
                    .boxed()
            }
            Topic::Jobs(id) => {
                let run = &self.runs[&id];
                let path = format!("{scope}/actions/runs/{id}");
                read_run(client, owner, turn, path, run.clone()).boxed()
            }
        }
    }

    fn absorb(&mut self, topic: Topic, outcome: Result<Reading, Error>) {
        let readings = self.readings(topic);
        match (&outcome, readings.failures) {
            (Err(Error::RateLimited), _) | (Ok(_), 0) => {}
            (Err(error), 0) => tracing::warn!(%error, "cannot read from GitHub; trying on"),
            (Err(error), _) => tracing::debug!(%error, "still cannot read from GitHub"),
            (Ok(_), _) => tracing::debug!("reading from GitHub again"),
        }
        readings.end(outcome.is_ok());
        let begun = readings.read;
        match (outcome, begun) {
            (Ok(Reading::Runs(index, pages)), _) => self.note_runs(index, pages),
            (Ok(Reading::Jobs(id, pages)), _) => self.note_jobs(id, pages, false),
            (Ok(Reading::Over(id, pages)), _) => self.note_jobs(id, pages, true),
            (Ok(Reading::Registrations(pages)), Some(begun)) => {
                (self.report)(GitHubReport::Registrations { begun, all: pages.items().cloned().collect() });
                self.registrations.pages = pages;
            }
            _ => {}
        }
        if let Some(instant) = self.oldest_knowledge().filter(|instant| self.read_up_to < Some(*instant)) {
            self.read_up_to = Some(instant);
            (self.report)(GitHubReport::JobsReadUpTo(instant));
        }
    }

    /// When the stalest reading began that the picture of the queue rests on.
    fn oldest_knowledge(&self) -> Option<Instant> {
        let lists = self.lists.iter().zip(RUN_STATUSES);
        let lists = lists.filter(|(list, (_, intervals))| {
            *intervals == 1 || (list.readings.read.is_none() && list.readings.failures == 0)
        });
        let now = Instant::now();
        let runs = self.runs.values().filter(|run| run.bears_on_queue(now));
        lists.map(|(list, _)| list.readings.read).chain(runs.map(|run| run.jobs.readings.read)).min()?
    }

    fn note_runs(&mut self, index: usize, pages: Pages<wire::Run>) {
        let now = Instant::now();
        self.lists[index].pages = pages;
        for summary in self.lists[index].pages.items() {
            let run = self.runs.entry(summary.id).or_insert_with(|| Run::new(summary.clone(), now));
            if run.summary != *summary && run.summary.updated_at <= summary.updated_at {
                (run.summary, run.touched) = (summary.clone(), now);
            }
        }
        let listed: HashSet<RunId> =
            self.lists.iter().flat_map(|list| list.pages.items()).map(|run| run.id).collect();
        for (id, run) in self.runs.iter_mut().filter(|(id, run)| run.is_listed != listed.contains(id)) {
            (run.is_listed, run.touched) = (listed.contains(id), now);
        }
    }

    fn note_jobs(&mut self, id: RunId, pages: Pages<Job>, is_over: bool) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let mut before: HashMap<JobId, &Job> = run.jobs.pages.items().map(|job| (job.id, job)).collect();
        let after: BTreeMap<JobId, &Job> = pages.items().map(|job| (job.id, job)).collect();
        let changed: Vec<Job> = after
            .values()
            .filter(|job| before.remove(&job.id) != Some(job))
            .map(|job| (*job).clone())
            .collect();
        let unfinished: Vec<JobId> =
            after.values().filter(|job| job.status != JobStatus::Completed).map(|job| job.id).collect();
        let is_done = is_over || (unfinished.is_empty() && run.is_read_since_unlisted());
        let gone: Vec<JobId> = before.into_keys().chain(unfinished.into_iter().filter(|_| is_over)).collect();

        run.set_jobs(pages, !changed.is_empty(), Instant::now());
        if !changed.is_empty() {
            (self.report)(GitHubReport::Jobs(changed));
        }
        if !gone.is_empty() {
            (self.report)(GitHubReport::JobsGone(gone));
        }
        if is_done {
            self.runs.remove(&id);
        }
    }
}

/// Reads a run's jobs. Of one that stays out of the lists it also asks whether it is over, since the
/// jobs of a cancelled run can read as queued for ever.
async fn read_run(
    client: &Client,
    owner: &Owner,
    turn: Turn,
    path: String,
    run: Run,
) -> Result<Reading, Error> {
    let id = run.summary.id;
    let reading = async {
        let convert = |job: wire::Job| Some(job.into_model(&run.summary.repository, owner));
        let pages = run.jobs.pages.reread(client, turn, &format!("{path}/jobs?"), convert).await?;
        // Not at once: a run that changes status between the readings of two lists is in neither.
        let is_over = run.is_read_since_unlisted() && {
            let summary: wire::Run = client.read(client.book_read(), &path, None).await?.json()?;
            summary.status.as_deref() == Some("completed")
        };
        Ok::<_, Error>(if is_over { Reading::Over(id, pages) } else { Reading::Jobs(id, pages) })
    };
    match reading.await {
        // A token that has lost its access gets 404 too, but then no list has let the run go.
        Err(error) if error.status() == Some(StatusCode::NOT_FOUND) && !run.is_listed => {
            Ok(Reading::Over(id, run.jobs.pages))
        }
        outcome => outcome,
    }
}
