//! What every runner's job needs, whoever wrote its jobspec: its name, our metadata, its secrets,
//! and no second run.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::VARIABLE_PREFIX;
use crate::{
    backend::Order,
    model::{Account, Container, Delivery, Metadata, Target},
};

/// How long a runner on a silent node is left alone. GitHub ends any job after five days.
const LOST_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_VARIABLE_BYTES: usize = 65_536;

/// The items of the runner's variable.
type Items<'a> = BTreeMap<String, &'a str>;

/// Completes `job`, and returns the items of the variable that it will read.
pub fn install<'a>(
    job: &mut Value,
    order: &'a Order,
    metadata: &Metadata,
    secrets: &'a [Delivery],
) -> Result<Items<'a>> {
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
    let mut items = Items::new();
    for container in order.workload.containers() {
        let task = find_task(tasks, container)?;
        let own = secrets.iter().filter(|delivery| delivery.container == container.name);
        deliver(task, container, own, &format!("{VARIABLE_PREFIX}{}", order.runner), &mut items);
    }
    let runner = find_task(tasks, &order.workload.main)?;
    runner["RestartPolicy"] = json!({ "Attempts": 0, "Mode": "fail" });
    runner["Templates"].as_array_mut().into_iter().flatten().for_each(ignore_changes);
    ignore_changes(&mut runner["Vault"]);
    // The other tasks end with the leader.
    runner["Leader"] = json!(true);

    let size: usize = items.iter().map(|(key, value)| key.len() + value.len()).sum();
    ensure!(
        size <= MAX_VARIABLE_BYTES,
        "the runner's secrets take {size} bytes, and a Nomad variable holds 64 KiB"
    );
    Ok(items)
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

/// Gives `task` the container's environment and files.
fn deliver<'a>(
    task: &mut Value,
    container: &'a Container,
    secrets: impl Iterator<Item = &'a Delivery>,
    variable: &str,
    items: &mut Items<'a>,
) {
    // Puts `value` into the variable, and returns the template action that reads it back.
    let mut store = |name: &str, value: &'a str| {
        let key = if container.is_main() { name.to_owned() } else { format!("{}-{name}", container.name) };
        let action = format!("(index . {}).Value", json!(key));
        items.insert(key, value);
        action
    };
    // Unguarded, a template hangs its task when a client restarts after the variable is gone.
    let reading = |body: &str| {
        format!(
            r#"[[ if nomadVarExists "{variable}" ]][[ with nomadVar "{variable}" ]]{body}[[ end ]][[ end ]]"#
        )
    };

    let mut env = Vec::new();
    for (name, text) in container.plain_env() {
        if is_expanded(text) {
            env.push((name, text));
        } else {
            set_default(&mut task["Env"][name], text.into());
        }
    }
    let mut files = Vec::new();
    for Delivery { target, value, .. } in secrets {
        match target {
            Target::Env(name) => env.push((name, value.expose_secret())),
            Target::File { path, mode } => {
                let action = store(&format!("file-{}", files.len()), value.expose_secret());
                files.push((path, *mode, reading(&format!("[[ {action} ]]"))));
            }
            Target::RegistryPassword => {}
        }
    }
    for (path, file) in &container.files {
        let encoded = file.content.text().map(|text| BASE64_STANDARD.encode(text));
        files.extend(encoded.map(|encoded| (path, file.mode, format!(r#"[[ base64Decode "{encoded}" ]]"#))));
    }

    if !env.is_empty() {
        // Only as JSON does a value keep its `#`, quotes and newlines.
        let lines =
            env.into_iter().map(|(name, value)| format!("{name}=[[ {} | toJSON ]]\n", store(name, value)));
        let mut template = template("secrets/gha-dispatcher.env", 0o600, reading(&lines.collect::<String>()));
        template["Envvars"] = json!(true);
        push(&mut task["Templates"], template);
    }
    for (index, (path, mode, data)) in files.into_iter().enumerate() {
        let source = format!("secrets/gha-dispatcher-file-{index}");
        let mut template = template(&source, mode, data);
        for (key, account) in [("Uid", &container.user), ("Gid", &container.group)] {
            if let Some(Account::Id(id)) = account {
                template[key] = json!(id);
            }
        }
        push(&mut task["Templates"], template);
        let target = crate::jobspec::Format::NomadHcl.shield(path);
        push(
            &mut task["Config"]["mount"],
            json!({ "type": "bind", "source": source, "target": target, "readonly": true }),
        );
    }
}

/// Whether a client would change `text` in an `env` block. Nothing can be escaped there, so such
/// values travel with the secrets.
pub fn is_expanded(text: &str) -> bool {
    text.contains("${")
}

fn template(destination: &str, mode: u32, data: String) -> Value {
    json!({
        "DestPath": destination,
        "EmbeddedTmpl": data,
        "LeftDelim": "[[",
        "RightDelim": "]]",
        "Perms": format!("{mode:04o}"),
        "ChangeMode": "noop",
    })
}

/// By default a task restarts when a template or its Vault token changes, whatever its restart policy says.
fn ignore_changes(block: &mut Value) {
    if block.is_object() && block["ChangeMode"].as_str().is_none_or(|mode| mode == "restart") {
        block["ChangeMode"] = json!("noop");
    }
}

fn set_default(slot: &mut Value, value: Value) {
    if slot.is_null() {
        *slot = value;
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        unset => *unset = json!([item]),
    }
}
