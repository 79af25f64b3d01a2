//! Serves HTTP within limits, so that no client can use up the daemon's memory or descriptors.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use anyhow::{Context as _, Result};
use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, task::JoinSet, time::timeout};
use tracing::info;

/// For each listener. Further connections wait in the kernel's queue.
pub const MAX_CONNECTIONS: usize = 64;
/// A connection carries one request, and is closed after this long however far it has come.
pub const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 16 << 10;

/// `key` is where the config gives `address`.
pub async fn bind(key: &str, address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}, which is `{key}`"))?;
    info!(key, address = %listener.local_addr()?, "listening");
    Ok(listener)
}

pub async fn serve(mut listener: impl Listener, router: Router) -> Infallible {
    let mut connections = JoinSet::new();
    let mut http = http1::Builder::new();
    http.keep_alive(false).max_buf_size(MAX_HEAD_BYTES);
    loop {
        tokio::select! {
            (stream, _) = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                let service = TowerToHyperService::new(router.clone());
                connections.spawn(timeout(CONNECTION_LIFETIME, http.serve_connection(TokioIo::new(stream), service)));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}
