//! A config with only tasks, on a real backend.

use std::{fs, process::Output};

use gha_dispatcher::config::Config;
use serde_json::Value;

use super::Host;
use crate::{
    contract::quoted,
    support::{Dispatcher, Setup, eventually, eventually_some},
};

pub struct Chores<H: Host> {
    pub host: H,
    name: String,
    /// Each task's name and table.
    tasks: Vec<(String, toml::Table)>,
    env: Vec<(String, String)>,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Self { code: output.status.code().expect("no signal has ended it"), stdout, stderr }
    }
}

impl Ran {
    /// Returns the standard output.
    #[track_caller]
    pub fn exits(&self, code: i32) -> &str {
        assert_eq!(self.code, code, "{self:#?}");
        &self.stdout
    }

    #[track_caller]
    pub fn complains(&self, code: i32, words: &str) {
        assert!(self.code == code && self.stderr.contains(words), "expected {code} and {words:?}: {self:#?}");
    }
}

impl<H: Host> Chores<H> {
    pub async fn new() -> Self {
        let host = H::new().await;
        host.grant().await;
        Self::on(host)
    }

    pub fn on(host: H) -> Self {
        Self { name: format!("chores-{:08x}", fastrand::u32(..)), tasks: Vec::new(), env: host.env(), host }
    }

    /// Adds or replaces a task that runs `script`. In its `keys`, `CONTAINER,` stands for those that each container needs.
    pub fn task(&mut self, name: &str, script: &str, keys: &str) -> &mut Self {
        let container: String = self.host.container_keys().iter().map(|key| format!("{key}, ")).collect();
        let usual = [self.host.container_keys(), self.host.pool_keys()].concat().join("\n");
        let command = quoted(["/bin/sh", "-c", script]);
        let parse =
            |text: &str| toml::from_str::<toml::Table>(text).unwrap_or_else(|error| panic!("{error}"));
        let mut table = parse(&format!("{usual}\ncpu = 0.1\nmemory = '128 MiB'\ncommand = {command}"));
        table.extend(parse(&keys.replace("CONTAINER,", &container)));
        self.forget(name).tasks.push((name.into(), table));
        self
    }

    pub fn forget(&mut self, name: &str) -> &mut Self {
        self.tasks.retain(|(other, _)| other != name);
        self
    }

    pub fn env(&mut self, name: &str, value: &str) -> &mut Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn config(&self) -> String {
        let tasks: toml::Table =
            self.tasks.iter().map(|(name, table)| (name.clone(), table.clone().into())).collect();
        let tasks = toml::Table::from_iter([("tasks".into(), tasks.into())]);
        format!("name = {:?}\n{}\n{tasks}", self.name, self.host.table())
    }

    pub fn setup(&self) -> Setup {
        Setup::new(&self.config()).envs(self.env.clone()).env("RUST_LOG", "info")
    }

    /// What the name of each run and schedule begins with.
    pub fn prefix(&self) -> String {
        let config = format!("name = {:?}\ntasks = {{}}\n{}", self.name, self.host.table());
        Config::parse(&config, "ci.toml".as_ref(), self.env.iter().cloned().collect())
            .unwrap()
            .owner
            .task_prefix()
    }

    /// Runs the binary with the words of `command`.
    pub async fn run(&self, command: &str) -> Ran {
        self.setup().output(&command.split(' ').collect::<Vec<_>>()).await.into()
    }

    pub fn spawn(&self, command: &str) -> Dispatcher {
        self.setup().start_with(&command.split(' ').collect::<Vec<_>>())
    }

    /// Has a running daemon take up the tasks as they are now.
    pub fn reload(&self, daemon: &mut Dispatcher) {
        fs::write(daemon.setup.config_path(), self.config()).unwrap();
        daemon.signal(nix::sys::signal::Signal::SIGHUP);
    }

    /// What `task list` says of one task.
    pub async fn listed(&self, name: &str) -> Value {
        let list: Value = serde_json::from_str(self.run("task list --json").await.exits(0)).unwrap();
        list["tasks"].as_array().unwrap().iter().find(|task| task["name"] == name).unwrap().clone()
    }

    /// The ids of its runs in `state`, newest first.
    pub async fn runs(&self, name: &str, state: &str) -> Vec<String> {
        let runs = self.listed(name).await["runs"].as_array().unwrap().clone();
        runs.iter()
            .filter(|run| run["state"] == state)
            .map(|run| run["id"].as_str().unwrap().into())
            .collect()
    }

    /// Waits until `count` of its runs are in `state`, or more.
    pub async fn has_runs(&self, name: &str, count: usize, state: &str) -> Vec<String> {
        let enough = async || Some(self.runs(name, state).await).filter(|runs| runs.len() >= count);
        eventually_some(&format!("{count} runs of `{name}` are {state}"), enough).await
    }

    pub async fn leaves_nothing(&self) {
        let prefix = self.prefix();
        eventually("the backend has nothing of ours", async || self.host.objects(&prefix).await.is_empty())
            .await;
    }
}

impl<H: Host> Drop for Chores<H> {
    fn drop(&mut self) {
        self.host.clear(&self.prefix());
    }
}
