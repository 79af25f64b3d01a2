//! The daemon, a simulated GitHub and a backend that never fails, all in memory.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    extract::Request,
    middleware::{Next, from_fn},
};
use gha_dispatcher::{
    config::Config,
    daemon::{Controls, Daemon, Services, Setup},
    github::{self, Source, Transport},
    model::Phase,
    secrets::Secrets,
    sim::{Behaviour, Conclusion, GitHub, Job, JobState, Route, RunId, Settings, State, Workflow},
};
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::sources::host::Workloads;

pub const REPOSITORY: &str = "acme/app";
pub const POOL: &str = "ci = { labels = ['ci'], command = ['run'] }";
pub const BOOT: Duration = seconds(2);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn job(name: &str) -> Job {
    Job::new(name, ["ci"]).takes(seconds(3))
}

pub struct Rig {
    pub github: GitHub,
    /// What the dispatcher serves.
    pub scope: &'static str,
    pub name: &'static str,
    /// More lines for `[github]`.
    pub keys: &'static str,
    pub workloads: Arc<Workloads>,
}

/// A running daemon. It runs on if this is dropped.
pub struct Copy {
    pub controls: Controls,
    sigterm: CancellationToken,
    line_is_cut: CancellationToken,
    task: JoinHandle<()>,
}

impl Copy {
    pub async fn terminate(self) {
        self.sigterm.cancel();
        self.task.await.unwrap();
    }

    pub fn crash(self) {
        self.line_is_cut.cancel();
        self.task.abort();
    }
}

impl Rig {
    pub fn new() -> Self {
        let (latency, runner) = (Duration::from_millis(100), Behaviour::boots_in(BOOT));
        let github = GitHub::in_memory(Settings { latency, runner, ..Settings::default() });
        Self { workloads: Workloads::new(&github), github, scope: REPOSITORY, name: "ours", keys: "" }
    }

    /// `pools` are the lines of `[pools]`. Each needs a `command`, and none says `public = true` unasked.
    pub fn config(&self, pools: &str) -> Config {
        let Self { name, keys, .. } = self;
        let url = self.github.url(self.scope);
        let text = format!(
            "name = '{name}'\n[github]\nurl = '{url}'\nwatch = 'scale-set'\n{keys}\n[process]\nuser = 1000\n[pools]\n{pools}"
        );
        let environment = [("GITHUB_TOKEN", self.github.token())].into_iter().collect();
        Config::parse(&text, "/ci.toml".as_ref(), environment).unwrap()
    }

    pub async fn connect(&self, config: &Config) -> Result<Arc<dyn Source>> {
        github::connect_through(Transport::Memory(self.github.router()), config, &Secrets::new(config)).await
    }

    /// Starts a daemon, and gives it the time to settle.
    pub async fn start(&self, pools: &str) -> Copy {
        let (config, sigterm, line_is_cut) =
            (self.config(pools), CancellationToken::new(), CancellationToken::new());
        let (secrets, cut) = (Secrets::new(&config), line_is_cut.clone());
        let line = self.github.router().layer(from_fn(move |request: Request, next: Next| {
            let is_cut = cut.is_cancelled();
            async move { if is_cut { std::future::pending().await } else { next.run(request).await } }
        }));
        let github = github::connect_through(Transport::Memory(line), &config, &secrets).await.unwrap();
        let services = Services { github, backends: self.workloads.backends(&config.owner), secrets };
        let controls = Controls::default();
        let daemon = Daemon::controlled(Setup::new(config).unwrap(), services, controls.clone());
        let task = tokio::spawn(daemon.run(sigterm.clone().cancelled_owned()));
        sleep(seconds(2)).await;
        Copy { controls, sigterm, line_is_cut, task }
    }

    pub fn queue(&self, workflow: impl Into<Workflow>) -> RunId {
        self.github.queue(REPOSITORY, workflow)
    }

    pub fn job(&self, name: &str) -> JobState {
        self.github.job(name).unwrap()
    }

    pub fn finish(&self, name: &str) {
        self.github.finish(self.job(name).id, Conclusion::Success);
    }

    pub fn requests(&self, route: Route) -> usize {
        self.github.traffic().requests.iter().filter(|request| request.route == route).count()
    }

    pub fn set_names(&self) -> Vec<String> {
        self.github.scale_sets().into_iter().map(|set| set.name).collect()
    }

    pub async fn within(&self, limit: u64, what: &str, holds: impl FnMut(&State) -> bool) {
        let waited = timeout(seconds(limit), self.github.wait_until(holds)).await;
        assert!(waited.is_ok(), "not within {limit} s: {what}: {:?}", self.github.counts());
    }

    pub async fn succeed_within(&self, limit: u64, jobs: usize) {
        self.within(limit, &format!("{jobs} jobs succeed"), |state| state.counts().succeeded >= jobs).await;
    }

    /// Checks that in two minutes nothing is left and no job was killed, and that nothing starts after that.
    pub async fn ends_clean(&self) {
        sleep(seconds(120)).await;
        let registered = self.github.counts().registered;
        sleep(seconds(120)).await;
        let counts = self.github.counts();
        assert_eq!(
            (counts.registered, counts.registrations, counts.killed),
            (registered, 0, 0),
            "{counts:?}"
        );
        assert_eq!(self.github.traffic().limits_tripped(), 0);
        assert!(!self.workloads.phases().contains(&Phase::Running), "a workload is left");
    }

    /// Also those that are over, and kept for their logs.
    pub fn workloads(&self) -> usize {
        self.workloads.phases().len()
    }
}
