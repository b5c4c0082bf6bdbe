//! Ports and trunks.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::addresses::{derived, is_automatic, parse, range};
use super::routers::is_interface;
use super::{Kind, bad_request, error, invalid, no_such_path};
use crate::fake::http::{Answer, Json, Reply, assign, push, retain};
use crate::fake::{Caller, Cloud};

/// The subnet of each address that a port gets, and the address if it is not left to the pool.
fn placements<'a>(subnets: &'a [Value], asked: Option<&Value>, mac: &str) -> Answer<Vec<(&'a Value, Option<IpAddr>)>> {
    let mut placements = Vec::new();
    for entry in asked.map(Json::items).unwrap_or_default() {
        let wanted = entry.get("ip_address").map(parse).transpose()?;
        let fits = |subnet: &&Value| {
            entry.get("subnet_id").is_none_or(|id| *id == subnet["id"])
                && wanted.is_none_or(|ip| range(subnet).contains(&ip))
        };
        let message = format!("{entry} is not a valid IP for any of the subnets on the specified network.");
        let subnet = subnets.iter().find(fits).ok_or_else(|| error(400, "InvalidIpForNetwork", &message))?;
        match wanted {
            Some(ip) if is_automatic(subnet) && ip != derived(subnet, mac) => {
                let reason =
                    "cannot be directly assigned to a port on a subnet that is configured for automatic addresses";
                return Err(invalid(&format!("IPv6 address {ip} {reason}.")));
            }
            _ if is_automatic(subnet) => {}
            _ => placements.push((subnet, wanted)),
        }
    }
    if asked.is_none() {
        let first = |version: i64| subnets.iter().find(|it| it["ip_version"].number() == version && !is_automatic(it));
        placements.extend([4, 6].into_iter().filter_map(first).map(|subnet| (subnet, None)));
    }
    placements.extend(subnets.iter().filter(|it| is_automatic(it)).map(|subnet| (subnet, Some(derived(subnet, mac)))));
    Ok(placements)
}

impl Cloud {
    pub(super) fn new_mac(&mut self) -> String {
        let [.., a, b, c] = self.next_number().to_be_bytes();
        format!("fa:16:3e:{a:02x}:{b:02x}:{c:02x}")
    }

    pub(super) fn prepare_port(&mut self, caller: &Caller, port: &mut Value, asked: &Value) -> Answer<()> {
        let network = self.find(caller, Kind::Network, asked["network_id"].text())?;
        // Neutron's default policy keeps these for the network's owner.
        let privileged = !asked["allowed_address_pairs"].items().is_empty()
            || ["port_security_enabled", "mac_address"].iter().any(|key| asked.get(key).is_some())
            || asked["fixed_ips"].items().iter().any(|entry| entry.get("ip_address").is_some());
        if !caller.may_touch(&network["project_id"]) && (privileged || network["shared"] != true) {
            return Err(error(
                403,
                "PolicyNotAuthorized",
                "(rule:create_port and its attributes) is disallowed by policy",
            ));
        }
        if asked.get("port_security_enabled").is_none() {
            port["port_security_enabled"] = network["port_security_enabled"].clone();
        }
        if asked.get("security_groups").is_none() && port["port_security_enabled"] == true {
            port["security_groups"] = json!([self.default_group(port["project_id"].text())]);
        }
        if port["mac_address"].is_null() {
            port["mac_address"] = self.new_mac().into();
        }
        self.check_port_security(caller, port)?;
        port["fixed_ips"] = self.give_addresses(port, asked.get("fixed_ips"))?;
        Ok(())
    }

    fn give_addresses(&mut self, port: &Value, asked: Option<&Value>) -> Answer<Value> {
        let subnets = self.subnets_of(port["network_id"].text());
        let mut given = Vec::new();
        for (subnet, wanted) in placements(&subnets, asked, port["mac_address"].text())? {
            given.push(self.allocate(subnet, wanted).inspect_err(|_| self.release(&given))?);
        }
        Ok(given.into())
    }

    fn check_port_security(&self, caller: &Caller, port: &mut Value) -> Answer<()> {
        for group in port["security_groups"].items() {
            self.find(caller, Kind::SecurityGroup, group.text())?;
        }
        let mut pairs: Vec<Value> = Vec::new();
        for pair in port["allowed_address_pairs"].items() {
            parse(&pair["ip_address"].text().split('/').next().into())?;
            let mac = pair.get("mac_address").unwrap_or(&port["mac_address"]);
            let pair = json!({"mac_address": mac, "ip_address": pair["ip_address"]});
            if pairs.contains(&pair) {
                return Err(error(400, "DuplicateAddressPairInRequest", "Request contains duplicate address pair."));
            }
            pairs.push(pair);
        }
        if port["port_security_enabled"] == false && !port["security_groups"].items().is_empty() {
            let message =
                "Port security must be enabled and port must have an IP address in order to use security groups.";
            return Err(error(400, "PortSecurityAndIPRequiredForSecurityGroups", message));
        }
        if port["port_security_enabled"] == false && !pairs.is_empty() {
            let message = "Port Security must be enabled in order to have allowed address pairs on a port.";
            return Err(error(409, "AddressPairAndPortSecurityRequired", message));
        }
        port["allowed_address_pairs"] = pairs.into();
        Ok(())
    }

    pub(super) fn update_port(&mut self, caller: &Caller, port: &mut Value, before: &Value) -> Answer<()> {
        self.check_port_security(caller, port)?;
        if port["binding:vnic_type"] != before["binding:vnic_type"] && self.is_bound(&port["id"]) {
            return Err(error(409, "PortInUse", "Unable to complete operation on a port that is bound."));
        }
        if port["fixed_ips"] != before["fixed_ips"] {
            let is_kept =
                |ip: &Value| port["fixed_ips"].items().iter().any(|it| it["ip_address"] == ip["fixed_ip_address"]);
            if self.all(Kind::FloatingIP).any(|ip| ip["port_id"] == port["id"] && !is_kept(ip)) {
                return Err(error(400, "BadRequest", "Cannot update the fixed_ips of a port that has a floating IP."));
            }
            self.release(before["fixed_ips"].items());
            let given = self.give_addresses(port, Some(&port["fixed_ips"]));
            port["fixed_ips"] = given.inspect_err(|_| drop(self.give_addresses(before, Some(&before["fixed_ips"]))))?;
        }
        Ok(())
    }

    pub(super) fn trunk_on(&self, port: &str) -> Option<&Value> {
        self.all(Kind::Trunk).find(|trunk| trunk["port_id"] == port)
    }

    pub(super) fn check_port_is_free(&self, id: &str) -> Answer<()> {
        if is_interface(self.get(Kind::Port, id)) {
            let message = format!(
                "Port {id} cannot be deleted directly via the port API: has device owner network:router_interface."
            );
            return Err(error(409, "ServicePortInUse", &message));
        }
        if let Some(trunk) = self.trunk_on(id) {
            let message = format!("Port {id} is currently a parent port for trunk {}.", trunk["id"].text());
            return Err(error(409, "PortInUseAsTrunkParent", &message));
        }
        match self.all(Kind::Trunk).find(|trunk| trunk["sub_ports"].items().iter().any(|sub| sub["port_id"] == id)) {
            Some(trunk) => Err(error(
                409,
                "PortInUseAsSubPort",
                &format!("Port {id} is currently a subport for trunk {}.", trunk["id"].text()),
            )),
            None => Ok(()),
        }
    }

    pub(super) fn port_removed(&mut self, port: &Value) {
        self.release(port["fixed_ips"].items());
        for id in self.ids(Kind::FloatingIP, |ip| ip["port_id"] == port["id"]) {
            self.change(Kind::FloatingIP, &id, |ip| assign(ip, &super::routers::unbound()));
        }
    }

    fn is_bound(&self, port: &Value) -> bool {
        self.get(Kind::Port, port.text())["device_owner"].text().starts_with("compute:")
    }

    pub(super) fn prepare_trunk(&self, caller: &Caller, trunk: &Value) -> Answer<()> {
        let parent = self.find(caller, Kind::Port, trunk["port_id"].text())?["id"].text();
        if self.trunk_on(parent).is_some() {
            return Err(error(409, "TrunkPortInUse", &format!("Port {parent} is in use by another trunk.")));
        }
        if self.is_bound(&trunk["port_id"]) {
            return Err(error(
                409,
                "ParentPortInUse",
                &format!("Port {parent} is currently in use and is not eligible for use as a parent port."),
            ));
        }
        Ok(())
    }

    pub(super) fn check_trunk_is_free(&self, id: &str) -> Answer<()> {
        match self.is_bound(&self.get(Kind::Trunk, id)["port_id"]) {
            true => Err(error(409, "TrunkInUse", &format!("Trunk {id} is currently in use."))),
            false => Ok(()),
        }
    }

    pub(super) fn change_subports(&mut self, id: &str, action: &str, asked: &Value) -> Answer {
        if !["add_subports", "remove_subports"].contains(&action) {
            return Err(no_such_path());
        }
        for subport in asked.get("sub_ports").ok_or_else(|| bad_request("Resource body required"))?.items() {
            self.change(Kind::Trunk, id, |trunk| {
                retain(&mut trunk["sub_ports"], |other| other["port_id"] != subport["port_id"]);
                if action == "add_subports" {
                    push(&mut trunk["sub_ports"], subport.clone());
                }
            });
        }
        Ok(Reply::json(200, self.get(Kind::Trunk, id).clone()))
    }
}
