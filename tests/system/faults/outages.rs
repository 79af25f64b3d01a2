//! A service goes away under a running job, and comes back.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::time::sleep;

use super::{ORPHANS_ARE_GONE, assert_logs_no_secret, ends_clean, setting, timed, trial};
use crate::{
    contract::{Docker, Kubernetes, Nomad, Process, Subject, Trial},
    support::{KubeNamespace, eventually},
};

/// One job runs through the outage, one ends in it, and one is queued in it. The daemon crashes halfway.
async fn outlasts(trial: Trial<impl Subject>, length: Duration, mut set_away: impl AsyncFnMut(bool)) {
    let mut trial = trial.pool("idle_timeout = '1s'").start();
    let (long, short) = (trial.begin("long").await, trial.begin("short").await);

    set_away(true).await;
    trial.finish(&short).await;
    trial.queue(trial.job("queued"));
    sleep(length / 2).await;
    assert!(trial.dispatcher().is_running());
    trial.dispatcher().restart();
    sleep(length / 2).await;
    set_away(false).await;

    timed("the job that was queued meanwhile ran", trial.succeeds("queued")).await;
    sleep(ORPHANS_ARE_GONE).await;
    trial.finish(&long).await;
    ends_clean(&mut trial, 3).await;
}

/// `OUTAGE_SECONDS=300` makes it a long one.
fn outage() -> Duration {
    Duration::from_secs(setting("OUTAGE_SECONDS", 4))
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn no_job_is_lost_while_github_is_away() {
    let trial = trial::<Nomad<Process>>().await;
    let github = trial.github.clone();
    outlasts(trial, outage(), async |is_away| github.faults(|faults| faults.outage = is_away)).await;
}

#[tokio::test]
#[ignore = "needs a Kubernetes of its own"]
async fn no_job_is_lost_while_the_api_server_restarts() {
    outlasts(trial::<Kubernetes>().await, outage(), KubeNamespace::set_api_away).await;
}

#[tokio::test]
#[ignore = "needs a Docker engine of its own"]
async fn no_job_is_lost_while_docker_restarts_and_those_that_docker_kills_leave_nothing() {
    let mut engine = Engine::start(true).await;
    let set_away =
        async |is_away| if is_away { engine.stop().await } else { engine = Engine::start(true).await };
    outlasts(trial::<Docker>().await, outage(), set_away).await;

    // By default, an engine that stops takes its containers with it.
    engine.stop().await;
    engine = Engine::start(false).await;
    let mut trial = trial::<Docker>().await.start();
    trial.begin("doomed").await;
    engine.stop().await;
    trial.queue(trial.job("queued"));
    let _engine = Engine::start(false).await;
    timed("the job after a restart ran", trial.succeeds("queued")).await;
    trial.leaves_nothing().await;
    assert_logs_no_secret(&mut trial);
    drop(trial);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn two_copies_on_one_engine_let_each_others_slow_launch_finish() {
    let init = "init = [{ CONTAINER, name = 'slow', command = ['/bin/sleep', '10'] }]";
    let mut trial = trial::<Docker>().await.pool(init).pool("idle_timeout = '15s'").start();
    let _twin = trial.twin().start();
    trial.queue(trial.job("build"));
    ends_clean(&mut trial, 1).await;
    assert!(trial.github.counts().registered <= 2, "{:?}", trial.github.counts());
}

/// A `dockerd` in the namespaces and the directory that its suite has made.
struct Engine(Child);

impl Engine {
    async fn start(keeps_containers: bool) -> Self {
        let directory = std::env::var_os("DOCKER_TESTBED_DIR");
        let directory = PathBuf::from(directory.expect("this test runs under `scripts/test docker-restart`"));
        let settings = serde_json::json!({
            "hosts": [std::env::var("DOCKER_HOST").unwrap()],
            "data-root": directory.join("data"),
            "storage-driver": "vfs",
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "bridge": "none",
            "iptables": false,
            "live-restore": keeps_containers,
        });
        fs::write(directory.join("daemon.json"), settings.to_string()).unwrap();
        let log = File::options().create(true).append(true).open(directory.join("log")).unwrap();
        let mut command = Command::new("dockerd");
        command.arg("--config-file").arg(directory.join("daemon.json"));
        let mut engine = Self(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        eventually("the engine answers", async || {
            let has_ended = engine.0.try_wait().unwrap().is_some();
            assert!(!has_ended, "{}", fs::read_to_string(directory.join("log")).unwrap());
            tokio::process::Command::new("docker").arg("version").output().await.unwrap().status.success()
        })
        .await;
        engine
    }

    async fn stop(&mut self) {
        kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM).unwrap();
        eventually("the engine has stopped", async || self.0.try_wait().unwrap().is_some()).await;
    }
}
