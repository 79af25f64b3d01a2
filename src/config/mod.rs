//! TOML in, a checked [`Config`] out.

mod choices;
mod dind;
mod docker;
mod environment;
mod git;
mod github;
mod hints;
mod kubernetes;
mod lane;
mod layer;
mod limits;
mod names;
mod nomad;
mod pool;
mod process;
mod schema;
mod shape;
mod source;
mod standby;
mod table;
mod task;
mod text;
mod warm;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use docker::{Docker, DockerHost};
pub use environment::Environment;
pub use github::{App, GitHub, Login, POLL_INTERVAL, Proxy, Repositories, Scope, Site, Watch, Webhook};
pub use kubernetes::Kubernetes;
pub use nomad::{Nomad, NomadAddress};
pub use process::Process;
pub use schema::schema;
pub use source::Error;
use source::Source;
pub use standby::Standby;
use table::Table;
pub use text::{hidden_cause, read as read_text};

use crate::model::{BackendKind, Limits, Owner, Pools, SecretSource, Task};

#[derive(Clone, Debug)]
pub struct Config {
    pub name: Arc<str>,
    pub owner: Owner,
    /// Absent when left to the default.
    pub listen: Option<SocketAddr>,
    /// Where to serve health and metrics, and nothing else.
    pub health_listen: Option<SocketAddr>,
    /// See [`has_github`](Self::has_github).
    pub github: GitHub,
    /// The backends that have a table in the file.
    pub backends: Vec<BackendKind>,
    /// There even without its table, since any backend can take secrets from Nomad Variables.
    pub nomad: Nomad,
    pub kubernetes: Option<Kubernetes>,
    pub docker: Option<Docker>,
    pub process: Option<Process>,
    pub standby: Option<Standby>,
    pub pools: Pools,
    /// By name.
    pub tasks: Vec<Arc<Task>>,
    pub limits: Limits,
    /// The file that it was read from.
    pub path: PathBuf,
    /// What relative paths are relative to.
    pub directory: PathBuf,
    pub environment: Environment,
}

impl Config {
    pub fn load(path: &Path, environment: Environment) -> Result<Self, Error> {
        Self::parse(&read_text(path).map_err(Error::unplaced)?, path, environment)
    }

    /// Reads `text` as if it were the file at `path`.
    pub fn parse(text: &str, path: &Path, environment: Environment) -> Result<Self, Error> {
        let source = Source::new(path, text, environment.overrides()?);
        let mut root = Table::root(&source)?;
        let mut backends = Vec::new();
        let mut backend = |kind: BackendKind| {
            let table = root.table(&kind.to_string())?;
            backends.extend(table.is_some().then_some(kind));
            Ok::<_, Error>(table)
        };

        let nomad = Nomad::read(backend(BackendKind::Nomad)?, &environment)?;
        let kubernetes = backend(BackendKind::Kubernetes)?;
        let kubernetes = kubernetes.map(|table| Kubernetes::read(table, &environment)).transpose()?;
        let docker =
            backend(BackendKind::Docker)?.map(|table| Docker::read(table, &environment)).transpose()?;
        let process = backend(BackendKind::Process)?.map(Process::read).transpose()?;
        let namespace = match &kubernetes {
            _ if backends.contains(&BackendKind::Nomad) => &nomad.namespace,
            Some(kubernetes) => &kubernetes.namespace,
            // Or a dispatcher on a host would take the runners in a cluster's default namespace for its own.
            None if docker.is_some() => "docker",
            None => "process",
        };

        let name: Option<String> = root.value("name")?;
        let (listen, health_listen) = (root.value("listen")?, root.value("health_listen")?);
        let (github, pools) = (root.table("github")?, root.table("pools")?);
        let standby = root.table("standby")?.map(|table| Standby::read(table, &backends)).transpose()?;
        let (tasks, limits) = (root.table("tasks")?, root.table("limits")?);
        root.finish()?;

        let missing = |what: &str, fix: &str| Error::new(path.display(), what).with_fix(fix);
        let github = match github {
            Some(github) => GitHub::read(github)?,
            None if pools.is_none() && tasks.is_some() => GitHub::nowhere(),
            None => {
                let fix = r#"add one, with url = "https://github.com/OWNER/NAME""#;
                return Err(missing("there is no [github] table", fix));
            }
        };
        if backends.is_empty() {
            let fix = "add one of [nomad], [kubernetes], [docker] and [process]; the table may be empty";
            return Err(missing("there is no backend", fix));
        }
        let for_shapes = shape::Backends { configured: &backends, mhz_per_core: nomad.mhz_per_core };
        let pools =
            pools.map(|pools| pool::read_all(pools, for_shapes, &github)).transpose()?.unwrap_or_default();
        let pools = Pools::new(pools).or(tasks.as_ref().map(|_| Pools::default())).ok_or_else(|| {
            missing(
                "there is no pool",
                r#"add a table such as [pools.default], with labels = ["self-hosted"]"#,
            )
        })?;

        limits::check_fallbacks(&pools)?;
        let limits = limits::read(limits, &pools, nomad.mhz_per_core)?;

        let name = name.unwrap_or_else(|| format!("{namespace}-{}", github.site.scope.name()).to_lowercase());
        let owner = Owner::new(&name, &github.site.url, namespace);
        let tasks = tasks.map(|tasks| task::read_all(tasks, for_shapes, &owner)).transpose()?;
        Ok(Self {
            owner,
            name: name.into(),
            listen,
            health_listen,
            github,
            backends,
            nomad,
            kubernetes,
            docker,
            process,
            standby,
            pools,
            tasks: tasks.unwrap_or_default(),
            limits,
            path: path.into(),
            directory: source.directory().into(),
            environment,
        })
    }

    /// A file with only tasks may have no `[github]`. Its settings then lead nowhere.
    pub fn has_github(&self) -> bool {
        !self.github.site.url.is_empty()
    }

    pub fn task(&self, name: &str) -> Result<&Arc<Task>, Error> {
        self.tasks.iter().find(|task| *task.name == *name).ok_or_else(|| {
            let fix = match self.tasks.is_empty() {
                true => "add a table such as [tasks.prune]".into(),
                false => hints::suggest(name, self.tasks.iter().map(|task| &*task.name)),
            };
            Error::unplaced(format!("there is no task {name:?}")).with_fix(fix)
        })
    }

    /// Where the dispatcher's own credentials are.
    pub fn credentials(&self) -> impl Iterator<Item = SecretSource> {
        let docker_key =
            self.docker.iter().filter_map(|docker| std::path::absolute(docker.client_key()?).ok());
        let nomad_key =
            self.nomad.client_identity.iter().filter_map(|(_, key)| std::path::absolute(key).ok());
        self.github
            .credentials()
            .filter(|_| self.has_github())
            .chain(self.nomad.token.clone())
            .chain(nomad_key.chain(docker_key).map(SecretSource::File))
    }
}

#[cfg(test)]
mod tests;
