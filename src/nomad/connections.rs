//! The connections to a Nomad agent, made anew when the TLS files are rotated.

use std::{sync::Mutex, time::Duration};

use anyhow::{Context as _, Result};
use tokio::time::Instant;
use url::Url;

use super::{CALL_TIMEOUT, tls};
use crate::config::{self, NomadAddress};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REREAD_AFTER: Duration = Duration::from_secs(5);

pub struct Connections {
    settings: config::Nomad,
    current: Mutex<Current>,
}

struct Current {
    client: reqwest::Client,
    /// Of the files that `client` was made from. Absent without TLS.
    fingerprint: Option<String>,
    checked: Instant,
}

impl Connections {
    /// Also gives the address to call.
    pub fn new(settings: &config::Nomad) -> Result<(Self, Url)> {
        let (current, base) = connect(settings)?;
        Ok((Self { settings: settings.clone(), current: current.into() }, base))
    }

    pub fn client(&self) -> reqwest::Client {
        let mut current = self.current.lock().expect("no holder panics");
        if current.fingerprint.is_some() && current.checked.elapsed() >= REREAD_AFTER {
            current.checked = Instant::now();
            // As when a certificate has been replaced, and its key not yet.
            if let Err(error) = self.refresh(&mut current) {
                tracing::warn!(
                    cause = format!("{error:#}"),
                    "keeping the TLS files for Nomad that were read before"
                );
            }
        }
        current.client.clone()
    }

    fn refresh(&self, current: &mut Current) -> Result<()> {
        if Some(tls::fingerprint(&self.settings)?) != current.fingerprint {
            (*current, _) = connect(&self.settings)?;
            tracing::info!("using the new TLS files for Nomad");
        }
        Ok(())
    }
}

fn connect(settings: &config::Nomad) -> Result<(Current, Url)> {
    // A redirect to another host would carry the token along.
    let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let http = http.connect_timeout(CONNECT_TIMEOUT).pool_idle_timeout(CALL_TIMEOUT);
    let mut fingerprint = None;
    let (http, base) = match &settings.address {
        NomadAddress::Socket(path) => {
            (http.unix_socket(path.clone()).tls_certs_only([]), Url::parse("http://localhost")?)
        }
        NomadAddress::Http(url) if url.scheme() == "http" => (http.tls_certs_only([]), url.clone()),
        NomadAddress::Http(url) => {
            // First, so that a change in between shows at the next check.
            fingerprint = Some(tls::fingerprint(settings)?);
            tls::configure(http, url, settings)?
        }
    };
    let client = http.build().context("cannot set up the client for Nomad")?;
    Ok((Current { client, fingerprint, checked: Instant::now() }, base))
}
