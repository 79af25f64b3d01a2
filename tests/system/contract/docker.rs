use serde_json::Value;

use super::Subject;
use crate::support::{docker, docker_env, runner_image};

pub struct Docker;

fn names(listing: &str, prefix: &str) -> Vec<String> {
    let listing = docker(&listing.split(' ').collect::<Vec<_>>());
    listing.lines().filter(|name| name.starts_with(prefix)).map(Into::into).collect()
}

const CONTAINERS: &str = "ps --all --format {{.Names}}";
const VOLUMES: &str = "volume ls --quiet";
const NETWORKS: &str = "network ls --format {{.Name}}";

impl Subject for Docker {
    async fn new() -> Self {
        Self
    }

    fn table(&self) -> String {
        "[docker]".into()
    }

    fn env(&self) -> Vec<(String, String)> {
        docker_env()
    }

    fn container_keys(&self) -> Vec<String> {
        vec![format!("image = {:?}", runner_image())]
    }

    fn pool_keys(&self) -> Vec<String> {
        vec!["host_network = true".into()]
    }

    fn runner_command(&self) -> Vec<String> {
        vec!["/home/runner/run.sh".into()]
    }

    fn exit_words(code: u8) -> String {
        format!("exited with code {code}")
    }

    async fn objects(&self, prefix: &str) -> Vec<String> {
        [CONTAINERS, VOLUMES, NETWORKS].iter().flat_map(|listing| names(listing, prefix)).collect()
    }

    /// The environment is Docker's one place for a secret.
    async fn description(&self, runner: &str) -> String {
        let mut container: Value = serde_json::from_str(&docker(&["container", "inspect", runner])).unwrap();
        container[0]["Config"]["Env"].take();
        container.to_string()
    }

    /// With our labels, as a container has whose image was committed from a runner's.
    async fn plant(&self, name: &str) {
        let runner = name.trim_end_matches("-copy");
        let labels = [("owner", &runner[3..13]), ("runner", runner), ("object", runner)]
            .map(|(key, value)| format!("--label=gha_dispatcher_{key}={value}"));
        let labels = labels.each_ref().map(String::as_str);
        docker(&[&["create", "--name", name], &labels[..], &[runner_image()]].concat());
        docker(&[&["volume", "create", name], &labels[..]].concat());
    }

    fn clear(&self, prefix: &str) {
        for (listing, removal) in [(CONTAINERS, "rm --force --volumes"), (VOLUMES, "volume rm --force")] {
            for name in names(listing, prefix) {
                let _ = std::process::Command::new("docker").args(removal.split(' ')).arg(name).output();
            }
        }
    }
}

contract!(Docker, #[ignore = "needs Docker"]);
container_contract!(Docker, #[ignore = "needs Docker"]);
cases!(
    Docker,
    #[ignore = "needs Docker"]
    [
        delivery::the_reason_for_a_failure_masks_secrets,
        delivery::init_containers_run_in_order_before_the_runner,
        containers::fs_group_owns_volumes_and_files,
        sizing::a_job_that_uses_a_fifth_of_its_memory_is_advised_less,
        sizing::a_job_whose_step_is_killed_for_lack_of_memory_is_advised_more,
        sizing::a_runner_that_dies_for_lack_of_memory_is_advised_more,
    ]
);
cases!(
    Docker,
    #[ignore = "needs Nomad and Docker"]
    [delivery::secrets_come_from_nomad_variables]
);
