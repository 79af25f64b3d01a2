use aws_lc_rs::hmac;
use axum::body::Bytes;
use tokio::sync::mpsc::UnboundedReceiver;

use super::*;
use crate::sim::Webhook;

fn actions(deliveries: &mut UnboundedReceiver<Request<Bytes>>) -> String {
    let payloads = std::iter::from_fn(|| deliveries.try_recv().ok());
    let payloads = payloads.map(|delivery| serde_json::from_slice::<Value>(delivery.body()).unwrap());
    Vec::from_iter(payloads.map(|payload| payload["action"].as_str().unwrap_or("ping").to_owned())).join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_gated_job_is_queued_twice_and_a_delay_reorders_it() {
    let github = github();
    let mut deliveries = github.webhook_in_memory("acme", Webhook::new("/webhook", "secret"));
    github.queue("other/app", Job::hosted("elsewhere"));
    github.faults(|faults| faults.webhooks.delay = seconds(5));
    let run = github.queue(REPO, Job::hosted("deploy").gated());
    github.faults(|faults| faults.webhooks.delay = Duration::ZERO);
    github.approve(run);
    sleep(seconds(6)).await;
    assert_eq!(actions(&mut deliveries), "ping queued in_progress completed queued waiting");
}

#[tokio::test(start_paused = true)]
async fn losses_and_repeats_follow_the_seed() {
    let mut outcomes = Vec::new();
    for _ in 0..2 {
        let github = github();
        let mut deliveries = github.webhook_in_memory(REPO, Webhook::new("/webhook", "secret"));
        github.faults(|faults| (faults.webhooks.loss, faults.webhooks.repetition) = (0.3, 0.5));
        github.queue(REPO, Job::hosted("build").matrix(10));
        sleep(seconds(1)).await;
        let counts = github.traffic().deliveries;
        assert!(counts.lost > 0 && counts.sent + counts.lost > 31, "{counts:?}");
        outcomes.push(actions(&mut deliveries));
    }
    assert_eq!(outcomes[0], outcomes[1]);
}

#[tokio::test]
async fn a_form_arrives_over_http_signed_as_sent() {
    let receive = async |headers: HeaderMap, body: Bytes| {
        let signature = hex::decode(&headers["x-hub-signature-256"].as_bytes()["sha256=".len()..]).unwrap();
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, b"secret"), &body, &signature).unwrap();
        assert!(body.starts_with(b"payload=%7B"));
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/webhook", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
    let github = github();
    github.webhook(REPO, Webhook { form: true, ..Webhook::new(url, "secret") }).unwrap();
    github
        .wait_until(|state| state.traffic().deliveries.accepted + state.traffic().deliveries.failed == 1)
        .await;
    assert_eq!(github.traffic().deliveries.accepted, 1);
}
