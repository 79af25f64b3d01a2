//! Writes a run's output. Only that of its main containers goes to standard output.

use std::{
    collections::BTreeMap,
    io::Write,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    backend::{Audience, Origin},
    cli::text::printable,
};

/// Pieces that wait for a slow reader.
const BACKLOG: usize = 8;
/// A line that gets a prefix is broken at this length.
const MAX_LINE_BYTES: usize = 64 << 10;
const NOTES: Origin = Origin { index: None, container: None, is_stderr: true };

/// A thread does the writing, so that a reader who stalls holds up neither a timeout nor Ctrl-C.
pub struct Terminal {
    pieces: mpsc::Sender<(Origin, Bytes)>,
    writer: thread::JoinHandle<Option<std::io::Error>>,
    last_note: Mutex<String>,
    has_gap: AtomicBool,
    /// Cancelled when standard output takes no more.
    pub is_closed: CancellationToken,
}

impl Terminal {
    pub fn new() -> Self {
        let ((pieces, mut queue), is_closed) =
            (mpsc::channel::<(Origin, Bytes)>(BACKLOG), CancellationToken::new());
        let closed = is_closed.clone();
        let writer = thread::spawn(move || {
            let (mut lines, mut trouble) = (Lines::default(), None);
            let mut write = |origin: &Origin, bytes: &[u8]| {
                if origin.is_stderr || origin.container.is_some() {
                    let _ = std::io::stderr().write_all(bytes);
                } else if trouble.is_none() {
                    trouble =
                        std::io::stdout().write_all(bytes).and_then(|()| std::io::stdout().flush()).err();
                    trouble.iter().for_each(|_| closed.cancel());
                }
            };
            while let Some((origin, bytes)) = queue.blocking_recv() {
                write(&origin, &lines.take(&origin, bytes));
            }
            lines.rests().for_each(|(origin, rest)| write(&origin, &rest));
            trouble
        });
        Self { pieces, writer, last_note: Mutex::default(), has_gap: false.into(), is_closed }
    }

    /// Returns once all is written. A reader that has left is no error, but a full disk or a gap is.
    pub async fn close(self) -> anyhow::Result<()> {
        drop(self.pieces);
        match tokio::task::spawn_blocking(|| self.writer.join()).await? {
            Ok(Some(error)) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                anyhow::bail!("output is lost, as it cannot be written: {error}")
            }
            _ if self.has_gap.into_inner() => anyhow::bail!("the output is incomplete"),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Audience for Terminal {
    async fn output(&self, origin: &Origin, bytes: Bytes) {
        if !bytes.is_empty() {
            let _ = self.pieces.send((origin.clone(), bytes)).await;
        }
    }

    async fn loss(&self, cause: String) {
        self.has_gap.store(true, Ordering::Relaxed);
        self.note(format!("output is lost: {cause}")).await;
    }

    async fn note(&self, text: String) {
        if std::mem::replace(&mut *self.last_note.lock().expect("no holder panics"), text.clone()) != text {
            self.output(&NOTES, format!("gha-dispatcher: {}\n", printable(&text)).into()).await;
        }
    }
}

/// Where several containers share a stream, each line is written whole, after the name of its own.
#[derive(Default)]
struct Lines(BTreeMap<Origin, Vec<u8>>);

impl Lines {
    /// What can be written now.
    fn take(&mut self, origin: &Origin, bytes: Bytes) -> Bytes {
        let names: Vec<_> = origin.index.iter().map(u32::to_string).chain(origin.container.clone()).collect();
        if names.is_empty() {
            return bytes;
        }
        let (line, mut ready) = (self.0.entry(origin.clone()).or_default(), Vec::new());
        let prefix = format!("[{}] ", names.join(" "));
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            line.extend(part);
            if line.ends_with(b"\n") || line.len() >= MAX_LINE_BYTES {
                ready.extend([prefix.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat());
                line.clear();
            }
        }
        ready.into()
    }

    /// The last lines that have no end.
    fn rests(mut self) -> impl Iterator<Item = (Origin, Bytes)> {
        let open: Vec<_> =
            self.0.iter().filter(|(_, line)| !line.is_empty()).map(|(of, _)| of.clone()).collect();
        open.into_iter().map(move |origin| (origin.clone(), self.take(&origin, "\n".into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_of_several_containers_stay_whole_however_they_arrive() {
        let of = |index, container: Option<&str>| Origin {
            index,
            container: container.map(Into::into),
            is_stderr: false,
        };
        let (first, second, mut lines) = (of(Some(0), None), of(Some(1), Some("git")), Lines::default());
        assert_eq!(lines.take(&first, "one\ntw".into()), "[0] one\n");
        assert_eq!(lines.take(&second, "three\n\nfo".into()), "[1 git] three\n[1 git] \n");
        assert_eq!(lines.take(&first, "o\n".into()), "[0] two\n");
        assert_eq!(lines.take(&of(None, None), "as it\ncomes".into()), "as it\ncomes");
        assert_eq!(lines.take(&first, vec![0; MAX_LINE_BYTES].into()).len(), MAX_LINE_BYTES + "[0] \n".len());
        assert_eq!(Vec::from_iter(lines.rests()), [(second, "[1 git] fo\n".into())]);
    }
}
