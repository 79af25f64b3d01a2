//! A rendered jobspec as a Job: the parts that we complete have types, and the rest passes through.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub type Fields = Map<String, Value>;

#[derive(Serialize, Deserialize)]
pub struct Job {
    #[serde(default)]
    pub metadata: Meta,
    pub spec: JobSpec,
    #[serde(flatten)]
    pub rest: Fields,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    #[serde(flatten)]
    pub rest: Fields,
}

#[derive(Serialize, Deserialize)]
pub struct JobSpec {
    pub template: PodTemplate,
    #[serde(flatten)]
    pub rest: Fields,
}

#[derive(Serialize, Deserialize)]
pub struct PodTemplate {
    #[serde(default)]
    pub metadata: Meta,
    pub spec: PodSpec,
    #[serde(flatten)]
    pub rest: Fields,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub init_containers: Vec<PodContainer>,
    pub containers: Vec<PodContainer>,
    pub volumes: Vec<Value>,
    pub tolerations: Vec<Value>,
    pub image_pull_secrets: Vec<Value>,
    #[serde(flatten)]
    pub rest: Fields,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodContainer {
    pub name: String,
    pub image: String,
    #[serde(default)]
    pub env: Vec<Value>,
    #[serde(default)]
    pub env_from: Vec<Value>,
    #[serde(default)]
    pub volume_mounts: Vec<Value>,
    #[serde(flatten)]
    pub rest: Fields,
}

impl Job {
    pub fn read(document: Value) -> Result<Self> {
        serde_path_to_error::deserialize(document).context("this is not a Job")
    }
}

/// Reads YAML whose further documents, if any, each amend the first.
pub fn parse(jobspec: &str) -> Result<Value> {
    // As kubectl reads it, `0644` is a file mode. Unlike there, `no` and `on` stay text.
    let options = serde_saphyr::options! { legacy_octal_numbers: true, strict_booleans: true };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(jobspec, options)
        .map_err(|error| anyhow!("this is not YAML: {error}"))?;
    let mut job = Value::Null;
    for amendment in documents {
        amend(&mut job, amendment);
    }
    Ok(job)
}

/// Maps merge, `null` removes, a list of maps merges by [`identity`], and all else replaces.
fn amend(base: &mut Value, amendment: Value) {
    match amendment {
        Value::Object(entries) => {
            let mut fields = if let Value::Object(fields) = base.take() { fields } else { Fields::new() };
            for (key, value) in entries {
                match value {
                    Value::Null => drop(fields.remove(&key)),
                    value => amend(fields.entry(key).or_insert(Value::Null), value),
                }
            }
            *base = fields.into();
        }
        Value::Array(items) if items.first().is_some_and(Value::is_object) => {
            let mut list = if let Value::Array(list) = base.take() { list } else { Vec::new() };
            let earlier = list.len();
            for item in items {
                let same = |old: &Value| identity(old).is_some() && identity(old) == identity(&item);
                let at = list[..earlier].iter().position(same).unwrap_or_else(|| {
                    list.push(Value::Null);
                    list.len() - 1
                });
                amend(&mut list[at], item);
            }
            *base = list.into();
        }
        plain => *base = plain,
    }
}

/// What tells the items of a list apart. One volume may be mounted at several paths.
fn identity(item: &Value) -> Option<&Value> {
    item.get("mountPath").or(item.get("name"))
}
