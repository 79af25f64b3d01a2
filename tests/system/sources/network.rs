//! Reaching an Enterprise Server that has a private CA, through a proxy.

use std::{
    net::SocketAddr,
    process::Command,
    sync::{Arc, Mutex},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use super::{REPOSITORY, Source, Stage, job};
use crate::support::Setup;

/// The simulated GitHub behind TLS, and a proxy that leads there and nowhere else.
struct Network {
    stage: Stage,
    authority: String,
    server: SocketAddr,
    proxy: SocketAddr,
    /// The head of each request to the proxy.
    tunnels: Arc<Mutex<Vec<String>>>,
}

impl Network {
    async fn new() -> Self {
        let (stage, (authority, acceptor)) = (Stage::new(Source::Poll).await, certificates());
        stage.github.url(REPOSITORY);
        let github: SocketAddr = stage.github.origin().trim_start_matches("http://").parse().unwrap();
        let server = listen(move |client| {
            let handshake = acceptor.accept(client);
            async move { copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(github).await?).await }
        });
        let (server, tunnels) = (server.await, Arc::<Mutex<Vec<String>>>::default());
        let heads = tunnels.clone();
        let proxy = listen(move |client| {
            let (mut client, mut head, heads) = (BufReader::new(client), String::new(), heads.clone());
            async move {
                while client.read_line(&mut head).await? > "\r\n".len() {}
                heads.lock().unwrap().push(head);
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
            }
        });
        Self { stage, authority, server, proxy: proxy.await, tunnels }
    }

    fn setup(&mut self, keys: &str) -> Setup {
        self.stage.keys = keys.into();
        let url = format!("https://{}/{REPOSITORY}", self.server);
        self.stage.setup().file("ca.pem", &self.authority).env("GHA_DISPATCHER__GITHUB__URL", url)
    }

    /// Runs one more job, and returns what the proxy was asked meanwhile.
    async fn run_a_job(&self, setup: Setup) -> Vec<String> {
        let (dispatcher, before) = (setup.start(), self.stage.github.counts().succeeded);
        self.stage.github.queue(REPOSITORY, job("build"));
        self.stage.ends_clean(before + 1).await;
        assert!(!dispatcher.log().contains("hunter2"));
        drop(dispatcher);
        std::mem::take(&mut self.tunnels.lock().unwrap())
    }
}

/// A new authority, and a server with a certificate of its for 127.0.0.1.
fn certificates() -> (String, TlsAcceptor) {
    let directory = tempfile::tempdir().unwrap();
    for arguments in ["tls ca create", "tls cert create -server"] {
        let made = Command::new("nomad").args(arguments.split(' ')).current_dir(&directory).output().unwrap();
        assert!(made.status.success());
    }
    let file = |name| directory.path().join(name);
    let chain = vec![CertificateDer::from_pem_file(file("global-server-nomad.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(file("global-server-nomad-key.pem")).unwrap();
    let server =
        ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    let server = server.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap();
    (std::fs::read_to_string(file("nomad-agent-ca.pem")).unwrap(), Arc::new(server).into())
}

async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output = std::io::Result<(u64, u64)>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client));
        }
    });
    address
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_private_authority_is_trusted_only_when_named() {
    let mut network = Network::new().await;
    let dispatcher = network.setup("").start();
    dispatcher.logs(&["cannot read from GitHub", "certificate"]).await;
    assert_eq!(network.stage.github.traffic().total, 0);
    drop(dispatcher);
    let setup = network.setup("ca_cert = 'ca.pem'");
    assert_eq!(network.run_a_job(setup).await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_proxy_comes_from_the_config_or_the_environment() {
    let mut network = Network::new().await;
    let (proxy, connect) = (network.proxy, format!("CONNECT {} ", network.server));
    let by_secret = "ca_cert = 'ca.pem'\nproxy.env = 'PROXY'";

    let setup = network.setup(by_secret).env("PROXY", format!("http://me:hunter2@{proxy}"));
    let tunnels = network.run_a_job(setup).await;
    assert!(tunnels[0].starts_with(&connect) && tunnels[0].contains(&BASE64_STANDARD.encode("me:hunter2")));

    let setup = network.setup("ca_cert = 'ca.pem'").env("HTTPS_PROXY", format!("http://{proxy}"));
    assert!(network.run_a_job(setup).await[0].starts_with(&connect));

    let setup =
        network.setup(&format!("ca_cert = 'ca.pem'\nproxy = 'http://{proxy}'")).env("NO_PROXY", "127.0.0.1");
    assert_eq!(network.run_a_job(setup).await, [""; 0]);
}
