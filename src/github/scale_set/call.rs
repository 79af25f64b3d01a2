//! One call to the scale set service, and the reading of its answer.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::wire;
use crate::github::{Error, request::USER_AGENT};

const API_VERSION: &str = "6.0-preview";
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Call {
    method: Method,
    /// Under the service's address, or under the one that the call is sent to.
    path: String,
    query: Vec<(&'static str, String)>,
    body: Option<Value>,
    /// For a long poll: how many jobs the set may hold, and how long to wait for the answer.
    poll: Option<(usize, Duration)>,
}

impl Call {
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        Self { method, path: path.into(), query: Vec::new(), body: None, poll: None }
    }

    pub fn query(mut self, key: &'static str, value: impl ToString) -> Self {
        self.query.push((key, value.to_string()));
        self
    }

    pub fn body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    pub fn long_poll(self, capacity: usize, patience: Duration) -> Self {
        Self { poll: Some((capacity, patience)), ..self }
    }

    pub fn versioned(self) -> Self {
        self.query("api-version", API_VERSION)
    }

    /// An address of the service's can have a path and a query already, and both are kept.
    pub fn request(&self, base: &Url, authorization: &str) -> anyhow::Result<http::Request<Bytes>> {
        let mut url = base.clone();
        if !self.path.is_empty() {
            url.set_path(&format!("{}/{}", base.path().trim_end_matches('/'), self.path));
        }
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        let mut authorization = HeaderValue::try_from(authorization)?;
        authorization.set_sensitive(true);
        let mut head = http::Request::builder()
            .method(&self.method)
            .uri(url.as_str())
            .header(header::AUTHORIZATION, authorization)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::USER_AGENT, USER_AGENT);
        if let Some((capacity, _)) = self.poll {
            head = head
                .header(header::ACCEPT, format!("application/json; api-version={API_VERSION}"))
                .header("x-scalesetmaxcapacity", capacity);
        }
        Ok(head.body(self.body.as_ref().map(Value::to_string).unwrap_or_default().into())?)
    }

    /// How long to wait for the answer.
    pub fn patience(&self) -> Duration {
        self.poll.map_or(PATIENCE, |(_, patience)| patience)
    }

    pub fn name(&self) -> String {
        if self.poll.is_some() {
            "a poll for messages".into()
        } else {
            format!("{} {}", self.method, self.path)
        }
    }
}

/// A success.
pub struct Reply {
    pub status: StatusCode,
    pub body: Bytes,
    pub call: String,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        wire::parse(&self.body).map_err(|cause| unusable(&self.call, cause))
    }
}

pub fn unusable(call: &str, cause: impl ToString) -> Error {
    Error::NoAnswer { call: call.into(), cause: cause.to_string() }
}

/// Whether the service has named this class of exception. Statuses differ between its versions.
pub fn names(error: &Error, class: &str) -> bool {
    matches!(error, Error::Refused { message, .. } if message.contains(class))
}

/// Turns "not found" into nothing.
pub fn found<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.status() == Some(StatusCode::NOT_FOUND) || names(&error, "NotFoundException") => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// The class and the message of an exception, which may also come as plain text.
pub fn complaint(body: &[u8]) -> String {
    match wire::parse(body) {
        Ok(wire::Exception { class, message }) => {
            let class = class.split(',').next().and_then(|path| path.rsplit('.').next()).unwrap_or_default();
            if class.is_empty() { message } else { format!("{class}: {message}") }
        }
        Err(_) => String::from_utf8_lossy(body).trim_start_matches('\u{feff}').trim().into(),
    }
}
