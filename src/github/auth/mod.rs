//! Our credential for GitHub, replaced before it ends so that no request waits for it.

mod app;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context as _, ensure};
use app::Installation;
use octocrab::Octocrab;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::{Error, Transport};
use crate::{
    config::{self, Login, Site},
    model::SecretSource,
    secrets::Secrets,
};

/// A personal token is read again this often, so that it can be rotated.
const REREAD_AFTER: Duration = Duration::from_secs(60);
/// Not sooner, since a new token loses every ETag of the old one.
const RENEW_BEFORE_END: Duration = Duration::from_secs(180);
/// The least time between two replacements of a credential that GitHub refuses.
const DOUBT_PAUSE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

pub struct Auth {
    state: SharedState,
    /// Held for as long as a credential is being fetched, so that concurrent callers share one fetch.
    issuer: Arc<tokio::sync::Mutex<Issuer>>,
}

#[derive(Clone, Default)]
struct SharedState(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    session: Option<Session>,
    doubted: Option<Instant>,
    /// The last failure to get a credential, and until when it stands in for another try.
    failure: Option<(Error, Instant)>,
}

#[derive(Clone)]
struct Session {
    client: Arc<Octocrab>,
    renews: Instant,
    ends: Option<Instant>,
}

struct Issuer {
    state: SharedState,
    site: Site,
    secrets: Secrets,
    transport: Transport,
    kind: Kind,
}

enum Kind {
    Token(SecretSource),
    App(Box<Installation>),
}

impl Auth {
    /// Reads the secret, and asks GitHub nothing yet.
    pub async fn new(
        settings: &config::GitHub,
        secrets: &Secrets,
        transport: Transport,
    ) -> anyhow::Result<Self> {
        let kind = match &settings.login {
            Login::Token(source) => read_token(source, secrets).await.map(|_| Kind::Token(source.clone()))?,
            Login::App(app) => Kind::App(Installation::new(app, settings, secrets, &transport).await?.into()),
        };
        let (state, site, secrets) = (SharedState::default(), settings.site.clone(), secrets.clone());
        let issuer = Issuer { state: state.clone(), site, secrets, transport, kind };
        Ok(Self { state, issuer: Arc::new(issuer.into()) })
    }

    pub async fn client(&self) -> Result<Arc<Octocrab>, Error> {
        if let Some(session) = self.state.session() {
            if session.renews <= Instant::now()
                && let Ok(mut issuer) = self.issuer.clone().try_lock_owned()
            {
                tokio::spawn(async move { issuer.renew().await });
            }
            return Ok(session.client);
        }
        let mut issuer = self.issuer.lock().await;
        match self.state.session() {
            Some(session) => Ok(session.client),
            None => issuer.renew().await,
        }
    }

    /// How long until the next try, after a failure to get a credential.
    pub fn pause(&self) -> Option<Duration> {
        self.state.lock().failure.as_ref()?.1.checked_duration_since(Instant::now())
    }

    /// Has the next refusal read the credential again, however lately one did.
    pub fn expect_change(&self) {
        self.state.lock().doubted = None;
    }

    /// Another client to try, now that GitHub has refused this one's credential.
    pub async fn replace(&self, refused: &Arc<Octocrab>) -> Result<Option<Arc<Octocrab>>, Error> {
        {
            let (mut state, now) = (self.state.lock(), Instant::now());
            let is_current =
                state.session.as_ref().is_some_and(|session| Arc::ptr_eq(&session.client, refused));
            if is_current && state.doubted.is_none_or(|doubted| doubted + DOUBT_PAUSE <= now) {
                (state.session, state.doubted) = (None, Some(now));
            }
        }
        Ok(Some(self.client().await?).filter(|client| !Arc::ptr_eq(client, refused)))
    }
}

impl SharedState {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder panics")
    }

    fn session(&self) -> Option<Session> {
        self.lock().session.clone().filter(|session| session.ends.is_none_or(|ends| Instant::now() < ends))
    }
}

impl Issuer {
    async fn renew(&mut self) -> Result<Arc<Octocrab>, Error> {
        let failure = self.state.lock().failure.clone();
        if let Some((error, _)) = failure.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Err(error.clone());
        }
        match self.sign_in().await {
            Ok(session) => {
                let mut state = self.state.lock();
                (state.session, state.failure) = (Some(session.clone()), None);
                Ok(session.client)
            }
            Err(Setback { error, pause }) => {
                if failure.is_none() && self.state.session().is_some() {
                    tracing::warn!(%error, "keeping the credential that we have");
                }
                self.state.lock().failure = Some((error.clone(), Instant::now() + pause));
                Err(error)
            }
        }
    }

    async fn sign_in(&mut self) -> Result<Session, Setback> {
        let begun = Instant::now();
        let (token, renews, ends) = match &mut self.kind {
            Kind::Token(source) => (read_token(source, &self.secrets).await?, begun + REREAD_AFTER, None),
            Kind::App(installation) => {
                let (token, lifetime) = installation.token().await?;
                (token, begun + lifetime - RENEW_BEFORE_END.min(lifetime / 2), Some(begun + lifetime))
            }
        };
        Ok(Session { client: self.transport.client(&self.site, token)?.into(), renews, ends })
    }
}

/// Why there is no new credential, and how long to wait before asking again.
struct Setback {
    error: Error,
    pause: Duration,
}

impl Setback {
    fn new(cause: String, is_lasting: bool) -> Self {
        Self { error: Error::SignIn { cause, is_lasting }, pause: RETRY_PAUSE }
    }
}

impl From<anyhow::Error> for Setback {
    fn from(error: anyhow::Error) -> Self {
        Self::new(format!("{error:#}"), false)
    }
}

async fn read_token(source: &SecretSource, secrets: &Secrets) -> anyhow::Result<SecretString> {
    let token = secrets.credential(source).await.context("cannot read the GitHub token")?;
    let is_one_word = token.expose_secret().bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_one_word, "{source} must hold the GitHub token and nothing else");
    Ok(token)
}
