//! How fast a large fleet is reported, and what that costs a launch.

use std::time::Duration;

use gha_dispatcher::{report::Report, sim::Job};
use tokio::time::{Instant, sleep};

use crate::{
    footprint::{FLEET, fill},
    median,
    rig::{LABEL, OURS, Rig, Source},
    support::{Cluster, eventually},
};

const SAMPLES: usize = 15;

pub async fn fleet() -> String {
    let cluster = Cluster::private("").await;
    let rig = Rig::without_nodes(&cluster).await;
    fill(&rig, FLEET).await;
    let dispatcher = rig.start(Source::Webhook).await;
    let (http, address) =
        (reqwest::Client::builder().no_proxy().build().unwrap(), dispatcher.address("listen").await);
    let get = async |path: &str| {
        let response = http.get(format!("http://{address}{path}")).send().await.unwrap();
        response.error_for_status().unwrap().text().await.unwrap()
    };
    eventually("the whole fleet is known", async || {
        let report: Report = serde_json::from_str(&get("/api/status").await).unwrap();
        report.queue.total >= FLEET && report.runners.total >= FLEET
    })
    .await;

    let status = time(async || assert!(dispatcher.setup.output(&["status"]).await.status.success())).await;
    let page = time(async || drop((get("/").await, get("/api/status").await))).await;
    let metrics = time(async || drop(get("/metrics").await)).await;

    let launch = async || {
        let before = rig.github.counts().registered;
        rig.github.queue(OURS, Job::new("one more", [LABEL]));
        rig.github.wait_until(|state| state.counts().registered > before).await;
    };
    let alone = time(launch).await;
    let read = async |path| loop {
        get(path).await;
    };
    let watched = tokio::select! {
        watched = time(launch) => watched,
        () = read("/api/status") => unreachable!(),
        () = read("/metrics") => unreachable!(),
    };
    format!(
        "with {FLEET} runners: status {status}, page {page}, metrics {metrics}; \
         queued to registered {alone}, and under two readers that never pause {watched}"
    )
}

/// The median, and the slowest.
async fn time(act: impl AsyncFn()) -> String {
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        sleep(Duration::from_millis(500)).await;
        let begun = Instant::now();
        act().await;
        samples.push(begun.elapsed());
    }
    let slowest = samples.iter().max().expect("there are samples").as_millis();
    format!("{} ms (slowest {slowest})", median(samples).as_millis())
}
