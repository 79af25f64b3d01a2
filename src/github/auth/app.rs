//! Trades a GitHub App's private key for tokens of its installation.

use std::time::Duration;

use anyhow::{Context as _, anyhow};
use aws_lc_rs::{rand::SystemRandom, rsa::KeyPair, signature::RSA_PKCS1_SHA256};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{Method, StatusCode};
use jiff::Timestamp;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use tokio::time::Instant;

use super::Setback;
use crate::{
    config::{self, App, Site},
    github::{
        Transport,
        limits::Silence,
        request::{Reply, Request},
    },
    secrets::Secrets,
};

/// GitHub refuses a JWT that begins in the future, or ends more than ten minutes ahead.
const JWT_BACKDATED_SECONDS: i64 = 60;
const JWT_VALID_SECONDS: i64 = 480;
const LONGEST_LIFETIME_SECONDS: i64 = 3600;

pub struct Installation {
    app: App,
    site: Site,
    secrets: Secrets,
    transport: Transport,
    key: KeyPair,
    /// What GitHub last named, if the config names none.
    found: Option<u64>,
    /// GitHub's time in seconds, and when it was that. JWTs are dated by it, so that our clock may be wrong.
    clock: (i64, Instant),
}

#[derive(Deserialize)]
struct Found {
    id: u64,
}

#[derive(Deserialize)]
struct Token {
    token: String,
    expires_at: Timestamp,
}

impl Installation {
    pub async fn new(
        app: &App,
        settings: &config::GitHub,
        secrets: &Secrets,
        transport: &Transport,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            app: app.clone(),
            site: settings.site.clone(),
            secrets: secrets.clone(),
            transport: transport.clone(),
            key: read_key(app, secrets).await?,
            found: None,
            clock: (Timestamp::now().as_second(), Instant::now()),
        })
    }

    /// A new token, and how long it lasts.
    pub async fn token(&mut self) -> Result<(SecretString, Duration), Setback> {
        match read_key(&self.app, &self.secrets).await {
            Ok(key) => self.key = key,
            Err(error) => tracing::warn!(error = format!("{error:#}"), "keeping the key read before"),
        }
        let id = match self.app.installation.or(self.found) {
            Some(id) => id,
            None => {
                let path = format!("{}/installation", self.site.scope.api_path());
                self.call::<Found>(Method::GET, &path).await?.id
            }
        };
        let token = self.call::<Token>(Method::POST, &format!("/app/installations/{id}/access_tokens")).await;
        // An App that is installed anew has another installation.
        self.found = token.is_ok().then_some(id);
        let Token { token, expires_at } = token?;
        let seconds = (expires_at.as_second() - self.now()).clamp(1, LONGEST_LIFETIME_SECONDS);
        Ok((token.into(), Duration::from_secs(seconds.unsigned_abs())))
    }

    async fn call<T: DeserializeOwned>(&mut self, method: Method, path: &str) -> Result<T, Setback> {
        let (request, assumed) = (Request::new(method, path), self.now());
        let mut reply = self.send(&request).await?;
        if reply.status == StatusCode::UNAUTHORIZED
            && (self.now() - assumed).abs() > JWT_BACKDATED_SECONDS / 2
        {
            reply = self.send(&request).await?;
        }
        if reply.status.is_success() {
            return Ok(reply.json().map_err(anyhow::Error::from)?);
        }
        let App { id, private_key, installation } = &self.app;
        let (url, refusal) = (&self.site.url, reply.refusal());
        let meaning = match (reply.status, installation) {
            _ if reply.is_rate_limit() => {
                let reset = reply.time_to_reset().filter(|_| reply.is_quota_spent());
                let pause = reply.retry_after().or(reset).unwrap_or(Silence::DEFAULT);
                return Err(Setback { error: super::Error::RateLimited, pause });
            }
            (StatusCode::UNAUTHORIZED, _) => format!("{private_key} is not a key of the App {id}"),
            (StatusCode::NOT_FOUND, Some(number)) => format!("the App {id} has no installation {number}"),
            (StatusCode::NOT_FOUND, None) => format!("the App {id} is not installed on {url}"),
            _ => return Err(anyhow!(refusal).into()),
        };
        Err(Setback::new(format!("{meaning}: {refusal}"), true))
    }

    async fn send(&mut self, request: &Request<'_>) -> anyhow::Result<Reply> {
        let reply = request.send(&self.transport.client(&self.site, self.jwt()?)?, &self.site.api).await?;
        if let Some(date) = reply.date() {
            self.clock = (date.as_second(), Instant::now());
        }
        Ok(reply)
    }

    fn now(&self) -> i64 {
        self.clock.0.saturating_add_unsigned(self.clock.1.elapsed().as_secs())
    }

    fn jwt(&self) -> anyhow::Result<SecretString> {
        let now = self.now();
        let header = json!({ "alg": "RS256", "typ": "JWT" });
        let claims =
            json!({ "iss": self.app.id, "iat": now - JWT_BACKDATED_SECONDS, "exp": now + JWT_VALID_SECONDS });
        let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        let signing =
            self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature);
        signing.ok().context("cannot sign with the App's key")?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)).into())
    }
}

async fn read_key(app: &App, secrets: &Secrets) -> anyhow::Result<KeyPair> {
    let source = &app.private_key;
    let text = secrets.credential(source).await.context("cannot read the App's private key")?;
    // The parsers' own errors can quote the key.
    let key = match PrivateKeyDer::from_pem_slice(text.expose_secret().as_bytes()) {
        Ok(PrivateKeyDer::Pkcs1(der)) => KeyPair::from_der(der.secret_pkcs1_der()).ok(),
        Ok(PrivateKeyDer::Pkcs8(der)) => KeyPair::from_pkcs8(der.secret_pkcs8_der()).ok(),
        _ => None,
    };
    key.with_context(|| format!("{source} must hold the App's whole .pem file, line breaks included"))
}
