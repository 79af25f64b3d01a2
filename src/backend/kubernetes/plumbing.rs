//! What every Job needs, whoever wrote its jobspec: its name, our metadata and its secrets, and for a
//! runner no second run and no early end. A jobspec that says otherwise is refused, never overruled.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    delivery::{self, Secret},
    document::{Fields, Job, JobSpec, Meta, PodSpec, PodTemplate},
    objects::RUNNER_ANNOTATION,
};
use crate::model::{Container, Delivery, Metadata, Owner, Workload};

/// On each Job, pod and Secret of ours. Its value is the owner's hash.
pub const OWNER_LABEL: &str = "gha_dispatcher_owner";

const DAY: u64 = 24 * 3600;
/// GitHub lets a job wait for one day, and run for five.
const SHORTEST_DEADLINE: u64 = 6 * DAY;

const NO_EVICTION: [(&str, &str); 2] =
    [("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), ("karpenter.sh/do-not-disrupt", "true")];
/// By default a pod bears these for five minutes, and then is evicted with its job.
const SILENT_NODE_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

pub struct Identity<'a> {
    pub owner: &'a Owner,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// Completes a runner's `document`, and returns it with the Secret that it will read.
pub fn install(
    document: Value,
    identity: &Identity,
    workload: &Workload,
    metadata: BTreeMap<String, String>,
    secrets: &[Delivery],
) -> Result<(Value, Secret)> {
    let mut job = Job::read(document)?;
    run_once(&mut job.spec)?;
    let secret = complete(&mut job, identity, workload, &metadata, secrets)?;
    job.spec.rest.insert("suspend".into(), true.into());
    Ok((json!(job), secret))
}

/// What a runner's Job and a task's have in common.
pub fn complete(
    job: &mut Job,
    identity: &Identity,
    workload: &Workload,
    metadata: &BTreeMap<String, String>,
    secrets: &[Delivery],
) -> Result<Secret> {
    settle(&mut job.rest, "apiVersion", json!("batch/v1"), "a jobspec is a Job")?;
    settle(&mut job.rest, "kind", json!("Job"), "a jobspec is a Job")?;
    let names = &mut job.metadata.rest;
    settle(names, "namespace", json!(identity.namespace), "Jobs live in the namespace of the config")?;
    let name = names.insert("name".into(), json!(identity.name));
    ensure!(
        name.is_none_or(|name| name == identity.name) && !names.contains_key("generateName"),
        "the dispatcher names each Job; remove the name, or make it \"{{{{id}}}}\""
    );
    forbid(&job.spec.rest, "suspend", "the dispatcher holds a Job back until its Secret exists")?;
    forbid(&job.spec.rest, "manualSelector", "the dispatcher finds pods by the labels that Kubernetes adds")?;
    for meta in [&mut job.metadata, &mut job.spec.template.metadata] {
        mark(meta, identity.owner, metadata)?;
    }
    ward_off_evictions(&mut job.spec.template);

    let PodTemplate { metadata: pod_meta, spec: pod, .. } = &mut job.spec.template;
    pod.rest.entry("automountServiceAccountToken").or_insert(false.into());
    let runner = runner_container(pod)?;
    let secret = delivery::install(pod, &runner, identity, workload, secrets)?;
    pod_meta.annotations.insert(RUNNER_ANNOTATION.into(), runner.clone());
    pod_meta.annotations.entry("kubectl.kubernetes.io/default-container".into()).or_insert(runner);
    Ok(secret)
}

fn mark(meta: &mut Meta, owner: &Owner, metadata: &BTreeMap<String, String>) -> Result<()> {
    let mut keys = meta.labels.keys().chain(meta.annotations.keys());
    if let Some(ours) = keys.find(|key| key.starts_with(Metadata::KEY_PREFIX)) {
        bail!("remove `{ours}`: the dispatcher sets what begins with `{}`", Metadata::KEY_PREFIX);
    }
    meta.labels.insert(OWNER_LABEL.into(), owner.hash().into());
    meta.labels.entry("app.kubernetes.io/managed-by".into()).or_insert("gha-dispatcher".into());
    meta.annotations.extend(metadata.clone());
    Ok(())
}

fn run_once(job: &mut JobSpec) -> Result<()> {
    const ONCE: &str = "a runner's credential is good for one run";
    for (key, value) in [("backoffLimit", 0), ("completions", 1), ("parallelism", 1)] {
        settle(&mut job.rest, key, value.into(), ONCE)?;
    }
    settle(&mut job.template.spec.rest, "restartPolicy", json!("Never"), ONCE)?;
    for key in ["podFailurePolicy", "backoffLimitPerIndex"] {
        forbid(&job.rest, key, ONCE)?;
    }
    let pod = &job.template.spec;
    forbid_restarts(pod, ONCE)?;
    for deadline in [&job.rest, &pod.rest].into_iter().filter_map(|spec| spec.get("activeDeadlineSeconds")) {
        ensure!(
            deadline.as_u64().is_some_and(|seconds| seconds >= SHORTEST_DEADLINE),
            "`activeDeadlineSeconds` is {deadline}, which could end a running job; remove it, or make it at \
             least {SHORTEST_DEADLINE} (6 days)"
        );
    }
    // For a dispatcher that never comes back.
    job.rest.entry("ttlSecondsAfterFinished").or_insert(DAY.into());
    Ok(())
}

pub fn forbid_restarts(pod: &PodSpec, why: &str) -> Result<()> {
    for container in &pod.containers {
        let restarts = container.rest.get("restartPolicy").is_some_and(|policy| policy != "Never")
            || container.rest.contains_key("restartPolicyRules");
        ensure!(!restarts, "remove the restart policy of container `{}`: {why}", container.name);
    }
    Ok(())
}

fn ward_off_evictions(PodTemplate { metadata, spec: pod, .. }: &mut PodTemplate) {
    for (key, value) in NO_EVICTION {
        metadata.annotations.entry(key.into()).or_insert(value.into());
    }
    for taint in SILENT_NODE_TAINTS {
        // As Kubernetes tells whether to add its own five minutes: what is left out matches all.
        let covers = |toleration: &Value| {
            [("key", taint), ("effect", "NoExecute")]
                .iter()
                .all(|(field, wanted)| ["", wanted].contains(&toleration[field].as_str().unwrap_or_default()))
        };
        if !pod.tolerations.iter().any(covers) {
            pod.tolerations.push(
                json!({ "key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 7 * DAY }),
            );
        }
    }
}

/// The name of the container that is the runner: `runner`, or the only one.
fn runner_container(pod: &PodSpec) -> Result<String> {
    match &pod.containers[..] {
        [only] => Ok(only.name.clone()),
        all if all.iter().any(|container| container.name == Container::MAIN) => Ok(Container::MAIN.into()),
        _ => bail!("`containers` has none named `{}`", Container::MAIN),
    }
}

/// Sets `key` to `wanted`, unless the jobspec has set it to something else.
pub fn settle(fields: &mut Fields, key: &str, wanted: Value, why: &str) -> Result<()> {
    let found = fields.entry(key).or_insert_with(|| wanted.clone());
    ensure!(*found == wanted, "`{key}` is {found}, but {why}; remove it, or make it {wanted}");
    Ok(())
}

pub fn forbid(fields: &Fields, key: &str, why: &str) -> Result<()> {
    ensure!(!fields.contains_key(key), "remove `{key}`: {why}");
    Ok(())
}
