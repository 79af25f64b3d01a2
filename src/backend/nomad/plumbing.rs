//! What every runner's job needs, whoever wrote its jobspec: its name, our metadata, its secrets,
//! and no second run.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};

use super::delivery::Variable;
use crate::{
    backend::Order,
    model::{Container, Delivery, Metadata},
};

/// How long a runner on a silent node is left alone. GitHub ends any job after five days.
const LOST_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// Completes `job`, and returns the items of the variable that it will read.
pub fn install(
    job: &mut Value,
    order: &Order,
    metadata: &Metadata,
    secrets: &[Delivery],
) -> Result<BTreeMap<String, String>> {
    ensure!(job.is_object(), "Nomad's parser did not return a job");
    // A name that only repeats the label of the `job` block would be the same for every runner.
    if job["Name"] == job["ID"] {
        job["Name"] = json!(order.runner);
    }
    job["ID"] = json!(order.runner);
    job["Type"] = json!("batch");
    // The request says where the job goes, as it does for the variable and the watch.
    for key in ["Namespace", "Region", "Multiregion", "Periodic", "ParameterizedJob"] {
        job[key] = Value::Null;
    }
    for (key, value) in metadata.to_map() {
        job["Meta"][key] = value.into();
    }

    let Some([group]) = job["TaskGroups"].as_array_mut().map(Vec::as_mut_slice) else {
        bail!("the jobspec must have exactly one group");
    };
    group["Count"] = json!(1);
    group["ReschedulePolicy"] = json!({ "Attempts": 0, "Unlimited": false });
    // Without both, Nomad starts a second copy when a node falls silent.
    group["Disconnect"]["Replace"] = json!(false);
    set_default(&mut group["Disconnect"]["LostAfter"], json!(LOST_AFTER.as_nanos() as u64));

    let tasks = group["Tasks"].as_array_mut().context("the jobspec has no task")?;
    let mut variable = Variable::new(order);
    for container in order.workload.containers() {
        variable.deliver(find_task(tasks, container)?, container, secrets);
    }
    let runner = find_task(tasks, &order.workload.main)?;
    runner["RestartPolicy"] = json!({ "Attempts": 0, "Mode": "fail" });
    runner["Templates"].as_array_mut().into_iter().flatten().for_each(ignore_changes);
    ignore_changes(&mut runner["Vault"]);
    // The other tasks end with the leader.
    runner["Leader"] = json!(true);

    variable.into_items()
}

/// The task of the container's name. The runner may also be the only task with no `lifecycle`.
fn find_task<'a>(tasks: &'a mut [Value], container: &Container) -> Result<&'a mut Value> {
    let named = tasks.iter().position(|task| task["Name"] == container.name.as_str());
    let mains: Vec<usize> = (0..tasks.len()).filter(|at| tasks[*at]["Lifecycle"].is_null()).collect();
    match (named, &mains[..]) {
        (Some(at), _) => Ok(&mut tasks[at]),
        (None, [only]) if container.is_main() => Ok(&mut tasks[*only]),
        _ => bail!("the jobspec has no task named `{}`", container.name),
    }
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
