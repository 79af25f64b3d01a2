//! Our credential for GitHub, read again now and then so that it can be rotated.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use octocrab::Octocrab;
use secrecy::ExposeSecret;
use tokio::{sync::Mutex, time::Instant};

use crate::{config, secrets::Secrets};

const REREAD_AFTER: Duration = Duration::from_secs(60);
/// GitHub itself gives up on a request after 10 s.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Auth {
    settings: config::GitHub,
    secrets: Secrets,
    http: reqwest::Client,
    /// The client for the current credential, and until when to go on using it.
    session: Mutex<(Arc<Octocrab>, Instant)>,
}

impl Auth {
    pub async fn new(settings: &config::GitHub, secrets: &Secrets) -> Result<Self> {
        // The caller follows redirects: reqwest cannot send octocrab's bodies twice.
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if settings.site.api.starts_with("http:") {
            http = http.tls_certs_only([]);
        }
        let http = http.timeout(REQUEST_TIMEOUT).connect_timeout(CONNECT_TIMEOUT).build();
        let http = http.context("cannot set up TLS for GitHub; are CA certificates installed?")?;
        let session = (sign_in(settings, secrets, &http).await?, Instant::now() + REREAD_AFTER).into();
        Ok(Self { settings: settings.clone(), secrets: secrets.clone(), http, session })
    }

    pub async fn client(&self) -> Arc<Octocrab> {
        let mut session = self.session.lock().await;
        if session.1 <= Instant::now() {
            match sign_in(&self.settings, &self.secrets, &self.http).await {
                Ok(client) => session.0 = client,
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "keeping the credential read before")
                }
            }
            session.1 = Instant::now() + REREAD_AFTER;
        }
        session.0.clone()
    }

    /// GitHub has refused the credential, which may have been replaced since we read it.
    pub async fn doubt(&self) {
        self.session.lock().await.1 = Instant::now();
    }
}

async fn sign_in(
    settings: &config::GitHub,
    secrets: &Secrets,
    http: &reqwest::Client,
) -> Result<Arc<Octocrab>> {
    let token = secrets.credential(&settings.token).await.context("cannot read the GitHub token")?;
    let is_one_word = token.expose_secret().bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_one_word, "{} must hold the GitHub token and nothing else", settings.token);
    let builder = Octocrab::builder().base_uri(&settings.site.api)?.personal_token(token);
    Ok(Arc::new(builder.build_with_reqwest(http.clone())?))
}
