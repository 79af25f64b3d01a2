//! The real binary, run as an operator would run it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use super::eventually_some;

pub const BINARY: &str = env!("CARGO_BIN_EXE_gha-dispatcher");
const CONFIG_FILE: &str = "gha-dispatcher.toml";

/// A directory with a config in it, and an environment. Of the test's own, only `PATH` gets through.
pub struct Setup {
    directory: TempDir,
    env: BTreeMap<String, String>,
    /// Whom the binary runs as, if not as the test.
    uid: Option<u32>,
}

impl Setup {
    pub fn new(config: &str) -> Self {
        let env = [
            ("PATH", std::env::var("PATH").unwrap_or_default()),
            ("RUST_LOG", "info,gha_dispatcher=debug".into()),
            // Any free port, as tests run side by side.
            ("GHA_DISPATCHER__LISTEN", "127.0.0.1:0".into()),
        ];
        let setup = Self { directory: tempfile::tempdir().unwrap(), env: BTreeMap::new(), uid: None };
        let runtime = setup.directory().display().to_string();
        setup.envs(env).env("GHA_DISPATCHER_RUNTIME_DIR", runtime).file(CONFIG_FILE, config)
    }

    /// An empty value unsets an override of the config.
    pub fn env(self, name: &str, value: impl Into<String>) -> Self {
        self.envs([(name, value)])
    }

    pub fn envs(mut self, env: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.env.extend(env.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Writes a file beside the config.
    pub fn file(self, name: &str, content: &str) -> Self {
        fs::write(self.directory().join(name), content).unwrap();
        self
    }

    /// Runs the binary as this account, which needs root. It is copied to where that account can reach it.
    pub fn run_as(self, uid: u32) -> Self {
        // By another process: a file that this one has open for writing leaks into each test's children.
        assert!(
            Command::new("cp").arg(BINARY).arg(self.directory().join("binary")).status().unwrap().success()
        );
        chown(self.directory(), Some(uid), None).unwrap();
        Self { uid: Some(uid), ..self }
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn config_path(&self) -> PathBuf {
        self.directory().join(CONFIG_FILE)
    }

    /// Runs a command that ends by itself, such as `check`.
    pub async fn output(&self, arguments: &[&str]) -> Output {
        tokio::process::Command::from(self.command(arguments)).kill_on_drop(true).output().await.unwrap()
    }

    /// Starts `run`.
    pub fn start(self) -> Dispatcher {
        self.start_with(&["run"])
    }

    pub fn start_with(self, arguments: &[&str]) -> Dispatcher {
        let mut command = self.command(arguments);
        let log = tempfile::NamedTempFile::new().unwrap();
        let writer = || File::options().append(true).open(&log).unwrap();
        let process = command.stdout(writer()).stderr(writer()).spawn().unwrap();
        Dispatcher { setup: self, command, process, log }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.uid.map_or(BINARY.into(), |_| self.directory().join("binary")));
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
            .args(arguments)
            .current_dir(self.directory())
            .env_clear()
            .envs(&self.env)
            .stdin(Stdio::null());
        command
    }
}

/// A running daemon. Dropping it kills it, and prints its log if the test is failing.
pub struct Dispatcher {
    pub setup: Setup,
    command: Command,
    process: Child,
    log: tempfile::NamedTempFile,
}

impl Dispatcher {
    /// Standard output and standard error, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    /// Waits for a line of the log that has all of `parts`, and returns it.
    pub async fn logs(&self, parts: &[&str]) -> String {
        let find = async || {
            self.log().lines().find(|line| parts.iter().all(|part| line.contains(part))).map(Into::into)
        };
        eventually_some(&format!("a line of the log has {parts:?}"), find).await
    }

    /// Where the listener of this config key first was.
    pub async fn address(&self, key: &str) -> String {
        let line = self.logs(&["listening", &format!("key=\"{key}\"")]).await;
        line.rsplit("address=").next().unwrap().into()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "the dispatcher has ended");
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually_some("the dispatcher exits", async || self.process.try_wait().unwrap()).await
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exit().await
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Kills it if it runs, and starts it again.
    pub fn restart(&mut self) {
        self.kill();
        self.process = self.command.spawn().unwrap();
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("The dispatcher's log ends:\n{}", lines[lines.len().saturating_sub(200)..].join("\n"));
        }
    }
}
