//! A simulated GitHub and a Nomad namespace, with a dispatcher between them.

use std::net::{SocketAddr, TcpListener};

use gha_dispatcher::sim::{GitHub, Job, Settings, Webhook};

use crate::support::{BINARY, Dispatcher, Namespace, Setup, eventually};

pub const REPOSITORY: &str = "acme/app";
/// The one pool's name, and its only label.
pub const LABEL: &str = "ci";
pub const WEBHOOK_SECRET: &str = "a secret for deliveries";

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Poll,
    Webhook,
    ScaleSet,
}

pub struct Stage {
    pub github: GitHub,
    pub nomad: Namespace,
    pub source: Source,
    /// What the dispatcher serves.
    pub scope: &'static str,
    /// More lines for `[github]`.
    pub keys: String,
    pub webhook: SocketAddr,
}

/// A job for the pool.
pub fn job(name: &str) -> Job {
    Job::new(name, [LABEL])
}

impl Stage {
    pub async fn new(source: Source) -> Self {
        let (github, nomad) = (GitHub::start(Settings::default()).await.unwrap(), Namespace::new().await);
        // Chosen here, so that it stays the same across a restart.
        let webhook = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        Self { github, nomad, source, scope: REPOSITORY, keys: String::new(), webhook }
    }

    pub fn setup(&self) -> Setup {
        let watch = match self.source {
            Source::Poll => String::new(),
            Source::ScaleSet => "watch = 'scale-set'".into(),
            Source::Webhook => format!("webhook = {{ listen = '{}', secret.env = 'HOOK' }}", self.webhook),
        };
        let config = format!(
            "[github]\nurl = '{}'\n{watch}\n{}\n[nomad]\n[pools.{LABEL}]\nlabels = ['{LABEL}']\n\
             driver = 'raw_exec'\ncommand = ['{BINARY}', 'sim-runner']\ncpu = 0.1\nmemory = '64 MiB'\n\
             idle_timeout = '3s'",
            self.github.url(self.scope),
            self.keys
        );
        let secrets = [("GITHUB_TOKEN", self.github.token()), ("HOOK", WEBHOOK_SECRET.into())];
        Setup::new(&config).envs(secrets).envs(self.nomad.env())
    }

    pub async fn start(&self) -> Dispatcher {
        self.run(self.setup()).await
    }

    pub async fn run(&self, setup: Setup) -> Dispatcher {
        let dispatcher = setup.start();
        dispatcher.logs(&["watching the backend"]).await;
        if self.source == Source::Webhook {
            let webhook = Webhook::new(format!("http://{}/webhook", self.webhook), WEBHOOK_SECRET);
            self.github.webhook(self.scope, webhook).unwrap();
        }
        dispatcher
    }

    /// Waits until so many jobs have succeeded, and nothing is left at GitHub or in Nomad.
    pub async fn ends_clean(&self, jobs: usize) {
        eventually(&format!("{jobs} jobs have succeeded"), async || self.github.counts().succeeded == jobs)
            .await;
        eventually("nothing is left", async || {
            self.github.counts().registrations == 0
                && self.nomad.jobs().await.is_empty()
                && self.nomad.job_variables().await.is_empty()
        })
        .await;
        assert_eq!((self.github.counts().killed, self.github.traffic().limits_tripped()), (0, 0));
    }
}
