//! `[nomad]`, which defaults from the variables that Nomad's own command reads.

use std::{num::NonZeroU32, path::PathBuf};

use serde::Deserialize;
use url::Url;

use super::{Environment, Error, table::Table};
use crate::model::SecretSource;

#[derive(Clone, Debug, PartialEq)]
pub struct Nomad {
    pub address: NomadAddress,
    /// Where a browser finds Nomad, for the status page's links.
    pub ui: Option<Url>,
    pub namespace: String,
    pub region: Option<String>,
    pub token: Option<SecretSource>,
    /// A PEM file, or a directory of them.
    pub ca_cert: Option<PathBuf>,
    /// The PEM files of a certificate and its key.
    pub client_identity: Option<(PathBuf, PathBuf)>,
    pub tls_server_name: Option<String>,
    pub skip_verify: bool,
    pub mhz_per_core: u32,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum NomadAddress {
    Http(Url),
    /// The Task API.
    Socket(PathBuf),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    address: Option<NomadAddress>,
    ui: Option<Url>,
    namespace: Option<String>,
    region: Option<String>,
    token: Option<SecretSource>,
    ca_cert: Option<PathBuf>,
    client_cert: Option<PathBuf>,
    client_key: Option<PathBuf>,
    tls_server_name: Option<String>,
    skip_verify: Option<bool>,
    mhz_per_core: Option<NonZeroU32>,
}

impl Nomad {
    pub(super) fn read(mut table: Option<Table>, environment: &Environment) -> Result<Self, Error> {
        let keys: Keys = table.as_mut().map(Table::fields).transpose()?.unwrap_or_default();
        table.as_ref().map(Table::finish).transpose()?;
        let error = |key: &str, variable: &str, problem: &str| match &table {
            Some(table) if table.origins().contains_key(key) => table.error(key, problem),
            _ => Error::new(variable, problem),
        };
        let text =
            |key: Option<String>, variable| key.or_else(|| Some(environment.setting(variable)?.into()));
        let path = |key: Option<PathBuf>, variable| match (key, &table) {
            (Some(path), Some(table)) => Some(table.source.directory().join(path)),
            _ => environment.setting(variable).map(PathBuf::from),
        };

        let address = match keys.address {
            Some(address) => address,
            None => {
                let set =
                    ["NOMAD_ADDR", "NOMAD_UNIX_ADDR"].map(|name| Some((name, environment.setting(name)?)));
                let (name, address) =
                    set.into_iter().flatten().next().unwrap_or(("", "http://127.0.0.1:4646"));
                NomadAddress::try_from(address.to_owned()).map_err(|problem| Error::new(name, problem))?
            }
        };
        let namespace = text(keys.namespace, "NOMAD_NAMESPACE").unwrap_or_else(|| "default".into());
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
        if table.is_some() && (namespace.is_empty() || !namespace.bytes().all(is_plain)) {
            return Err(error(
                "namespace",
                "NOMAD_NAMESPACE",
                "name one namespace, in letters, digits and dashes",
            ));
        }
        if matches!(keys.token, Some(SecretSource::NomadVariable { .. })) {
            return Err(error("token", "", "Nomad's own token cannot come from a Nomad variable"));
        }
        let client_identity =
            match (path(keys.client_cert, "NOMAD_CLIENT_CERT"), path(keys.client_key, "NOMAD_CLIENT_KEY")) {
                (Some(_), None) => {
                    return Err(error("client_cert", "NOMAD_CLIENT_CERT", "the certificate has no key"));
                }
                (None, Some(_)) => {
                    return Err(error("client_key", "NOMAD_CLIENT_KEY", "the key has no certificate"));
                }
                (certificate, key) => certificate.zip(key),
            };
        let is_true = |value: &str| ["1", "t", "true"].contains(&value.to_lowercase().as_str());

        let ui = match (keys.ui, &address) {
            (Some(ui), _) if !["http", "https"].contains(&ui.scheme()) => {
                return Err(error("ui", "", "write the address as a browser shows it, with http or https"));
            }
            (None, NomadAddress::Http(address)) => Some(address.clone()),
            (ui, _) => ui,
        };

        Ok(Self {
            address,
            ui,
            namespace,
            region: text(keys.region, "NOMAD_REGION"),
            token: keys.token.or_else(|| {
                environment.setting("NOMAD_TOKEN").map(|_| SecretSource::Env("NOMAD_TOKEN".into()))
            }),
            ca_cert: path(keys.ca_cert, "NOMAD_CACERT").or_else(|| path(None, "NOMAD_CAPATH")),
            client_identity,
            tls_server_name: text(keys.tls_server_name, "NOMAD_TLS_SERVER_NAME"),
            skip_verify: keys
                .skip_verify
                .unwrap_or(environment.setting("NOMAD_SKIP_VERIFY").is_some_and(is_true)),
            mhz_per_core: keys.mhz_per_core.map_or(2000, NonZeroU32::get),
        })
    }
}

impl TryFrom<String> for NomadAddress {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if let Some(path) = text.trim().strip_prefix("unix://") {
            return Ok(Self::Socket(path.into()));
        }
        match Url::parse(text.trim()) {
            Ok(url) if url.password().is_some() => Err("the address holds a password, which logs would show"),
            Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(Self::Http(url)),
            _ => Err("Nomad's address begins with http://, https:// or unix://"),
        }
    }
}
