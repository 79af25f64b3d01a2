//! What `status` and the metrics say of runners that were started ahead.

use std::time::Duration;

use gha_dispatcher::sim::{Job, Workflow};

use super::{get, on_host};

#[tokio::test]
async fn a_hit_and_a_miss_show_in_status_and_the_metrics() {
    let trial = on_host().await.pool("labels = ['ci']\nahead = true");
    let stages = |first: Job| Workflow::new("CI").jobs([first, Job::new("test", ["ci"]).needs("build")]);
    let (github, mut trial) = (trial.github.clone(), trial.start());
    let queue = |first| github.queue("acme/widgets", stages(first));
    for _ in 0..2 {
        queue(Job::hosted("build").takes(Duration::from_secs(3)));
    }
    trial.reports("two runs are over", |report| report.jobs.total == 2 && report.totals.runners() == 0).await;

    for is_cancelled in [false, true] {
        let run = queue(Job::hosted("build").endless());
        let report = trial.reports("a runner waits", |report| report.totals.idle == 1).await;
        assert_eq!(report.runners.rows[0].detail, Some(format!("started ahead for run {run}")));
        match is_cancelled {
            true => github.cancel(run),
            false => trial.finish(&github.job("build").unwrap()).await,
        }
        trial.reports("it has gone", |report| report.totals.runners() == 0).await;
    }
    let report = trial.reports("both count", |report| report.pools[0].ahead.unwrap().misses == 1).await;
    let ahead = report.pools[0].ahead.unwrap();
    assert!(ahead.hits == 1 && ahead.idle_seconds > 0.0, "{ahead:?}");
    let (_, text) = trial.command(&["status"]).await;
    assert!(text.contains("WAITING SAVED  IDLE TIME\ntrial          1     1  "), "{text}");
    let metrics = get(&(trial.url("listen").await + "/metrics")).await;
    for name in ["hits", "misses"] {
        assert!(metrics.contains(&format!("gha_ahead_{name}_total{{pool=\"trial\"}} 1.0\n")), "{metrics}");
    }
}
