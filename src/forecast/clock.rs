//! GitHub's time of day, in which all of a forecast is reckoned. Ours may be far from it.

use jiff::Timestamp;
use tokio::time::Instant;

/// A length of time, or Unix time. GitHub's timestamps have no finer part.
pub type Seconds = i64;

/// Slower than any real clock, so that an estimate never drifts ahead, and fresh news corrects it.
const PACE: f64 = 0.999;

/// The latest that GitHub's clock is known to have shown, and when.
#[derive(Default)]
pub struct Clock(Option<(Seconds, Instant)>);

impl Clock {
    /// GitHub's clock had reached `time` by `at`.
    pub fn note(&mut self, time: Timestamp, at: Instant) {
        if time.as_second() > self.at(at) {
            self.0 = Some((time.as_second(), at));
        }
    }

    pub fn at(&self, now: Instant) -> Seconds {
        self.0.map_or(0, |(time, at)| {
            time + now.saturating_duration_since(at).mul_f64(PACE).as_secs() as Seconds
        })
    }
}
