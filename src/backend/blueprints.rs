//! Every shape's jobspec, compiled and known to render.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use anyhow::{Context as _, Result, anyhow};

use super::{Dialect, Order, Unsupported};
use crate::{
    config::{self, Config},
    jobspec::{Context, Jobspec},
    model::{BackendKind, Fit, LabelPattern, OwnJobspec, Pool, RunnerId, Shape},
};

pub struct Blueprints(BTreeMap<(BackendKind, Option<OwnJobspec>), Blueprint>);

struct Blueprint {
    dialect: Arc<dyn Dialect>,
    jobspec: Jobspec,
}

impl Blueprints {
    /// Checks each shape of `config` as far as that is possible offline.
    pub fn new(config: &Config) -> Result<Self> {
        let mut blueprints = BTreeMap::new();
        for pool in config.pools.iter() {
            for shape in pool.shapes.values() {
                let blueprint = match blueprints.entry((shape.backend, shape.jobspec.clone())) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => {
                        let dialect = super::dialect(shape.backend, config);
                        let jobspec = Jobspec::compile(dialect.template(), shape.jobspec.as_ref())?;
                        entry.insert(Blueprint { dialect, jobspec })
                    }
                };
                blueprint
                    .dialect
                    .admit(&shape.workload)
                    .map_err(|unsupported| refusal(shape, unsupported))?;
                let text = blueprint.render(&config.owner.sample_runner(), &sample_fit(pool, shape))?;
                let name = blueprint.jobspec.name();
                blueprint
                    .dialect
                    .check(&text, &shape.workload)
                    .with_context(|| format!("{name}, rendered for {}", shape.name))?;
            }
        }
        Ok(Self(blueprints))
    }

    /// Renders the jobspec of `runner`.
    pub fn order(&self, runner: &RunnerId, fit: &Fit) -> Result<Order> {
        let shape = &fit.shape;
        let blueprint = self.0.get(&(shape.backend, shape.jobspec.clone()));
        let jobspec =
            blueprint.ok_or_else(|| anyhow!("{} is not in this config", shape.name))?.render(runner, fit)?;
        Ok(Order { runner: runner.clone(), workload: shape.workload.clone(), jobspec })
    }
}

impl Blueprint {
    fn render(&self, runner: &RunnerId, fit: &Fit) -> Result<String> {
        let context =
            Context::new(runner, fit, |container| self.dialect.additions(&fit.shape.workload, container));
        self.jobspec.render(&context).with_context(|| format!("cannot render {}", fit.shape.name))
    }
}

/// A runner of `shape`, with a made-up value for each `*`.
pub(super) fn sample_fit(pool: &Pool, shape: &Arc<Shape>) -> Fit {
    let carried = pool.patterns().map(|pattern| match pattern {
        LabelPattern::Exact(label) => label.clone(),
        LabelPattern::Prefix(prefix) => format!("{prefix}1").into(),
    });
    Fit { shape: shape.clone(), labels: carried.chain(shape.name.picks.iter().cloned()).collect() }
}

fn refusal(shape: &Shape, Unsupported { key, container, why }: Unsupported) -> config::Error {
    let is_init = |name: &String| shape.workload.init.iter().any(|init| init.name == *name);
    let (line_of, what) = match &container {
        None => (key, format!("`{key}`")),
        Some(name) => {
            (if is_init(name) { "init" } else { "sidecars" }, format!("`{key}` of container `{name}`"))
        }
    };
    let place = shape.origins.get(line_of).cloned().unwrap_or_else(|| format!("pool `{}`", shape.name.pool));
    config::Error::new(place, format!("the {} backend cannot honour {what}: {why}", shape.backend))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_jobspecs_of_the_docs_pass_the_checks() {
        let blocks = include_str!("../../docs/jobspecs.md").split("```handlebars\n").skip(1);
        let rendered = blocks.map(|block| {
            let directory = tempfile::tempdir().unwrap();
            std::fs::write(directory.path().join("own.hbs"), block.split("```").next().unwrap()).unwrap();
            let text = "github.url = 'https://github.com/o/r'\nnomad = {}
                pools.a = { labels = ['a'], jobspec = 'own.hbs', vars.shm_bytes = 64 }";
            let config = Config::parse(text, &directory.path().join("ci.toml"), Default::default()).unwrap();
            let fit = config.pools.fit(&["a"].into_iter().collect()).unwrap();
            Blueprints::new(&config).unwrap().order(&config.owner.sample_runner(), &fit).unwrap().jobspec
        });
        let rendered: Vec<String> = rendered.collect();
        assert!(
            rendered[0].contains("shm_size = 64") && rendered[1].contains("${node.unique.name}"),
            "{rendered:?}"
        );
    }
}
