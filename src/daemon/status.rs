//! What a daemon tells the world of itself. Readers get a copy, so none can hold up the loop.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{config::Config, plan::Snapshot};

/// The longest that a healthy daemon goes without a sign of life.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(5);
/// After this long without one, it counts as stuck.
const STUCK_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Status {
    pub role: Role,
    /// The last sign of life.
    pub beat: Instant,
    /// What start-up still waits for. A daemon that was ready once stays so: taking it out of
    /// service would not bring back GitHub or a backend.
    pub readiness: Result<(), String>,
    /// How far the loop has come with a drain, if it has begun one.
    pub drain: Option<Drain>,
    /// When the last reload was refused, and why, unless one has gone through since.
    pub refused_reload: Option<(Instant, Arc<str>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Starting,
    /// Another copy may hold the lock, so this one touches nothing.
    Standby,
    Active,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Drain {
    /// What is left is unknown, for this reason.
    Blind(String),
    /// The names of the runners that have a job, and of those that are still being removed.
    Left { busy: Vec<String>, leaving: Vec<String> },
}

impl Default for Status {
    fn default() -> Self {
        let readiness = Err("the dispatcher is starting".into());
        Self { role: Role::Starting, beat: Instant::now(), readiness, drain: None, refused_reload: None }
    }
}

impl Status {
    pub fn health(&self) -> Result<(), String> {
        match self.beat.elapsed() {
            silence if silence < STUCK_AFTER => Ok(()),
            silence => Err(format!("the loop has not run for {} s", silence.as_secs())),
        }
    }

    /// Takes in one turn of the loop.
    pub(super) fn note(&mut self, config: &Config, snapshot: &Snapshot) {
        self.advance(Role::Active, || first_readings(config, snapshot));
        self.drain = snapshot.is_draining().then(|| Drain::of(config, snapshot));
    }

    /// Takes in a try for the lock that did not win it. Unless it failed, this copy could take over.
    pub(super) fn note_standby(&mut self, attempt: Result<(), String>) {
        self.advance(Role::Standby, || attempt);
        self.drain = None;
    }

    fn advance(&mut self, role: Role, readiness: impl FnOnce() -> Result<(), String>) {
        (self.role, self.beat) = (role, Instant::now());
        if self.readiness.is_err() {
            self.readiness = readiness();
        }
    }
}

impl Drain {
    pub(super) fn of(config: &Config, snapshot: &Snapshot) -> Self {
        if let Err(lack) = first_readings(config, snapshot) {
            return Self::Blind(lack);
        }
        if snapshot.registrations_read.is_none() {
            return Self::Blind("GitHub's runners have not been listed yet".into());
        }
        let (mut busy, mut leaving) = (Vec::new(), Vec::new());
        for (id, runner) in snapshot.runners.iter().filter(|(_, runner)| snapshot.holds_up_drain(runner)) {
            let names = if runner.is_busy() && runner.takes_room() { &mut busy } else { &mut leaving };
            names.push(id.to_string());
        }
        Self::Left { busy, leaving }
    }
}

fn first_readings(config: &Config, snapshot: &Snapshot) -> Result<(), String> {
    for backend in &config.backends {
        match snapshot.backends.get(backend) {
            Some(Ok(())) => {}
            Some(Err(trouble)) => return Err(format!("the {backend} backend is away: {trouble}")),
            None => return Err(format!("the {backend} backend has not answered yet")),
        }
    }
    snapshot.jobs_read.map(drop).ok_or_else(|| "GitHub's jobs have not been read yet".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_loop_is_unhealthy_until_it_runs_again() {
        let mut status = Status::default();
        tokio::time::advance(HEARTBEAT * 2).await;
        assert_eq!(status.health(), Ok(()));
        tokio::time::advance(STUCK_AFTER).await;
        assert_eq!(status.health(), Err("the loop has not run for 70 s".into()));
        status.note_standby(Ok(()));
        assert_eq!(status.health(), Ok(()));
    }
}
