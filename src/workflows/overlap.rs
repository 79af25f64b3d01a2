//! Finds the jobs that can take a runner of another shape, which was launched for another job.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Demand;
use crate::model::{Finding, Fit, Label, Labels, ShapeName};

/// For one job. The rest are counted, or the report would grow with jobs times shapes.
const SHAPES_NAMED: usize = 10;

/// Jobs that are served, by their labels.
pub type Served<'a> = BTreeMap<Labels, (Fit, Vec<&'a Demand>)>;

/// The runners that are launched for one set of labels.
struct Supply<'a> {
    fit: &'a Fit,
    /// The workflows whose runs they are for. An absent one stands for all.
    workflows: BTreeSet<Option<&'a str>>,
}

pub fn overlaps(served: &Served) -> Vec<Finding> {
    let supplies = Vec::from_iter(served.values().map(|(fit, jobs)| Supply {
        fit,
        workflows: jobs.iter().map(|job| job.started_by.as_deref()).collect(),
    }));
    let mut carriers: HashMap<&Label, Vec<&Supply>> = HashMap::new();
    for supply in &supplies {
        supply.fit.labels.iter().for_each(|label| carriers.entry(label).or_default().push(supply));
    }

    let mut findings = Vec::new();
    for (labels, (own, takers)) in served {
        let rarest = labels.iter().filter_map(|label| carriers.get(label)).min_by_key(|all| all.len());
        let is_tempting =
            |supply: &&Supply| supply.fit.shape.name != own.shape.name && supply.fit.labels.serve(labels);
        let tempting = Vec::from_iter(rarest.into_iter().flatten().copied().filter(is_tempting));
        let mut by_workflow = BTreeMap::new();
        for taker in takers {
            let workflow = taker.started_by.as_deref().filter(|_| taker.is_tied_to_run());
            for shape in &*by_workflow.entry(workflow).or_insert_with(|| within_reach(&tempting, workflow)) {
                let detail = format!("these jobs can take a runner of {shape}, launched for another job");
                let fix = "have them ask for a label that those runners lack, such as a choice of their own";
                findings.push(Finding::warning(taker.written(), detail, fix).at(&taker.place));
            }
        }
    }
    findings
}

/// Names the shapes of `supplies`. A job that its labels keep to a run of one `workflow` meets only those of that.
fn within_reach(supplies: &[&Supply], workflow: Option<&str>) -> Vec<String> {
    let can_meet = |supply: &&&Supply| {
        workflow.is_none() || [None, workflow].iter().any(|one| supply.workflows.contains(one))
    };
    let shapes: BTreeSet<&ShapeName> =
        supplies.iter().filter(can_meet).map(|it| &it.fit.shape.name).collect();
    let named = if shapes.len() > SHAPES_NAMED + 1 { SHAPES_NAMED } else { shapes.len() };
    let rest = (shapes.len() > named).then(|| format!("{} more shapes", shapes.len() - named));
    shapes.iter().take(named).map(ToString::to_string).chain(rest).collect()
}
