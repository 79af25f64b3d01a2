//! What comes next in a run, and when, if the rest goes as one precedent did.
//!
//! A job is taken to need every job that had ended when it was queued, on anyone's runners. So it is
//! not expected once any of those has failed, even an unrelated one, or if it has `if: always()`.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
};

use super::{
    boots::Boots,
    clock::Seconds,
    precedent::{Precedent, Stage, TOLERANCE},
    run::{Leg, Name, Run},
};
use crate::model::{Conclusion, JobStatus, Label, LabelPattern, Labels, Pools, ShapeName};

/// How long GitHub may take to queue a stage, or to tell us of it.
const GRACE: Seconds = 10;
/// The most by which a job may outlast its precedent before that is no guide.
const LONGEST_OVERRUN: Seconds = 600;
/// A job that GitHub held for this long after all that it needs had ended was waiting for a person.
const GATE: Seconds = 30;

/// When something is due, and until when that holds without further news.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window {
    pub due: Seconds,
    pub until: Seconds,
}

/// Legs that have yet to be queued, for a pool that starts runners ahead.
pub struct NextStage {
    pub stage: Name,
    pub labels: Labels,
    pub shape: ShapeName,
    pub count: usize,
    pub window: Window,
}

pub struct Replayer<'a> {
    run: &'a Run,
    /// The stages of which GitHub has let any leg go.
    arrived: HashMap<Name, Vec<&'a Leg>>,
    /// No job that was queued before this had a runner started ahead.
    first_end: Option<Seconds>,
    pools: &'a Pools,
    boots: &'a Boots,
    /// The shape for each set of labels, if it is ours, and whether that starts ahead.
    fits: HashMap<Labels, Option<(ShapeName, bool)>>,
    /// What each set of labels of the precedent in hand is in this run.
    relabelled: HashMap<Labels, Labels>,
}

impl Window {
    /// Holds nothing up.
    const OPEN: Self = Self { due: Seconds::MIN, until: Seconds::MAX };
    /// Nothing that needs it will come.
    const SHUT: Self = Self { due: Seconds::MIN, until: Seconds::MIN };

    /// For the end of what begins at `from`, and took `length` before.
    fn after(from: Seconds, length: Seconds) -> Self {
        Self { due: from + length, until: from + length + (length / 2).min(LONGEST_OVERRUN) + GRACE }
    }

    fn and(self, other: Self) -> Self {
        Self { due: self.due.max(other.due), until: self.until.min(other.until) }
    }
}

impl<'a> Replayer<'a> {
    pub fn new(run: &'a Run, pools: &'a Pools, boots: &'a Boots) -> Self {
        let stages =
            run.stages().into_iter().filter(|legs| legs.iter().any(|leg| leg.status != JobStatus::Held));
        let arrived = stages.map(|legs| (legs[0].stage, legs)).collect();
        Self {
            run,
            arrived,
            first_end: run.first_end(),
            pools,
            boots,
            fits: HashMap::new(),
            relabelled: HashMap::new(),
        }
    }

    /// How many of the run's stages so far went another way in `precedent`.
    pub fn differences(&self, precedent: &Precedent) -> usize {
        let is_alike = |stage: &&Stage| {
            let legs = self.arrived.get(&stage.name);
            legs.is_some_and(|legs| legs.iter().all(|leg| leg.has(Conclusion::Skipped)) == stage.is_skipped())
        };
        self.arrived.len() - precedent.stages.iter().filter(is_alike).count()
    }

    pub fn replay(&mut self, precedent: &Precedent) -> Vec<NextStage> {
        self.relabelled.clear();
        // The end of all that a stage needs: in this run, and in the precedent.
        let (mut needs, mut needs_ended) = (Window::OPEN, Seconds::MIN);
        let (mut open, mut next) = (BinaryHeap::new(), Vec::new());
        for stage in precedent.stages.iter().filter(|stage| !stage.is_skipped()) {
            while let Some(&Reverse((ended, end))) = open.peek()
                && ended <= stage.queued + TOLERANCE
            {
                (needs, needs_ended) = (needs.and(end), ended);
                open.pop();
            }
            let end = match self.arrived.get(&stage.name).cloned() {
                Some(legs) => legs.iter().map(|leg| self.end_of(leg, stage)).fold(Window::OPEN, Window::and),
                None if needs == Window::OPEN || needs.until == Seconds::MIN => Window::SHUT,
                None if stage.was_held && stage.queued > needs_ended + GATE => Window::SHUT,
                None => {
                    let has_ended = needs.until == Seconds::MAX;
                    let window = if has_ended { Window::after(needs.due, 0) } else { needs };
                    let wait = self.add_next(stage, precedent, window, &mut next);
                    Window { due: window.due + wait + stage.longest, ..window }
                }
            };
            open.push(Reverse((stage.ended, end)));
        }
        next
    }

    fn end_of(&mut self, leg: &Leg, stage: &Stage) -> Window {
        let took = stage.took(leg.name);
        match (leg.status, leg.conclusion) {
            (JobStatus::Completed, Conclusion::Succeeded) => Window { due: leg.ended, ..Window::OPEN },
            (JobStatus::Completed, Conclusion::Skipped | Conclusion::Failed) => Window::SHUT,
            (JobStatus::Running, _) => Window::after(leg.started, took),
            (JobStatus::Queued | JobStatus::Held, _) => {
                let fit = self.fit(&leg.labels);
                let wait = fit.as_ref().map_or(stage.wait, |(shape, _)| self.boots.of(shape));
                let start = Window::after(leg.queued, wait);
                let follows = self.first_end.is_some_and(|end| end <= leg.queued + TOLERANCE);
                let may_have_runner = follows && fit.is_some_and(|(_, is_ahead)| is_ahead);
                Window { due: if may_have_runner { leg.queued } else { start.due } + took, ..start }
            }
        }
    }

    /// Adds the legs of `stage` that are ours to start ahead. Returns how long its legs will wait at most.
    fn add_next(
        &mut self,
        stage: &Stage,
        of: &Precedent,
        window: Window,
        next: &mut Vec<NextStage>,
    ) -> Seconds {
        let waits = stage.asks.iter().map(|(labels, count)| {
            let labels = self.relabel_all(labels, of);
            match self.fit(&labels) {
                Some((shape, true)) => {
                    next.push(NextStage { stage: stage.name, labels, shape, count: *count, window });
                    0
                }
                Some((shape, false)) => self.boots.of(&shape),
                None => stage.wait,
            }
        });
        waits.max().unwrap_or_default()
    }

    fn relabel_all(&mut self, labels: &Labels, of: &Precedent) -> Labels {
        self.relabelled.get(labels).cloned().unwrap_or_else(|| {
            let own: Labels = labels.iter().map(|label| self.relabel(label, of)).collect();
            self.relabelled.insert(labels.clone(), own.clone());
            own
        })
    }

    /// Where a pool's `*` stands for the precedent's run id, this run has its own. So it has its own
    /// attempt, if that comes next.
    fn relabel(&self, label: &Label, of: &Precedent) -> Label {
        let stem = |pattern: &LabelPattern| match pattern {
            LabelPattern::Prefix(prefix) if pattern.covers(label) => Some(prefix.as_str().len()),
            _ => None,
        };
        let Some(stem) = self.pools.iter().flat_map(|pool| pool.patterns()).filter_map(stem).min() else {
            return label.clone();
        };
        let (stem, value) = label.as_str().split_at(stem);
        let chunks = value.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
        let mut pieces: Vec<String> = chunks.map(|chunk| String::from_utf8_lossy(chunk).into()).collect();
        let Some(at) = pieces.iter().position(|piece| *piece == of.run.to_string()) else {
            return label.clone();
        };
        pieces[at] = self.run.id.to_string();
        if let [gap, attempt, ..] = &mut pieces[at + 1..]
            && gap.len() == 1
            && *attempt == of.attempt.to_string()
        {
            *attempt = self.run.attempt.to_string();
        }
        format!("{stem}{}", pieces.concat()).into()
    }

    fn fit(&mut self, labels: &Labels) -> Option<(ShapeName, bool)> {
        let fit = self.fits.entry(labels.clone()).or_insert_with(|| {
            let shape = self.pools.fit(labels).ok()?.shape.name.clone();
            let is_ahead = self.pools.get(&shape.pool)?.ahead;
            Some((shape, is_ahead))
        });
        fit.clone()
    }
}
