//! How one earlier run went.

use std::collections::HashMap;

use super::{
    clock::Seconds,
    run::{Leg, Name, Run},
};
use crate::model::{Conclusion, Labels, Origin, RunId};

/// Two timestamps of one moment can differ by this much.
pub const TOLERANCE: Seconds = 1;

pub struct Precedent {
    pub run: RunId,
    pub attempt: u32,
    pub origin: Origin,
    /// In the order in which they were queued.
    pub stages: Vec<Stage>,
    /// Whether a job failed or was cancelled, so that it says little of what usually follows.
    pub is_cut_short: bool,
}

pub struct Stage {
    pub name: Name,
    /// It is taken to need every stage that had ended by then.
    pub queued: Seconds,
    pub ended: Seconds,
    pub was_held: bool,
    /// How many legs asked for each set of labels. Empty, if the stage was skipped.
    pub asks: Vec<(Labels, usize)>,
    /// The shortest wait of a leg for its runner.
    pub wait: Seconds,
    /// How long each leg ran, sorted by name.
    legs: Vec<(Name, Seconds)>,
    pub longest: Seconds,
}

impl Precedent {
    /// Nothing, unless the run is at rest and its workflow is known.
    pub fn of(run: &Run) -> Option<Self> {
        let origin = run.origin.clone().filter(|_| run.is_at_rest())?;
        let (legs, first_end) = (run.stages(), run.first_end()?);
        let mut stages: Vec<Stage> = legs.iter().map(|legs| Stage::new(legs, first_end)).collect();
        stages.sort_by_key(|stage| stage.queued);
        let is_cut_short = legs.iter().flatten().any(|leg| leg.has(Conclusion::Failed));
        Some(Self { run: run.id, attempt: run.attempt, origin, stages, is_cut_short })
    }

    pub fn jobs(&self) -> usize {
        self.stages.iter().map(|stage| stage.legs.len().max(1)).sum()
    }
}

impl Stage {
    /// `first_end` is when the run's first job ended.
    fn new(all: &[&Leg], first_end: Seconds) -> Self {
        let ran = all.iter().filter(|leg| !leg.has(Conclusion::Skipped));
        let mut asks: HashMap<&Labels, usize> = HashMap::new();
        ran.clone().for_each(|leg| *asks.entry(&leg.labels).or_default() += 1);
        let mut legs: Vec<_> = ran.clone().map(|leg| (leg.name, leg.ended - leg.started)).collect();
        legs.sort_unstable();
        // A job that was listed from the start may have been held for others, which only its start shows.
        let queued = |leg: &&Leg| if leg.queued + TOLERANCE < first_end { leg.started } else { leg.queued };
        Self {
            name: all[0].stage,
            queued: all.iter().map(queued).min().unwrap_or_default(),
            ended: all.iter().map(|leg| leg.ended).max().unwrap_or_default(),
            was_held: all.iter().all(|leg| leg.was_held),
            asks: asks.into_iter().map(|(labels, count)| (labels.clone(), count)).collect(),
            wait: ran.map(|leg| leg.started - leg.queued).min().unwrap_or_default(),
            longest: legs.iter().map(|(_, took)| *took).max().unwrap_or_default(),
            legs,
        }
    }

    pub fn is_skipped(&self) -> bool {
        self.asks.is_empty()
    }

    /// A matrix may have other legs on each run.
    pub fn took(&self, leg: Name) -> Seconds {
        self.legs.binary_search_by_key(&leg, |(name, _)| *name).map_or(self.longest, |at| self.legs[at].1)
    }
}
