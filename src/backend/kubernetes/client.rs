//! Finds the cluster and our credentials for it.

use anyhow::{Context as _, Result, anyhow, ensure};
use http_body_util::Limited;
use kube::{
    client::ClientBuilder,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use tower::util::MapResponseLayer;

use crate::{
    config::{self, Config},
    model::SecretSource,
    secrets::Secrets,
};

/// A watch that passes it ends, and the next begins with a listing.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// A client whose default namespace is the config's. Its clones share connections and tokens.
pub async fn client(config: &Config, secrets: &Secrets) -> Result<kube::Client> {
    let settings = super::settings(config);
    let mut access = match &settings.kubeconfigs[..] {
        [] => from_service_account(settings)?,
        _ => from_kubeconfigs(settings).await?,
    };
    access.default_namespace = settings.namespace.clone();

    let user = &access.auth_info;
    for path in [&user.token_file, &user.client_key].into_iter().flatten() {
        secrets.guard(SecretSource::File(path.into()), None);
    }
    for path in &settings.kubeconfigs {
        let inline = [&user.token, &user.password, &user.client_key_data].into_iter().flatten();
        for value in inline.cloned().map(Some).chain([None]) {
            secrets.guard(SecretSource::File(std::path::absolute(path)?), value);
        }
    }
    let builder = ClientBuilder::try_from(access).context("cannot use the credentials for Kubernetes")?;
    Ok(builder.with_layer(&MapResponseLayer::new(limited)).build())
}

fn limited<B>(reply: http::Response<B>) -> http::Response<Limited<B>> {
    // A log is passed on piece by piece, and may have any length.
    let kind = reply.headers().get(http::header::CONTENT_TYPE);
    let is_log = reply.status().is_success() && kind.is_some_and(|kind| kind == "text/plain");
    reply.map(|body| Limited::new(body, if is_log { usize::MAX } else { MAX_REPLY_BYTES }))
}

fn from_service_account(settings: &config::Kubernetes) -> Result<kube::Config> {
    ensure!(settings.context.is_none(), "[kubernetes] names a `context`, but there is no kubeconfig");
    kube::Config::incluster().map_err(|error| {
        anyhow!("there is no kubeconfig (set `kubeconfig` or KUBECONFIG), and no service account of a pod: {error}")
    })
}

async fn from_kubeconfigs(settings: &config::Kubernetes) -> Result<kube::Config> {
    let mut merged = Kubeconfig::default();
    for path in &settings.kubeconfigs {
        let mut file = Kubeconfig::read_from(path).map_err(|error| match error {
            KubeconfigError::Parse(error) => anyhow!(config::Kubernetes::unreadable(path, &error)),
            other => anyhow!("{other}"),
        })?;
        // kubectl writes an empty name where there is none.
        file.current_context.take_if(|name| name.is_empty());
        merged = merged.merge(file)?;
    }
    let options = KubeConfigOptions { context: settings.context.clone(), ..Default::default() };
    let access = kube::Config::from_custom_kubeconfig(merged, &options).await;
    access.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
}
