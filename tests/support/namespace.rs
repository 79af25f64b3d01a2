//! A Nomad namespace of one test's own.

use std::{collections::BTreeMap, thread};

use reqwest::Method;
use serde_json::{Value, json};

use super::{Api, Cluster};

/// The policy that we document, for the namespace `ci`.
pub const POLICY: &str = include_str!("../../jobspecs/dispatcher.policy.hcl");

/// Dropping it purges its jobs, so drop a dispatcher first.
pub struct Namespace {
    pub name: String,
    /// Has [`POLICY`], under the namespace's name, and nothing else.
    pub token: String,
    /// With the management token, in this namespace.
    pub api: Api,
    pub cluster: Cluster,
    admin_env: BTreeMap<String, String>,
}

impl Namespace {
    /// A new one on the shared cluster.
    pub async fn new() -> Self {
        Self::on(&Cluster::shared()).await
    }

    pub async fn on(cluster: &Cluster) -> Self {
        Self::named(cluster, &format!("test-{:08x}", fastrand::u32(..))).await
    }

    pub async fn named(cluster: &Cluster, name: &str) -> Self {
        let mut admin_env = cluster.env("server");
        admin_env.insert("NOMAD_NAMESPACE".into(), name.into());
        let api = Api::new(&admin_env);
        api.put("namespace", json!({ "Name": name })).await;
        let token =
            api.put("acl/token", json!({ "Type": "client", "Policies": [name], "Global": true })).await;
        let token = token["SecretID"].as_str().unwrap().into();
        let namespace = Self { name: name.into(), token, api, cluster: cluster.clone(), admin_env };
        namespace.set_policy(POLICY).await;
        namespace
    }

    /// Replaces what the token may do. In `rules`, the namespace `ci` stands for this one.
    pub async fn set_policy(&self, rules: &str) {
        let name = &self.name;
        let rules = rules.replace(r#"namespace "ci""#, &format!(r#"namespace "{name}""#));
        self.api.put(&format!("acl/policy/{name}"), json!({ "Name": name, "Rules": rules })).await;
    }

    /// The `NOMAD_*` variables for a dispatcher: this namespace, and its least-privilege token.
    pub fn env(&self) -> BTreeMap<String, String> {
        let mut env = self.admin_env.clone();
        env.insert("NOMAD_TOKEN".into(), self.token.clone());
        env
    }

    /// The IDs of all jobs, stopped ones too.
    pub async fn jobs(&self) -> Vec<String> {
        texts(self.api.list("jobs").await, "ID")
    }

    pub async fn live_jobs(&self) -> Vec<String> {
        let jobs = self.api.list("jobs").await.into_iter();
        texts(jobs.filter(|job| job["Status"] != "dead" && job["Stop"] == false), "ID")
    }

    /// The job as Nomad stores it.
    pub async fn job(&self, id: &str) -> Value {
        self.api.get(&format!("job/{id}")).await
    }

    pub async fn allocations(&self, job: &str) -> Vec<Value> {
        self.api.list(&format!("job/{job}/allocations")).await
    }

    /// The paths of the variables that jobs read as their own.
    pub async fn job_variables(&self) -> Vec<String> {
        texts(self.api.list("vars?prefix=nomad/jobs/").await, "Path")
    }

    /// [`POLICY`] lets a dispatcher read those under `ci/`.
    pub async fn put_variable(&self, path: &str, items: Value) {
        self.api.put(&format!("var/{path}"), json!({ "Items": items })).await;
    }

    /// Registers a job as someone else would.
    pub async fn run_job(&self, hcl: &str) {
        let job = self.api.put("jobs/parse", json!({ "JobHCL": hcl })).await;
        self.api.put("jobs", json!({ "Job": job })).await;
    }

    async fn purge_jobs(&self) -> reqwest::Result<()> {
        let (_, jobs) = self.api.try_call(Method::GET, "jobs", None).await?;
        for job in texts(jobs.as_array().cloned().unwrap_or_default(), "ID") {
            self.api.try_call(Method::DELETE, &format!("job/{job}?purge=true"), None).await?;
        }
        Ok(())
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // The test's own runtime cannot be blocked on from inside.
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        thread::scope(|scope| drop(scope.spawn(|| runtime().block_on(self.purge_jobs())).join()));
    }
}

fn texts(objects: impl IntoIterator<Item = Value>, key: &str) -> Vec<String> {
    objects.into_iter().filter_map(|object| object[key].as_str().map(Into::into)).collect()
}
