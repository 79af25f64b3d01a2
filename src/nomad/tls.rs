//! TLS to a Nomad agent, with the options that Nomad's own command has.

use anyhow::{Context as _, Result};
use reqwest::{
    ClientBuilder, Identity,
    dns::{Addrs, Name, Resolve, Resolving},
};
use url::Url;

use crate::{config, model::short_hash, pem};

/// The client, and the address to call it with.
pub fn configure(
    mut http: ClientBuilder,
    address: &Url,
    settings: &config::Nomad,
) -> Result<(ClientBuilder, Url)> {
    if let Some(path) = &settings.ca_cert {
        http = http.tls_certs_only(pem::certificates(path)?);
    }
    if let Some((certificate, key)) = &settings.client_identity {
        let identity = Identity::from_pem(&[pem::read(certificate)?, pem::read(key)?].concat());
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

/// Changes when any of the files does.
pub fn fingerprint(settings: &config::Nomad) -> Result<String> {
    let identity = settings.client_identity.iter().flat_map(|(certificate, key)| [certificate, key]);
    let files = settings.ca_cert.iter().chain(identity).map(|path| pem::read(path));
    Ok(short_hash(&String::from_utf8_lossy(&files.collect::<Result<Vec<_>>>()?.concat())))
}

/// Resolves every name as this host.
struct Always(String);

impl Resolve for Always {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}
