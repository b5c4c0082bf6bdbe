//! Security group rules, compared as a set and made in one call for each group.

mod compare;
mod spec;

use std::collections::BTreeSet;

pub use compare::plan;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
pub use spec::{Rule, Spec, is_ipv6_only};

use super::security_group::SecurityGroup;
use super::{Context, neutron};
use crate::base::error::Result;
use crate::clients::cloud::{Request, Service};
use crate::openstack::kind::Key;

/// A service that the inventory opens only to certain sources.
#[derive(Debug, Clone)]
pub struct Limit {
    pub setting: &'static str,
    /// The rule that would open it to anyone.
    pub service: Spec,
    /// The playbooks make that very rule.
    pub open_upstream: bool,
}

fn lacking(wanted: &[Spec], present: &[Rule]) -> Vec<Spec> {
    let mut seen: BTreeSet<Spec> = present.iter().filter_map(Rule::spec).collect();
    wanted.iter().filter(|spec| seen.insert(spec.normal())).cloned().collect()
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
        let spec = |ipv6, protocol: &str, ports| Spec {
            egress: false,
            ipv6,
            protocol: protocol.to_owned(),
            ports,
            remote: None,
        };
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
