//! Security group rules, compared as a set and made in one call for each group.

use std::collections::BTreeSet;
use std::fmt;

use ipnet::IpNet;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::neutron::{self, or_default};
use super::security_group::SecurityGroup;
use super::{Context, Op, World};
use crate::cloud::{Request, Service};
use crate::engine::events::Verb;
use crate::engine::graph::{Key, Kind};
use crate::engine::plan::{Draft, Finding, Planner};
use crate::engine::step::Step;
use crate::error::Result;

/// Neutron takes these by name or number and treats the two as the same rule.
const PROTOCOLS: [(&str, &str); 11] = [
    ("icmp", "1"),
    ("igmp", "2"),
    ("tcp", "6"),
    ("udp", "17"),
    ("gre", "47"),
    ("esp", "50"),
    ("ah", "51"),
    ("ipv6-icmp", "58"),
    ("icmpv6", "58"),
    ("vrrp", "112"),
    ("sctp", "132"),
];

/// An ingress rule.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spec {
    pub ipv6: bool,
    pub protocol: String,
    pub ports: Option<(u16, u16)>,
    /// `None` means anyone.
    pub source: Option<IpNet>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Rule {
    id: String,
    #[serde(deserialize_with = "or_default")]
    description: String,
    direction: String,
    ethertype: String,
    protocol: Value,
    port_range_min: Option<u16>,
    port_range_max: Option<u16>,
    remote_ip_prefix: Option<String>,
    remote_group_id: Option<String>,
    remote_address_group_id: Option<String>,
}

impl Spec {
    /// The one spelling of all that mean this rule.
    pub fn normal(&self) -> Spec {
        let name = if self.ipv6 && self.protocol == "icmp" { "ipv6-icmp" } else { &self.protocol };
        let protocol = PROTOCOLS.iter().find(|(known, _)| *known == name).map_or(name, |(_, number)| number);
        Spec {
            ipv6: self.ipv6,
            protocol: protocol.to_owned(),
            ports: self.ports.filter(|ports| *ports != (1, u16::MAX)),
            source: self.source.filter(|source| source.prefix_len() > 0).map(|source| source.trunc()),
        }
    }

    fn body(&self, group_id: &str, mark: &str) -> Value {
        let mut body = json!({
            "security_group_id": group_id,
            "description": mark,
            "direction": "ingress",
            "ethertype": if self.ipv6 { "IPv6" } else { "IPv4" },
            "protocol": self.protocol,
        });
        if let Some((low, high)) = self.ports {
            (body["port_range_min"], body["port_range_max"]) = (json!(low), json!(high));
        }
        if let Some(source) = self.source {
            body["remote_ip_prefix"] = json!(source);
        }
        body
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.protocol)?;
        match self.ports {
            Some((low, high)) if low == high => write!(f, " {low}")?,
            Some((low, high)) => write!(f, " {low}-{high}")?,
            None => {}
        }
        match self.source {
            Some(source) => write!(f, " from {source}"),
            None => f.write_str(if self.ipv6 { " from ::/0" } else { " from 0.0.0.0/0" }),
        }
    }
}

impl Rule {
    /// `None` for a rule of a shape that `upi` never makes.
    fn spec(&self) -> Option<Spec> {
        if self.direction != "ingress" || self.remote_group_id.is_some() || self.remote_address_group_id.is_some() {
            return None;
        }
        let protocol = match &self.protocol {
            Value::String(name) => name.to_lowercase(),
            Value::Null => "any protocol".to_owned(),
            number => number.to_string(),
        };
        let source = match &self.remote_ip_prefix {
            Some(text) => Some(text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from)).ok()?),
            None => None,
        };
        let ports = self.port_range_min.map(|low| (low, self.port_range_max.unwrap_or(low)));
        Some(Spec { ipv6: self.ethertype == "IPv6", protocol, ports, source })
    }

    fn is_default_egress(&self) -> bool {
        self.direction == "egress"
            && self.protocol.is_null()
            && self.remote_ip_prefix.as_ref().is_none_or(|p| p.ends_with("/0"))
    }
}

fn lacking(wanted: &[Spec], present: &[Rule]) -> Vec<Spec> {
    let mut seen: BTreeSet<Spec> = present.iter().filter_map(Rule::spec).map(|spec| spec.normal()).collect();
    wanted.iter().filter(|spec| seen.insert(spec.normal())).cloned().collect()
}

pub fn plan(planner: &mut Planner, world: &World, group: &Key, wanted: &[Spec], present: Option<&SecurityGroup>) {
    let (step, key) = (Step::SecurityGroups, Kind::Rules.key(&group.name));
    let present = present.map_or(&[][..], |group| &group.rules);
    let rules = lacking(wanted, present);
    if !rules.is_empty() {
        let detail = match rules.len() {
            1..=4 => rules.iter().map(Spec::to_string).collect::<Vec<_>>().join(", "),
            count => format!("{count} in one call"),
        };
        planner.add(
            Draft::create(step, &key, Op::CreateRules { group: group.clone(), rules })
                .detail(detail)
                .needs([group.clone()]),
        );
    }
    let wanted: BTreeSet<Spec> = wanted.iter().map(Spec::normal).collect();
    let mut seen = BTreeSet::new();
    for rule in present.iter().filter(|rule| !rule.is_default_egress()) {
        let spec = rule.spec();
        if spec.as_ref().is_some_and(|spec| wanted.contains(&spec.normal()) && seen.insert(spec.normal())) {
            continue;
        }
        let text = spec.map_or_else(|| format!("{} {}", rule.direction, rule.id), |spec| spec.to_string());
        if world.owner.marked(&rule.description) {
            let op = Op::Delete { kind: Kind::Rules, id: rule.id.clone() };
            planner.add(Draft::new(step, Verb::Delete, &key, op).detail(text).after([key.clone()]));
        } else {
            planner.note(
                step,
                Finding::Foreign,
                &group.name,
                format!("has a rule that the inventory does not ask for: {text}"),
            );
        }
    }
}

pub async fn create(context: &Context, group: &Key, rules: &[Spec]) -> Result<()> {
    let (cloud, group_id, mark) = (&context.cloud, context.id(group)?, context.owner.mark());
    let still_lacking = || async {
        let group = neutron::get::<SecurityGroup>(cloud, &group_id).await?;
        Ok(lacking(rules, &group.map(|group| group.rules).unwrap_or_default()))
    };
    let send = async |rules: &[Spec]| {
        let bodies: Vec<Value> = rules.iter().map(|rule| rule.body(&group_id, &mark)).collect();
        let request =
            Request::post(Service::Network, &["security-group-rules"]).json(json!({"security_group_rules": bodies}));
        let look = || async { still_lacking().await.map(|rest| rest.is_empty().then_some(IgnoredAny)) };
        cloud.create(request, "security_group_rules", look).await.map(drop)
    };
    match send(rules).await {
        // The call is all or nothing, and a cloud may give each new group some of these rules by itself.
        Err(error) if error.status() == Some(409) && !error.is_quota() => match still_lacking().await?.as_slice() {
            [] => Ok(()),
            rest if rest.len() < rules.len() => Ok(send(rest).await?),
            _ => Err(error.into()),
        },
        result => Ok(result?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_spellings_of_a_rule_are_that_rule() {
        let spec = |ipv6, protocol: &str, ports| Spec { ipv6, protocol: protocol.to_owned(), ports, source: None };
        let present: Vec<Rule> = serde_json::from_value(json!([
            {"direction": "ingress", "ethertype": "IPv4", "protocol": "vrrp", "remote_ip_prefix": "0.0.0.0/0"},
            {"direction": "ingress", "ethertype": "IPv4", "protocol": 6, "port_range_min": 80, "port_range_max": 80},
            {"direction": "ingress", "ethertype": "IPv6", "protocol": "icmp"},
            {"direction": "ingress", "ethertype": "IPv4", "protocol": "udp", "remote_group_id": "g"},
        ]))
        .unwrap();
        let udp = spec(false, "udp", None);
        let wanted = [
            spec(false, "112", None),
            spec(false, "tcp", Some((80, 80))),
            spec(true, "58", None),
            udp.clone(),
            udp.clone(),
        ];
        assert_eq!(lacking(&wanted, &present), [udp]);
    }
}
