//! Each workflow's recent runs, within a fixed size.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{clock::Seconds, precedent::Precedent, run::Run};
use crate::model::WorkflowId;

const RUNS_A_WORKFLOW: usize = 16;
/// Past either, the workflow that has not run for longest is forgotten.
pub const MAX_WORKFLOWS: usize = 1000;
pub const MAX_JOBS_KEPT: usize = 50_000;

#[derive(Default)]
pub struct Library {
    workflows: BTreeMap<WorkflowId, Workflow>,
    jobs: usize,
    changes: u64,
}

#[derive(Default)]
struct Workflow {
    /// The newest first.
    precedents: Vec<Precedent>,
    /// Changes with `precedents`.
    version: u64,
    /// Whether GitHub's history of it has been read.
    is_studied: bool,
    used: Seconds,
}

impl Library {
    pub fn is_studied(&self, workflow: &WorkflowId) -> bool {
        self.workflows.get(workflow).is_some_and(|known| known.is_studied)
    }

    pub fn note_studied(&mut self, workflow: &WorkflowId, time: Seconds) {
        self.touch(workflow, time).is_studied = true;
        self.trim();
    }

    /// Those of the run's workflow but for itself, the newest first, and their version.
    pub fn precedents(&self, run: &Run) -> Option<(u64, impl Iterator<Item = &Precedent> + Clone + use<'_>)> {
        let (known, own) = (self.workflows.get(&run.origin.as_ref()?.workflow)?, (run.id, run.attempt));
        Some((known.version, known.precedents.iter().filter(move |it| (it.run, it.attempt) != own)))
    }

    /// GitHub tells of no run's end. So a run is filed whenever it is at rest, and taken back if it goes on.
    pub fn file(&mut self, run: &Run, time: Seconds) {
        let Some(origin) = &run.origin else { return };
        self.changes += 1;
        let (version, known) = (self.changes, self.touch(&origin.workflow, time));
        let own = known.precedents.iter().position(|it| (it.run, it.attempt) == (run.id, run.attempt));
        let new = Precedent::of(run);
        if own.is_some() || new.is_some() {
            let before = known.jobs();
            own.inspect(|at| drop(known.precedents.remove(*at)));
            known.precedents.extend(new);
            known.precedents.sort_by_key(|it| Reverse((it.run, it.attempt)));
            known.make_room();
            known.version = version;
            let after = known.jobs();
            self.jobs = self.jobs + after - before;
        }
        self.trim();
    }

    /// Workflows and jobs, counted afresh.
    #[cfg(test)]
    pub fn size(&self) -> (usize, usize) {
        (self.workflows.len(), self.workflows.values().map(Workflow::jobs).sum())
    }

    fn touch(&mut self, workflow: &WorkflowId, time: Seconds) -> &mut Workflow {
        let known = self.workflows.entry(workflow.clone()).or_default();
        known.used = time;
        known
    }

    /// Each workflow that was studied keeps a mark of it while it can, or it would be read again at once.
    fn trim(&mut self) {
        while self.jobs > MAX_JOBS_KEPT {
            let filled = self.workflows.values_mut().filter(|known| !known.precedents.is_empty());
            let Some(known) = filled.min_by_key(|known| known.used) else { break };
            self.jobs -= known.jobs();
            (known.precedents, known.version) = (Vec::new(), 0);
        }
        if self.workflows.len() > MAX_WORKFLOWS {
            let stalest = self.workflows.iter().min_by_key(|(_, known)| known.used).map(|(id, _)| id.clone());
            self.jobs -= stalest.and_then(|id| self.workflows.remove(&id)).map_or(0, |known| known.jobs());
        }
    }
}

impl Workflow {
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
