//! Octavia's load balancers: the two of `os_load_balancer: Octavia`, and those that the cluster makes for its Services.

pub mod members;
mod parts;
mod plan;
mod requests;
mod service;

use std::net::IpAddr;

pub use plan::{Spec, create, plan};
pub use requests::{collection, delete, list, list_with_parts};
use serde::Deserialize;
use serde_json::Value;

use self::members::Member;
use self::service::{SERVICES, Service};
use super::neutron::Common;
use super::owner::{Owner, read_mark};
use super::{World, floating_ip};
use crate::config::inventory::Provider;
use crate::openstack::kind::{Key, Kind};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct LoadBalancer {
    #[serde(flatten)]
    pub common: Common,
    pub provisioning_status: String,
    pub vip_port_id: String,
    pub vip_network_id: String,
    pub vip_address: Option<IpAddr>,
    pub provider: String,
    admin_state_up: Option<bool>,
    /// These two are read only for `upi`'s own balancers.
    #[serde(skip)]
    own_listeners: Vec<Value>,
    #[serde(skip)]
    own_pools: Vec<Pool>,
}

#[derive(Debug, Clone)]
struct Pool {
    fields: Value,
    monitor: Option<Value>,
    members: Vec<Member>,
}

fn text<'a>(part: &'a Value, field: &str) -> &'a str {
    part[field].as_str().unwrap_or_default()
}

/// `purpose` is that of the floating IP in front of it.
pub fn name(owner: &Owner, purpose: &str) -> String {
    owner.named(&format!("{purpose}-lb")).unwrap_or_default()
}

/// The port that Octavia makes for that balancer's address.
pub fn port_key(owner: &Owner, purpose: &str) -> Key {
    Kind::Port.key(name(owner, purpose))
}

/// There is never a second, since both would have one address.
pub fn find<'a>(world: &'a World, purpose: &str) -> Option<&'a LoadBalancer> {
    world.balancers.iter().find(|balancer| balancer.purpose(&world.owner) == Some(purpose))
}

impl LoadBalancer {
    /// What `upi` made it for, if it did so for this cluster. Either its mark or its name will do.
    pub fn purpose(&self, owner: &Owner) -> Option<&'static str> {
        let purposes =
            || [floating_ip::API, floating_ip::INGRESS].into_iter().filter(|_| owner.owns(&self.common, false));
        let label = read_mark(&self.common.description).and_then(|(_, label)| label);
        purposes().find(|it| label == Some(it)).or_else(|| purposes().find(|it| self.common.name == name(owner, it)))
    }

    /// Any provider but OVN's is taken for a proxy that can do what amphora does.
    pub fn family(&self) -> Provider {
        if self.provider == Provider::Ovn.to_string() { Provider::Ovn } else { Provider::Amphora }
    }

    /// Octavia then takes no change but its deletion.
    fn is_lost(&self) -> bool {
        matches!(self.provisioning_status.as_str(), "ERROR" | "PENDING_DELETE" | "DELETED")
    }

    fn listener(&self, service: &Service) -> Option<&Value> {
        let is_there =
            |it: &&Value| it["protocol_port"] == service.port && !["UDP", "SCTP"].contains(&text(it, "protocol"));
        self.own_listeners.iter().find(is_there)
    }

    /// The one of its name, and of several the one in use. Without any, a renamed one that the listener leads to.
    fn pool(&self, service: &Service, owner: &Owner) -> Option<&Pool> {
        let is_used = |pool: &Pool| self.listener(service).is_some_and(|it| it["default_pool_id"] == pool.fields["id"]);
        let is_called = |pool: &Pool, service: &Service| pool.fields["name"] == service.name(owner);
        let is_renamed = |pool: &&Pool| {
            owner.marked(text(&pool.fields, "description")) && !SERVICES.iter().any(|other| is_called(pool, other))
        };
        let named = self.own_pools.iter().filter(|pool| is_called(pool, service));
        let oldest =
            named.min_by_key(|pool| (!is_used(pool), text(&pool.fields, "created_at"), text(&pool.fields, "id")));
        oldest.or_else(|| self.own_pools.iter().filter(is_renamed).find(|pool| is_used(pool)))
    }
}
