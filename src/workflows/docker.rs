//! Which jobs need Docker, and which shapes have none.

use serde_json::Value;

use super::{
    expression::{Scope, text},
    file::Job,
};
use crate::model::{Finding, Mount, Shape};

const SUBJECT: &str = "jobs with `container` or `services`";
/// With either, a runner has its containers started elsewhere.
const VARIABLES: [&str; 2] = ["DOCKER_HOST", "ACTIONS_RUNNER_CONTAINER_HOOKS"];
const SOCKET_DIRECTORIES: [&str; 2] = ["/run", "/var/run"];

/// GitHub starts no container whose image is empty, which is how a matrix's leg goes without.
pub fn is_needed(job: &Job, scope: Scope) -> bool {
    let has_image = |container: &Value| {
        let image = if container.is_object() { &container["image"] } else { container };
        scope.expand(image).iter().any(|image| !text(image).is_empty())
    };
    match &job.services {
        Value::Object(services) => services.values().chain([&job.container]).any(has_image),
        expression => has_image(expression) || has_image(&job.container),
    }
}

/// For `lint`, unless the shape shows any sign of Docker. `docker = true` has become a sidecar by now.
pub fn lack(shape: &Shape) -> Option<Finding> {
    let (workload, runner) = (&shape.workload, &shape.workload.main);
    let may_hold_socket = |Mount { path, .. }: &Mount| {
        path.ends_with(".sock") || SOCKET_DIRECTORIES.contains(&path.trim_end_matches('/'))
    };
    let may_have_docker = shape.jobspec.is_some()
        || !workload.uses_images(shape.backend)
        || !workload.sidecars.is_empty()
        || runner.privileged
        || runner.mounts.iter().any(may_hold_socket)
        || VARIABLES.iter().any(|name| runner.env.contains_key(*name));
    (!may_have_docker).then(|| {
        let detail = format!("the runners of `{}` have no Docker", shape.name);
        Finding::warning(SUBJECT, detail, fix(&format!("`pools.{}`", shape.name.pool)))
    })
}

/// For `init`, which leaves a privileged sidecar for the operator to choose.
pub fn reminder() -> Finding {
    Finding::warning(SUBJECT, "they need Docker, which is left off", fix("their pools"))
}

fn fix(pools: &str) -> String {
    format!("add `docker = true` to {pools}; its sidecar is privileged, so a job can become root on the host")
}
