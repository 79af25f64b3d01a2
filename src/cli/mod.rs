//! The command line, one file a command.

mod check;
mod cleanup;
mod demo;
mod drain;
mod health;
mod logging;
mod origin;
mod render;
mod run;

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::{
    config::{Config, Environment},
    daemon::Setup,
    sim,
};

/// Starts one single-use runner for each queued GitHub Actions job.
#[derive(Parser)]
#[command(version)]
struct Cli {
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
    /// Run the daemon
    Run(run::Run),
    /// Check the config and render every shape, offline and reading no secret
    Check(check::Check),
    /// Print what a job with these labels would launch
    Render(render::Render),
    /// Have the daemon on this host stop launching, and wait for its busy runners
    Drain(drain::Drain),
    /// With no daemon running, remove all that this dispatcher owns and no job uses
    Cleanup(cleanup::Cleanup),
    /// Exit with 0 if the daemon on this host is alive, and else with 1
    Health(health::Health),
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
    let outcome = match command {
        Command::Demo(demo) => block_on(demo.run(&common)).flatten(),
        Command::Run(run) => block_on(run.run(&common)).flatten(),
        Command::Check(check) => check.run(&common),
        Command::Render(render) => render.run(&common),
        Command::Drain(drain) => block_on(drain.run(&common)).flatten(),
        Command::Cleanup(cleanup) => block_on(cleanup.run(&common)).flatten(),
        Command::Health(health) => block_on(health.run(&common)).flatten(),
        Command::SimRunner { .. } => return block_on(sim::runner::run()).unwrap_or(ExitCode::FAILURE),
    };
    outcome.map_or_else(
        |error| {
            logging::fatal(common.log_format, &error);
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// The daemon waits on the network nearly all the time. One thread keeps up, in the least memory.
fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let output = runtime.block_on(future);
    // A look-up in a DNS that is away must not hold up the exit.
    runtime.shutdown_background();
    Ok(output)
}

/// Prints a line. Unlike `println!`, it takes a closed pipe calmly.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
