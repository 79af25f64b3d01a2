//! Each workflow's recent runs, within a fixed size.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{clock::Seconds, precedent::Precedent, run::Run};
use crate::model::WorkflowId;

const RUNS_A_WORKFLOW: usize = 16;
/// Past either, the workflow that has not run for longest is forgotten.
pub const MAX_WORKFLOWS: usize = 1000;
pub const MAX_JOBS: usize = 50_000;

#[derive(Default)]
pub struct Library {
    shelves: BTreeMap<WorkflowId, Shelf>,
    jobs: usize,
    editions: u64,
}

#[derive(Default)]
struct Shelf {
    /// The newest first.
    precedents: Vec<Precedent>,
    /// Changes with `precedents`.
    edition: u64,
    /// Whether GitHub's history of it has been read.
    is_studied: bool,
    used: Seconds,
}

impl Library {
    pub fn is_studied(&self, workflow: &WorkflowId) -> bool {
        self.shelves.get(workflow).is_some_and(|shelf| shelf.is_studied)
    }

    pub fn note_studied(&mut self, workflow: &WorkflowId, time: Seconds) {
        self.shelf(workflow, time).is_studied = true;
        self.trim();
    }

    /// Those of the run's workflow but for itself, the newest first, and their edition.
    pub fn precedents(&self, run: &Run) -> Option<(u64, impl Iterator<Item = &Precedent> + use<'_>)> {
        let (shelf, own) = (self.shelves.get(&run.origin.as_ref()?.workflow)?, (run.id, run.attempt));
        Some((shelf.edition, shelf.precedents.iter().filter(move |it| (it.run, it.attempt) != own)))
    }

    /// GitHub tells of no run's end. So a run is filed whenever it is at rest, and taken back if it goes on.
    pub fn file(&mut self, run: &Run, time: Seconds) {
        let Some(origin) = &run.origin else { return };
        self.editions += 1;
        let (edition, shelf) = (self.editions, self.shelf(&origin.workflow, time));
        let own = shelf.precedents.iter().position(|it| (it.run, it.attempt) == (run.id, run.attempt));
        let new = Precedent::of(run);
        if own.is_some() || new.is_some() {
            let before = shelf.jobs();
            own.inspect(|at| drop(shelf.precedents.remove(*at)));
            shelf.precedents.extend(new);
            shelf.precedents.sort_by_key(|it| Reverse((it.run, it.attempt)));
            shelf.make_room();
            shelf.edition = edition;
            let after = shelf.jobs();
            self.jobs = self.jobs + after - before;
        }
        self.trim();
    }

    /// Workflows and jobs, counted afresh.
    #[cfg(test)]
    pub fn size(&self) -> (usize, usize) {
        (self.shelves.len(), self.shelves.values().map(Shelf::jobs).sum())
    }

    fn shelf(&mut self, workflow: &WorkflowId, time: Seconds) -> &mut Shelf {
        let shelf = self.shelves.entry(workflow.clone()).or_default();
        shelf.used = time;
        shelf
    }

    /// Each workflow that was studied keeps a mark of it while it can, or it would be read again at once.
    fn trim(&mut self) {
        while self.jobs > MAX_JOBS {
            let filled = self.shelves.values_mut().filter(|shelf| !shelf.precedents.is_empty());
            let Some(shelf) = filled.min_by_key(|shelf| shelf.used) else { break };
            self.jobs -= shelf.jobs();
            (shelf.precedents, shelf.edition) = (Vec::new(), 0);
        }
        if self.shelves.len() > MAX_WORKFLOWS {
            let stalest = self.shelves.iter().min_by_key(|(_, shelf)| shelf.used).map(|(id, _)| id.clone());
            self.jobs -= stalest.and_then(|id| self.shelves.remove(&id)).map_or(0, |shelf| shelf.jobs());
        }
    }
}

impl Shelf {
    fn jobs(&self) -> usize {
        self.precedents.iter().map(Precedent::jobs).sum()
    }

    /// A spate of cancelled runs must not push out those that went all the way.
    fn make_room(&mut self) {
        if self.precedents.len() > RUNS_A_WORKFLOW {
            let cut_short = self.precedents.iter().rposition(|it| it.is_cut_short);
            self.precedents.remove(cut_short.unwrap_or(RUNS_A_WORKFLOW));
        }
    }
}
