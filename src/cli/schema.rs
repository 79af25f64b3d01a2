//! `schema`: the config's JSON Schema, for editors.

use super::say;
use crate::config;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  gha-dispatcher schema > gha-dispatcher.schema.json

Then begin the config with this line: #:schema ./gha-dispatcher.schema.json")]
pub struct Schema;

impl Schema {
    pub fn run(self) -> anyhow::Result<()> {
        say(format!("{:#}", config::schema()));
        Ok(())
    }
}
