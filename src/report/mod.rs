//! What the daemon can say of itself: the report, the answer to `why`, and the metrics.
//!
//! The loop only keeps a [`History`]. All else is worked out from a [`View`], when someone asks.

mod advice;
mod bets;
mod census;
mod compose;
mod history;
mod links;
mod meters;
pub mod metrics;
mod problems;
mod schema;
mod sizing;
mod why;

use std::sync::Arc;

pub use history::History;
use jiff::Timestamp;
pub use schema::*;
use tokio::time::Instant;
pub use why::{Answer, JobReference, Standing};

use crate::{
    config::Config,
    github::BadSignatures,
    model::{JobId, Quota},
    plan::{Reason, Snapshot},
};

/// The loop's state, lent out between two plans.
pub struct View<'a> {
    pub config: &'a Config,
    pub snapshot: &'a Snapshot,
    /// From the last plan.
    pub waits: &'a [(JobId, Reason)],
    pub history: &'a History,
    pub quota: Option<Quota>,
    pub bad_signatures: Option<BadSignatures>,
    /// Queued since the webhook's last delivery, and found by polling.
    pub unannounced_jobs: usize,
    /// When the last reload was refused, and why, if it was.
    pub refused_reload: Option<(Instant, Arc<str>)>,
    pub now: Instant,
    /// The time of day at `now`.
    pub clock: Timestamp,
}

impl View<'_> {
    fn time_of(&self, past: Instant) -> Timestamp {
        self.clock.checked_sub(self.now.saturating_duration_since(past)).unwrap_or(self.clock)
    }
}

/// Never negative, as GitHub's clock may be ahead of ours.
pub fn seconds_between(from: Timestamp, to: Timestamp) -> f64 {
    (to.as_millisecond() - from.as_millisecond()).max(0) as f64 / 1000.0
}

/// A span of time in its two largest units, such as `3m 20s`.
pub fn span(from: Timestamp, to: Timestamp) -> String {
    length(seconds_between(from, to))
}

/// As [`span`], of so many seconds.
pub fn length(seconds: f64) -> String {
    match seconds as u64 {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m {}s", s / 60, s % 60),
        s @ ..86400 => format!("{}h {}m", s / 3600, s % 3600 / 60),
        s => format!("{}d {}h", s / 86400, s % 86400 / 3600),
    }
}

#[cfg(test)]
mod tests;
