//! One shape: its workload keys, their defaults, and the checks that hold on every backend.

use std::{collections::BTreeSet, path::PathBuf};

use serde::Deserialize;
use serde_json::{Map, json};

use super::{Error, dind, names::is_dns_label, table::Table};
use crate::model::{
    BackendKind, Container, JIT_CONFIG_VARIABLE, MountSource, Shape, ShapeName, Value, Workload, is_env_name,
    short_hash,
};

const OFFICIAL_IMAGE: &str = "ghcr.io/actions/actions-runner:latest";
/// The official image has no entry point or command of its own.
const OFFICIAL_COMMAND: &str = "/home/runner/run.sh";
/// Of a container or a shared volume. Every backend takes this, with room for a prefix.
const LONGEST_NAME: usize = 40;

const RUNNER_ENV: [(&str, &str); 2] = [
    // Without it, run.sh keeps signals from the runner, and a stopped job hangs at GitHub.
    ("RUNNER_MANUALLY_TRAP_SIG", "1"),
    // Without it, a runner whose version GitHub refuses exits 0.
    ("ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE", "1"),
];

#[derive(Deserialize)]
struct Keys {
    backend: Option<BackendKind>,
    jobspec: Option<PathBuf>,
    #[serde(default)]
    vars: Map<String, serde_json::Value>,
    #[serde(default)]
    docker: dind::Switch,
}

/// What a shape needs to know of the backends' tables.
#[derive(Clone, Copy)]
pub(super) struct Backends<'a> {
    pub configured: &'a [BackendKind],
    pub mhz_per_core: u32,
}

/// The key at fault, and what is wrong with it.
pub(super) type Fault = (&'static str, String);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Runner,
    Task,
}

/// A pool's shape.
pub(super) fn read(name: ShapeName, table: Table, backends: Backends) -> Result<Shape, Error> {
    read_for(Purpose::Runner, name, table, backends, |_, _| Ok(()))
}

/// `complete` has the last word on the workload, before it is checked.
pub(super) fn read_for(
    purpose: Purpose,
    name: ShapeName,
    mut table: Table,
    backends: Backends,
    complete: impl FnOnce(&mut Workload, BackendKind) -> Result<(), Fault>,
) -> Result<Shape, Error> {
    let Keys { backend, jobspec, vars, mut docker } = table.fields()?;
    let mut workload = Workload { main: table.fields()?, placement: table.fields()?, ..table.fields()? };
    table.finish()?;

    let backend =
        choose_backend(backend, backends.configured).map_err(|problem| table.error("backend", problem))?;
    let jobspec = jobspec.map(|path| table.source.jobspec(&path)).transpose();
    let jobspec = jobspec.map_err(|problem| table.error("jobspec", problem))?;

    if !workload.main.name.is_empty() {
        return Err(table.error("name", "unknown key `name`").with_fix("the table's head is its name"));
    }
    workload.main.name = Container::MAIN.into();
    let containers = workload.containers_mut().chain(&mut docker.0);
    for image in containers.filter_map(|container| container.image.as_mut()) {
        *image = render_image(image, &vars).map_err(|problem| {
            let error = table.error("image", format!("`image` of {name}: {problem}"));
            error.with_fix("set it in the pool's `vars`, or give the group of choices that sets it a default")
        })?;
    }
    if purpose == Purpose::Runner {
        add_defaults(&mut workload, backend);
    }
    docker.expand(&mut workload, backend).map_err(|problem| table.error("docker", problem))?;
    complete(&mut workload, backend).map_err(|(key, problem)| table.error(key, problem))?;
    check(&workload, backend, &table)?;

    let whole = json!([backend, workload, vars, jobspec.as_ref().map(|own| &own.text)]).to_string();
    table.source.count_shape(whole.len()).map_err(|problem| table.error("choices", problem))?;
    let revision = short_hash(&whole);
    let origins = table.origins();
    let size = workload.size(backends.mhz_per_core);
    Ok(Shape {
        name,
        backend,
        size,
        workload: workload.into(),
        vars,
        jobspec,
        revision: revision.into(),
        origins,
    })
}

fn choose_backend(named: Option<BackendKind>, configured: &[BackendKind]) -> Result<BackendKind, String> {
    match (named, configured) {
        (Some(kind), _) if configured.contains(&kind) => Ok(kind),
        (Some(kind), _) => Err(format!("the file has no [{kind}] table; add one, which may be empty")),
        (None, [only]) => Ok(*only),
        (None, _) => Err("several backends are configured; say which to use, with `backend`".into()),
    }
}

fn render_image(template: &str, vars: &Map<String, serde_json::Value>) -> Result<String, String> {
    let image = match template.contains("{{") {
        true => crate::jobspec::render_plain(template, &json!({ "vars": vars }))?,
        false => template.into(),
    };
    let is_reference = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:@[]".contains(&byte);
    if image.is_empty() || !image.bytes().all(is_reference) {
        return Err(format!("{image:?} is not the name of an image"));
    }
    Ok(image)
}

fn add_defaults(workload: &mut Workload, backend: BackendKind) {
    let uses_images = workload.uses_images(backend);
    let runner = &mut workload.main;
    if uses_images {
        let image = runner.image.get_or_insert_with(|| OFFICIAL_IMAGE.into());
        // By its last two parts, so that a pinned tag or a mirror counts as well.
        let is_official = image.split([':', '@']).any(|part| part.ends_with("actions/actions-runner"));
        if is_official && runner.command.is_empty() {
            runner.command.push(OFFICIAL_COMMAND.into());
        }
    }
    for (name, value) in RUNNER_ENV {
        runner.env.entry(name.into()).or_insert_with(|| Value::Text(value.into()));
    }
}

fn check(workload: &Workload, backend: BackendKind, table: &Table) -> Result<(), Error> {
    let mut names = BTreeSet::from([Container::MAIN]);
    for (key, containers) in [("init", &workload.init), ("sidecars", &workload.sidecars)] {
        for container in containers {
            let name = &container.name;
            if !is_dns_label(name, LONGEST_NAME) || !names.insert(name) {
                let error = table.error(key, format!("{name:?} cannot name a container"));
                return Err(
                    error.with_fix("give each a `name` of its own, in lower-case letters, digits and dashes")
                );
            }
            check_container(container, workload.uses_images(backend))
                .map_err(|(_, problem)| table.error(key, format!("container `{name}`: {problem}")))?;
        }
    }
    check_container(&workload.main, workload.uses_images(backend))
        .map_err(|(key, problem)| table.error(key, problem))
}

fn check_container(container: &Container, uses_images: bool) -> Result<(), Fault> {
    match (uses_images, &container.image, container.command.is_empty()) {
        (true, None, _) => return Err(("image", "it needs an `image`".into())),
        (false, Some(_), _) => {
            return Err(("image", "this runs a `command` on the host, and takes no `image`".into()));
        }
        (false, None, true) => {
            return Err(("command", "this runs on the host, and needs a `command`".into()));
        }
        _ => {}
    }
    if let Some(name) = container.env.keys().find(|name| !is_env_name(name)) {
        return Err((
            "env",
            format!("{name:?} cannot name an environment variable: use letters, digits and `_`"),
        ));
    }
    if container.env.contains_key(JIT_CONFIG_VARIABLE) {
        return Err(("env", format!("{JIT_CONFIG_VARIABLE} is the dispatcher's to set")));
    }
    if let Some(path) = container.files.keys().find(|path| !is_plain_path(path)) {
        return Err(("files", format!("{path:?} is not an absolute path without `..`")));
    }
    let mut paths: BTreeSet<&str> = container.files.keys().map(String::as_str).collect();
    for mount in &container.mounts {
        if !paths.insert(mount.path.trim_end_matches('/')) {
            return Err(("mounts", format!("two things are mounted at {}", mount.path)));
        }
        if matches!(&mount.source, MountSource::Shared(name) if !is_dns_label(name, LONGEST_NAME)) {
            return Err(("mounts", "a `shared` name has lower-case letters, digits and dashes".into()));
        }
    }
    Ok(())
}

fn is_plain_path(path: &str) -> bool {
    path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(|part| !["", ".", ".."].contains(&part)))
}
