//! Tells the planner of one set's jobs, and sees a retired set to its end.
//!
//! A long poll is silent while nothing happens, and what is lost on the way is never sent again.
//! So the totals are also read beside it: seldom, and at once when the planner is waiting.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};

use super::{
    ScaleSets,
    inbox::{self, News},
    ledger::Ledger,
    set::{Place, Set},
    wire::{Event, Totals},
};
use crate::{
    github::{Error, Reporter, access::is_guarded},
    model::{GitHubReport, Job, JobId, JobStatus, Presence, RegistrationId, Wants},
};

/// The pause between two readings of the totals: when they are awaited, when there is no session or
/// the set is retired, when the set has jobs, and when it has none.
const HURRIED: Duration = Duration::from_millis(400);
const WATCHFUL: Duration = Duration::from_secs(2);
const ACTIVE: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(30);
/// Hurried readings slow down for each further this many sets, since all are read each time.
const SETS_AT_FULL_PACE: usize = 4;
/// How long a reading waits for a message that left GitHub at the same time.
const STRAGGLERS: Duration = Duration::from_millis(50);

type Reading = (Instant, Result<Option<(Place, Totals)>, Error>);

pub struct Listener<'a> {
    source: &'a ScaleSets,
    set: &'a Set,
    report: Reporter<'a>,
    ledger: Ledger,
    /// What the planner has been told.
    told: BTreeMap<JobId, Job>,
    place: Option<Place>,
    /// When the last reading began, and when totals last came in any way. Without the latter they are awaited.
    asked: Option<Instant>,
    counted: Option<Instant>,
    read_up_to: Option<Instant>,
    is_held: bool,
}

impl<'a> Listener<'a> {
    pub fn new(source: &'a ScaleSets, set: &'a Set, report: Reporter<'a>) -> Self {
        let (ledger, told) = (Ledger::new(set.lane.key.clone()), BTreeMap::new());
        Self {
            source,
            set,
            report,
            ledger,
            told,
            place: None,
            asked: None,
            counted: None,
            read_up_to: None,
            is_held: false,
        }
    }

    /// Returns once the set is retired and gone.
    pub async fn run(self, wants: watch::Receiver<Wants>) {
        let ((sender, news), source, set) = (mpsc::unbounded_channel(), self.source, self.set);
        tokio::select! {
            biased;
            never = inbox::collect(source, set, sender), if !source.only_observes() => match never {},
            () = self.follow(news, wants) => {}
        }
    }

    async fn follow(mut self, mut news: mpsc::UnboundedReceiver<News>, mut wants: watch::Receiver<Wants>) {
        let (source, set) = (self.source, self.set);
        let (mut pools, mut listings) = (source.pools.subscribe(), source.roster.latest.subscribe());
        let mut visibility = source.visibility.changes();
        let mut reading = FuturesUnordered::new();
        loop {
            let (now, due) = (Instant::now(), self.next_reading(&wants.borrow_and_update()));
            let doubt_ends = self.ledger.doubt(now).map(|(_, until)| until);
            tokio::select! {
                biased;
                Some(news) = news.recv() => {
                    // Its totals would be older than these items.
                    reading.clear();
                    self.hear(news);
                }
                Some(outcome) = reading.next() => {
                    if self.absorb(outcome).await {
                        break;
                    }
                }
                () = sleep_until(due), if reading.is_empty() => {
                    self.asked = Some(Instant::now());
                    reading.push(read(source, set));
                    continue;
                }
                Ok(()) = wants.changed() => continue,
                Ok(()) = listings.changed() => self.see_runners(),
                Ok(()) = pools.changed() => {}
                Ok(()) = visibility.changed() => {}
                () = sleep_until(doubt_ends.unwrap_or(now)), if doubt_ends.is_some() => {}
            }
            self.tell().await;
        }
        if !self.told.is_empty() {
            (self.report)(GitHubReport::JobsGone(self.told.into_keys().collect()));
        }
    }

    fn next_reading(&self, wants: &Wants) -> Instant {
        let Some(asked) = self.asked else { return Instant::now() };
        let pools = self.source.pools.borrow();
        let hurried = asked + HURRIED * pools.iter().count().div_ceil(SETS_AT_FULL_PACE) as u32;
        let pause = if self.set.session().is_none() || self.set.is_retired(&pools) {
            WATCHFUL
        } else if self.told.is_empty() {
            IDLE
        } else {
            ACTIVE
        };
        let is_awaited = self.read_up_to.is_none() || self.read_up_to <= wants.jobs_after;
        self.counted.filter(|_| !is_awaited).map_or(hurried, |counted| hurried.max(counted + pause))
    }

    fn hear(&mut self, news: News) {
        self.move_to(Some(news.place));
        let (source, clock, now) = (self.source, Timestamp::now(), Instant::now());
        for item in &news.items {
            let runner = source.owner.claim(&item.runner);
            match (item.event, &runner) {
                (Event::JobStarted, Some(runner)) => {
                    let id = (item.registration > 0).then_some(RegistrationId(item.registration));
                    source.roster.expect(runner.clone(), id, Some(news.place.id));
                }
                (Event::JobCompleted, Some(runner)) => source.roster.note_done(runner),
                _ => {}
            }
            self.ledger.hear(item, runner, clock, now);
        }
        self.counted = news.totals.map(|totals| self.ledger.count(totals)).map(|()| now);
        self.read_up_to = self.read_up_to.max(news.complete_up_to);
    }

    /// Takes in a reading, and returns whether the set has come to its end.
    async fn absorb(&mut self, (begun, outcome): Reading) -> bool {
        let state = match outcome {
            Ok(state) => state,
            Err(error) => {
                tracing::debug!(set = self.set.name, %error, "cannot read a scale set's totals");
                self.asked = Some(Instant::now() + WATCHFUL);
                return false;
            }
        };
        self.move_to(state.map(|(place, _)| place));
        state.into_iter().for_each(|(_, totals)| self.ledger.count(totals));
        (self.counted, self.read_up_to) = (Some(begun), self.read_up_to.max(Some(begun)));
        if !self.set.is_retired(&self.source.pools.borrow()) {
            return false;
        }
        let Some((place, totals)) = state else {
            return self.told.values().all(|job| job.status == JobStatus::Queued);
        };
        if !self.is_drained(place, totals) {
            return false;
        }
        let deletion = self.set.delete(&self.source.service, place).await;
        deletion
            .inspect_err(|error| tracing::warn!(set = self.set.name, %error, "cannot delete a scale set"))
            .is_ok()
    }

    /// Whether nothing runs in the set, or can come to. A job that no pool fits goes back to GitHub.
    fn is_drained(&mut self, place: Place, totals: Totals) -> bool {
        let (pools, now) = (self.source.pools.borrow(), Instant::now());
        let has_prospects =
            |job: &Job| job.runner.is_some() || self.set.pool_for(&pools, &job.labels).is_some();
        // Another copy may hold the session because its config still has the set.
        self.set.session().is_some()
            && totals.running == 0
            && totals.available == 0
            && self.source.roster.is_empty(place.id)
            && self.ledger.doubt(now).is_none()
            && !self.ledger.jobs(Timestamp::now(), now).any(has_prospects)
    }

    fn move_to(&mut self, place: Option<Place>) {
        if std::mem::replace(&mut self.place, place) != place {
            self.ledger.lose_queue();
        }
    }

    fn see_runners(&mut self) {
        let Some(listing) = &*self.source.roster.latest.borrow() else { return };
        let idle_here = (self.place.map(|place| place.id), Presence::Idle);
        let has_idle = listing.runners.values().any(|runner| (runner.set, runner.presence) == idle_here);
        self.ledger.see_runners(listing.begun, has_idle, |runner| listing.runners.contains_key(runner));
    }

    /// Reports what has changed. Jobs go before others come, so that none is ever counted twice.
    async fn tell(&mut self) {
        let (source, now) = (self.source, Instant::now());
        let jobs: Vec<Job> = self.ledger.jobs(Timestamp::now(), now).cloned().collect();
        let is_public = self.may_be_public(&jobs).await;
        let pools = source.pools.borrow().clone();
        let dress = |job: Job| Job {
            labels: self.set.labels_for(&pools, &job.labels),
            repository: source.repository.clone().unwrap_or(job.repository),
            is_public,
            ..job
        };
        let jobs: BTreeMap<JobId, Job> = jobs.into_iter().map(|job| (job.id, dress(job))).collect();

        let mut changed: Vec<Job> = self.ledger.take_ended().into_iter().map(dress).collect();
        changed.iter().for_each(|ended| drop(self.told.remove(&ended.id)));
        changed.extend(jobs.values().filter(|job| self.told.remove(&job.id).as_ref() != Some(job)).cloned());
        let gone = std::mem::replace(&mut self.told, jobs);
        if !gone.is_empty() {
            (self.report)(GitHubReport::JobsGone(gone.into_keys().collect()));
        }
        if !changed.is_empty() {
            (self.report)(GitHubReport::Jobs(changed));
        }
        if let Some(read) = self.read_up_to {
            let read = self.ledger.doubt(now).map_or(read, |(since, _)| read.min(since));
            source.note_read(self.set, read, self.report);
        }
    }

    /// Any runner of a set may get any of its jobs, so one that may be public counts for all.
    async fn may_be_public(&mut self, jobs: &[Job]) -> bool {
        let source = self.source;
        let queued: Vec<&Job> = jobs.iter().filter(|job| job.status == JobStatus::Queued).collect();
        let matters = queued
            .iter()
            .any(|job| self.set.pool_for(&source.pools.borrow(), &job.labels).is_some_and(is_guarded));
        if matters {
            for job in &queued {
                source.visibility.learn(&source.service.client, &job.repository).await;
            }
        }
        let suspect = queued.iter().find(|job| !source.visibility.is_private(&job.repository));
        let was_held = std::mem::replace(&mut self.is_held, matters && suspect.is_some());
        if let Some(job) = suspect.filter(|_| self.is_held && !was_held) {
            tracing::warn!(
                set = self.set.name,
                repository = &*job.repository,
                "a job is not known to come from a private repository, so its scale set gets no new runner; \
                 use a `runner_group` that refuses public repositories, or set `public = true` on the pool"
            );
        }
        suspect.is_some()
    }
}

/// Reads the totals, and acquires any offer whose message was lost.
async fn read(source: &ScaleSets, set: &Set) -> Reading {
    let (begun, state) = (Instant::now(), set.totals(&source.service).await);
    let capacity = set.capacity(&source.pools.borrow()) as i64;
    let has_offers =
        matches!(state, Ok(Some((_, totals))) if totals.available > 0 && totals.assigned < capacity);
    let session = set.session().clone().filter(|_| has_offers);
    if let Some(session) = session
        && let Err(error) = session.acquire_all(&source.service).await
    {
        tracing::debug!(set = set.name, %error, "cannot acquire the jobs on offer");
    }
    sleep(STRAGGLERS).await;
    (begun, state)
}
