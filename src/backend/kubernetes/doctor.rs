//! Asks the API server what we may do, and has it admit each Job in a dry run.

use anyhow::{Result, anyhow};
use serde_json::{Value, json};

use super::{Kubernetes, api::Api, plumbing};
use crate::{
    backend::{Rehearsal, Unsupported, doctor::Examination, yaml},
    config::{Config, Standby},
    model::Finding,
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

pub async fn examine(config: &Config, secrets: &Secrets, rehearsals: &[&Rehearsal]) -> Examination {
    let unreachable = |error| {
        Finding::failed(
            "the connection",
            error,
            "check `kubeconfig` and `context` in [kubernetes], or KUBECONFIG",
        )
    };
    let client = super::client(config, secrets).await.map_err(unreachable)?;
    let backend = Kubernetes::new(&client, config);
    let reviews = Api::cluster_wide(&client, "apis/authorization.k8s.io/v1", "selfsubjectaccessreviews");

    let mut findings = vec![Finding::passed("the connection")];
    let standby = STANDBY_ROLE.iter().filter(|_| config.standby == Some(Standby::Kubernetes));
    for rule @ (_, resource, verbs) in ROLE.iter().chain(standby) {
        let denied = denied(&reviews, &backend.namespace, rule).await.map_err(unreachable)?;
        let outcome =
            if denied.is_empty() { Ok(()) } else { Err(anyhow!("it may not {}", denied.join(", "))) };
        let fix = format!(
            "bind the Roles of deploy/kubernetes to this account, in the namespace {}",
            backend.namespace
        );
        findings.push(Finding::of(format!("{resource}: {}", verbs.join(", ")), outcome, fix));
    }
    for rehearsal in rehearsals {
        findings.push(rehearsal.judge(rehearse(&backend, rehearsal).await));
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

async fn denied(
    reviews: &Api,
    namespace: &str,
    (group, resource, verbs): &Rule,
) -> Result<Vec<&'static str>> {
    let mut denied = Vec::new();
    for verb in *verbs {
        let attributes =
            json!({ "namespace": namespace, "group": group, "resource": resource, "verb": verb });
        let answer: Option<Value> =
            reviews.create(&json!({ "spec": { "resourceAttributes": attributes } })).await?;
        denied.extend(answer.is_none_or(|answer| answer["status"]["allowed"] != true).then_some(verb));
    }
    Ok(denied)
}

/// The runner's Secret is never sent.
async fn rehearse(
    backend: &Kubernetes,
    Rehearsal { order, metadata, secrets, .. }: &Rehearsal,
) -> Result<()> {
    let identity =
        plumbing::Identity { owner: &backend.owner, namespace: &backend.namespace, runner: &order.runner };
    let document = yaml::parse(&order.jobspec)?;
    let (job, _) = plumbing::install(document, &identity, &order.workload, metadata.to_map(), secrets)?;
    backend.jobs.dry_run(&job).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rules_are_those_of_the_roles_that_we_ship() {
        for (file, rules) in [("role", &ROLE[..]), ("standby-role", &STANDBY_ROLE)] {
            let text = std::fs::read_to_string(format!("deploy/kubernetes/{file}.yaml")).unwrap();
            let rules = rules.iter().map(|(group, resource, verbs)| json!({ "apiGroups": [group], "resources": [resource], "verbs": verbs }));
            assert_eq!(yaml::parse(&text).unwrap()["rules"], Value::from_iter(rules));
        }
    }
}
