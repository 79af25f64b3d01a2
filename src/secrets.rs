//! Reads secrets, and keeps our own credentials from reaching a runner or a task.

use std::{
    collections::BTreeMap,
    io::Read as _,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context as _, Result, anyhow, ensure};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    config::{Config, Environment},
    model::{
        Container, Delivery, EnvFrom, JIT_CONFIG_VARIABLE, SecretSource, Target, Value, Workload, is_env_name,
    },
    nomad,
};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Secrets {
    host: Arc<Host>,
    /// A config that uses nothing of Nomad's must not fail for stray `NOMAD_*` variables.
    nomad: Result<Arc<nomad::Client>, Arc<anyhow::Error>>,
}

/// The secrets that this machine holds, and what we know of our own.
struct Host {
    environment: Environment,
    directory: PathBuf,
    /// Where our credentials are, and each one's value when last read.
    credentials: Mutex<Vec<(SecretSource, Option<SecretString>)>>,
}

impl Secrets {
    pub fn new(config: &Config) -> Self {
        let host = Arc::new(Host {
            environment: config.environment.clone(),
            directory: config.directory.clone(),
            credentials: Mutex::new(config.credentials().map(|source| (source, None)).collect()),
        });
        let (reader, source) = (host.clone(), config.nomad.token.clone());
        let token =
            move || source.as_ref().map(|source| reader.remember(source, reader.read(source)?)).transpose();
        Self { host, nomad: nomad::Client::new(&config.nomad, Box::new(token)).map_err(Arc::new) }
    }

    pub fn nomad(&self) -> Result<&Arc<nomad::Client>> {
        self.nomad.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Reads a credential of the dispatcher's own, without the white space around it.
    pub async fn credential(&self, source: &SecretSource) -> Result<SecretString> {
        self.host.remember(source, self.read(source, &mut Variables::new()).await?)
    }

    /// Reads the credentials that Nomad holds, so that they are known elsewhere. A daemon does so as it starts.
    pub async fn learn_credentials(&self, config: &Config) {
        for source in
            config.credentials().filter(|source| matches!(source, SecretSource::NomadVariable { .. }))
        {
            // Who cannot read one cannot pass it on from there.
            let _ = self.credential(&source).await;
        }
    }

    /// Keeps from runners a credential that a library reads for us: `value`, or else all of `source`.
    pub fn guard(&self, source: SecretSource, value: Option<SecretString>) {
        let mut credentials = self.host.credentials();
        // Each reload tells of them again, and each launch reads every file on the list.
        credentials.retain(|(place, known)| (place, text_of(known)) != (&source, text_of(&value)));
        credentials.push((source, value));
    }

    /// Whether `value`, as read from `source`, holds a credential of the dispatcher's own.
    pub fn is_ours(&self, source: &SecretSource, value: &SecretString) -> bool {
        self.host.is_ours(source, value)
    }

    /// Reads every secret that `workload` is to get.
    pub async fn deliveries(&self, workload: &Workload) -> Result<Vec<Delivery>> {
        let (mut deliveries, mut variables) = (Vec::new(), Variables::new());
        for container in workload.containers() {
            for (target, source) in self.wanted(container, &mut variables).await? {
                deliveries.push(self.delivery(container, target, source, &mut variables).await?);
            }
        }
        Ok(deliveries)
    }

    /// As [`deliveries`](Self::deliveries), but it goes on after a problem, and returns them all.
    pub async fn survey(&self, workload: &Workload) -> (Vec<Delivery>, Vec<anyhow::Error>) {
        let (mut deliveries, mut problems, mut variables) = (Vec::new(), Vec::new(), Variables::new());
        for container in workload.containers() {
            let wanted = self.wanted(container, &mut variables).await;
            for (target, source) in wanted.map_err(|problem| problems.push(problem)).unwrap_or_default() {
                match self.delivery(container, target, source, &mut variables).await {
                    Ok(delivery) => deliveries.push(delivery),
                    Err(problem) => problems.push(problem),
                }
            }
        }
        (deliveries, problems)
    }

    async fn delivery(
        &self,
        container: &Container,
        target: Target,
        source: SecretSource,
        variables: &mut Variables,
    ) -> Result<Delivery> {
        let value = self.read(&source, variables).await?;
        ensure!(
            !self.is_ours(&source, &value),
            "{source} holds a credential of the dispatcher's own, which no runner or task may have"
        );
        // An editor's last newline is no part of a value, unless the file arrives as a file.
        let value = match (&source, &target) {
            (SecretSource::File(_), Target::Env(_) | Target::RegistryPassword) => {
                let text = value.expose_secret().trim_start_matches('\u{feff}');
                text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).into()
            }
            _ => value,
        };
        let fits = !matches!(target, Target::Env(_)) || !value.expose_secret().contains('\0');
        ensure!(fits, "{source} holds a NUL byte, which an environment variable cannot");
        Ok(Delivery { container: container.name.clone(), target, value })
    }

    async fn wanted(
        &self,
        container: &Container,
        variables: &mut Variables,
    ) -> Result<Vec<(Target, SecretSource)>> {
        // A later `env_from` wins over an earlier one, and `env` over both.
        let mut env = BTreeMap::new();
        for from in &container.env_from {
            let EnvFrom::NomadVariable(path) = from else { continue };
            for key in self.variable(path, variables).await?.keys() {
                let source = SecretSource::NomadVariable { path: path.clone(), key: key.clone() };
                ensure!(
                    is_env_name(key) && key != JIT_CONFIG_VARIABLE,
                    "{source} cannot be an environment variable"
                );
                env.insert(key.clone(), source);
            }
        }
        for (name, value) in &container.env {
            match value {
                Value::Secret(source) => env.insert(name.clone(), source.clone()),
                _ => env.remove(name),
            };
        }
        let files = container.files.iter().filter_map(|(path, file)| match &file.content {
            Value::Secret(source) => {
                Some((Target::File { path: path.clone(), mode: file.mode }, source.clone()))
            }
            _ => None,
        });
        let password =
            container.registry_auth.iter().map(|auth| (Target::RegistryPassword, auth.password.clone()));
        Ok(env
            .into_iter()
            .map(|(name, source)| (Target::Env(name), source))
            .chain(files)
            .chain(password)
            .collect())
    }

    async fn read(&self, source: &SecretSource, variables: &mut Variables) -> Result<SecretString> {
        match source {
            SecretSource::NomadVariable { path, key } => {
                let items = self.variable(path, variables).await?;
                items
                    .get(key)
                    .cloned()
                    .with_context(|| format!("the Nomad variable {path} has no item {key}"))
            }
            local => self.host.read(local),
        }
    }

    async fn variable<'a>(&self, path: &str, variables: &'a mut Variables) -> Result<&'a Items> {
        if !variables.contains_key(path) {
            let items = self.nomad()?.variable(path).await;
            variables.insert(
                path.into(),
                items.with_context(|| format!("cannot read the Nomad variable {path}"))?,
            );
        }
        Ok(&variables[path])
    }
}

fn text_of(secret: &Option<SecretString>) -> Option<&str> {
    secret.as_ref().map(ExposeSecret::expose_secret)
}

fn read_file(path: &Path) -> Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it is larger than the limit of 1 MiB");
    Ok(text)
}

type Items = BTreeMap<String, SecretString>;
/// The Nomad variables that one launch has read, by path.
type Variables = BTreeMap<String, Items>;

impl Host {
    fn credentials(&self) -> MutexGuard<'_, Vec<(SecretSource, Option<SecretString>)>> {
        self.credentials.lock().expect("no holder panics")
    }

    fn read(&self, source: &SecretSource) -> Result<SecretString> {
        Ok(match source {
            SecretSource::Env(name) => {
                self.environment.get(name).with_context(|| format!("{source} is not set"))?.into()
            }
            SecretSource::File(path) => {
                read_file(&self.directory.join(path)).with_context(|| format!("cannot read {source}"))?.into()
            }
            SecretSource::NomadVariable { .. } => anyhow::bail!("{source} cannot be read without Nomad"),
        })
    }

    fn remember(&self, source: &SecretSource, value: SecretString) -> Result<SecretString> {
        let value: SecretString = value.expose_secret().trim_start_matches('\u{feff}').trim().into();
        ensure!(!value.expose_secret().is_empty(), "{source} is empty");
        let mut credentials = self.credentials();
        credentials.retain(|(known, _)| known != source);
        credentials.push((source.clone(), Some(value.clone())));
        Ok(value)
    }

    /// By place too, since a credential may have been rotated since we read it.
    fn is_ours(&self, source: &SecretSource, value: &SecretString) -> bool {
        // Anything shorter would turn up inside other secrets by chance.
        const TELLING_LENGTH: usize = 8;
        let value = value.expose_secret();
        self.credentials().iter().any(|(place, known)| {
            let last_read = || known.clone().or_else(|| self.read(place).ok());
            place == source
                || last_read().is_some_and(|credential| match credential.expose_secret().trim() {
                    "" => false,
                    short if short.len() < TELLING_LENGTH => value.trim() == short,
                    long => value.contains(long),
                })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn deliver(keys: &str, file: &str) -> Result<Vec<String>, String> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("secret"), file).unwrap();
        let text =
            format!("[github]\nurl = 'https://github.com/o/r'\n[nomad]\n[pools.a]\nlabels = ['a']\n{keys}");
        let environment = [("GITHUB_TOKEN", "ghp_ours_alone"), ("NOMAD_TOKEN", "nomad-ours-alone")];
        let config =
            Config::parse(&text, &directory.path().join("ci.toml"), environment.into_iter().collect())
                .unwrap();
        let deliveries =
            Secrets::new(&config).deliveries(&config.pools.shapes().next().unwrap().workload).await;
        let values = |all: Vec<Delivery>| all.iter().map(|one| one.value.expose_secret().into()).collect();
        deliveries.map(values).map_err(|error| format!("{error:#}"))
    }

    #[tokio::test]
    async fn a_file_loses_its_editors_marks_only_on_the_way_into_a_variable() {
        let keys = "env.A.file = 'secret'\nfiles.'/key'.content.file = 'secret'";
        let saved = "\u{feff} two\nlines\r\n";
        assert_eq!(deliver(keys, saved).await.unwrap(), [" two\nlines", saved]);
    }

    #[test]
    fn a_credential_is_guarded_once_however_often_it_is_named_and_so_is_its_successor() {
        let config = Config::parse("[nomad]\n[tasks.a]\nimage = 'a'", "ci.toml".as_ref(), Default::default());
        let (secrets, place) = (Secrets::new(&config.unwrap()), SecretSource::File("kubeconfig".into()));
        let before = secrets.host.credentials().len();
        for value in [Some("first token"), None, Some("second token")].repeat(3) {
            secrets.guard(place.clone(), value.map(Into::into));
        }
        assert_eq!(secrets.host.credentials().len(), before + 3);
        let elsewhere = SecretSource::Env("A".into());
        assert!(
            ["first token", "second token"].iter().all(|token| secrets.is_ours(&elsewhere, &(*token).into()))
        );
    }

    #[tokio::test]
    async fn a_file_without_an_end_is_refused() {
        let error = deliver("env.A.file = '/dev/zero'", "").await.unwrap_err();
        assert!(error.contains("/dev/zero: it is larger than the limit"), "{error}");
    }

    #[tokio::test]
    async fn our_credentials_are_refused_by_name_wherever_they_turn_up() {
        for (keys, file, name) in [
            ("env.A.env = 'GITHUB_TOKEN'", "", "GITHUB_TOKEN"),
            ("env.A.file = 'secret'", "https://x:ghp_ours_alone@github.com", "the file secret"),
            ("files.'/a'.content.file = 'secret'", "nomad-ours-alone\n", "the file secret"),
        ] {
            let error = deliver(keys, file).await.unwrap_err();
            assert!(
                error.contains(name) && error.contains("dispatcher's own") && !error.contains("alone"),
                "{error}"
            );
        }
    }
}
