//! Routers, their interfaces, and the floating IPs that need them.

use serde_json::{Value, json};

use super::addresses::{parse, range};
use super::networks::on_subnet;
use super::{Kind, error};
use crate::fake::http::{Answer, Json, Reply, assign, only};
use crate::fake::{Caller, Cloud};

const INTERFACE: &str = "network:router_interface";
const FLOATING: &str = "network:floatingip";

pub fn is_interface(port: &Value) -> bool {
    port["device_owner"] == INTERFACE
}

pub fn unbound() -> Value {
    json!({"port_id": null, "fixed_ip_address": null, "router_id": null, "status": "DOWN"})
}

fn bad_router_request(message: &str) -> Box<Reply> {
    error(400, "BadRequest", &format!("Bad router request: {message}."))
}

fn interface_reply(router: &str, port: &Value) -> Reply {
    let subnet = &port["fixed_ips"][0]["subnet_id"];
    let body = json!({
        "id": router, "tenant_id": port["project_id"], "port_id": port["id"], "network_id": port["network_id"],
        "subnet_id": subnet, "subnet_ids": [subnet],
    });
    Reply::json(200, body)
}

impl Cloud {
    fn interfaces(&self, router: &str) -> impl Iterator<Item = &Value> {
        self.all(Kind::Port).filter(move |port| port["device_id"] == router && is_interface(port))
    }

    fn external_subnet(&self, caller: &Caller, network: &Value) -> Answer<Value> {
        let network = self.find(caller, Kind::Network, network.text())?;
        let subnet =
            self.subnets_of(network["id"].text()).into_iter().next().filter(|_| network["router:external"] == true);
        subnet
            .ok_or_else(|| bad_router_request(&format!("Network {} is not an external network", network["id"].text())))
    }

    pub(super) fn set_gateway(&mut self, caller: &Caller, router: &mut Value, before: &Value) -> Answer<()> {
        let network = router["external_gateway_info"]["network_id"].clone();
        if network == before["external_gateway_info"]["network_id"] {
            router["external_gateway_info"] = before["external_gateway_info"].clone();
            return Ok(());
        }
        if self.all(Kind::FloatingIP).any(|ip| ip["router_id"] == router["id"]) {
            let message = "Gateway cannot be updated, since it is required by one or more floating IPs.";
            return Err(error(409, "RouterExternalGatewayInUseByFloatingIp", message));
        }
        router["external_gateway_info"] = Value::Null;
        if !network.is_null() {
            let address = self.allocate(&self.external_subnet(caller, &network)?, None)?;
            router["external_gateway_info"] =
                json!({"network_id": network, "external_fixed_ips": [address], "enable_snat": true});
        }
        Ok(())
    }

    pub(super) fn add_interface(&mut self, caller: &Caller, router: &str, asked: &Value) -> Answer {
        if let Some(port) = asked["port_id"].as_str() {
            if !self.find(caller, Kind::Port, port)?["device_id"].text().is_empty() {
                return Err(error(409, "PortInUse", &format!("Port {port} already has an attached device.")));
            }
            self.change(Kind::Port, port, |port| {
                assign(port, &json!({"device_id": router, "device_owner": INTERFACE}))
            });
            return Ok(interface_reply(router, self.get(Kind::Port, port)));
        }
        let id = asked["subnet_id"].text();
        let subnet = self.find(caller, Kind::Subnet, id)?.clone();
        if self.interfaces(router).any(|port| on_subnet(port, id)) {
            return Err(bad_router_request(&format!("Router already has a port on subnet {id}")));
        }
        let outside = self.subnets_of(self.get(Kind::Router, router)["external_gateway_info"]["network_id"].text());
        let cidr = range(&subnet);
        if let Some(other) = outside.iter().map(range).find(|other| other.contains(&cidr) || cidr.contains(other)) {
            return Err(bad_router_request(&format!("Cidr {cidr} of subnet {id} overlaps with cidr {other}")));
        }
        let gateway = parse(&subnet["gateway_ip"]);
        let gateway = gateway.map_err(|_| bad_router_request("Subnet for router interface must have a gateway IP"))?;
        let address = self.allocate(&subnet, Some(gateway))?;
        let port = self.add_service_port(&subnet, address, INTERFACE, router);
        Ok(interface_reply(router, self.get(Kind::Port, &port)))
    }

    pub(super) fn remove_interface(&mut self, router: &str, asked: &Value) -> Answer {
        let named = |port: &&Value| port["id"] == asked["port_id"] || on_subnet(port, asked["subnet_id"].text());
        let kind =
            if asked["port_id"].is_null() { "RouterInterfaceNotFoundForSubnet" } else { "RouterInterfaceNotFound" };
        let port = self.interfaces(router).find(named).cloned();
        let port = port.ok_or_else(|| error(404, kind, &format!("Router {router} has no such interface")))?;
        let subnet = port["fixed_ips"][0]["subnet_id"].text();
        let behind = |ip: &Value| {
            parse(&ip["fixed_ip_address"]).is_ok_and(|it| range(self.get(Kind::Subnet, subnet)).contains(&it))
        };
        if self.all(Kind::FloatingIP).any(|ip| ip["router_id"] == router && behind(ip)) {
            let reason = "cannot be deleted, as it is required by one or more floating IPs";
            let message = format!("Router interface for subnet {subnet} on router {router} {reason}.");
            return Err(error(409, "RouterInterfaceInUseByFloatingIP", &message));
        }
        self.remove(Kind::Port, port["id"].text());
        Ok(interface_reply(router, &port))
    }

    pub(super) fn check_router_is_free(&self, id: &str) -> Answer<()> {
        match self.interfaces(id).next() {
            Some(_) => Err(error(409, "RouterInUse", &format!("Router {id} still has ports"))),
            None => Ok(()),
        }
    }

    pub(super) fn prepare_floating_ip(&mut self, caller: &Caller, ip: &mut Value) -> Answer<()> {
        let subnet = self.external_subnet(caller, &ip["floating_network_id"])?;
        let wanted = parse(&ip["floating_ip_address"]).ok();
        if wanted.is_some() && !caller.admin {
            return Err(error(
                403,
                "PolicyNotAuthorized",
                "rule:create_floatingip:floating_ip_address is disallowed by policy",
            ));
        }
        self.bind_floating_ip(caller, ip)?;
        let address = self.allocate(&subnet, wanted)?;
        ip["floating_ip_address"] = address["ip_address"].clone();
        // Newer releases give this port to no project, so no member sees it or pays quota for it.
        if self.is_old() {
            let port = self.add_service_port(&subnet, address, FLOATING, ip["id"].text());
            let owner = only(ip, &["project_id", "tenant_id"]);
            self.change(Kind::Port, &port, |port| assign(port, &owner));
        }
        Ok(())
    }

    /// Like Neutron, it takes an address from another port without complaint. Like the lab, it leaves it `DOWN`.
    pub(super) fn bind_floating_ip(&self, caller: &Caller, ip: &mut Value) -> Answer<()> {
        let Some(id) = ip["port_id"].as_str() else {
            assign(ip, &unbound());
            return Ok(());
        };
        let fits = |entry: &&Value| {
            !entry["ip_address"].text().contains(':')
                && (ip["fixed_ip_address"].is_null() || ip["fixed_ip_address"] == entry["ip_address"])
        };
        let fixed = self.find(caller, Kind::Port, id)?["fixed_ips"].items().iter().find(fits);
        let fixed = fixed.ok_or_else(|| {
            error(400, "BadRequest", &format!("Cannot add floating IP to port {id} that has no such IPv4 address."))
        })?;
        let (external, subnet) = (ip["floating_network_id"].text(), fixed["subnet_id"].text());
        let mut routers = self.all(Kind::Router).filter(|it| it["external_gateway_info"]["network_id"] == external);
        let router = routers.find(|router| self.interfaces(router["id"].text()).any(|port| on_subnet(port, subnet)));
        let message = format!(
            "External network {external} is not reachable from subnet {subnet}.  Therefore, cannot associate Port {id} with a Floating IP."
        );
        let router = router.ok_or_else(|| error(404, "ExternalGatewayForFloatingIPNotFound", &message))?;
        if self
            .all(Kind::FloatingIP)
            .any(|it| it["port_id"] == id && it["id"] != ip["id"] && it["floating_network_id"] == external)
        {
            let message =
                format!("Cannot associate floating IP with port {id}, as that fixed IP already has a floating IP.");
            return Err(error(409, "FloatingIPPortAlreadyAssociated", &message));
        }
        assign(ip, &json!({"fixed_ip_address": fixed["ip_address"], "router_id": router["id"]}));
        Ok(())
    }

    pub(super) fn floating_ip_removed(&mut self, ip: &Value) {
        self.remove_all(Kind::Port, |port| port["device_owner"] == FLOATING && port["device_id"] == ip["id"]);
        let subnet = &self.get(Kind::Network, ip["floating_network_id"].text())["subnets"][0];
        self.release(&[json!({"subnet_id": subnet, "ip_address": ip["floating_ip_address"]})]);
    }
}
