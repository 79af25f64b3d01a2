//! Our place in a container's log, so that it can be read in several goes with nothing twice.
//!
//! A log has no offsets, and rotation takes its beginning away. But the kubelet can stamp each line with its
//! time. So the place is the latest stamp, and how much has followed it.

use anyhow::{Result, ensure};

/// In UTC, and with a zone's offset. The kubelet writes all nine digits, so that stamps sort as text.
const STAMP_LENGTHS: [usize; 2] = [30, 35];
/// Enough for a complaint of the kubelet's, which comes in place of a line and has no stamp.
const MAX_COMPLAINT_BYTES: usize = 500;

#[derive(Default)]
pub struct Cursor {
    /// Standard output and standard error are stamped apart, so a later line may have an earlier stamp.
    latest: Vec<u8>,
    /// Bytes of output from the beginning of the line that first had the latest stamp.
    passed: usize,
    go: Go,
}

/// One reading of the log.
#[derive(Default)]
struct Go {
    /// What has come of the current line, until that is known to be a stamp.
    head: Vec<u8>,
    is_in_text: bool,
    /// How much is still to be skipped. Absent until the latest stamp has been reached.
    known: Option<usize>,
    has_met_place: bool,
}

impl Cursor {
    /// Begins a reading, and returns the time from which it has to be.
    pub fn begin(&mut self) -> Option<&str> {
        self.go = Go { has_met_place: self.latest.is_empty(), ..Go::default() };
        str::from_utf8(&self.latest).ok().filter(|latest| !latest.is_empty())
    }

    /// Whether this reading went on from where the last one left off.
    pub fn is_seamless(&self) -> bool {
        self.go.has_met_place
    }

    /// What is new in `piece`, without its stamps.
    pub fn take(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut output = Vec::with_capacity(piece.len());
        for mut line in piece.split_inclusive(|byte| *byte == b'\n') {
            if !self.go.is_in_text {
                line = self.take_stamp(line);
            }
            if let Some(known) = self.go.known.as_mut().filter(|_| self.go.is_in_text) {
                let skipped = line.len().min(*known);
                *known -= skipped;
                self.passed += line.len() - skipped;
                output.extend_from_slice(&line[skipped..]);
            }
            self.go.is_in_text &= !line.ends_with(b"\n");
        }
        output
    }

    /// Returns the rest of `line`.
    fn take_stamp<'a>(&mut self, line: &'a [u8]) -> &'a [u8] {
        let Go { head, is_in_text, known, has_met_place } = &mut self.go;
        let space = line.iter().position(|byte| *byte == b' ');
        let (word, rest) = line.split_at(space.unwrap_or(line.len()));
        head.extend_from_slice(word);
        *is_in_text = space.is_some() && STAMP_LENGTHS.contains(&head.len()) && head[10] == b'T';
        if !*is_in_text {
            head.extend_from_slice(rest);
            // A long line is stored in parts. If a reading begins among those, the rest has no stamp.
            let was_passed = known.is_none() && !self.latest.is_empty() && line.ends_with(b"\n");
            head.truncate(if was_passed { 0 } else { MAX_COMPLAINT_BYTES });
            return &[];
        }
        if *head == self.latest && known.is_none() {
            (*known, *has_met_place) = (Some(self.passed), true);
        } else if *head > self.latest {
            self.latest.clone_from(head);
            (self.passed, *known) = (0, Some(0));
        }
        head.clear();
        &rest[1..]
    }

    /// Ends a reading that has reached the log's end.
    pub fn end(&self) -> Result<()> {
        ensure!(
            self.go.head.is_empty(),
            "the kubelet said: {}",
            String::from_utf8_lossy(&self.go.head).trim()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn stamped(lines: &[(u32, String)]) -> String {
        lines.iter().map(|(time, text)| format!("2027-01-02T03:04:05.{time:09}Z {text}\n")).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn readings_that_break_off_anywhere_give_each_byte_once(
            lines in prop::collection::vec((0..6u32, "[a é]{0,5}"), 0..12),
            readings in prop::collection::vec((any::<prop::sample::Index>(), 1..50usize), 0..5),
        ) {
            let (log, mut cursor, mut output) = (stamped(&lines), Cursor::default(), Vec::new());
            let cut = readings.iter().map(|(end, size)| (end.index(log.len() + 1), *size));
            for (end, size) in cut.chain([(log.len(), 4096)]) {
                cursor.begin();
                log.as_bytes()[..end].chunks(size).for_each(|piece| output.extend(cursor.take(piece)));
            }
            prop_assert!(cursor.is_seamless() && cursor.end().is_ok());
            let wanted: String = lines.iter().map(|(_, text)| format!("{text}\n")).collect();
            prop_assert_eq!(output, wanted.as_bytes());
        }
    }

    #[test]
    fn a_log_that_has_lost_our_place_is_read_on() {
        let mut cursor = Cursor::default();
        assert_eq!(cursor.begin(), None);
        cursor.take(stamped(&[(1, "old".into())]).as_bytes());
        assert_eq!(cursor.begin(), Some("2027-01-02T03:04:05.000000001Z"));
        assert_eq!(cursor.take(stamped(&[(3, "new".into())]).as_bytes()), b"new\n");
        assert!(!cursor.is_seamless());
    }

    #[test]
    fn a_reading_may_begin_within_a_long_line() {
        let (mut cursor, lines) = (Cursor::default(), [(1, "old".into()), (2, "new".into())]);
        cursor.begin();
        cursor.take(stamped(&lines[..1]).as_bytes());
        cursor.begin();
        assert_eq!(cursor.take(format!("the end of a line\n{}", stamped(&lines)).as_bytes()), b"new\n");
        assert!(cursor.is_seamless() && cursor.end().is_ok());
    }

    #[test]
    fn what_the_kubelet_says_is_no_output() {
        let mut cursor = Cursor::default();
        cursor.begin();
        let log = "2027-01-02T03:04:05.000000001+01:00 own\nfailed to create fsnotify watcher";
        assert_eq!(cursor.take(log.as_bytes()), b"own\n");
        assert_eq!(
            cursor.end().unwrap_err().to_string(),
            "the kubelet said: failed to create fsnotify watcher"
        );
    }
}
