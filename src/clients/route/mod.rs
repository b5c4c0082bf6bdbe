//! How a connection gets to its peer: directly, by a proxy, through the jump host, or at another address.

mod api;
mod proxy;
mod relay;
mod ssh;
mod tunnel;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

pub use api::{ApiWay, KnownAddresses, Locator};
use futures::future::select_ok;
pub use proxy::Proxies;
use relay::Relay;
use reqwest::Url;
pub use ssh::Shell;
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;
use tunnel::Tunnel;

use crate::base::error::Result;
use crate::base::events::Events;
use crate::config::inventory::JumpHost;

/// What each of a peer's addresses has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);

pub type Stream = Either<TcpStream, UnixStream>;

#[derive(Clone)]
pub struct Route {
    tunnel: Option<Arc<Tunnel>>,
    relay: Option<Arc<Relay>>,
    api_address: Option<IpAddr>,
    events: Events,
}

impl Route {
    /// Starts nothing.
    pub fn new(jump_host: Option<JumpHost>, api_address: Option<IpAddr>, events: Events) -> Self {
        let tunnel = jump_host.map(|jump_host| Arc::new(Tunnel::new(jump_host, events.clone())));
        let relay = tunnel.clone().map(|tunnel| Arc::new(Relay::new(tunnel, events.clone())));
        Self { tunnel, relay, api_address, events }
    }

    pub fn has_jump_host(&self) -> bool {
        self.tunnel.is_some()
    }

    /// Logs in to the jump host, if there is one.
    pub async fn check(&self) -> Result<()> {
        match &self.tunnel {
            Some(tunnel) => tunnel.open().await.map(drop),
            None => Ok(()),
        }
    }

    /// For OpenStack and for downloads. What no proxy is set for and this machine cannot reach goes by the jump host.
    pub fn proxies(&self) -> Result<Proxies> {
        Ok(Proxies::for_openstack().or_else(self.relay.as_deref().map(Relay::url).transpose()?))
    }

    /// Names what is wrong with the way to `url`, which a request that failed on it could not.
    pub async fn check_way_to(&self, url: &Url) -> Result<()> {
        match (Proxies::for_openstack().choose(url)?, &self.relay) {
            (None, Some(relay)) => relay.check_way_to(url).await,
            _ => Ok(()),
        }
    }
}

/// The first to succeed, or the last to fail.
async fn first_of<F>(attempts: impl IntoIterator<Item = F>) -> io::Result<Stream>
where
    F: Future<Output = io::Result<Stream>>,
{
    let staggered = attempts.into_iter().zip(0..).map(|(attempt, place)| {
        Box::pin(async move {
            if place > 0 {
                tokio::time::sleep(HEAD_START * place).await;
            }
            attempt.await
        })
    });
    let staggered: Vec<_> = staggered.collect();
    if staggered.is_empty() {
        return Err(unresolved());
    }
    select_ok(staggered).await.map(|(stream, _)| stream)
}

async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    tokio::net::lookup_host((host, port)).await.map(Iterator::collect).map_err(|_| unresolved())
}

async fn connect(addresses: Vec<SocketAddr>) -> io::Result<Stream> {
    first_of(addresses.into_iter().map(|address| async move {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true).map(|()| Either::Left(stream))
    }))
    .await
}

/// The kind of an error that says that a name does not resolve.
pub const UNRESOLVED: io::ErrorKind = io::ErrorKind::NotFound;

fn unresolved() -> io::Error {
    io::Error::new(UNRESOLVED, "the name does not resolve")
}

/// A URL's host as a socket takes it.
pub fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}
