//! A rendered jobspec as a Job: the parts that we complete have types, and the rest passes through.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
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

impl PodSpec {
    pub fn all_containers(&mut self) -> impl Iterator<Item = &mut PodContainer> {
        self.init_containers.iter_mut().chain(&mut self.containers)
    }
}

impl Job {
    pub fn read(document: Value) -> Result<Self> {
        serde_path_to_error::deserialize(document).context("this is not a Job")
    }
}
