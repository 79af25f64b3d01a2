//! One set's jobs, pieced together from items and totals. Nothing here does I/O or reads a clock.
//!
//! Items name jobs, but are truncated, lost, replayed and late. Totals name none, but are current.
//! So the totals say how many jobs wait, and stand-ins take the place of those that no item named.
//!
//! The totals have been seen to leave jobs out: all of them, or a re-run while the set has no runner
//! online. A job that they have never counted therefore stays until an idle runner disproves it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::wire::{Event, Item, Totals};
use crate::model::{Job, JobId, JobStatus, Labels, RunId, RunnerId, short_hash};

/// How long an uncounted job is kept from the planner. Mostly it is over, and the next message says so.
const DOUBT: Duration = Duration::from_secs(1);
/// GitHub would have given a real job to a runner that has been idle for this long.
const DISPROOF: Duration = Duration::from_secs(10);
/// GitHub assigns a real job anew after about five minutes.
const UNCOUNTED_LIFETIME: Duration = Duration::from_secs(600);
/// Far past any real set, and a bound on what a wrong total can cost.
const MOST_WAITING: i64 = 10_000;
const STAND_IN: &str = "(not named by GitHub)";

pub struct Ledger {
    /// Keeps the ids of two sets apart, since a job can move from one to the other.
    salt: Arc<str>,
    /// With the labels that their workflows asked for.
    named: BTreeMap<JobId, Entry>,
    stand_ins: Vec<Job>,
    stand_ins_made: u64,
    /// By the last totals.
    waiting: usize,
    /// Jobs that have ended on a runner of ours since the last [`take_ended`](Self::take_ended).
    ended: Vec<Job>,
    /// Since when the set has had an idle runner.
    idle: Option<Instant>,
}

struct Entry {
    job: Job,
    heard: Instant,
    is_counted: bool,
}

impl Entry {
    fn is_queued(&self) -> bool {
        self.job.status == JobStatus::Queued
    }

    fn is_uncounted(&self) -> bool {
        self.is_queued() && !self.is_counted
    }

    fn is_in_doubt(&self, now: Instant) -> bool {
        self.is_uncounted() && now < self.heard + DOUBT
    }
}

impl Ledger {
    pub fn new(salt: Arc<str>) -> Self {
        let (named, stand_ins, ended) = Default::default();
        Self { salt, named, stand_ins, stand_ins_made: 0, waiting: 0, ended, idle: None }
    }

    /// `runner` is the item's runner, if that is ours. `clock` is the time of day.
    pub fn hear(&mut self, item: &Item, runner: Option<RunnerId>, clock: Timestamp, now: Instant) {
        let Some(id) = item.key().map(|key| self.id(&key)) else { return };
        let known = self.named.get(&id);
        let status = match item.event {
            Event::JobAssigned if known.is_none_or(Entry::is_queued) => JobStatus::Queued,
            Event::JobStarted => JobStatus::Running,
            Event::JobCompleted => JobStatus::Completed,
            _ => return,
        };
        let is_counted = known.is_some_and(|known| known.is_queued() && known.is_counted);
        if is_counted && status != JobStatus::Queued {
            self.waiting = self.waiting.saturating_sub(1);
        }
        let created =
            self.named.remove(&id).map(|known| known.job.created).or(item.assigned_at()).unwrap_or(clock);
        let job = Job {
            run: RunId(item.run),
            repository: format!("{}/{}", item.owner, item.repository).into(),
            name: item.name.as_str().into(),
            labels: item.labels.clone(),
            status,
            runner: runner.filter(|_| status != JobStatus::Queued),
            ..blank(id, created)
        };
        match (status, &job.runner) {
            (JobStatus::Completed, Some(_)) => self.ended.push(job),
            (JobStatus::Completed | JobStatus::Running, None) => {}
            _ => drop(self.named.insert(id, Entry { job, heard: now, is_counted })),
        }
    }

    /// Takes in totals that are no older than any item so far.
    pub fn count(&mut self, totals: Totals) {
        self.waiting = totals.assigned.saturating_sub(totals.running).clamp(0, MOST_WAITING) as usize;
        let is_absurd = totals.assigned < totals.running
            || (totals.assigned == 0 && self.named.values().any(Entry::is_uncounted));
        if is_absurd {
            return;
        }
        // Without a runner online they may leave out a re-run, and so cannot speak against a new job.
        let are_whole = totals.running > 0 || totals.idle_runners > 0;
        let answerable =
            self.named.values().filter(|entry| entry.is_queued() && (entry.is_counted || are_whole));
        let mut answerable: Vec<_> = answerable.map(|entry| (entry.heard, entry.job.id)).collect();
        answerable.sort_unstable();
        for (_, oldest) in &answerable[..answerable.len().saturating_sub(self.waiting)] {
            self.named.remove(oldest);
        }
        if self.named.values().filter(|entry| entry.is_queued()).count() <= self.waiting {
            self.named.values_mut().for_each(|entry| entry.is_counted = true);
        }
    }

    /// Takes in a listing of the runners that began at `begun`. A job is over once its runner is gone.
    pub fn see_runners(&mut self, begun: Instant, has_idle: bool, is_listed: impl Fn(&RunnerId) -> bool) {
        self.idle = has_idle.then(|| self.idle.unwrap_or(begun));
        self.named.retain(|_, entry| match &entry.job.runner {
            Some(runner) => entry.heard >= begun || is_listed(runner),
            None if entry.is_counted => true,
            None => {
                let is_disproved = self.idle.is_some_and(|idle| idle.max(entry.heard) + DISPROOF <= begun);
                !is_disproved && begun < entry.heard + UNCOUNTED_LIFETIME
            }
        });
    }

    /// The set is gone, and what waited in it has gone elsewhere. Running jobs run on.
    pub fn lose_queue(&mut self) {
        self.named.retain(|_, entry| !entry.is_queued());
        self.waiting = 0;
    }

    /// The jobs that are not over.
    pub fn jobs(&mut self, clock: Timestamp, now: Instant) -> impl Iterator<Item = &Job> {
        let shown = self.named.values().filter(|entry| entry.is_queued() && !entry.is_in_doubt(now));
        let unnamed = self.waiting.saturating_sub(shown.count());
        self.stand_ins.truncate(unnamed);
        while self.stand_ins.len() < unnamed {
            self.stand_ins_made += 1;
            self.stand_ins.push(blank(self.id(&format!("stand-in {}", self.stand_ins_made)), clock));
        }
        let named = self.named.values().filter(move |entry| !entry.is_in_doubt(now));
        named.map(|entry| &entry.job).chain(&self.stand_ins)
    }

    pub fn take_ended(&mut self) -> Vec<Job> {
        std::mem::take(&mut self.ended)
    }

    /// Since when a job has been kept out of [`jobs`](Self::jobs), and until when.
    pub fn doubt(&self, now: Instant) -> Option<(Instant, Instant)> {
        let heard =
            self.named.values().filter(|entry| entry.is_in_doubt(now)).map(|entry| entry.heard).min()?;
        Some((heard, heard + DOUBT))
    }

    /// Messages do not have the REST API's id, so one is made that is the same after a restart.
    fn id(&self, key: &str) -> JobId {
        JobId(u64::from_str_radix(&short_hash(&format!("{}\n{key}", self.salt)), 16).unwrap_or_default())
    }
}

/// A queued job of which nothing is known.
fn blank(id: JobId, created: Timestamp) -> Job {
    Job {
        id,
        run: RunId(0),
        repository: "".into(),
        is_public: true,
        name: STAND_IN.into(),
        labels: Labels::default(),
        status: JobStatus::Queued,
        created,
        started: None,
        ended: None,
        runner: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Owner;

    struct Books(Ledger, Instant);

    impl Books {
        fn new() -> Self {
            Self(Ledger::new("set".into()), Instant::now())
        }

        fn hear(&mut self, event: Event, name: &str) -> &mut Self {
            let item = Item { event, job: name.into(), name: name.into(), ..Item::default() };
            let runner = (event == Event::JobStarted).then(|| Owner::new("", "", "").sample_runner());
            self.0.hear(&item, runner, Timestamp::UNIX_EPOCH, self.1);
            self.wait(Duration::from_millis(1))
        }

        fn count(&mut self, assigned: i64, running: i64) -> &mut Self {
            self.0.count(Totals { assigned, running, ..Totals::default() });
            self
        }

        fn wait(&mut self, time: Duration) -> &mut Self {
            self.1 += time;
            self
        }

        fn see_runners(&mut self, has_idle: bool) -> &mut Self {
            self.0.see_runners(self.1, has_idle, |_| false);
            self
        }

        /// One character for each job: its name, in upper case if it runs, or `?` for a stand-in.
        fn jobs(&mut self) -> String {
            let mut names =
                Vec::from_iter(self.0.jobs(Timestamp::UNIX_EPOCH, self.1).map(|job| match job.status {
                    _ if &*job.name == STAND_IN => "?".into(),
                    JobStatus::Running => job.name.to_uppercase(),
                    _ => job.name.to_string(),
                }));
            names.sort();
            names.concat()
        }
    }

    #[test]
    fn stand_ins_make_up_the_total_and_give_way_to_late_items() {
        let mut books = Books::new();
        assert_eq!(books.hear(Event::JobAssigned, "a").count(3, 0).jobs(), "??a");
        assert_eq!(books.hear(Event::JobAssigned, "b").count(3, 0).jobs(), "?ab");
        assert_eq!(books.hear(Event::JobStarted, "c").count(3, 1).jobs(), "Cab");
    }

    #[test]
    fn a_job_whose_ending_is_lost_goes_with_the_totals() {
        let mut books = Books::new();
        books.hear(Event::JobAssigned, "a").hear(Event::JobAssigned, "b").count(2, 0);
        assert_eq!(books.count(1, 0).jobs(), "b");
        assert_eq!(books.hear(Event::JobCompleted, "b").count(1, 0).jobs(), "?");
        assert_eq!(books.count(0, 0).jobs(), "");
    }

    #[test]
    fn a_job_with_a_total_of_zero_stays_until_an_idle_runner_disproves_it() {
        let mut books = Books::new();
        assert_eq!(books.hear(Event::JobAssigned, "a").count(0, 0).jobs(), "");
        assert_eq!(books.wait(DISPROOF * 5).count(0, 0).see_runners(false).jobs(), "a");
        assert_eq!(books.see_runners(true).jobs(), "a");
        assert_eq!(books.wait(DISPROOF).see_runners(true).jobs(), "");
    }

    #[test]
    fn an_uncounted_rerun_displaces_no_other_job() {
        let mut books = Books::new();
        books.hear(Event::JobAssigned, "a").count(1, 0).hear(Event::JobAssigned, "r").count(1, 0);
        assert_eq!(books.wait(DOUBT).count(1, 0).jobs(), "ar");
    }

    #[test]
    fn replayed_items_queue_nothing() {
        let mut books = Books::new();
        assert_eq!(books.hear(Event::JobAssigned, "a").count(0, 0).jobs(), "");
        assert_eq!(books.hear(Event::JobStarted, "a").hear(Event::JobAssigned, "a").count(0, 0).jobs(), "A");
        assert_eq!(books.wait(DOUBT).see_runners(false).jobs(), "");
    }

    #[test]
    fn a_wild_total_is_bounded() {
        assert_eq!(Books::new().count(i64::MAX, -1).jobs().len(), 10_000);
        assert_eq!(Books::new().count(-1, 0).jobs(), "");
    }
}
