//! Finds queued jobs by polling, and by deliveries if there is a webhook.
//!
//! No endpoint lists queued jobs. So the poller reads each repository's unfinished runs, one list for
//! each status, and then the jobs of each run. When the budget cannot pay for all of that in each
//! interval, it goes first to where a job is likeliest to appear.

mod ledger;
mod pace;
mod picture;
mod reader;
mod recent;
mod repository;
mod run;
mod topic;

use std::{convert::Infallible, time::Duration};

use futures::{FutureExt, StreamExt, future::OptionFuture, stream::FuturesUnordered};
use http::StatusCode;
use pace::{Pace, visit};
use picture::Picture;
use reader::{Pending, Reading};
pub use reader::{Reader, directory_path};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use topic::{Choice, HURRIED, Lane, Priority, Topic};

use super::{
    Error, Reporter,
    pages::Pages,
    research::Researcher,
    webhook::{Inbox, Receiver},
    wire,
};
use crate::model::Wants;

const CONCURRENT_READINGS: usize = 16;
/// How often registrations are listed while none is expected to change. This finds orphans.
const REGISTRATIONS_INTERVAL: Duration = Duration::from_secs(30);
/// For each page of an organization's repositories.
const DIRECTORY_INTERVAL: Duration = Duration::from_secs(30);

pub struct Poller<'a> {
    reader: Reader<'a>,
    picture: Picture<'a>,
    started: Instant,
    /// The order of their turns. Visits have two, since most of them cost no quota.
    lanes: [Lane; 4],
}

impl<'a> Poller<'a> {
    /// `sole` is what GitHub has said of the repository, if we serve only one.
    pub fn new(
        reader: Reader<'a>,
        sole: Option<wire::Repository>,
        webhook: Option<&'a Receiver>,
        report: Reporter<'a>,
    ) -> Self {
        let (picture, lanes) = (
            Picture::new(reader, sole, webhook, report),
            [Lane::Lists, Lane::Visits, Lane::Runs, Lane::Visits],
        );
        Self { reader, picture, started: Instant::now(), lanes }
    }

    pub async fn run(self, wants: watch::Receiver<Wants>) -> Infallible {
        let inbox = self.picture.webhook.map(Receiver::open);
        let researcher = Researcher { client: self.reader.client, owner: self.reader.owner };
        let research = researcher.run(self.picture.report, wants.clone());
        tokio::select! {
            biased;
            never = self.poll(wants, inbox) => never,
            never = research => never,
        }
    }

    async fn poll(mut self, mut wants: watch::Receiver<Wants>, mut inbox: Option<Inbox>) -> Infallible {
        let (mut in_flight, mut deliveries) = (FuturesUnordered::new(), Vec::new());
        loop {
            let now = Instant::now();
            let next = match in_flight.len() {
                CONCURRENT_READINGS.. => Err(now + self.reader.settings.poll_interval),
                _ => self.choose(&wants.borrow_and_update(), now).decide(&mut self.lanes),
            };
            let wake = match next {
                Ok(topic) => {
                    in_flight.push(self.begin(&topic, now).map(move |outcome| (topic, now, outcome)));
                    continue;
                }
                Err(wake) => wake,
            };
            let delivered =
                OptionFuture::from(inbox.as_mut().map(|inbox| inbox.recv_many(&mut deliveries, usize::MAX)));
            let ended = tokio::select! {
                biased;
                Some(ended) = in_flight.next() => Some(ended),
                Some(1..) = delivered => None,
                Ok(()) = wants.changed() => None,
                () = sleep_until(wake) => None,
            };
            self.picture.tells_courses = wants.borrow().courses;
            if let Some((topic, begun, outcome)) = ended {
                self.end(&topic, begun, outcome);
                self.picture.publish_freshness(&wants.borrow(), Instant::now());
            }
            deliveries.drain(..).for_each(|delivery| self.picture.hear(delivery, Instant::now()));
        }
    }

    fn choose(&self, wants: &Wants, now: Instant) -> Choice {
        let Picture { registrations, directories, repositories, runs, .. } = &self.picture;
        let interval = self.reader.settings.poll_interval;
        let active = repositories.values().filter(|repository| repository.is_active(now)).count();
        let pace =
            Pace::new(self.reader.settings, active, repositories.len() - active, !directories.is_empty());
        let mut choice = {
            let budget = self.reader.client.budget();
            Choice::new(budget.next_read(0, now), pace.spare(&budget, now), now, now + interval)
        };

        for (name, repository) in repositories {
            repository.offer(name, &pace, wants.jobs_after, now, &mut choice);
        }
        for (owner, directory) in directories {
            let schedule = visit(directory.due(DIRECTORY_INTERVAL, self.started), now);
            choice.offer(Lane::Visits, schedule, || Topic::Directory(owner.clone()));
        }

        let is_awaited = registrations.readings.is_older_than(wants.jobs_after)
            && repositories.values().all(|repository| repository.knowledge(now).next().is_none());
        let period = if wants.registrations || is_awaited {
            interval.min(HURRIED * 2)
        } else {
            REGISTRATIONS_INTERVAL
        };
        let priority = |due| if is_awaited { Priority::Soon } else { pace.promising(due, now) };
        let schedule = registrations.due(period, self.started).map(|due| (due, priority(due)));
        choice.offer(Lane::Lists, schedule, || Topic::Registrations);

        // The newest first, since those found at start-up may be days old.
        for (id, run) in runs.iter().rev() {
            let is_active =
                repositories.get(&run.repository).is_some_and(|repository| repository.is_active(now));
            let rest = if is_active { interval } else { pace.round };
            choice.offer(Lane::Runs, run.schedule(&pace, rest, wants, now), || Topic::Jobs(*id));
        }
        choice
    }

    fn begin(&mut self, topic: &Topic, now: Instant) -> Pending<'a> {
        self.picture.readings(topic).expect("it was just chosen").begin(now);
        let (reader, picture) = (self.reader, &self.picture);
        match topic {
            Topic::Registrations => reader.registrations(&picture.registrations.pages),
            Topic::Directory(owner) => reader.directory(owner.clone(), &picture.directories[owner].pages),
            Topic::Glance(name) => reader.glance(name.clone(), &picture.repositories[name]),
            Topic::Runs(name, index) => reader.runs(name.clone(), &picture.repositories[name], *index),
            Topic::Jobs(id) => reader.jobs(&picture.runs[id]),
        }
    }

    fn end(&mut self, topic: &Topic, begun: Instant, outcome: Result<Reading, Error>) {
        let (picture, now) = (&mut self.picture, Instant::now());
        let Some(readings) = picture.readings(topic) else { return };
        match (&outcome, readings.failures) {
            (Err(Error::RateLimited), _) | (Ok(_), 0) => {}
            (Err(error), 0) => tracing::warn!(%error, "cannot read from GitHub; trying on"),
            (Err(error), _) => tracing::debug!(%error, "still cannot read from GitHub"),
            (Ok(_), _) => tracing::debug!("reading from GitHub again"),
        }
        readings.end(outcome.as_ref().err());
        match (outcome, topic) {
            (Ok(reading), _) => picture.absorb(reading, begun, now),
            // One of many repositories can be deleted, and its runs with it.
            (Err(error), Topic::Runs(name, index))
                if error.status() == Some(StatusCode::NOT_FOUND) && !picture.repositories[name].is_sole =>
            {
                picture.note_runs(name, *index, Pages::default(), now);
            }
            (Err(_), _) => {}
        }
    }
}
