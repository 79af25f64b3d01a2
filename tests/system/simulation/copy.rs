//! One run of the real daemon, from its start to its end.

use std::{
    path::Path,
    pin::pin,
    sync::{Arc, OnceLock},
};

use axum::{Router, body::Body};
use bytes::Bytes;
use futures::FutureExt;
use gha_dispatcher::{
    backend::Backend,
    config::Config,
    daemon::{Controls, Daemon, Services, Setup},
    github::{self, Transport},
    model::BackendKind,
    secrets::Secrets,
    sim::App,
};
use http::StatusCode;
use tokio::time::{Duration, Instant, sleep};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tracing::Instrument;

use super::{
    backend::MemoryBackend,
    link::Link,
    referee::{POOL_SECRET, WEBHOOK_SECRET},
    world::World,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deployment {
    Ours,
    Theirs,
}

pub struct Copy {
    pub link: Arc<Link>,
    pub controls: Controls,
    sigterm: CancellationToken,
    /// And since when it has been served.
    webhook: OnceLock<(Router, Instant)>,
}

impl Copy {
    pub fn start(world: &Arc<World>, deployment: Deployment) -> Arc<Self> {
        let copy = Arc::new(Self {
            link: Link::new(world, deployment),
            controls: Controls::default(),
            sigterm: CancellationToken::new(),
            webhook: OnceLock::new(),
        });
        let span = tracing::info_span!("copy", of = ?deployment, number = world.referee.count_copy());
        tokio::spawn(copy.clone().live().instrument(span));
        copy
    }

    pub fn kill(&self) {
        tracing::info!("WORLD: SIGKILL");
        self.link.dead.cancel();
    }

    pub async fn terminate(&self) {
        tracing::info!("WORLD: SIGTERM");
        self.sigterm.cancel();
        self.link.dead.cancelled().await;
    }

    /// A delivery to a copy that is not up is lost.
    pub async fn receive(self: Arc<Self>, delivery: http::Request<Bytes>) {
        self.link.pass(false).await;
        if let Some((webhook, since)) = self.webhook.get() {
            let status = webhook.clone().oneshot(delivery.map(Body::from)).await.unwrap().status();
            // A copy says so while its watch has yet to begin, or has ended.
            let may_refuse = since.elapsed().is_zero() || self.sigterm.is_cancelled();
            let is_right = status.is_success() || (may_refuse && status == StatusCode::SERVICE_UNAVAILABLE);
            self.link.world.referee.require(is_right, || format!("a delivery gets {status}"));
        }
    }

    async fn live(self: Arc<Self>) {
        let mut life = pin!(std::panic::AssertUnwindSafe(self.run()).catch_unwind());
        while !self.link.dead.is_cancelled() {
            tokio::select! {
                biased;
                () = self.link.dead.cancelled() => {}
                () = self.link.is_suspended() => self.link.is_awake().await,
                outcome = &mut life => {
                    self.link.world.referee.require(outcome.is_ok(), || "the daemon has panicked".into());
                    self.link.dead.cancel();
                }
            }
        }
    }

    async fn run(&self) {
        let (world, deployment) = (&self.link.world, self.link.deployment);
        let config = config(world, deployment);
        let secrets = Secrets::new(&config);
        // A start that fails is tried again, as any supervisor would.
        let github = loop {
            match github::connect_through(Transport::Memory(self.link.router()), &config, &secrets).await {
                Ok(github) => break github,
                Err(error) => tracing::error!("{error:#}"),
            }
            sleep(Duration::from_secs(1)).await;
        };
        if let Some(webhook) = github.webhook() {
            self.webhook.get_or_init(|| (webhook, Instant::now()));
        }
        let backend: Arc<dyn Backend> = Arc::new(MemoryBackend::new(self.link.clone(), config.owner.clone()));
        let services = Services { github, backends: [(BackendKind::Process, backend)].into(), secrets };
        let referee = world.referee.clone();
        Daemon::controlled(Setup::new(config).unwrap(), services, self.controls.clone())
            .observed_by(move |snapshot, plan| referee.see_plan(deployment, snapshot, plan))
            .run(self.sigterm.cancelled())
            .await;
    }
}

pub fn config(world: &World, deployment: Deployment) -> Config {
    let text = match deployment {
        Deployment::Ours => world.scenario.our_config(),
        Deployment::Theirs => world.scenario.their_config(),
    };
    let environment = [
        ("GITHUB_TOKEN", world.github.token()),
        ("NPM_TOKEN", POOL_SECRET.into()),
        ("WEBHOOK_SECRET", WEBHOOK_SECRET.into()),
        ("APP_KEY", if world.scenario.is_app { App::private_key() } else { String::new() }),
    ];
    Config::parse(&text, Path::new("/simulated.toml"), environment.into_iter().collect()).unwrap()
}
