//! A simulated GitHub, a real backend, and the dispatcher between them.

use std::{fmt, net::TcpListener, time::Duration};

use gha_dispatcher::sim::{self, Behaviour, GitHub, Job, Settings, Webhook};
use tokio::time::sleep;

use crate::support::{BINARY, Cluster, Dispatcher, KubeNamespace, Namespace, Setup, runner_image};

/// The dispatcher serves one repository, and the floor another.
pub const OURS: &str = "bench/ours";
pub const FLOOR: &str = "bench/floor";
pub const LABEL: &str = "bench";
pub const IMAGE_COMMAND: &str = "/home/runner/run.sh";
const WEBHOOK_SECRET: &str = "for-benchmarks-only";

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Poll,
    Webhook,
    /// Its messages arrive at once, as deliveries do and as the floor is told.
    ScaleSet,
    /// Its messages take half a request's time to arrive.
    DistantScaleSet,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    /// With `raw_exec`.
    Nomad,
    NomadDocker,
    Docker,
    Kubernetes,
    Process,
}

/// Where workloads go.
pub enum Place {
    Nomad(Namespace),
    Kubernetes(Box<KubeNamespace>),
    Host,
}

pub struct Rig {
    pub github: GitHub,
    pub backend: Backend,
    pub place: Place,
}

impl Source {
    pub const ALL: [Self; 4] = [Self::Poll, Self::Webhook, Self::ScaleSet, Self::DistantScaleSet];
}

impl Rig {
    pub async fn new(backend: Backend) -> Self {
        let place = match backend {
            Backend::Nomad | Backend::NomadDocker => Place::Nomad(Namespace::new().await),
            Backend::Kubernetes => {
                Place::Kubernetes(KubeNamespace::with_role(KubeNamespace::standby_role()).await.into())
            }
            Backend::Docker | Backend::Process => Place::Host,
        };
        Self { github: github().await, backend, place }
    }

    /// On a Nomad that accepts jobs, and has no node to run them.
    pub async fn without_nodes(cluster: &Cluster) -> Self {
        Self {
            github: github().await,
            backend: Backend::Nomad,
            place: Place::Nomad(Namespace::on(cluster).await),
        }
    }

    pub fn nomad(&self) -> &Namespace {
        let Place::Nomad(namespace) = &self.place else { panic!("this rig is not on Nomad") };
        namespace
    }

    /// Starts the dispatcher, and lets it settle.
    pub async fn start(&self, source: Source) -> Dispatcher {
        self.start_with(source, |setup| setup).await
    }

    pub async fn start_with(&self, source: Source, change: impl FnOnce(Setup) -> Setup) -> Dispatcher {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        self.github.configure(|settings| settings.tells_at_once = source == Source::ScaleSet);
        let dispatcher = change(self.setup(source, port)).start();
        dispatcher.logs(&["watching the backend"]).await;
        if source == Source::Webhook {
            let webhook = Webhook::new(format!("http://127.0.0.1:{port}/webhook"), WEBHOOK_SECRET);
            self.github.webhook(OURS, webhook).unwrap();
        }
        sleep(Duration::from_secs(2)).await;
        dispatcher
    }

    pub fn setup(&self, source: Source, webhook_port: u16) -> Setup {
        let watch = match source {
            Source::Poll => String::new(),
            Source::ScaleSet | Source::DistantScaleSet => "watch = 'scale-set'".into(),
            Source::Webhook => {
                format!("webhook = {{ listen = '127.0.0.1:{webhook_port}', secret.env = 'HOOK' }}")
            }
        };
        let on_host = format!("command = [{BINARY:?}, 'sim-runner']");
        let in_image =
            |image| format!("image = '{image}'\ncommand = ['{IMAGE_COMMAND}']\nhost_network = true");
        let (table, workload) = match self.backend {
            Backend::Nomad => ("[nomad]".into(), format!("driver = 'raw_exec'\n{on_host}")),
            Backend::NomadDocker => ("[nomad]".into(), in_image(runner_image())),
            Backend::Docker => ("[docker]".into(), in_image(runner_image())),
            Backend::Kubernetes => ("[kubernetes]".into(), in_image(KubeNamespace::IMAGE)),
            Backend::Process => {
                (format!("[process]\nuser = {}\ndirectory = 'runners'", nix::unistd::geteuid()), on_host)
            }
        };
        let url = self.github.url(OURS);
        let pool = format!("labels = ['{LABEL}']\nmax = 10000\ncpu = 0.25\nmemory = '256 MiB'\n{workload}");
        let setup =
            Setup::new(&format!("[github]\nurl = '{url}'\n{watch}\n{table}\n[pools.{LABEL}]\n{pool}"));
        let setup = setup
            .env("GITHUB_TOKEN", self.github.token())
            .env("HOOK", WEBHOOK_SECRET)
            .env("RUST_LOG", "info");
        match &self.place {
            Place::Nomad(namespace) => setup.envs(namespace.env()),
            Place::Kubernetes(namespace) => setup.envs(namespace.env()),
            Place::Host => setup,
        }
    }

    /// Queues `count` jobs, in as few runs as GitHub's limit on a matrix allows.
    pub fn queue(&self, repository: &str, name: &str, count: usize) {
        for begun in (0..count).step_by(250) {
            let job = Job::new(name, [LABEL]).takes(Duration::from_millis(200));
            self.github.queue(repository, job.matrix((count - begun).min(250)));
        }
    }
}

/// It takes 100 ms a request, and enforces GitHub's rate limits.
async fn github() -> GitHub {
    let (latency, runner) = (Duration::from_millis(100), Behaviour::boots_in(Duration::ZERO));
    GitHub::start(Settings { latency, runner, log: sim::Log::Counters, ..Settings::default() }).await.unwrap()
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["poll", "webhook", "scale-set", "distant-set"][*self as usize])
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["nomad", "nomad-docker", "docker", "kubernetes", "process"][*self as usize])
    }
}
