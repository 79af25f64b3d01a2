//! How requests reach GitHub.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use axum::{Router, body::Body};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Full};
use octocrab::{AuthState, Octocrab, OctocrabBuilder};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::timeout;
use tower::{ServiceExt, service_fn};

use super::request::MAX_REPLY_BYTES;
use crate::{
    config::{self, Proxy, Site},
    pem,
    secrets::Secrets,
};

/// GitHub itself gives up on a request after 10 s.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum Transport {
    Network(reqwest::Client),
    /// A server inside this process. It needs no socket, and so runs on a paused clock.
    Memory(Router),
}

impl Transport {
    pub async fn network(settings: &config::GitHub, secrets: &Secrets) -> Result<Self> {
        // The caller follows redirects: reqwest cannot send octocrab's bodies twice.
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if let Some(proxy) = &settings.proxy {
            let address = match proxy {
                Proxy::Open(address) => address.clone(),
                Proxy::Secret(source) => {
                    let text = secrets.credential(source).await.context("cannot read the proxy's address")?;
                    Proxy::address(text.expose_secret()).map_err(|fix| anyhow!("in {source}, {fix}"))?
                }
            };
            http = http.proxy(reqwest::Proxy::all(address)?.no_proxy(reqwest::NoProxy::from_env()));
        }
        if let Some(path) = &settings.ca_cert {
            http = http.tls_certs_merge(pem::certificates(path)?);
        } else if settings.site.api.starts_with("http:") {
            http = http.tls_certs_only([]);
        }
        let http = http.timeout(REQUEST_TIMEOUT).connect_timeout(CONNECT_TIMEOUT).build();
        Ok(Self::Network(http.context("cannot set up TLS for GitHub; are CA certificates installed?")?))
    }

    /// A client that sends `token` with each request.
    pub(super) fn client(&self, site: &Site, token: SecretString) -> Result<Octocrab> {
        match self {
            Self::Network(http) => {
                let builder = Octocrab::builder().base_uri(&site.api)?.personal_token(token);
                Ok(builder.build_with_reqwest(http.clone())?)
            }
            Self::Memory(router) => {
                let bearer = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))?;
                let router = router.clone();
                let service = service_fn(move |mut request: Request<_>| {
                    request.headers_mut().insert(header::AUTHORIZATION, bearer.clone());
                    in_memory(router.clone(), request.map(Body::new), REQUEST_TIMEOUT)
                });
                Ok(OctocrabBuilder::new_empty().with_service(service).with_auth(AuthState::None).build()?)
            }
        }
    }

    /// Sends `request` as it is, for a service that octocrab does not know.
    pub(super) async fn exchange(
        &self,
        request: Request<Bytes>,
        patience: Duration,
    ) -> Result<Response<Bytes>> {
        let response = match self {
            Self::Network(http) => {
                let mut request = reqwest::Request::try_from(request)?;
                *request.timeout_mut() = Some(patience);
                Response::from(http.execute(request).await?).map(Body::new)
            }
            Self::Memory(router) => {
                in_memory(router.clone(), request.map(Body::from), patience).await?.map(Body::new)
            }
        };
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, axum::body::to_bytes(body, MAX_REPLY_BYTES).await?))
    }
}

/// One exchange with a server inside this process.
async fn in_memory(
    router: Router,
    request: Request<Body>,
    patience: Duration,
) -> Result<Response<Full<Bytes>>> {
    let exchange = async {
        let (head, body) = router.oneshot(request).await?.into_parts();
        Ok(Response::from_parts(head, Full::new(body.collect().await?.to_bytes())))
    };
    timeout(patience, exchange).await?
}
