//! A cluster on the OVN lab, and what the lab tells of its hosts.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::de::DeserializeOwned;

use crate::support::lab;
use crate::support::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Bootstrap,
    Master,
    Worker,
}

#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub role: Role,
    /// The name of its port in Neutron.
    pub port: String,
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vip {
    Api,
    Ingress,
}

impl Vip {
    pub const BOTH: [Self; 2] = [Self::Api, Self::Ingress];

    pub fn name(self) -> &'static str {
        match self {
            Self::Api => "api",
            Self::Ingress => "ingress",
        }
    }

    /// Where OpenShift runs keepalived for it.
    pub fn may_be_on(self, role: Role) -> bool {
        match self {
            Self::Api => role != Role::Worker,
            Self::Ingress => role != Role::Bootstrap,
        }
    }
}

fn fixed_ips(port: &Value) -> Vec<IpAddr> {
    port["fixed_ips"].items().iter().map(|ip| ip["ip_address"].text().parse().unwrap()).collect()
}

/// Runs `lab ovn` and reads its answer.
#[track_caller]
pub fn ovn<T: DeserializeOwned>(arguments: &[&str], input: &str) -> T {
    serde_json::from_str(&lab::run_with_input(&[&["ovn"], arguments].concat(), input)).unwrap()
}

impl Env {
    pub fn on_ovn(kind: &'static str, workers: usize) -> Self {
        assert!(lab::has_ovn(), "this test needs `scripts/lab up --ovn`");
        Self::of(Tier::Lab, kind, workers)
    }

    fn own_ports(&self) -> Vec<Value> {
        self.api().list(Network, &format!("/v2.0/ports?project_id={}", self.api().project_id))
    }

    /// One for each node's port, sorted by name.
    pub fn hosts(&self) -> Vec<Host> {
        let roles = [("bootstrap", Role::Bootstrap), ("master", Role::Master), ("worker", Role::Worker)];
        let host = |port: &Value| {
            let name = port["name"].text();
            let (_, role) = *roles.iter().find(|(word, _)| name.starts_with(&self.name(word)))?;
            Some(Host { name: name.replace("-port", ""), role, port: name.into(), addresses: fixed_ips(port) })
        };
        let mut hosts: Vec<Host> = self.own_ports().iter().filter_map(host).collect();
        hosts.sort_by_key(|host| host.name.clone());
        hosts
    }

    pub fn host(&self, suffix: &str) -> Host {
        self.hosts().into_iter().find(|host| host.name == self.name(suffix)).unwrap()
    }

    pub fn vip_port(&self, vip: Vip) -> Value {
        let ending = format!("-{}-port", vip.name());
        self.own_ports().into_iter().find(|port| port["name"].text().ends_with(&ending)).unwrap()
    }

    pub fn vip_addresses(&self, vip: Vip) -> Vec<IpAddr> {
        fixed_ips(&self.vip_port(vip))
    }

    /// The inventory's, for `api`, `ingress` or `bootstrap`.
    pub fn floating_ip(&self, of: &str) -> IpAddr {
        self.variables()[format!("os_{of}_fip")].text().parse().unwrap()
    }

    /// The one host that has all these addresses, if no other has any.
    pub fn sole_holder(&self, addresses: &[IpAddr]) -> Option<String> {
        let mut hosts: BTreeMap<String, Vec<IpAddr>> = ovn(&["addresses", &self.infra_id], "");
        hosts.retain(|_, held| addresses.iter().any(|address| held.contains(address)));
        let (name, held) = hosts.pop_first()?;
        (hosts.is_empty() && addresses.iter().all(|address| held.contains(address))).then_some(name)
    }

    /// Has keepalived move each VIP to its host, and waits until it is there.
    pub fn move_vips(&self, moves: &[(Vip, &Host)]) {
        for (vip, host) in moves {
            assert!(ovn::<bool>(&["favour", &self.infra_id, vip.name(), &host.name], ""), "{} is off", host.name);
        }
        for (vip, host) in moves {
            let addresses = self.vip_addresses(*vip);
            eventually(&format!("{vip:?} to be on {} alone", host.name), || {
                self.sole_holder(&addresses).as_ref() == Some(&host.name)
            });
        }
    }
}
