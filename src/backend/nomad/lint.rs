//! Offline checks of a rendered jobspec. A launch overrules whatever would break a runner; this
//! says so beforehand, so that nothing an operator wrote is overruled in silence.

use anyhow::{Result, anyhow, bail, ensure};
use hcl_edit::{
    expr::{Expression, ObjectKey},
    structure::{Block, Body},
};

use super::plumbing::pick_task;
use crate::model::{Container, JIT_CONFIG_VARIABLE, Metadata, Workload};

/// Why a jobspec has no say in when, how many times at once, and how often again its job runs.
pub struct Reasons {
    when: &'static str,
    count: &'static str,
    again: &'static str,
    /// Why the main task needs its usual name beside others, if it does.
    name: Option<&'static str>,
}

pub const RUNNER: Reasons = Reasons {
    when: "a runner's credential is good for one run",
    count: "each runner is a job of its own",
    again: "would run a runner again, on a spent credential",
    name: None,
};
pub const TASK: Reasons = Reasons {
    when: "the task's `schedule` says when it runs",
    count: "the task's `completions` says how many run",
    again: "gives way to the task's `retries`",
    name: Some("its output and exit code are the run's"),
};

pub fn check(
    jobspec: &str,
    workload: &Workload,
    namespace: &str,
    region: Option<&str>,
    why: &Reasons,
) -> Result<()> {
    super::nesting::check(jobspec)?;
    let root = hcl_edit::parser::parse_body(jobspec).map_err(|error| {
        anyhow!("line {} is not HCL ({}): {}", error.location().line(), error.message(), error.line().trim())
    })?;
    let job = only(&root, "job")?;
    expect(job, "type", "batch", "runners and tasks come to an end")?;
    expect(job, "namespace", namespace, "its jobs live in the namespace of the config")?;
    match region {
        Some(region) => expect(job, "region", region, "its jobs live in the region of the config")?,
        None => ensure!(!job.has_attribute("region"), "move `region` to the config's [nomad] table"),
    }
    ensure!(!job.has_attribute("id"), "remove `id`: the dispatcher names each job");
    for block in ["periodic", "parameterized", "multiregion"] {
        ensure!(!job.has_blocks(block), "remove `{block}`: {}", why.when);
    }
    if let Some(ours) = keys(job, "meta").find(|key| key.starts_with(Metadata::KEY_PREFIX)) {
        bail!("remove `{ours}` from `meta`: the dispatcher sets it");
    }

    let group = only(job, "group")?;
    expect(group, "count", "1", why.count)?;
    for container in workload.containers() {
        find_task(group, container)?;
    }
    if let Some(why) = why.name.filter(|_| group.get_blocks("task").count() > 1) {
        let is_named = group.get_blocks("task").any(|task| task.has_labels(&[Container::MAIN]));
        ensure!(is_named, "name the main task `{}`, since {why}", Container::MAIN);
    }
    let runner = find_task(group, &workload.main)?;
    ensure!(
        !keys(runner, "env").any(|key| key == JIT_CONFIG_VARIABLE),
        "remove `{JIT_CONFIG_VARIABLE}` from `env`: the dispatcher sets it"
    );
    for body in [job, group, runner] {
        for block in body.get_blocks("template").chain(body.get_blocks("vault")) {
            let restarts = constant(&block.body, "change_mode").is_some_and(|mode| mode == "restart");
            ensure!(!restarts, "`change_mode` is restart, which would kill a running job; make it noop");
        }
        for (block, key, value) in [
            ("restart", "attempts", "0"),
            ("reschedule", "attempts", "0"),
            ("reschedule", "unlimited", "false"),
            ("disconnect", "replace", "false"),
        ] {
            let why = format!("this `{block}` block {}", why.again);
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
    let is_named = |task: &&Block| task.has_labels(&[container.name.as_str()]);
    Ok(&pick_task(group.get_blocks("task"), container, is_named, |task| task.body.has_blocks("lifecycle"))?
        .body)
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
