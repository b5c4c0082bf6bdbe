//! What a rule lets through, apart from how a cloud spells it.

use std::fmt;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::openstack::neutron::{self};

const ANY: &str = "any protocol";
const ALL_PORTS: (u16, u16) = (1, u16::MAX);
/// Neutron takes these by name or number and treats the two as the same rule.
const PROTOCOLS: [(&str, &str); 23] = [
    ("icmp", "1"),
    ("igmp", "2"),
    ("ipip", "4"),
    ("tcp", "6"),
    ("egp", "8"),
    ("udp", "17"),
    ("dccp", "33"),
    ("ipv6-encap", "41"),
    ("ipv6-route", "43"),
    ("ipv6-frag", "44"),
    ("rsvp", "46"),
    ("gre", "47"),
    ("esp", "50"),
    ("ah", "51"),
    ("ipv6-icmp", "58"),
    ("icmpv6", "58"),
    ("ipv6-nonxt", "59"),
    ("ipv6-opts", "60"),
    ("ospf", "89"),
    ("vrrp", "112"),
    ("pgm", "113"),
    ("sctp", "132"),
    ("udplite", "136"),
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spec {
    pub egress: bool,
    pub ipv6: bool,
    pub protocol: String,
    pub ports: Option<(u16, u16)>,
    /// The other end. `None` means anyone.
    pub remote: Option<IpNet>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Rule {
    pub id: String,
    pub description: String,
    direction: String,
    ethertype: String,
    protocol: Value,
    port_range_min: Value,
    port_range_max: Value,
    remote_ip_prefix: String,
    remote_group_id: String,
    remote_address_group_id: String,
}

fn protocol_number(protocol: &str) -> &str {
    PROTOCOLS.iter().find(|(name, _)| *name == protocol).map_or(protocol, |(_, number)| number)
}

/// Neutron refuses an IPv4 rule for these.
pub fn is_ipv6_only(protocol: &str) -> bool {
    PROTOCOLS.iter().any(|(name, number)| name.contains("v6") && *number == protocol_number(protocol))
}

impl Spec {
    /// What Neutron usually gives each new group.
    pub fn all_egress(ipv6: bool) -> Self {
        Self { egress: true, ipv6, protocol: ANY.to_owned(), ports: None, remote: None }
    }

    /// The one spelling of all that mean this rule.
    pub fn normal(&self) -> Spec {
        let protocol = match protocol_number(&self.protocol) {
            "1" if self.ipv6 => "58",
            number => number,
        };
        Spec {
            protocol: protocol.to_owned(),
            ports: self.ports.filter(|&(low, high)| low > ALL_PORTS.0 || high < ALL_PORTS.1),
            remote: self.remote.filter(|remote| remote.prefix_len() > 0).map(|remote| remote.trunc()),
            ..*self
        }
    }

    /// Whether it lets through all that `other` does.
    pub fn covers(&self, other: &Spec) -> bool {
        let (own, other) = (self.normal(), other.normal());
        let ((low, high), (first, last)) = (own.ports.unwrap_or(ALL_PORTS), other.ports.unwrap_or(ALL_PORTS));
        (own.egress, own.ipv6) == (other.egress, other.ipv6)
            && (own.protocol == ANY || own.protocol == other.protocol)
            && low <= first
            && last <= high
            && own.remote.is_none_or(|own| other.remote.is_some_and(|other| own.contains(&other)))
    }

    /// The part of it that reaches `service`'s protocol and ports.
    pub fn within(&self, service: &Spec) -> Option<Spec> {
        let (own, service) = (self.normal(), service.normal());
        let ((low, high), (first, last)) = (own.ports.unwrap_or(ALL_PORTS), service.ports.unwrap_or(ALL_PORTS));
        let (low, high) = (low.max(first), high.min(last));
        let meets = (own.egress, own.ipv6) == (service.egress, service.ipv6)
            && (own.protocol == ANY || own.protocol == service.protocol);
        (meets && low <= high).then_some(Spec { protocol: service.protocol, ports: Some((low, high)), ..own })
    }

    pub(super) fn body(&self, group_id: &str, mark: &str) -> Value {
        let mut body = json!({
            "security_group_id": group_id,
            "description": mark,
            "direction": if self.egress { "egress" } else { "ingress" },
            "ethertype": if self.ipv6 { "IPv6" } else { "IPv4" },
        });
        if self.protocol != ANY {
            body["protocol"] = json!(self.protocol);
        }
        if let Some((low, high)) = self.ports {
            (body["port_range_min"], body["port_range_max"]) = (json!(low), json!(high));
        }
        if let Some(remote) = self.remote {
            body["remote_ip_prefix"] = json!(remote);
        }
        body
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>, group: Option<&str>) -> fmt::Result {
        write!(f, "{}{}", if self.egress { "egress of " } else { "" }, self.protocol)?;
        match self.ports {
            Some((low, high)) if low == high => write!(f, " {low}")?,
            Some((low, high)) => write!(f, " {low}-{high}")?,
            None => {}
        }
        f.write_str(if self.egress { " to " } else { " from " })?;
        match (group, self.remote) {
            (Some(group), _) => write!(f, "group {group}"),
            (None, Some(remote)) => write!(f, "{remote}"),
            (None, None) => f.write_str(if self.ipv6 { "::/0" } else { "0.0.0.0/0" }),
        }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f, None)
    }
}

impl Rule {
    /// The security group or address group at its other end.
    pub fn remote_group(&self) -> Option<&str> {
        [&self.remote_group_id, &self.remote_address_group_id].into_iter().map(String::as_str).find(|id| !id.is_empty())
    }

    /// The most that it may let through: a group's members could be anywhere.
    pub fn reach(&self) -> Spec {
        let protocol = self.protocol.as_str().map_or_else(|| self.protocol.to_string(), str::to_lowercase);
        let is_any = ["null", "", "any", "ip", "0"].contains(&protocol.as_str());
        let low = neutron::number::<u16>(&self.port_range_min);
        Spec {
            egress: self.direction == "egress",
            ipv6: self.ethertype.eq_ignore_ascii_case("IPv6"),
            protocol: if is_any { ANY.to_owned() } else { protocol },
            ports: low.map(|low| (low, neutron::number(&self.port_range_max).unwrap_or(low))),
            remote: neutron::range(&self.remote_ip_prefix),
        }
    }

    /// In its normal spelling. `None` for a rule of a shape that `upi` never makes.
    pub fn spec(&self) -> Option<Spec> {
        self.remote_group().is_none().then(|| self.reach().normal())
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reach().describe(f, self.remote_group())
    }
}
