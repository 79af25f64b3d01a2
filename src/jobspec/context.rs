//! What a template can see. It has the names of secrets, and no way to their values.

use serde_json::{Map, Value, json};

use crate::model::{self, Container, Fit, RunnerId, Shape, Task};

pub struct Context(Map<String, Value>);

impl Context {
    pub fn of_runner(id: &RunnerId, fit: &Fit, additions: impl Fn(Option<&Container>) -> Value) -> Self {
        let about = json!({ "id": id, "pool": fit.shape.name.pool, "labels": fit.labels });
        Self::new(&fit.shape, &about, additions)
    }

    /// `id` is that of the run or the schedule.
    pub fn of_task(id: &str, task: &Task, additions: impl Fn(Option<&Container>) -> Value) -> Self {
        Self::new(&task.shape, &json!({ "id": id, "task": task.name }), additions)
    }

    /// The config's own keys for the main container and its workload, at the top level; `containers`; and
    /// whatever `additions` the backend has for the workload and for each container.
    fn new(shape: &Shape, about: &Value, additions: impl Fn(Option<&Container>) -> Value) -> Self {
        let workload = &shape.workload;
        let container = |container: &Container, role: &str| {
            // The places that the built-in jobspecs leave to add to see only their container.
            let own = json!({ role: true, "vars": shape.vars });
            merged([json!(container), derived(container), about.clone(), own, additions(Some(container))])
        };
        let init: Vec<_> = workload.init.iter().map(|init| container(init, "is_init")).collect();
        let sidecars: Vec<_> =
            workload.sidecars.iter().map(|sidecar| container(sidecar, "is_sidecar")).collect();
        let runner = container(&workload.main, "is_runner");
        let containers = [&init[..], &sidecars, std::slice::from_ref(&runner)].concat();
        // Not with `json!`, which would copy each.
        let whole = Value::from_iter([
            ("containers", Value::from(containers)),
            ("init", init.into()),
            ("sidecars", sidecars.into()),
            ("runner", runner.clone().into()),
        ]);
        let mut context =
            merged([json!(workload), json!(workload.placement), runner.into(), whole, additions(None)]);
        context.retain(|key, _| !["main", "placement"].contains(&key.as_str()));
        Self(context)
    }
}

impl From<Context> for Value {
    fn from(context: Context) -> Self {
        context.0.into()
    }
}

/// The keys whose form in the model is no use to a template.
fn derived(container: &Container) -> Value {
    let secrets = container.env.iter().filter(|(_, value)| matches!(value, model::Value::Secret(_)));
    json!({
        "env": container.plain_env().map(|(name, text)| (name.to_owned(), text.into())).collect::<Map<_, _>>(),
        "secrets": secrets.map(|(name, _)| name).collect::<Vec<_>>(),
        "user": container.user.as_ref().map(ToString::to_string),
        "group": container.group.as_ref().map(ToString::to_string),
        "cpu": container.cpu().millicores().map(|millicores| f64::from(millicores) / 1000.0),
        "memory": container.memory(),
        "memory_mb": container.memory().in_mebibytes(),
    })
}

/// Later objects win. What is unset is left out, so that using it is an error, not an empty string.
fn merged<const N: usize>(objects: [Value; N]) -> Map<String, Value> {
    let mut all = Map::new();
    for object in objects {
        if let Value::Object(entries) = object {
            all.extend(entries);
        }
    }
    all.retain(|_, value| !value.is_null());
    all
}
