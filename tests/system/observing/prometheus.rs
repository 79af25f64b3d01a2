//! The metrics, the alert rules and the dashboard, against a real Prometheus.

use std::{collections::BTreeSet, fs, net::TcpListener, process::Stdio};

use gha_dispatcher::sim::Job;
use serde_json::{Value, json};

use super::{get, http, on_host};
use crate::support::eventually_some;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/prometheus/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../deploy/grafana/dashboard.json");

struct Prometheus {
    _process: tokio::process::Child,
    _directory: tempfile::TempDir,
    api: String,
}

impl Prometheus {
    fn scraping(target: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [RULES],
            "scrape_configs": [{ "job_name": "gha-dispatcher", "static_configs": [{ "targets": [target] }] }],
        });
        fs::write(directory.path().join("prometheus.yml"), config.to_string()).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let process = tokio::process::Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(&directory)
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { _process: process, _directory: directory, api: format!("http://{address}/api/v1") }
    }

    /// Nothing, while it starts.
    async fn read(&self, path: &str, query: &str) -> Option<Value> {
        let response =
            http().get(format!("{}/{path}", self.api)).query(&[("query", query)]).send().await.ok()?;
        let reply: Value = response.json().await.ok()?;
        assert_eq!(reply["status"], "success", "{query}: {reply}");
        Some(reply["data"].clone())
    }

    async fn finds(&self, query: &str) {
        let first = async || self.read("query", query).await?["result"].get(0).cloned();
        eventually_some(&format!("Prometheus finds {query}"), first).await;
    }
}

/// The names of our metrics that `text` has.
fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|one: char| !one.is_ascii_alphanumeric() && one != '_').filter(|word| word.starts_with("gha_"))
}

fn series(metrics: &str) -> BTreeSet<&str> {
    metrics
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| Some(line.rsplit_once(' ')?.0))
        .collect()
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn it_takes_the_metrics_the_rules_and_each_query_of_the_dashboard() {
    let mut trial = on_host().await.pool("labels = ['ci']").start();
    let target = trial.dispatcher().address("listen").await;
    let prometheus = Prometheus::scraping(&target);
    prometheus.finds("gha_completed_jobs_total{pool='trial'} == 0").await;
    trial.queue(Job::new("build", ["ci"]).matrix(2));
    trial.queue(Job::new("typo", ["ci", "gpu"]));
    for query in [
        "gha_started_jobs_total == 2 and gha_completed_jobs_total == 2",
        "gha_job_startup_duration_seconds_count == 2 and gha_job_execution_duration_seconds_count == 2",
        "gha_launch_step_duration_seconds_sum{step='register'} > 0",
        "gha_queued_jobs{reason='no_pool'} == 1",
        "ALERTS{alertname='GhaJobsStuck'}",
    ] {
        prometheus.finds(query).await;
    }

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for target in targets {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        prometheus.finds(&query.replace("$job", ".*").replace("$pool", ".*")).await;
    }
    let rules = prometheus.read("rules", "").await.unwrap();
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        assert_eq!(rule["health"], "ok", "{rule}");
    }
    for name in names(DASHBOARD).chain(names(&fs::read_to_string(RULES).unwrap())) {
        prometheus.finds(name).await;
    }
}

#[tokio::test]
async fn the_series_stay_the_same_over_many_runs_and_each_is_documented() {
    let mut trial = on_host().await.pool("labels = ['ci', 'run=*']").start();
    let url = trial.url("listen").await + "/metrics";
    trial.reports("the quota is known", |report| report.github.quota.is_some()).await;
    let before = get(&url).await;
    for run in 0..20 {
        trial.queue(Job::new(format!("job {run}"), ["ci".into(), format!("run={run}")]));
    }
    let is_done = |report: &gha_dispatcher::report::Report| {
        report.jobs.rows.iter().filter(|stint| stint.ended.is_some()).count() == 20
            && report.totals.runners() == 0
    };
    trial.reports("all have run", is_done).await;
    let after = get(&url).await;
    assert!(after.contains("gha_completed_jobs_total{pool=\"trial\"} 20\n"), "{after}");
    assert_eq!(series(&before), series(&after));

    for line in after.lines().filter(|line| line.starts_with("# TYPE")) {
        let name = names(line).next().unwrap();
        assert!(include_str!("../../../docs/observing.md").contains(&format!("`{name}")), "{name}");
    }
}
