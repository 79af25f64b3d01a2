//! `init`: a first config, from a checkout's workflows.

use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result, bail, ensure};
use url::Url;

use super::{Common, findings, origin, say};
use crate::{
    config::{Config, Environment},
    daemon::Setup,
    workflows::{self, Survey},
};

const PLACEHOLDER: &str = "https://github.com/OWNER/NAME";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher init --backend docker
  gha-dispatcher init ../widgets --repo acme/widgets --config widgets.toml")]
pub struct Init {
    /// The checkout whose workflows the pools are to serve
    #[arg(default_value = ".")]
    checkout: PathBuf,
    /// The repository to serve [default: the checkout's `origin`]
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<String>,
    /// Where runners run
    #[arg(long, default_value = "nomad", value_parser = origin::BACKENDS)]
    backend: String,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

impl Init {
    pub fn run(self, common: &Common) -> Result<()> {
        ensure!(self.checkout.is_dir(), "{} is not a directory", self.checkout.display());
        let has_workflows = self.checkout.join(workflows::DIRECTORY).is_dir();
        let files = if has_workflows { workflows::find(&self.checkout)? } else { Vec::new() };
        let (pools, found) = workflows::draft_pools(&Survey::of(&files)?);
        let url = self.repo.as_deref().map(origin::address).or_else(|| remote(&self.checkout));
        let (path, text) =
            (common.path(), compose(url.as_deref().unwrap_or(PLACEHOLDER), &self.backend, &pools));
        let config = Config::parse(&text, &path, Environment::default()).map_err(anyhow::Error::from);
        let config = config
            .and_then(Setup::new)
            .context("nothing was written, as the config would not be valid")?
            .config;

        let file = if self.force { File::create(&path) } else { File::create_new(&path) };
        match file.and_then(|mut file| file.write_all(text.as_bytes())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!(
                    "{} exists already\n  fix: name another file with --config, or add --force",
                    path.display()
                )
            }
            outcome => outcome.with_context(|| format!("cannot write {}", path.display()))?,
        }
        findings::print(&found);
        let names: Vec<_> = config.pools.iter().map(|pool| &*pool.name).collect();
        say(format!(
            "wrote {}; workflows read: {}; pools: {}",
            path.display(),
            files.len(),
            names.join(", ")
        ));
        let first = if url.is_none() { "set its `url`, " } else { "" };
        say(format!(
            "next: {first}set GITHUB_TOKEN, then run `gha-dispatcher doctor` and `gha-dispatcher run`"
        ));
        Ok(())
    }
}

fn compose(url: &str, backend: &str, pools: &str) -> String {
    let defaults = match backend {
        "nomad" => {
            "# NOMAD_ADDR, NOMAD_TOKEN and their kin apply. Give runners a namespace of their own.\n# namespace = \"ci\""
        }
        "kubernetes" => {
            "# The cluster and the namespace are those that kubectl would use.\n# namespace = \"ci\""
        }
        _ => "# DOCKER_HOST applies, or else the local socket.",
    };
    format!(
        "# `gha-dispatcher check` checks this file, and `gha-dispatcher schema` describes every key.\n\n\
         [github]\nurl = {}\n\
         # The token needs \"Actions: read\" and \"Administration: read and write\".\n\
         # token = {{ env = \"GITHUB_TOKEN\" }}\n\n\
         [{backend}]\n{defaults}\n\n\
         # A pool serves each job whose `runs-on` labels it has.\n{pools}",
        toml::Value::from(url)
    )
}

fn remote(checkout: &Path) -> Option<String> {
    let output =
        Command::new("git").arg("-C").arg(checkout).args(["remote", "get-url", "origin"]).output().ok()?;
    page_of(String::from_utf8(output.stdout).ok()?.trim())
}

/// The web address of a Git remote, without any credential that it holds.
fn page_of(remote: &str) -> Option<String> {
    let url = if remote.contains("://") {
        remote.into()
    } else {
        format!("ssh://{}", remote.replacen(':', "/", 1))
    };
    let url = Url::parse(&url).ok()?;
    let (host, path) = (url.host_str()?, url.path().trim_matches('/').trim_end_matches(".git"));
    let site = match url.scheme() {
        "http" | "https" => url.origin().ascii_serialization(),
        _ => format!("https://{}", host.strip_prefix("ssh.").unwrap_or(host)),
    };
    (remote.contains(':') && path.split('/').count() == 2).then(|| format!("{site}/{path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_gives_its_page_and_never_its_credential() {
        for remote in [
            "git@github.com:acme/app.git",
            "ssh://git@ssh.github.com:443/acme/app",
            "https://user:s3cret@github.com/acme/app.git/",
        ] {
            assert_eq!(page_of(remote).unwrap(), "https://github.com/acme/app");
        }
        assert_eq!(
            ["", "/srv/app.git", "../acme/app", "https://example.com/r/a/b"].map(page_of),
            [const { None }; 4]
        );
    }
}
