//! A TCP relay in front of Nomad, whose connections a test can break.

use std::io;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::broadcast,
};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Cut,
    Mute,
}

/// A fault strikes the connections that are open. New ones work.
pub struct Relay {
    pub url: String,
    faults: broadcast::Sender<Fault>,
}

impl Relay {
    pub async fn to(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            faults: broadcast::Sender::new(4),
        };
        let (server, faults) = (url.trim_start_matches("http://").to_owned(), relay.faults.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, TcpStream::connect(&server).await.unwrap(), faults.subscribe()));
            }
        });
        relay
    }

    pub fn cut(&self) {
        assert!(self.faults.send(Fault::Cut).is_ok());
    }

    /// As a firewall does that has forgotten a long connection.
    pub fn mute_streams(&self) {
        assert!(self.faults.send(Fault::Mute).is_ok());
    }
}

async fn carry(
    mut client: TcpStream,
    mut server: TcpStream,
    mut faults: broadcast::Receiver<Fault>,
) -> io::Result<()> {
    let (mut request, mut reply) = (Vec::new(), Vec::new());
    let (mut is_stream, mut is_muted) = (false, false);
    loop {
        tokio::select! {
            Ok(fault) = faults.recv() => match fault {
                Fault::Cut => return Ok(()),
                Fault::Mute => is_muted = is_stream,
            },
            read = client.read_buf(&mut request) => if read? == 0 { return Ok(()) },
            read = server.read_buf(&mut reply), if !is_muted => if read? == 0 { return Ok(()) },
        }
        is_stream |= request.starts_with(b"GET /v1/event/stream");
        server.write_all(&std::mem::take(&mut request)).await?;
        client.write_all(&std::mem::take(&mut reply)).await?;
    }
}
