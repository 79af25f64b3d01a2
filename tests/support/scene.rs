//! A simulated GitHub and a Nomad namespace, for a dispatcher to stand between.

use gha_dispatcher::sim::{
    Conclusion, Counts, GitHub, JobState, Log, Report, RunId, Settings, State, Workflow,
};
use serde_json::json;

use super::{BINARY, Cluster, Namespace, OpenApi, PATIENCE, Setup, eventually, runner_image};

pub const REPOSITORY: &str = "acme/app";

/// How a pool runs the simulated runner.
#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    RawExec,
    Docker,
}

impl Driver {
    pub fn runner(self) -> Vec<&'static str> {
        match self {
            Self::RawExec => vec![BINARY, "sim-runner"],
            Self::Docker => vec!["/home/runner/run.sh"],
        }
    }

    /// A pool's keys, but for its labels and its command.
    pub fn keys(self) -> String {
        match self {
            Self::RawExec => "driver = 'raw_exec'".into(),
            Self::Docker => format!("image = '{}'\nhost_network = true", runner_image()),
        }
    }

    /// The pool `name`, with further `keys`.
    pub fn pool(self, name: &str, labels: &[&str], keys: &str) -> String {
        let (labels, command) = (json!(labels), json!(self.runner()));
        format!("[pools.{name}]\nlabels = {labels}\ncommand = {command}\n{}\n{keys}\n", self.keys())
    }
}

/// The `raw_exec` pool `ci`, with the label `ci` and further `keys`.
pub fn pool(keys: &str) -> String {
    Driver::RawExec.pool("ci", &["ci"], keys)
}

pub struct Scene {
    pub github: GitHub,
    pub nomad: Namespace,
}

impl Scene {
    pub async fn new() -> Self {
        Self::on(&Cluster::shared()).await
    }

    pub async fn on(cluster: &Cluster) -> Self {
        Self::in_namespace(Namespace::on(cluster).await).await
    }

    pub async fn in_namespace(nomad: Namespace) -> Self {
        let github = GitHub::start(Settings { log: Log::Exchanges, ..Settings::default() }).await.unwrap();
        Self { github, nomad }
    }

    /// A config for [`REPOSITORY`] that ends with `pools`. Keys before their first table go to `[nomad]`.
    pub fn config(&self, pools: &str) -> String {
        let url = self.github.url(REPOSITORY);
        format!("[github]\nurl = '{url}'\npoll_interval = '500ms'\n[nomad]\n{pools}")
    }

    /// That config, with the tokens and Nomad's address in the environment.
    pub fn setup(&self, pools: &str) -> Setup {
        Setup::new(&self.config(pools)).envs(self.nomad.env()).env("GITHUB_TOKEN", self.github.token())
    }

    pub fn queue(&self, workflow: impl Into<Workflow>) -> RunId {
        self.github.queue(REPOSITORY, workflow)
    }

    pub fn job(&self, name: &str) -> JobState {
        self.github.job(name).unwrap_or_else(|| panic!("there is no job `{name}`"))
    }

    pub fn finish(&self, name: &str) {
        self.github.finish(self.job(name).id, Conclusion::Success);
    }

    pub fn counts(&self) -> Counts {
        self.github.counts()
    }

    /// `what` completes "timed out waiting until".
    pub async fn until(&self, what: &str, holds: impl FnMut(&State) -> bool) {
        let waited = tokio::time::timeout(PATIENCE, self.github.wait_until(holds)).await;
        assert!(waited.is_ok(), "timed out waiting until {what}: {:?}", self.counts());
    }

    /// Waits for the job to start, and returns the name of its runner.
    pub async fn started(&self, name: &str) -> String {
        let has_runner = |state: &State| state.job_named(name).is_some_and(|job| job.runner_name.is_some());
        self.until(&format!("`{name}` starts"), has_runner).await;
        self.job(name).runner_name.unwrap()
    }

    /// Waits for the job to start, and returns what its runner was started with.
    pub async fn report(&self, name: &str) -> Report {
        let runner = self.started(name).await;
        let find =
            |state: &State| state.reports().iter().find(|report| report.runner_name == runner).cloned();
        self.github.inspect(find).expect("a runner reports before it takes a job")
    }

    /// Waits for the job's script to succeed, and returns its output.
    pub async fn output(&self, name: &str) -> String {
        let has_result = |state: &State| state.job_named(name).is_some_and(|job| job.script_result.is_some());
        self.until(&format!("the script of `{name}` ends"), has_result).await;
        let result = self.job(name).script_result.unwrap();
        assert_eq!(result.code, 0, "{}", result.output);
        result.output
    }

    pub async fn online(&self, runners: usize) {
        let count = |state: &State| state.registrations().filter(|runner| runner.online).count();
        self.until(&format!("{runners} runners are online"), |state| count(state) == runners).await;
    }

    pub async fn succeeded(&self, jobs: usize) {
        self.until(&format!("{jobs} jobs have succeeded"), |state| state.counts().succeeded >= jobs).await;
    }

    /// Waits until `jobs` have succeeded and nothing is left, on either side, but stopped Nomad jobs. Then
    /// checks that no job was killed, and that all traffic kept to GitHub's OpenAPI description.
    pub async fn ends_clean(&self, jobs: usize) {
        self.succeeded(jobs).await;
        eventually("no live Nomad job, variable or registration is left", async || {
            self.nomad.live_jobs().await.is_empty()
                && self.nomad.job_variables().await.is_empty()
                && self.counts().registrations == 0
        })
        .await;
        assert_eq!((self.counts().succeeded, self.counts().killed), (jobs, 0));
        if let Some(mut description) = OpenApi::load() {
            description.assert_conforms(&self.github.traffic().exchanges);
        }
    }
}
