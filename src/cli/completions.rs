//! `completions`: a script that teaches a shell our commands.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, say};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(gha-dispatcher completions bash)
  gha-dispatcher completions zsh > \"${fpath[1]}/_gha-dispatcher\"
  gha-dispatcher completions fish > ~/.config/fish/completions/gha-dispatcher.fish")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<()> {
        // By way of a buffer, since the library panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
        say(String::from_utf8(script)?.trim_end());
        Ok(())
    }
}
