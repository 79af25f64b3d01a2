use super::{Docker, Process, Subject};
use crate::support::Namespace;

/// Nomad, with the driver that runs the same images or commands as the backend `Like`.
pub struct Nomad<Like> {
    pub namespace: Namespace,
    pub like: Like,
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
    use crate::{contract::Trial, support::Registry};

    #[tokio::test]
    #[ignore = "needs Docker and a registry"]
    async fn a_private_image_is_pulled_with_a_password_that_the_runner_never_sees() {
        let registry = Registry::start().await;
        let image = registry.publish("runner:2", "first");
        let awkward = "# \"two\"\nlines ${x} \\ é";
        let keys = format!(
            "image = {image:?}\nregistry_auth = {{ username = {:?}, password.env = 'PASSWORD' }}
             env = {{ SECRET.env = 'AWKWARD' }}\nfiles = {{ '/secret'.content.env = 'AWKWARD' }}",
            Registry::USER
        );
        let trial = Trial::new(Nomad::<Docker>::new().await).await.pool(&keys);
        let trial = trial.env("PASSWORD", Registry::PASSWORD).env("AWKWARD", awkward).start();
        let output =
            trial.output(r#"printf %s "$SECRET"; cat /secret; env; cat /secrets/* /local/*; true"#).await;
        assert!(output.starts_with(&awkward.repeat(2)) && output.contains("EDITION=first"), "{output}");
        assert!(!output.contains(Registry::PASSWORD), "{output}");
    }

    #[tokio::test]
    #[ignore = "needs Nomad and Docker"]
    async fn a_check_with_teardown_ends_the_runner_only_once_it_fails() {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let timing = "interval = '1s', delay = '3s', retries = 3, teardown = true";
        let http = format!("http = {{ port = {port}, path = '/passwd', headers.X-Probe = 'yes' }}");
        let keys =
            format!("checks = [{{ probe.tcp = {port}, {timing} }}, {{ probe = {{ {http} }}, {timing} }}]");
        let script = format!("httpd -p 127.0.0.1:{port} -h /etc; exec /home/runner/run.sh");
        let trial = Trial::new(Nomad::<Docker>::new().await).await.pool(&keys).script(&script).start();
        assert_eq!(trial.output("sleep 9; printf healthy").await, "healthy");
        trial.queue(trial.job("doomed").script("killall httpd; sleep 80"));
        trial.reaches("doomed", |job| job.killed).await;
    }

    contract!(Nomad<Docker>, #[ignore = "needs Nomad and Docker"]);
    container_contract!(Nomad<Docker>, #[ignore = "needs Nomad and Docker"]);
    cases!(
        Nomad<Docker>,
        #[ignore = "needs Nomad and Docker"]
        [
            delivery::secrets_come_from_nomad_variables,
            sizing::a_job_that_uses_a_fifth_of_its_memory_is_advised_less,
            sizing::a_job_whose_step_is_killed_for_lack_of_memory_is_advised_more,
            sizing::a_runner_that_dies_for_lack_of_memory_is_advised_more,
        ]
    );
}
