//! From launch to clean-up, with failures and crashes on the way.

use std::{collections::BTreeSet, time::Duration};

use super::{Subject, Trial, is_running, marker};
use crate::support::{eventually, throughout};

/// Longer than a daemon takes to remove what it holds to be an orphan.
pub const ORPHANS_ARE_GONE: Duration = Duration::from_secs(9);

fn sleeper(key: &str, seconds: &str) -> String {
    format!(
        r#"{key} = [{{ CONTAINER, name = "sleeper", command = ["/bin/sh", "-c", "trap exit TERM; sleep {seconds} & wait"] }}]"#
    )
}

pub async fn each_job_gets_a_runner_and_nothing_is_left(subject: impl Subject) {
    let trial = Trial::new(subject).await.start();
    let mut runners = BTreeSet::new();
    trial.queue(trial.job("build").matrix(3).script("true"));
    for leg in 1..=3 {
        runners.insert(trial.succeeds(&format!("build ({leg})")).await.runner_name.unwrap());
    }
    assert_eq!(runners.len(), 3);
    assert!(runners.iter().all(|runner| runner.starts_with(trial.prefix())), "{runners:?}");
    trial.leaves_nothing().await;
}

pub async fn a_sidecar_ends_with_the_runner(subject: impl Subject) {
    let sidecar = marker();
    let trial = Trial::new(subject).await.pool(&sleeper("sidecars", &sidecar)).start();
    let job = trial.begin("build").await;
    eventually("the sidecar runs", async || is_running(&sidecar)).await;
    trial.finish(&job).await;
    eventually("the sidecar has ended", async || !is_running(&sidecar)).await;
    trial.leaves_nothing().await;
}

pub async fn a_runner_that_no_job_needs_is_ended(subject: impl Subject) {
    let trial = Trial::new(subject).await.pool(r#"idle_timeout = "1s""#).start();
    trial.github.faults(|faults| faults.hold_assignment = true);
    let run = trial.queue(trial.job("build"));
    eventually("a runner is online", async || {
        trial.github.registrations().iter().any(|runner| runner.online)
    })
    .await;
    assert_ne!(trial.objects().await, [""; 0]);
    trial.github.cancel(run);
    trial.leaves_nothing().await;
}

pub async fn a_failure_is_reported_with_its_exit_code<S: Subject>(subject: S) {
    Trial::new(subject).await.script("exit 42").start().fails_with(&S::exit_words(42)).await;
}

pub async fn a_missing_program_is_reported_by_name(subject: impl Subject) {
    let mut trial = Trial::new(subject).await.pool(r#"command = ["/no/such-program"]"#).start();
    trial.fails_with("/no/such-program").await;
}

pub async fn a_failed_init_keeps_the_runner_from_starting<S: Subject>(subject: S) {
    let init = r#"init = [{ CONTAINER, name = "fetch-tools", command = ["/bin/sh", "-c", "exit 43"] }]"#;
    let mut trial = Trial::new(subject).await.pool(init).start();
    let line = trial.fails_with(&S::exit_words(43)).await;
    assert!(line.contains("fetch-tools"), "{line}");
    assert!(trial.github.inspect(|state| state.reports().is_empty()));
}

pub async fn a_running_job_survives_a_crash_and_is_found_again(subject: impl Subject) {
    let mut trial = Trial::new(subject).await.pool("max = 1").start();
    let first = trial.begin("first").await;
    trial.dispatcher().restart();
    trial.queue(trial.job("second"));
    // The pool is full only if the new daemon has found the runner, and knows its pool.
    throughout(ORPHANS_ARE_GONE, async || {
        assert!(!trial.github.job("first").unwrap().killed);
        assert_eq!(trial.github.job("second").unwrap().runner_name, None);
    })
    .await;
    trial.finish(&first).await;
    trial.succeeds("second").await;
    trial.leaves_nothing().await;
}

pub async fn a_runner_that_ends_while_no_daemon_runs_is_cleaned_up(subject: impl Subject) {
    let sidecar = marker();
    let mut trial = Trial::new(subject).await.pool(&sleeper("sidecars", &sidecar)).start();
    let job = trial.begin("build").await;
    trial.dispatcher().kill();
    trial.finish(&job).await;
    assert_ne!(trial.objects().await, [""; 0]);
    trial.dispatcher().restart();
    trial.leaves_nothing().await;
    eventually("the sidecar has ended", async || !is_running(&sidecar)).await;
}

pub async fn a_crash_during_init_strands_no_job_and_leaves_nothing(subject: impl Subject) {
    let seconds = marker().replace("600.", "4.");
    let mut trial =
        Trial::new(subject).await.pool(&sleeper("init", &seconds)).pool(r#"idle_timeout = "1s""#).start();
    trial.queue(trial.job("build"));
    eventually("the init container runs", async || is_running(&seconds)).await;
    trial.dispatcher().restart();
    trial.succeeds("build").await;
    trial.leaves_nothing().await;
}

pub async fn another_owners_work_is_untouched(subject: impl Subject) {
    let mut ours = Trial::new(subject).await.start();
    let mut theirs = ours.neighbour().start();
    let their_job = theirs.begin("theirs").await;
    theirs.dispatcher().kill();
    let lookalike = format!("{}0123456789-copy", ours.prefix());
    ours.subject.plant(&lookalike).await;
    let (their_objects, planted) = (theirs.objects().await, ours.objects().await);
    assert!(!their_objects.is_empty() && !planted.is_empty());

    ours.dispatcher().restart();
    ours.output("true").await;
    eventually("only the look-alike is left", async || ours.objects().await == planted).await;
    throughout(ORPHANS_ARE_GONE, async || {
        assert_eq!(ours.objects().await, planted);
        assert_eq!(theirs.objects().await, their_objects);
    })
    .await;
    theirs.finish(&their_job).await;
}
