//! What the daemon serves. Health reads a published [`Status`], and reports are asked of the loop.

pub mod control;
pub mod drain;
mod guard;
mod health;
mod page;
pub mod report;

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4},
};

use anyhow::Result;
use tokio::{sync::watch, task::JoinSet};
use tracing::warn;

use crate::{
    config::Config,
    daemon::{Controls, Status},
    server::{bind, serve},
};

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9470));

type Published = watch::Receiver<Status>;

/// The daemon's listeners. Dropping this closes them.
pub struct Web {
    /// Where the status page is.
    pub address: Option<SocketAddr>,
    _servers: JoinSet<std::convert::Infallible>,
    _socket: Option<control::SocketFile>,
}

impl Web {
    pub async fn start(config: &Config, controls: &Controls) -> Result<Self> {
        // What is safe to show a whole network, and what names repositories, jobs and runners.
        let public =
            health::routes().with_state(controls.status.subscribe()).merge(report::metrics(controls.clone()));
        let private = public.clone().merge(report::status(controls.clone())).merge(page::routes());

        let mut servers = JoinSet::new();
        if let Some(address) = config.health_listen {
            servers.spawn(serve(bind("health_listen", address).await?, public));
        }
        let mut address = None;
        match bind("listen", config.listen.unwrap_or(DEFAULT_LISTEN)).await {
            Ok(listener) => {
                let routes = guard::protect(private.clone(), *address.insert(listener.local_addr()?));
                servers.spawn(serve(listener, routes));
            }
            Err(error) if config.listen.is_none() && is_taken(&error) => {
                warn!(address = %DEFAULT_LISTEN, "the default port is taken, so this daemon runs without it; set `listen`");
            }
            Err(error) => return Err(error),
        }
        let socket = match control::bind(config) {
            Ok((listener, file)) => {
                let commands = drain::routes(controls.clone()).merge(report::why(controls.clone()));
                servers.spawn(serve(listener, private.merge(commands)));
                Some(file)
            }
            Err(error) => {
                warn!(cause = format!("{error:#}"), "no control socket, so no command can reach this daemon");
                None
            }
        };
        Ok(Self { address, _servers: servers, _socket: socket })
    }
}

fn is_taken(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::AddrInUse)
}
