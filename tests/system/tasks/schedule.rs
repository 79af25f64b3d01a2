//! Schedules, which a daemon keeps.

use std::fs;

use super::{Chores, Host, once::lasting};
use crate::{
    contract::{is_running, marker},
    support::eventually,
};

fn often<H: Host>(keys: &str) -> String {
    format!("schedule = {:?}\n{keys}", H::OFTEN)
}

pub async fn a_schedule_fires_with_current_secrets_until_it_is_removed<H: Host>(mut chores: Chores<H>) {
    let secret = tempfile::NamedTempFile::new().unwrap();
    fs::write(&secret, "the first secret").unwrap();
    let keys = often::<H>(&format!("time_zone = 'asia/kolkata'\nenv.SECRET.file = {:?}", secret.path()));
    chores.task("tick", r#"echo "$SECRET""#, &keys);
    assert_eq!(chores.listed("tick").await["schedule_state"], "missing");
    chores.run("doctor").await.exits(0);

    let mut daemon = chores.spawn("run");
    let has_said = async |words: &str| {
        let said = async || match chores.runs("tick", "ended").await.first() {
            Some(run) => chores.run(&format!("task logs tick --run {run}")).await.stdout.trim() == words,
            None => false,
        };
        eventually(&format!("a run says {words:?}"), said).await
    };
    has_said("the first secret").await;
    fs::write(&secret, "the second secret").unwrap();
    has_said("the second secret").await;
    assert_eq!(chores.listed("tick").await["schedule_state"], "active");
    assert!(daemon.setup.output(&["health", "--ready"]).await.status.success());

    chores.forget("tick").reload(&mut daemon);
    daemon.logs(&["removed a schedule"]).await;
    let prefix = chores.prefix();
    eventually("its secrets are gone", async || chores.host.secret_holders(&prefix).await.is_empty()).await;
    assert!(daemon.terminate().await.success() && !daemon.log().contains("st secret"));
    eventually("no run is left", async || !chores.run("cleanup").await.exits(0).contains("kept")).await;
    chores.leaves_nothing().await;
}

pub async fn a_suspended_schedule_starts_nothing<H: Host>(mut chores: Chores<H>) {
    chores.task("resting", "echo awake", &often::<H>("suspend = true")).task(
        "witness",
        "true",
        &often::<H>(""),
    );
    let mut daemon = chores.spawn("run");
    // The schedules are made in the order of their names.
    chores.has_runs("witness", 1, "ended").await;
    let listed = chores.listed("resting").await;
    assert!(listed["schedule_state"] == "suspended" && listed["runs"][0].is_null(), "{listed}");
    assert_eq!(chores.run("task run resting").await.exits(0), "awake\n");

    chores.task("resting", "echo awake", &often::<H>("")).forget("witness");
    assert_eq!(chores.listed("resting").await["schedule_state"], "outdated");
    // A daemon that was away when the config changed catches up as it starts.
    daemon.terminate().await;
    let daemon = chores.spawn("run");
    daemon.logs(&["removed a schedule", "witness"]).await;
    chores.has_runs("resting", 2, "ended").await;
}

pub async fn runs_overlap_only_if_that_is_allowed<H: Host>(mut chores: Chores<H>) {
    let marker = marker();
    chores.task("alone", &lasting(&marker), &often::<H>(""));
    chores.task("crowd", &lasting("600"), &often::<H>("overlap = 'allow'"));
    let mut daemon = chores.spawn("run");
    let first = chores.has_runs("alone", 1, "running").await;
    let count = chores.listed("crowd").await["runs"].as_array().unwrap().len();
    chores.has_runs("crowd", count.max(1) + 1, "running").await;
    assert_eq!(chores.listed("alone").await["runs"].as_array().unwrap().len(), 1);
    chores.run("task run alone").await.complains(1, &format!("{} has not ended", first[0]));

    // A run outlasts its schedule.
    chores.task("alone", "true", "").forget("crowd").reload(&mut daemon);
    daemon.logs(&["removed a schedule", "alone"]).await;
    assert!(chores.runs("alone", "running").await == first && is_running(&marker));
}
