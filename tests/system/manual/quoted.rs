//! A page may quote a file that is tested. These are the tests whose code the pages show.

use std::time::Duration;

use gha_dispatcher::sim::{GitHub, Job, Settings, Workflow};

use super::{
    Block,
    pages::{TESTS, files, read},
};
use crate::support::{Driver, Namespace, PATIENCE, Scene, Setup, pool};

/// Whether a test or a deployment file has all the block's lines, in order.
pub fn is_from_a_file(block: &Block) -> bool {
    let has_the_lines = |file: &str| {
        let mut lines = file.lines().map(str::trim);
        block.text.lines().all(|wanted| lines.any(|line| line == wanted.trim()))
    };
    TESTS.iter().any(|test| has_the_lines(test))
        || files("deploy").iter().any(|file| has_the_lines(&read(file)))
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_job_gets_a_runner() {
    let scene = Scene::new().await;
    let _dispatcher = scene.setup(&pool("max = 1")).start();
    scene.queue(Job::new("build", ["ci"]));
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
#[rustfmt::skip]
async fn the_simulator_runs_a_workflow() -> anyhow::Result<()> {
    let (nomad, pool) = (Namespace::new().await, Driver::RawExec.pool("ci", &["self-hosted"], ""));
    let github = GitHub::start(Settings::default()).await?;  // or GitHub::in_memory, for a paused clock
    let (url, token) = (github.url("acme/app"), github.token());  // give these to the dispatcher
    let setup = Setup::new(&format!("github.url = '{url}'\n[nomad]\n{pool}"));
    let _dispatcher = setup.envs(nomad.env()).env("GITHUB_TOKEN", token).start();
    tokio::time::timeout(PATIENCE, async {
        github.queue("acme/app", Workflow::new("CI").jobs([
            Job::new("build", ["self-hosted"]).matrix(3).takes(Duration::from_secs(2)),
            Job::hosted("report").needs("build"),
        ]));
        github.wait_until(|state| state.counts().succeeded == 4).await;
    }).await?;
    Ok(())
}
