//! The two kinds of limit that the REST API and the scale set service share. Each keeps its own count.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::model::Allowance;

/// When the requests were made that still count against a limit.
pub struct Window {
    length: Duration,
    requests: VecDeque<Instant>,
}

impl Window {
    pub fn new(length: Duration) -> Self {
        Self { length, requests: VecDeque::new() }
    }

    pub fn note(&mut self, now: Instant) {
        self.requests.push_back(now);
    }

    /// How many more fit, of `most`.
    pub fn room(&mut self, most: usize, now: Instant) -> usize {
        self.requests.drain(..self.requests.partition_point(|made| *made + self.length <= now));
        most.saturating_sub(self.requests.len())
    }

    /// When the oldest stops counting.
    pub fn next_lapse(&self) -> Option<Instant> {
        self.requests.front().map(|oldest| *oldest + self.length)
    }
}

/// Until when GitHub wants no request: by the monotonic clock, and as a time of day to tell people.
#[derive(Default)]
pub struct Silence(Option<(Instant, Timestamp)>);

impl Silence {
    /// What GitHub's docs ask for after a refusal that names no pause.
    pub const DEFAULT: Duration = Duration::from_secs(60);
    /// A little over the hour of a quota.
    const LONGEST: Duration = Duration::from_secs(3660);

    pub fn until(&self, now: Instant) -> Option<Instant> {
        self.current(now).map(|(until, _)| until)
    }

    /// Makes it last for `pause` at least, and logs `warning` if it begins with this.
    pub fn keep_for(&mut self, pause: Duration, warning: &str, now: Instant) {
        let (pause, clock) = (pause.min(Self::LONGEST), Timestamp::now());
        if self.current(now).is_none() {
            tracing::warn!(?pause, "{warning}");
        }
        self.0 = self.0.max(Some((now + pause, clock.checked_add(pause).unwrap_or(clock))));
    }

    /// `room` for registrations, or none while this lasts.
    pub fn allowance(&self, room: usize, now: Instant) -> Allowance {
        let refused_until = self.current(now).map(|(_, clock)| clock);
        Allowance { registrations: if refused_until.is_some() { 0 } else { room }, refused_until }
    }

    fn current(&self, now: Instant) -> Option<(Instant, Timestamp)> {
        self.0.filter(|(until, _)| now < *until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silence_is_never_cut_short_and_never_endless() {
        let (mut silence, now) = (Silence::default(), Instant::now());
        silence.keep_for(Duration::from_secs(30), "", now);
        silence.keep_for(Duration::from_secs(5), "", now);
        assert_eq!(silence.until(now), Some(now + Duration::from_secs(30)));
        silence.keep_for(Duration::MAX, "", now);
        let registrations = |now| silence.allowance(7, now).registrations;
        assert_eq!([now, now + Silence::LONGEST].map(registrations), [0, 7]);
    }
}
