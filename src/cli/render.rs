//! `render`: what would a job with these labels, or a task, launch?

use anyhow::Result;
use serde_json::json;

use super::{Common, say};
use crate::model::Labels;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher render self-hosted linux
  gha-dispatcher render self-hosted,large | nomad job validate -
  gha-dispatcher render --task prune")]
pub struct Render {
    /// The job's `runs-on` labels, apart or with commas between them
    #[arg(required_unless_present = "task", value_name = "LABEL", value_delimiter = ',')]
    labels: Vec<String>,
    /// A task, in place of labels
    #[arg(long, value_name = "NAME", conflicts_with = "labels")]
    task: Option<String>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Render {
    pub fn run(self, common: &Common) -> Result<()> {
        let setup = common.load()?;
        if let Some(name) = &self.task {
            let task = setup.config.task(name)?;
            let (jobspec, backend) =
                (setup.blueprints.run_order(task, &task.id.run(0), true)?.jobspec, task.shape.backend);
            say(if self.json {
                format!("{:#}", json!({ "task": name, "backend": backend, "jobspec": jobspec }))
            } else {
                let note = "A run adds the name, metadata, secrets, files and the task's rules.";
                format!("# Task {name}, on {backend}. {note}\n{}", jobspec.trim())
            });
            return Ok(());
        }
        let asked: Labels =
            self.labels.iter().map(|label| label.trim()).filter(|label| !label.is_empty()).collect();
        let fit = setup.config.pools.fit(&asked)?;
        let jobspec = setup.blueprints.order(&setup.config.owner.sample_runner(), &fit)?.jobspec;
        let (shape, labels) = (&fit.shape, &fit.labels);
        let (pool, picks, backend) = (&shape.name.pool, &shape.name.picks, shape.backend);
        say(if self.json {
            let report = json!({ "pool": pool, "picks": picks, "backend": backend, "labels": labels, "jobspec": jobspec });
            format!("{report:#}")
        } else {
            // Comments in HCL and in YAML alike, so that the output can go to the backend's own tools.
            let note = "A launch adds the name, metadata, secrets and files.";
            format!("# Pool {pool}, on {backend}. {note}\n# Labels: {labels}\n{}", jobspec.trim())
        });
        Ok(())
    }
}
