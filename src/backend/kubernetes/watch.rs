//! Lists our Jobs, their pods and the namespace's warnings, and then follows all three.
//!
//! A Job that is stuck says nothing, and one that failed does not say why. Its pod tells most, and
//! Events the rest.

use std::{collections::HashMap, convert::Infallible, pin::pin, sync::Arc};

use anyhow::{Result, bail};
use futures::{Stream, TryStreamExt, stream::select};
use tokio::time::Instant;

use super::{
    Kubernetes, OWNER_LABEL,
    api::{Change, Selector},
    objects::{Event, JOB_NAME_LABEL, Job, Meta, Pod},
    status::Warning,
};
use crate::{
    backend::Reporter,
    model::{BackendReport, Metadata, Observed, Owner, Phase, RunnerId},
};

pub async fn run(cluster: &Kubernetes, report: Reporter<'_>) -> Result<Infallible> {
    let ours = || Selector::Label(format!("{OWNER_LABEL}={}", cluster.owner.hash()));
    let (begun, mut picture) = (Instant::now(), Picture::new(&cluster.owner));
    let feed = Feed::list(cluster, ours(), ours(), |news| drop(picture.apply(news))).await?;
    report(BackendReport::Listing { begun, all: picture.all() });

    let mut all = pin!(feed.watch().await?);
    while let Some(news) = all.try_next().await? {
        picture.apply(news).into_iter().for_each(report);
    }
    bail!("Kubernetes closed its watches")
}

/// Some Jobs, their pods and the namespace's warnings, each with the version of its listing.
pub struct Feed<'a> {
    cluster: &'a Kubernetes,
    jobs: (Selector, String),
    pods: (Selector, String),
    events: (Selector, String),
}

impl<'a> Feed<'a> {
    pub async fn list(
        cluster: &'a Kubernetes,
        jobs: Selector,
        pods: Selector,
        mut note: impl FnMut(News),
    ) -> Result<Self> {
        let warnings = Selector::Field("type=Warning".into());
        // In the order in which they come to be, so that a Job that has ended is never seen without its pod.
        let of_jobs = cluster.jobs.list(&jobs, |job| note(News::Job(Change::Written(job)))).await?;
        let of_pods = cluster.pods.list(&pods, |pod| note(News::Pod(Change::Written(pod)))).await?;
        let of_events = cluster.events.list(&warnings, |one| note(News::Event(Change::Written(one)))).await?;
        Ok(Self { cluster, jobs: (jobs, of_jobs), pods: (pods, of_pods), events: (warnings, of_events) })
    }

    /// All that follows the listing.
    pub async fn watch(&self) -> Result<impl Stream<Item = Result<News>>> {
        let Self { cluster, jobs, pods, events } = self;
        let (jobs, pods, events) = tokio::try_join!(
            cluster.jobs.watch(&jobs.0, &jobs.1),
            cluster.pods.watch(&pods.0, &pods.1),
            cluster.events.watch(&events.0, &events.1),
        )?;
        Ok(select(select(jobs.map_ok(News::Job), events.map_ok(News::Event)), pods.map_ok(News::Pod)))
    }
}

pub enum News {
    Job(Change<Job>),
    Pod(Change<Pod>),
    Event(Change<Event>),
}

/// What we keep of one runner's objects.
#[derive(Default)]
struct Tracked {
    metadata: Option<Metadata>,
    job: Option<Phase>,
    verdict: Option<Warning>,
    pod: Option<TrackedPod>,
    node: Option<Arc<str>>,
    /// The latest, and its time.
    warning: Option<(Option<String>, Warning)>,
}

struct TrackedPod {
    uid: String,
    phase: Phase,
    is_deleted: bool,
}

impl Tracked {
    /// Nothing, once all that is left is on its way out.
    fn phase(&self) -> Option<Phase> {
        let phase = match (&self.job, &self.pod) {
            (None, Some(pod)) if pod.is_deleted => return None,
            // Even when its Job has failed or is gone, a pod that lives may be running a job.
            (_, Some(pod)) => pod.phase.clone(),
            (job, None) => job.clone()?,
        };
        let warnings = self.warning.iter().map(|(_, warning)| warning).chain(&self.verdict);
        Some(warnings.fold(phase, |phase, warning| warning.explain(phase, self.pod.is_some())))
    }

    fn observed(&self, runner: &RunnerId) -> Option<Observed> {
        let node = self.node.clone();
        Some(Observed { runner: runner.clone(), metadata: self.metadata.clone(), phase: self.phase()?, node })
    }

    fn learn(&mut self, meta: &Meta) {
        if self.metadata.is_none() {
            self.metadata = Metadata::read(|key| meta.annotations.get(key));
        }
    }

    fn note_pod(&mut self, pod: &Pod, phase: Phase) {
        let (uid, is_deleted) = (pod.metadata.uid.clone(), pod.metadata.deletion_timestamp.is_some());
        let is_over = |phase: &Phase| matches!(phase, Phase::Ended { .. });
        match &mut self.pod {
            // The first cause stands. Its deletion, later, is not why it ended.
            Some(known) if known.uid == uid && is_over(&known.phase) => known.is_deleted |= is_deleted,
            // A Job that someone suspends and resumes gets a second pod. The one that lives counts.
            Some(known) if known.uid != uid && is_over(&phase) => {}
            _ => {
                self.pod = Some(TrackedPod { uid, phase, is_deleted });
                self.node = Some(&*pod.spec.node_name).filter(|name| !name.is_empty()).map(Into::into);
            }
        }
    }
}

pub struct Picture<'a> {
    owner: &'a Owner,
    runners: HashMap<RunnerId, Tracked>,
}

impl<'a> Picture<'a> {
    pub fn new(owner: &'a Owner) -> Self {
        Self { owner, runners: HashMap::new() }
    }

    fn all(&self) -> Vec<Observed> {
        self.runners.iter().filter_map(|(runner, tracked)| tracked.observed(runner)).collect()
    }

    /// Takes `news` in, and says what it changed.
    pub fn apply(&mut self, news: News) -> Option<BackendReport> {
        match news {
            News::Job(Change::Written(job)) => self.update(&job.metadata.name, |tracked| {
                tracked.learn(&job.metadata);
                (tracked.job, tracked.verdict) = (Some(job.phase()), job.verdict());
            }),
            News::Job(Change::Deleted(job)) => self.update(&job.metadata.name, |tracked| tracked.job = None),
            News::Pod(Change::Written(pod)) => {
                self.update(pod.metadata.labels.get(JOB_NAME_LABEL)?, |tracked| {
                    tracked.learn(&pod.metadata);
                    tracked.note_pod(&pod, pod.phase());
                })
            }
            News::Pod(Change::Deleted(mut pod)) => {
                pod.metadata.deletion_timestamp.get_or_insert_default();
                self.update(pod.metadata.labels.get(JOB_NAME_LABEL)?, |tracked| {
                    tracked.note_pod(&pod, pod.ending())
                })
            }
            News::Event(Change::Written(event)) => {
                let (job, warning) = event.warning()?;
                self.update(job, |tracked| {
                    if tracked.warning.as_ref().is_none_or(|(time, _)| *time <= event.last_timestamp) {
                        tracked.warning = Some((event.last_timestamp.clone(), warning));
                    }
                })
            }
            News::Event(Change::Deleted(_)) => None,
        }
    }

    fn update(&mut self, job: &str, change: impl FnOnce(&mut Tracked)) -> Option<BackendReport> {
        let runner = self.owner.claim(job)?;
        let tracked = self.runners.entry(runner.clone()).or_default();
        let before = tracked.phase();
        change(tracked);
        match tracked.observed(&runner) {
            Some(now) => (before.as_ref() != Some(&now.phase)).then_some(BackendReport::Changed(now)),
            None => {
                self.runners.remove(&runner);
                before.map(|_| BackendReport::Gone(runner))
            }
        }
    }
}
