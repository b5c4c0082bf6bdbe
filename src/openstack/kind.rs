//! How the things of a cluster refer to each other before they have IDs.

use std::collections::HashMap;
use std::net::IpAddr;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    SecurityGroup,
    Rules,
    Record,
    Network,
    Subnet,
    SubnetPool,
    Router,
    RouterInterface,
    Port,
    Trunk,
    FloatingIp,
    DnsRecord,
    ServerGroup,
    Server,
    Flavor,
    Image,
    Ignition,
    Token,
    Volume,
    Snapshot,
    Share,
    ShareSnapshot,
    LoadBalancer,
    Container,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::SecurityGroup => "security-group",
            Kind::Rules => "rule",
            Kind::Record => "record",
            Kind::Network => "network",
            Kind::Subnet => "subnet",
            Kind::SubnetPool => "subnet-pool",
            Kind::Router => "router",
            Kind::RouterInterface => "router-interface",
            Kind::Port => "port",
            Kind::Trunk => "trunk",
            Kind::FloatingIp => "floating-ip",
            Kind::DnsRecord => "dns-record",
            Kind::ServerGroup => "server-group",
            Kind::Server => "server",
            Kind::Flavor => "flavor",
            Kind::Image => "image",
            Kind::Ignition => "ignition-config",
            Kind::Token => "token",
            Kind::Volume => "volume",
            Kind::Snapshot => "snapshot",
            Kind::Share => "share",
            Kind::ShareSnapshot => "share-snapshot",
            Kind::LoadBalancer => "load-balancer",
            Kind::Container => "container",
        }
    }

    /// The name as it reads in a sentence.
    pub fn noun(self) -> String {
        self.name().replace("-ip", "-IP").replace("dns", "DNS").replace('-', " ")
    }

    pub fn key(self, name: impl Into<String>) -> Key {
        Key { kind: self, name: name.into() }
    }
}

/// A thing by its name; in a teardown, where names may repeat, by its ID.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub kind: Kind,
    pub name: String,
}

/// What later work needs to know of something that exists.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Known {
    pub id: String,
    pub addresses: Vec<IpAddr>,
}

impl Known {
    pub fn id(id: impl Into<String>) -> Self {
        Self { id: id.into(), addresses: Vec::new() }
    }
}

pub type Knowledge = HashMap<Key, Known>;
