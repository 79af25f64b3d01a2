//! What the webhook's port accepts and refuses.

use std::{convert::Infallible, net::TcpListener, time::Duration};

use aws_lc_rs::hmac;
use axum::{Router, body::Body};
use bytes::Bytes;
use gha_dispatcher::sim::{Route, Webhook};
use http::{Request, StatusCode};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};
use tower::ServiceExt;

use super::{LABEL, REPOSITORY, Rehearsal, Source, Stage, WEBHOOK, WEBHOOK_SECRET, job};
use crate::support::{PATIENCE, eventually};

fn sign(secret: &str, body: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    format!("sha256={}", hex::encode(hmac::sign(&key, body.as_bytes())))
}

fn queued(repository: &str) -> String {
    let job = json!({ "id": 1, "run_id": 2, "status": "queued", "labels": [LABEL] });
    json!({ "action": "queued", "workflow_job": job, "repository": { "full_name": repository, "private": true } }).to_string()
}

async fn post(router: &Router, event: &str, signature: &str, body: impl Into<Body>) -> u16 {
    let request =
        Request::post("/webhook").header("x-github-event", event).header("x-hub-signature-256", signature);
    router.clone().oneshot(request.body(body.into()).unwrap()).await.unwrap().status().as_u16()
}

async fn post_signed(router: &Router, event: &str, body: &str) -> u16 {
    post(router, event, &sign(WEBHOOK_SECRET, body), body.to_owned()).await
}

async fn launches(rehearsal: &Rehearsal) -> usize {
    sleep(Duration::from_secs(1)).await;
    rehearsal.github.counts().registered
}

#[tokio::test(start_paused = true)]
async fn only_a_delivery_with_the_right_signature_counts() {
    let rehearsal = Rehearsal::new(REPOSITORY, WEBHOOK);
    let (router, body) = (rehearsal.start().await.webhook().unwrap(), queued(REPOSITORY));
    let right = sign(WEBHOOK_SECRET, &body);
    let wrong = [
        &sign("guess", &body),
        &sign(WEBHOOK_SECRET, "{}"),
        &right[..69],
        &right[7..],
        "sha256=",
        "sha256=zz",
        "",
    ];
    for signature in wrong {
        assert_eq!(post(&router, "workflow_job", signature, body.clone()).await, 401, "{signature}");
    }
    assert_eq!(post(&router, "workflow_job", &right, "not even JSON").await, 401);
    assert_eq!(launches(&rehearsal).await, 0);
    assert_eq!(post(&router, "workflow_job", &right, body).await, 200);
    assert_eq!(launches(&rehearsal).await, 1);
}

#[tokio::test(start_paused = true)]
async fn bad_signatures_are_a_note_and_no_problem_until_a_good_one_comes() {
    let rehearsal = Rehearsal::new(REPOSITORY, WEBHOOK);
    let router = rehearsal.start().await.webhook().unwrap();
    let notes = async || {
        let report = rehearsal.controls.desk.ask(|view| view.report(0)).await.unwrap();
        assert_eq!(report.problems, []);
        Vec::from_iter(report.notes.into_iter().map(|note| note.text))
    };
    assert_eq!(notes().await, [""; 0]);
    post(&router, "ping", "", "{}").await;
    assert_eq!(notes().await, ["the webhook refused a delivery for its signature, 0s ago"]);
    post(&router, "ping", &sign("mistyped", "{}"), "{}").await;
    sleep(Duration::from_secs(90)).await;
    assert_eq!(
        notes().await,
        ["the webhook refused 2 deliveries in a row for their signature, the last 1m 30s ago"]
    );
    post_signed(&router, "ping", "{}").await;
    assert_eq!(notes().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn what_is_not_for_us_is_answered_and_changes_nothing() {
    for (scope, keys) in [(REPOSITORY, ""), ("acme", "skip_repositories = ['skipped']")] {
        let rehearsal = Rehearsal::new(scope, &format!("{WEBHOOK}\n{keys}"));
        let router = rehearsal.start().await.webhook().unwrap();
        assert_eq!(post_signed(&router, "ping", "{}").await, 200);
        assert_eq!(post_signed(&router, "push", &queued(REPOSITORY)).await, 200);
        assert_eq!(post_signed(&router, "workflow_job", "{}").await, 400);
        for repository in ["other/app", "acme-2/app", "acme/skipped"] {
            assert_eq!(post_signed(&router, "workflow_job", &queued(repository)).await, 200);
        }
        sleep(Duration::from_secs(60)).await;
        let requests = rehearsal.github.traffic().requests;
        assert!(
            !requests
                .iter()
                .any(|request| request.path.contains("/repos/") && !request.path.contains(REPOSITORY))
        );
        assert_eq!(launches(&rehearsal).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_without_a_length_is_cut_off_at_the_limit() {
    let router = Rehearsal::new(REPOSITORY, WEBHOOK).start().await.webhook().unwrap();
    let endless = futures::stream::repeat(Ok::<_, Infallible>(Bytes::from_static(&[b' '; 4096])));
    assert_eq!(post(&router, "workflow_job", &sign("guess", ""), Body::from_stream(endless)).await, 413);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_not_watching_says_so() {
    let router = Rehearsal::new(REPOSITORY, WEBHOOK).connect().await.unwrap().webhook().unwrap();
    assert_eq!(post_signed(&router, "workflow_job", &queued(REPOSITORY)).await, 503);
    assert_eq!(post_signed(&router, "ping", "{}").await, 200);
}

#[tokio::test(start_paused = true)]
async fn deliveries_follow_a_repository_that_is_renamed() {
    let rehearsal = Rehearsal::new(REPOSITORY, WEBHOOK);
    rehearsal.start().await;
    rehearsal.github.rename(REPOSITORY, "acme/renamed");
    rehearsal.github.queue("acme/renamed", job("build"));
    rehearsal.succeed_within(1, 1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_form_signed_with_a_rotated_secret_starts_a_runner() {
    let stage = Stage { keys: "poll_interval = '1h'".into(), ..Stage::new(Source::Webhook).await };
    let setup = stage.setup().file("hook", "the secret before");
    let dispatcher = setup.env("GHA_DISPATCHER__GITHUB__WEBHOOK__SECRET", "{ file = 'hook' }").start();
    dispatcher.logs(&["watching the backend"]).await;
    std::fs::write(dispatcher.setup.directory().join("hook"), "the secret after\n").unwrap();
    // The secret is read at most once in five seconds.
    sleep(Duration::from_secs(6)).await;
    let webhook = Webhook::new(format!("http://{}/webhook", stage.webhook), "the secret after");
    stage.github.webhook(REPOSITORY, Webhook { form: true, ..webhook }).unwrap();
    dispatcher.logs(&["GitHub has reached the webhook"]).await;
    stage.github.queue(REPOSITORY, job("a & b = 100% + é"));
    stage.ends_clean(1).await;
    assert!(!dispatcher.log().contains("the secret after"));
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn the_port_serves_one_path_within_limits() {
    let stage = Stage::new(Source::Webhook).await;
    let _dispatcher = stage.start().await;
    let exchange = async |request: &str| {
        let (mut stream, mut reply) = (TcpStream::connect(stage.webhook).await.unwrap(), String::new());
        stream.write_all(request.as_bytes()).await.unwrap();
        timeout(PATIENCE, stream.read_to_string(&mut reply)).await.unwrap().unwrap();
        reply.get(9..12).map(|status| status.parse::<StatusCode>().unwrap().as_u16())
    };
    let head = |length| {
        format!(
            "POST /webhook HTTP/1.1\r\nx-hub-signature-256: sha256=00\r\ncontent-length: {length}\r\n\r\n"
        )
    };
    assert_eq!(exchange("GET /api/status HTTP/1.1\r\n\r\n").await, Some(404));
    assert_eq!(exchange("GET /webhook HTTP/1.1\r\n\r\n").await, Some(405));
    assert_eq!(exchange(&head(1024 * 1024 + 1)).await, Some(413));

    // A body that never comes is hung up on, and keeps no delivery waiting meanwhile.
    let stalled = head(10);
    let delivered = async {
        stage.github.queue(REPOSITORY, job("build"));
        eventually("the job's deliveries are in", async || stage.github.traffic().deliveries.accepted == 4)
            .await;
    };
    assert_eq!(tokio::join!(exchange(&stalled), delivered).0, None);
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_taken_port_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let stage = Stage { webhook: taken.local_addr().unwrap(), ..Stage::new(Source::Webhook).await };
    let mut dispatcher = stage.setup().start();
    assert!(!dispatcher.exit().await.success());
    dispatcher.logs(&[&stage.webhook.to_string(), "`github.webhook.listen`", "in use"]).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn deliveries_reach_the_source_that_a_reload_has_made() {
    let stage = Stage { keys: "poll_interval = '1h'".into(), ..Stage::new(Source::Webhook).await };
    let mut dispatcher = stage.start().await;
    let path = dispatcher.setup.config_path();
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace("'1h'", "'2h'")).unwrap();
    let sweeps = || stage.github.traffic().calls(Route::ListRuns);
    eventually("the first source has swept", async || sweeps() >= 5).await;
    dispatcher.signal(Signal::SIGHUP);
    eventually("the second has", async || sweeps() >= 10).await;
    stage.github.queue(REPOSITORY, job("build"));
    stage.ends_clean(1).await;
}
