//! Lets the HTTP client use the jump host. It takes no stream but a proxy's, so this is a SOCKS 5 one on loopback.
//! A password that never leaves the process keeps the machine's other users out.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use reqwest::Url;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::tunnel::Tunnel;
use super::{Stream, bare, connect, resolve};
use crate::base::error::{Error, Result};
use crate::base::events::Events;
use crate::base::random::random_hex;

/// Half of what the HTTP client gives a connection.
const DIRECT_PATIENCE: Duration = Duration::from_secs(4);
const VERSION: u8 = 5;
const BY_PASSWORD: u8 = 2;
const SUCCEEDED: u8 = 0;
const HOST_UNREACHABLE: u8 = 4;

pub struct Relay {
    ways: Arc<Ways>,
    url: OnceLock<Result<Url>>,
}

struct Ways {
    tunnel: Arc<Tunnel>,
    events: Events,
    /// For each host and port that has answered, whether it took the jump host.
    chosen: Mutex<BTreeMap<(String, u16), bool>>,
}

impl Relay {
    pub fn new(tunnel: Arc<Tunnel>, events: Events) -> Self {
        Self { ways: Arc::new(Ways { tunnel, events, chosen: Mutex::default() }), url: OnceLock::new() }
    }

    pub fn url(&self) -> Result<Url> {
        self.url.get_or_init(|| self.listen(random_hex(16)?).map_err(|it| Error::failed(it.to_string()))).clone()
    }

    pub async fn check_way_to(&self, url: &Url) -> Result<()> {
        let (host, port) = (bare(url.host_str().unwrap_or_default()), url.port_or_known_default().unwrap_or_default());
        self.ways.connect(host, port).await.map(drop).map_err(|error| {
            let error = error.downcast::<Error>().unwrap_or_else(|error| Error::failed(error.to_string()));
            error.context(format!("{} does not answer from here", url.origin().ascii_serialization()))
        })
    }

    fn listen(&self, password: String) -> io::Result<Url> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let url = Url::parse(&format!("socks5h://upi:{password}@{}", listener.local_addr()?)).map_err(io::Error::other);
        listener.set_nonblocking(true)?;
        let (listener, ways) = (TcpListener::from_std(listener)?, Arc::clone(&self.ways));
        tokio::spawn(async move {
            loop {
                let Ok((client, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let (ways, password) = (Arc::clone(&ways), password.clone());
                tokio::spawn(async move { ways.serve(client, &password).await });
            }
        });
        url
    }
}

impl Ways {
    async fn serve(&self, mut client: TcpStream, password: &str) -> io::Result<()> {
        client.set_nodelay(true)?;
        let (host, port) = tokio::time::timeout(DIRECT_PATIENCE, read_request(&mut client, password)).await??;
        let peer = self.connect(&host, port).await;
        let status = if peer.is_ok() { SUCCEEDED } else { HOST_UNREACHABLE };
        client.write_all(&[VERSION, status, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        tokio::io::copy_bidirectional(&mut client, &mut peer?).await.map(drop)
    }

    /// Directly if that works, since an image should not cross the jump host without need.
    async fn connect(&self, host: &str, port: u16) -> io::Result<Stream> {
        let chosen = || self.chosen.lock().unwrap_or_else(PoisonError::into_inner);
        let (key, direct) = ((host.to_owned(), port), async { connect(resolve(host, port).await?).await });
        let known = chosen().get(&key).copied();
        match known {
            Some(false) => return direct.await,
            Some(true) => return self.tunnel.dial(host, port).await,
            None => {}
        }
        if let Ok(Ok(stream)) = tokio::time::timeout(DIRECT_PATIENCE, direct).await {
            chosen().insert(key, false);
            return Ok(stream);
        }
        let stream = self.tunnel.dial(host, port).await?;
        let is_first = !chosen().iter().any(|((other, _), jumps)| other == host && *jumps);
        if chosen().insert(key, true).is_none() && is_first {
            self.events.note(format!("{host} is reached through the jump host {}", self.tunnel.name()));
        }
        Ok(stream)
    }
}

/// RFC 1928 and RFC 1929, as far as our own client needs them.
async fn read_request(client: &mut TcpStream, password: &str) -> io::Result<(String, u16)> {
    let (_version, _methods) = (client.read_u8().await?, counted(client).await?);
    client.write_all(&[VERSION, BY_PASSWORD]).await?;
    let (_version, _user, given) = (client.read_u8().await?, counted(client).await?, counted(client).await?);
    // Compared as digests, whose timing tells nothing.
    let digest = |bytes| ring::digest::digest(&ring::digest::SHA256, bytes);
    if digest(&given).as_ref() != digest(password.as_bytes()).as_ref() {
        return Err(ErrorKind::PermissionDenied.into());
    }
    client.write_all(&[1, SUCCEEDED]).await?;
    let [_version, _command, _, address_type] = client.read_u32().await?.to_be_bytes();
    let host = match address_type {
        1 => Ipv4Addr::from_bits(client.read_u32().await?).to_string(),
        4 => Ipv6Addr::from_bits(client.read_u128().await?).to_string(),
        _ => bare(&String::from_utf8_lossy(&counted(client).await?)).to_owned(),
    };
    Ok((host, client.read_u16().await?))
}

async fn counted(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}
