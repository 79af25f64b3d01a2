//! A daemon's life: health, reloads, upgrades, drains and standby.

mod credentials;
mod drain;
mod health;
mod lease;
mod reload;
mod standby;
mod upgrade;

use std::{collections::HashSet, process::Output, time::Duration};

use gha_dispatcher::sim::{Event, Job};
use nix::sys::signal::Signal;
use tokio::{sync::mpsc::UnboundedReceiver, task::JoinSet, time::sleep};

use crate::support::{Dispatcher, REPOSITORY, Scene, eventually};

const LAUNCHING: &str = "launching a runner";
const LEADS: &str = "this copy leads";
const STANDS_BY: &str = "standing by; another copy";
const STEPS_DOWN: &str = "this copy has stopped leading";

/// One job that runs throughout, and short ones that keep arriving. They ask for the label `ci`.
struct Load<'a> {
    scene: &'a Scene,
    events: UnboundedReceiver<Event>,
    arrivals: JoinSet<()>,
}

impl<'a> Load<'a> {
    async fn begin(scene: &'a Scene) -> Self {
        let mut load = Self { scene, events: scene.github.events(), arrivals: JoinSet::new() };
        scene.queue(Job::new("long", ["ci"]).endless());
        scene.started("long").await;
        let github = scene.github.clone();
        load.arrivals.spawn(async move {
            loop {
                // A pause in launching must not pile up more than a small machine can run.
                if github.counts().queued < 4 {
                    github.queue(REPOSITORY, Job::new("short", ["ci"]).takes(Duration::from_secs(1)));
                }
                sleep(Duration::from_millis(600)).await;
            }
        });
        load.flows().await;
        load
    }

    /// Waits until jobs that arrive from now on have run.
    async fn flows(&self) {
        self.scene.succeeded(self.scene.github.jobs().len() + 1).await;
    }

    /// Every job succeeds, having started once, and nothing is left. Returns how many there were.
    async fn ends_well(mut self) -> usize {
        self.arrivals.shutdown().await;
        assert!(self.scene.job("long").finished_at.is_none(), "the long job was cut short");
        self.scene.finish("long");
        let jobs = self.scene.github.jobs().len();
        self.scene.ends_clean(jobs).await;
        let mut started = HashSet::new();
        while let Ok(event) = self.events.try_recv() {
            if let Event::Started(job) = event {
                assert!(started.insert(job.id), "`{}` started twice", job.name);
            }
        }
        assert_eq!(started.len(), jobs);
        jobs
    }
}

fn count(dispatcher: &Dispatcher, words: &str) -> usize {
    dispatcher.log().matches(words).count()
}

/// Writes the config and sends SIGHUP. The error is the log's line of refusal.
async fn reload(dispatcher: &mut Dispatcher, config: &str) -> Result<(), String> {
    let verdicts = |dispatcher: &Dispatcher| -> Vec<String> {
        let is_verdict =
            |line: &&str| line.contains("reloaded the config") || line.contains("reload is refused");
        dispatcher.log().lines().filter(is_verdict).map(Into::into).collect()
    };
    let before = verdicts(dispatcher).len();
    std::fs::write(dispatcher.setup.config_path(), config).unwrap();
    dispatcher.signal(Signal::SIGHUP);
    eventually("the reload is over", async || verdicts(dispatcher).len() > before).await;
    Some(verdicts(dispatcher).remove(before)).filter(|line| line.contains("refused")).map_or(Ok(()), Err)
}

/// What a command printed: its output if it succeeded, and else its error.
async fn command(dispatcher: &Dispatcher, arguments: &[&str]) -> Result<String, String> {
    let Output { status, stdout, stderr } = dispatcher.setup.output(arguments).await;
    match status.code() {
        Some(0) => Ok(String::from_utf8(stdout).unwrap()),
        Some(1) => Err(String::from_utf8(stderr).unwrap()),
        _ => panic!("{arguments:?} ended with {status}"),
    }
}

async fn ready(dispatcher: &Dispatcher) {
    eventually("it is ready", async || command(dispatcher, &["health", "--ready"]).await.is_ok()).await;
}
