//! What a daemon is made from.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context as _, Result};

use crate::{
    backend::{self, Backend, Blueprints},
    config::Config,
    github::{self, Source},
    model::BackendKind,
    secrets::Secrets,
};

/// A config that has passed every offline check, with its jobspecs compiled.
pub struct Setup {
    pub config: Config,
    pub blueprints: Blueprints,
}

impl Setup {
    pub fn new(config: Config) -> Result<Self> {
        Ok(Self { blueprints: Blueprints::new(&config)?, config })
    }
}

/// The world outside.
pub struct Services {
    pub github: Arc<dyn Source>,
    pub backends: BTreeMap<BackendKind, Arc<dyn Backend>>,
    pub secrets: Secrets,
}

impl Services {
    pub async fn connect(config: &Config) -> Result<Self> {
        let secrets = Secrets::new(config);
        let mut backends = BTreeMap::new();
        for &kind in &config.backends {
            let backend = backend::connect(kind, config, &secrets).await;
            backends.insert(kind, backend.with_context(|| format!("cannot set up the {kind} backend"))?);
        }
        let github = github::connect(config, &secrets).await?;
        Ok(Self { github, backends, secrets })
    }
}
