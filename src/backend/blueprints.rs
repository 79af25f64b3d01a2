//! Every shape's and task's jobspec, compiled and known to render.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use anyhow::{Context as _, Result, anyhow};
use serde_json::json;

use super::{Dialect, Order, TaskOrder, Unsupported};
use crate::{
    config::{self, Config},
    jobspec::{self, Context, Jobspecs},
    model::{BackendKind, Fit, LabelPattern, Pool, RunnerId, Shape, Task, TaskRunId, short_hash},
};

pub struct Blueprints {
    dispatcher: Arc<str>,
    all: BTreeMap<BackendKind, Blueprint>,
}

struct Blueprint {
    dialect: Arc<dyn Dialect>,
    jobspecs: Jobspecs,
}

impl Blueprints {
    /// Checks each shape and task of `config` as far as that is possible offline.
    pub fn new(config: &Config) -> Result<Self> {
        let mut blueprints = Self { dispatcher: config.name.clone(), all: BTreeMap::new() };
        for pool in config.pools.iter() {
            for shape in pool.shapes.values() {
                let blueprint = blueprints.compile(shape, config)?;
                let admitted = blueprint.dialect.admit(&shape.workload);
                admitted.map_err(|unsupported| refusal("pool", shape, unsupported))?;
                let text = blueprint.render(&config.owner.sample_runner(), &sample_fit(pool, shape))?;
                blueprint.dialect.check(&text, &shape.workload).with_context(|| place(shape))?;
            }
        }
        for task in &config.tasks {
            let dialect = blueprints.compile(&task.shape, config)?.dialect.clone();
            let admitted = dialect.admit(&task.shape.workload).and_then(|()| dialect.admit_task(task));
            admitted.map_err(|unsupported| refusal("task", &task.shape, unsupported))?;
            for order in blueprints.sample_orders(task)? {
                dialect.check_task(&order).with_context(|| place(&task.shape))?;
            }
        }
        Ok(blueprints)
    }

    /// Renders the jobspec of `runner`.
    pub fn order(&self, runner: &RunnerId, fit: &Fit) -> Result<Order> {
        let jobspec = self.of(&fit.shape)?.render(runner, fit)?;
        Ok(Order { runner: runner.clone(), workload: fit.shape.workload.clone(), jobspec })
    }

    /// Renders the jobspec of a run by hand.
    pub fn run_order(&self, task: &Arc<Task>, run: &TaskRunId, is_attended: bool) -> Result<TaskOrder> {
        let mut order = self.schedule_order(task)?;
        let blueprint = self.of(&task.shape)?;
        if !is_attended {
            let admitted = blueprint.dialect.admit_detached(task);
            admitted.map_err(|unsupported| refusal("task", &task.shape, unsupported))?;
        }
        (order.name, order.is_attended) = (run.to_string(), is_attended);
        order.jobspec = blueprint.render_task(&order.name, task)?;
        Ok(order)
    }

    /// Renders the jobspec of the task's schedule.
    pub fn schedule_order(&self, task: &Arc<Task>) -> Result<TaskOrder> {
        let name = task.id.schedule();
        let jobspec = self.of(&task.shape)?.render_task(&name, task)?;
        let revision =
            short_hash(&json!([task.shape.revision, task.rules, task.schedule, jobspec]).to_string());
        let (task, dispatcher) = (task.clone(), self.dispatcher.clone());
        Ok(TaskOrder { name, task, jobspec, revision, dispatcher, is_attended: false })
    }

    /// A run that is never made, and the task's schedule if it has one.
    pub fn sample_orders(&self, task: &Arc<Task>) -> Result<Vec<TaskOrder>> {
        let schedule = task.schedule.as_ref().map(|_| self.schedule_order(task));
        [self.run_order(task, &task.id.run(0), true)].into_iter().chain(schedule).collect()
    }

    fn of(&self, shape: &Shape) -> Result<&Blueprint> {
        self.all.get(&shape.backend).ok_or_else(|| anyhow!("{} is not in this config", shape.name))
    }

    fn compile(&mut self, shape: &Shape, config: &Config) -> Result<&Blueprint> {
        let blueprint = match self.all.entry(shape.backend) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let dialect = super::dialect(shape.backend, config);
                entry.insert(Blueprint { jobspecs: Jobspecs::new(dialect.template())?, dialect })
            }
        };
        shape.jobspec.iter().try_for_each(|own| blueprint.jobspecs.add(own))?;
        Ok(blueprint)
    }
}

impl Blueprint {
    fn render(&self, runner: &RunnerId, fit: &Fit) -> Result<String> {
        let context = Context::of_runner(runner, fit, |of| self.dialect.additions(&fit.shape.workload, of));
        self.render_shape(&fit.shape, context)
    }

    fn render_task(&self, id: &str, task: &Task) -> Result<String> {
        let context = Context::of_task(id, task, |of| self.dialect.additions(&task.shape.workload, of));
        self.render_shape(&task.shape, context)
    }

    fn render_shape(&self, shape: &Shape, context: Context) -> Result<String> {
        let text = self.jobspecs.render(shape.jobspec.as_ref(), context);
        text.with_context(|| format!("cannot render {}", shape.name))
    }
}

fn place(shape: &Shape) -> String {
    format!("{}, rendered for {}", jobspec::name(shape.jobspec.as_ref()), shape.name)
}

/// A runner of `shape`, with a made-up value for each `*`.
pub(super) fn sample_fit(pool: &Pool, shape: &Arc<Shape>) -> Fit {
    let carried = pool.patterns().map(|pattern| match pattern {
        LabelPattern::Exact(label) => label.clone(),
        LabelPattern::Prefix(prefix) => format!("{prefix}1").into(),
    });
    Fit { shape: shape.clone(), labels: carried.chain(shape.name.picks.iter().cloned()).collect() }
}

/// `kind` is "pool" or "task".
fn refusal(kind: &str, shape: &Shape, Unsupported { key, container, why }: Unsupported) -> config::Error {
    let is_init = |name: &String| shape.workload.init.iter().any(|init| init.name == *name);
    let (line_of, what) = match &container {
        None => (key, format!("`{key}`")),
        Some(name) => {
            (if is_init(name) { "init" } else { "sidecars" }, format!("`{key}` of container `{name}`"))
        }
    };
    let place =
        shape.origins.get(line_of).cloned().unwrap_or_else(|| format!("{kind} `{}`", shape.name.pool));
    config::Error::new(place, format!("the {} backend cannot honour {what}: {why}", shape.backend))
}
