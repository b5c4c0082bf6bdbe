//! Ports: the VIPs', the nodes' and those on extra networks.

mod compare;
mod plan;
mod requests;
mod vips;

use std::net::IpAddr;

use ipnet::IpNet;
pub use plan::plan;
pub use requests::{Slots, TAGS_ON_CREATE, create, give_back};
use serde::Deserialize;
use serde_json::{Value, json};

use super::neutron::{self, Common, Resource};
use crate::base::step::Step;
use crate::openstack::kind::{Key, Kind, Known};

/// Few calls, yet each short enough for a proxy's time limit and for the first servers to start early.
const PORTS_PER_CALL: usize = 20;

#[derive(Debug, Clone)]
pub struct Spec {
    pub key: Key,
    pub step: Step,
    pub network: Key,
    /// Each subnet, and the address wanted in it. Empty leaves the choice to Neutron.
    pub addresses: Vec<(NodeSubnet, Option<IpAddr>)>,
    pub groups: Vec<Key>,
    /// The newer generations make the VIP ports before the groups, and add those later.
    pub groups_can_wait: bool,
    /// The ports of the VIPs that this one may also answer for.
    pub pairs: Vec<Key>,
    pub vnic_type: Option<String>,
    pub port_security: Option<bool>,
}

#[derive(Debug, Clone)]
pub struct NodeSubnet {
    pub key: Key,
    pub range: IpNet,
    /// Addresses come from the port's MAC, and Neutron refuses any other.
    pub automatic: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Port {
    #[serde(flatten)]
    pub common: Common,
    pub network_id: String,
    pub device_id: String,
    pub device_owner: String,
    pub fixed_ips: Vec<FixedIp>,
    pub security_groups: Vec<String>,
    /// Kept whole, so that an update gives others' pairs back as they were.
    allowed_address_pairs: Vec<Value>,
    pub port_security_enabled: Option<bool>,
    revision_number: Option<u64>,
    pub admin_state_up: Option<bool>,
    mac_address: Option<String>,
    #[serde(rename = "binding:vnic_type")]
    pub vnic_type: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct FixedIp {
    pub subnet_id: String,
    pub ip_address: IpAddr,
}

impl Resource for Port {
    const KIND: Kind = Kind::Port;
    const FIELDS: &'static [&'static str] = &[
        "network_id",
        "device_id",
        "device_owner",
        "fixed_ips",
        "security_groups",
        "allowed_address_pairs",
        "port_security_enabled",
        "revision_number",
        "admin_state_up",
        "mac_address",
        "binding:vnic_type",
    ];

    fn common(&self) -> &Common {
        &self.common
    }
}

impl Port {
    /// Their `device_owner`, by the kind of router.
    pub const ROUTER_INTERFACES: [&str; 3] =
        ["network:router_interface", "network:router_interface_distributed", "network:ha_router_replicated_interface"];

    pub fn is_router_interface(&self) -> bool {
        Self::ROUTER_INTERFACES.contains(&self.device_owner.as_str())
    }

    pub fn is_on(&self, subnet_id: &str) -> bool {
        self.fixed_ips.iter().any(|ip| ip.subnet_id == subnet_id)
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.fixed_ips.iter().map(|ip| ip.ip_address).collect()
    }

    fn addresses_in(&self, subnet: &NodeSubnet) -> Vec<IpAddr> {
        self.addresses().into_iter().filter(|address| subnet.range.contains(address)).collect()
    }

    /// With the addresses that the cluster uses. Neutron adds one on each SLAAC subnet of the network, asked or not.
    fn known(&self, spec: &Spec) -> Known {
        let used = |(subnet, wanted): &(NodeSubnet, Option<IpAddr>)| {
            let present = self.addresses_in(subnet);
            wanted.filter(|wanted| present.contains(wanted)).map_or(present, |wanted| vec![wanted])
        };
        Known { id: self.common.id.clone(), addresses: spec.addresses.iter().flat_map(used).collect() }
    }

    pub fn pairs(&self) -> impl Iterator<Item = IpNet> {
        self.allowed_address_pairs.iter().filter_map(|pair| neutron::range(pair["ip_address"].as_str()?))
    }

    /// A node answers for a VIP with its own MAC, so a pair with another lets nothing through.
    fn has_pair(&self, address: IpAddr) -> bool {
        self.allowed_address_pairs.iter().any(|pair| {
            let macs = pair["mac_address"].as_str().zip(self.mac_address.as_deref());
            pair["ip_address"].as_str().and_then(neutron::range) == Some(address.into())
                && macs.is_none_or(|(paired, own)| paired.eq_ignore_ascii_case(own))
        })
    }
}

impl Spec {
    pub fn is_vip(&self) -> bool {
        self.step == Step::Network
    }

    pub fn fixed(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter_map(|(_, address)| *address)
    }

    /// The one from which Neutron derives the address that is wanted on an automatic subnet.
    pub fn mac(&self) -> Option<String> {
        self.addresses.iter().filter(|(subnet, _)| subnet.automatic).find_map(|(_, address)| mac_behind((*address)?))
    }

    fn needs(&self) -> impl Iterator<Item = Key> {
        let subnets = self.addresses.iter().map(|(subnet, _)| &subnet.key);
        [&self.network].into_iter().chain(subnets).chain(&self.groups).chain(&self.pairs).cloned()
    }
}

/// Undoes EUI-64 (RFC 4291, appendix A).
fn mac_behind(address: IpAddr) -> Option<String> {
    let IpAddr::V6(address) = address else { return None };
    let [.., a, b, c, 0xff, 0xfe, d, e, f] = address.octets() else { return None };
    Some([a ^ 2, b, c, d, e, f].map(|byte| format!("{byte:02x}")).join(":"))
}

/// One entry of `fixed_ips`.
fn fixed_ip(subnet: &NodeSubnet, subnet_id: &str, address: Option<IpAddr>) -> Value {
    match address.filter(|_| !subnet.automatic) {
        Some(address) => json!({"subnet_id": subnet_id, "ip_address": address}),
        None => json!({ "subnet_id": subnet_id }),
    }
}
