//! The parts of a workflow's file that decide where its jobs run.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use super::expression::open;
use crate::config;

#[derive(Deserialize)]
pub struct Workflow {
    #[serde(default)]
    on: Value,
    pub jobs: BTreeMap<String, Job>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Job {
    pub runs_on: Option<Spanned<Value>>,
    pub uses: Option<Spanned<String>>,
    #[serde(default)]
    pub with: Value,
    #[serde(default)]
    pub strategy: Value,
    #[serde(default)]
    pub container: Value,
    #[serde(default)]
    pub services: Value,
}

/// The values that each input can have. The first is its default.
pub type Inputs = BTreeMap<String, Vec<Value>>;

pub const CALL: &str = "workflow_call";

impl Workflow {
    /// Nothing, for a file that is empty or all comments.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let text = config::read_text(path).map_err(|problem| anyhow!(problem))?;
        // As for GitHub, `on` and `no` are text.
        let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
        serde_saphyr::from_str_with_options(&text, options)
            .map_err(|error| anyhow!("this is no workflow: {error}{}", config::hidden_cause(&text)))
    }

    pub fn events(&self) -> Vec<&str> {
        match &self.on {
            Value::Object(events) => events.keys().map(String::as_str).collect(),
            Value::Array(events) => events.iter().filter_map(Value::as_str).collect(),
            one => one.as_str().into_iter().collect(),
        }
    }

    /// By their names in lower case. Events other than a call and a dispatch have none.
    pub fn inputs(&self, event: &str) -> Inputs {
        let declared = self.on[event]["inputs"].as_object().into_iter().flat_map(Map::iter);
        declared.map(|(name, keys)| (name.to_lowercase(), values(name, keys, event == CALL))).collect()
    }
}

fn values(name: &str, keys: &Value, is_call: bool) -> Vec<Value> {
    let options = keys["options"].as_array().cloned().unwrap_or_default();
    let default = &keys["default"];
    if keys["type"] == "boolean" {
        let is_on = *default == true || *default == "true";
        return vec![is_on.into(), (!is_on).into()];
    }
    match (default, options.is_empty()) {
        (Value::Null, false) => options,
        (Value::Null, true) if is_call && keys["required"] != true => vec!["".into()],
        (Value::Null, true) => vec![open(&format!("inputs.{name}"))],
        _ => [default.clone()]
            .into_iter()
            .chain(options.into_iter().filter(|option| option != default))
            .collect(),
    }
}
