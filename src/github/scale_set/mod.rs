//! The source that GitHub tells at once: one runner scale set for each pool.
//!
//! For each set, an inbox keeps a long poll open, a ledger squares its messages with GitHub's totals,
//! and a listener reports the outcome as ordinary jobs. One roster follows the runners of all sets.

mod call;
mod inbox;
mod ledger;
mod listener;
mod roster;
mod service;
mod session;
mod set;
mod strays;
mod visibility;
mod wire;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context as _, bail};
use async_trait::async_trait;
use backon::{ExponentialBuilder, Retryable};
use call::unusable;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use http::Method;
use listener::Listener;
use roster::Roster;
use serde_json::json;
use service::Service;
use session::Session;
use set::{Place, Set};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, watch},
    time::{Instant, timeout},
};
use tokio_util::task::TaskTracker;
use visibility::Visibility;

use super::{Credential, Dismantled, Error, Reporter, Source, Transport, access, client::Client, lookup};
use crate::{
    config::{Config, Scope},
    model::{
        Allowance, Fit, GitHubReport, Job, JobId, Lane, Owner, Pool, Pools, Quota, RegistrationId, Removal,
        RunnerId, Wants,
    },
    secrets::Secrets,
};

const CONCURRENT_REGISTRATIONS: usize = 50;

pub struct ScaleSets {
    /// The dispatcher's, which GitHub shows to whoever else asks for a session.
    name: Arc<str>,
    owner: Owner,
    /// The one that all jobs are of, unless an organization or enterprise is served.
    repository: Option<Arc<str>>,
    service: Arc<Service>,
    roster: Roster,
    visibility: Visibility,
    pools: watch::Sender<Pools>,
    /// By the key of their lane, retired ones included.
    sets: Mutex<BTreeMap<Arc<str>, Watched>>,
    registrations: Semaphore,
    only_observes: AtomicBool,
    closings: TaskTracker,
}

/// Closes the sessions when a watch is dropped, so that the next one need not wait for them to lapse.
struct Closer<'a>(&'a ScaleSets);

impl Drop for Closer<'_> {
    fn drop(&mut self) {
        let (Self(source), Ok(runtime)) = (self, Handle::try_current()) else { return };
        for set in source.all_sets() {
            source.closings.spawn_on(Session::close(&set, &source.service), &runtime);
        }
    }
}

struct Watched {
    set: Arc<Set>,
    read_up_to: Option<Instant>,
}

/// The pools, each with the `max` that it can really reach. GitHub withdraws a job that it has assigned and
/// that gets no runner, while one beyond a set's capacity waits unharmed.
fn within_limits(config: &Config) -> Pools {
    let lowered = |pool: &Pool| Pool {
        max: config.limits.ceiling(pool, &config.pools).map_or(pool.max, |(most, _)| most),
        ..pool.clone()
    };
    Pools::new(config.pools.iter().map(lowered)).unwrap_or_else(|| config.pools.clone())
}

/// Signs in to the service and lists its sets. Unlike a start, it takes any failure for an answer.
pub async fn try_service(config: &Config, client: Client, transport: Transport) -> Result<(), Error> {
    let service = Service::new(&config.github, client, transport);
    // A registration token can be too new for the first try.
    let retries = ExponentialBuilder::new().with_max_times(2);
    (|| Set::all_ours(&config.owner, &service)).retry(retries).await.map(drop)
}

impl ScaleSets {
    /// Makes nothing at GitHub and opens no session, since this copy may be a standby.
    pub async fn connect(config: &Config, secrets: &Secrets, transport: Transport) -> anyhow::Result<Self> {
        let client = Client::new(&config.github, secrets, transport.clone()).await?;
        let source = Self {
            name: config.name.clone(),
            owner: config.owner.clone(),
            repository: match &config.github.site.scope {
                Scope::Repository { owner, name } => Some(format!("{owner}/{name}").into()),
                _ => None,
            },
            service: Service::new(&config.github, client, transport).into(),
            roster: Roster::new(config.owner.clone()),
            visibility: Visibility::new(&config.github),
            pools: watch::Sender::new(within_limits(config)),
            sets: Mutex::default(),
            registrations: Semaphore::new(CONCURRENT_REGISTRATIONS),
            only_observes: AtomicBool::new(false),
            closings: TaskTracker::new(),
        };
        source.reconfigure(config);
        let (vetted, checked) =
            tokio::join!(source.vet(config), timeout(access::PATIENCE, source.check_access(config)));
        vetted.and(checked.unwrap_or(Ok(()))).map(|()| source)
    }

    async fn check_access(&self, config: &Config) -> anyhow::Result<()> {
        let url = &config.github.site.url;
        match self.service.sign_in().await {
            Err(error @ Error::SignIn { is_lasting: true, .. }) => Err(error.into()),
            Err(error) if error.is_client_error() => {
                let secret = config.github.login.secret();
                Err(error).context(format!("the credential in {secret} cannot manage the runners of {url}"))
            }
            _ => match (self.service.group().await, &config.github.runner_group) {
                (Ok(None), Some(group)) => bail!("{url} has no runner group `{group}`"),
                _ => Ok(()),
            },
        }
    }

    fn only_observes(&self) -> bool {
        self.only_observes.load(Ordering::Relaxed)
    }

    fn sets(&self) -> MutexGuard<'_, BTreeMap<Arc<str>, Watched>> {
        self.sets.lock().expect("no holder panics")
    }

    fn all_sets(&self) -> Vec<Arc<Set>> {
        self.sets().values().map(|watched| watched.set.clone()).collect()
    }

    fn add(&self, new: impl IntoIterator<Item = Set>) {
        let mut sets = self.sets();
        for set in new {
            sets.entry(set.lane.key.clone())
                .or_insert_with(|| Watched { set: Arc::new(set), read_up_to: None });
        }
    }

    /// Where `set` is. One that GitHub has deleted is made again, unless it is retired.
    async fn place(&self, set: &Set) -> Result<Place, Error> {
        if set.is_retired(&self.pools.borrow()) {
            set.find(&self.service).await?.ok_or_else(|| unusable("a search for the scale set", "it is gone"))
        } else {
            set.find_or_make(&self.service).await
        }
    }

    /// Notes how far one set has been read, and reports how far all have.
    fn note_read(&self, set: &Set, up_to: Instant, report: Reporter) {
        let mut sets = self.sets();
        let stalest =
            |sets: &BTreeMap<_, Watched>| sets.values().map(|watched| watched.read_up_to).min().flatten();
        let before = stalest(&sets);
        sets.entry(set.lane.key.clone()).and_modify(|watched| watched.read_up_to = Some(up_to));
        if let Some(after) = stalest(&sets).filter(|after| before < Some(*after)) {
            report(GitHubReport::JobsReadUpTo(after));
        }
    }

    /// Keeps one listener on each set: the pools', and those that earlier configs have left.
    async fn listen(&self, report: Reporter<'_>, wants: watch::Receiver<Wants>) -> Infallible {
        let retries = ExponentialBuilder::new().with_max_delay(Duration::from_secs(300)).without_max_times();
        let mut earlier =
            (|| Set::all_ours(&self.owner, &self.service).boxed()).retry(retries).boxed().fuse();
        let (mut pools, mut listeners, mut heard) =
            (self.pools.subscribe(), FuturesUnordered::new(), BTreeSet::new());
        loop {
            for set in self.all_sets().into_iter().filter(|set| heard.insert(set.lane.key.clone())) {
                let wants = wants.clone();
                listeners.push(async move {
                    Listener::new(self, &set, report).run(wants).await;
                    set
                });
            }
            tokio::select! {
                biased;
                Ok(sets) = &mut earlier => self.add(sets),
                Some(set) = listeners.next() => {
                    heard.remove(&set.lane.key);
                    // Unless a reload has brought its pool back meanwhile.
                    if set.is_retired(&pools.borrow()) {
                        self.note_read(&set, Instant::now(), report);
                        self.sets().remove(&set.lane.key);
                    }
                }
                _ = pools.changed() => {}
            }
        }
    }
}

#[async_trait]
impl Source for ScaleSets {
    async fn watch(&self, report: Reporter<'_>, wants: watch::Receiver<Wants>) -> Infallible {
        self.sets().values_mut().for_each(|watched| watched.read_up_to = None);
        let _closer = Closer(self);
        tokio::select! {
            biased;
            never = self.listen(report, wants.clone()).boxed() => never,
            never = self.roster.watch(&self.service, report, wants).boxed() => never,
            never = strays::sweep(self).boxed(), if !self.only_observes() => never,
            never = self.visibility.watch(&self.service.client, &self.pools).boxed() => never,
        }
    }

    async fn close(&self) {
        self.closings.close();
        self.closings.wait().await;
    }

    fn observe_only(&self) {
        self.only_observes.store(true, Ordering::Relaxed);
    }

    async fn dismantle(&self) -> Result<Dismantled, Error> {
        self.add(Set::all_ours(&self.owner, &self.service).await?);
        let mut outcome = Dismantled::default();
        for set in self.all_sets() {
            let Some((place, totals)) = set.totals(&self.service).await? else { continue };
            let what = format!("scale set {}", set.name);
            if totals.assigned > 0 || totals.running > 0 {
                outcome.kept.push(what);
            } else {
                set.delete(&self.service, place).await?;
                outcome.removed.push(what);
            }
        }
        Ok(outcome)
    }

    async fn vet(&self, config: &Config) -> anyhow::Result<()> {
        self.visibility.vet(&self.service.client, config).await
    }

    fn reconfigure(&self, config: &Config) {
        self.pools.send_modify(|pools| {
            self.add(config.pools.iter().filter_map(|pool| Set::of_pool(&self.owner, pool)));
            *pools = within_limits(config);
        });
    }

    fn allowance(&self) -> Allowance {
        self.service.allowance()
    }

    fn quota(&self) -> Option<Quota> {
        self.service.client.budget().reported
    }

    async fn look_up(&self, repository: &str, id: JobId) -> Result<Option<Job>, Error> {
        lookup::job(&self.service.client, &self.owner, repository, id).await
    }

    async fn group_that_refuses(&self, repository: &str) -> Option<String> {
        self.visibility.group_that_refuses(&self.service.client, repository).await
    }

    async fn register(&self, runner: &RunnerId, fit: &Fit) -> Result<Credential, Error> {
        let set = Lane::among(&fit.labels).and_then(|lane| Some(self.sets().get(&lane.key)?.set.clone()));
        let deleted = || unusable("a registration", "its scale set has been deleted");
        let set = set.ok_or_else(deleted)?;
        let _turn = self.registrations.acquire().await;
        let place = self.place(&set).await?;
        let call = place
            .call(Method::POST, "/generatejitconfig")
            .body(json!({ "name": runner, "workFolder": "_work" }));
        let reply = set.unless_gone(place, self.service.call(call).await).await;
        if matches!(reply, Err(Error::RateLimited)) {
            return Err(Error::RateLimited);
        }
        self.service.note_registration();
        let jit = reply.and_then(|reply| reply.ok_or_else(deleted)?.json::<wire::JitConfig>());
        self.roster.expect(runner.clone(), jit.as_ref().ok().map(|jit| jit.runner.id), Some(place.id));
        jit.map(|jit| Credential { registration: jit.runner.id, jit_config: jit.encoded.into() })
    }

    async fn deregister(&self, registration: RegistrationId) -> Result<Removal, Error> {
        self.roster.remove(&self.service, registration).await
    }
}
