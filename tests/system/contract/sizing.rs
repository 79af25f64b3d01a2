//! Sizing advice, from containers that use a known amount of memory.

use serde_json::Value;

use super::{Subject, Trial};
use crate::support::eventually_some;

const MIB: u64 = 1 << 20;

/// The report's row for the job `name`, once `is_ready` holds of it.
async fn row<S: Subject>(trial: &mut Trial<S>, name: &str, is_ready: impl Fn(&Value) -> bool) -> Value {
    let setup = &trial.dispatcher().setup;
    eventually_some("the report has the job's figures", async || {
        let report: Value = serde_json::from_slice(&setup.output(&["status", "--json"]).await.stdout).ok()?;
        report["sizing"]["rows"].as_array()?.iter().find(|row| row["job"] == name && is_ready(row)).cloned()
    })
    .await
}

pub async fn a_job_that_uses_a_fifth_of_its_memory_is_advised_less(subject: impl Subject) {
    let mut trial = Trial::new(subject).await.pool("memory = '1 GiB'").start();
    // dd fills its one buffer, and then waits for a reader that never reads.
    trial.queue(trial.job("holds").script("dd if=/dev/zero bs=200M count=1 | sleep 20"));
    let early = row(&mut trial, "holds", |row| row["peak"].is_object()).await;
    assert!(early["runs"] == 1 || !early["change"].to_string().contains("memory"), "{early}");
    let row = row(&mut trial, "holds", |row| row["runs"] == 1).await;
    assert!(
        (200 * MIB..220 * MIB).contains(&row["peak"]["memory"].as_u64().unwrap())
            && row["reserved"]["memory"] == 1024 * MIB,
        "{row}"
    );
    let text = trial.dispatcher().setup.output(&["status"]).await.stdout;
    assert!(String::from_utf8_lossy(&text).contains("`memory = \"320 MiB\"`"), "{row}");
}

pub async fn a_job_whose_step_is_killed_for_lack_of_memory_is_advised_more(subject: impl Subject) {
    let mut trial = Trial::new(subject).await.pool("memory = '64 MiB'").start();
    trial.queue(trial.job("grows").script("sleep 3; dd if=/dev/zero of=/dev/null bs=2000M; sleep 1"));
    let row = row(&mut trial, "grows", |row| row["out_of_memory"] == 1).await;
    assert!(row["change"].as_str().unwrap().contains("`memory = \"128 MiB\"`"), "{row}");
}

pub async fn a_runner_that_dies_for_lack_of_memory_is_advised_more(subject: impl Subject) {
    // The container's first process has to be the one that dies, as the runner's own may.
    let script = "/home/runner/run.sh & until [ -e /tmp/grow ]; do sleep 0.1; done; exec dd if=/dev/zero of=/dev/null bs=2000M";
    let mut trial = Trial::new(subject).await.pool("memory = '64 MiB'").script(script).start();
    trial.queue(trial.job("grows").script("sleep 6; touch /tmp/grow; sleep 80"));
    let row = row(&mut trial, "grows", |row| row["out_of_memory"] == 1).await;
    assert!(row["change"].as_str().unwrap().contains("`memory = \"128 MiB\"`"), "{row}");
}
