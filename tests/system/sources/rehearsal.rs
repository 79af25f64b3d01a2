//! The real daemon and its GitHub client on a paused clock, with runners that are only futures.

use std::{future::pending, sync::Arc, time::Duration};

use axum::body::Body;
use gha_dispatcher::{
    config::Config,
    daemon::{Controls, Daemon, Services, Setup},
    github::{self, Source, Transport},
    secrets::Secrets,
    sim::{App, GitHub, Settings, State, Webhook},
};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::{LABEL, WEBHOOK_SECRET, host::Workloads};

pub const LATENCY: Duration = Duration::from_millis(100);
pub const WEBHOOK: &str = "webhook = { listen = '127.0.0.1:0', secret.env = 'HOOK' }";

pub struct Rehearsal {
    pub github: GitHub,
    pub controls: Controls,
    pub scope: &'static str,
    /// Whether the pool, which has access to its host, accepts anyone's pull request.
    pub is_public: bool,
    /// More lines for `[github]`.
    keys: String,
}

impl Rehearsal {
    pub fn new(scope: &'static str, keys: &str) -> Self {
        Self::with(Settings::default(), scope, keys)
    }

    pub fn with(settings: Settings, scope: &'static str, keys: &str) -> Self {
        Self {
            github: GitHub::in_memory(Settings { latency: LATENCY, ..settings }),
            controls: Controls::default(),
            scope,
            is_public: true,
            keys: keys.into(),
        }
    }

    pub fn config(&self) -> Config {
        let (url, keys, is_public) = (self.github.url(self.scope), &self.keys, self.is_public);
        let text = format!(
            "[github]\nurl = '{url}'\n{keys}\n[process]\nuser = 1\n\
             [pools.{LABEL}]\nlabels = ['{LABEL}']\ncommand = ['run']\npublic = {is_public}"
        );
        let mut environment = vec![("GITHUB_TOKEN", self.github.token()), ("HOOK", WEBHOOK_SECRET.into())];
        if keys.contains("app") {
            environment.extend([("PKCS1", App::private_key()), ("PKCS8", App::private_key_pkcs8())]);
        }
        Config::parse(&text, "ci.toml".as_ref(), environment.into_iter().collect()).unwrap()
    }

    pub async fn connect(&self) -> Result<Arc<dyn Source>, String> {
        let (config, transport) = (self.config(), Transport::Memory(self.github.router()));
        github::connect_through(transport, &config, &Secrets::new(&config))
            .await
            .map_err(|error| format!("{error:#}"))
    }

    /// Starts the daemon, and gives it time for its first sweep.
    pub async fn start(&self) -> Arc<dyn Source> {
        let (config, source) = (self.config(), self.connect().await.unwrap());
        if let Some(router) = source.webhook() {
            let webhook = Webhook::new("http://dispatcher.invalid/webhook", WEBHOOK_SECRET);
            let mut deliveries = self.github.webhook_in_memory(self.scope, webhook);
            tokio::spawn(async move {
                while let Some(delivery) = deliveries.recv().await {
                    router.clone().oneshot(delivery.map(Body::from)).await.unwrap();
                }
            });
        }
        let backends = Workloads::new(&self.github).backends(&config.owner);
        let services = Services { github: source.clone(), backends, secrets: Secrets::new(&config) };
        let daemon = Daemon::controlled(Setup::new(config).unwrap(), services, self.controls.clone());
        tokio::spawn(daemon.run(pending()));
        sleep(Duration::from_secs(1)).await;
        source
    }

    pub async fn within(&self, seconds: u64, what: &str, holds: impl FnMut(&State) -> bool) {
        let waited = timeout(Duration::from_secs(seconds), self.github.wait_until(holds)).await;
        assert!(waited.is_ok(), "not within {seconds} s: {what}; {:?}", self.github.counts());
    }

    pub async fn succeed_within(&self, seconds: u64, jobs: usize) {
        self.within(seconds, &format!("{jobs} jobs have succeeded"), |state| {
            state.counts().succeeded == jobs
        })
        .await;
    }
}
