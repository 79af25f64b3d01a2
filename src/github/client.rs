//! One request to the REST API: its headers, its redirects, and what its reply says of the limits.

use std::{
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::{Transport, auth::Auth, budget::Budget, wire};
use crate::{config, secrets::Secrets};

/// A page of 100 runs is about 1.5 MB.
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_REDIRECTS: usize = 3;
const USER_AGENT: &str = concat!("gha-dispatcher/", env!("CARGO_PKG_VERSION"));

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("GitHub's rate limit is reached")]
    RateLimited,
    #[error("GitHub answered {call} with {status}: {message}")]
    Refused { call: String, status: StatusCode, message: String },
    /// GitHub may have acted on the request all the same.
    #[error("no usable answer from GitHub to {call}: {cause}")]
    NoAnswer { call: String, cause: String },
}

impl Error {
    pub fn status(&self) -> Option<StatusCode> {
        if let Self::Refused { status, .. } = self { Some(*status) } else { None }
    }
}

pub struct Request<'a> {
    pub method: Method,
    /// Under the API's base, with any query.
    pub path: &'a str,
    pub etag: Option<&'a HeaderValue>,
    pub body: Option<serde_json::Value>,
}

impl<'a> Request<'a> {
    pub fn new(method: Method, path: &'a str) -> Self {
        Self { method, path, etag: None, body: None }
    }

    fn call(&self) -> String {
        format!("{} {}", self.method, self.path.split('?').next().unwrap_or_default())
    }
}

/// A success, or a 304.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Bytes,
    call: String,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        // Only where it went wrong: serde's own message quotes the value, which may be a credential.
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(&self.body)).map_err(
            |error| Error::NoAnswer {
                call: self.call.clone(),
                cause: format!("the reply is malformed at `{}`", error.path()),
            },
        )
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.header(name)?.trim().parse().ok()
    }
}

/// A place in the queue of reads.
#[must_use]
pub struct Turn(Instant);

pub struct Client {
    auth: Auth,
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

    /// Sends `request` once. Whoever writes keeps to the budget.
    pub async fn send(&self, request: Request<'_>) -> Result<Reply, Error> {
        let no_answer = |cause: String| Error::NoAnswer { call: request.call(), cause };
        let mut url = Url::parse(&format!("{}{}", self.api, request.path))
            .map_err(|error| no_answer(error.to_string()))?;
        for _ in 0..=MAX_REDIRECTS {
            if self.budget().silent_until(Instant::now()).is_some() {
                return Err(Error::RateLimited);
            }
            let reply = self
                .exchange(&request, &url)
                .await
                .map_err(|error| no_answer(error.root_cause().to_string()))?;
            self.note_quota(&reply);
            // A renamed repository redirects. The token follows only within the same origin.
            let moved = reply.header("location").filter(|_| reply.status.is_redirection());
            match moved.and_then(|location| url.join(location).ok()) {
                Some(next) if next.origin() == url.origin() => url = next,
                _ if reply.status.is_success() || reply.status == StatusCode::NOT_MODIFIED => {
                    return Ok(reply);
                }
                _ => return Err(self.refusal(reply).await),
            }
        }
        Err(no_answer("too many redirects".into()))
    }

    async fn exchange(&self, request: &Request<'_>, url: &Url) -> anyhow::Result<Reply> {
        let octocrab = self.auth.client().await;
        let mut head = http::Request::builder()
            .method(&request.method)
            .uri(url.as_str())
            .header(header::ACCEPT, "application/vnd.github+json")
            .header(header::USER_AGENT, USER_AGENT);
        if let Some(etag) = request.etag {
            head = head.header(header::IF_NONE_MATCH, etag);
        }
        let (head, body) =
            octocrab.execute(octocrab.build_request(head, request.body.as_ref())?).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
        Ok(Reply { status: head.status, headers: head.headers, body: body.to_bytes(), call: request.call() })
    }

    fn note_quota(&self, reply: &Reply) {
        // By GitHub's own clock, so that ours may be wrong. Its `Date` is cut to the second, which errs late.
        let date = reply
            .header("date")
            .and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
        let (clock, now) = (date.unwrap_or_else(Timestamp::now), Instant::now());
        let Some(reset) = reply.number("x-ratelimit-reset") else { return };
        let left = Duration::from_secs((i64::from(reset) - clock.as_second()).clamp(1, 3600).unsigned_abs());
        let is_core = reply.header("x-ratelimit-resource").is_none_or(|resource| resource == "core");
        if let Some(limit) = reply.number("x-ratelimit-limit").filter(|_| is_core) {
            self.budget().note_quota(limit, now + left, now);
        }
        if reply.number("x-ratelimit-remaining") == Some(0) {
            self.fall_silent(left, "the hourly quota is spent");
        }
    }

    async fn refusal(&self, reply: Reply) -> Error {
        let mut message = reply.json::<wire::Refusal>().unwrap_or_default().message;
        let (retry_after, is_spent) =
            (reply.number("retry-after"), reply.number("x-ratelimit-remaining") == Some(0));
        let is_limit = match reply.status {
            StatusCode::TOO_MANY_REQUESTS => true,
            StatusCode::FORBIDDEN => retry_after.is_some() || is_spent || message.contains("rate limit"),
            _ => false,
        };
        if is_limit {
            let is_silent = is_spent && self.budget().silent_until(Instant::now()).is_some();
            if retry_after.is_some() || !is_silent {
                let default = self.budget().slow_down(Instant::now());
                let pause = retry_after.map_or(default, |seconds| Duration::from_secs(seconds.max(1).into()));
                self.fall_silent(pause, "GitHub asks us to slow down");
            }
            return Error::RateLimited;
        }
        if reply.status == StatusCode::UNAUTHORIZED {
            self.auth.doubt().await;
        }
        if let Some(needed) =
            reply.header("x-accepted-github-permissions").filter(|_| reply.status == StatusCode::FORBIDDEN)
        {
            message = format!("{message} (the token needs {needed})");
        }
        Error::Refused { call: reply.call, status: reply.status, message }
    }

    fn fall_silent(&self, pause: Duration, why: &str) {
        let (mut budget, now) = (self.budget(), Instant::now());
        if budget.silent_until(now).is_none() {
            tracing::warn!(?pause, "{why}; sending GitHub nothing for a while");
        }
        budget.fall_silent(pause, Timestamp::now(), now);
    }
}
