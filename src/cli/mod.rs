//! The command line, one file a command.

mod check;
mod cleanup;
mod completions;
mod demo;
mod doctor;
mod drain;
mod findings;
mod health;
mod init;
mod lint;
mod logging;
mod origin;
mod render;
mod run;
mod schema;
mod status;
mod table;
mod task;
mod text;
mod why;

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::{
    config::{Config, Environment},
    daemon::Setup,
    sim,
};

/// The exit code for "something needs you". 1 is for errors, and 2 for wrong usage.
const NEEDS_ATTENTION: u8 = 3;

/// Starts one single-use runner for each queued GitHub Actions job.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
To begin:
  gha-dispatcher demo      see it work, with no account or cluster
  gha-dispatcher init      write a config, in a checkout of your repository
  gha-dispatcher doctor    try it against GitHub and the backend
  gha-dispatcher run

Exit codes: 0 success, 1 error, 2 wrong usage, 3 the command worked and found a problem."
)]
pub struct Cli {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args, Clone)]
struct Common {
    /// The config file [default: gha-dispatcher.toml]
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How to write logs. RUST_LOG sets how much, as in RUST_LOG=debug
    #[arg(long, global = true, value_enum, default_value_t, env = "GHA_DISPATCHER_LOG_FORMAT")]
    log_format: logging::Format,
}

#[derive(Subcommand)]
enum Command {
    /// Run the real daemon against a simulated GitHub, with no account, config or cluster
    Demo(demo::Demo),
    /// Write a first config, with pools for a checkout's workflows
    Init(init::Init),
    /// Run the daemon
    Run(run::Run),
    /// Check the config and render every shape and task, offline and reading no secret
    Check(check::Check),
    /// Try the credentials, permissions, secrets and jobspecs against the real services, launching nothing
    Doctor(doctor::Doctor),
    /// Find the jobs in workflows that no pool serves, or that can take each other's runners
    Lint(lint::Lint),
    /// Print what a job with these labels, or a task, would launch
    Render(render::Render),
    /// Show the pools, queue, runners and recent failures of the daemon on this host
    Status(status::Status),
    /// Ask the daemon on this host why a job is waiting, and what to do about it
    Why(why::Why),
    /// Have the daemon on this host stop launching, and wait for its busy runners
    Drain(drain::Drain),
    /// With no daemon running, remove all that this dispatcher owns and no job uses
    Cleanup(cleanup::Cleanup),
    /// Run container tasks, and see their runs
    #[command(
        subcommand,
        after_help = "Examples:\n  gha-dispatcher task list\n  gha-dispatcher task run prune"
    )]
    Task(task::Command),
    /// Exit with 0 if the daemon on this host is alive, and else with 1
    Health(health::Health),
    /// Print the config's JSON Schema
    Schema(schema::Schema),
    /// Print a shell's completion script
    Completions(completions::Completions),
    /// The runner program of the simulated GitHub
    #[command(hide = true)]
    SimRunner {
        /// Reported to the simulator
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

impl Common {
    fn path(&self) -> PathBuf {
        self.config.clone().unwrap_or_else(|| "gha-dispatcher.toml".into())
    }

    fn load(&self) -> Result<Setup> {
        Setup::new(Config::load(&self.path(), Environment::of_process())?)
    }
}

pub fn main() -> ExitCode {
    let Cli { common, command } = Cli::parse();
    // Libraries that build their own TLS settings look here for the provider.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let done = |()| ExitCode::SUCCESS;
    let outcome = match command {
        Command::Demo(demo) => block_on(demo.run(&common)).map(done),
        Command::Init(init) => init.run(&common).map(done),
        Command::Run(run) => block_on(run.run(&common)).map(done),
        Command::Check(check) => check.run(&common).map(done),
        Command::Doctor(doctor) => block_on(doctor.run(&common)),
        Command::Lint(lint) => lint.run(&common),
        Command::Render(render) => render.run(&common).map(done),
        Command::Status(status) => block_on(status.run(&common)),
        Command::Why(why) => block_on(why.run(&common)),
        Command::Drain(drain) => block_on(drain.run(&common)).map(done),
        Command::Cleanup(cleanup) => block_on(cleanup.run(&common)).map(done),
        Command::Task(task) => block_on(task.run(&common)),
        Command::Health(health) => block_on(health.run(&common)).map(done),
        Command::Schema(schema) => schema.run().map(done),
        Command::Completions(completions) => completions.run().map(done),
        Command::SimRunner { .. } => block_on(async { Ok(sim::runner::run().await) }),
    };
    outcome.inspect_err(|error| logging::fatal(common.log_format, error)).unwrap_or(ExitCode::FAILURE)
}

/// The daemon waits on the network nearly all the time. One thread keeps up, in the least memory.
fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let output = runtime.block_on(future);
    // A look-up in a DNS that is away must not hold up the exit.
    runtime.shutdown_background();
    output
}

/// Prints a line. Unlike `println!`, it takes a closed pipe calmly.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
