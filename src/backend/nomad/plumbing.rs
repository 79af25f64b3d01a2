//! What every job needs, whoever wrote its jobspec: its name, our metadata, its secrets, and no second
//! run but a task's retries.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};

use super::{delivery::Variable, relay};
use crate::{
    backend::TaskOrder,
    model::{Container, Delivery, Overlap, Retry, Task, Workload},
};

/// How long a runner on a silent node is left alone. GitHub ends any job after five days.
const LOST_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// In a run's metadata: how often Nomad replaces an allocation that has failed.
pub const RESCHEDULES_KEY: &str = "gha_dispatcher_reschedules";
/// Nomad counts retries within a span of time, and this one outlasts any run.
const RETRY_SPAN: Duration = Duration::from_secs(366 * 24 * 3600);
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// The shortest that Nomad takes.
const RESCHEDULE_DELAY: Duration = Duration::from_secs(5);
/// Of 10 MiB each, which is as many as fit on a group's default disk.
const LOG_FILES: u32 = 25;

pub type Items = BTreeMap<String, String>;

/// Completes `job`, and returns the items of the variable that it will read.
pub fn install(
    job: &mut Value,
    id: &str,
    workload: &Workload,
    metadata: BTreeMap<String, String>,
    secrets: &[Delivery],
) -> Result<Items> {
    ensure!(job.is_object(), "Nomad's parser did not return a job");
    // A name that only repeats the label of the `job` block would be the same for every runner.
    if job["Name"] == job["ID"] {
        job["Name"] = json!(id);
    }
    job["ID"] = json!(id);
    job["Type"] = json!("batch");
    // The request says where the job goes, as it does for the variable and the watch.
    for key in ["Namespace", "Region", "Multiregion", "Periodic", "ParameterizedJob"] {
        job[key] = Value::Null;
    }
    for (key, value) in metadata {
        job["Meta"][key] = value.into();
    }

    let Some([group]) = job["TaskGroups"].as_array_mut().map(Vec::as_mut_slice) else {
        bail!("the jobspec must have exactly one group");
    };
    group["Count"] = json!(1);
    group["ReschedulePolicy"] = json!({ "Attempts": 0, "Unlimited": false });
    // Without both, Nomad starts a second copy when a node falls silent.
    group["Disconnect"]["Replace"] = json!(false);
    set_default(&mut group["Disconnect"]["LostAfter"], nanoseconds(LOST_AFTER));

    let tasks = group["Tasks"].as_array_mut().context("the jobspec has no task")?;
    let mut variable = Variable::new(id, workload);
    for container in workload.containers() {
        variable.deliver(find_task(tasks, container)?, container, secrets);
    }
    let runner = find_task(tasks, &workload.main)?;
    runner["RestartPolicy"] = json!({ "Attempts": 0, "Mode": "fail" });
    runner["Templates"].as_array_mut().into_iter().flatten().for_each(ignore_changes);
    ignore_changes(&mut runner["Vault"]);
    // The other tasks end with the leader.
    runner["Leader"] = json!(true);

    variable.into_items()
}

/// As [`install`], with the task's rules and schedule.
pub fn install_task(job: &mut Value, order: &TaskOrder, secrets: &[Delivery]) -> Result<Items> {
    let Task { name, shape, rules, schedule, .. } = &*order.task;
    let mut items = install(job, &order.name, &shape.workload, order.metadata(), secrets)?;
    // The variable is a lock too, and Nomad takes none without items.
    items.insert("gha_dispatcher_task".into(), json!(name).to_string());
    if let Some(schedule) = schedule.as_ref().filter(|_| order.is_schedule()) {
        job["Periodic"] = json!({
            "Enabled": !schedule.suspend,
            "SpecType": "cron",
            "Spec": schedule.cron,
            "TimeZone": schedule.time_zone,
            "ProhibitOverlap": rules.overlap == Overlap::Forbid,
        });
    }
    let attempts = |retry| if rules.retry == retry { rules.retries } else { 0 };
    job["Meta"][RESCHEDULES_KEY] = attempts(Retry::Afresh).to_string().into();

    let group = &mut job["TaskGroups"][0];
    group["Count"] = json!(rules.completions);
    group["ReschedulePolicy"] = json!({
        "Attempts": attempts(Retry::Afresh),
        "Unlimited": false,
        "Interval": nanoseconds(RETRY_SPAN),
        "Delay": nanoseconds(RESCHEDULE_DELAY),
        "DelayFunction": "constant",
    });
    let has_default_disk = group["EphemeralDisk"].is_null();
    let tasks = group["Tasks"].as_array_mut().context("the jobspec has no task")?;
    for container in shape.workload.init.iter().chain([&shape.workload.main]) {
        find_task(tasks, container)?["RestartPolicy"] = json!({
            "Attempts": attempts(Retry::InPlace),
            "Mode": "fail",
            "Interval": nanoseconds(RETRY_SPAN),
            "Delay": nanoseconds(RESTART_DELAY),
        });
    }
    let mut is_lossy = false;
    for task in tasks {
        let is_main = task["Leader"] == true;
        is_lossy |= !relay::install(task) && is_main;
        task["Env"][Task::INDEX_VARIABLE] = json!("${NOMAD_ALLOC_INDEX}");
        if has_default_disk {
            set_default(&mut task["LogConfig"], json!({ "MaxFiles": LOG_FILES, "MaxFileSizeMB": 10 }));
        }
    }
    if is_lossy {
        job["Meta"][relay::LOSSY_KEY] = json!("true");
    }
    Ok(items)
}

fn nanoseconds(duration: Duration) -> Value {
    json!(duration.as_nanos() as u64)
}

fn find_task<'a>(tasks: &'a mut [Value], container: &Container) -> Result<&'a mut Value> {
    let is_named = |task: &&mut Value| task["Name"] == container.name.as_str();
    pick_task(tasks.iter_mut(), container, is_named, |task| !task["Lifecycle"].is_null())
}

/// The task of the container's name. The main container may also be the only task with no `lifecycle`.
pub fn pick_task<T>(
    tasks: impl Iterator<Item = T>,
    container: &Container,
    is_named: impl Fn(&T) -> bool,
    has_lifecycle: impl Fn(&T) -> bool,
) -> Result<T> {
    let (named, mut others): (Vec<T>, Vec<T>) = tasks.partition(is_named);
    others.retain(|task| !has_lifecycle(task));
    let only = others.pop().filter(|_| others.is_empty() && container.is_main());
    named.into_iter().next().or(only).with_context(|| format!("there is no task named `{}`", container.name))
}

pub fn set_default(slot: &mut Value, value: Value) {
    if slot.is_null() {
        *slot = value;
    }
}

/// By default a task restarts when a template or its Vault token changes, whatever its restart policy says.
fn ignore_changes(block: &mut Value) {
    if block.is_object() && block["ChangeMode"].as_str().is_none_or(|mode| mode == "restart") {
        block["ChangeMode"] = json!("noop");
    }
}
