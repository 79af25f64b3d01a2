//! The service's limits, which are apart from the REST API's.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::model::Allowance;

/// GitHub allows 1,500 in a window. The rest is for whoever else registers runners there.
const REGISTRATIONS: usize = 1450;
const WINDOW: Duration = Duration::from_secs(300);
const LONGEST_SILENCE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Limits {
    /// When each registration of the last window was answered.
    registrations: VecDeque<Instant>,
    silence: Option<(Instant, Timestamp)>,
}

impl Limits {
    pub fn allowance(&mut self, now: Instant) -> Allowance {
        self.registrations.drain(..self.registrations.partition_point(|answered| *answered + WINDOW <= now));
        let refused_until = self.silent_until(now);
        let left = REGISTRATIONS.saturating_sub(self.registrations.len());
        Allowance { registrations: if refused_until.is_some() { 0 } else { left }, refused_until }
    }

    pub fn note_registration(&mut self, now: Instant) {
        self.registrations.push_back(now);
    }

    pub fn silent_until(&self, now: Instant) -> Option<Timestamp> {
        self.silence.filter(|(until, _)| now < *until).map(|(_, clock)| clock)
    }

    pub fn fall_silent(&mut self, pause: Duration, now: Instant) {
        let (pause, clock) = (pause.min(LONGEST_SILENCE), Timestamp::now());
        if self.silent_until(now).is_none() {
            tracing::warn!(?pause, "GitHub asks us to slow down; registering no runner for a while");
        }
        self.silence = self.silence.max(Some((now + pause, clock.checked_add(pause).unwrap_or(clock))));
    }
}
