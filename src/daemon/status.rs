//! What a daemon tells the world of itself. Readers get a copy, so none can hold up the loop.

use std::time::Duration;

use tokio::time::Instant;

use crate::{config::Config, plan::Snapshot};

/// The longest that a healthy daemon goes without a sign of life.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(5);
/// After this long without one, it counts as stuck.
const STUCK_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Status {
    /// The last sign of life.
    pub beat: Instant,
    /// What start-up still waits for. A daemon that was ready once stays so: taking it out of
    /// service would not bring back GitHub or a backend.
    pub readiness: Result<(), String>,
}

impl Default for Status {
    fn default() -> Self {
        Self { beat: Instant::now(), readiness: Err("the dispatcher is starting".into()) }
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
    pub(super) fn note(&mut self, config: &Config, snapshot: &Snapshot, now: Instant) {
        self.beat = now;
        if self.readiness.is_err() {
            self.readiness = first_readings(config, snapshot);
        }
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
