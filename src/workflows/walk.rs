//! Follows each workflow through its events, inputs, matrices and calls, down to its jobs' labels.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;

use super::{
    Asked, DIRECTORY, Demand, Survey, docker,
    expression::{Scope, product, text, weight},
    file::{CALL, Inputs, Job, Workflow},
    matrix,
};
use crate::model::Finding;

/// For one job: the ways to set its inputs, and the sets of labels of one leg.
const MAX_WAYS: usize = 256;
/// As GitHub has it.
const MAX_NESTING: usize = 10;
/// Legs and terms of expressions, in all. A large value counts as several.
const MAX_STEPS: usize = 1_000_000;
const MAX_DEMANDS: usize = 10_000;

pub fn all(workflows: &BTreeMap<PathBuf, Workflow>) -> Result<Survey> {
    let fuel = &Cell::new(MAX_STEPS);
    let mut walk = Walk { workflows, survey: Survey::default(), called: BTreeSet::new(), fuel };
    // Calls come last: a workflow that is called here has the inputs that its callers give it.
    for wants_calls in [false, true] {
        for (path, workflow) in workflows {
            let mut events = workflow.events();
            events.extend(events.is_empty().then_some("push"));
            events.retain(|event| (*event == CALL) == wants_calls);
            walk.start(path, workflow, &events);
        }
    }
    ensure!(
        !walk.is_spent(),
        "the workflows are past the limit of {MAX_DEMANDS} label sets or {MAX_STEPS} steps"
    );
    // What a job usually asks for is not news when other inputs or events lead to it too.
    let usual = walk.survey.demands.iter().filter(|demand| !demand.is_occasional);
    let repeats = Vec::from_iter(usual.map(|demand| Demand { is_occasional: true, ..demand.clone() }));
    repeats.iter().for_each(|demand| _ = walk.survey.demands.remove(demand));
    Ok(walk.survey)
}

struct Walk<'a> {
    workflows: &'a BTreeMap<PathBuf, Workflow>,
    survey: Survey,
    called: BTreeSet<&'a Path>,
    fuel: &'a Cell<usize>,
}

/// How a workflow comes to run.
#[derive(Clone)]
struct Occasion {
    inputs: Inputs,
    started_by: Option<String>,
    is_occasional: bool,
    depth: usize,
}

impl<'a> Walk<'a> {
    fn is_spent(&self) -> bool {
        self.fuel.get() == 0 || self.survey.demands.len() > MAX_DEMANDS
    }

    fn start(&mut self, path: &Path, workflow: &Workflow, events: &[&str]) {
        let mut events = Vec::from_iter(events.iter().map(|event| (*event, workflow.inputs(event))));
        // Those without inputs are all alike.
        events.dedup_by(|(_, one), (_, other)| one.is_empty() && other.is_empty());
        let has_inputs = events.iter().any(|(_, inputs)| !inputs.is_empty());
        for (event, inputs) in events {
            if event != CALL || !self.called.contains(path) {
                let started_by = (event != CALL).then(|| path.display().to_string());
                // A job that needs an input often has an `if` for the events that have none.
                let is_occasional = has_inputs && inputs.is_empty();
                self.workflow(path, workflow, &Occasion { inputs, started_by, is_occasional, depth: 1 });
            }
        }
    }

    fn workflow(&mut self, path: &Path, workflow: &Workflow, occasion: &Occasion) {
        for (id, job) in &workflow.jobs {
            let location =
                job.runs_on.as_ref().map(|at| at.referenced).or(job.uses.as_ref().map(|at| at.referenced));
            let line = location.map(|at| format!(":{}", at.line())).unwrap_or_default();
            let place = format!("{}{line} ({id})", path.display());
            if let Err(error) = self.job(path, &place, job, occasion) {
                self.survey
                    .findings
                    .push(Finding::failed("a job cannot be read", error, "mend the job").at(place));
            }
        }
    }

    fn job(&mut self, path: &Path, place: &str, job: &Job, occasion: &Occasion) -> Result<()> {
        if self.is_spent() {
            return Ok(());
        }
        let declared =
            occasion.inputs.iter().flat_map(|(name, values)| values.iter().map(|it| name.len() + weight(it)));
        let copied = declared.sum::<usize>() + weight(&job.with);
        // The ways below leave out an input that only names an image.
        let usual = occasion.inputs.iter().filter_map(|(name, values)| Some((name, values.first()?.clone())));
        let usual = &Value::from_iter(usual);
        for (index, inputs) in ways_to_set(&occasion.inputs, job)?.iter().enumerate() {
            let occasion =
                Occasion { is_occasional: occasion.is_occasional || index > 0, ..occasion.clone() };
            let scope = Scope { inputs, matrix: &Value::Null, fuel: self.fuel };
            scope.spend(copied);
            let matrix = if job.strategy.is_string() { &job.strategy } else { &job.strategy["matrix"] };
            for matrix in &matrix::legs(matrix, scope)? {
                scope.spend(copied + place.len());
                match (&job.runs_on, &job.uses) {
                    _ if self.is_spent() => return Ok(()),
                    (Some(runs_on), _) => {
                        let needs_docker = docker::is_needed(job, Scope { inputs: usual, matrix, ..scope });
                        self.runs_on(
                            place,
                            &runs_on.value,
                            needs_docker,
                            Scope { matrix, ..scope },
                            &occasion,
                        )?
                    }
                    (_, Some(uses)) => match self.callee(path, &uses.value) {
                        Some(callee) => self.call(callee, &job.with, Scope { matrix, ..scope }, &occasion)?,
                        None => self.leave_out(place, &uses.value),
                    },
                    (None, None) => bail!("it has neither `runs-on` nor `uses`"),
                }
            }
        }
        Ok(())
    }

    fn callee(&self, caller: &Path, uses: &str) -> Option<(&'a PathBuf, &'a Workflow)> {
        let name = Path::new(uses.trim().strip_prefix("./")?).strip_prefix(DIRECTORY).ok()?;
        self.workflows.get_key_value(&caller.with_file_name(name))
    }

    fn leave_out(&mut self, place: &str, uses: &str) {
        let whose = uses.split("/.github/").next().filter(|whose| *whose != ".").unwrap_or("another file");
        let note = Finding::note(format!("calls to workflows of {whose}"), "they are not followed").at(place);
        self.survey.findings.push(note);
    }

    fn call(
        &mut self,
        (path, callee): (&'a PathBuf, &Workflow),
        with: &Value,
        scope: Scope,
        occasion: &Occasion,
    ) -> Result<()> {
        ensure!(
            occasion.depth < MAX_NESTING,
            "calls nest deeper than GitHub's limit of {MAX_NESTING} workflows"
        );
        let mut inputs = callee.inputs(CALL);
        inputs.values_mut().for_each(|values| values.truncate(1));
        let given = with.as_object().into_iter().flatten();
        inputs.extend(given.map(|(name, value)| (name.to_lowercase(), scope.expand(value))));
        self.called.insert(path);
        self.workflow(path, callee, &Occasion { inputs, depth: occasion.depth + 1, ..occasion.clone() });
        Ok(())
    }

    fn runs_on(
        &mut self,
        place: &str,
        runs_on: &Value,
        needs_docker: bool,
        scope: Scope,
        occasion: &Occasion,
    ) -> Result<()> {
        for runs_on in scope.expand(runs_on) {
            let (labels, group) = match &runs_on {
                Value::Object(_) => (&runs_on["labels"], &runs_on["group"]),
                labels => (labels, &Value::Null),
            };
            let group = scope.expand(group).first().map(text).filter(|name| !name.is_empty());
            let written = labels.as_array().map_or(std::slice::from_ref(labels), Vec::as_slice);
            let values: Vec<_> = written.iter().map(|label| scope.expand(label)).collect();
            let is_guess = values.iter().filter(|values| values.len() > 1).count() > 1;
            let ways = scope
                .ways(values, MAX_WAYS)
                .with_context(|| format!("it has more than the limit of {MAX_WAYS} sets of labels"))?;
            self.survey.demands.extend(ways.iter().map(|way| Demand {
                place: place.into(),
                labels: asked(way),
                group: group.clone(),
                started_by: occasion.started_by.clone(),
                is_occasional: occasion.is_occasional || is_guess,
                needs_docker,
            }));
        }
        Ok(())
    }
}

/// Each way to set the inputs that `job` names, the defaults first.
fn ways_to_set(inputs: &Inputs, job: &Job) -> Result<Vec<Value>> {
    let runs_on = job.runs_on.as_ref().map(|runs_on| &runs_on.value);
    let written = serde_json::json!([runs_on, job.strategy, job.with]).to_string().to_lowercase();
    let named = inputs.iter().filter(|(name, _)| written.contains(*name));
    let mut lists: Vec<Vec<_>> = named
        .map(|(name, values)| values.iter().map(|value| (name.clone(), value.clone())).collect())
        .collect();
    if let Some(ways) = product(lists.clone(), MAX_WAYS) {
        return Ok(ways.into_iter().map(Value::from_iter).collect());
    }
    // There are too many, so each input varies on its own.
    let defaults: Vec<_> = lists.iter_mut().map(|list| list.remove(0)).collect();
    let changes = [None].into_iter().chain(lists.into_iter().flatten().map(Some));
    let ways: Vec<Value> =
        changes.take(MAX_WAYS + 1).map(|change| defaults.iter().cloned().chain(change).collect()).collect();
    ensure!(ways.len() <= MAX_WAYS, "its inputs have more than the limit of {MAX_WAYS} options");
    Ok(ways)
}

/// An expression in a list of labels may give a list itself.
fn asked(values: &[Value]) -> BTreeSet<Asked> {
    let flat =
        values.iter().flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    flat.map(|label| Asked(text(label).trim().to_lowercase())).filter(|label| !label.0.is_empty()).collect()
}
