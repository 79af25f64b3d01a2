use super::*;

#[tokio::test(start_paused = true)]
async fn a_stage_appears_when_its_needs_end_and_is_skipped_if_they_fail() {
    let github = github();
    let workflow = Workflow::new("CI").jobs([
        Job::hosted("build").matrix(2).takes(seconds(10)),
        Job::new("test", ["CI".into(), format!("run={RUN_ID}")])
            .needs("build")
            .concludes(Conclusion::Failure),
        Job::hosted("deploy").needs("test"),
    ]);
    let run = github.queue(REPO, workflow);
    assert!(github.job("test").is_none());
    let runner = start_runner(&github, "a", &["ci", "spare", &format!("run={run}")]).await;
    assert_eq!(runner.await.unwrap(), 0);
    let (build, test) = (github.job("build (2)").unwrap(), github.job("test").unwrap());
    assert_eq!(test.started_at.unwrap() - build.created_at, seconds(10));
    assert_eq!(github.job("deploy").unwrap().conclusion, Some(Conclusion::Skipped));
    assert_eq!(github.inspect(|state| state.run_status(run)), Some(Status::Completed));
    assert!(github.registrations().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_adversary_gives_the_big_runner_to_the_small_job() {
    let github = github();
    github.configure(|settings| settings.pairing = Pairing::Adversarial);
    github.faults(|faults| faults.hold_assignment = true);
    github.queue(REPO, Job::new("large", ["ci", "big"]));
    github.queue(REPO, Job::new("small", ["ci"]));
    github.queue(REPO, Job::new("unlabelled", [""; 0]));
    github.queue("acme/other", Job::new("elsewhere", ["ci"]));
    start_runner(&github, "big", &["ci", "big"]).await;
    start_runner(&github, "little", &["ci"]).await;
    assert_eq!(github.counts().queued, 4);
    github.faults(|faults| faults.hold_assignment = false);
    assert_eq!(github.job("small").unwrap().runner_name.unwrap(), "big");
    assert_eq!(github.counts().queued, 3);
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_dies_in_a_job_stays_busy_until_github_notices() {
    let github = github();
    github.queue(REPO, Job::new("build", ["ci"]).takes(seconds(60)));
    start_runner(&github, "a", &["ci"]).await.abort();
    sleep(seconds(599)).await;
    let runner = github.registrations().remove(0);
    assert!(runner.busy() && !runner.online && github.job("build").unwrap().killed);
    assert_eq!(send(&github, &format!("DELETE {RUNNERS}/{}", runner.id), &[], Value::Null).await.status, 422);
    sleep(seconds(2)).await;
    assert_eq!(github.job("build").unwrap().conclusion, Some(Conclusion::Failure));
    assert!(github.registrations().is_empty());
}

#[tokio::test(start_paused = true)]
async fn only_the_latest_finished_runs_are_kept() {
    let github =
        GitHub::in_memory(Settings { keep_finished_runs: 10, log: Log::Counters, ..Settings::default() });
    let job = Job::new("build", ["ci".into(), format!("run={RUN_ID}")]).matrix(2).takes(seconds(1));
    for run in Vec::from_iter((0..50).map(|_| github.queue(REPO, job.clone()))) {
        for leg in 0..2 {
            start_runner(&github, &format!("{run}-{leg}"), &["ci", &format!("run={run}")]).await;
        }
    }
    github.wait_until(|state| state.counts().unfinished_runs == 0).await;
    assert_eq!((github.counts().succeeded, github.jobs().len()), (100, 20));
}

#[tokio::test(start_paused = true)]
async fn an_organizations_runner_takes_a_public_job_only_if_its_group_allows() {
    let github = github();
    github.set_visibility(REPO, Visibility::Public);
    github.queue(REPO, Job::new("build", ["ci"]).endless());
    tokio::spawn(github.runner(&github.register("acme", "a", &["ci"]).unwrap()));
    sleep(seconds(1)).await;
    assert_eq!(github.counts().running, 0);
    github.runner_group("Default", true);
    assert_eq!(github.counts().running, 1);
}
