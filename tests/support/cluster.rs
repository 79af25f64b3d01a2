//! A real Nomad: the one that tests share, or one of a test's own.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use reqwest::{Certificate, Identity, Method, StatusCode};
use serde_json::Value;

use super::testbed;

/// A private cluster ends with the last clone.
#[derive(Clone)]
pub struct Cluster(Arc<State>);

struct State {
    directory: PathBuf,
    is_private: bool,
}

impl Cluster {
    /// The one that `scripts/testbed up` started. Its client has `raw_exec`, `docker` where there is an
    /// engine, and the host volume `cache`.
    pub fn shared() -> Self {
        let directory = variables(&testbed::run(testbed::command().arg("env")))["TESTBED_DIR"].clone();
        Self(Arc::new(State { directory: directory.into(), is_private: false }))
    }

    /// A server of this test's own, with no client yet. `settings` is further HCL for it.
    pub async fn private(settings: &str) -> Self {
        Self::start_server(settings, "0").await
    }

    /// As [`private`](Self::private), and every agent demands a client certificate.
    pub async fn private_with_tls() -> Self {
        Self::start_server("", "1").await
    }

    async fn start_server(settings: &str, tls: &str) -> Self {
        // Not under TMPDIR, which can be too long for the sockets that Nomad puts there.
        let directory = tempfile::Builder::new().prefix("gha.").tempdir_in("/tmp").unwrap().keep();
        let cluster = Self(Arc::new(State { directory, is_private: true }));
        let mut command = cluster.0.command(&["server"]);
        command.env("TESTBED_TLS", tls);
        cluster.start(command, settings).await;
        cluster
    }

    /// Returns once the node is ready. `settings` is further HCL for it.
    pub async fn add_client(&self, name: &str, settings: &str) {
        self.start(self.0.command(&["client", name]), settings).await;
    }

    /// Starts an agent that is only what `settings` says, such as another region's server.
    pub async fn add_agent(&self, name: &str, settings: &str) {
        self.start(self.0.command(&["agent", name]), settings).await;
    }

    /// Kills the agent `server`, or a client. Its tasks live on.
    pub async fn kill(&self, name: &str) {
        self.change(self.0.command(&["kill", name])).await;
    }

    /// Starts an agent again, with its state and ports.
    pub async fn restart(&self, name: &str) {
        self.change(self.0.command(&["restart", name])).await;
    }

    async fn start(&self, mut command: Command, settings: &str) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, settings).unwrap();
        command.arg(file.path());
        self.change(command).await;
    }

    async fn change(&self, mut command: Command) {
        assert!(self.0.is_private, "other tests use the shared cluster");
        tokio::task::spawn_blocking(move || testbed::run(&mut command)).await.unwrap();
    }

    /// The `NOMAD_*` variables that reach `agent`, with the management token.
    pub fn env(&self, agent: &str) -> BTreeMap<String, String> {
        let mut variables = variables(&testbed::run(&mut self.0.command(&["env", agent])));
        variables.retain(|name, _| name.starts_with("NOMAD_"));
        variables
    }

    /// The server's API, with the management token.
    pub fn api(&self) -> Api {
        Api::new(&self.env("server"))
    }

    /// Each agent has a folder here. `cache` is the host volume.
    pub fn directory(&self) -> &Path {
        &self.0.directory
    }

    /// What `agent` has logged since it last started.
    pub fn log(&self, agent: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.directory().join(agent).join("log")).unwrap()).into()
    }
}

impl State {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = testbed::command();
        command.args(arguments).env("TESTBED_DIR", &self.directory);
        command
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if self.is_private {
            let _ = self.command(&["down"]).status();
        }
    }
}

fn variables(exports: &str) -> BTreeMap<String, String> {
    let pairs = exports.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

/// Nomad's HTTP API. It shares no code with the client under test.
pub struct Api {
    http: reqwest::Client,
    address: String,
    token: String,
    namespace: String,
}

impl Api {
    /// From the variables that Nomad's own command reads.
    pub fn new(env: &BTreeMap<String, String>) -> Self {
        let pem = |name| env.get(name).map(|path| fs::read(path).unwrap());
        let authority = pem("NOMAD_CACERT").map(|pem| Certificate::from_pem(&pem).unwrap());
        let mut http = reqwest::Client::builder().no_proxy().tls_certs_only(authority);
        if let Some((certificate, key)) = pem("NOMAD_CLIENT_CERT").zip(pem("NOMAD_CLIENT_KEY")) {
            http = http.identity(Identity::from_pem(&[certificate, key].concat()).unwrap());
        }
        Self {
            // A kept connection belongs to one runtime, and clean-up runs on another.
            http: http.pool_max_idle_per_host(0).build().unwrap(),
            address: env["NOMAD_ADDR"].clone(),
            token: env["NOMAD_TOKEN"].clone(),
            namespace: env.get("NOMAD_NAMESPACE").map_or("default", String::as_str).into(),
        }
    }

    /// Calls `/v1/<path>`. A reply that is not JSON comes back as a string.
    pub async fn try_call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> reqwest::Result<(StatusCode, Value)> {
        let request = self.http.request(method, format!("{}/v1/{path}", self.address));
        let request = request.query(&[("namespace", &self.namespace)]).header("X-Nomad-Token", &self.token);
        let reply = request.body(body.map(|body| body.to_string()).unwrap_or_default()).send().await?;
        let (status, text) = (reply.status(), reply.text().await?);
        Ok((status, serde_json::from_str(&text).unwrap_or(text.into())))
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, None).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Value {
        self.call(Method::PUT, path, Some(body)).await
    }

    pub async fn delete(&self, path: &str) {
        self.call(Method::DELETE, path, None).await;
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).await.as_array().cloned().unwrap_or_default()
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let (status, reply) = self.try_call(method.clone(), path, body).await.expect("Nomad answers");
        assert!(status.is_success(), "{method} {path}: {status}: {reply}");
        reply
    }
}
