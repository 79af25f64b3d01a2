//! What the replays of a run's precedents agree on.
//!
//! - **Whether a stage comes, and with how many legs:** the median of the [`VOTERS`] newest precedents
//!   that are most like the run: not failed or cancelled, with the same jobs so far, then the same event,
//!   then the same branch. A tie starts nothing. For a new branch, each other branch counts once.
//! - **When:** once the earliest quarter of all replays that have not lapsed have it queued. Runners are
//!   launched a boot and [`MARGIN`] before that.

use std::collections::{BTreeMap, HashSet};

use super::{
    boots::Boots,
    clock::Seconds,
    precedent::Precedent,
    replay::{NextStage, Replayer, Window},
    run::{Name, Run},
};
use crate::model::{Labels, Pools, ShapeName};

/// Few, so that a change in the workflow soon has the majority.
const VOTERS: usize = 5;
/// One run alone may be an accident.
const FEWEST_PRECEDENTS: usize = 2;
/// Runners are to be online once one in this many precedents has their jobs queued. A later time would
/// spare idle time, and leave more jobs waiting.
const QUANTILE: usize = 4;
/// For timestamps that are cut to the second, and news that is late.
const MARGIN: Seconds = 2;

/// Jobs that are likely to come.
pub struct Prospect {
    pub stage: Name,
    pub labels: Labels,
    pub shape: ShapeName,
    pub count: usize,
    /// One from each precedent that has them, the soonest first.
    windows: Vec<Window>,
}

impl Prospect {
    /// False if none of its runners has to be online by `time`, whichever replays lapse.
    pub fn may_be_due_by(&self, time: Seconds) -> bool {
        self.windows[0].due <= time + MARGIN
    }

    pub fn has_lapsed_by(&self, time: Seconds) -> bool {
        self.windows.iter().all(|window| window.until < time)
    }

    /// When they are due, if runners that take `boot` should have been launched by `time`.
    pub fn due_by(&self, time: Seconds, boot: Seconds) -> Option<Seconds> {
        let mut open = self.windows.iter().filter(|window| time <= window.until);
        let due = open.nth(open.clone().count().saturating_sub(1) / QUANTILE)?.due;
        (due <= time + boot + MARGIN).then_some(due)
    }
}

/// All `precedents`, which come newest first, say when. Those most like the run say whether, and how many.
/// The soonest comes first.
pub fn vote<'a>(
    run: &Run,
    precedents: impl Iterator<Item = &'a Precedent>,
    pools: &Pools,
    boots: &Boots,
) -> Vec<Prospect> {
    let (mut replayer, precedents) = (Replayer::new(run, pools, boots), Vec::from_iter(precedents));
    let voters = voters(run, &precedents, &replayer);
    let mut tallies = BTreeMap::new();
    for (index, precedent) in precedents.iter().enumerate() {
        for NextStage { stage, labels, shape, count, window } in replayer.replay(precedent) {
            let (_, windows, votes) =
                tallies.entry((stage, labels)).or_insert_with(|| (shape, Vec::new(), vec![0; voters.len()]));
            windows.push(window);
            voters.iter().position(|voter| *voter == index).inspect(|seat| votes[*seat] += count);
        }
    }
    let prospects = tallies.into_iter().filter_map(|((stage, labels), (shape, mut windows, mut votes))| {
        windows.sort_unstable();
        votes.sort_unstable();
        // The lower median: a tie starts no runner.
        let count = votes[(votes.len() - 1) / 2];
        (count > 0 && windows.len() >= FEWEST_PRECEDENTS).then_some(Prospect {
            stage,
            labels,
            shape,
            count,
            windows,
        })
    });
    let mut prospects = Vec::from_iter(prospects);
    prospects.sort_by_key(|prospect| prospect.windows[0].due);
    prospects
}

/// Indexes of the precedents that are most like the run.
fn voters(run: &Run, precedents: &[&Precedent], replayer: &Replayer) -> Vec<usize> {
    let Some(own) = &run.origin else { return Vec::new() };
    let distance = |it: &&Precedent| {
        let origin = &it.origin;
        (it.is_cut_short, replayer.differences(it), origin.event != own.event, origin.branch != own.branch)
    };
    let distances: Vec<_> = precedents.iter().map(distance).collect();
    let nearest = (0..precedents.len()).filter(|index| distances.get(*index) == distances.iter().min());
    // Other branches have one vote each, or a new one would be taken for the busiest, which is the default one.
    let mut branches = HashSet::new();
    let has_vote = |index: &usize| {
        let branch = &precedents[*index].origin.branch;
        *branch == own.branch || branches.insert(branch)
    };
    nearest.filter(has_vote).take(VOTERS).collect()
}
