//! `check`: is the config sound, and what does it offer?

use anyhow::Result;
use serde_json::{Value, json};

use super::{Common, say, text::counted};
use crate::model::{Pool, Schedule, Task};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher check
  gha-dispatcher check --config config/fdio.toml --json")]
pub struct Check {
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn run(self, common: &Common) -> Result<()> {
        let config = common.load()?.config;
        let (url, prefix) = (&config.github.site.url, config.owner.prefix());
        if self.json {
            let pools: Vec<Value> = config.pools.iter().map(describe).collect();
            let tasks: Vec<Value> = config.tasks.iter().map(|task| describe_task(task)).collect();
            let url = config.has_github().then_some(url);
            let report = json!({ "name": config.name, "url": url, "runner_prefix": prefix, "pools": pools, "tasks": tasks });
            say(format!("{report:#}"));
            return Ok(());
        }
        let duty = match config.pools.is_empty() {
            true => format!("has only tasks, with runs named {}*", config.owner.task_prefix()),
            false => format!("serves {url} with runners named {prefix}*"),
        };
        say(format!("{} is valid: `{}` {duty}", common.path().display(), config.name));
        for pool in config.pools.iter() {
            let (runners, shapes) = (counted(pool.max, "runner"), counted(pool.shapes.len(), "shape"));
            say(format!("\npool {}: up to {runners}, {shapes}", pool.name));
            let mut rows = vec![("labels", join(&pool.labels)), ("require", join(&pool.require))];
            rows.extend(pool.choices.iter().map(|group| (group.name.as_str(), join(&group.labels))));
            for (name, labels) in rows.into_iter().filter(|(_, labels)| !labels.is_empty()) {
                say(format!("  {name:<10} {labels}"));
            }
        }
        for task in &config.tasks {
            let when =
                task.schedule.as_ref().map_or("by hand".into(), |Schedule { cron, time_zone, suspend }| {
                    format!("at {cron} in {time_zone}{}", if *suspend { ", but suspended" } else { "" })
                });
            say(format!("\ntask {}: on {}, {when}", task.name, task.shape.backend));
        }
        Ok(())
    }
}

fn describe_task(task: &Task) -> Value {
    let (backend, image) = (task.shape.backend, &task.shape.workload.main.image);
    json!({ "name": task.name, "id": task.id, "backend": backend, "image": image, "schedule": task.schedule })
}

fn describe(pool: &Pool) -> Value {
    let shapes = pool.shapes.values().map(|shape| {
        json!({ "picks": shape.name.picks, "backend": shape.backend, "image": shape.workload.main.image })
    });
    json!({
        "name": pool.name,
        "max": pool.max,
        "labels": texts(&pool.labels),
        "require": texts(&pool.require),
        "shapes": shapes.collect::<Vec<_>>(),
    })
}

fn texts(labels: &[impl ToString]) -> Vec<String> {
    labels.iter().map(ToString::to_string).collect()
}

fn join(labels: &[impl ToString]) -> String {
    texts(labels).join(", ")
}
