//! The REST API under our credential, and within our share of its limits.

use std::{
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use http::{HeaderValue, Method, StatusCode};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

pub use super::request::{Error, Reply, Request};
use super::{Transport, auth::Auth, budget::Budget};
use crate::{config, model::Quota, secrets::Secrets};

/// A place in the queue of reads.
#[must_use]
pub struct Turn(Instant);

pub struct Client {
    pub(super) auth: Auth,
    api: String,
    budget: Mutex<Budget>,
}

impl Client {
    pub async fn new(
        settings: &config::GitHub,
        secrets: &Secrets,
        transport: Transport,
    ) -> anyhow::Result<Self> {
        let auth = Auth::new(settings, secrets, transport).await?;
        Ok(Self { auth, api: settings.site.api.clone(), budget: Budget::new(Instant::now()).into() })
    }

    pub fn budget(&self) -> MutexGuard<'_, Budget> {
        self.budget.lock().expect("no holder panics")
    }

    pub fn book_read(&self) -> Turn {
        Turn(self.budget().book_read(Instant::now()))
    }

    /// One read, in its turn.
    pub async fn get(&self, path: &str) -> Result<Reply, Error> {
        self.read(self.book_read(), path, None).await
    }

    /// Waits for `turn`, and gets `path` unless it still has the given `etag`.
    pub async fn read(&self, turn: Turn, path: &str, etag: Option<&HeaderValue>) -> Result<Reply, Error> {
        if turn.0 > Instant::now() {
            sleep_until(turn.0).await;
        }
        let reply = self.send(Request { etag, ..Request::new(Method::GET, path) }).await;
        if matches!(reply, Ok(Reply { status: StatusCode::NOT_MODIFIED, .. }) | Err(Error::RateLimited)) {
            self.budget().refund_read();
        }
        reply
    }

    /// Returns a success or a 304. GitHub acts on `request` at most once. Whoever writes keeps to the budget.
    pub async fn send(&self, request: Request<'_>) -> Result<Reply, Error> {
        if self.is_silent() {
            return Err(Error::RateLimited);
        }
        let note_setback = |error: &Error| {
            if let (Error::RateLimited, Some(pause)) = (error, self.auth.pause()) {
                self.fall_silent(pause, "GitHub gives the App no token for now");
            }
        };
        let client = self.auth.client().await.inspect_err(note_setback)?;
        let mut reply = request.send(&client, &self.api).await?;
        if reply.status == StatusCode::UNAUTHORIZED
            && let Some(client) = self.auth.replace(&client).await.inspect_err(note_setback)?
        {
            reply = request.send(&client, &self.api).await?;
        }
        // The figures of a 401 are those for strangers at our address: 60 requests an hour.
        if reply.status != StatusCode::UNAUTHORIZED {
            self.note_quota(&reply);
        }
        if reply.status.is_success() || reply.status == StatusCode::NOT_MODIFIED {
            Ok(reply)
        } else if reply.is_rate_limit() {
            self.note_refusal(&reply);
            Err(Error::RateLimited)
        } else {
            Err(reply.refusal())
        }
    }

    fn note_quota(&self, reply: &Reply) {
        let (Some(left), now) = (reply.time_to_reset(), Instant::now()) else { return };
        let is_core = reply.header("x-ratelimit-resource").is_none_or(|resource| resource == "core");
        if let Some(limit) = reply.number("x-ratelimit-limit").filter(|_| is_core) {
            let remaining = reply.number("x-ratelimit-remaining");
            self.budget().note_quota(limit, remaining.unwrap_or(limit), now + left, now);
            let figures = remaining.zip(Timestamp::now().checked_add(left).ok());
            self.budget().reported = figures.map(|(remaining, resets)| Quota { limit, remaining, resets });
        }
        if reply.is_quota_spent() {
            self.fall_silent(left, "the hourly quota is spent");
        }
    }

    fn note_refusal(&self, reply: &Reply) {
        let awaits_reset = reply.is_quota_spent() && self.is_silent();
        if reply.retry_after().is_some() || !awaits_reset {
            let default = self.budget().slow_down(Instant::now());
            self.fall_silent(reply.retry_after().unwrap_or(default), "GitHub asks us to slow down");
        }
    }

    fn fall_silent(&self, pause: Duration, why: &str) {
        let warning = format!("{why}; sending GitHub nothing for a while");
        self.budget().silence.keep_for(pause, &warning, Instant::now());
    }

    fn is_silent(&self) -> bool {
        self.budget().silence.until(Instant::now()).is_some()
    }
}
