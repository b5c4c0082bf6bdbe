//! The way to the cluster's API, whose name often resolves nowhere. TLS checks that name whatever the address.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, select_ok};
use reqwest::Url;

use super::{Proxies, Route, Stream, UNRESOLVED, bare, connect, first_of, resolve};
use crate::base::error::Result;

/// A resolver that cannot be reached takes longer to say so than a connection may take.
const SLOW_LOOKUP: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Default)]
pub struct KnownAddresses {
    pub floating: Option<IpAddr>,
    pub fixed: Vec<IpAddr>,
}

/// Asked only once the name has failed. It answers `None` while the address is yet to be allocated.
pub type Locator = Arc<dyn Fn() -> BoxFuture<'static, Option<KnownAddresses>> + Send + Sync>;

pub struct ApiWay {
    route: Route,
    locator: Option<Locator>,
    known: OnceLock<KnownAddresses>,
    /// The last connection was made without the name.
    by_address: AtomicBool,
    announced: AtomicBool,
}

impl ApiWay {
    pub fn new(route: Route, locator: Option<Locator>) -> Self {
        let (known, by_address, announced) = Default::default();
        Self { route, locator, known, by_address, announced }
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    /// The proxy that takes the place of [`Self::connect`]. `own` is the kubeconfig's. A jump host comes before both.
    pub fn proxy(&self, server: &Url, own: Option<String>) -> Result<Option<String>> {
        match own {
            _ if self.route.has_jump_host() => Ok(None),
            Some(own) => Ok(Some(own)),
            None => Ok(Proxies::for_kubernetes().choose(server)?.map(String::from)),
        }
    }

    /// What the user has put in the place of the API's name.
    pub fn address(&self) -> Option<IpAddr> {
        self.route.api_address
    }

    pub async fn connect(&self, host: &str, port: u16) -> io::Result<Stream> {
        let name = bare(host);
        if let Ok(address) = name.parse() {
            return self.dial(address, port).await;
        }
        // After any failure the name has its turn again, since its record may have been made by now.
        let was_by_address = self.by_address.swap(false, Ordering::Relaxed);
        let by_address = self.connect_by_address(name, port);
        if was_by_address {
            return by_address.await;
        }
        let by_name = match &self.route.tunnel {
            Some(tunnel) => tunnel.dial(name, port).await,
            None => {
                let mut lookup = pin!(resolve(name, port));
                match tokio::time::timeout(SLOW_LOOKUP, &mut lookup).await {
                    Ok(Ok(addresses)) => connect(addresses).await,
                    Ok(Err(error)) => Err(error),
                    Err(_) => {
                        let by_name = async { connect(lookup.await?).await };
                        return select_ok([by_name.boxed(), by_address.boxed()]).await.map(|(stream, _)| stream);
                    }
                }
            }
        };
        match by_name {
            Err(error) if error.kind() == UNRESOLVED => by_address.await,
            outcome => outcome,
        }
    }

    async fn connect_by_address(&self, name: &str, port: u16) -> io::Result<Stream> {
        let KnownAddresses { floating, fixed } = self.locate().await.cloned().unwrap_or_default();
        // With a floating IP this machine is outside, where a VIP may be some other host's. A jump host may be inside.
        let fixed = fixed.into_iter().filter(|_| floating.is_none() || self.route.has_jump_host());
        let addresses: Vec<IpAddr> = floating.into_iter().chain(fixed).collect();
        if !addresses.is_empty() && !self.announced.swap(true, Ordering::Relaxed) {
            let listed = addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" or ");
            let message = format!("{name} does not resolve, so upi connects to {listed}");
            self.route.events.note(format!("{message}; the certificate is still checked by name"));
        }
        let stream = first_of(addresses.into_iter().map(|address| self.dial(address, port))).await?;
        self.by_address.store(true, Ordering::Relaxed);
        Ok(stream)
    }

    async fn locate(&self) -> Option<&KnownAddresses> {
        if self.known.get().is_none() {
            _ = self.known.set(self.locator.as_ref()?().await?);
        }
        self.known.get()
    }

    async fn dial(&self, address: IpAddr, port: u16) -> io::Result<Stream> {
        match &self.route.tunnel {
            Some(tunnel) => tunnel.dial(&address.to_string(), port).await,
            None => connect(vec![SocketAddr::new(address, port)]).await,
        }
    }
}
