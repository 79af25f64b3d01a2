//! `render`: what would a job with these labels launch?

use anyhow::Result;
use serde_json::json;

use super::{Common, say};
use crate::model::Labels;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher render self-hosted linux
  gha-dispatcher render self-hosted,large | nomad job validate -")]
pub struct Render {
    /// The job's `runs-on` labels, apart or with commas between them
    #[arg(required = true, value_name = "LABEL", value_delimiter = ',')]
    labels: Vec<String>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Render {
    pub fn run(self, common: &Common) -> Result<()> {
        let setup = common.load()?;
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
