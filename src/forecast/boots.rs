//! How long each shape's runners take from their launch until they are online.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use super::clock::Seconds;
use crate::model::{GitHubReport, Presence, RunnerId, ShapeName};

/// For each shape.
const BOOTS_KEPT: usize = 9;
/// Until any runner has been timed.
const GUESS: Seconds = 30;
/// A runner that takes longer was waiting for room, or has failed.
const LONGEST_BOOT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Boots {
    under_way: HashMap<RunnerId, (ShapeName, Instant)>,
    /// The newest first.
    recent: HashMap<ShapeName, VecDeque<Seconds>>,
    /// Of any shape. It stands in for a shape that has not been timed.
    latest: Option<Seconds>,
}

impl Boots {
    pub fn begin(&mut self, runner: RunnerId, shape: ShapeName, now: Instant) {
        self.under_way.insert(runner, (shape, now));
    }

    pub fn hear(&mut self, report: &GitHubReport, now: Instant) {
        match report {
            GitHubReport::Jobs(jobs) => {
                jobs.iter().flat_map(|job| &job.runner).for_each(|id| self.end(id, now))
            }
            GitHubReport::Registrations { all, .. } => {
                self.under_way.retain(|_, (_, launched)| now < *launched + LONGEST_BOOT);
                let online = all.iter().filter(|listed| listed.presence != Presence::Offline);
                online.for_each(|listed| self.end(&listed.runner, now));
            }
            _ => {}
        }
    }

    /// The median.
    pub fn of(&self, shape: &ShapeName) -> Seconds {
        let Some(recent) = self.recent.get(shape) else { return self.latest.unwrap_or(GUESS) };
        *Vec::from(recent.clone()).select_nth_unstable(recent.len() / 2).1
    }

    /// No shape's is longer.
    pub fn longest(&self) -> Seconds {
        self.recent.values().flatten().copied().max().unwrap_or(GUESS)
    }

    fn end(&mut self, runner: &RunnerId, now: Instant) {
        let Some((shape, launched)) = self.under_way.remove(runner) else { return };
        let recent = self.recent.entry(shape).or_default();
        recent.truncate(BOOTS_KEPT - 1);
        recent.push_front(*self.latest.insert((now - launched).as_secs_f64().round() as Seconds));
    }
}
