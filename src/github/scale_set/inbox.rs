//! Keeps a long poll open on one set, through whatever befalls its token, its session or the set.

use std::{convert::Infallible, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use futures::{FutureExt, StreamExt, future::join};
use http::StatusCode;
use tokio::{
    sync::mpsc::{self, UnboundedSender},
    time::{Instant, sleep, sleep_until},
};

use super::{
    ScaleSets,
    call::unusable,
    session::Session,
    set::{Place, Set},
    wire::{Event, Item, Totals},
};
use crate::github::Error;

/// A message with this many items may have more behind it.
const FULL_MESSAGE: usize = 50;
/// A message that comes this soon in a session may be an old one, and its totals too.
const REPLAYS_WITHIN: Duration = Duration::from_secs(1);
/// Against a server that answers polls at once, with nothing new.
const FRUITLESS_SPACING: Duration = Duration::from_millis(50);
const CONCURRENT_ANSWERS: usize = 8;
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(4))
    .with_max_times(5);

/// What a message, or the opening of a session, has to say.
pub struct News {
    pub place: Place,
    pub items: Vec<Item>,
    /// Absent if there were none, or none to trust.
    pub totals: Option<Totals>,
    /// All that happened before this instant has been told.
    pub complete_up_to: Option<Instant>,
}

/// What a message asks of us.
struct Duty {
    message: u64,
    offers: Vec<u64>,
}

pub async fn collect(source: &ScaleSets, set: &Set, news: UnboundedSender<News>) -> Infallible {
    let (duties, mut due) = mpsc::unbounded_channel();
    let inbox = Inbox { source, set, news, duties, cursor: 0, opening: None };
    // Beside the polls, so that neither a launch nor the next message waits for an acknowledgement.
    let answers = futures::stream::poll_fn(|context| due.poll_recv(context))
        .for_each_concurrent(CONCURRENT_ANSWERS, |duty| answer(source, set, duty))
        .boxed();
    join(inbox.run(), answers).await.0
}

struct Inbox<'a> {
    source: &'a ScaleSets,
    set: &'a Set,
    news: UnboundedSender<News>,
    duties: UnboundedSender<Duty>,
    cursor: u64,
    /// When the session was opened and with what totals, if the set may hold old messages.
    opening: Option<(Instant, Option<Totals>)>,
}

impl Inbox<'_> {
    async fn run(mut self) -> Infallible {
        let (mut pauses, mut failures) = (RETRIES.without_max_times().build(), 0);
        loop {
            let session = self.set.session().clone();
            let outcome = match &session {
                Some(session) => self.poll(session).await,
                None => self.open().await,
            };
            let Err(error) = outcome else {
                if session.is_some() {
                    (pauses, failures) = (RETRIES.without_max_times().build(), 0);
                }
                continue;
            };
            // Tokens and sessions lapse as a matter of course, so only a second failure is news.
            failures += 1;
            match (failures, error.status()) {
                (2, Some(StatusCode::CONFLICT)) => tracing::info!(
                    set = self.set.name,
                    "another process holds the scale set's session; going by GitHub's totals until it is free"
                ),
                (2, _) => {
                    tracing::warn!(set = self.set.name, %error, "cannot listen to a scale set; trying on")
                }
                _ => tracing::debug!(set = self.set.name, %error, "cannot listen to a scale set"),
            }
            if failures > 1 {
                sleep(pauses.next().unwrap_or_default()).await;
            }
            self.mend().await;
        }
    }

    async fn open(&mut self) -> Result<(), Error> {
        let place = self.source.place(self.set).await?;
        let totals = Session::open(self.set, &self.source.service, place, &self.source.name).await?;
        let is_new = place.made.is_some_and(|made| made.elapsed() < REPLAYS_WITHIN);
        (self.cursor, self.opening) = (0, (!is_new).then(|| (Instant::now(), totals)));
        tracing::info!(set = self.set.name, pool = &*self.set.lane.pool, "listening to a scale set");
        drop(self.news.send(News { place, items: Vec::new(), totals, complete_up_to: None }));
        Ok(())
    }

    /// How a poll fails on a session that has ended is not known. A refresh tells.
    async fn mend(&self) {
        let service = &self.source.service;
        if self.set.session().as_ref().is_some_and(|session| !session.has_queue()) {
            Session::close(self.set, service).await;
        } else if let Err(error) = Session::refresh(self.set, service).await {
            tracing::debug!(set = self.set.name, %error, "cannot refresh the session");
        }
    }

    async fn poll(&mut self, session: &Session) -> Result<(), Error> {
        let (mut pools, sent) = (self.source.pools.subscribe(), Instant::now());
        let capacity = self.set.capacity(&pools.borrow());
        let resized = async { drop(pools.wait_for(|pools| self.set.capacity(pools) != capacity).await) };
        let message = tokio::select! {
            biased;
            message = session.poll(&self.source.service, self.cursor, capacity) => message?,
            () = resized => return Ok(()),
        };
        let Some(message) = message.filter(|message| message.id != self.cursor) else {
            sleep_until(sent + FRUITLESS_SPACING).await;
            return Ok(());
        };

        self.cursor = message.id;
        let items = message.items();
        let offers = items.iter().filter(|item| item.event == Event::JobAvailable).map(|item| item.request);
        drop(self.duties.send(Duty { message: message.id, offers: offers.collect() }));
        let may_be_old = |(opened, totals): (Instant, _)| {
            opened.elapsed() < REPLAYS_WITHIN && totals != message.statistics
        };
        let totals = message.statistics.filter(|_| !self.opening.is_some_and(may_be_old));
        let complete_up_to = (totals.is_some() && items.len() < FULL_MESSAGE).then_some(sent);
        drop(self.news.send(News { place: session.place, items, totals, complete_up_to }));
        Ok(())
    }
}

/// Acquires what a message offers, and only then acknowledges it, so that a crash loses no offer.
async fn answer(source: &ScaleSets, set: &Set, duty: Duty) {
    let service = &source.service;
    let attempt = || async {
        let session = set.session().clone().ok_or_else(|| unusable("a message", "its session has ended"))?;
        let outcome = async {
            if !duty.offers.is_empty() {
                session.acquire(service, &duty.offers).await?;
            }
            session.acknowledge(service, duty.message).await
        };
        let outcome = outcome.await;
        if outcome.as_ref().is_err_and(|error| error.status() == Some(StatusCode::UNAUTHORIZED)) {
            Session::refresh(set, service).await?;
        }
        outcome
    };
    let may_pass =
        |error: &Error| error.status().is_none_or(|status| status.is_server_error() || status == 401);
    if let Err(error) = attempt.retry(RETRIES).when(may_pass).boxed().await {
        tracing::debug!(set = set.name, %error, "cannot answer a message; the next session gets it again");
    }
}
