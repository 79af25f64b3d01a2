//! Processes on the dispatcher's own host: a directory and a supervisor for each runner.

mod account;
mod brief;
mod dialect;
pub(super) mod doctor;
mod host;
mod record;
mod supervisor;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use account::Identity;
use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use brief::Brief;
pub use dialect::ProcessDialect;
use dialect::Spec;
use nix::{
    sys::signal::{Signal, kill},
    unistd::geteuid,
};
use record::{PASSABLE, Record};
pub use supervisor::supervise_if_asked;
use tokio::{
    io::AsyncWriteExt,
    process::Command,
    sync::Notify,
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};

use super::{Backend, Document, Order, Reporter, changes::Changes};
use crate::{
    config::{Config, Environment},
    model::{Delivery, Metadata, Observed, Owner, Phase, RunnerId},
};

/// Only a parent hears of an exit, and after a restart we are nobody's parent.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const DEADLINE: Duration = supervisor::GRACE.saturating_add(Duration::from_secs(15));
/// All that a runner gets of our environment.
const INHERITED: [&str; 4] = ["PATH", "LANG", "LC_ALL", "TZ"];

pub struct Processes {
    owner: Owner,
    identity: Identity,
    directory: PathBuf,
    runner_dir: Option<PathBuf>,
    inherited: BTreeMap<String, String>,
    /// Spares the watch its wait, when we know that something has changed.
    changed: Arc<Notify>,
}

impl Processes {
    pub fn new(config: &Config) -> Result<Self> {
        let settings = config.process.as_ref().context("the config has no [process] table")?;
        host::hide_memory().context("cannot hide the dispatcher's memory from runners")?;
        let identity = Identity::look_up(&settings.user)?;
        let directory = directory(config)?;
        let directory =
            claim(&directory).with_context(|| format!("cannot keep runners in {}", directory.display()))?;
        let runner_dir = settings.runner_dir.as_ref().map(|path| {
            let found = path.canonicalize().with_context(|| format!("`runner_dir` is {}", path.display()))?;
            ensure!(!directory.starts_with(&found), "`runner_dir` holds `directory`, and would copy itself");
            Ok(found)
        });
        let inherited = INHERITED.map(|name| Some((name.into(), config.environment.get(name)?.into())));
        Ok(Self {
            owner: config.owner.clone(),
            identity,
            runner_dir: runner_dir.transpose()?,
            directory,
            inherited: inherited.into_iter().flatten().collect(),
            changed: Arc::default(),
        })
    }

    fn record(&self, runner: &RunnerId) -> Record {
        Record(self.directory.join(runner.as_str()))
    }

    async fn delete(&self, path: PathBuf) -> Result<()> {
        let what = format!("cannot remove {}", path.display());
        spawn_blocking(move || record::remove_tree(&path)).await?.context(what)?;
        self.changed.notify_waiters();
        Ok(())
    }

    async fn list(&self) -> Result<Vec<Observed>> {
        let (directory, owner) = (self.directory.clone(), self.owner.clone());
        let listing = spawn_blocking(move || {
            let mut all = Vec::new();
            for entry in fs::read_dir(directory)? {
                let entry = entry?;
                if let Some(runner) = entry.file_name().to_str().and_then(|name| owner.claim(name)) {
                    let record = Record(entry.path());
                    all.push(Observed {
                        runner,
                        phase: record.phase()?,
                        metadata: record.metadata()?,
                        node: None,
                    });
                }
            }
            io::Result::Ok(all)
        });
        listing.await?.with_context(|| format!("cannot read {}", self.directory.display()))
    }
}

#[async_trait]
impl Backend for Processes {
    async fn prepare(&self, order: &Order) -> Result<Document> {
        Ok(serde_json::to_value(Spec::parse(&order.jobspec, &order.workload)?)?)
    }

    async fn launch(
        &self,
        order: &Order,
        document: Document,
        metadata: &Metadata,
        secrets: &[Delivery],
    ) -> Result<()> {
        let brief = Brief::new(self, order, serde_json::from_value(document)?, secrets)?;
        let record = &brief.record;
        if record.phase()? != Phase::Partial {
            return Ok(());
        }
        let lock =
            record.create(metadata).with_context(|| format!("cannot create {}", record.0.display()))?;
        let mut supervisor = Command::new(host::own_program()?)
            .arg0(supervisor::NAME)
            .arg(order.runner.as_str())
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(lock)
            .stderr(record.log(supervisor::NAME)?)
            .spawn()
            .context("cannot start the runner's supervisor")?;
        let mut pipe = supervisor.stdin.take().context("the supervisor has no input")?;
        let changed = self.changed.clone();
        tokio::spawn(async move {
            let _ = supervisor.wait().await;
            changed.notify_waiters();
        });
        let sent = timeout(DEADLINE, pipe.write_all(&serde_json::to_vec(&brief)?)).await;
        sent.map_err(io::Error::from).flatten().context("the runner's supervisor does not listen")
    }

    async fn stop(&self, runner: &RunnerId) -> Result<()> {
        let record = self.record(runner);
        timeout(DEADLINE, end_processes(&record)).await.context("the runner's processes do not end")??;
        self.delete(record.home()).await
    }

    async fn remove(&self, runner: &RunnerId) -> Result<()> {
        self.stop(runner).await?;
        self.delete(self.record(runner).0).await
    }

    async fn watch(&self, report: Reporter<'_>) -> Result<Infallible> {
        let mut changes = Changes::new(report);
        loop {
            let changed = self.changed.notified();
            changes.report(Instant::now(), self.list().await?);
            let _ = timeout(POLL_INTERVAL, changed).await;
        }
    }
}

async fn end_processes(record: &Record) -> io::Result<()> {
    loop {
        let (pids, signal) = match record.is_supervised()? {
            true => (Vec::from_iter(record.supervisor()), Signal::SIGTERM),
            false => match record.strays() {
                strays if strays.is_empty() => return Ok(()),
                strays => (strays, Signal::SIGKILL),
            },
        };
        for pid in pids {
            let _ = kill(pid, signal);
        }
        sleep(Duration::from_millis(20)).await;
    }
}

/// Whether the directory for runners has been made.
pub fn has_directory(config: &Config) -> bool {
    directory(config).is_ok_and(|directory| directory.exists())
}

fn directory(config: &Config) -> Result<PathBuf> {
    let set = config.process.as_ref().and_then(|settings| settings.directory.clone());
    set.map_or_else(|| default_directory(&config.environment), Ok)
}

fn default_directory(environment: &Environment) -> Result<PathBuf> {
    let state = match (environment.setting("XDG_STATE_HOME"), environment.setting("HOME")) {
        // Another account could not reach its directory inside root's home.
        _ if geteuid().is_root() => "/var/lib".into(),
        (Some(state), _) => PathBuf::from(state),
        (None, home) => {
            Path::new(home.context("set `directory` in [process], or HOME")?).join(".local/state")
        }
    };
    Ok(state.join("gha-dispatcher"))
}

/// Creates `directory` if need be. Whoever can write to it can make us signal and delete at will.
fn claim(directory: &Path) -> Result<PathBuf> {
    if !directory.exists() {
        directory.parent().map(fs::create_dir_all).transpose()?;
        record::create_directory(directory, PASSABLE).or_else(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => Ok(()),
            _ => Err(error),
        })?;
    }
    let found = directory.metadata()?;
    ensure!(found.is_dir(), "it is not a directory");
    ensure!(found.uid() == geteuid().as_raw(), "it belongs to another account");
    ensure!(found.mode() & 0o022 == 0, "other accounts can write to it; run `chmod go-w` on it");
    Ok(directory.canonicalize()?)
}
