//! Holds what workflows ask for against a config's pools.

use std::collections::BTreeMap;

use super::{Demand, Survey};
use crate::{
    config::Config,
    model::{Finding, Fit, Labels, Misfit, NoFit, Pools, Verdict},
};

/// Jobs that are served, by their labels.
type Served<'a> = BTreeMap<Labels, (Fit, Vec<&'a Demand>)>;

/// From the mildest finding to the gravest.
pub fn lint(survey: &Survey, config: &Config) -> Vec<Finding> {
    let (mut findings, mut served) = (survey.findings.clone(), Served::new());
    for demand in &survey.demands {
        let unresolved = demand
            .unresolved()
            .map(|label| Finding::note(format!("`{label}`"), "only a run can resolve this label"));
        let mut found: Vec<_> = unresolved.collect();
        let labels = demand.known_labels();
        match config.pools.fit(&labels) {
            _ if !found.is_empty() && may_fit(&config.pools, &labels) => {}
            Err(_) if demand.looks_hosted() => found.push(Finding::passed("left to GitHub's own runners")),
            _ if let Some(finding) = other_group(demand, config) => found.push(finding),
            Ok(fit) => {
                found.push(Finding::passed(format!("served by pool `{}`", fit.shape.name.pool)));
                served.entry(labels).or_insert((fit, Vec::new())).1.push(demand);
            }
            Err(no_fit) => found.push(unserved(demand, &no_fit)),
        }
        findings.extend(found.into_iter().map(|finding| finding.at(&demand.place)));
    }
    findings.extend(overlaps(&served));
    let mut findings = Finding::merge(findings);
    findings.sort();
    findings
}

/// Whether a pool would fit, if the labels that are unresolved turned out right.
fn may_fit(pools: &Pools, known: &Labels) -> bool {
    let is_mendable = |misfit: &Misfit| matches!(misfit, Misfit::NotAsked(_) | Misfit::NoLabels);
    pools.iter().any(|pool| pool.fit(known).err().unwrap_or_default().iter().all(is_mendable))
}

fn other_group(demand: &Demand, config: &Config) -> Option<Finding> {
    let ours = config.github.runner_group.as_deref().unwrap_or("Default");
    let group = demand.group.as_ref().filter(|group| group.to_lowercase() != ours.to_lowercase())?;
    let subject = format!("the runner group `{group}`");
    Some(match group.contains("${{") {
        true => Finding::note(subject, "only a run can resolve this group"),
        false => Finding::warning(
            subject,
            format!("this dispatcher's runners are in `{ours}`"),
            "if these jobs are meant for it, change `runner_group` or the jobs' `group`",
        ),
    })
}

fn unserved(demand: &Demand, no_fit: &NoFit) -> Finding {
    if demand.is_occasional {
        return Finding::note("with other inputs or conditions", no_fit);
    }
    if demand.needs_another_system() {
        return Finding::warning(
            demand.written(),
            "no pool serves it, and the dispatcher starts Linux runners",
            "leave it to other runners, or change its `runs-on`",
        );
    }
    let fix = match &no_fit.misfit {
        Misfit::NotOffered(_) if demand.is_tied_to_run() => {
            "add the label to a pool, with a `*` for a part that changes with each run"
        }
        Misfit::NotOffered(_) => {
            "add the label to a pool's `labels` or `choices`, or take it out of `runs-on`"
        }
        Misfit::NotAsked(_) => "add the label to `runs-on`, or move it from `require` to `labels`",
        _ => "change the job's `runs-on`",
    };
    let may_be_anothers =
        no_fit.is_foreign && !demand.labels.iter().any(|label| label.0.contains("self-hosted"));
    match may_be_anothers {
        true => Finding::warning(
            demand.written(),
            "no pool has any of these labels",
            "unless other runners serve them, add a pool",
        ),
        false => Finding { verdict: Verdict::Failed, ..Finding::warning(demand.written(), no_fit, fix) },
    }
}

/// Jobs that can take a runner of another shape, which was launched for another job.
fn overlaps(served: &Served) -> Vec<Finding> {
    let can_meet = |taker: &Demand, other: &Demand| {
        let runs = taker.started_by.as_ref().zip(other.started_by.as_ref());
        !taker.is_tied_to_run() || runs.is_none_or(|(one, other)| one == other)
    };
    let mut findings = Vec::new();
    for (labels, (own, takers)) in served {
        let tempting =
            served.values().filter(|(fit, _)| fit.shape.name != own.shape.name && fit.labels.serve(labels));
        for (fit, others) in tempting {
            for taker in takers.iter().filter(|taker| others.iter().any(|other| can_meet(taker, other))) {
                let detail =
                    format!("these jobs can take a runner of {}, launched for another job", fit.shape.name);
                let fix = "have them ask for a label that those runners lack, such as a choice of their own";
                findings.push(Finding::warning(taker.written(), detail, fix).at(&taker.place));
            }
        }
    }
    findings
}
