//! A run's output, read from the logs of its containers.
//!
//! A stream that follows a container can end before its last lines, and always ends with an attempt. So a
//! log that has more once its container has stopped is read again, past the bytes that have been passed on.

use std::{collections::BTreeMap, pin::pin, sync::Mutex, time::Duration};

use anyhow::{Context as _, Result};
use bollard::{container::LogOutput, query_parameters::LogsOptions};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, channel::mpsc};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::{
    super::{Docker, lock},
    record::{Piece, Record, UP_TO_CONDUCTOR},
};
use crate::{
    backend::{Audience, Origin, Vigil},
    model::{Ending, RunState, TaskRunId},
};

/// Between looks at a run that another process conducts.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Default)]
struct Cursor {
    /// Bytes of standard output and of standard error.
    passed: [usize; 2],
    /// The last piece that was read, with its time.
    last: Option<LogOutput>,
    is_followed: bool,
    /// The container's end up to which its log has been read.
    read_until: Option<Timestamp>,
}

/// A container's name, and whose output its log is.
type Log = (String, Origin);

struct Reader<'a> {
    backend: &'a Docker,
    docker: bollard::Docker,
    run: &'a TaskRunId,
    audience: &'a dyn Audience,
    cursors: Mutex<BTreeMap<String, Cursor>>,
}

pub async fn read(
    backend: &Docker,
    run: &TaskRunId,
    follow: bool,
    audience: &dyn Audience,
) -> Result<RunState> {
    let reader =
        &Reader { backend, docker: backend.client().await?, run, audience, cursors: Mutex::default() };
    if !follow {
        return reader.look(None).await;
    }
    let (to_follow, followed) = mpsc::unbounded::<Log>();
    let following = followed.for_each_concurrent(None, |log| reader.follow(log)).boxed();
    let looking = async move {
        let mut vigil = Vigil::new(audience);
        loop {
            let changed = backend.changed.notified();
            match vigil.consider(reader.look(Some(&to_follow)).await).await {
                Some(state @ RunState::Ended(_)) => return state,
                _ => _ = timeout(PAUSE, changed).await,
            }
        }
    };
    Ok(tokio::join!(looking, following).0)
}

impl Reader<'_> {
    fn cursor<T>(&self, name: &str, change: impl FnOnce(&mut Cursor) -> T) -> T {
        change(lock(&self.cursors).entry(name.into()).or_default())
    }

    /// Reads what there is, and sends the logs that grow to `to_follow`. A run has not ended before all is read.
    async fn look(&self, to_follow: Option<&mpsc::UnboundedSender<Log>>) -> Result<RunState> {
        let is_conducted = lock(&self.backend.conductors).contains_key(self.run);
        let (mut is_busy, mut gaps) = (is_conducted, Vec::new());
        let Some(record) = Record::of(&self.docker, &self.backend.owner, self.run).await? else {
            return Ok(RunState::Ended(Ending::removed()));
        };
        // Before the logs, so that they are read after any end that this finds.
        let state = record.state(&self.docker).await?;
        for piece in record.pieces.iter().filter(|piece| piece.has_started && piece.title.is_some()) {
            let index = (record.completions() > 1).then_some(piece.index);
            let container = piece.title.clone().filter(|_| !piece.is_main());
            let log = (piece.name.clone(), Origin { index, container, is_stderr: false });
            if self.cursor(&piece.name, |cursor| cursor.is_followed) {
                is_busy = true;
            } else if let Some(to_follow) = to_follow.filter(|_| piece.is_running) {
                self.cursor(&piece.name, |cursor| cursor.is_followed = true);
                to_follow.unbounded_send(log)?;
            } else if let Err(error) = self.catch_up(piece, &log).await {
                to_follow.context(format!("cannot read the output: {error:#}"))?;
                gaps.push(format!("cannot read the log of {}: {error:#}", piece.name));
            }
        }
        let state = match state {
            RunState::Ended(_) if is_busy => RunState::Running,
            RunState::Waiting { reason: Some(reason) }
                if is_conducted && reason.ends_with(UP_TO_CONDUCTOR) =>
            {
                RunState::Waiting { reason: None }
            }
            state => state,
        };
        // Until the end, the next look tries again.
        for cause in gaps.into_iter().filter(|_| state.ending().is_some()) {
            self.audience.loss(cause).await;
        }
        Ok(state)
    }

    async fn follow(&self, log: Log) {
        // What this misses, the next reading has.
        if self.pass_on(&log, true).await.is_err() {
            sleep(PAUSE).await;
        }
        self.cursor(&log.0, |cursor| cursor.is_followed = false);
        self.backend.changed.notify_waiters();
    }

    async fn catch_up(&self, piece: &Piece, log: &Log) -> Result<()> {
        let ended = Some(piece.ending(&self.docker).await?.context("it has been removed")?.ended);
        if self.cursor(&piece.name, |cursor| cursor.read_until) != ended {
            if !self.has_last_line(&piece.name).await? {
                self.pass_on(log, false).await?;
            }
            self.cursor(&piece.name, |cursor| cursor.read_until = ended);
        }
        Ok(())
    }

    /// Spares reading a long log twice. The pieces of one line share its time, so only a line's end tells.
    async fn has_last_line(&self, name: &str) -> Result<bool> {
        let last = self.cursor(name, |cursor| cursor.last.clone());
        let Some(last) = last.filter(|last| last.as_ref().ends_with(b"\n")) else { return Ok(false) };
        let tail = self.docker.logs(name, Some(LogsOptions { tail: "1".into(), ..options(false) }));
        Ok(tail.try_collect::<Vec<_>>().await? == [last])
    }

    async fn pass_on(&self, (name, origin): &Log, follow: bool) -> Result<()> {
        let origins = [false, true].map(|is_stderr| Origin { is_stderr, ..origin.clone() });
        let mut to_skip = self.cursor(name, |cursor| cursor.passed);
        let mut joiners = [Joiner::default(), Joiner::default()];
        // Docker sends each line on its own.
        let mut batches = pin!(self.docker.logs(name, Some(options(follow))).try_ready_chunks(64));
        while let Some(lines) = batches.try_next().await.map_err(|error| error.1)? {
            let stream_of = |line: &LogOutput| usize::from(matches!(line, LogOutput::StdErr { .. }));
            for lines in lines.chunk_by(|one, next| stream_of(one) == stream_of(next)) {
                let stream = stream_of(&lines[0]);
                let bytes = joiners[stream].join(lines.iter().map(AsRef::as_ref));
                let skipped = to_skip[stream].min(bytes.len());
                to_skip[stream] -= skipped;
                self.cursor(name, |cursor| cursor.passed[stream] += bytes.len() - skipped);
                self.audience.output(&origins[stream], bytes.slice(skipped..)).await;
            }
            self.cursor(name, |cursor| cursor.last = lines.last().cloned());
        }
        Ok(())
    }
}

fn options(follow: bool) -> LogsOptions {
    // Without its time, an empty piece would not arrive.
    LogsOptions { stdout: true, stderr: true, follow, timestamps: true, ..Default::default() }
}

/// Docker stores a long line in pieces, and before version 23 it drops the newline after the last of them.
/// That is restored only if more output follows, so a very last line of 16 KiB or more stays without one.
#[derive(Default)]
struct Joiner {
    is_in_long_line: bool,
    /// Due only if more follows, since the output may simply end without one.
    owes_newline: bool,
}

impl Joiner {
    const PIECE_BYTES: usize = 16 << 10;

    /// Each of `pieces` begins with its time.
    fn join<'a>(&mut self, pieces: impl Iterator<Item = &'a [u8]>) -> Bytes {
        let mut bytes = Vec::new();
        for piece in pieces.filter_map(|timed| timed.splitn(2, |byte| *byte == b' ').nth(1)) {
            bytes.extend(self.owes_newline.then_some(b'\n'));
            bytes.extend(piece);
            let (is_open, is_full) = (!piece.ends_with(b"\n"), piece.len() == Self::PIECE_BYTES);
            self.owes_newline = self.is_in_long_line && is_open && !is_full;
            self.is_in_long_line = is_open && is_full;
        }
        bytes.into()
    }
}
