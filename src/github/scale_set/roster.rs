//! Our registrations, in all sets.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use http::Method;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep_until, timeout_at},
};

use super::{
    call::{Call, found, names},
    service::Service,
    wire,
};
use crate::{
    github::{Error, Reporter},
    model::{GitHubReport, Owner, Presence, Registration, RegistrationId, Removal, RunnerId, Wants},
};

const RUNNERS: &str = "_apis/distributedtask/pools/0/agents";
/// How often runners are listed while some are about to change, and while none is. The latter finds orphans.
const HURRIED: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
/// What each runner in the list, and each that has to be asked for, adds to the pause after a listing.
const PAUSE_FOR_LISTED: Duration = Duration::from_millis(2);
const PAUSE_FOR_ASKED: Duration = Duration::from_millis(200);
const CONCURRENT_CALLS: usize = 10;

pub struct Roster {
    owner: Owner,
    /// The runners that a listing must have, or else GitHub is asked for each: its list may be cut short.
    expected: Mutex<BTreeMap<RunnerId, Expected>>,
    pub latest: watch::Sender<Option<Listing>>,
    removals: Semaphore,
}

#[derive(Clone, Copy)]
struct Expected {
    /// Absent if the reply to its registration was lost.
    id: Option<RegistrationId>,
    set: Option<u64>,
    since: Instant,
    /// Whether its job is said to be over, so that its absence needs no second look.
    is_done: bool,
}

pub struct Listing {
    pub begun: Instant,
    pub runners: BTreeMap<RunnerId, Listed>,
}

pub struct Listed {
    pub id: RegistrationId,
    pub set: Option<u64>,
    pub presence: Presence,
}

impl Roster {
    pub fn new(owner: Owner) -> Self {
        Self {
            owner,
            expected: Mutex::default(),
            latest: watch::Sender::new(None),
            removals: Semaphore::new(CONCURRENT_CALLS),
        }
    }

    pub fn expect(&self, runner: RunnerId, id: Option<RegistrationId>, set: Option<u64>) {
        self.expected().insert(runner, Expected { id, set, since: Instant::now(), is_done: false });
    }

    pub fn note_done(&self, runner: &RunnerId) {
        self.expected().get_mut(runner).into_iter().for_each(|expected| expected.is_done = true);
    }

    /// Whether the set is known to have no runner of ours.
    pub fn is_empty(&self, set: u64) -> bool {
        self.latest.borrow().is_some()
            && self.expected().values().all(|runner| runner.set.is_some_and(|own| own != set))
    }

    pub async fn watch(
        &self,
        service: &Service,
        report: Reporter<'_>,
        mut wants: watch::Receiver<Wants>,
    ) -> Infallible {
        let mut is_failing = false;
        loop {
            let begun = Instant::now();
            let outcome = self.list(service, begun, report).await;
            match &outcome {
                Err(Error::RateLimited) | Ok(_) => {}
                Err(error) if is_failing => tracing::debug!(%error, "still cannot list runners"),
                Err(error) => tracing::warn!(%error, "cannot list runners; trying on"),
            }
            is_failing = outcome.is_err();
            sleep_until(begun + outcome.unwrap_or(HURRIED * 2)).await;
            if let Err(error) = service.keep_fresh().await {
                tracing::debug!(%error, "cannot renew the token for scale sets");
            }
            let hurry = async {
                if !is_failing && wants.wait_for(|wants| wants.registrations).await.is_err() {
                    std::future::pending().await
                }
            };
            let _ = timeout_at(begun + SWEEP_INTERVAL, hurry).await;
        }
    }

    pub async fn remove(&self, service: &Service, id: RegistrationId) -> Result<Removal, Error> {
        let _turn = self.removals.acquire().await;
        // A removal succeeds for a runner that is gone, and the difference tells whether it ran a job.
        let Some(listed) = get(service, id).await? else { return Ok(Removal::WasGone) };
        let Some(runner) = self.owner.claim(&listed.name) else { return Ok(Removal::WasGone) };
        match found(service.call(Call::new(Method::DELETE, format!("{RUNNERS}/{id}"))).await) {
            Err(error) if names(&error, "JobStillRunningException") => {
                self.expect(runner, Some(id), listed.set);
                Ok(Removal::Busy)
            }
            answer => {
                let removal = answer?.map_or(Removal::WasGone, |_| Removal::Removed);
                self.note_done(&runner);
                Ok(removal)
            }
        }
    }

    /// Reports our runners, and returns the least pause before the next listing.
    async fn list(&self, service: &Service, begun: Instant, report: Reporter<'_>) -> Result<Duration, Error> {
        let listed = found(search(service, Call::new(Method::GET, RUNNERS)).await)?.unwrap_or_default();
        let pause = HURRIED + PAUSE_FOR_LISTED * listed.len() as u32;
        let claim = |runner: wire::Runner| Some((self.owner.claim(&runner.name)?, runner));
        let mut ours: BTreeMap<_, _> = listed.into_iter().filter_map(claim).collect();

        let mut missing = self.expected().clone();
        missing.retain(|name, runner| runner.since < begun && !runner.is_done && !ours.contains_key(name));
        let pause = pause + PAUSE_FOR_ASKED * missing.len() as u32;
        let questions: Vec<_> =
            missing.into_iter().map(|(name, runner)| ask_for(service, name, runner.id).boxed()).collect();
        let answers: Vec<_> =
            stream::iter(questions).buffer_unordered(CONCURRENT_CALLS).try_collect().await?;
        ours.extend(answers.into_iter().flatten().filter_map(claim));

        let (mut all, mut runners, mut expected) = (Vec::new(), BTreeMap::new(), self.expected());
        expected.retain(|name, runner| runner.since >= begun || ours.contains_key(name));
        for (name, listed) in ours {
            let new = Expected { id: None, set: None, since: begun, is_done: false };
            let known = expected.entry(name.clone()).or_insert(new);
            (known.id, known.set) = (Some(listed.id), listed.set.or(known.set));
            let (id, presence) = (listed.id, listed.presence());
            runners.insert(name.clone(), Listed { id, set: known.set, presence });
            all.push(Registration { runner: name, id, presence });
        }
        drop(expected);
        report(GitHubReport::Registrations { begun, all });
        self.latest.send_replace(Some(Listing { begun, runners }));
        Ok(pause)
    }

    fn expected(&self) -> MutexGuard<'_, BTreeMap<RunnerId, Expected>> {
        self.expected.lock().expect("no holder panics")
    }
}

async fn ask_for(
    service: &Service,
    name: RunnerId,
    id: Option<RegistrationId>,
) -> Result<Option<wire::Runner>, Error> {
    match id {
        Some(id) => get(service, id).await,
        None => Ok(search(service, Call::new(Method::GET, RUNNERS).query("agentName", name)).await?.pop()),
    }
}

async fn get(service: &Service, id: RegistrationId) -> Result<Option<wire::Runner>, Error> {
    found(service.call(Call::new(Method::GET, format!("{RUNNERS}/{id}"))).await)?
        .map(|reply| reply.json())
        .transpose()
}

async fn search(service: &Service, call: Call) -> Result<Vec<wire::Runner>, Error> {
    Ok(service.call(call).await?.json::<wire::List<wire::Runner>>()?.value)
}
