//! Lists our jobs, and then follows Nomad's event stream.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, bail};
use futures::{Stream, StreamExt, TryStreamExt};
use reqwest::Method;
use serde::Deserialize;
use tokio::time::{Instant, timeout};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::{
    listings,
    status::{Allocation, Evaluation, Job, Variable},
};
use crate::{
    backend::Reporter,
    model::{BackendReport, Metadata, Observed, Owner, Phase, RunnerId},
    nomad::{Client, MAX_REPLY_BYTES},
};

/// A stream that works begins with a heartbeat. One that is refused answers 200, and stays silent.
pub const FIRST_LINE_TIMEOUT: Duration = Duration::from_secs(2);
/// Nomad sends a heartbeat every 30 s.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Frame {
    #[serde(default)]
    events: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    index: u64,
    r#type: String,
    payload: Payload,
}

impl Event {
    /// Before 1.11.3 there is no flag, and a purge shows the job as it was. Only a stop sets `Stop`.
    fn is_purge(&self) -> bool {
        let runs_on = self.payload.job.as_ref().is_some_and(|job| !job.stop);
        self.payload.deleted || (self.r#type.ends_with("Deregistered") && runs_on)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Payload {
    job: Option<Job>,
    #[serde(default)]
    deleted: bool,
    allocation: Option<Allocation>,
    evaluation: Option<Evaluation>,
}

/// What Nomad has of one runner.
#[derive(Default)]
struct Tracked {
    metadata: Option<Metadata>,
    /// Absent while there is only a variable.
    is_over: Option<bool>,
    obstacle: Option<String>,
    allocations: BTreeMap<String, Placement>,
}

/// What we keep of an allocation.
struct Placement {
    phase: Phase,
    node: Option<Arc<str>>,
    /// Of its last change, since the stream replays older events.
    index: u64,
}

impl Tracked {
    fn observed(&self, runner: &RunnerId) -> Observed {
        // Before 1.11, Nomad replaces a drained allocation. The one that lives may have a job.
        let allocation =
            self.allocations.values().min_by_key(|known| matches!(known.phase, Phase::Ended { .. }));
        let phase = match (allocation, self.is_over) {
            (_, None) => Phase::Partial,
            (Some(allocation), _) => allocation.phase.clone(),
            (None, Some(true)) => Phase::ended("the job is stopped", None),
            (None, Some(false)) => Phase::Pending { reason: self.obstacle.clone() },
        };
        let node = allocation.and_then(|allocation| allocation.node.clone());
        Observed { runner: runner.clone(), metadata: self.metadata.clone(), phase, node }
    }
}

struct Picture<'a> {
    owner: &'a Owner,
    runners: HashMap<RunnerId, Tracked>,
    /// How far the listing of the jobs had come. The stream replays older events.
    jobs_index: u64,
}

pub async fn run(client: &Client, owner: &Owner, report: Reporter<'_>) -> Result<Infallible> {
    // The stream opens first, so that nothing falls between the two. Without one, the listing still counts.
    let stream = timeout(FIRST_LINE_TIMEOUT, open(client)).await;
    let begun = Instant::now();
    let mut picture = Picture::list(client, owner).await?;
    let all = picture.runners.iter().map(|(runner, tracked)| tracked.observed(runner)).collect();
    report(BackendReport::Listing { begun, all });

    let mut lines =
        stream.context("Nomad's event stream is silent; it takes the `read-job` capability")??;
    while let Some(line) =
        timeout(SILENCE_TIMEOUT, lines.try_next()).await.context("Nomad's event stream fell silent")??
    {
        // Most events in a shared namespace are someone else's.
        if line.contains(owner.prefix()) {
            let frame: Frame = serde_json::from_str(&line).context("cannot read Nomad's event")?;
            frame.events.into_iter().filter_map(|event| picture.apply(event)).for_each(report);
        }
    }
    bail!("Nomad closed its event stream")
}

pub async fn open(client: &Client) -> Result<impl Stream<Item = Result<String>> + Unpin + use<>> {
    let topics = ["Job", "Allocation", "Evaluation"].map(|topic| ("topic", topic));
    let response = client.open(client.request(Method::GET, "event/stream").query(&topics)).await?;
    let bytes = StreamReader::new(response.bytes_stream().map_err(std::io::Error::other));
    let mut lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(MAX_REPLY_BYTES)).err_into();
    let first =
        lines.next().await.context("Nomad refused its event stream; it takes the `read-job` capability")?;
    Ok(futures::stream::iter([first]).chain(lines))
}

impl<'a> Picture<'a> {
    async fn list(client: &Client, owner: &'a Owner) -> Result<Self> {
        // In the order in which a launch creates them, so that no part is seen without those after it.
        let variables = listings::variables(client, owner.prefix()).await?;
        let jobs = listings::jobs(client, owner.prefix()).await?;

        let mut picture = Self { owner, runners: HashMap::new(), jobs_index: jobs.index };
        let names = variables.iter().filter_map(Variable::job);
        picture.runners.extend(names.filter_map(|name| Some((owner.claim(name)?, Tracked::default()))));
        for job in jobs.items {
            picture.note_job(job);
        }
        if picture.runners.is_empty() {
            return Ok(picture);
        }
        for allocation in listings::allocations(client, owner.prefix()).await? {
            picture.note_allocation(allocation);
        }
        for evaluation in listings::blocked_evaluations(client, owner.prefix()).await? {
            picture.note_evaluation(evaluation);
        }
        Ok(picture)
    }

    fn apply(&mut self, event: Event) -> Option<BackendReport> {
        let (is_news, is_purge) = (event.index > self.jobs_index, event.is_purge());
        let runner = match event.payload {
            Payload { job: Some(job), .. } if is_news && is_purge => {
                let runner = self.owner.claim(&job.id)?;
                self.runners.remove(&runner);
                return Some(BackendReport::Gone(runner));
            }
            Payload { job: Some(job), .. } if is_news => self.note_job(job)?,
            Payload { allocation: Some(allocation), .. } => self.note_allocation(allocation)?,
            Payload { evaluation: Some(evaluation), .. } => self.note_evaluation(evaluation)?,
            _ => return None,
        };
        Some(BackendReport::Changed(self.runners.get(&runner)?.observed(&runner)))
    }

    fn note_job(&mut self, job: Job) -> Option<RunnerId> {
        let runner = self.owner.claim(&job.id)?;
        let tracked = self.runners.entry(runner.clone()).or_default();
        tracked.metadata = Metadata::read(|key| job.meta(key));
        tracked.is_over = Some(job.stop || job.status == "dead");
        Some(runner)
    }

    fn note_allocation(&mut self, allocation: Allocation) -> Option<RunnerId> {
        let (runner, tracked) = self.tracked(&allocation.job_id)?;
        let index = allocation.modify_index;
        if tracked.allocations.get(&allocation.id).is_some_and(|known| known.index > index) {
            return None;
        }
        let placement = Placement { phase: allocation.phase(), node: allocation.node_name, index };
        tracked.allocations.insert(allocation.id, placement);
        Some(runner)
    }

    fn note_evaluation(&mut self, evaluation: Evaluation) -> Option<RunnerId> {
        let (runner, tracked) = self.tracked(&evaluation.job_id)?;
        tracked.obstacle = Some(evaluation.obstacle()?);
        Some(runner)
    }

    /// The runner of this name, if it has a job. Allocations outlive a job that was purged.
    fn tracked(&mut self, job: &str) -> Option<(RunnerId, &mut Tracked)> {
        let runner = self.owner.claim(job)?;
        let tracked = self.runners.get_mut(&runner).filter(|tracked| tracked.is_over.is_some())?;
        Some((runner, tracked))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The phase of one runner after each event, which is an index, a type and a payload. `None` is gone.
    fn phases(events: impl Fn(&str) -> Vec<(u64, &'static str, Value)>) -> Vec<Option<Phase>> {
        let owner = Owner::new("ci", "https://github.com/o/r", "default");
        let mut picture = Picture { owner: &owner, runners: HashMap::new(), jobs_index: 0 };
        let reports =
            events(owner.sample_runner().as_str()).into_iter().filter_map(|(index, kind, payload)| {
                let event = json!({ "Index": index, "Type": kind, "Payload": payload });
                picture.apply(serde_json::from_value(event).unwrap())
            });
        reports
            .map(|report| if let BackendReport::Changed(seen) = report { Some(seen.phase) } else { None })
            .collect()
    }

    fn job(id: &str, stop: bool) -> Value {
        json!({ "Job": { "ID": id, "Status": "pending", "Stop": stop } })
    }

    #[test]
    fn a_purge_is_told_from_a_stop_without_the_flag_of_newer_versions() {
        for kind in ["JobDeregistered", "JobBatchDeregistered"] {
            assert_eq!(phases(|id| vec![(1, kind, job(id, false))]), [None]);
            assert!(matches!(phases(|id| vec![(1, kind, job(id, true))])[..], [Some(Phase::Ended { .. })]));
        }
    }

    #[test]
    fn a_replayed_event_does_not_take_an_allocation_back() {
        let seen = phases(|id| {
            let change = |index: u64, status| {
                let allocation = json!({
                    "ID": "a", "JobID": id, "ModifyIndex": index, "ClientStatus": status, "DesiredStatus": "run",
                });
                (index, "AllocationUpdated", json!({ "Allocation": allocation }))
            };
            vec![(1, "JobRegistered", job(id, false)), change(3, "running"), change(2, "pending")]
        });
        assert_eq!(seen, [Some(Phase::Pending { reason: None }), Some(Phase::Running)]);
    }
}
