//! The guide's edits to `install-config.yaml`.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::{INSTALL_CONFIG, INSTALL_CONFIG_BACKUP, INSTALL_CONFIG_ORIGINAL};
use crate::error::{Error, Problem, Result};
use crate::files::yaml::{self, Node, Value};
use crate::files::{self, write_private};
use crate::inventory::{Cluster, Generation, Inventory, Overlay6};

const NETWORK_TYPE: [&str; 2] = ["networking", "networkType"];

/// Where the nodes will be, as the inventory or the cloud tells it. IPv4 comes first in each list.
pub struct Placement {
    pub ranges: Vec<IpNet>,
    pub api_vips: Vec<IpAddr>,
    pub ingress_vips: Vec<IpAddr>,
    pub attachment: Attachment,
}

pub enum Attachment {
    /// The network is made after the installer has run.
    Later,
    /// `upi`'s own network and subnets, by name.
    Named { network: String, subnets: Vec<String> },
    /// The user's, by ID.
    Existing { network: String, subnets: Vec<String> },
}

/// The default is an empty file.
#[derive(Default)]
pub struct InstallConfig {
    path: PathBuf,
    bytes: Vec<u8>,
    root: Node,
    /// A line for each edit.
    changes: Vec<String>,
}

impl InstallConfig {
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = files::read_bytes(path, 4)
            .map_err(|error| error.hint("`openshift-install create install-config` writes it"))?;
        let root = yaml::parse(&name, &files::decode(&name, &bytes)?)?;
        let mut problems = Vec::new();
        if root.get("platform").and_then(|platform| platform.get("openstack")).is_none() {
            let message =
                format!("{name}:{}: platform.openstack is missing", root.get("platform").unwrap_or(&root).line);
            problems.push(Problem::new(message).hint("upi installs only on OpenStack; check that the file is whole"));
        }
        let maps: [&[&str]; 3] = [&["networking"], &["controlPlane"], &["platform", "openstack"]];
        let lists: [&[&str]; 3] = [&["compute"], &["networking", "clusterNetwork"], &["networking", "serviceNetwork"]];
        for (keys, kind) in maps.map(|keys| (keys, "map")).into_iter().chain(lists.map(|keys| (keys, "list"))) {
            let Some(node) = root.find(keys) else { continue };
            if !matches!((&node.value, kind), (Value::Map(_), "map") | (Value::List(_), "list")) {
                let message = format!("{name}:{}: {} must be a {kind}", node.line, keys.join("."));
                problems.push(Problem::new(message).hint("check its indentation"));
            }
        }
        Error::refuse_any(problems)?;
        Ok(Self { path: path.to_owned(), bytes, root, changes: Vec::new() })
    }

    pub fn root(&self) -> &Node {
        &self.root
    }

    /// The entry of `clouds.yaml` that the installer will use.
    pub fn cloud(&self) -> Option<&str> {
        self.platform("cloud")?.text()
    }

    /// The pull secret and each of its credentials, which the installer's own errors may quote.
    pub fn secrets(&self) -> Vec<String> {
        let Some(pull_secret) = self.root.get("pullSecret").and_then(Node::text) else { return Vec::new() };
        let parsed: Json = serde_json::from_str(pull_secret).unwrap_or_default();
        let registries = parsed.get("auths").and_then(Json::as_object).into_iter().flat_map(|auths| auths.values());
        registries
            .filter_map(|registry| registry.get("auth")?.as_str())
            .chain([pull_secret])
            .map(str::to_owned)
            .collect()
    }

    /// A key under `platform.openstack`.
    pub fn platform(&self, key: &str) -> Option<&Node> {
        self.root.find(&["platform", "openstack", key])
    }

    /// Refuses what no edit could put right. Needs no cloud, so it can come before the network is made.
    pub fn check(&self, cluster: &Cluster) -> Result<()> {
        let network = &cluster.network;
        let mut problems = Vec::new();
        if let Some(node) =
            self.root.find(&NETWORK_TYPE).filter(|node| node.text() == Some("Kuryr") && network.kuryr.is_none())
        {
            let message =
                format!("{}:{}: networkType is Kuryr, and the inventory's is not", self.path.display(), node.line);
            problems.push(Problem::new(message).hint("set os_networking_type: Kuryr, or choose another type here"));
        }
        if cluster.generation == Generation::InfraId && network.ipv6.is_some() && network.existing_subnets.is_empty() {
            let message =
                "with IPv6 the installer needs the network first, but this inventory names it after the infra ID";
            problems.push(Problem::new(message).hint("set os_generation: '4.21'"));
        }
        let own_subnet = self.platform("machinesSubnet").or(self.platform("controlPlanePort"));
        if let Some(node) =
            own_subnet.filter(|_| cluster.generation == Generation::InfraId && network.existing_subnets.is_empty())
        {
            let message = format!(
                "{}:{}: this names a subnet for the nodes, and the inventory makes another",
                self.path.display(),
                node.line
            );
            problems.push(Problem::new(message).hint("name the same one in os_machines_subnet, or remove this key"));
        }
        for (key, stem, vip) in [("os_apiVIP", "apiVIP", network.api), ("os_ingressVIP", "ingressVIP", network.ingress)]
        {
            let given_here = self.platform(stem).or(self.platform(&format!("{stem}s"))).is_some();
            if network.user_managed_balancer && vip.ipv4.is_none() && vip.ipv6.is_none() && !given_here {
                let message = format!("{key}: the installer needs the user-managed balancer's address");
                problems.push(Problem::new(message).hint("set it in the inventory"));
            }
        }
        Error::refuse_any(problems)
    }

    pub fn edit(&mut self, inventory: &Inventory, placement: &Placement) {
        let cluster = &inventory.cluster;
        self.set(
            &["networking", "machineNetwork"],
            placement.ranges.iter().map(|range| json!({"cidr": range})).collect(),
        );
        self.remove(&["networking", "machineCIDR"]);
        self.set_vips("apiVIP", &placement.api_vips);
        self.set_vips("ingressVIP", &placement.ingress_vips);
        self.attach(placement, cluster.generation);
        if cluster.network.user_managed_balancer {
            self.set(&["platform", "openstack", "loadBalancer", "type"], json!("UserManaged"));
        } else if self.platform("loadBalancer").is_some() {
            self.set(&["platform", "openstack", "loadBalancer", "type"], json!("OpenShiftManagedDefault"));
        }
        if let Some(kuryr) = cluster.network.kuryr {
            self.set(&NETWORK_TYPE, json!("Kuryr"));
            self.set(&["networking", "serviceNetwork"], json!([kuryr.services]));
            self.set(&["networking", "clusterNetwork"], json!([{"cidr": kuryr.pods, "hostPrefix": kuryr.host_prefix}]));
        }
        if placement.ranges.iter().any(|range| range.addr().is_ipv6()) {
            self.add_ipv6(inventory.overlay6, placement.ranges.iter().any(|range| range.addr().is_ipv4()));
        }
        self.set(&["controlPlane", "replicas"], json!(cluster.masters.count));
        if self.root.find(&["controlPlane", "name"]).is_none() {
            self.set(&["controlPlane", "name"], json!("master"));
        }
        self.empty_compute_pools();
    }

    /// Releases before 4.12 know only the singular key, so a file that has only that one keeps it.
    fn set_vips(&mut self, singular: &str, vips: &[IpAddr]) {
        let plural = format!("{singular}s");
        match vips {
            [] => {}
            [vip] if self.platform(singular).is_some() && self.platform(&plural).is_none() => {
                self.set(&["platform", "openstack", singular], json!(vip));
            }
            _ => {
                self.set(&["platform", "openstack", &plural], json!(vips));
                self.remove(&["platform", "openstack", singular]);
            }
        }
    }

    fn attach(&mut self, placement: &Placement, generation: Generation) {
        let port = |by: &str, network: &str, subnets: &[String]| {
            let fixed_ips: Vec<Json> = subnets.iter().map(|subnet| json!({"subnet": {by: subnet}})).collect();
            ("controlPlanePort", json!({"network": {by: network}, "fixedIPs": fixed_ips}), "machinesSubnet")
        };
        let ipv4_only = placement.ranges.iter().all(|range| range.addr().is_ipv4());
        let (key, value, rival) = match &placement.attachment {
            Attachment::Later => return,
            // The older key is the one that every release reads.
            Attachment::Existing { subnets, .. }
                if generation == Generation::InfraId && ipv4_only && self.platform("controlPlanePort").is_none() =>
            {
                ("machinesSubnet", json!(subnets.first()), "controlPlanePort")
            }
            Attachment::Existing { network, subnets } => port("id", network, subnets),
            Attachment::Named { network, subnets } => port("name", network, subnets),
        };
        self.set(&["platform", "openstack", key], value);
        // The installer refuses these beside a subnet that is already there.
        self.remove(&["platform", "openstack", rival]);
        self.remove(&["platform", "openstack", "externalDNS"]);
    }

    /// Keeps the IPv6 ranges that the file has, and the IPv4 ones only in dual stack.
    fn add_ipv6(&mut self, overlay: Overlay6, dual_stack: bool) {
        self.set(&NETWORK_TYPE, json!("OVNKubernetes"));
        let pods = (
            json!({"cidr": "10.128.0.0/14", "hostPrefix": 23}),
            json!({"cidr": overlay.pods, "hostPrefix": overlay.host_prefix}),
        );
        let services = (json!("172.30.0.0/16"), json!(overlay.services));
        for (key, (default4, default6)) in [("clusterNetwork", pods), ("serviceNetwork", services)] {
            let present = self.root.find(&["networking", key]).map(Node::items).unwrap_or_default();
            let is_ipv6 =
                |entry: &Json| entry.get("cidr").unwrap_or(entry).as_str().is_some_and(|range| range.contains(':'));
            let (ipv6, ipv4): (Vec<Json>, Vec<Json>) = present.iter().map(Node::to_json).partition(is_ipv6);
            let or = |entries: Vec<Json>, default| if entries.is_empty() { vec![default] } else { entries };
            let ipv4 = if dual_stack { or(ipv4, default4) } else { Vec::new() };
            self.set(&["networking", key], json!([ipv4, or(ipv6, default6)].concat()));
        }
        if !dual_stack {
            self.remove(&["platform", "openstack", "externalNetwork"]);
        }
    }

    /// The workers are `upi`'s to make, not the machine API's.
    fn empty_compute_pools(&mut self) {
        let mut pools = self.root.find(&["compute"]).map(Node::items).unwrap_or_default().to_vec();
        if pools.is_empty() {
            pools.push(Node::from_json(1, &json!({"name": "worker"})));
        }
        if pools.iter().any(|pool| pool.get("replicas").map(Node::to_json) != Some(json!(0))) {
            pools.iter_mut().for_each(|pool| pool.put(&["replicas"], Some(Node::from_json(1, &json!(0)))));
            self.root.put(&["compute"], Some(Node::new(1, Value::List(pools))));
            self.changes.push("compute.replicas: 0".to_owned());
        }
    }

    fn set(&mut self, keys: &[&str], value: Json) {
        if self.root.find(keys).map(Node::to_json).as_ref() != Some(&value) {
            let node = Node::from_json(1, &value);
            self.changes.push(format!("{}: {}", keys.join("."), yaml::to_line(&node)));
            self.root.put(keys, Some(node));
        }
    }

    fn remove(&mut self, keys: &[&str]) {
        if self.root.find(keys).is_some() {
            self.changes.push(format!("{} removed", keys.join(".")));
            self.root.put(keys, None);
        }
    }

    /// Writes the edits, after the backups. Returns a line for each.
    pub fn save(self) -> Result<Vec<String>> {
        let dir = files::folder_of(&self.path);
        let prepared = dir.join(INSTALL_CONFIG_BACKUP);
        let is_ours = std::fs::read(&prepared).is_ok_and(|bytes| bytes == self.bytes);
        if !is_ours {
            files::back_up(&dir.join(INSTALL_CONFIG_ORIGINAL), &self.bytes)?;
        }
        // The installer reads neither UTF-16 without a mark nor an accent in another encoding.
        let untouched =
            self.changes.is_empty() && std::str::from_utf8(&self.bytes).is_ok_and(|text| !text.contains('\0'));
        let bytes = if untouched { self.bytes } else { yaml::to_text(&self.root).into_bytes() };
        if !(is_ours && untouched) {
            write_private(&prepared, &bytes)?;
        }
        if !untouched {
            write_private(&dir.join(INSTALL_CONFIG), &bytes)?;
        }
        Ok(self.changes)
    }
}
