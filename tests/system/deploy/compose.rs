//! docs/deploy.md.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use super::{REPOSITORY, Workflows, image, program, run};
use crate::{
    manual::{Shell, example},
    support::eventually,
};

/// Any free port, as the dispatcher is on the host's network.
const LISTEN: &str = "listen = '127.0.0.1:0'\n";

/// Dropping it takes the project down.
struct Project(Shell);

impl Project {
    async fn start(workflows: &Workflows) -> Self {
        let variables = [("DISPATCHER_IMAGE", image()), ("DISPATCHER_NETWORK", "host")];
        let project = Self(Shell::new().envs(variables));
        let steps = format!("GITHUB_TOKEN={}\n{}", workflows.0.token(), example("deploy", "compose up"));
        let changes = [
            ("docker compose", "docker-compose"),
            ("NAME=gha-dispatcher", &format!("NAME=test-{:08x}", fastrand::u32(..))),
            ("[github]", &format!("{LISTEN}[github]")),
        ];
        workflows.follow(&project.0, &steps, &changes).await;
        project
    }

    /// Replaces the file, as an editor does.
    fn save(&self, config: &str) {
        let draft = self.0.root().join("deploy/compose/config/draft");
        fs::write(&draft, format!("{LISTEN}{config}")).unwrap();
        fs::set_permissions(&draft, PermissionsExt::from_mode(0o644)).unwrap();
        fs::rename(&draft, draft.with_file_name("gha-dispatcher.toml")).unwrap();
    }

    fn compose(&self, arguments: &[&str]) -> Command {
        self.0.command(&format!("cd deploy/compose; docker-compose {}", arguments.join(" ")))
    }

    async fn container(&self) -> Value {
        let id = run(&mut self.compose(&["ps", "-q", "dispatcher"])).await;
        let found = run(program("docker").args(["inspect", id.trim()])).await;
        serde_json::from_str::<Value>(&found).unwrap()[0].take()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.compose(&["logs"]).status();
        }
        let _ = self.compose(&["down"]).output();
    }
}

#[tokio::test]
#[ignore = "needs Nomad, Docker, Compose and OpenTofu"]
async fn compose_runs_jobs_through_a_reload_a_crash_and_an_upgrade() {
    let workflows = Workflows::new().await;
    let project = Project::start(&workflows).await;
    workflows.start(REPOSITORY, "linux").await;
    let id = project.container().await["Id"].take();
    let is_healthy = async || project.container().await["State"]["Health"]["Status"] == "healthy";
    eventually("the image's health check passes", is_healthy).await;
    let processes = run(program("docker").args(["top", id.as_str().unwrap(), "-o", "pid,uid"])).await;
    assert!(processes.lines().skip(1).all(|line| line.ends_with("65532")), "{processes}");

    project.save(&workflows.config("docker", "second"));
    run(&mut project.compose(&["exec", "-T", "dispatcher", "gha-dispatcher", "check"])).await;
    run(&mut project.compose(&["kill", "-s", "HUP"])).await;
    workflows.start(REPOSITORY, "second").await;
    let container = project.container().await;
    assert_eq!((&container["Id"], &container["RestartCount"]), (&id, &json!(0)));

    kill(Pid::from_raw(container["State"]["Pid"].as_i64().unwrap() as i32), Signal::SIGKILL).unwrap();
    eventually("it is restarted", async || project.container().await["RestartCount"] == 1).await;

    run(&mut project.compose(&["up", "-d", "--force-recreate"])).await;
    assert_ne!(project.container().await["Id"], id);
    workflows.start(REPOSITORY, "second").await;
    let runners: Vec<_> = workflows.0.jobs().into_iter().filter_map(|job| job.runner_name).collect();
    workflows.finish().await;
    eventually("the runners' containers are gone", async || {
        let containers = run(program("docker").args(["ps", "--all"])).await;
        !runners.iter().any(|runner| containers.contains(runner))
    })
    .await;
}
