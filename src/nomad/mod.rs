//! Nomad's HTTP API, which the backend and the secret store share. Jobs pass through as JSON, so
//! that no field of a user's jobspec is dropped.

mod connections;
mod tls;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use connections::Connections;
use futures::TryStreamExt;
use reqwest::{Method, RequestBuilder, Response, StatusCode, header::HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::Semaphore;
use url::Url;

use crate::config;

/// An agent closes the 101st connection from one address, which we may share with others.
const CONCURRENT_CALLS: usize = 24;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: &str = "250";
/// Of a reply, or of one line of the event stream.
pub const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_DETAIL_BYTES: usize = 2000;
/// Of the variable whose lock elects a leader. The owner's hash follows.
pub const LOCK_PREFIX: &str = "gha-dispatcher/lock/";

/// Reads the ACL token afresh, so that a rotated one is used at once.
pub type TokenReader = Box<dyn Fn() -> anyhow::Result<Option<SecretString>> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read Nomad's token")]
    Token(#[source] anyhow::Error),
    #[error("cannot reach Nomad")]
    Unreachable(#[from] reqwest::Error),
    #[error("Nomad's reply is larger than the limit of 64 MiB")]
    TooLarge,
    /// With no word of the reply, which may be a secret.
    #[error("the reply is not what Nomad's API sends, at column {0}")]
    Unreadable(usize),
    #[error("Nomad answered {call} with {status}{detail}")]
    Refused { call: String, status: StatusCode, detail: String },
}

impl Error {
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// Whether Nomad surely did nothing, and may do better in a moment.
    fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(error) if error.is_connect())
            || self.status() == Some(StatusCode::TOO_MANY_REQUESTS)
    }
}

/// All pages of a list, and the Raft index that the first had reached.
pub struct Listing<T> {
    pub items: Vec<T>,
    pub index: u64,
}

/// A client for one namespace of one region.
pub struct Client {
    connections: Connections,
    base: Url,
    token: TokenReader,
    calls: Semaphore,
}

impl Client {
    pub fn new(settings: &config::Nomad, token: TokenReader) -> anyhow::Result<Arc<Self>> {
        let (connections, mut base) = Connections::new(settings)?;
        let region = settings.region.iter().map(|region| ("region", region));
        base.query_pairs_mut().append_pair("namespace", &settings.namespace).extend_pairs(region);
        Ok(Arc::new(Self { connections, base, token, calls: Semaphore::new(CONCURRENT_CALLS) }))
    }

    /// A request for `/v1/<path>`, to complete and hand to [`call`](Self::call) or [`open`](Self::open).
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path.split('/'));
        }
        self.connections.client().request(method, url)
    }

    /// Sends `request` and reads the whole reply.
    pub async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        let _turn = self.calls.acquire().await;
        json(self.open(request.timeout(CALL_TIMEOUT)).await?).await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.call(self.request(Method::GET, path)).await
    }

    /// Sends `request`, and drops the reply unparsed: that to a variable's `PUT` holds the secret.
    pub async fn send(&self, request: RequestBuilder) -> Result<(), Error> {
        let _turn = self.calls.acquire().await;
        body(self.open(request.timeout(CALL_TIMEOUT)).await?).await.map(drop)
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<Listing<T>, Error> {
        let mut listing = Listing { items: Vec::new(), index: u64::MAX };
        let mut next = String::new();
        loop {
            let page = [("per_page", PAGE_SIZE), ("next_token", &next)];
            let request = self.request(Method::GET, path).query(query).query(&page);
            let response = self.open(request.timeout(CALL_TIMEOUT)).await?;
            let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
            listing.index =
                listing.index.min(header("X-Nomad-Index").and_then(|index| index.parse().ok()).unwrap_or(0));
            next = header("X-Nomad-NextToken").unwrap_or_default().into();
            listing.items.extend(json::<Option<Vec<T>>>(response).await?.into_iter().flatten());
            if next.is_empty() {
                return Ok(listing);
            }
        }
    }

    /// The items of the variable at `path`.
    pub async fn variable(&self, path: &str) -> Result<BTreeMap<String, SecretString>, Error> {
        #[derive(Deserialize)]
        struct Variable {
            #[serde(rename = "Items")]
            items: BTreeMap<String, String>,
        }
        let variable: Variable = self.get(&format!("var/{}", path.trim_matches('/'))).await?;
        Ok(variable.items.into_iter().map(|(key, value)| (key, value.into())).collect())
    }

    /// Sends `request`, and returns as soon as the reply begins. The caller sets any deadline.
    pub async fn open(&self, request: RequestBuilder) -> Result<Response, Error> {
        let mut request = request.build()?;
        if let Some(token) = (self.token)().map_err(Error::Token)? {
            let mut token =
                HeaderValue::try_from(token.expose_secret()).map_err(|error| Error::Token(error.into()))?;
            token.set_sensitive(true);
            request.headers_mut().insert("X-Nomad-Token", token);
        }
        let attempt = || async {
            let response =
                self.connections.client().execute(request.try_clone().expect("no body is a stream")).await?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            // Nomad explains itself in plain text. A JSON body is the object at stake, secrets and all.
            let body = body(response).await.unwrap_or_default();
            let body = String::from_utf8_lossy(&body[..body.len().min(MAX_DETAIL_BYTES)]);
            let words: Vec<&str> = body.split_whitespace().collect();
            let detail = if words.is_empty() || body.starts_with('{') {
                String::new()
            } else {
                format!(": {}", words.join(" "))
            };
            Err(Error::Refused {
                call: format!("{} {}", request.method(), request.url().path()),
                status,
                detail,
            })
        };
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_jitter();
        attempt.retry(pauses).when(Error::is_passing).await
    }
}

async fn json<T: DeserializeOwned>(response: Response) -> Result<T, Error> {
    serde_json::from_slice(&body(response).await?).map_err(|error| Error::Unreadable(error.column()))
}

async fn body(response: Response) -> Result<Vec<u8>, Error> {
    let append = |mut body: Vec<u8>, piece: bytes::Bytes| async move {
        body.extend_from_slice(&piece);
        if body.len() > MAX_REPLY_BYTES { Err(Error::TooLarge) } else { Ok(body) }
    };
    response.bytes_stream().err_into().try_fold(Vec::new(), append).await
}
