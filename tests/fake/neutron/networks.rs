//! Networks, subnets and subnet pools.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::addresses::{address, derived, is_automatic, number, parse, pools, range};
use super::routers::is_interface;
use super::{Kind, bad_request, error, invalid};
use crate::fake::http::{Answer, Json, merged, push, retain};
use crate::fake::{Caller, Cloud};

const DHCP: &str = "network:dhcp";

pub fn on_subnet(port: &Value, subnet: &str) -> bool {
    port["fixed_ips"].items().iter().any(|address| address["subnet_id"] == subnet)
}

impl Cloud {
    pub(super) fn subnets_of(&self, network: &str) -> Vec<Value> {
        let ids = self.get(Kind::Network, network)["subnets"].items();
        ids.iter().map(|id| self.get(Kind::Subnet, id.text()).clone()).collect()
    }

    pub(super) fn prepare_subnet(&self, caller: &Caller, subnet: &mut Value, asked: &Value) -> Answer<()> {
        let network = self.find(caller, Kind::Network, asked["network_id"].text())?;
        if !caller.may_touch(&network["project_id"]) {
            return Err(error(403, "PolicyNotAuthorized", "rule:create_subnet is disallowed by policy"));
        }
        let cidr = asked["cidr"].text().parse::<IpNet>().map_err(|_| bad_request("Invalid input for cidr."))?.trunc();
        let four = cidr.addr().is_ipv4();
        if asked["ip_version"].number() != if four { 4 } else { 6 } {
            return Err(invalid(&format!("cidr '{cidr}' does not match the ip_version '{}'.", asked["ip_version"])));
        }
        if is_automatic(subnet) && (four || cidr.prefix_len() != 64) {
            return Err(invalid("Invalid CIDR for IPv6 address mode. OpenStack uses the EUI-64 address format."));
        }
        let id = network["id"].text();
        if self.subnets_of(id).iter().map(range).any(|other| other.contains(&cidr) || cidr.contains(&other)) {
            return Err(invalid(&format!(
                "Requested subnet with cidr: {cidr} for network: {id} overlaps with another subnet."
            )));
        }
        let (first, last) = (number(cidr.network()) + 1, number(cidr.broadcast()) - u128::from(four));
        subnet["cidr"] = cidr.to_string().into();
        if asked.get("gateway_ip").is_none() {
            subnet["gateway_ip"] = address(cidr, first - u128::from(!four)).into();
        }
        let gateway = parse(&subnet["gateway_ip"]).map_or(0, number);
        if asked["allocation_pools"].items().is_empty() {
            let spans = [(first, gateway.saturating_sub(1).min(last)), ((gateway + 1).max(first), last)];
            let spans = spans.into_iter().filter(|(start, end)| start <= end);
            subnet["allocation_pools"] =
                spans.map(|(start, end)| json!({"start": address(cidr, start), "end": address(cidr, end)})).collect();
        }
        for (start, end) in pools(subnet)? {
            if start < first || end > last || start > end {
                return Err(error(
                    400,
                    "OutOfBoundsAllocationPool",
                    &format!("The allocation pool spans beyond the subnet cidr {cidr}."),
                ));
            }
            if (start..=end).contains(&gateway) {
                return Err(error(
                    409,
                    "GatewayConflictWithAllocationPools",
                    "Gateway ip conflicts with allocation pool.",
                ));
            }
        }
        subnet["dns_nameservers"].items().iter().try_for_each(|server| parse(server).map(drop))
    }

    pub(super) fn subnet_created(&mut self, id: &str) {
        let subnet = self.get(Kind::Subnet, id).clone();
        self.change(Kind::Network, subnet["network_id"].text(), |network| push(&mut network["subnets"], id));
        if is_automatic(&subnet) {
            for port in self.ids(Kind::Port, |port| port["network_id"] == subnet["network_id"] && !is_interface(port)) {
                let wanted = derived(&subnet, self.get(Kind::Port, &port)["mac_address"].text());
                if let Ok(address) = self.allocate(&subnet, Some(wanted)) {
                    self.change(Kind::Port, &port, |port| push(&mut port["fixed_ips"], address));
                }
            }
        } else if self.options.dhcp_ports
            && subnet["enable_dhcp"] == true
            && let Ok(address) = self.allocate(&subnet, None)
        {
            self.add_service_port(&subnet, address, DHCP, "dhcp");
        }
    }

    /// A port of Neutron's own. Returns its ID.
    pub(super) fn add_service_port(&mut self, subnet: &Value, address: Value, owner: &str, device: &str) -> String {
        let fields = json!({
            "network_id": subnet["network_id"], "fixed_ips": [address], "device_owner": owner, "device_id": device,
            "mac_address": self.new_mac(), "port_security_enabled": false, "status": "ACTIVE",
        });
        self.insert(Kind::Port, merged(Kind::Port.blank(subnet["project_id"].text()), &fields))
    }

    pub(super) fn check_gateway_is_free(&self, subnet: &Value) -> Answer<()> {
        let gateway = json!({"subnet_id": subnet["id"], "ip_address": subnet["gateway_ip"]});
        match self.all(Kind::Port).any(|port| is_interface(port) && port["fixed_ips"].items().contains(&gateway)) {
            true => Err(error(409, "GatewayIpInUse", "Current gateway ip already in use by a port. Unable to update.")),
            false => Ok(()),
        }
    }

    pub(super) fn check_network_is_free(&self, kind: Kind, id: &str) -> Answer<()> {
        let mut ports = self.all(Kind::Port).filter(|port| port["device_owner"] != DHCP);
        let automatic = is_automatic(self.get(kind, id));
        match kind {
            Kind::Network if ports.any(|port| port["network_id"] == id) => {
                let reason = "There are one or more ports still in use on the network.";
                Err(error(409, "NetworkInUse", &format!("Unable to complete operation on network {id}. {reason}")))
            }
            Kind::Subnet if ports.any(|port| on_subnet(port, id) && (!automatic || is_interface(port))) => {
                let reason = "One or more ports have an IP allocation from this subnet.";
                Err(error(409, "SubnetInUse", &format!("Unable to complete operation on subnet {id}: {reason}")))
            }
            Kind::Subnetpool if self.all(Kind::Subnet).any(|subnet| subnet["subnetpool_id"] == id) => Err(error(
                400,
                "SubnetPoolDeleteError",
                "Unable to delete subnet pool: Subnet pool has existing allocations.",
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn subnet_removed(&mut self, subnet: &Value) {
        let id = subnet["id"].text();
        self.change(Kind::Network, subnet["network_id"].text(), |network| {
            retain(&mut network["subnets"], |it| it != id)
        });
        self.remove_all(Kind::Port, |port| port["device_owner"] == DHCP && on_subnet(port, id));
        for port in self.ids(Kind::Port, |port| on_subnet(port, id)) {
            self.change(Kind::Port, &port, |port| retain(&mut port["fixed_ips"], |it| it["subnet_id"] != id));
        }
        self.neutron.addresses.remove(id);
    }
}
