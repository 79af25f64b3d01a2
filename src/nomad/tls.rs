//! TLS to a Nomad agent, with the options that Nomad's own command has.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use reqwest::{
    Certificate, ClientBuilder, Identity,
    dns::{Addrs, Name, Resolve, Resolving},
};
use url::Url;

use crate::config;

/// The client, and the address to call it with.
pub fn configure(
    mut http: ClientBuilder,
    address: &Url,
    settings: &config::Nomad,
) -> Result<(ClientBuilder, Url)> {
    if let Some(path) = &settings.ca_cert {
        let certificates = Certificate::from_pem_bundle(&read_pem(path)?)?;
        ensure!(!certificates.is_empty(), "{} holds no certificate", path.display());
        http = http.tls_certs_only(certificates);
    }
    if let Some((certificate, key)) = &settings.client_identity {
        let identity = Identity::from_pem(&[read_pem(certificate)?, read_pem(key)?].concat());
        let unusable =
            || format!("{} and {} are not a certificate and its key", certificate.display(), key.display());
        http = http.identity(identity.with_context(unusable)?);
    }
    let mut url = address.clone();
    if let Some(name) = &settings.tls_server_name {
        // The name to verify is always the URL's, so the URL takes the name and the resolver the address.
        let host = address.host_str().unwrap_or_default().trim_matches(['[', ']']);
        http = http.dns_resolver(Always(host.into())).no_proxy();
        url.set_host(Some(name)).with_context(|| format!("{name:?} is not a server name"))?;
    }
    Ok((http.tls_danger_accept_invalid_certs(settings.skip_verify), url))
}

/// A PEM file, or all those of a directory.
fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let unreadable = || format!("cannot read {}", path.display());
    if path.is_dir() {
        let files = path.read_dir().with_context(unreadable)?.map(|entry| read_pem(&entry?.path()));
        return Ok(files.collect::<Result<Vec<_>>>()?.concat());
    }
    let text = std::fs::read_to_string(path).with_context(unreadable)?;
    Ok(format!("{}\n", text.trim_start_matches('\u{feff}')).into())
}

/// Resolves every name as this host.
struct Always(String);

impl Resolve for Always {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}
