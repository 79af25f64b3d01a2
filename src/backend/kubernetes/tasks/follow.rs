//! Follows one run: a watch keeps a picture of its Job and pods, and a reader for each container that has
//! started passes its log on.

use std::{
    collections::{BTreeSet, HashSet},
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context as _, Result};
use futures::{AsyncBufRead, AsyncBufReadExt, FutureExt, StreamExt, TryStreamExt, stream::FuturesUnordered};
use http::StatusCode;
use kube::api::LogParams;
use tokio::{sync::watch, time::timeout};

use super::{cursor::Cursor, run::Run};
use crate::{
    backend::{
        Audience, Origin, Vigil,
        kubernetes::{
            Kubernetes,
            api::{self, Ignored, Selector, is_forbidden},
            objects::{ContainerStatus, Pod},
            pods_of,
            watch::Feed,
        },
    },
    model::{RunState, TaskRunId},
};

/// Nothing tells of a connection that has died in silence, so each is made anew after this long.
const SILENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(1);
/// For the log of a container that has ended. Its node may never come back.
const LAST_ATTEMPTS: u32 = 5;

pub struct Follower<'a> {
    cluster: &'a Kubernetes,
    id: &'a TaskRunId,
    follows: bool,
    audience: &'a dyn Audience,
    run: watch::Sender<Run>,
    has_seen_trouble: AtomicBool,
}

/// One container of one pod.
struct Source {
    pod: String,
    uid: String,
    container: String,
    origin: Origin,
    restarts: bool,
    lane: Lane,
}

/// What is read in turn, so that it comes in order: a completion's init and main containers over all their
/// attempts, or one of its sidecars.
type Lane = (Option<u32>, Option<String>);

impl<'a> Follower<'a> {
    pub fn new(
        cluster: &'a Kubernetes,
        id: &'a TaskRunId,
        follows: bool,
        audience: &'a dyn Audience,
    ) -> Self {
        Self { cluster, id, follows, audience, run: watch::Sender::default(), has_seen_trouble: false.into() }
    }

    pub async fn run(self) -> Result<RunState> {
        let mut changes = self.run.subscribe();
        let (mut tracker, mut is_tracking) = (pin!(self.track()), true);
        let (mut readers, mut taken, mut busy) = (FuturesUnordered::new(), HashSet::new(), BTreeSet::new());
        loop {
            let sources = sources(&changes.borrow_and_update());
            for source in sources {
                if !busy.contains(&source.lane)
                    && taken.insert((source.uid.clone(), source.container.clone()))
                {
                    busy.insert(source.lane.clone());
                    readers.push(self.read(source).boxed());
                }
            }
            if !is_tracking && readers.is_empty() {
                return Ok(self.state());
            }
            tokio::select! {
                outcome = &mut tracker, if is_tracking => is_tracking = outcome.map(|()| false)?,
                Some(lane) = readers.next() => drop(busy.remove(&lane?)),
                _ = changes.changed() => {}
            }
        }
    }

    fn state(&self) -> RunState {
        self.run.borrow().state()
    }

    /// Whether `error` shows a permission that we lack. An API server that has been away refuses all for a while.
    fn is_denied(&self, error: &anyhow::Error) -> bool {
        let has_been_away = self.has_seen_trouble.fetch_or(!is_forbidden(error), Ordering::Relaxed);
        is_forbidden(error) && !has_been_away
    }

    /// Keeps the picture current, until a listing shows the run's end. Jobs and pods have separate watches,
    /// so only a listing is sure to have every pod of a Job that has ended.
    async fn track(&self) -> Result<()> {
        let mut vigil = Vigil::new(self.audience);
        loop {
            let (name, mut run) = (self.id.as_str(), Run::default());
            let listing =
                Feed::list(self.cluster, Selector::name(name), pods_of(name), |news| run.apply(news));
            let outcome = match listing.await {
                Ok(feed) => {
                    self.run.send_replace(run);
                    if !self.follows || self.state().ending().is_some() {
                        return Ok(());
                    }
                    timeout(SILENCE, self.watch(&feed, &mut vigil)).await.unwrap_or(Ok(()))
                }
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) => {}
                Err(error) if !self.follows || self.is_denied(&error) => return Err(error),
                Err(error) => drop(vigil.consider(Err(error)).await),
            }
        }
    }

    async fn watch(&self, feed: &Feed<'_>, vigil: &mut Vigil<'_>) -> Result<()> {
        let mut all = pin!(feed.watch().await?);
        while !matches!(vigil.consider(Ok(self.state())).await, Some(RunState::Ended(_))) {
            // A wait becomes worth telling without any news.
            if let Ok(news) = timeout(PAUSE, all.try_next()).await {
                let news = news?.context("Kubernetes closed its watches")?;
                self.run.send_modify(|run| run.apply(news));
            }
        }
        Ok(())
    }

    /// Passes on all that `source` writes. A log that is followed ends alike when its container does and when
    /// its connection does, so the last reading is one that began after the container's end.
    async fn read(&self, source: Source) -> Result<Lane> {
        let (mut changes, mut cursor) = (self.run.subscribe(), Cursor::default());
        let (mut has_read, mut last_attempts) = (false, 0);
        loop {
            let (is_done, last_failure) = match source.find(&changes.borrow_and_update()) {
                Some((pod, container)) => (pod.is_done_with(container), pod.last_failure(container)),
                None => (true, None),
            };
            let is_last = is_done || last_failure.is_some() || !self.follows;
            match self.read_once(&source, &mut cursor, !is_last, !has_read).await {
                Ok(()) if is_last => {
                    // Kubernetes would start it once more, and only then end the Job. It still does if this fails.
                    if let Some(verdict) = last_failure.filter(|_| self.follows) {
                        let _ = self.cluster.end_run(self.id, verdict).await;
                    }
                    break;
                }
                Ok(()) => has_read = true,
                Err(error) if self.is_denied(&error) => return Err(error),
                // A pod that is deleted takes its logs along, and we have followed them to their end.
                Err(_) if has_read && source.is_leaving(&self.run.borrow()) => break,
                Err(error) if is_last && !self.should_outwait(&source).await => {
                    last_attempts += 1;
                    let is_gone =
                        matches!(api::code(&error), Some(StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST));
                    if is_gone || last_attempts == LAST_ATTEMPTS {
                        self.audience.loss(format!("the log of {source} cannot be read: {error:#}")).await;
                        break;
                    }
                }
                Err(error) => tracing::debug!("cannot follow {source}: {error:#}"),
            }
            let _ = timeout(PAUSE, changes.changed()).await;
        }
        Ok(source.lane)
    }

    /// Whether it is the API server that is away, and not the node.
    async fn should_outwait(&self, source: &Source) -> bool {
        self.follows && self.cluster.pods.find::<Ignored>(&source.pod).await.is_err()
    }

    async fn read_once(
        &self,
        source: &Source,
        cursor: &mut Cursor,
        follow: bool,
        is_first: bool,
    ) -> Result<()> {
        let since_time = cursor.begin().and_then(|stamp| stamp.parse().ok());
        let container = Some(source.container.clone());
        let params = LogParams { container, since_time, timestamps: true, ..Default::default() };
        let pods = &self.cluster.pods;
        // Opened first, so that an attempt which ends just now is in one of the two, or in both.
        let current = pods.log(&source.pod, &LogParams { follow, ..params.clone() }).await?;
        let mut may_have_gap = true;
        if source.restarts
            && let Ok(previous) = pods.log(&source.pod, &LogParams { previous: true, ..params }).await
        {
            self.pass_on(source, cursor, previous, false).await?;
            may_have_gap = !cursor.is_seamless();
            cursor.begin();
        } else if is_first && self.follows && source.has_restarted(&self.run.borrow()) {
            self.audience.loss(format!("the kubelet no longer has an earlier attempt of {source}")).await;
        }
        self.pass_on(source, cursor, current, may_have_gap).await?;
        cursor.end()
    }

    async fn pass_on(
        &self,
        source: &Source,
        cursor: &mut Cursor,
        log: impl AsyncBufRead,
        mut may_have_gap: bool,
    ) -> Result<()> {
        let mut log = pin!(log);
        loop {
            let piece = timeout(SILENCE, log.fill_buf()).await.context("the log has fallen silent")??;
            let (length, output) = (piece.len(), cursor.take(piece));
            if length == 0 {
                return Ok(());
            }
            log.consume_unpin(length);
            if !output.is_empty() {
                if std::mem::take(&mut may_have_gap) && !cursor.is_seamless() {
                    self.audience
                        .note(format!("output of {source} may be missing: its log was rotated"))
                        .await;
                }
                self.audience.output(&source.origin, output.into()).await;
            }
        }
    }
}

/// The containers that have a log, in the order in which they began it.
fn sources(run: &Run) -> Vec<Source> {
    let mut all = Vec::new();
    for pod in run.pods() {
        for ContainerStatus { name, .. } in pod.containers().filter(|container| container.has_started()) {
            let is_main = pod.runner().is_some_and(|main| main.name == *name);
            all.push(Source {
                pod: pod.metadata.name.clone(),
                uid: pod.metadata.uid.clone(),
                container: name.clone(),
                origin: Origin {
                    index: pod.index(),
                    container: (!is_main).then(|| name.clone()),
                    is_stderr: false,
                },
                restarts: pod.restarts(name),
                lane: (pod.index(), pod.is_sidecar(name).then(|| name.clone())),
            });
        }
    }
    all
}

impl Source {
    fn find<'a>(&self, run: &'a Run) -> Option<(&'a Pod, &'a ContainerStatus)> {
        let pod = run.pod(&self.uid)?;
        Some((pod, pod.containers().find(|container| container.name == self.container)?))
    }

    fn has_restarted(&self, run: &Run) -> bool {
        self.find(run).is_some_and(|(_, container)| container.restart_count > 0)
    }

    fn is_leaving(&self, run: &Run) -> bool {
        self.find(run)
            .is_none_or(|(pod, one)| pod.metadata.deletion_timestamp.is_some() && pod.is_done_with(one))
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "container {} in pod {}", self.container, self.pod)
    }
}
