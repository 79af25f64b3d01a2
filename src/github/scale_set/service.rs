//! Requests to the service behind scale sets, which has an address and a token of its own.

use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Method, StatusCode};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tokio::time::Instant;
use url::Url;

use super::{
    call::{Call, Reply, complaint, unusable},
    wire,
};
use crate::{
    config::{self, Site},
    github::{
        Transport,
        access::DEFAULT_GROUP,
        client::{self, Client, Error},
        limits::{Silence, Window},
    },
    model::Allowance,
};

/// A token is trusted for this long at least and at most, whatever it says, since clocks differ.
const TOKEN_LIFETIME: (u64, u64) = (120, 3600);
/// Longer than the pause between two calls of [`Service::keep_fresh`].
const RENEW_AHEAD: Duration = Duration::from_secs(60);
/// GitHub allows 1,500 in a window. The rest is for whoever else registers runners there.
const MOST_REGISTRATIONS: usize = 1450;
const REGISTRATIONS_WINDOW: Duration = Duration::from_secs(300);
const LONGEST_QUOTE: usize = 300;

pub struct Service {
    pub client: Client,
    transport: Transport,
    site: Site,
    group_name: Option<String>,
    group: OnceLock<u64>,
    login: Mutex<Option<Arc<Login>>>,
    /// Held while signing in, so that calls which are refused together sign in once.
    signing_in: tokio::sync::Mutex<()>,
    limits: Mutex<Limits>,
}

/// Apart from the REST API's.
struct Limits {
    registrations: Window,
    silence: Silence,
}

struct Login {
    base: Url,
    token: SecretString,
    expires: Instant,
}

impl Service {
    pub fn new(settings: &config::GitHub, client: Client, transport: Transport) -> Self {
        Self {
            client,
            transport,
            site: settings.site.clone(),
            group_name: settings.runner_group.clone(),
            group: OnceLock::new(),
            login: Mutex::default(),
            signing_in: Default::default(),
            limits: Mutex::new(Limits {
                registrations: Window::new(REGISTRATIONS_WINDOW),
                silence: Silence::default(),
            }),
        }
    }

    pub fn note_registration(&self) {
        self.limits().registrations.note(Instant::now());
    }

    /// None while our token has lapsed and the REST API, which alone gives another, refuses us.
    pub fn allowance(&self) -> Allowance {
        let now = Instant::now();
        let has_lapsed = self.held().as_ref().is_none_or(|login| login.expires <= now);
        let rest = self.client.budget().allowance(now);
        if has_lapsed && rest.refused_until.is_some() {
            return rest;
        }
        let Limits { registrations, silence } = &mut *self.limits();
        silence.allowance(registrations.room(MOST_REGISTRATIONS, now), now)
    }

    /// Sends `call` with our own token. One that is refused for its token has had no effect, and is repeated.
    pub async fn call(&self, call: Call) -> Result<Reply, Error> {
        if self.limits().silence.until(Instant::now()).is_some() {
            return Err(Error::RateLimited);
        }
        self.call_regardless(call).await
    }

    /// As [`call`](Self::call), even while GitHub refuses registrations: a session must not lapse.
    pub async fn call_regardless(&self, call: Call) -> Result<Reply, Error> {
        let (call, login) = (call.versioned(), self.login(None).await?);
        match self.send(&login.base, &login.token, &call).await {
            Err(error) if error.status() == Some(StatusCode::UNAUTHORIZED) => {
                let login = self.login(Some(&login)).await?;
                self.send(&login.base, &login.token, &call).await
            }
            outcome => outcome,
        }
    }

    /// Sends `call` with a session's token.
    pub async fn call_as(&self, token: &SecretString, call: Call) -> Result<Reply, Error> {
        self.send(&self.login(None).await?.base, token, &call.versioned()).await
    }

    pub async fn send(&self, base: &Url, token: &SecretString, call: &Call) -> Result<Reply, Error> {
        self.exchange(base, &format!("Bearer {}", token.expose_secret()), call).await
    }

    /// Renews the token before a launch would have to.
    pub async fn keep_fresh(&self) -> Result<(), Error> {
        let ageing = self.held().clone().filter(|login| login.expires < Instant::now() + RENEW_AHEAD);
        self.login(ageing.as_ref()).await.map(drop)
    }

    /// The id of the configured runner group, unless there is no such group.
    pub async fn group(&self) -> Result<Option<u64>, Error> {
        let Some(name) = &self.group_name else { return Ok(Some(DEFAULT_GROUP)) };
        if self.group.get().is_none() {
            let call = Call::new(Method::GET, "_apis/runtime/runnergroups/").query("groupName", name);
            if let Some(group) = self.call(call).await?.json::<wire::List<wire::Group>>()?.value.first() {
                self.group.get_or_init(|| group.id);
            }
        }
        Ok(self.group.get().copied())
    }

    /// Trades our credential for a registration token, and that for the service's address and token.
    pub async fn sign_in(&self) -> Result<(), Error> {
        let path = format!("{}/actions/runners/registration-token", self.site.scope.api_path());
        let pass: wire::Grant = self.client.send(client::Request::new(Method::POST, &path)).await?.json()?;
        let call = Call::new(Method::POST, "actions/runner-registration")
            .body(json!({ "url": self.site.url, "runner_event": "register" }));
        let api = Url::parse(&self.site.api).map_err(|error| unusable(&call.name(), error))?;
        // A refusal here can be a registration token that is too new, so it says nothing of our credential.
        let reply =
            self.exchange(&api, &format!("RemoteAuth {}", pass.token), &call).await.map_err(in_signing_in)?;
        let wire::Grant { token, url } = reply.json()?;
        let base = url.filter(|_| !token.is_empty());
        let base = base.ok_or_else(|| unusable(&call.name(), "it lacks the address or the token"))?;
        let expires = Instant::now() + lifetime(&token);
        *self.held() = Some(Arc::new(Login { base, token: token.into(), expires }));
        Ok(())
    }

    fn limits(&self) -> MutexGuard<'_, Limits> {
        self.limits.lock().expect("no holder panics")
    }

    fn held(&self) -> MutexGuard<'_, Option<Arc<Login>>> {
        self.login.lock().expect("no holder panics")
    }

    async fn login(&self, unwanted: Option<&Arc<Login>>) -> Result<Arc<Login>, Error> {
        let usable = || {
            let live = self.held().clone().filter(|login| Instant::now() < login.expires);
            live.filter(|login| !unwanted.is_some_and(|unwanted| Arc::ptr_eq(login, unwanted)))
        };
        loop {
            if let Some(login) = usable() {
                return Ok(login);
            }
            let _turn = self.signing_in.lock().await;
            if usable().is_none() {
                self.sign_in().await.map_err(in_signing_in)?;
            }
        }
    }

    async fn exchange(&self, base: &Url, authorization: &str, call: &Call) -> Result<Reply, Error> {
        if base.scheme() != "https" && self.site.api.starts_with("https:") {
            return Err(unusable(
                &call.name(),
                "its address is not https, so a token would travel in the clear",
            ));
        }
        let exchange =
            async { self.transport.exchange(call.request(base, authorization)?, call.patience()).await };
        let response = exchange.await.map_err(|error| unusable(&call.name(), error.root_cause()))?;
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            return Ok(Reply { status: head.status, body, call: call.name() });
        }

        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let (mut message, pause) =
            (complaint(&body), header("retry-after").and_then(|pause| pause.parse().ok()));
        let says_limit = pause.is_some() || message.contains("rate limit");
        if head.status == StatusCode::TOO_MANY_REQUESTS
            || (head.status == StatusCode::FORBIDDEN && says_limit)
        {
            let pause = pause.map_or(Silence::DEFAULT, |seconds: u64| Duration::from_secs(seconds.max(1)));
            let warning = "GitHub asks us to slow down; registering no runner for a while";
            self.limits().silence.keep_for(pause, warning, Instant::now());
            return Err(Error::RateLimited);
        }
        if let Some(trace) = header("activityid").or(header("x-github-request-id")) {
            tracing::debug!(call = call.name(), status = %head.status, trace, "GitHub has refused a call");
        }
        message.truncate(message.floor_char_boundary(LONGEST_QUOTE));
        Err(Error::Refused { call: call.name(), status: head.status, message })
    }
}

/// A 404 on the way to a token must never read as a runner or a set that is gone.
fn in_signing_in(error: Error) -> Error {
    if error.status().is_some() {
        Error::SignIn { cause: error.to_string(), is_lasting: false }
    } else {
        error
    }
}

fn lifetime(token: &str) -> Duration {
    let claims = token.split('.').nth(1).and_then(|claims| BASE64_URL_SAFE_NO_PAD.decode(claims).ok());
    let claims = claims.and_then(|claims| wire::parse::<wire::Claims>(&claims).ok());
    let left = claims.map_or(0, |claims| claims.exp.saturating_sub(Timestamp::now().as_second()));
    Duration::from_secs(u64::try_from(left).unwrap_or(0).clamp(TOKEN_LIFETIME.0, TOKEN_LIFETIME.1))
}
