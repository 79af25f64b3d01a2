//! A dispatcher with one pool, between the simulated GitHub and a real backend.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, path::Path, process::Command, rc::Rc};

use gha_dispatcher::{
    config::Config,
    sim::{Conclusion, GitHub, Job, JobState, RunId, Settings, Status},
};
use tempfile::TempDir;

use super::Subject;
use crate::support::{Dispatcher, Setup, eventually, eventually_some};

const REPOSITORY: &str = "acme/widgets";

pub struct Trial<S: Subject> {
    pub github: GitHub,
    pub subject: Rc<S>,
    /// Of the dispatcher, and the label of its jobs.
    name: String,
    /// The pool's keys, each as a line of TOML.
    keys: BTreeMap<String, String>,
    env: Vec<(String, String)>,
    files: Vec<(String, String)>,
    prefix: Option<String>,
    dispatcher: Option<Dispatcher>,
}

impl<S: Subject> Trial<S> {
    pub async fn new(subject: S) -> Self {
        Self::between(GitHub::start(Settings::default()).await.unwrap(), subject.into())
    }

    /// Another deployment, for the same repository and on the same backend.
    pub fn neighbour(&self) -> Self {
        Self::between(self.github.clone(), self.subject.clone())
    }

    /// Another copy of the same deployment.
    pub fn twin(&self) -> Self {
        let mut twin = self.neighbour();
        (twin.name, twin.keys, twin.env) = (self.name.clone(), self.keys.clone(), self.env.clone());
        twin
    }

    fn between(github: GitHub, subject: Rc<S>) -> Self {
        let name = format!("trial-{:08x}", fastrand::u32(..));
        let mut keys = [subject.container_keys(), subject.pool_keys()].concat();
        keys.push(format!("labels = [{name:?}]\ncpu = 0.1\nmemory = \"128 MiB\""));
        keys.push(format!("command = {}", quoted(subject.runner_command())));
        let env = [subject.env(), vec![("GITHUB_TOKEN".into(), github.token())]].concat();
        let (files, prefix, dispatcher) = (Vec::new(), None, None);
        Self { github, subject, name, keys: BTreeMap::new(), env, files, prefix, dispatcher }
            .pool(&keys.join("\n"))
    }

    /// Sets keys of the pool, one to a line. `CONTAINER,` stands for the keys that each container needs.
    pub fn pool(mut self, keys: &str) -> Self {
        let container: String = self.subject.container_keys().iter().map(|key| format!("{key}, ")).collect();
        for (key, value) in keys.lines().filter_map(|line| line.split_once('=')) {
            self.keys
                .insert(key.trim().into(), format!("{key}={}\n", value.replace("CONTAINER,", &container)));
        }
        self
    }

    /// Makes the runner's command a shell script.
    pub fn script(self, script: &str) -> Self {
        self.pool(&format!("command = {}", quoted(["/bin/sh", "-c", script])))
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Puts a file beside the config.
    pub fn file(mut self, name: &str, content: &str) -> Self {
        self.files.push((name.into(), content.into()));
        self
    }

    pub fn start(self) -> Self {
        self.start_with(Setup::start)
    }

    pub fn start_with(mut self, start: impl FnOnce(Setup) -> Dispatcher) -> Self {
        let config = format!(
            "name = {:?}\n[github]\nurl = {:?}\n{}\n[pools.trial]\n{}",
            self.name,
            self.github.url(REPOSITORY),
            self.subject.table(),
            self.keys.values().cloned().collect::<String>(),
        );
        let setup = Setup::new(&config).envs(self.env.clone()).env("RUST_LOG", "trace");
        let setup = self.files.iter().fold(setup, |setup, (name, content)| setup.file(name, content));
        let loaded = Config::load(&setup.config_path(), self.env.iter().cloned().collect());
        self.prefix = Some(loaded.unwrap_or_else(|error| panic!("{error}\n{config}")).owner.prefix().into());
        self.dispatcher = Some(start(setup));
        self
    }

    pub fn dispatcher(&mut self) -> &mut Dispatcher {
        self.dispatcher.as_mut().expect("the trial has started")
    }

    /// What the id of each of its runners begins with.
    pub fn prefix(&self) -> &str {
        self.prefix.as_ref().expect("the trial has started")
    }

    /// A job that fits the pool.
    pub fn job(&self, name: &str) -> Job {
        Job::new(name, [&self.name])
    }

    pub fn queue(&self, job: Job) -> RunId {
        self.github.queue(REPOSITORY, job)
    }

    /// Returns once a runner has taken a job that lasts until [`finish`](Self::finish).
    pub async fn begin(&self, name: &str) -> JobState {
        self.queue(self.job(name).endless());
        self.reaches(name, |job| job.runner_name.is_some()).await
    }

    pub async fn finish(&self, job: &JobState) {
        self.github.finish(job.id, Conclusion::Success);
        self.succeeds(&job.name).await;
    }

    /// Runs `script` as a job, and returns its output.
    pub async fn output(&self, script: &str) -> String {
        let name = format!("job-{}", self.github.jobs().len());
        self.queue(self.job(&name).script(script));
        self.succeeds(&name).await.script_result.unwrap().output
    }

    pub async fn succeeds(&self, name: &str) -> JobState {
        let job = self.reaches(name, |job| job.status == Status::Completed).await;
        assert!(job.conclusion == Some(Conclusion::Success) && !job.killed, "{job:#?}");
        job
    }

    pub async fn reaches(&self, name: &str, state: impl Fn(&JobState) -> bool) -> JobState {
        eventually_some(&format!("the job `{name}` gets that far"), async || {
            self.github.job(name).filter(&state)
        })
        .await
    }

    /// Queues a job, and returns the line of the log that says `words` of its runner.
    pub async fn fails_with(&mut self, words: &str) -> String {
        let (run, prefix) = (self.queue(self.job("doomed")), self.prefix().to_owned());
        let line = self.dispatcher().logs(&[&prefix, "WARN", words]).await;
        self.github.cancel(run);
        line
    }

    pub async fn objects(&self) -> Vec<String> {
        self.subject.objects(self.prefix()).await
    }

    pub async fn leaves_nothing(&self) {
        eventually("the backend has nothing of ours", async || self.objects().await.is_empty()).await;
        let is_registered =
            || self.github.registrations().iter().any(|runner| runner.name.starts_with(self.prefix()));
        eventually("GitHub has no runner of ours", async || !is_registered()).await;
    }
}

impl<S: Subject> Drop for Trial<S> {
    fn drop(&mut self) {
        self.dispatcher = None;
        self.prefix.iter().for_each(|prefix| self.subject.clear(prefix));
    }
}

/// A directory of the host, which containers have as `/out`. Off the host's network a runner cannot reach
/// the simulated GitHub, and so reports here.
pub struct Outbox(TempDir);

impl Outbox {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
        Self(directory)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The keys of its mount.
    pub fn mount(&self) -> String {
        format!(r#"host = {}, path = "/out""#, quoted(self.path()))
    }

    /// Waits for `/out/report`.
    pub async fn report(&self) -> String {
        eventually_some("the runner reports", async || fs::read_to_string(self.path().join("report")).ok())
            .await
    }
}

/// As a TOML string, or a list of them. JSON's are valid TOML, and stay on one line.
pub fn quoted(value: impl serde::Serialize) -> String {
    serde_json::to_string(&value).unwrap()
}

/// A number of seconds for `sleep`, by which [`is_running`] can find the process.
pub fn marker() -> String {
    format!("600.{:09}", fastrand::u32(..1_000_000_000))
}

/// Every backend under test runs its processes on this host.
pub fn is_running(marker: &str) -> bool {
    let listing = Command::new("ps").args(["-A", "-ww", "-o", "args"]).output().expect("ps runs");
    String::from_utf8_lossy(&listing.stdout).contains(marker)
}
