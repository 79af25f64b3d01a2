mod jobs;
mod rest;
mod scale_sets;
mod webhooks;

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, Request};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tower::ServiceExt;

use super::{
    Conclusion, Failure, GitHub, Job, Log, Pairing, RUN_ID, Resource, Route, Settings, Status, Visibility,
    Workflow,
};

const REPO: &str = "acme/app";
const RUNNERS: &str = "/api/v3/repos/acme/app/actions/runners";

fn github() -> GitHub {
    let github = GitHub::in_memory(Settings::default());
    github.url(REPO);
    github
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

async fn start_runner(github: &GitHub, name: &str, labels: &[&str]) -> JoinHandle<u8> {
    let runner = tokio::spawn(github.runner(&github.register(REPO, name, labels).unwrap()));
    tokio::task::yield_now().await;
    runner
}

struct Got {
    /// 0 if the connection was lost.
    status: u16,
    headers: HeaderMap,
    body: Value,
}

impl Got {
    fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

/// `line` is a method and an address. The personal token is sent unless `headers` has another.
async fn send(github: &GitHub, line: &str, headers: &[(&'static str, &str)], body: Value) -> Got {
    let (method, uri) = line.split_once(' ').unwrap();
    let mut request = Request::builder().method(method).uri(uri).body(Body::from(body.to_string())).unwrap();
    let token = format!("Bearer {}", github.token());
    for (name, value) in [("user-agent", "test"), ("authorization", &token)].iter().chain(headers) {
        request.headers_mut().insert(*name, value.parse().unwrap());
    }
    let (head, body) = github.router().oneshot(request).await.unwrap().into_parts();
    let body = to_bytes(body, usize::MAX).await;
    let json = body.as_deref().unwrap_or_default();
    Got {
        status: if body.is_ok() { head.status.as_u16() } else { 0 },
        headers: head.headers,
        body: serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
            .unwrap_or_default(),
    }
}

async fn get(github: &GitHub, uri: &str) -> Got {
    send(github, &format!("GET {uri}"), &[], Value::Null).await
}

async fn register(github: &GitHub, name: &str) -> Got {
    let body = json!({ "name": name, "runner_group_id": 1, "labels": ["ci"] });
    send(github, &format!("POST {RUNNERS}/generate-jitconfig"), &[], body).await
}
