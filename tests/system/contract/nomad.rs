use super::{Docker, Process, Subject};
use crate::support::Namespace;

/// Nomad, with the driver that runs the same images or commands as the backend `Like`.
pub struct Nomad<Like> {
    namespace: Namespace,
    like: Like,
}

impl<Like: Subject> Subject for Nomad<Like> {
    async fn new() -> Self {
        Self { namespace: Namespace::new().await, like: Like::new().await }
    }

    fn table(&self) -> String {
        "[nomad]".into()
    }

    fn env(&self) -> Vec<(String, String)> {
        self.namespace.env().into_iter().collect()
    }

    fn container_keys(&self) -> Vec<String> {
        self.like.container_keys()
    }

    fn pool_keys(&self) -> Vec<String> {
        match self.container_keys().is_empty() {
            true => vec![r#"driver = "raw_exec""#.into()],
            false => self.like.pool_keys(),
        }
    }

    fn runner_command(&self) -> Vec<String> {
        self.like.runner_command()
    }

    fn exit_words(code: u8) -> String {
        format!("Exit Code: {code}")
    }

    async fn objects(&self, prefix: &str) -> Vec<String> {
        let all = [self.namespace.jobs().await, self.namespace.job_variables().await].concat();
        all.into_iter().filter(|name| name.trim_start_matches("nomad/jobs/").starts_with(prefix)).collect()
    }

    async fn description(&self, runner: &str) -> String {
        serde_json::json!([self.namespace.job(runner).await, self.namespace.allocations(runner).await])
            .to_string()
    }

    async fn plant(&self, name: &str) {
        let job = r#"job "NAME" {
            type = "batch"
            group "runner" {
                task "runner" {
                    driver = "raw_exec"
                    config { command = "/usr/bin/true" }
                }
            }
        }"#;
        self.namespace.run_job(&job.replace("NAME", name)).await;
        self.namespace
            .put_variable(&format!("nomad/jobs/{name}"), serde_json::json!({ "key": "value" }))
            .await;
    }
}

mod raw_exec {
    use super::*;

    contract!(Nomad<Process>, #[ignore = "needs Nomad"]);
    cases!(
        Nomad<Process>,
        #[ignore = "needs Nomad"]
        [delivery::secrets_come_from_nomad_variables]
    );
}

mod docker {
    use super::*;

    contract!(Nomad<Docker>, #[ignore = "needs Nomad and Docker"]);
    container_contract!(Nomad<Docker>, #[ignore = "needs Nomad and Docker"]);
    cases!(
        Nomad<Docker>,
        #[ignore = "needs Nomad and Docker"]
        [delivery::secrets_come_from_nomad_variables]
    );
}
