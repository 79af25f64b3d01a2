//! One container of a workload.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Cpu, EnvFrom, Memory, SecretSource, Value, duration};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Container {
    pub name: String,
    /// Absent where the backend runs commands on the host.
    pub image: Option<String>,
    pub pull: Option<Pull>,
    pub registry_auth: Option<RegistryAuth>,
    /// Replaces the image's entry point, unless empty.
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub working_dir: Option<String>,
    pub user: Option<Account>,
    pub group: Option<Account>,
    pub privileged: bool,
    pub read_only_root: bool,
    /// Absent when left to the default; see [`cpu`](Self::cpu()).
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    pub gpus: u32,
    pub env: BTreeMap<String, Value>,
    pub env_from: Vec<EnvFrom>,
    /// By path in the container.
    pub files: BTreeMap<String, File>,
    pub mounts: Vec<Mount>,
    pub checks: Vec<Check>,
}

impl Container {
    /// The name of a workload's main container.
    pub const MAIN: &str = "runner";

    pub fn is_main(&self) -> bool {
        self.name == Self::MAIN
    }

    pub fn cpu(&self) -> Cpu {
        self.cpu.unwrap_or(Cpu::Millicores(if self.is_main() { 1000 } else { 250 }))
    }

    pub fn memory(&self) -> Memory {
        self.memory.unwrap_or(Memory::mebibytes(if self.is_main() { 2048 } else { 256 }))
    }

    /// The environment variables whose values stand in the config itself.
    pub fn plain_env(&self) -> impl Iterator<Item = (&str, &str)> {
        self.env.iter().filter_map(|(name, value)| Some((name.as_str(), value.text()?)))
    }

    /// The environment's and the files' values.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.env.values().chain(self.files.values().map(|file| &file.content))
    }
}

/// Whether `name` can be an environment variable on every backend.
pub fn is_env_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pull {
    IfMissing,
    Always,
    Never,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegistryAuth {
    pub username: String,
    pub password: SecretSource,
}

/// A user or a group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a number or a name")]
pub enum Account {
    Id(u32),
    Name(String),
}

impl std::fmt::Display for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub content: Value,
    #[serde(default = "File::default_mode", deserialize_with = "File::octal")]
    pub mode: u32,
}

impl File {
    fn default_mode() -> u32 {
        0o644
    }

    /// Only a string will do: the number 644 is valid too, and not the mode that it looks like.
    fn octal<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
        let mode = String::deserialize(deserializer).ok().and_then(|text| u32::from_str_radix(&text, 8).ok());
        mode.filter(|mode| *mode <= 0o777)
            .ok_or_else(|| serde::de::Error::custom("a mode is octal digits in quotes, such as \"0644\""))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "MountKeys")]
pub struct Mount {
    pub path: String,
    #[serde(flatten)]
    pub source: MountSource,
    pub sub_path: Option<String>,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MountSource {
    /// Empty, private to the container, and gone with the workload.
    Scratch,
    /// Like scratch space, but the same for each container of the workload that names it.
    Shared(String),
    /// A path on the host.
    Host(String),
    /// One that exists already: a Nomad host volume, a persistent volume claim or a Docker volume.
    Volume(String),
    KubernetesSecret(String),
    ConfigMap(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MountKeys {
    path: String,
    shared: Option<String>,
    host: Option<String>,
    volume: Option<String>,
    kubernetes_secret: Option<String>,
    config_map: Option<String>,
    sub_path: Option<String>,
    #[serde(default)]
    read_only: bool,
}

impl TryFrom<MountKeys> for Mount {
    type Error = &'static str;

    fn try_from(keys: MountKeys) -> Result<Self, Self::Error> {
        if [Some(&keys.path), keys.host.as_ref()].into_iter().flatten().any(|path| !path.starts_with('/')) {
            return Err("a mount's `path` and `host` begin with a slash");
        }
        let mut sources = [
            keys.shared.map(MountSource::Shared),
            keys.host.map(MountSource::Host),
            keys.volume.map(MountSource::Volume),
            keys.kubernetes_secret.map(MountSource::KubernetesSecret),
            keys.config_map.map(MountSource::ConfigMap),
        ]
        .into_iter()
        .flatten();
        let source = sources.next().unwrap_or(MountSource::Scratch);
        if sources.next().is_some() {
            return Err(
                "a mount has at most one of `shared`, `host`, `volume`, `kubernetes_secret`, `config_map`",
            );
        }
        Ok(Self { path: keys.path, source, sub_path: keys.sub_path, read_only: keys.read_only })
    }
}

/// A health check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub probe: Probe,
    #[serde(default, deserialize_with = "duration")]
    pub delay: Duration,
    #[serde(default = "seconds::<10>", deserialize_with = "duration")]
    pub interval: Duration,
    #[serde(default = "seconds::<1>", deserialize_with = "duration")]
    pub timeout: Duration,
    /// Failures in a row that make the check fail.
    #[serde(default = "Check::default_retries")]
    pub retries: u32,
    /// Whether failing kills the container, or is only reported.
    #[serde(default)]
    pub teardown: bool,
}

impl Check {
    fn default_retries() -> u32 {
        1
    }
}

fn seconds<const COUNT: u64>() -> Duration {
    Duration::from_secs(COUNT)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Exec(Vec<String>),
    Tcp(u16),
    Http(HttpProbe),
    Https(HttpProbe),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpProbe {
    pub port: u16,
    #[serde(default = "HttpProbe::root")]
    pub path: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

impl HttpProbe {
    fn root() -> String {
        "/".into()
    }
}
