//! What must hold whichever way the dispatcher learns of jobs.

use std::time::Duration;

use gha_dispatcher::sim::{Conclusion, Job, Workflow};

use super::{LABEL, REPOSITORY, Stage, job};
use crate::support::{eventually, throughout};

pub async fn each_job_of_a_matrix_gets_one_runner(stage: Stage) {
    let _dispatcher = stage.start().await;
    stage.github.queue(REPOSITORY, job("build").takes(Duration::from_secs(1)).matrix(4));
    stage.ends_clean(4).await;
    assert_eq!(stage.github.counts().registered, 4);
}

pub async fn jobs_queued_before_the_start_run(stage: Stage) {
    stage.github.queue(REPOSITORY, job("early").matrix(2));
    let _dispatcher = stage.start().await;
    stage.ends_clean(2).await;
}

pub async fn a_pipeline_runs_stage_by_stage(stage: Stage) {
    let _dispatcher = stage.start().await;
    let jobs = [job("build"), Job::hosted("scan").needs("build"), job("test").needs("scan")];
    stage.github.queue(REPOSITORY, Workflow::new("CI").jobs(jobs));
    stage.ends_clean(3).await;
}

pub async fn a_gated_job_runs_once_approved(stage: Stage) {
    let _dispatcher = stage.start().await;
    let run = stage.github.queue(REPOSITORY, Workflow::new("CI").jobs([job("build"), job("deploy").gated()]));
    stage.ends_clean(1).await;
    assert_eq!(stage.github.counts().registered, 1);
    stage.github.approve(run);
    stage.ends_clean(2).await;
}

pub async fn a_cancelled_job_leaves_nothing(stage: Stage) {
    let _dispatcher = stage.start().await;
    stage.github.faults(|faults| faults.hold_assignment = true);
    let run = stage.github.queue(REPOSITORY, job("build"));
    eventually("a runner is online", async || {
        stage.github.registrations().iter().any(|runner| runner.online)
    })
    .await;
    stage.github.cancel(run);
    stage.ends_clean(0).await;
}

pub async fn a_crash_kills_no_job(stage: Stage) {
    let mut dispatcher = stage.start().await;
    stage.github.queue(REPOSITORY, job("long").endless());
    eventually("the job runs", async || stage.github.counts().running == 1).await;
    dispatcher.kill();
    stage.github.queue(REPOSITORY, job("meanwhile"));
    dispatcher.restart();
    eventually("the other job has run", async || stage.github.counts().succeeded == 1).await;
    stage.github.finish(stage.github.job("long").unwrap().id, Conclusion::Success);
    stage.ends_clean(2).await;
}

pub async fn jobs_that_are_not_ours_start_nothing(stage: Stage) {
    let _dispatcher = stage.start().await;
    stage.github.queue("other/app", job("elsewhere"));
    stage.github.queue(REPOSITORY, Workflow::new("CI").jobs([Job::new("gpu", [LABEL, "gpu"]), job("ours")]));
    stage.ends_clean(1).await;
    throughout(Duration::from_secs(2), async || assert_eq!(stage.github.counts().registered, 1)).await;
}
