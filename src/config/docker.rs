//! `[docker]`, which defaults from the variables that Docker's own command reads.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use url::Url;

use super::{Environment, Error, table::Table};

#[derive(Clone, Debug, PartialEq)]
pub struct Docker {
    pub host: DockerHost,
    /// An existing network for runners to join, in place of the default bridge.
    pub network: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DockerHost {
    Socket(String),
    Tcp {
        /// Host and port.
        address: String,
        /// A directory with `ca.pem`, `cert.pem` and `key.pem`. Without it there is no TLS.
        cert_path: Option<PathBuf>,
    },
}

#[derive(Deserialize)]
struct Keys {
    host: Option<String>,
    cert_path: Option<PathBuf>,
    network: Option<String>,
}

impl Docker {
    pub(super) fn read(mut table: Table, environment: &Environment) -> Result<Self, Error> {
        let Keys { host, cert_path, network } = table.fields()?;
        table.finish()?;
        let error = |problem: &str| match host {
            Some(_) => table.error("host", problem),
            None => Error::new("DOCKER_HOST", problem),
        };
        let text = host.as_deref().or(environment.setting("DOCKER_HOST"));
        let text = text.unwrap_or("unix:///var/run/docker.sock").trim();
        if let Some(path) = text.strip_prefix("unix://") {
            return match cert_path {
                Some(_) => Err(table.error("cert_path", "a Unix socket has no TLS")),
                None => Ok(Self { host: DockerHost::Socket(path.into()), network }),
            };
        }

        let cert_path = match (cert_path, environment.setting("DOCKER_TLS_VERIFY")) {
            (Some(path), _) => Some(table.source.directory().join(path)),
            (None, None) => None,
            (None, Some(_)) => Some(default_cert_path(environment)),
        };
        let url = Url::parse(text).ok().filter(|url| url.scheme() == "tcp");
        let (name, port) = url
            .as_ref()
            .filter(|url| url.username().is_empty() && url.password().is_none() && url.path().len() <= 1)
            .and_then(|url| Some((url.host_str()?, url.port())))
            .ok_or_else(|| error("Docker's address is unix://PATH or tcp://HOST:PORT"))?;
        let port = port.unwrap_or(if cert_path.is_some() { 2376 } else { 2375 });
        Ok(Self { host: DockerHost::Tcp { address: format!("{name}:{port}"), cert_path }, network })
    }

    /// The file with the key of our client certificate.
    pub fn client_key(&self) -> Option<PathBuf> {
        match &self.host {
            DockerHost::Tcp { cert_path: Some(directory), .. } => Some(directory.join("key.pem")),
            _ => None,
        }
    }
}

fn default_cert_path(environment: &Environment) -> PathBuf {
    let in_home = || Path::new(environment.setting("HOME").unwrap_or("/")).join(".docker");
    environment.setting("DOCKER_CERT_PATH").map_or_else(in_home, PathBuf::from)
}
