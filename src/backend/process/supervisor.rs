//! The parent of one runner's processes. It is this same program under another name, in a session of
//! its own, so a runner starts, runs and ends in full whether or not a daemon is there.

use std::{
    collections::BTreeMap,
    io::{self, Read as _, Seek as _, SeekFrom},
    os::unix::process::CommandExt,
    process::{Command, ExitCode, Stdio},
    time::Duration,
};

use anyhow::{Context as _, Result, bail};
use nix::{
    sys::{
        signal::{Signal, kill, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, getpid, setsid},
};
use tokio::{
    signal::unix::{self, SignalKind},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    brief::{Brief, Step},
    host,
    record::State,
};
use crate::backend::last_words::{self, TAIL_BYTES};

/// Unlike the daemon's, so that a signal sent by name to the one does not reach the other.
pub const NAME: &str = "gha-supervisor";
/// How long a runner that is told to stop has to cancel its job.
pub const GRACE: Duration = Duration::from_secs(30);
const SIDECAR_GRACE: Duration = Duration::from_secs(2);
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Supervises a runner to its end, if that is what this process was started for. `main` calls this
/// before anything else.
pub fn supervise_if_asked() -> Option<ExitCode> {
    (std::env::args_os().next()? == NAME).then(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(supervise())) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("{error:#}");
                ExitCode::FAILURE
            }
        }
    })
}

async fn supervise() -> Result<()> {
    setsid()?;
    host::hide_memory()?;
    host::become_supervisor()?;
    let (stop, exits) = (unix::signal(SignalKind::terminate())?, unix::signal(SignalKind::child())?);
    // Into the locked file, and only now that the daemon's signal would be heard.
    println!("{}", getpid());
    // The parser's own message could quote a secret.
    let brief: Brief =
        serde_json::from_reader(io::stdin().lock()).ok().context("the launch was cut short")?;

    let mut family = Family { brief: &brief, stop, exits, children: BTreeMap::new(), restarts: Vec::new() };
    let ending = family.run().await;
    family.end().await;
    let ending =
        ending.unwrap_or_else(|error| State::Ended { reason: format!("{error:#}"), exit_code: None });
    Ok(brief.record.set_state(&ending)?)
}

struct Family<'a> {
    brief: &'a Brief,
    stop: unix::Signal,
    exits: unix::Signal,
    /// Not yet reaped, so each pid is still theirs. Each leads a process group.
    children: BTreeMap<Pid, &'a Step>,
    /// Sidecars that have exited, and when each starts again.
    restarts: Vec<(Instant, &'a Step)>,
}

impl<'a> Family<'a> {
    async fn run(&mut self) -> Result<State> {
        let brief = self.brief;
        brief.record.set_state(&State::Starting { detail: "preparing its directory".into() })?;
        brief.furnish()?;
        for step in &brief.init {
            brief.record.set_state(&State::Starting { detail: format!("running init `{}`", step.name) })?;
            let pid = self.start(step)?;
            let status = self.wait_for(pid).await?;
            if !matches!(status, WaitStatus::Exited(_, 0)) {
                return Ok(self.ending(step, status));
            }
        }
        for step in &brief.sidecars {
            self.start(step)?;
        }
        let pid = self.start(&brief.runner)?;
        brief.record.set_state(&State::Running { pid: pid.as_raw() })?;
        let status = self.wait_for(pid).await?;
        Ok(self.ending(&brief.runner, status))
    }

    fn start(&mut self, step: &'a Step) -> Result<Pid> {
        let Brief { record, identity, .. } = self.brief;
        let (program, arguments) = step.process.command.split_first().context("there is no command")?;
        let directory = record.home().join(&step.process.working_dir);
        let log = record.log(&step.name)?;
        let child =
            Command::new(if program.contains('/') { directory.join(program) } else { program.into() })
                .args(arguments)
                .env_clear()
                .envs(&step.process.env)
                .current_dir(&directory)
                // Setting the uid also drops root's supplementary groups.
                .uid(identity.uid)
                .gid(identity.gid)
                .process_group(0)
                .stdin(Stdio::null())
                .stdout(log.try_clone()?)
                .stderr(log)
                .spawn()
                .with_context(|| {
                    format!("`{}` cannot run {program} in {}", step.name, directory.display())
                })?;
        let pid = Pid::from_raw(child.id().try_into()?);
        self.children.insert(pid, step);
        Ok(pid)
    }

    /// Keeps the sidecars running until `awaited` exits, or until the daemon says stop.
    async fn wait_for(&mut self, awaited: Pid) -> Result<WaitStatus> {
        loop {
            while let Some((pid, status)) = reap() {
                match self.children.remove(&pid) {
                    _ if pid == awaited => return Ok(status),
                    Some(sidecar) => self.restarts.push((Instant::now() + RESTART_DELAY, sidecar)),
                    None => {}
                }
            }
            let due = self.restarts.first().map(|(due, _)| *due);
            tokio::select! {
                _ = self.exits.recv() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    let (_, sidecar) = self.restarts.remove(0);
                    // A sidecar's trouble must not cost the runner its job.
                    if self.start(sidecar).is_err() {
                        self.restarts.push((Instant::now() + RESTART_DELAY, sidecar));
                    }
                }
                _ = self.stop.recv() => {
                    self.dismiss(&[awaited], GRACE).await;
                    bail!("it was stopped");
                }
            }
        }
    }

    /// Asks the groups of `leaders` to end, and kills those whose leader has not after `grace`.
    async fn dismiss(&mut self, leaders: &[Pid], grace: Duration) {
        for leader in leaders {
            let _ = killpg(*leader, Signal::SIGTERM);
        }
        let all_gone = async {
            loop {
                while let Some((pid, _)) = reap() {
                    self.children.remove(&pid);
                }
                if !leaders.iter().any(|leader| self.children.contains_key(leader)) {
                    break;
                }
                self.exits.recv().await;
            }
        };
        let _ = timeout(grace, all_gone).await;
        for leader in leaders.iter().filter(|leader| self.children.contains_key(leader)) {
            let _ = killpg(*leader, Signal::SIGKILL);
        }
    }

    /// Ends every descendant. Killing a child makes its children ours, however they had detached.
    async fn end(&mut self) {
        let leaders: Vec<Pid> = self.children.keys().copied().collect();
        self.dismiss(&leaders, SIDECAR_GRACE).await;
        let kill_all = async {
            while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok() {
                for child in host::processes().filter(|process| process.parent == getpid()) {
                    let _ = kill(child.pid, Signal::SIGKILL);
                }
                sleep(Duration::from_millis(5)).await;
                while reap().is_some() {}
            }
        };
        // What a job started through sudo may be beyond our reach.
        let _ = timeout(SIDECAR_GRACE, kill_all).await;
    }

    fn ending(&self, step: &Step, status: WaitStatus) -> State {
        let (how, exit_code) = match status {
            WaitStatus::Exited(_, code) => (format!("exited with code {code}"), Some(code.into())),
            WaitStatus::Signaled(_, signal, _) => (format!("was killed by {signal}"), None),
            _ => ("ended".into(), None),
        };
        let log = self.tail(step).unwrap_or_default();
        let secrets = self.brief.secrets.iter().map(String::as_str);
        State::Ended {
            reason: last_words::explain(&format!("`{}` {how}", step.name), &log, secrets),
            exit_code,
        }
    }

    fn tail(&self, step: &Step) -> io::Result<Vec<u8>> {
        let (mut log, mut tail) = (self.brief.record.log(&step.name)?, Vec::new());
        log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(TAIL_BYTES as u64)))?;
        log.take(TAIL_BYTES as u64).read_to_end(&mut tail)?;
        Ok(tail)
    }
}

/// A child that has exited, if there is one.
fn reap() -> Option<(Pid, WaitStatus)> {
    let status = waitpid(None, Some(WaitPidFlag::WNOHANG)).ok()?;
    let pid = status.pid()?;
    // Where we adopt no orphans, every child leads a group, and this is the last chance to end it.
    if cfg!(not(target_os = "linux")) {
        let _ = killpg(pid, Signal::SIGKILL);
    }
    Some((pid, status))
}
