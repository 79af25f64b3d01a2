//! Several copies elect one leader, and the others stand by.
//!
//! A leader acts only within [`TENURE`] of when it sent its last renewal that went through. Each lock
//! keeps others out for longer than that after a renewal arrives, so no two copies act at once.
//! Only spans of time are compared, never the clocks of two machines.

mod lease;
mod variable;

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{Calls, Status};
use crate::config::Standby;

const TENURE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Leaves time for a second try within a tenure.
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
/// Longer than any lock outlives a holder that has crashed.
const EXPIRY: Duration = Duration::from_secs(30);

#[async_trait]
trait Lock: Send {
    /// Takes the lock or renews it, and tells whether this copy holds it.
    async fn hold(&mut self) -> Result<bool>;

    /// Returns when the lock may have come free, and in any case within a few seconds.
    async fn wait(&mut self);

    /// Does nothing unless this copy holds it.
    async fn release(&mut self) -> Result<()>;

    /// Releases it, and leaves no trace of it.
    async fn delete(&mut self) -> Result<()>;

    /// Goes on with the addresses and credentials of a new config.
    async fn reconnect(&mut self, calls: &Calls) -> Result<()>;
}

pub struct Election {
    lock: Box<dyn Lock>,
    current: watch::Receiver<Calls>,
}

impl Election {
    /// Nothing, for a config without `[standby]`.
    pub async fn open(mut current: watch::Receiver<Calls>) -> Result<Option<Self>> {
        let calls = current.borrow_and_update().clone();
        let environment = &calls.setup.config.environment;
        let place = ["NOMAD_ALLOC_ID", "HOSTNAME"].iter().find_map(|name| environment.setting(name));
        let holder = format!("{}-{:08x}", place.unwrap_or("gha-dispatcher"), fastrand::u32(..));
        let lock: Box<dyn Lock> = match calls.setup.config.standby {
            None => return Ok(None),
            Some(Standby::Nomad) => Box::new(variable::Variable::new(&calls, holder)?),
            Some(Standby::Kubernetes) => Box::new(lease::Lease::new(&calls, holder).await?),
        };
        Ok(Some(Self { lock, current }))
    }

    /// Runs a `term` whenever this copy leads, and drops it when that ends. A term ends by itself
    /// only after `stop`.
    pub async fn run<T: Future<Output = ()>>(
        mut self,
        term: impl Fn() -> T,
        status: &watch::Sender<Status>,
        stop: &CancellationToken,
    ) {
        while let Some(won) = stop.run_until_cancelled(self.win(status)).await {
            info!("this copy leads");
            if let Err(error) = self.lead(won, term()).await {
                warn!(cause = format!("{error:#}"), "this copy has stopped leading");
                status.send_modify(|status| status.note_standby(Err(format!("{error:#}"))));
            }
        }
        if let Err(error) = in_time(self.lock.release()).await {
            warn!(
                cause = format!("{error:#}"),
                "cannot release the lock, so others must wait for it to expire"
            );
        }
    }

    /// Does `work` as the leader, and then deletes the lock.
    pub async fn last_term<T>(mut self, work: impl Future<Output = T>) -> Result<T> {
        let status = watch::Sender::default();
        let Ok(won) = timeout(EXPIRY, self.win(&status)).await else {
            let trouble = status.borrow().readiness.clone().err();
            bail!(trouble.unwrap_or_else(|| "a running copy holds the lock; stop it, or use `drain`".into()));
        };
        let outcome = self.lead(won, work).await?;
        if let Err(error) = in_time(self.lock.delete()).await {
            warn!(cause = format!("{error:#}"), "the lock is left behind");
        }
        Ok(outcome)
    }

    /// Stands by until this copy holds the lock. Returns when its tenure began.
    async fn win(&mut self, status: &watch::Sender<Status>) -> Instant {
        let mut told = None;
        loop {
            let sent = Instant::now();
            let attempt = match self.hold().await {
                Ok(true) => return sent,
                Ok(false) => Ok(()),
                Err(error) => Err(format!("cannot try for the lock: {error:#}")),
            };
            match &attempt {
                _ if told.as_ref() == Some(&attempt) => {}
                Ok(()) => info!("standing by; another copy holds the lock"),
                Err(cause) => warn!(cause, "standing by"),
            }
            status.send_modify(|status| status.note_standby(attempt.clone()));
            match told.insert(attempt) {
                Ok(()) => self.lock.wait().await,
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    /// Does `work` for as long as the lock is surely ours.
    async fn lead<T>(&mut self, won: Instant, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            // A process that was frozen must find its tenure over before it does anything else.
            biased;
            loss = self.keep(won) => Err(loss),
            outcome = work => Ok(outcome),
        }
    }

    /// Renews the lock for as long as it can, and returns why it could not.
    async fn keep(&mut self, mut since: Instant) -> anyhow::Error {
        let (mut pause, mut trouble) = (RENEW_INTERVAL, anyhow::anyhow!("this copy was held up"));
        loop {
            let renewal = async {
                sleep(pause).await;
                (Instant::now(), self.hold().await)
            };
            match timeout_at(since + TENURE, renewal).await {
                Ok((sent, Ok(true))) => (since, pause) = (sent, RENEW_INTERVAL),
                Ok((_, Ok(false))) => return anyhow::anyhow!("the lock is no longer its own"),
                Ok((_, Err(error))) => (trouble, pause) = (error, RETRY_INTERVAL),
                Err(_) => return trouble.context(format!("the lock was not renewed within {TENURE:?}")),
            }
        }
    }

    async fn hold(&mut self) -> Result<bool> {
        in_time(async {
            if self.current.has_changed().unwrap_or_default() {
                let calls = self.current.borrow_and_update().clone();
                self.lock.reconnect(&calls).await?;
            }
            self.lock.hold().await
        })
        .await
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(CALL_TIMEOUT, call).await.ok().with_context(|| format!("no answer within {CALL_TIMEOUT:?}"))?
}
