//! Security groups and their rules.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Kind, bad_request, error};
use crate::fake::http::{Answer, Json, contains, merged};
use crate::fake::{Caller, Cloud};

const PROTOCOLS: [(&str, &str); 11] = [
    ("dccp", "33"),
    ("ipv6-frag", "44"),
    ("ospf", "89"),
    ("icmp", "1"),
    ("tcp", "6"),
    ("udp", "17"),
    ("esp", "50"),
    ("ah", "51"),
    ("ipv6-icmp", "58"),
    ("vrrp", "112"),
    ("sctp", "132"),
];

fn protocol_number(rule: &Value) -> &str {
    let given = rule["protocol"].text();
    PROTOCOLS.iter().find(|(name, _)| *name == given).map_or(given, |(_, number)| number)
}

/// Neutron takes a protocol's name and number, and no source and `/0`, for the same.
fn same(one: &Value, other: &Value) -> bool {
    let source = |prefix: &Value| prefix.as_str().filter(|prefix| !prefix.ends_with("/0")).map(String::from);
    let fields = ["security_group_id", "port_range_min", "port_range_max", "direction", "ethertype", "remote_group_id"];
    fields.iter().all(|key| one[key] == other[key])
        && protocol_number(one) == protocol_number(other)
        && source(&one["remote_ip_prefix"]) == source(&other["remote_ip_prefix"])
}

impl Cloud {
    /// The ID of the project's `default` group, which appears when it is first needed.
    pub(super) fn default_group(&mut self, project: &str) -> String {
        self.ids(Kind::SecurityGroup, |group| group["name"] == "default" && group["project_id"] == project)
            .pop()
            .unwrap_or_else(|| {
                let group = merged(
                    Kind::SecurityGroup.blank(project),
                    &json!({"name": "default", "description": "Default security group"}),
                );
                self.add_rules(&group, &json!({"direction": "egress"}));
                self.add_rules(&group, &json!({"direction": "ingress", "remote_group_id": group["id"]}));
                self.insert(Kind::SecurityGroup, group)
            })
    }

    fn add_rules(&mut self, group: &Value, fields: &Value) {
        for ethertype in ["IPv4", "IPv6"] {
            let rule = merged(Kind::SecurityGroupRule.blank(group["project_id"].text()), fields);
            let rule =
                merged(rule, &json!({"security_group_id": group["id"], "ethertype": ethertype, "description": null}));
            self.insert(Kind::SecurityGroupRule, rule);
        }
    }

    pub(super) fn prepare_group(&mut self, group: &Value) -> Answer<()> {
        self.default_group(group["project_id"].text());
        if group["name"] == "default" {
            return Err(error(409, "SecurityGroupDefaultAlreadyExists", "Default security group already exists."));
        }
        self.add_rules(group, &json!({"direction": "egress"}));
        Ok(())
    }

    pub(super) fn prepare_rule(&mut self, caller: &Caller, rule: &mut Value) -> Answer<()> {
        let group = self.find(caller, Kind::SecurityGroup, rule["security_group_id"].text())?["id"].text().to_string();
        if let Some(remote) = rule["remote_group_id"].as_str() {
            self.find(caller, Kind::SecurityGroup, remote)?;
        }
        if !["ingress", "egress"].contains(&rule["direction"].text()) {
            return Err(bad_request("Invalid input for direction."));
        }
        if let Some(number) = rule["protocol"].as_u64() {
            rule["protocol"] = number.to_string().into();
        }
        if rule["ethertype"] == "IPv6" && rule["protocol"] == "icmp" {
            rule["protocol"] = "ipv6-icmp".into();
        }
        let protocol = protocol_number(rule);
        if !protocol.is_empty() && protocol.parse::<u8>().is_err() {
            return Err(error(
                400,
                "SecurityGroupRuleInvalidProtocol",
                &format!("Security group rule protocol {protocol} not supported."),
            ));
        }
        if ["44", "58"].contains(&protocol) && rule["ethertype"] == "IPv4" {
            let message = format!("Invalid ethertype IPv4 for protocol {protocol}.");
            return Err(error(400, "SecurityGroupEthertypeConflictWithProtocol", &message));
        }
        let (low, high) = (rule["port_range_min"].number(), rule["port_range_max"].number());
        let has_ports = ["6", "17", "132"].contains(&protocol);
        if (low, high) != (0, 0)
            && !["1", "58"].contains(&protocol)
            && !(has_ports && 0 < low && low <= high && high < 65536)
        {
            return Err(error(
                400,
                "SecurityGroupInvalidPortRange",
                "For TCP/UDP protocols, port_range_min must be <= port_range_max",
            ));
        }
        if (low, high) == (1, 65535) && !self.is_old() {
            (rule["port_range_min"], rule["port_range_max"]) = (Value::Null, Value::Null);
        }
        if let Some(text) = rule["remote_ip_prefix"].as_str() {
            let source = text.parse::<IpNet>().or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from));
            let source = source.map_err(|_| bad_request(&format!("'{text}' is not a valid CIDR.")))?;
            if source.addr().is_ipv4() != (rule["ethertype"] == "IPv4") {
                let message = format!("Conflicting value ethertype {} for CIDR {source}", rule["ethertype"].text());
                return Err(error(400, "SecurityGroupRuleParameterConflict", &message));
            }
            rule["remote_ip_prefix"] = source.to_string().into();
        }
        if let Some(twin) = self.all(Kind::SecurityGroupRule).find(|other| same(rule, other)) {
            let message = format!("Security group rule already exists. Rule id is {}.", twin["id"].text());
            return Err(error(409, "SecurityGroupRuleExists", &message));
        }
        self.change(Kind::SecurityGroup, &group, |_| ());
        Ok(())
    }

    pub(super) fn check_group_is_free(&self, id: &str) -> Answer<()> {
        match self.all(Kind::Port).any(|port| contains(&port["security_groups"], id)) {
            true => Err(error(409, "SecurityGroupInUse", &format!("Security Group {id} in use."))),
            false => Ok(()),
        }
    }
}
