//! The simulator answers as GitHub's OpenAPI description says.

use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::{rand::SystemRandom, rsa::KeyPair, signature::RSA_PKCS1_SHA256};
use axum::body::{Body, to_bytes};
use axum::http::Request;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use gha_dispatcher::sim::{App, Exchange, GitHub, Job, Log, Settings, Workflow};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::support::OpenApi;

const REPO: &str = "/repos/acme/app";

fn github() -> GitHub {
    let github = GitHub::in_memory(Settings { log: Log::Exchanges, ..Settings::default() });
    github.url("acme/app");
    github
}

/// `line` is a method and a path.
async fn call_as(github: &GitHub, token: &str, line: &str, body: Option<&Value>, status: u16) -> Value {
    let (method, path) = line.split_once(' ').unwrap();
    let request = Request::builder()
        .method(method)
        .uri(format!("/api/v3{path}"))
        .header("user-agent", "test")
        .header("authorization", format!("Bearer {token}"))
        .body(Body::from(body.map(Value::to_string).unwrap_or_default()));
    let reply = github.router().oneshot(request.unwrap()).await.unwrap();
    assert_eq!(reply.status(), status, "{line}");
    serde_json::from_slice(&to_bytes(reply.into_body(), usize::MAX).await.unwrap()).unwrap_or_default()
}

async fn call(github: &GitHub, line: &str, body: Option<&Value>, status: u16) -> Value {
    call_as(github, &github.token(), line, body, status).await
}

#[tokio::test(start_paused = true)]
async fn runs_and_jobs_conform() {
    let Some(mut description) = OpenApi::load() else { return };
    let github = github();
    let job = |name| Job::new(name, ["ci"]);
    let jobs = [job("queued"), job("gated").gated(), job("held").held(), job("done").finished()];
    let hosted = Job::hosted("running").takes(Duration::from_secs(60));
    let run = github.queue("acme/app", Workflow::new("CI").jobs(jobs).job(hosted));
    github.rerun(run);
    github.queue("acme/app", Workflow::new("Empty").forked());
    tokio::time::sleep(Duration::from_secs(30)).await;
    for path in [
        String::new(),
        "/actions/runs?per_page=100&exclude_pull_requests=true".into(),
        "/actions/runs?status=waiting".into(),
        format!("/actions/runs/{run}"),
        format!("/actions/runs/{run}/jobs?filter=all"),
        format!("/actions/runs/{run}/attempts/1/jobs"),
        format!("/actions/jobs/{}", github.job("running").unwrap().id),
    ] {
        call(&github, &format!("GET {REPO}{path}"), None, 200).await;
    }
    call(&github, &format!("GET {REPO}/actions/runs/{run}/attempts/3/jobs"), None, 404).await;
    call(&github, "GET /rate_limit", None, 200).await;
    description.assert_conforms(&github.traffic().exchanges);
}

#[tokio::test(start_paused = true)]
async fn runners_conform_at_every_scope() {
    let Some(mut description) = OpenApi::load() else { return };
    let github = github();
    for scope in [REPO, "/orgs/acme", "/enterprises/enterprise"] {
        let (runners, body) = (
            format!("{scope}/actions/runners"),
            json!({ "name": "a", "runner_group_id": 1, "labels": ["ci"] }),
        );
        call(&github, &format!("POST {runners}/registration-token"), None, 201).await;
        let register = format!("POST {runners}/generate-jitconfig");
        let made = call(&github, &register, Some(&body), 201).await;
        call(&github, &register, Some(&body), 409).await;
        let runner = format!("{runners}/{}", made["runner"]["id"]);
        call(&github, &format!("DELETE {runner}"), None, 204).await;

        let made = call(&github, &register, Some(&body), 201).await;
        let runner = format!("{runners}/{}", made["runner"]["id"]);
        tokio::spawn(github.runner(made["encoded_jit_config"].as_str().unwrap()));
        github.queue("acme/app", Job::new("build", ["ci"]).endless());
        github.wait_until(|state| state.counts().queued == 0).await;
        call(&github, &format!("GET {runners}?name=a"), None, 200).await;
        call(&github, &format!("GET {runner}"), None, 200).await;
        call(&github, &format!("DELETE {runner}"), None, 422).await;
    }
    description.assert_conforms(&github.traffic().exchanges);
}

fn app_jwt(claims: Value) -> String {
    let der = BASE64_STANDARD
        .decode(String::from_iter(App::private_key().lines().filter(|line| !line.starts_with('-'))));
    let signed = [json!({ "alg": "RS256" }), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let (key, mut signature) = (KeyPair::from_der(&der.unwrap()).unwrap(), [0; 256]);
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).unwrap();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

#[tokio::test(start_paused = true)]
async fn an_app_and_its_organization_conform() {
    let epoch = UNIX_EPOCH + Duration::from_secs(1_000);
    let github = GitHub::in_memory(Settings { log: Log::Exchanges, epoch, ..Settings::default() });
    github.url("acme/app");
    github.url("other/app");
    let jwt = app_jwt(json!({ "iss": App::CLIENT_ID, "iat": 940, "exp": 1_540 }));
    let too_long = app_jwt(json!({ "iss": App::ID, "iat": 940, "exp": 2_000 }));
    let forged = format!("{}.{}", jwt.rsplit_once('.').unwrap().0, too_long.rsplit_once('.').unwrap().1);
    for refused in [too_long, forged, github.token()] {
        call_as(&github, &refused, "GET /app/installations", None, 401).await;
    }
    call_as(&github, &jwt, "GET /app/installations", None, 200).await;
    call_as(&github, &jwt, "GET /orgs/acme/installation", None, 200).await;
    let installation = call_as(&github, &jwt, &format!("GET {REPO}/installation"), None, 200).await;
    let create = format!("POST /app/installations/{}/access_tokens", installation["id"]);
    let token = call_as(&github, &jwt, &create, None, 201).await;
    let token = token["token"].as_str().unwrap();
    for (path, status) in [
        ("/installation/repositories", 200),
        ("/orgs/acme/repos?sort=pushed", 200),
        ("/orgs/acme/actions/runner-groups", 200),
        ("/repos/other/app", 404),
        ("/enterprises/enterprise/actions/runner-groups", 403),
    ] {
        call_as(&github, token, &format!("GET {path}"), None, status).await;
    }
    tokio::time::sleep(Duration::from_secs(3_601)).await;
    call_as(&github, token, &format!("GET {REPO}"), None, 401).await;
    call(&github, "GET /enterprises/enterprise/actions/runner-groups", None, 200).await;
    if let Some(mut description) = OpenApi::load() {
        description.assert_conforms(&github.traffic().exchanges);
    }
}

#[tokio::test(start_paused = true)]
async fn the_checker_finds_each_kind_of_departure() {
    let Some(mut description) = OpenApi::load() else { return };
    let github = github();
    let body = json!({ "name": "a", "runner_group_id": 1, "labels": ["ci"] });
    call(&github, &format!("POST {REPO}/actions/runners/generate-jitconfig"), Some(&body), 201).await;
    github.queue("acme/app", Job::new("build", ["ci"]));
    call(&github, &format!("GET {REPO}/actions/runs?status=queued"), None, 200).await;
    let [post, get] = github.traffic().exchanges.try_into().unwrap();
    let query =
        |name: &str, value: &str| Exchange { query: vec![(name.into(), value.into())], ..get.clone() };
    let reply = |from, to| Exchange { reply_body: get.reply_body.replace(from, to), ..get.clone() };
    for (broken, complaint) in [
        (Exchange { method: "PUT".into(), ..get.clone() }, "no such operation"),
        (
            Exchange { path: format!("/api/v3{REPO}/actions/runs/seven"), query: vec![], ..get.clone() },
            "run_id",
        ),
        (Exchange { status: Some(200), ..post.clone() }, "status 200"),
        (
            Exchange { request_body: r#"{"name":"a","labels":["ci"]}"#.into(), ..post.clone() },
            "runner_group_id",
        ),
        (query("state", "queued"), "no query parameter `state`"),
        (query("status", "running"), "status: "),
        (reply("\"hooks_url\"", "\"hook_url\""), "hooks_url"),
        (reply("\"event\":\"push\"", "\"event\":null"), "/workflow_runs/0/event"),
    ] {
        let faults = description.check(&[broken]).join("\n");
        assert!(faults.contains(complaint), "expected {complaint:?} in {faults:?}");
    }
    description.assert_conforms(&[post, get]);
}
