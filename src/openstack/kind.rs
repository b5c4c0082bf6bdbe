//! How the things of a cluster refer to each other before they have IDs.

use std::collections::HashMap;
use std::net::IpAddr;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    SecurityGroup,
    #[strum(serialize = "rule")]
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
    #[strum(serialize = "ignition-config")]
    Ignition,
    Token,
    Credential,
    #[default]
    Volume,
    Snapshot,
    Share,
    ShareSnapshot,
    LoadBalancer,
    Listener,
    MemberPool,
    HealthMonitor,
    Members,
    Container,
}

impl Kind {
    pub fn name(self) -> &'static str {
        self.into()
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
