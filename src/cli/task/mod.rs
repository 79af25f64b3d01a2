//! `task`: container tasks. None of these commands needs a daemon or GitHub.

mod list;
mod terminal;

use std::{collections::BTreeMap, process::ExitCode, sync::Arc};

use anyhow::{Context as _, Result, anyhow};
use futures::future::try_join_all;
use serde_json::json;
use terminal::Terminal;
use tracing::Level;

use super::{Common, logging, run::termination, say};
use crate::{
    backend::{self, Audience, Backend, Tasks},
    daemon::Setup,
    model::{BackendKind, Ending, Task, TaskRun},
    secrets::Secrets,
    task::{self, Launcher, Outcome},
};

/// As a shell reports a command that Ctrl-C has ended.
const INTERRUPTED: u8 = 130;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a task now, pass on its output, and exit with its code
    #[command(after_help = "\
Examples:
  gha-dispatcher task run prune
  gha-dispatcher task run prune --detach
  gha-dispatcher task run infra -- apply

Exits with the task's own code, 124 after its `timeout`, 130 after Ctrl-C, and 1 if it has no code.")]
    Run {
        name: String,
        /// Print the run's id, and leave the run to the backend
        #[arg(short, long)]
        detach: bool,
        /// Report the detached run as JSON
        #[arg(long, requires = "detach")]
        json: bool,
        /// In place of the task's `args`
        #[arg(last = true, value_name = "ARG")]
        args: Vec<String>,
    },
    /// Show each task, its schedule and its last run
    #[command(after_help = "Examples:\n  gha-dispatcher task list\n  gha-dispatcher task list --json")]
    List {
        /// Report as JSON, with all runs
        #[arg(long)]
        json: bool,
    },
    /// Print the output of a task's last run
    #[command(
        after_help = "Examples:\n  gha-dispatcher task logs prune\n  gha-dispatcher task logs prune --follow"
    )]
    Logs {
        name: String,
        /// Go on until the run has ended. Ctrl-C leaves it running
        #[arg(short, long)]
        follow: bool,
        /// Another run than the last, by its number or as `task list --json` names it
        #[arg(long, value_name = "ID")]
        run: Option<String>,
    },
    /// Stop a task's runs, and wait for their end
    #[command(after_help = "Examples:\n  gha-dispatcher task stop prune")]
    Stop {
        name: String,
        /// Report as JSON
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<ExitCode> {
        logging::start(common.log_format, Level::WARN)?;
        let session = Session::open(common.load()?).await;
        let config = &session.setup.config;
        match self {
            Self::Run { name, detach, json, args } => {
                let task = config.task(&name)?;
                let task = if args.is_empty() { task.clone() } else { task.with_args(args).into() };
                return session.run(&task, detach, json).await;
            }
            Self::List { json } => list::run(&session, json).await?,
            Self::Logs { name, follow, run } => session.logs(config.task(&name)?, run, follow).await?,
            Self::Stop { name, json } => session.stop(config.task(&name)?, json).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

struct Session {
    setup: Setup,
    secrets: Secrets,
    /// One that cannot be set up matters only to its own tasks.
    backends: BTreeMap<BackendKind, Result<Arc<dyn Backend>>>,
}

impl Session {
    async fn open(setup: Setup) -> Self {
        let (secrets, mut backends) = (Secrets::new(&setup.config), BTreeMap::new());
        // Even those without tasks, since that makes their credentials known. The process backend has none.
        for &kind in setup.config.backends.iter().filter(|kind| **kind != BackendKind::Process) {
            backends.insert(kind, backend::connect(kind, &setup.config, &secrets).await);
        }
        Self { setup, secrets, backends }
    }

    fn backend(&self, task: &Task) -> Result<&dyn Tasks> {
        let kind = task.shape.backend;
        let backend = self.backends[&kind].as_ref();
        task::tasks_of(&**backend.map_err(|error| anyhow!("cannot set up the {kind} backend: {error:#}"))?)
    }

    async fn run(&self, task: &Arc<Task>, detach: bool, is_json: bool) -> Result<ExitCode> {
        let (Setup { config, blueprints }, secrets) = (&self.setup, &self.secrets);
        secrets.learn_credentials(config).await;
        let terminal = Terminal::new();
        let launcher =
            Launcher { config, blueprints, secrets, task, backend: self.backend(task)?, audience: &terminal };
        if detach {
            let run = launcher.detach().await;
            terminal.close().await?;
            let (run, backend) = (run?, task.shape.backend);
            say(if is_json {
                json!({ "task": task.name, "id": run, "backend": backend }).to_string()
            } else {
                run.to_string()
            });
            return Ok(ExitCode::SUCCESS);
        }

        let (first, second) = (termination()?, termination()?);
        let twice = async {
            second.await;
            termination()?.await;
            anyhow::Ok(())
        };
        let outcome = tokio::select! {
            outcome = launcher.attend(first) => outcome,
            _ = twice => return Ok(INTERRUPTED.into()),
        };
        let (code, verdict) = match &outcome {
            Ok(Outcome::Ended(ending)) if ending.is_success() => (0, None),
            Ok(Outcome::Ended(Ending { exit_code, reason, .. })) => {
                let code = exit_code.and_then(|code| u8::try_from(code).ok());
                (code.unwrap_or(1), Some(format!("has failed: {reason}")))
            }
            Ok(Outcome::TimedOut) => (Ending::TIMED_OUT as u8, Some("has passed its `timeout`".into())),
            Ok(Outcome::Interrupted) => (INTERRUPTED, Some("was interrupted".into())),
            Err(_) => (1, None),
        };
        let closing = async {
            if let Some(verdict) = verdict {
                terminal.note(format!("`{}` {verdict}", task.name)).await;
            }
            terminal.close().await
        };
        tokio::select! {
            written = closing => match (outcome?, written) {
                // A failure's own code says more.
                (_, Err(error)) if code == 0 => Err(error.context(format!("`{}` has succeeded", task.name))),
                (_, written) => {
                    written.unwrap_or_else(|error| logging::fatal(logging::Format::Text, &error));
                    Ok(code.into())
                }
            },
            () = termination()? => Ok(INTERRUPTED.into()),
        }
    }

    async fn logs(&self, task: &Task, wanted: Option<String>, follow: bool) -> Result<()> {
        let backend = self.backend(task)?;
        let runs = task::runs(backend, Some(&task.id)).await?;
        let is_wanted = |run: &&TaskRun| {
            wanted.as_deref().is_none_or(|wanted| [run.id.as_str(), run.id.short()].contains(&wanted))
        };
        let run = runs.iter().find(is_wanted).with_context(|| {
            let known: Vec<_> = runs.iter().map(|run| run.id.short()).collect();
            let which = if known.is_empty() {
                "no run".into()
            } else {
                format!("only the runs {}", known.join(", "))
            };
            format!("the {} backend has {which} of `{}`", task.shape.backend, task.name)
        })?;
        let terminal = Terminal::new();
        let state = terminal.is_closed.run_until_cancelled(backend.logs(&run.id, follow, &terminal)).await;
        terminal.close().await?;
        state.transpose().map(drop)
    }

    async fn stop(&self, task: &Task, is_json: bool) -> Result<()> {
        let backend = self.backend(task)?;
        let live = task::live_runs(backend, &task.id).await?;
        try_join_all(live.iter().map(async |run| {
            task::stop(backend, run).await?;
            backend.release(run).await
        }))
        .await?;
        match &live[..] {
            _ if is_json => say(json!({ "stopped": live })),
            [] => say(format!("`{}` is not running", task.name)),
            _ => live.iter().for_each(|run| say(format!("stopped {run}"))),
        }
        Ok(())
    }
}
