//! What Neutron's policy allows on another project's network.
//!
//! By default only a network's owner may set a port's address, pairs or port security, but clouds with provider
//! networks often widen that, and no API publishes the policy. So Neutron is asked for such a port in a security group
//! that cannot exist: it applies its policy first, and then refuses the request either way.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Case, Findings};
use crate::base::error::Result;
use crate::clients::cloud::{Request, Service};
use crate::openstack::kind::Kind;
use crate::openstack::network::Network;
use crate::openstack::neutron;
use crate::openstack::port::{Port, Spec};

const NO_GROUP: &str = "00000000-0000-0000-0000-000000000000";
const WIDEN: &str = "or have the network made in this project, or the policy widened";

/// What is asked for, in the inventory's words; the port's fields for it; and the way out.
type Wish = (&'static str, Value, &'static str);

fn wishes(spec: &Spec) -> Vec<Wish> {
    let mut wishes = Vec::new();
    let address = spec.addresses.iter().filter(|(subnet, _)| !subnet.automatic).find_map(|(_, address)| *address);
    let own_balancer = "Set `os_load_balancer: UserManaged` with a balancer of your own";
    if let Some(address) = address {
        let fields = json!({"fixed_ips": [{"ip_address": address}]});
        wishes.push(match spec.is_vip() {
            true => ("a port's address, for os_apiVIP and os_ingressVIP", fields, own_balancer),
            false => ("a port's address, for `addresses`", fields, "Remove that key"),
        });
    }
    if let Some(mac) = spec.mac() {
        wishes.push(("a port's MAC, for its IPv6 address", json!({ "mac_address": mac }), "Remove that address"));
    }
    if let Some((subnet, _)) = spec.addresses.first().filter(|_| !spec.pairs.is_empty()) {
        let fields = json!({"allowed_address_pairs": [{"ip_address": subnet.range.addr()}]});
        wishes.push(("address pairs, for os_apiVIP and os_ingressVIP", fields, own_balancer));
    }
    if let Some(enabled) = spec.port_security {
        let what =
            if spec.addresses.is_empty() { "port_security_enabled" } else { "port security, for os_api_sources" };
        wishes.push((what, json!({ "port_security_enabled": enabled }), "Remove that key"));
    }
    wishes
}

pub async fn check(case: &Case<'_>, findings: &mut Findings) -> Result<()> {
    let others = case.world.networks.iter().filter(|network| network.common.project() != case.world.owner.project_id);
    for network in others.filter(|_| !case.run.handle.cloud.is_admin()) {
        let is_there = |spec: &&Spec| case.id(Kind::Network, &spec.network.name) == Some(&network.common.id);
        let specs: Vec<&Spec> = case.new_ports().filter(is_there).collect();
        let label = network.common.label();
        if !specs.is_empty() && !network.shared && is_refused(case, network, json!({})).await? {
            let message = format!("network `{label}` is not shared with this project, which may make no port on it");
            findings.fault(message, "Name another network, or have this one shared");
            continue;
        }
        let each_once: BTreeMap<&str, (Value, &str)> =
            specs.into_iter().flat_map(wishes).map(|(what, fields, hint)| (what, (fields, hint))).collect();
        for (what, (fields, hint)) in each_once {
            if is_refused(case, network, fields).await? {
                let message =
                    format!("network `{label}` is another project's, and Neutron lets only its owner set {what}");
                findings.fault(message, format!("{hint}, {WIDEN}"));
            }
        }
    }
    Ok(())
}

async fn is_refused(case: &Case<'_>, network: &Network, mut port: Value) -> Result<bool> {
    let cloud = &case.run.handle.cloud;
    (port["network_id"], port["security_groups"]) = (json!(network.common.id), json!([NO_GROUP]));
    port["description"] = json!(case.world.owner.mark());
    match cloud.send(Request::post(Service::Network, &["ports"]).json(json!({ "port": port })).repeatable()).await {
        Err(error) if matches!(error.status(), Some(400 | 403 | 404 | 409)) => Ok(error.status() == Some(403)),
        Err(error) => Err(error.into()),
        // A back end without security groups may have ignored that one.
        Ok(reply) => {
            neutron::delete(cloud, Kind::Port, &reply.field::<Port>("port")?.common.id).await?;
            Ok(false)
        }
    }
}
