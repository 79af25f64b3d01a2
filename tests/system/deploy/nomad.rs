//! docs/deploy.md.

use std::{fs, net::TcpListener, process::Command};

use gha_dispatcher::sim::{App, Webhook};
use serde_json::{Value, json};

use super::{AWKWARD, REPOSITORY, Workflows, image, program, run};
use crate::{
    manual::example,
    support::{Cluster, Namespace, POLICY, eventually, eventually_some},
};

const NAME: &str = "gha-dispatcher";

/// A dispatcher's service job. Dropping it prints its logs if the test is failing.
pub struct Service<'a> {
    pub namespace: &'a Namespace,
    pub name: &'a str,
}

impl Service<'_> {
    /// Nomad's own command, with the management token.
    fn nomad(&self, arguments: &[&str]) -> Command {
        let mut command = program("nomad");
        command.envs(self.namespace.cluster.env("server")).env("NOMAD_NAMESPACE", &self.namespace.name);
        command.args(arguments);
        command
    }

    pub async fn grant(&self, policy_name: &str, rules: &str) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, rules).unwrap();
        let apply = ["acl", "policy", "apply", "-namespace", &self.namespace.name, "-job", self.name];
        run(self.nomad(&apply).arg(policy_name).arg(file.path())).await;
    }

    pub async fn put_token(&self, token: &str) {
        self.namespace
            .put_variable(&format!("nomad/jobs/{}", self.name), json!({ "GITHUB_TOKEN": token }))
            .await;
    }

    pub async fn submit(&self, variables: impl IntoIterator<Item = (&str, &str)>) {
        let variables = variables.into_iter().map(|(name, value)| format!("-var={name}={value}"));
        run(self.nomad(&["job", "run", "-detach"]).args(variables).arg("jobspecs/dispatcher.nomad.hcl"))
            .await;
    }

    /// Waits until Nomad has found that version of the job healthy, and returns its allocations.
    pub async fn deployed(&self, version: u64) -> Vec<Value> {
        eventually(&format!("version {version} of {} is deployed", self.name), async || {
            let deployment = self.namespace.api.get(&format!("job/{}/deployment", self.name)).await;
            deployment["JobVersion"] == version && deployment["Status"] == "successful"
        })
        .await;
        self.running().await
    }

    async fn running(&self) -> Vec<Value> {
        let all = self.namespace.allocations(self.name).await.into_iter();
        all.filter(|allocation| allocation["ClientStatus"] == "running").collect()
    }

    pub async fn file(&self, name: &str) -> String {
        let id = self.running().await[0]["ID"].take();
        run(&mut self.nomad(&["alloc", "fs", id.as_str().unwrap(), &format!("run/local/{name}")])).await
    }

    /// With the policy as we document it, and the token.
    async fn prepare(&self, workflows: &Workflows) {
        let namespace = &self.namespace.name;
        let rules = POLICY.replace(r#"namespace "ci""#, &format!(r#"namespace "{namespace}""#));
        self.grant(&format!("{NAME}-{namespace}"), &rules).await;
        self.put_token(&workflows.0.token()).await;
    }

    async fn submit_with(&self, variables: &[(&str, &str)]) {
        let always = [("image", image()), ("namespace", &self.namespace.name)];
        self.submit(always.iter().chain(variables).copied()).await;
    }
}

impl Drop for Service<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.nomad(&["job", "status", self.name]).status();
            let _ = self.nomad(&["alloc", "logs", "-stderr", "-job", self.name]).status();
        }
    }
}

#[tokio::test]
#[ignore = "needs Nomad, Docker, Compose and OpenTofu"]
async fn the_service_job_takes_a_new_config_and_token_from_its_variables_with_no_restart() {
    let (workflows, cluster) = (Workflows::new().await, Cluster::shared());
    let shell = workflows.shell().envs(cluster.env("server")).envs([("NOMAD_VAR_host_network", "true")]);
    workflows.follow(&shell, example("deploy", "nomad job run"), &[]).await;

    let namespace = Namespace::named(&cluster, "ci").await;
    let service = Service { namespace: &namespace, name: NAME };
    let put_config = async |config: &str| {
        namespace.put_variable("nomad/jobs/gha-dispatcher/dispatcher", json!({ "config": config })).await;
    };
    workflows.start(REPOSITORY, "nomad").await;
    let allocation = service.deployed(0).await[0]["ID"].take();
    let first = fs::read_to_string(shell.root().join("gha-dispatcher.toml")).unwrap();
    assert_eq!(service.file("gha-dispatcher.toml").await, first);
    assert!(!namespace.job(NAME).await.to_string().contains(&workflows.0.token()));

    put_config("not [ a config").await;
    eventually("the bad config arrives", async || service.file("gha-dispatcher.toml").await != first).await;
    workflows.start(REPOSITORY, "nomad").await;

    service.put_token("revoked").await;
    put_config(&workflows.config("nomad", "second")).await;
    let refusals = || workflows.0.traffic().requests.iter().any(|request| request.status == Some(401));
    eventually("GitHub is shown the wrong token", async || refusals()).await;
    service.put_token(&workflows.0.token()).await;
    workflows.start(REPOSITORY, "second").await;

    let now = service.running().await[0].take();
    assert_eq!((&now["ID"], &now["TaskStates"]["run"]["Restarts"]), (&allocation, &json!(0)));
    let health = ["alloc", "exec", "-i=false", "-job", NAME, "gha-dispatcher", "health", "--ready"];
    run(&mut service.nomad(&health)).await;
    workflows.finish().await;
    eventually("only the dispatcher is left", async || namespace.live_jobs().await == [NAME]).await;
}

#[tokio::test]
#[ignore = "needs Nomad, Docker, Compose and OpenTofu"]
async fn an_update_that_cannot_start_is_reverted_and_ends_no_job() {
    let (workflows, namespace) = (Workflows::new().await, Namespace::new().await);
    let service = Service { namespace: &namespace, name: NAME };
    let config = workflows.config("nomad", "first");
    service.prepare(&workflows).await;
    service.submit_with(&[("host_network", "true"), ("config", &config)]).await;
    workflows.start(REPOSITORY, "first").await;
    service.deployed(0).await;

    service.submit_with(&[("host_network", "true"), ("config", "not [ a config")]).await;
    service.deployed(2).await;
    assert_eq!(service.file("gha-dispatcher.toml").await, config);
    workflows.start(REPOSITORY, "first").await;
    workflows.finish().await;
}

#[tokio::test]
#[ignore = "needs Nomad, Docker, Compose and OpenTofu"]
async fn a_rolling_update_of_two_copies_starts_one_runner_for_each_job() {
    let (workflows, namespace) = (Workflows::new().await, Namespace::new().await);
    let service = Service { namespace: &namespace, name: NAME };
    let config = workflows.config("nomad", "first");
    let submit = async |memory| {
        service
            .submit_with(&[
                ("host_network", "true"),
                ("copies", "2"),
                ("config", &config),
                ("memory", memory),
            ])
            .await
    };
    service.prepare(&workflows).await;
    submit("128").await;
    let before = service.deployed(0).await;
    workflows.start(REPOSITORY, "first").await;

    submit("160").await;
    workflows.start(REPOSITORY, "first").await;
    let after = service.deployed(1).await;
    assert_eq!((before.len(), after.len()), (2, 2));
    assert!(after.iter().all(|new| before.iter().all(|old| old["ID"] != new["ID"])));
    workflows.start(REPOSITORY, "first").await;
    assert_eq!(workflows.0.counts().registrations, 3);
    workflows.finish().await;
}

/// On the bridge, 127.0.0.1 is the container itself. So GitHub is away, and the job is alive but not ready.
#[tokio::test]
#[ignore = "needs Nomad, Docker, Compose and OpenTofu"]
async fn on_the_default_network_only_health_is_published() {
    let (workflows, namespace) = (Workflows::new().await, Namespace::new().await);
    let service = Service { namespace: &namespace, name: NAME };
    service.prepare(&workflows).await;
    service.submit_with(&[("config", &workflows.config("nomad", "first"))]).await;

    let find = async || service.running().await.first()?["ID"].as_str().map(String::from);
    let id = eventually_some("the dispatcher runs", find).await;
    let ports =
        namespace.api.get(&format!("allocation/{id}")).await["AllocatedResources"]["Shared"]["Ports"].take();
    let [port] = &ports.as_array().unwrap()[..] else { panic!("{ports}") };
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let status = async |path| {
        let reply = http.get(format!("http://127.0.0.1:{}{path}", port["Value"])).send().await;
        reply.ok().map(|reply| reply.status().as_u16())
    };
    eventually("it is alive", async || status("/healthz").await == Some(200)).await;
    assert_eq!([status("/readyz").await, status("/").await], [Some(503), Some(404)]);
}

#[tokio::test]
#[ignore = "needs Nomad, Docker, Compose and OpenTofu"]
async fn an_apps_key_a_webhooks_secret_and_a_file_come_from_the_jobs_variables() {
    let (workflows, namespace) = (Workflows::new().await, Namespace::new().await);
    let service = Service { namespace: &namespace, name: NAME };
    service.prepare(&workflows).await;
    let items = json!({ "APP_KEY": App::private_key(), "WEBHOOK_SECRET": AWKWARD });
    namespace.put_variable("nomad/jobs/gha-dispatcher", items).await;
    namespace.put_variable("nomad/jobs/gha-dispatcher/dispatcher", json!({ "notes.txt": AWKWARD })).await;
    let app = example("deploy", "[github.app]").replace("123456", &App::ID.to_string());
    let config = workflows.config("nomad", "first") + &app;
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let variables = [
        ("host_network", "true"),
        ("config", &config),
        ("credentials", r#"["APP_KEY","WEBHOOK_SECRET"]"#),
        ("webhook_port", &port),
        ("status_page", "true"),
        ("files", r#"{ "notes.txt" = "" }"#),
    ];
    service.submit_with(&variables).await;
    service.deployed(0).await;
    assert_eq!(service.file("notes.txt").await, AWKWARD);

    workflows
        .0
        .webhook(REPOSITORY, Webhook::new(format!("http://127.0.0.1:{port}/webhook"), AWKWARD))
        .unwrap();
    workflows.start(REPOSITORY, "first").await;
    eventually("a delivery is accepted", async || workflows.0.traffic().deliveries.accepted > 0).await;
    workflows.finish().await;
}
