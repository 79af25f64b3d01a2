//! One request to the REST API: its headers, its redirects, and its reply.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use octocrab::Octocrab;
use serde::de::DeserializeOwned;
use url::Url;

use super::wire;

/// A page of 100 runs is about 1.5 MB.
pub const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_REDIRECTS: usize = 3;
pub const USER_AGENT: &str = concat!("gha-dispatcher/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("GitHub's rate limit is reached")]
    RateLimited,
    #[error("GitHub answered {call} with {status}: {message}")]
    Refused { call: String, status: StatusCode, message: String },
    /// GitHub may have acted on the request all the same.
    #[error("no usable answer from GitHub to {call}: {cause}")]
    NoAnswer { call: String, cause: String },
    /// The request itself was never sent. A lasting fault is one that waiting will not mend.
    #[error("cannot sign in to GitHub: {cause}")]
    SignIn { cause: String, is_lasting: bool },
    #[error("GitHub has no runner group {name:?}, only {known:?}")]
    NoGroup { name: String, known: Vec<String> },
}

impl Error {
    pub fn status(&self) -> Option<StatusCode> {
        if let Self::Refused { status, .. } = self { Some(*status) } else { None }
    }

    /// Whether GitHub has answered with a 4xx, which asking again will not change.
    pub fn is_client_error(&self) -> bool {
        self.status().is_some_and(|status| status.is_client_error())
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

    /// Follows redirects, and returns the last reply whatever its status.
    pub(super) async fn send(&self, octocrab: &Octocrab, api: &str) -> Result<Reply, Error> {
        let no_answer = |cause: String| Error::NoAnswer { call: self.call(), cause };
        let mut url =
            Url::parse(&format!("{api}{}", self.path)).map_err(|error| no_answer(error.to_string()))?;
        for _ in 0..=MAX_REDIRECTS {
            let reply = self
                .exchange(octocrab, &url)
                .await
                .map_err(|error| no_answer(error.root_cause().to_string()))?;
            // A renamed repository redirects. The token follows only within the same origin.
            let moved = reply.header("location").filter(|_| reply.status.is_redirection());
            match moved.and_then(|location| url.join(location).ok()) {
                Some(next) if next.origin() == url.origin() => url = next,
                _ => return Ok(reply),
            }
        }
        Err(no_answer("too many redirects".into()))
    }

    async fn exchange(&self, octocrab: &Octocrab, url: &Url) -> anyhow::Result<Reply> {
        let mut head = http::Request::builder()
            .method(&self.method)
            .uri(url.as_str())
            .header(header::ACCEPT, "application/vnd.github+json")
            .header(header::USER_AGENT, USER_AGENT);
        if let Some(etag) = self.etag {
            head = head.header(header::IF_NONE_MATCH, etag);
        }
        let (head, body) =
            octocrab.execute(octocrab.build_request(head, self.body.as_ref())?).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
        Ok(Reply { status: head.status, headers: head.headers, body: body.to_bytes(), call: self.call() })
    }

    fn call(&self) -> String {
        format!("{} {}", self.method, self.path.split('?').next().unwrap_or_default())
    }
}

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

    pub fn number(&self, name: &str) -> Option<u32> {
        self.header(name)?.trim().parse().ok()
    }

    /// A copy, since the header itself would keep the connection's whole buffer alive.
    pub fn etag(&self) -> Option<HeaderValue> {
        HeaderValue::from_bytes(self.headers.get(header::ETAG)?.as_bytes()).ok()
    }

    /// GitHub's own clock, cut to the second.
    pub fn date(&self) -> Option<Timestamp> {
        jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(self.header("date")?).ok()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.number("retry-after").map(|seconds| Duration::from_secs(seconds.max(1).into()))
    }

    /// By GitHub's own clock, so that ours may be wrong. Its `Date` is cut to the second, which errs late.
    pub fn time_to_reset(&self) -> Option<Duration> {
        let (reset, clock) = (self.number("x-ratelimit-reset")?, self.date().unwrap_or_else(Timestamp::now));
        Some(Duration::from_secs((i64::from(reset) - clock.as_second()).clamp(1, 3600).unsigned_abs()))
    }

    pub fn is_quota_spent(&self) -> bool {
        self.number("x-ratelimit-remaining") == Some(0)
    }

    pub fn is_rate_limit(&self) -> bool {
        match self.status {
            StatusCode::TOO_MANY_REQUESTS => true,
            StatusCode::FORBIDDEN => {
                self.retry_after().is_some() || self.is_quota_spent() || self.message().contains("rate limit")
            }
            _ => false,
        }
    }

    pub fn refusal(&self) -> Error {
        let needed =
            self.header("x-accepted-github-permissions").filter(|_| self.status == StatusCode::FORBIDDEN);
        let hint = needed.map(|needed| format!(" (the token needs {needed})")).unwrap_or_default();
        Error::Refused { call: self.call.clone(), status: self.status, message: self.message() + &hint }
    }

    fn message(&self) -> String {
        self.json::<wire::Refusal>().unwrap_or_default().message
    }
}
