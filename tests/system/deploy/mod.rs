//! Each way to deploy, with the commands that its page of the docs gives, and an image of the Dockerfile.
//! The simulated GitHub is on loopback, so whatever must reach it is on the host's network.

mod compose;
mod helm;
mod nomad;
mod terraform;

use std::{process::Command, sync::LazyLock};

use gha_dispatcher::sim::{Conclusion, GitHub, Job, Settings};

use crate::{
    manual::Shell,
    support::{BINARY, eventually},
};

const REPOSITORY: &str = "acme/app";
/// Text that Handlebars, HCL, Nomad, Go's templates, Helm or Kubernetes would each like to expand.
const AWKWARD: &str = r#"{{ x }} {{{y}}} ${z} $${z} %{ if } $(HOME) $$ `"\ [[ é"#;

fn image() -> &'static str {
    static IMAGE: LazyLock<String> = LazyLock::new(|| {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/deploy/build-image");
        let output = Command::new(script).arg(BINARY).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    });
    &IMAGE
}

/// A program, to be run in the project's root.
fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

/// The command's standard output, or else all that it wrote. The simulated GitHub goes on meanwhile.
async fn attempt(command: &mut Command) -> Result<String, String> {
    let command = std::mem::replace(command, Command::new(""));
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await.unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(out) } else { Err(out + &errors) }
}

async fn run(command: &mut Command) -> String {
    let shown = format!("{command:?}");
    attempt(command).await.unwrap_or_else(|said| panic!("{shown}: {said}"))
}

/// A pool's keys for the test image, whose name is a template, with a comment that must arrive as it is.
fn test_runner() -> String {
    format!(
        "# {AWKWARD}\nimage = 'gha-dispatcher-test:{{{{vars.tag}}}}'\nvars.tag = '1'\n\
         command = ['/home/runner/run.sh']\nhost_network = true\ncpu = 0.1\nmemory = '64 MiB'\n"
    )
}

fn pool(label: &str) -> String {
    format!("[pools.{label}]\nlabels = ['{label}']\n{}", test_runner())
}

/// The simulated GitHub, with the jobs that show a deployment at work.
struct Workflows(GitHub);

impl Workflows {
    async fn new() -> Self {
        Self(GitHub::start(Settings::default()).await.unwrap())
    }

    fn config(&self, backend: &str, label: &str) -> String {
        let url = self.0.url(REPOSITORY);
        format!("[github]\nurl = '{url}'\npoll_interval = '500ms'\n[{backend}]\n{}", pool(label))
    }

    /// With the variables that the pages have their reader export.
    fn shell(&self) -> Shell {
        Shell::new().envs([("GITHUB_TOKEN", self.0.token().as_str()), ("IMAGE", image())])
    }

    /// Runs a page's `steps`, with this GitHub and the test image in their config, and further `changes`.
    async fn follow(&self, shell: &Shell, steps: &str, changes: &[(&str, &str)]) {
        let (url, pool) = (self.0.url(REPOSITORY), format!("[pools.default]\n{}", test_runner()));
        let ours = [("https://github.com/OWNER/NAME", url.as_str()), ("[pools.default]\n", &pool)];
        shell.run(steps, &[&ours, changes].concat()).await;
    }

    /// Returns once a new job is running. It runs until [`finish`](Self::finish).
    async fn start(&self, repository: &str, label: &str) {
        let name = format!("job-{}", self.0.jobs().len());
        self.0.queue(repository, Job::new(&name, [label]).endless());
        let has_runner = async || self.0.job(&name).is_some_and(|job| job.runner_name.is_some());
        eventually(&format!("a job of {repository} starts on `{label}`"), has_runner).await;
    }

    /// Ends every job, and checks that each one's runner was still there.
    async fn finish(&self) {
        let jobs = self.0.jobs();
        jobs.iter().for_each(|job| self.0.finish(job.id, Conclusion::Success));
        eventually("no registration is left", async || self.0.counts().registrations == 0).await;
        assert_eq!((self.0.counts().succeeded, self.0.counts().killed), (jobs.len(), 0));
    }
}
