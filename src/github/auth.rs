//! Our credential for GitHub, read again now and then so that it can be rotated.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use octocrab::Octocrab;
use secrecy::ExposeSecret;
use tokio::{sync::Mutex, time::Instant};

use super::Transport;
use crate::{config, secrets::Secrets};

const REREAD_AFTER: Duration = Duration::from_secs(60);

pub struct Auth {
    settings: config::GitHub,
    secrets: Secrets,
    transport: Transport,
    /// The client for the current credential, and until when to go on using it.
    session: Mutex<(Arc<Octocrab>, Instant)>,
}

impl Auth {
    pub async fn new(settings: &config::GitHub, secrets: &Secrets, transport: Transport) -> Result<Self> {
        let session = (sign_in(settings, secrets, &transport).await?, Instant::now() + REREAD_AFTER).into();
        Ok(Self { settings: settings.clone(), secrets: secrets.clone(), transport, session })
    }

    pub async fn client(&self) -> Arc<Octocrab> {
        let mut session = self.session.lock().await;
        if session.1 <= Instant::now() {
            match sign_in(&self.settings, &self.secrets, &self.transport).await {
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
    transport: &Transport,
) -> Result<Arc<Octocrab>> {
    let token = secrets.credential(settings.login.secret()).await.context("cannot read the GitHub token")?;
    let is_one_word = token.expose_secret().bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_one_word, "{} must hold the GitHub token and nothing else", settings.login.secret());
    Ok(Arc::new(transport.client(&settings.site, token)?))
}
