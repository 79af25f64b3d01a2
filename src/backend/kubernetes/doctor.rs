//! Asks the API server what we may do, and has it admit each Job in a dry run.

use anyhow::{Result, anyhow};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::{Kubernetes, plumbing, tasks};
use crate::{
    backend::{
        Rehearsal, TaskOrder, Unsupported, batch,
        doctor::{Examination, judge},
        yaml,
    },
    config::{Config, Standby},
    model::{Delivery, Finding},
    secrets::Secrets,
};

/// An API group, a resource, and verbs.
type Rule = (&'static str, &'static str, &'static [&'static str]);

const ROLE: [Rule; 4] = [
    ("batch", "jobs", &["create", "patch", "delete", "list", "watch"]),
    ("", "secrets", &["create", "delete"]),
    ("", "pods", &["patch", "deletecollection", "list", "watch"]),
    ("", "events", &["list", "watch"]),
];
const STANDBY_ROLE: [Rule; 1] = [("coordination.k8s.io", "leases", &["create", "get", "update", "delete"])];
const TASKS_ROLE: [Rule; 4] = [
    ("", "pods/log", &["get"]),
    ("batch", "cronjobs", &["create", "update", "patch", "delete", "list"]),
    ("batch", "cronjobs/status", &["patch"]),
    ("", "services", &["create", "delete"]),
];

fn unreachable(error: anyhow::Error) -> Finding {
    Finding::failed(
        "the connection",
        error,
        "check `kubeconfig` and `context` in [kubernetes], or KUBECONFIG",
    )
}

pub async fn examine(config: &Config, secrets: &Secrets, rehearsals: &[&Rehearsal]) -> Examination {
    let client = super::client(config, secrets).await.map_err(unreachable)?;
    let backend = Kubernetes::new(&client, config);

    let mut findings = vec![Finding::passed("the connection")];
    let standby = STANDBY_ROLE.iter().filter(|_| config.standby == Some(Standby::Kubernetes));
    findings.extend(review_all(&backend, ROLE.iter().chain(standby).collect()).await.map_err(unreachable)?);
    let outcomes = batch(rehearsals.iter().map(|rehearsal| rehearse(&backend, rehearsal)).collect());
    for (rehearsal, outcome) in rehearsals.iter().zip(outcomes.collect::<Vec<_>>().await) {
        findings.push(rehearsal.judge(outcome));
        if rehearsal
            .order
            .workload
            .containers()
            .any(|container| Unsupported::outside_kubernetes(container).is_err())
        {
            let note = Finding::note(
                "Secrets and ConfigMaps",
                "not checked: the dispatcher has no right to read them",
            );
            findings.push(note.at(rehearsal.shape()));
        }
    }
    Ok(findings)
}

pub async fn examine_tasks(backend: &Kubernetes, orders: &[(TaskOrder, Vec<Delivery>)]) -> Vec<Finding> {
    let mut findings = match review_all(backend, TASKS_ROLE.iter().collect()).await {
        Ok(findings) => findings,
        Err(error) => return vec![unreachable(error)],
    };
    let rehearsals = orders.iter().map(async |(order, secrets)| {
        let api = if order.is_schedule() { &backend.cron_jobs } else { &backend.jobs };
        let objects = tasks::Objects::new(order, &backend.identity(&order.name), secrets);
        judge(&order.task.name, async { api.dry_run(&objects?.head).await }.await)
    });
    findings.extend(batch(rehearsals.collect()).collect::<Vec<_>>().await);
    findings
}

async fn review_all(backend: &Kubernetes, rules: Vec<&Rule>) -> Result<Vec<Finding>> {
    batch(rules.into_iter().map(|rule| review(backend, rule)).collect()).try_collect().await
}

async fn review(backend: &Kubernetes, (group, resource, verbs): &Rule) -> Result<Finding> {
    let (namespace, mut denied) = (&backend.namespace, Vec::new());
    let (whole, part) = resource.split_once('/').unwrap_or((resource, ""));
    for verb in *verbs {
        let attributes = json!({ "namespace": namespace, "group": group, "resource": whole, "subresource": part, "verb": verb });
        let answer: Option<Value> =
            backend.reviews.create(&json!({ "spec": { "resourceAttributes": attributes } })).await?;
        denied.extend(answer.is_none_or(|answer| answer["status"]["allowed"] != true).then_some(*verb));
    }
    let outcome = if denied.is_empty() { Ok(()) } else { Err(anyhow!("it may not {}", denied.join(", "))) };
    let fix = format!("bind the Roles of deploy/kubernetes to this account, in the namespace {namespace}");
    Ok(Finding::of(format!("{resource}: {}", verbs.join(", ")), outcome, fix))
}

/// The runner's Secret is never sent.
async fn rehearse(
    backend: &Kubernetes,
    Rehearsal { order, metadata, secrets, .. }: &Rehearsal,
) -> Result<()> {
    let identity = backend.identity(order.runner.as_str());
    let document = yaml::parse(&order.jobspec)?;
    let (job, _) = plumbing::install(document, &identity, &order.workload, metadata.to_map(), secrets)?;
    backend.jobs.dry_run(&job).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rules_are_those_of_the_roles_that_we_ship() {
        for (file, rules) in
            [("role", &ROLE[..]), ("standby-role", &STANDBY_ROLE), ("tasks-role", &TASKS_ROLE)]
        {
            let text = std::fs::read_to_string(format!("deploy/kubernetes/{file}.yaml")).unwrap();
            let rules = rules.iter().map(|(group, resource, verbs)| json!({ "apiGroups": [group], "resources": [resource], "verbs": verbs }));
            assert_eq!(yaml::parse(&text).unwrap()["rules"], Value::from_iter(rules));
        }
    }
}
