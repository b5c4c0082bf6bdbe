//! Which addresses of a subnet are taken.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{bad_request, error};
use crate::fake::Cloud;
use crate::fake::http::{Answer, Json};

#[derive(Default)]
pub struct Allocations {
    taken: HashSet<u128>,
    /// The search goes on from here, so that a freed address is not the next one given out.
    last: u128,
}

pub fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The address with that number, in the family of `range`.
pub fn address(range: IpNet, number: u128) -> String {
    match range {
        IpNet::V4(_) => Ipv4Addr::from_bits(number as u32).to_string(),
        IpNet::V6(_) => Ipv6Addr::from_bits(number).to_string(),
    }
}

pub fn parse(text: &Value) -> Answer<IpAddr> {
    text.text().parse().map_err(|_| bad_request(&format!("Invalid input. Reason: {text} is not a valid IP address.")))
}

pub fn range(subnet: &Value) -> IpNet {
    subnet["cidr"].text().parse().unwrap_or_default()
}

pub fn pools(subnet: &Value) -> Answer<Vec<(u128, u128)>> {
    let span = |pool: &Value| Ok((number(parse(&pool["start"])?), number(parse(&pool["end"])?)));
    subnet["allocation_pools"].items().iter().map(span).collect()
}

/// Whether hosts derive their addresses from their MAC.
pub fn is_automatic(subnet: &Value) -> bool {
    ["slaac", "dhcpv6-stateless"].contains(&subnet["ipv6_address_mode"].text())
}

pub fn derived(subnet: &Value, mac: &str) -> IpAddr {
    let mac = u128::from_str_radix(&mac.replace(':', ""), 16).unwrap_or_default();
    let host = ((mac >> 24 << 40) | (0xfffe << 24) | (mac & 0xff_ffff)) ^ (2 << 56);
    Ipv6Addr::from_bits(number(range(subnet).network()) | host).into()
}

impl Cloud {
    /// Takes the address wanted, or any from the pools. Returns it as an entry of `fixed_ips`.
    pub(super) fn allocate(&mut self, subnet: &Value, wanted: Option<IpAddr>) -> Answer<Value> {
        let (id, pools) = (subnet["id"].text(), pools(subnet)?);
        let Allocations { taken, last } = self.neutron.addresses.entry(id.into()).or_default();
        let chosen = match wanted {
            Some(wanted) if taken.contains(&number(wanted)) => {
                let message = format!("IP address {wanted} already allocated in subnet {id}");
                return Err(error(409, "IpAddressAlreadyAllocated", &message));
            }
            Some(wanted) => number(wanted),
            None => {
                let from = |least: u128| pools.iter().flat_map(move |(start, end)| least.max(*start)..=*end);
                let message = || format!("No more IP addresses available on network {}.", subnet["network_id"].text());
                let free = from(*last + 1).chain(from(0)).find(|candidate| !taken.contains(candidate));
                *last = free.ok_or_else(|| error(409, "IpAddressGenerationFailure", &message()))?;
                *last
            }
        };
        taken.insert(chosen);
        Ok(json!({"subnet_id": id, "ip_address": address(range(subnet), chosen)}))
    }

    pub(super) fn release(&mut self, fixed_ips: &[Value]) {
        for entry in fixed_ips {
            if let (Some(subnet), Ok(ip)) =
                (self.neutron.addresses.get_mut(entry["subnet_id"].text()), parse(&entry["ip_address"]))
            {
                subnet.taken.remove(&number(ip));
            }
        }
    }
}
