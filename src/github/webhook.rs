//! Takes GitHub's deliveries: checks each signature, passes the event on, and answers at once.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Context as _;
use aws_lc_rs::hmac;
use axum::{
    Router,
    body::{Body, HttpBody},
    extract::{Request, State},
    routing::post,
};
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tower::{ServiceExt, service_fn};

use super::{Source, wire::JobEvent};
use crate::{config, model::SecretSource, secrets::Secrets, server};

/// A `workflow_job` event is some tens of kilobytes.
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_WAITING: usize = 4096;
/// A wrong signature has the secret read again, in case it was rotated, but not more often than this.
const REREAD_PAUSE: Duration = Duration::from_secs(5);
/// How long a secret that was replaced, perhaps because it leaked, can still be used.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

/// An event from GitHub, as its signature proves.
pub struct Delivery {
    /// The same for a delivery that is repeated.
    pub fingerprint: u64,
    pub event: JobEvent,
}

/// The deliveries that were refused for their signature since the last that had the right one.
#[derive(Clone, Copy, Debug)]
pub struct BadSignatures {
    pub count: u64,
    pub last: Instant,
}

/// What has happened since the last `workflow_job` delivery, or else since the watch began.
struct Lull {
    since: Timestamp,
    /// The jobs that were queued in that time, and that polling had to find.
    unannounced: usize,
}

impl Lull {
    fn begin() -> Self {
        Self { since: Timestamp::now(), unannounced: 0 }
    }
}

pub type Inbox = mpsc::Receiver<Delivery>;
/// The text shows in GitHub's list of recent deliveries.
type Answer = (StatusCode, &'static str);

pub struct Receiver {
    source: SecretSource,
    secrets: Secrets,
    /// The secret, and when it was read.
    key: Mutex<(hmac::Key, Instant)>,
    outlet: Mutex<Option<mpsc::Sender<Delivery>>>,
    bad_signatures: Mutex<Option<BadSignatures>>,
    lull: Mutex<Lull>,
}

impl Receiver {
    pub async fn new(settings: &config::Webhook, secrets: &Secrets) -> anyhow::Result<Self> {
        let key = (read_key(&settings.secret, secrets).await?, Instant::now()).into();
        Ok(Self {
            source: settings.secret.clone(),
            secrets: secrets.clone(),
            key,
            outlet: None.into(),
            bad_signatures: None.into(),
            lull: Lull::begin().into(),
        })
    }

    /// Events are accepted for as long as the inbox is kept.
    pub fn open(&self) -> Inbox {
        let (outlet, inbox) = mpsc::channel(MAX_WAITING);
        *self.outlet.lock().expect("no holder panics") = Some(outlet);
        *self.lull() = Lull::begin();
        inbox
    }

    pub fn bad_signatures(&self) -> MutexGuard<'_, Option<BadSignatures>> {
        self.bad_signatures.lock().expect("no holder panics")
    }

    /// Polling was the first to tell of a queued job, which GitHub made at `created`.
    pub fn note_polled(&self, created: Timestamp) {
        let mut lull = self.lull();
        lull.unannounced += usize::from(created > lull.since);
    }

    pub fn unannounced_jobs(&self) -> usize {
        self.lull().unannounced
    }

    fn lull(&self) -> MutexGuard<'_, Lull> {
        self.lull.lock().expect("no holder panics")
    }

    pub fn router(self: Arc<Self>) -> Router {
        let handler = async |State(receiver): State<Arc<Self>>, headers: HeaderMap, body: Body| {
            receiver.receive(&headers, body).await.unwrap_or_else(|refusal| {
                tracing::debug!(cause = refusal.1, "refused a delivery");
                refusal
            })
        };
        Router::new().route("/webhook", post(handler)).with_state(self)
    }

    async fn receive(&self, headers: &HeaderMap, body: Body) -> Result<Answer, Answer> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let signature =
            header("x-hub-signature-256").strip_prefix("sha256=").and_then(|hex| hex::decode(hex).ok());
        let signature =
            signature.ok_or_else(|| self.refuse_signature("no signature; give the webhook a secret"))?;
        let body = read_body(body).await?;
        if !self.is_signed(&body, &signature).await {
            return Err(self.refuse_signature("the signature does not match the secret"));
        }
        *self.bad_signatures() = None;
        match header("x-github-event") {
            "workflow_job" => *self.lull() = Lull::begin(),
            "ping" => {
                tracing::info!("GitHub has reached the webhook");
                return Ok((StatusCode::OK, "pong"));
            }
            _ => return Ok((StatusCode::OK, "ignored; only workflow_job events are of use")),
        }
        let event = parse(&body).ok_or((StatusCode::BAD_REQUEST, "this is not a workflow_job payload"))?;
        // Two deliveries for one job can have the same body.
        let fingerprint = fingerprint((header("x-github-delivery"), signature));
        let outlet = self.outlet.lock().expect("no holder panics");
        match outlet.as_ref().map(|outlet| outlet.try_send(Delivery { fingerprint, event }).is_ok()) {
            Some(true) => Ok((StatusCode::OK, "accepted")),
            _ => Err((StatusCode::SERVICE_UNAVAILABLE, "this copy is not taking jobs now")),
        }
    }

    fn refuse_signature(&self, why: &'static str) -> Answer {
        let mut bad = self.bad_signatures();
        *bad = Some(BadSignatures { count: bad.map_or(0, |bad| bad.count) + 1, last: Instant::now() });
        (StatusCode::UNAUTHORIZED, why)
    }

    async fn is_signed(&self, body: &[u8], signature: &[u8]) -> bool {
        // `verify` compares in constant time.
        let signed = |key: &hmac::Key| hmac::verify(key, body, signature).is_ok();
        {
            let (key, read) = &mut *self.key.lock().expect("no holder panics");
            let is_signed = signed(key);
            if read.elapsed() < if is_signed { TRUSTED_FOR } else { REREAD_PAUSE } {
                return is_signed;
            }
            *read = Instant::now();
        }
        let reread = read_key(&self.source, &self.secrets).await;
        let key = &mut self.key.lock().expect("no holder panics").0;
        match reread {
            Ok(current) => *key = current,
            Err(error) => tracing::warn!(error = format!("{error:#}"), "keeping the secret read before"),
        }
        let is_signed = signed(key);
        if !is_signed {
            tracing::warn!("a delivery was not signed with the secret in {}", self.source);
        }
        is_signed
    }
}

/// Serves the webhook's port, if the config has one, until the handle is dropped. The port outlives
/// any one source, so each delivery goes to the `current` one.
pub async fn listen(
    settings: &config::GitHub,
    current: impl Fn() -> Arc<dyn Source> + Clone + Send + Sync + 'static,
) -> anyhow::Result<Option<AbortOnDropHandle<Infallible>>> {
    let Some(address) = settings.webhook.as_ref().map(|webhook| webhook.listen) else { return Ok(None) };
    let listener = server::bind("github.webhook.listen", address).await?;
    let forward =
        service_fn(move |request: Request| current().webhook().unwrap_or_default().oneshot(request));
    let serving = server::serve(listener, Router::new().fallback_service(forward));
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(serving))))
}

async fn read_key(source: &SecretSource, secrets: &Secrets) -> anyhow::Result<hmac::Key> {
    let secret = secrets.credential(source).await.context("cannot read the webhook's secret")?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, secret.expose_secret().as_bytes()))
}

async fn read_body(body: Body) -> Result<bytes::Bytes, Answer> {
    const TOO_LARGE: Answer = (StatusCode::PAYLOAD_TOO_LARGE, "the body is over 1 MiB");
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(TOO_LARGE);
    }
    match Limited::new(body, MAX_BODY_BYTES).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(TOO_LARGE),
        Err(_) => Err((StatusCode::BAD_REQUEST, "the body was cut short")),
    }
}

/// JSON, or a form with the JSON in `payload`. The first byte tells which, whatever the header says.
fn parse(body: &[u8]) -> Option<JobEvent> {
    if body.trim_ascii_start().starts_with(b"{") {
        return serde_json::from_slice(body).ok();
    }
    serde_json::from_str(&url::form_urlencoded::parse(body).find(|(name, _)| name == "payload")?.1).ok()
}

fn fingerprint(identity: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(identity)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[tokio::test(start_paused = true)]
    async fn a_replaced_secret_stops_working_even_if_nobody_uses_the_new_one() {
        let directory = tempfile::tempdir().unwrap();
        let store = |secret: &str| std::fs::write(directory.path().join("secret"), secret).unwrap();
        let text = "nomad = {}\npools.a.labels = ['a']\n[github]\nurl = 'https://github.com/o/r'
            webhook = { listen = '127.0.0.1:0', secret.file = 'secret' }";
        let config = Config::parse(text, &directory.path().join("ci.toml"), Default::default()).unwrap();
        store("leaked");
        let receiver =
            Receiver::new(config.github.webhook.as_ref().unwrap(), &Secrets::new(&config)).await.unwrap();
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"leaked"), b"body");
        assert!(receiver.is_signed(b"body", signature.as_ref()).await);
        store("replaced");
        tokio::time::advance(TRUSTED_FOR).await;
        assert!(!receiver.is_signed(b"body", signature.as_ref()).await);
    }
}
