//! Offline checks of a rendered jobspec. A launch overrules whatever would break a runner; this
//! says so beforehand, so that nothing an operator wrote is overruled in silence.

use anyhow::{Result, anyhow, bail, ensure};
use hcl_edit::{
    expr::{Expression, ObjectKey},
    structure::{Block, Body},
};

use crate::model::{Container, JIT_CONFIG_VARIABLE, Metadata, Workload};

pub fn check(jobspec: &str, workload: &Workload, namespace: &str, region: Option<&str>) -> Result<()> {
    super::nesting::check(jobspec)?;
    let root = hcl_edit::parser::parse_body(jobspec).map_err(|error| {
        anyhow!("line {} is not HCL ({}): {}", error.location().line(), error.message(), error.line().trim())
    })?;
    let job = only(&root, "job")?;
    expect(job, "type", "batch", "a runner ends after one job")?;
    expect(job, "namespace", namespace, "runners live in the namespace of the config")?;
    match region {
        Some(region) => expect(job, "region", region, "runners live in the region of the config")?,
        None => ensure!(!job.has_attribute("region"), "move `region` to the config's [nomad] table"),
    }
    ensure!(!job.has_attribute("id"), "remove `id`: the dispatcher names each runner's job");
    for block in ["periodic", "parameterized", "multiregion"] {
        ensure!(!job.has_blocks(block), "remove `{block}`: a runner's credential is good for one run");
    }
    if let Some(ours) = keys(job, "meta").find(|key| key.starts_with(Metadata::KEY_PREFIX)) {
        bail!("remove `{ours}` from `meta`: the dispatcher sets it");
    }

    let group = only(job, "group")?;
    expect(group, "count", "1", "each runner is a job of its own")?;
    for container in workload.containers() {
        find_task(group, container)?;
    }
    let runner = find_task(group, &workload.main)?;
    ensure!(
        !keys(runner, "env").any(|key| key == JIT_CONFIG_VARIABLE),
        "remove `{JIT_CONFIG_VARIABLE}` from `env`: the dispatcher sets it"
    );
    for body in [job, group, runner] {
        for block in body.get_blocks("template").chain(body.get_blocks("vault")) {
            let restarts = constant(&block.body, "change_mode").is_some_and(|mode| mode == "restart");
            ensure!(!restarts, "`change_mode` is restart, which would kill a runner's job; make it noop");
        }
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

/// The keys of a map, which may be written `name { … }` or `name = { … }`.
fn keys<'a>(body: &'a Body, name: &'a str) -> impl Iterator<Item = &'a str> {
    let in_blocks = body.get_blocks(name).flat_map(|block| block.body.attributes());
    let object = body.get_attribute(name).and_then(|attribute| attribute.value.as_object());
    let in_object = object.into_iter().flatten().filter_map(|(key, _)| match key {
        ObjectKey::Ident(name) => Some(name.as_str()),
        ObjectKey::Expression(expression) => expression.as_str(),
    });
    in_blocks.map(|attribute| attribute.key.as_str()).chain(in_object)
}

fn constant(body: &Body, key: &str) -> Option<String> {
    match &body.get_attribute(key)?.value {
        Expression::String(text) => Some(text.value().clone()),
        Expression::Number(number) => Some(number.value().to_string()),
        Expression::Bool(flag) => Some(flag.value().to_string()),
        _ => None,
    }
}

/// Refuses `key` if it is set to a constant other than `wanted`.
fn expect(body: &Body, key: &str, wanted: &str, why: &str) -> Result<()> {
    let Some(found) = constant(body, key) else { return Ok(()) };
    ensure!(found == wanted, "`{key}` is {found}, but {why}; remove it, or make it {wanted}");
    Ok(())
}
