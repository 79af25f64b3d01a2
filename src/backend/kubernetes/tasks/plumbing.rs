//! A task's rules and schedule in Kubernetes' terms, on top of what every Job of ours has.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    backend::{
        TaskOrder,
        kubernetes::{
            delivery::Secret,
            document::{Job, JobSpec},
            objects::JOB_NAME_LABEL,
            plumbing::{self, Identity},
        },
        yaml,
    },
    model::{Delivery, Overlap, Retry, Rules, Schedule, Task},
};

/// On all that a task has but its Secrets. Its value is the task's id.
pub const TASK_LABEL: &str = "gha_dispatcher_task";
/// On a Job: the [layout](Secret::layout) of the Secret that its pods read.
pub const LAYOUT_ANNOTATION: &str = "gha_dispatcher_secret_layout";
/// Kubernetes puts it on each pod of an indexed Job.
pub const INDEX_ANNOTATION: &str = "batch.kubernetes.io/job-completion-index";

const RUN_VARIABLE: &str = "TASK_RUN";
const PEERS_VARIABLE: &str = "TASK_PEERS";
/// Without it, a run that `overlap` or `suspend` kept back would start any time later. It has to outlast
/// a change of the controllers' leader.
const LATEST_START_SECONDS: u32 = 45;

/// What one order becomes.
pub struct Objects {
    /// The Job or the CronJob. It is suspended, and owns the others.
    pub head: Value,
    pub secret: Secret,
    /// For several completions.
    pub service: Option<Value>,
}

impl Objects {
    pub fn new(order: &TaskOrder, identity: &Identity, secrets: &[Delivery]) -> Result<Self> {
        let Task { id, shape, rules, schedule, .. } = &*order.task;
        let mut job = Job::read(yaml::parse(&order.jobspec)?)?;
        keep_rules(&mut job.spec, rules)?;
        let secret = plumbing::complete(&mut job, identity, &shape.workload, &order.metadata(), secrets)?;
        introduce(&mut job.spec, identity.name, rules.completions)?;
        for meta in [&mut job.metadata, &mut job.spec.template.metadata] {
            meta.labels.insert(TASK_LABEL.into(), id.to_string());
        }
        job.metadata.annotations.insert(LAYOUT_ANNOTATION.into(), secret.layout());

        let service = (rules.completions > 1).then(|| {
            json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": { "name": identity.name, "labels": job.metadata.labels },
                // Only a pod whose `subdomain` is this Service gets a name in it.
                "spec": { "clusterIP": "None", "selector": { TASK_LABEL: id }, "publishNotReadyAddresses": true },
            })
        });
        let mut head = match schedule.as_ref().filter(|_| order.is_schedule()) {
            Some(schedule) => cron_job(&job, schedule, rules.overlap),
            None => json!(job),
        };
        head["spec"]["suspend"] = true.into();
        Ok(Self { head, secret, service })
    }
}

fn keep_rules(job: &mut JobSpec, rules: &Rules) -> Result<()> {
    const WHY: &str = "the task's own keys decide that";
    let Rules { retries, completions, .. } = *rules;
    let (is_indexed, in_place) = (completions > 1, rules.retry == Retry::InPlace && retries > 0);
    let fields = [
        (
            "activeDeadlineSeconds",
            json!(rules.timeout.map(|timeout| timeout.as_millis().div_ceil(1000) as u64)),
        ),
        // Restarts fail a Job as soon as the last one begins, so that one has to be one too many.
        ("backoffLimit", json!((!is_indexed).then_some(retries + u32::from(in_place)))),
        ("backoffLimitPerIndex", json!(is_indexed.then_some(retries))),
        ("completionMode", json!(is_indexed.then_some("Indexed"))),
        ("completions", json!(completions)),
        ("parallelism", json!(rules.parallelism.unwrap_or(completions))),
        // Or a retry would start beside a pod that is still winding up.
        ("podReplacementPolicy", json!("Failed")),
        ("ttlSecondsAfterFinished", json!(rules.stay().as_secs())),
    ];
    for (key, value) in fields {
        match value {
            Value::Null => plumbing::forbid(&job.rest, key, WHY)?,
            value => plumbing::settle(&mut job.rest, key, value, WHY)?,
        }
    }
    let pod = &mut job.template.spec;
    plumbing::settle(
        &mut pod.rest,
        "restartPolicy",
        json!(if in_place { "OnFailure" } else { "Never" }),
        WHY,
    )?;
    plumbing::forbid_restarts(pod, WHY)
}

/// Tells each container which completion it is, and where the others are.
fn introduce(job: &mut JobSpec, service: &str, completions: u32) -> Result<()> {
    let pod = &mut job.template.spec;
    let text = |name: &str, value: String| json!({ "name": name, "value": value });
    let field = |name: &str, path: String| json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } });
    let variables = if completions == 1 {
        vec![text(Task::INDEX_VARIABLE, "0".into())]
    } else {
        plumbing::settle(&mut pod.rest, "subdomain", json!(service), "the dispatcher names the completions")?;
        // The kubelet fills in the Job's name, which for a schedule is not known before.
        let peers =
            Vec::from_iter((0..completions).map(|index| format!("$({RUN_VARIABLE})-{index}.{service}")));
        vec![
            field(Task::INDEX_VARIABLE, format!("metadata.annotations['{INDEX_ANNOTATION}']")),
            field(RUN_VARIABLE, format!("metadata.labels['{JOB_NAME_LABEL}']")),
            text(PEERS_VARIABLE, peers.join(",")),
        ]
    };
    for container in pod.all_containers() {
        for name in variables.iter().map(|variable| &variable["name"]) {
            let is_set = container.env.iter().any(|own| own["name"] == *name);
            ensure!(!is_set, "remove {name} from container `{}`: the dispatcher sets it", container.name);
        }
        container.env.splice(..0, variables.clone());
    }
    Ok(())
}

fn cron_job(job: &Job, schedule: &Schedule, overlap: Overlap) -> Value {
    let mut metadata = json!(job.metadata);
    // It is set last of all, and so shows that the schedule is whole.
    metadata["annotations"][TaskOrder::REVISION_KEY] = "".into();
    json!({
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": metadata,
        "spec": {
            "schedule": schedule.cron,
            "timeZone": schedule.time_zone,
            "concurrencyPolicy": match overlap {
                Overlap::Forbid => "Forbid",
                Overlap::Allow => "Allow",
                Overlap::Replace => "Replace",
            },
            "startingDeadlineSeconds": LATEST_START_SECONDS,
            "successfulJobsHistoryLimit": Rules::HISTORY,
            "failedJobsHistoryLimit": Rules::HISTORY,
            "jobTemplate": {
                "metadata": { "labels": job.metadata.labels, "annotations": job.metadata.annotations },
                "spec": job.spec,
            },
        },
    })
}
