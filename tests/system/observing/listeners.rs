//! Who may read what.

use reqwest::{StatusCode, header::HOST};

use super::{get, http, on_host};
use crate::support::{Setup, eventually_some};

#[tokio::test]
async fn each_listener_serves_only_its_own_paths_and_changes_nothing() {
    let mut trial = on_host().await.env("GHA_DISPATCHER__HEALTH_LISTEN", "127.0.0.1:0").start();
    trial.reports("it is active", |_| true).await;
    let (page, health) = (trial.url("listen").await, trial.url("health_listen").await);
    for (path, on_page, on_health) in
        [("/", 200, 404), ("/api/status", 200, 404), ("/metrics", 200, 200), ("/api/why?job=1", 404, 404)]
    {
        for (url, expected) in [(&page, on_page), (&health, on_health)] {
            assert_eq!(
                http().get(format!("{url}{path}")).send().await.unwrap().status(),
                expected,
                "{url}{path}"
            );
            assert!(http().post(format!("{url}{path}")).send().await.unwrap().status().is_client_error());
        }
    }
    let refusal = http().get(format!("{page}/api/status?limit=-1")).send().await.unwrap();
    assert_eq!(refusal.status(), StatusCode::BAD_REQUEST);
}

#[tokio::test]
async fn on_loopback_a_foreign_host_is_refused() {
    let mut trial = on_host().await.start();
    trial.reports("it is active", |_| true).await;
    let url = trial.url("listen").await;
    for path in ["/", "/api/status", "/metrics"] {
        for (host, expected) in
            [("localhost:9470", StatusCode::OK), ("rebound.example", StatusCode::FORBIDDEN)]
        {
            let response = http().get(format!("{url}{path}")).header(HOST, host).send().await.unwrap();
            assert_eq!(response.status(), expected);
        }
    }
}

#[tokio::test]
async fn no_secret_is_in_a_report_or_a_metric() {
    const SECRET: &str = "the-secret-of-the-pool";
    let trial = on_host().await.env("NPM", SECRET).pool("env = { NPM_TOKEN = { env = 'NPM' } }");
    let mut trial =
        trial.script("echo npm=$NPM_TOKEN; echo jit=$ACTIONS_RUNNER_INPUT_JITCONFIG; exit 1").start();
    trial.queue(trial.job("build"));
    let report = trial.reports("it backs off", |report| !report.problems.is_empty()).await;
    assert!(report.failures.rows[0].text.ends_with("npm=*** | jit=***"), "{:?}", report.failures);

    let (url, id) = (trial.url("listen").await, trial.id_of("build"));
    let mut shown = trial.command(&["status"]).await.1 + &trial.command(&["why", &id, "--json"]).await.1;
    for path in ["/", "/api/status", "/metrics"] {
        shown += &get(&format!("{url}{path}")).await;
    }
    assert!(!shown.contains(SECRET) && !shown.contains(&trial.github.token()));
}

#[tokio::test]
async fn the_demo_serves_the_page_at_the_address_that_it_prints() {
    let mut demo = Setup::new("").start_with(&["demo"]);
    let line = demo.logs(&["The status page is at"]).await;
    let url = line.rsplit(' ').next().unwrap();
    assert!(get(url).await.contains("<main"));
    let has_jobs = async || get(&format!("{url}api/status")).await.contains("#1 build").then_some(());
    eventually_some("the demo's jobs are in the report", has_jobs).await;
    assert!(demo.terminate().await.success());
}
