//! A Kubernetes namespace of one test's own, in the cluster of `tests/testbed/kubernetes`.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    thread,
};

use reqwest::{Certificate, Method};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::eventually;

const SERVER: &str = "https://127.0.0.1:6443";

/// Dropping it deletes its CronJobs, Jobs and pods, so drop a dispatcher first.
pub struct KubeNamespace {
    pub name: String,
    /// Of the service account [`ACCOUNT`](Self::ACCOUNT).
    pub token: String,
    kubeconfig: NamedTempFile,
    admin: reqwest::Client,
}

impl KubeNamespace {
    /// Has the namespace's Role, and nothing else.
    pub const ACCOUNT: &str = "gha-dispatcher";
    /// The node has it. See [`runner_image`](super::runner_image).
    pub const IMAGE: &str = "gha-dispatcher-test:1";

    /// The Role that we document.
    pub fn least_role() -> Value {
        serde_saphyr::from_str(include_str!("../../deploy/kubernetes/role.yaml")).unwrap()
    }

    /// That Role, with the rules that we document for `[standby]`.
    pub fn standby_role() -> Value {
        let mut role: Value =
            serde_saphyr::from_str(include_str!("../../deploy/kubernetes/standby-role.yaml")).unwrap();
        role["rules"].as_array_mut().unwrap().append(Self::least_role()["rules"].as_array_mut().unwrap());
        role
    }

    /// What we document for `[tasks]`, beside the least Role.
    pub fn tasks_role() -> Value {
        serde_saphyr::from_str(include_str!("../../deploy/kubernetes/tasks-role.yaml")).unwrap()
    }

    /// The cluster's state, with the files of [`IMAGE`](Self::IMAGE) under `image`.
    pub fn testbed() -> PathBuf {
        let directory = std::env::var_os("KUBERNETES_TESTBED_DIR");
        directory.expect("this test runs under `scripts/test kubernetes`").into()
    }

    /// Kills the API server, or starts it again. No other test may be using the cluster.
    pub async fn set_api_away(is_away: bool) {
        let mut testbed =
            tokio::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/testbed/kubernetes"));
        assert!(
            testbed.arg(if is_away { "kill-api" } else { "start-api" }).status().await.unwrap().success()
        );
    }

    pub async fn new() -> Self {
        Self::with_role(Self::least_role()).await
    }

    pub async fn with_role(role: Value) -> Self {
        let authority = Certificate::from_pem(&fs::read(Self::testbed().join("ca.crt")).unwrap()).unwrap();
        // A kept connection belongs to one runtime, and clean-up runs on another.
        let admin =
            reqwest::Client::builder().no_proxy().tls_certs_only([authority]).pool_max_idle_per_host(0);
        let mut namespace = Self {
            name: format!("test-{:08x}", fastrand::u32(..)),
            token: String::new(),
            kubeconfig: NamedTempFile::new().unwrap(),
            admin: admin.build().unwrap(),
        };
        namespace.create("/api/v1/namespaces", json!({ "metadata": { "name": namespace.name } })).await;
        namespace.create("serviceaccounts", json!({ "metadata": { "name": Self::ACCOUNT } })).await;
        namespace.grant(role).await;
        let request = json!({ "spec": {} });
        let issued = namespace.create(&format!("serviceaccounts/{}/token", Self::ACCOUNT), request).await;
        namespace.token = issued["status"]["token"].as_str().unwrap().into();
        let cluster = json!({ "server": SERVER, "certificate-authority": Self::testbed().join("ca.crt") });
        let kubeconfig = json!({
            "current-context": "test",
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": { "token": namespace.token } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test", "namespace": namespace.name } }],
        });
        fs::write(&namespace.kubeconfig, kubeconfig.to_string()).unwrap();
        namespace
    }

    /// Binds one more Role to [`ACCOUNT`](Self::ACCOUNT).
    pub async fn grant(&self, role: Value) {
        let binding = json!({
            "metadata": role["metadata"],
            "roleRef": { "kind": "Role", "name": role["metadata"]["name"] },
            "subjects": [{ "kind": "ServiceAccount", "name": Self::ACCOUNT }],
        });
        let rule = self.create("roles", role).await["rules"][0].take();
        self.create("rolebindings", binding).await;
        let resource = rule["resources"][0].as_str().unwrap();
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let review = json!({ "spec": {
            "user": format!("system:serviceaccount:{}:{}", self.name, Self::ACCOUNT),
            "resourceAttributes": {
                "namespace": self.name,
                "group": rule["apiGroups"][0],
                "resource": resource,
                "subresource": subresource,
                "verb": rule["verbs"][0],
            },
        } });
        eventually("the Role holds, and pods have an account", async || {
            let answer =
                self.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review.clone()).await;
            answer["status"]["allowed"] == true
                && self.names("serviceaccounts").await.contains(&"default".into())
        })
        .await;
    }

    /// Its current context names this namespace and [`ACCOUNT`](Self::ACCOUNT).
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// The variables for a dispatcher.
    pub fn env(&self) -> BTreeMap<String, String> {
        [("KUBECONFIG".into(), self.kubeconfig().display().to_string())].into()
    }

    /// Calls the API as its administrator. A `path` that is not absolute is in this namespace, and
    /// begins with a resource, as in `pods/NAME/log`. A reply that is not JSON comes back as a string.
    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let group = match path.split(['/', '?']).next() {
            Some("jobs" | "cronjobs") => "apis/batch/v1",
            Some("roles" | "rolebindings") => "apis/rbac.authorization.k8s.io/v1",
            _ => "api/v1",
        };
        let url = match path.starts_with('/') {
            true => format!("{SERVER}{path}"),
            false => format!("{SERVER}/{group}/namespaces/{}/{path}", self.name),
        };
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let token = fs::read_to_string(Self::testbed().join("token")).unwrap();
        let request =
            self.admin.request(method.clone(), url).bearer_auth(token.trim()).header("content-type", kind);
        let reply = request.body(body.map(|body| body.to_string()).unwrap_or_default()).send().await.unwrap();
        let (status, text) = (reply.status(), reply.text().await.unwrap());
        assert!(status.is_success(), "{method} {path}: {status}: {text}");
        serde_json::from_str(&text).unwrap_or(text.into())
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, None).await
    }

    pub async fn create(&self, path: &str, object: Value) -> Value {
        self.call(Method::POST, path, Some(object)).await
    }

    pub async fn patch(&self, path: &str, patch: Value) {
        self.call(Method::PATCH, path, Some(patch)).await;
    }

    pub async fn delete(&self, path: &str) {
        self.call(Method::DELETE, path, None).await;
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).await["items"].as_array().cloned().unwrap_or_default()
    }

    pub async fn names(&self, path: &str) -> Vec<String> {
        self.list(path)
            .await
            .iter()
            .map(|object| object["metadata"]["name"].as_str().unwrap().into())
            .collect()
    }

    /// Every object of a kind that we make, as `jobs/NAME` and so on.
    pub async fn contents(&self) -> Vec<String> {
        let mut all = Vec::new();
        for resource in ["jobs", "pods", "secrets", "cronjobs", "services"] {
            all.extend(self.names(resource).await.iter().map(|name| format!("{resource}/{name}")));
        }
        all
    }
}

impl Drop for KubeNamespace {
    fn drop(&mut self) {
        // Deleting the namespace itself would keep the cluster busy for seconds.
        let empty = async || {
            self.delete("cronjobs").await;
            self.delete("pods?gracePeriodSeconds=1").await;
            self.delete("jobs?propagationPolicy=Background").await;
        };
        // The test's own runtime cannot be blocked on from inside.
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        thread::scope(|scope| drop(scope.spawn(|| runtime().block_on(empty())).join()));
    }
}
