//! Expects a run's next jobs from the way its workflow's recent runs went. Nothing here does I/O or
//! reads a clock, and all that comes of it is [`Expected`] demand for the planner.
//!
//! GitHub does not say what a job `needs`, and lists it only once it is queued. So each earlier run is
//! replayed from where this one stands, and the replays vote on what comes next, and when.
//!
//! | Word | Meaning |
//! |---|---|
//! | [`Course`] | News of one run: its jobs as GitHub last showed them, each a [`Sighting`](crate::model::Sighting) |
//! | leg, stage | A leg is a job. The legs of a matrix make one stage, and any other job is a stage of its own |
//! | precedent | An earlier run of the same workflow. The [`Library`] keeps them |
//! | replay | The stages that come next if the run goes on as one precedent did |
//! | [`Prospect`] | A stage that the replays agree on. It is [`Expected`] once its runners are due to be launched |

mod boots;
mod clock;
mod library;
mod precedent;
mod prospect;
mod replay;
mod run;

use std::collections::{BTreeMap, BTreeSet};

use boots::Boots;
use clock::{Clock, Seconds};
use library::Library;
use precedent::Precedent;
use prospect::Prospect;
use run::{Name, Run};
use tokio::time::Instant;

use crate::model::{Course, Expected, Fit, GitHubReport, Labels, Pools, Research, RunId, RunnerId};

/// How many runs are followed at once. Those beyond are not.
const MAX_RUNS: usize = 2000;
/// One plan goes on to replay runs that have no news until it has replayed this many jobs for them. A new
/// precedent, or a reload, would otherwise hold up the loop for every run at once.
const REFRESHED_JOBS: usize = 2000;
/// How long a run whose jobs have all ended is followed, in case more come.
const LINGER: Seconds = 60;
/// For a run whose end we never hear of. No job outlasts this without a change.
const SILENCE: Seconds = 6 * 24 * 3600;

#[derive(Default)]
pub struct Forecast {
    runs: BTreeMap<RunId, Followed>,
    library: Library,
    boots: Boots,
    clock: Clock,
    /// How often the pools have changed.
    reloads: u64,
}

struct Followed {
    run: Run,
    heard: Seconds,
    /// What is to come, the soonest first. Absent after news.
    prospects: Option<(Basis, Vec<Prospect>)>,
    /// The stages and labels that the last plan was told of.
    told: BTreeSet<(Name, Labels)>,
}

/// The versions of a workflow's precedents and of the pools.
type Basis = (u64, u64);

impl Forecast {
    pub fn hear(&mut self, report: &GitHubReport, now: Instant) {
        self.boots.hear(report, now);
        match report {
            GitHubReport::Course(course) => self.follow(course, now),
            GitHubReport::Precedents { workflow, runs, clock } => {
                clock.inspect(|(time, at)| self.clock.note(*time, *at));
                let time = self.clock.at(now);
                self.library.note_studied(workflow, time);
                for course in runs {
                    let mut run = Run::new(course.run);
                    run.hear(course, time);
                    self.library.file(&run, time);
                }
            }
            _ => {}
        }
    }

    /// Times the runner's boot.
    pub fn hear_launch(&mut self, runner: RunnerId, fit: &Fit, now: Instant) {
        self.boots.begin(runner, fit.shape.name.clone(), now);
    }

    /// The pools have changed.
    pub fn reconsider(&mut self) {
        self.reloads += 1;
    }

    /// The jobs whose runners should be on their way by now, the soonest first.
    pub fn expect(&mut self, pools: &Pools, now: Instant) -> Vec<Expected> {
        let (time, mut expected) = (self.clock.at(now), Vec::new());
        self.runs.retain(|_, it| time < it.heard + if it.run.is_at_rest() { LINGER } else { SILENCE });
        let (mut refreshed, horizon) = (0, time + 2 * self.boots.longest());
        for Followed { run, prospects, told, .. } in self.runs.values_mut() {
            let Some((version, precedents)) = self.library.precedents(run) else { continue };
            let basis = (version, self.reloads);
            if prospects.take_if(|(old, _)| *old != basis && refreshed < REFRESHED_JOBS).is_some() {
                refreshed += run.jobs() + precedents.clone().map(Precedent::jobs).sum::<usize>();
            }
            let (_, prospects) =
                prospects.get_or_insert_with(|| (basis, prospect::vote(run, precedents, pools, &self.boots)));
            // A plan must not pay for those that are far off, or over.
            let near = prospects.partition_point(|prospect| prospect.may_be_due_by(horizon));
            let lapsed = prospects.extract_if(..near, |prospect| prospect.has_lapsed_by(time)).count();
            let earlier = std::mem::take(told);
            for prospect in &prospects[..near - lapsed] {
                let key = (prospect.stage, prospect.labels.clone());
                // Jobs that are put off by less than a boot keep their runners, as new ones would cost more.
                let boots = if earlier.contains(&key) { 2 } else { 1 };
                let Some(due) = prospect.due_by(time, boots * self.boots.of(&prospect.shape)) else {
                    continue;
                };
                told.insert(key);
                expected.push((due, run.expected(prospect.labels.clone(), prospect.count)));
            }
        }
        expected.sort_by_key(|(due, _)| *due);
        expected.into_iter().map(|(_, expected)| expected).collect()
    }

    /// What to ask GitHub next, if anything. The newest run comes first, as the others may be days old.
    pub fn research(&self) -> Option<Research> {
        self.runs.values().rev().find_map(|Followed { run, .. }| match &run.origin {
            None => Some(Research::Origin { repository: run.repository.clone(), run: run.id }),
            Some(origin) => (!run.is_at_rest() && !self.library.is_studied(&origin.workflow))
                .then(|| Research::Precedents(origin.workflow.clone())),
        })
    }

    fn follow(&mut self, course: &Course, now: Instant) {
        for job in course.jobs.iter().map(|sighting| &sighting.job) {
            self.clock.note(job.ended.or(job.started).unwrap_or(job.created), now);
        }
        let (time, id) = (self.clock.at(now), course.run);
        if !self.runs.contains_key(&id) && (course.jobs.is_empty() || self.runs.len() >= MAX_RUNS) {
            return;
        }
        let new = || Followed { run: Run::new(id), heard: time, prospects: None, told: BTreeSet::new() };
        let followed = self.runs.entry(id).or_insert_with(new);
        followed.run.hear(course, time);
        (followed.heard, followed.prospects) = (time, None);
        self.library.file(&followed.run, time);
    }
}

#[cfg(test)]
mod tests;
