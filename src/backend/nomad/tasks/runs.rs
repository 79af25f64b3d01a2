//! A job and its allocations, read as a task's run.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::super::{
    Nomad, listings,
    plumbing::RESCHEDULES_KEY,
    status::{Allocation, Evaluation, Job, Variable},
};
use crate::{
    backend::TaskOrder,
    model::{Ending, Phase, RunState, TaskRun},
};

/// Longer than a start takes from writing the variable to registering the job.
const LONGEST_START: SignedDuration = SignedDuration::from_secs(120);

fn time(nanoseconds: i64) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default()
}

/// When each variable was made, and each job, by the names that begin with `prefix`.
pub async fn inventory(
    nomad: &Nomad,
    prefix: &str,
) -> Result<(BTreeMap<String, Timestamp>, BTreeMap<String, Job>)> {
    // In the order in which a start creates them.
    let variables = listings::variables(&nomad.client, prefix).await?;
    let jobs = listings::jobs(&nomad.client, prefix).await?.items;
    let made = |variable: &Variable| Some((variable.job()?.to_owned(), time(variable.create_time)));
    Ok((
        variables.iter().filter_map(made).collect(),
        jobs.into_iter().map(|job| (job.id.clone(), job)).collect(),
    ))
}

pub async fn list(nomad: &Nomad, prefix: &str) -> Result<Vec<TaskRun>> {
    let (variables, jobs) = inventory(nomad, prefix).await?;
    let mut allocations = BTreeMap::<String, Vec<Allocation>>::new();
    if !jobs.is_empty() {
        for allocation in listings::allocations(&nomad.client, prefix).await? {
            allocations.entry(allocation.job_id.clone()).or_default().push(allocation);
        }
    }

    let mut runs = Vec::new();
    for (name, job) in &jobs {
        let Some(id) = nomad.owner.claim_run(name) else { continue };
        let mut own = allocations.remove(name).unwrap_or_default();
        // Allocations outlive a job that was purged, and its name may be in use again.
        own.retain(|allocation| allocation.create_index > job.create_index);
        runs.push(TaskRun { id, created: time(job.submit_time), state: state(nomad, job, &own).await? });
    }
    for (name, created) in variables.into_iter().filter(|(name, _)| !jobs.contains_key(name)) {
        let state = match Timestamp::now().duration_since(created) < LONGEST_START {
            true => RunState::Waiting { reason: Some("it is being started".into()) },
            false => RunState::Ended(Ending::without_code(created, "it has no job")),
        };
        runs.extend(nomad.owner.claim_run(&name).map(|id| TaskRun { id, created, state }));
    }
    Ok(runs)
}

pub async fn state(nomad: &Nomad, job: &Job, allocations: &[Allocation]) -> Result<RunState> {
    let state = judge(job, allocations);
    if state != (RunState::Waiting { reason: None }) {
        return Ok(state);
    }
    let path = format!("job/{}/evaluations", job.id);
    let evaluations = nomad.client.list::<Evaluation>(&path, &[]).await?.items;
    let mut blocked = evaluations.iter().filter(|evaluation| evaluation.status == "blocked");
    Ok(RunState::Waiting { reason: blocked.find_map(Evaluation::obstacle) })
}

/// A wait for a place has no reason here, as only an evaluation knows it.
fn judge(job: &Job, allocations: &[Allocation]) -> RunState {
    let mut in_order: Vec<&Allocation> = allocations.iter().collect();
    in_order.sort_by_key(|allocation| allocation.create_index);
    let last_attempts: BTreeMap<u32, &Allocation> =
        in_order.iter().map(|allocation| (allocation.index(), *allocation)).collect();

    let phases: Vec<Phase> = in_order.iter().map(|allocation| allocation.phase()).collect();
    let wait = phases.iter().find_map(|phase| match phase {
        Phase::Starting { detail } => Some(detail.as_deref().unwrap_or("it is starting")),
        Phase::Unreachable => Some("Nomad has lost touch with its node, where it may still be running"),
        _ => None,
    });
    if phases.contains(&Phase::Running) {
        return RunState::Running;
    } else if let Some(reason) = wait {
        return RunState::Waiting { reason: Some(reason.into()) };
    }

    // Between an attempt's failure and the evaluation that replaces it, a job can read as dead.
    let is_retried = |allocation: &&&Allocation| allocation.has_retries(job.number(RESCHEDULES_KEY));
    if !job.stop {
        if let Some(failed) = last_attempts.values().find(is_retried).filter(|_| job.status == "dead") {
            return RunState::Waiting { reason: Some(format!("{}; it will be retried", failed.outcome().0)) };
        } else if job.status != "dead" {
            return RunState::Waiting { reason: None };
        }
    }

    let ended =
        time(allocations.iter().map(|allocation| allocation.modify_time).fold(job.submit_time, i64::max));
    let outcomes: Vec<_> =
        last_attempts.iter().map(|(index, allocation)| (*index, allocation.outcome())).collect();
    let completions = job.number(TaskOrder::COMPLETIONS_KEY).max(1);
    let is_whole = outcomes.len() >= completions;
    let failure = outcomes.iter().find(|(_, (_, code))| *code != Some(0));
    RunState::Ended(match failure.or(outcomes.first().filter(|_| is_whole)) {
        Some((index, (reason, exit_code))) => {
            Ending { ended, exit_code: *exit_code, reason: reason.clone() }.of_completion(*index, completions)
        }
        None if job.stop => Ending::without_code(ended, "it was stopped"),
        None => Ending::without_code(ended, "Nomad no longer has its allocations"),
    })
}
