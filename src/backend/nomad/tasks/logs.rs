//! A run's output, read from the files that its clients write.
//!
//! Nomad's own stream of logs holds output back for 200 ms, and cannot be resumed at a known place once a
//! file has been rotated away. With the files themselves, each byte is passed on once or known to be lost.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context as _, Result};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    super::{Nomad, relay::LOSSY_KEY, status::Allocation},
    runs,
};
use crate::{
    backend::{Audience, Origin, TaskOrder, Vigil},
    model::{Container, Ending, RunState, TaskRunId},
    nomad::Error,
};

const DIRECTORY: &str = "alloc/logs";
/// Between looks at the files. A change of an allocation cuts it short.
const PAUSE: &str = "200ms";
/// A client writes out what it has every 100 ms, and a server takes 50 ms to pass on a task's end.
const LAST_FLUSH: Duration = Duration::from_millis(50);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// For the rest of the output of a run that has ended.
const LAST_TRIES: u32 = 5;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct File {
    name: String,
    size: u64,
}

/// The number of the file that is being read, and how far.
#[derive(Default)]
struct Cursor {
    file: u64,
    offset: u64,
}

struct Reader<'a> {
    nomad: &'a Nomad,
    run: &'a TaskRunId,
    audience: &'a dyn Audience,
    /// Oldest first, as of the Raft index `index`.
    allocations: Vec<Allocation>,
    index: u64,
    has_completions: bool,
    is_lossy: bool,
    cursors: BTreeMap<(String, Origin), Cursor>,
    /// When each allocation was first seen to have ended, and those that have been read to their end.
    ended: BTreeMap<String, Instant>,
    done: BTreeSet<String>,
}

pub async fn read(nomad: &Nomad, run: &TaskRunId, follow: bool, audience: &dyn Audience) -> Result<RunState> {
    let mut reader = Reader {
        nomad,
        run,
        audience,
        allocations: Vec::new(),
        index: 0,
        has_completions: false,
        is_lossy: false,
        cursors: BTreeMap::new(),
        ended: BTreeMap::new(),
        done: BTreeSet::new(),
    };
    let state = if follow {
        reader.follow().await
    } else {
        let state = reader.look().await?;
        reader.catch_up().await.context("cannot read the output")?;
        state
    };
    if reader.is_lossy && state.ending().is_some() && !reader.cursors.is_empty() {
        let caveat =
            "Nomad's docker driver may have dropped the last lines, as `command` does not begin with a shell";
        audience.note(caveat.into()).await;
    }
    Ok(state)
}

impl Reader<'_> {
    async fn follow(&mut self) -> RunState {
        let mut vigil = Vigil::new(self.audience);
        loop {
            let Some(state) = vigil.consider(self.look().await).await else { continue };
            if state.ending().is_some() {
                self.finish().await;
                return state;
            }
            if let Err(error) = self.catch_up().await {
                self.audience.note(format!("cannot read the output for now: {error:#}")).await;
            }
        }
    }

    /// Waits for a change or a pause, whichever comes first.
    async fn look(&mut self) -> Result<RunState> {
        let (path, index) = (format!("job/{}/allocations", self.run), self.index.to_string());
        let listing = self.nomad.client.list(&path, &[("index", &index), ("wait", PAUSE)]).await?;
        let seen = Instant::now();
        let Some(job) = self.nomad.job(self.run.as_str()).await? else {
            return Ok(RunState::Ended(Ending::removed()));
        };
        (self.allocations, self.index) = (listing.items, listing.index.max(1));
        self.allocations.sort_by_key(|allocation| (allocation.create_index, allocation.index()));
        self.has_completions = job.number(TaskOrder::COMPLETIONS_KEY) > 1;
        self.is_lossy = job.meta(LOSSY_KEY).is_some();
        for allocation in self.allocations.iter().filter(|allocation| allocation.has_ended()) {
            self.ended.entry(allocation.id.clone()).or_insert(seen);
        }
        runs::state(self.nomad, &job, &self.allocations).await
    }

    async fn finish(&mut self) {
        sleep_until(self.ended.values().max().map_or_else(Instant::now, |last| *last + LAST_FLUSH)).await;
        for tries in 1.. {
            let Err(error) = self.catch_up().await else { return };
            if tries == LAST_TRIES
                || error.downcast_ref().and_then(Error::status) == Some(StatusCode::FORBIDDEN)
            {
                return self.audience.loss(format!("{error:#}")).await;
            }
            sleep(Duration::from_millis(200) * tries).await;
        }
    }

    /// One allocation that cannot be read holds up no other.
    async fn catch_up(&mut self) -> Result<()> {
        let (allocations, mut outcome) = (std::mem::take(&mut self.allocations), Ok(()));
        for allocation in allocations.iter().filter(|allocation| !allocation.started_tasks().is_empty()) {
            let is_last = self.ended.get(&allocation.id).is_some_and(|seen| seen.elapsed() >= LAST_FLUSH);
            if !self.done.contains(&allocation.id) {
                let read = self.read_allocation(allocation).await;
                self.done.extend((is_last && read.is_ok()).then(|| allocation.id.clone()));
                outcome = outcome.and(read);
            }
        }
        self.allocations = allocations;
        outcome
    }

    async fn read_allocation(&mut self, allocation: &Allocation) -> Result<()> {
        let (client, id) = (&self.nomad.client, &allocation.id);
        let list = client.request(Method::GET, &format!("client/fs/ls/{id}")).query(&[("path", DIRECTORY)]);
        let files: Vec<File> = client.call(list).await.context("it takes `read-fs`, and the run's node")?;
        let tasks = allocation.started_tasks();
        for (task, stream) in tasks.iter().flat_map(|task| [(task, "stdout"), (task, "stderr")]) {
            let stem = format!("{task}.{stream}.");
            let number = |file: &File| Some((file.name.strip_prefix(&stem)?.parse().ok()?, file.size));
            let origin = Origin {
                index: self.has_completions.then(|| allocation.index()),
                container: (*task != Container::MAIN && allocation.task_count() > 1)
                    .then(|| task.to_string()),
                is_stderr: stream == "stderr",
            };
            self.read_stream(id, origin, &stem, files.iter().filter_map(number).collect()).await?;
        }
        Ok(())
    }

    /// `sizes` are those of the stream's files, by their numbers.
    async fn read_stream(
        &mut self,
        id: &str,
        origin: Origin,
        stem: &str,
        sizes: BTreeMap<u64, u64>,
    ) -> Result<()> {
        let (client, cursor) =
            (&self.nomad.client, self.cursors.entry((id.into(), origin.clone())).or_default());
        for (&file, &size) in sizes.range(cursor.file..) {
            if file > cursor.file {
                let loss = format!("Nomad has rotated away what came before {stem}{file}");
                self.audience.loss(loss).await;
                *cursor = Cursor { file, offset: 0 };
            }
            if cursor.offset < size {
                let request = client.request(Method::GET, &format!("client/fs/readat/{id}"));
                let request = request.query(&[("path", format!("{DIRECTORY}/{stem}{file}"))]);
                let request = request.query(&[("offset", cursor.offset), ("limit", size - cursor.offset)]);
                let mut reply = timeout(SILENCE_TIMEOUT, client.open(request)).await??;
                while cursor.offset < size {
                    let piece =
                        timeout(SILENCE_TIMEOUT, reply.chunk()).await??.context("it was cut short")?;
                    cursor.offset += piece.len() as u64;
                    self.audience.output(&origin, piece).await;
                }
            }
            // A file is closed before the next is made.
            if sizes.contains_key(&(file + 1)) {
                *cursor = Cursor { file: file + 1, offset: 0 };
            }
        }
        Ok(())
    }
}
