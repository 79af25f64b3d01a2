//! Offline checks of a rendered jobspec. A launch overrules whatever would break a runner; this
//! says so beforehand, so that nothing an operator wrote is overruled in silence.

use anyhow::{Result, anyhow, bail, ensure};
use hcl_edit::{
    expr::Expression,
    structure::{Block, Body},
};

use crate::model::{Container, Metadata, Workload};

pub fn check(jobspec: &str, workload: &Workload, namespace: &str) -> Result<()> {
    let root = hcl_edit::parser::parse_body(jobspec).map_err(|error| {
        anyhow!("line {} is not HCL ({}): {}", error.location().line(), error.message(), error.line().trim())
    })?;
    let job = only(&root, "job")?;
    expect(job, "type", "batch", "a runner ends after one job")?;
    expect(job, "namespace", namespace, "runners live in the namespace of the config")?;
    ensure!(!job.has_attribute("id"), "remove `id`: the dispatcher names each runner's job");
    for block in ["periodic", "parameterized", "multiregion"] {
        ensure!(!job.has_blocks(block), "remove `{block}`: a runner's credential is good for one run");
    }
    let mut meta = job.get_blocks("meta").flat_map(|meta| meta.body.attributes());
    if let Some(ours) = meta.find(|item| item.key.starts_with(Metadata::KEY_PREFIX)) {
        bail!("remove `{}` from `meta`: the dispatcher sets it", ours.key.as_str());
    }

    let group = only(job, "group")?;
    expect(group, "count", "1", "each runner is a job of its own")?;
    for container in workload.containers() {
        find_task(group, container)?;
    }
    let runner = find_task(group, &workload.main)?;
    for body in [job, group, runner] {
        for (block, key, value) in [
            ("restart", "attempts", "0"),
            ("reschedule", "attempts", "0"),
            ("reschedule", "unlimited", "false"),
            ("disconnect", "replace", "false"),
        ] {
            let why = format!("this `{block}` block would run a runner again, on a spent credential");
            body.get_blocks(block).try_for_each(|block| expect(&block.body, key, value, &why))?;
        }
    }
    Ok(())
}

fn only<'a>(body: &'a Body, kind: &'a str) -> Result<&'a Body> {
    match body.get_blocks(kind).collect::<Vec<_>>()[..] {
        [block] => Ok(&block.body),
        ref blocks => bail!("a jobspec has exactly one `{kind}` block, and this has {}", blocks.len()),
    }
}

fn find_task<'a>(group: &'a Body, container: &Container) -> Result<&'a Body> {
    let tasks = || group.get_blocks("task");
    let named = tasks().find(|task| task.has_labels(&[container.name.as_str()]));
    let mains: Vec<&Block> = tasks().filter(|task| !task.body.has_blocks("lifecycle")).collect();
    match (named, &mains[..]) {
        (Some(task), _) => Ok(&task.body),
        (None, [only]) if container.is_main() => Ok(&only.body),
        _ => bail!("there is no task named `{}`", container.name),
    }
}

/// Refuses `key` if it is set to a constant other than `wanted`.
fn expect(body: &Body, key: &str, wanted: &str, why: &str) -> Result<()> {
    let found = match body.get_attribute(key).map(|attribute| &attribute.value) {
        Some(Expression::String(text)) => text.value().clone(),
        Some(Expression::Number(number)) => number.value().to_string(),
        Some(Expression::Bool(flag)) => flag.value().to_string(),
        _ => return Ok(()),
    };
    ensure!(found == wanted, "`{key}` is {found}, but {why}; remove it, or make it {wanted}");
    Ok(())
}
