//! Holds what workflows ask for against a config's pools.

use std::collections::HashMap;

use super::{
    Demand, Survey, docker, mend_labels,
    overlap::{Served, overlaps},
};
use crate::{
    config::Config,
    model::{Finding, Labels, Misfit, NoFit, Pools, Verdict},
};

/// From the mildest finding to the gravest.
pub fn lint(survey: &Survey, config: &Config) -> Vec<Finding> {
    let (mut findings, mut served) = (survey.findings.clone(), Served::new());
    // Many jobs ask for the same, and each answer takes a look at every pool.
    let (mut fits, mut chances) = (HashMap::new(), HashMap::new());
    for demand in &survey.demands {
        let unresolved = demand
            .unresolved()
            .map(|label| Finding::note(format!("`{label}`"), "only a run can resolve this label"));
        let mut found: Vec<_> = unresolved.collect();
        let labels = demand.known_labels();
        let is_undecided = !found.is_empty()
            && *chances.entry(labels.clone()).or_insert_with(|| may_fit(&config.pools, &labels));
        match &*fits.entry(labels.clone()).or_insert_with(|| config.pools.fit(&labels)) {
            _ if is_undecided => {}
            Err(_) if demand.looks_hosted() => found.push(Finding::passed("left to GitHub's own runners")),
            _ if let Some(finding) = other_group(demand, config) => found.push(finding),
            Ok(fit) => {
                found.push(Finding::passed(format!("served by pool `{}`", fit.shape.name.pool)));
                found.extend(docker::lack(&fit.shape).filter(|_| demand.needs_docker));
                served.entry(labels).or_insert((fit.clone(), Vec::new())).1.push(demand);
            }
            Err(no_fit) => found.push(unserved(demand, no_fit)),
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
            "add the label to a pool, with a `*` for a part that changes with each run".into()
        }
        _ => mend_labels(no_fit),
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
