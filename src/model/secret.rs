//! Where secrets come from, and where they go.

use std::{fmt, path::PathBuf};

use secrecy::SecretString;
use serde::{Deserialize, Deserializer, Serialize, de};

/// The variable in which GitHub's runner looks for its single-use credential.
pub const JIT_CONFIG_VARIABLE: &str = "ACTIONS_RUNNER_INPUT_JITCONFIG";

/// Where the dispatcher reads a secret. It never holds the value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum SecretSource {
    Env(String),
    File(PathBuf),
    NomadVariable { path: String, key: String },
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "the environment variable {name}"),
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::NomadVariable { path, key } => write!(f, "item {key} of the Nomad variable {path}"),
        }
    }
}

/// An item of a Secret or ConfigMap that Kubernetes itself delivers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KubernetesItem {
    pub name: String,
    pub key: String,
}

/// The value of an environment variable, or the content of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    Text(String),
    Secret(SecretSource),
    KubernetesSecret(KubernetesItem),
    ConfigMap(KubernetesItem),
}

impl Value {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

const SECRET_FORMS: &str =
    r#"{ env = "NAME" }, { file = "PATH" } or { nomad_variable = "PATH", key = "KEY" }"#;

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

impl<'de> Deserialize<'de> for SecretSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Secret(source) => Ok(source),
            // serde's own message would quote the text, which is likely the secret itself.
            _ => Err(de::Error::custom(format!("say where to read this secret: {SECRET_FORMS}"))),
        }
    }
}

struct ValueVisitor;

impl<'de> de::Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "text in quotes, or a secret: {SECRET_FORMS}")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Value, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Keys {
            env: Option<String>,
            file: Option<PathBuf>,
            nomad_variable: Option<String>,
            kubernetes_secret: Option<String>,
            config_map: Option<String>,
            key: Option<String>,
        }
        let Keys { env, file, nomad_variable, kubernetes_secret, config_map, key } =
            Keys::deserialize(de::value::MapAccessDeserializer::new(map))?;
        Ok(match (env, file, nomad_variable, kubernetes_secret, config_map, key) {
            (Some(name), None, None, None, None, None) => Value::Secret(SecretSource::Env(name)),
            (None, Some(path), None, None, None, None) => Value::Secret(SecretSource::File(path)),
            (None, None, Some(path), None, None, Some(key)) => {
                Value::Secret(SecretSource::NomadVariable { path: variable_path(path)?, key })
            }
            (None, None, None, Some(name), None, Some(key)) => {
                Value::KubernetesSecret(KubernetesItem { name, key })
            }
            (None, None, None, None, Some(name), Some(key)) => Value::ConfigMap(KubernetesItem { name, key }),
            _ => return Err(de::Error::custom(format!("a secret is exactly one of {SECRET_FORMS}"))),
        })
    }
}

/// Nomad's own rule. On its way into a URL a `..` would be dropped, and another variable read.
fn variable_path<E: de::Error>(path: String) -> Result<String, E> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_~/".contains(&byte);
    if (1..=128).contains(&path.trim_matches('/').len()) && path.bytes().all(is_allowed) {
        return Ok(path);
    }
    Err(E::custom(format!(
        "{path:?} is not the path of a Nomad variable: up to 128 letters, digits and -_~/"
    )))
}

fn read_variable_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    variable_path(String::deserialize(deserializer)?)
}

/// A whole set of environment variables.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnvFrom {
    NomadVariable(#[serde(deserialize_with = "read_variable_path")] String),
    KubernetesSecret(String),
    ConfigMap(String),
}

/// A secret's value, on its way into one container of one workload.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub container: String,
    pub target: Target,
    pub value: SecretString,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Env(String),
    File {
        path: String,
        mode: u32,
    },
    /// For the backend's image pull, and never for the container.
    RegistryPassword,
}
