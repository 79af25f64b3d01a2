//! What is particular to the process backend. The contract suite has the rest.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown, symlink},
    process::Command,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, geteuid},
};

use crate::{
    contract::{Process, Subject, Trial, is_running, marker, quoted},
    support::{eventually, throughout},
};

/// No account has it.
const STRANGER: u32 = 54321;

async fn with_settings(settings: &str) -> Process {
    Process { settings: settings.into(), ..Process::new().await }
}

#[tokio::test]
async fn each_runner_has_a_private_copy_and_little_of_our_environment() {
    let install = tempfile::tempdir().unwrap();
    fs::create_dir(install.path().join("bin")).unwrap();
    fs::write(install.path().join("bin/tool"), "#!/bin/sh\necho original\n").unwrap();
    fs::set_permissions(install.path().join("bin/tool"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink("bin/tool", install.path().join("link")).unwrap();
    let settings = format!("user = {}\nrunner_dir = {}", geteuid(), quoted(install.path()));
    let trial = Trial::new(with_settings(&settings).await).await.start();
    for _ in 0..2 {
        let script = r#"./link; echo spoilt >bin/tool; chmod 500 bin; ls -ld "$HOME" | cut -c 1-10"#;
        assert_eq!(trial.output(script).await, "original\ndrwx------\n");
    }
    let env = trial.github.inspect(|state| state.reports()[0].env.clone());
    let names: Vec<_> = env.keys().filter(|name| !name.contains("RUNNER_")).collect();
    assert_eq!(names, ["HOME", "LOGNAME", "PATH", "TMPDIR", "USER"]);
    trial.leaves_nothing().await;
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_process_that_has_detached_itself_ends_with_the_runner() {
    let (trial, seconds) = (Trial::new(Process::new().await).await.start(), marker());
    trial.queue(trial.job("build").endless().script(format!("(setsid sleep {seconds} >/dev/null 2>&1 &)")));
    let job = trial.reaches("build", |job| job.script_result.is_some()).await;
    eventually("it runs", async || is_running(&seconds)).await;
    trial.finish(&job).await;
    eventually("it has ended", async || !is_running(&seconds)).await;
}

#[tokio::test]
async fn a_sidecar_that_fails_is_started_again() {
    let sidecar = r#"sidecars = [{ name = "flaky", command = ["sh", "-c", "echo >>starts; exit 1"] }]"#;
    let trial = Trial::new(Process::new().await).await.pool(sidecar).start();
    trial.output(r#"until [ "$(cat starts | wc -l)" -ge 2 ]; do sleep 0.1; done"#).await;
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_job_outlives_its_supervisor_and_is_still_cleaned_up() {
    let seconds = marker();
    let sidecar = format!(r#"sidecars = [{{ name = "idle", command = ["sleep", "{seconds}"] }}]"#);
    let trial = Trial::new(Process::new().await).await.pool(&sidecar).start();
    let job = trial.begin("build").await;
    let record = trial.subject.directory.path().join(job.runner_name.as_ref().unwrap());
    let supervisor = fs::read_to_string(record.join("supervisor")).unwrap().trim().parse().unwrap();
    kill(Pid::from_raw(supervisor), Signal::SIGKILL).unwrap();
    throughout(Duration::from_secs(3), async || assert!(is_running(&seconds))).await;
    trial.finish(&job).await;
    trial.leaves_nothing().await;
    assert!(!is_running(&seconds));
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_process_that_has_got_an_old_supervisors_pid_is_left_alone() {
    let mut trial = Trial::new(Process::new().await).await.start();
    trial.dispatcher().kill();
    let mut bystander = Command::new("setsid").args(["sleep", "120"]).spawn().unwrap();
    let record = trial.subject.directory.path().join(format!("{}0123456789", trial.prefix()));
    fs::create_dir(&record).unwrap();
    fs::write(record.join("supervisor"), bystander.id().to_string()).unwrap();
    fs::write(record.join("state.json"), format!(r#"{{"running":{{"pid":{}}}}}"#, bystander.id())).unwrap();
    trial.dispatcher().restart();
    trial.leaves_nothing().await;
    assert_eq!(bystander.try_wait().unwrap(), None);
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
}

#[tokio::test]
async fn a_directory_that_others_can_write_to_is_refused() {
    let subject = Process::new().await;
    fs::set_permissions(&subject.directory, fs::Permissions::from_mode(0o777)).unwrap();
    let mut trial = Trial::new(subject).await.start();
    assert!(!trial.dispatcher().exit().await.success());
    trial.dispatcher().logs(&["other accounts can write to it"]).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_runner_of_another_account_has_none_of_our_groups_and_cannot_alter_its_record() {
    let subject = with_settings(&format!("user = {STRANGER}")).await;
    fs::set_permissions(&subject.directory, fs::Permissions::from_mode(0o711)).unwrap();
    let script =
        "for place in own ../metadata.json ../new ../../new; do touch $place 2>/dev/null && echo $place; done
        echo $(id -u) in $(id -G).; exit 1";
    let line = Trial::new(subject).await.script(script).start().fails_with("exited with code 1").await;
    assert!(line.contains(&format!("code 1: own | {STRANGER} in {STRANGER}.")), "{line}");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_runner_of_our_own_account_cannot_read_our_environment() {
    let subject = with_settings(&format!("user = {STRANGER}")).await;
    chown(&subject.directory, Some(STRANGER), None).unwrap();
    let script = r#"mkdir -p locked/in; chmod 500 locked; daemon=$(cut -d ' ' -f 4 /proc/$PPID/stat)
        for pid in $$ $PPID $daemon; do cat /proc/$pid/environ >/dev/null 2>&1 && echo open || echo shut; done; exit 1"#;
    let mut trial =
        Trial::new(subject).await.script(script).start_with(|setup| setup.run_as(STRANGER).start());
    let line = trial.fails_with("open | shut | shut").await;
    let runner = &line[line.find(trial.prefix()).unwrap()..][..24];
    let home = trial.subject.directory.path().join(runner).join("home");
    eventually("even its read-only directory is gone", async || !home.exists()).await;
}
