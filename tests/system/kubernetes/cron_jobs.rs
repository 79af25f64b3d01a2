//! Tasks with schedules. A CronJob fires once a minute at best, so all cases share two of its ticks.

use std::{fs, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::rig::IDLE;
use crate::{
    contract::Kubernetes,
    support::{PATIENCE, eventually},
    tasks::{Chores, Host},
};

const OFTEN: &str = "schedule = '* * * * *'";

/// The Jobs that the schedule of `task` has made, the oldest first.
async fn fired(chores: &Chores<Kubernetes>, task: &str) -> Vec<String> {
    let prefix = format!("{}{task}--cron-", chores.prefix());
    chores.host.0.names("jobs").await.into_iter().filter(|job| job.starts_with(&prefix)).collect()
}

/// Waits for a Job of the schedule of `task` that is newer than `last`.
async fn next(chores: &Chores<Kubernetes>, task: &str, last: &str) -> String {
    let waiting = async {
        loop {
            match fired(chores, task).await.into_iter().find(|job| job.as_str() > last) {
                Some(job) => return job,
                None => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    };
    let found = tokio::time::timeout(PATIENCE + Duration::from_secs(60), waiting).await;
    found.unwrap_or_else(|_| panic!("the schedule of `{task}` has not fired after {last:?}"))
}

async fn cron_job(chores: &Chores<Kubernetes>, task: &str) -> Value {
    chores.host.0.get(&format!("cronjobs/{}{task}--cron", chores.prefix())).await
}

async fn has_skipped(chores: &Chores<Kubernetes>, task: &str) {
    let about = format!("involvedObject.name={}{task}--cron", chores.prefix());
    let events = format!("events?fieldSelector=reason=JobAlreadyActive,{about}");
    eventually(&format!("`{task}` has skipped a run"), async || {
        !chores.host.0.list(&events).await.is_empty()
    })
    .await;
}

/// Every minute of this hour and the next in Kolkata, which are other hours in UTC.
fn in_kolkata() -> String {
    let hour = (Timestamp::now() + SignedDuration::from_mins(330)).as_second() / 3600;
    format!("schedule = '* {},{} * * *'\ntime_zone = 'asia/kolkata'", hour % 24, (hour + 1) % 24)
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn schedules_fire_rest_overlap_change_and_go_as_the_config_says() {
    let (mut chores, secret) = (Chores::<Kubernetes>::new().await, tempfile::NamedTempFile::new().unwrap());
    let (with_secret, suspended) =
        (format!("env.SECRET.file = {:?}", secret.path()), format!("{OFTEN}\nsuspend = true"));
    fs::write(&secret, "first-secret").unwrap();
    chores
        .task("alone", IDLE, OFTEN)
        .task("by-hand", IDLE, &suspended)
        .task("crowd", IDLE, &format!("{OFTEN}\noverlap = 'allow'"))
        .task("latest", IDLE, &format!("{OFTEN}\noverlap = 'replace'"))
        .task("resting", "true", &suspended)
        .task(
            "tick",
            "echo $SECRET $TASK_PEERS",
            &format!("{}\n{with_secret}\ncompletions = 2", in_kolkata()),
        );
    chores.run("doctor").await.exits(0);
    let mut daemon = chores.spawn("run");
    // They are made in the order of their names, so each has fired by the time that the last does.
    let tick = next(&chores, "tick", "").await;
    let said = async |chores: &Chores<_>, run: &str, secret: &str| {
        let service = run.rsplit_once('-').unwrap().0;
        let ran = chores.run(&format!("task logs tick --follow --run {run}")).await;
        assert!(
            ran.exits(0).contains(&format!("[1] {secret} {run}-0.{service},{run}-1.{service}\n")),
            "{ran:#?}"
        );
    };
    said(&chores, &tick, "first-secret").await;
    assert_eq!(fired(&chores, "resting").await, [""; 0]);
    assert_eq!(chores.listed("resting").await["schedule_state"], "suspended");
    let (alone, crowd, latest) =
        tokio::join!(next(&chores, "alone", ""), next(&chores, "crowd", ""), next(&chores, "latest", ""));
    chores.run("task run alone").await.complains(1, &format!("{alone} has not ended"));

    let by_hand = chores.run("task run by-hand --detach").await.exits(0).trim().to_owned();
    fs::write(&secret, "second-secret").unwrap();
    chores.task("resting", "true", OFTEN).task("by-hand", IDLE, OFTEN).reload(&mut daemon);
    let is_written = async || daemon.log().lines().filter(|line| line.contains("tick--cron")).count() > 1;
    eventually("the new secret is there", is_written).await;
    let last = fired(&chores, "tick").await.pop().unwrap();
    said(&chores, &next(&chores, "tick", &last).await, "second-secret").await;
    next(&chores, "resting", "").await;

    next(&chores, "crowd", &crowd).await;
    chores.has_runs("crowd", 2, "running").await;
    next(&chores, "latest", &latest).await;
    assert!(!fired(&chores, "latest").await.contains(&latest));
    tokio::join!(has_skipped(&chores, "alone"), has_skipped(&chores, "by-hand"));
    assert_eq!(
        [fired(&chores, "alone").await, fired(&chores, "by-hand").await],
        [vec![alone.clone()], vec![]]
    );
    chores.run("task stop by-hand").await.exits(0);
    let has_let_go =
        async || !cron_job(&chores, "by-hand").await["status"]["active"].to_string().contains(&by_hand);
    eventually("its schedule knows that the run by hand has ended", has_let_go).await;

    // Neither a change nor a removal takes a Secret from under a run.
    chores.task("alone", IDLE, &format!("{OFTEN}\n{with_secret}")).forget("crowd").reload(&mut daemon);
    daemon.logs(&["the schedule is suspended until", &alone]).await;
    daemon.logs(&["removed a schedule", "crowd"]).await;
    assert_eq!(cron_job(&chores, "crowd").await["spec"]["suspend"], json!(true));
    let (prefix, namespace) = (chores.prefix(), &chores.host.0);
    assert_eq!(chores.host.secret_holders(&format!("{prefix}crowd")).await.len(), 1);
    assert_eq!(namespace.get(&format!("jobs/{crowd}")).await["status"]["active"], 1);
    chores.run("task stop alone").await.exits(0);
    chores.reload(&mut daemon);
    eventually("it is resumed", async || cron_job(&chores, "alone").await["spec"]["suspend"] == false).await;

    let all = ["alone", "by-hand", "latest", "resting", "tick"];
    all.iter().fold(&mut chores, |chores, task| chores.forget(task)).reload(&mut daemon);
    daemon.logs(&["removed a schedule", "tick"]).await;
    chores.host.0.delete("jobs?propagationPolicy=Background").await;
    chores.leaves_nothing().await;
    assert!(daemon.terminate().await.success() && !daemon.log().contains("-secret"));
}
