//! What no edit can put right, found before the network is made and before the installer runs.

use std::net::IpAddr;

use ipnet::IpNet;

use super::addresses::{is_ipv6, overlap, range_of};
use super::{InstallConfig, Placement, RangeList, platform_in};
use crate::base::error::{Error, Problem, Result};
use crate::config::files::yaml::{Node, Value};
use crate::config::inventory::{Balancer, Cluster, Generation, Inventory};

const MAPS: [&[&str]; 4] =
    [&["networking"], &["controlPlane"], &["platform", "openstack"], &["platform", "openstack", "controlPlanePort"]];
const LISTS: [&[&str]; 6] = [
    &["compute"],
    &["networking", "machineNetwork"],
    &["networking", "clusterNetwork"],
    &["networking", "serviceNetwork"],
    &["platform", "openstack", "apiVIPs"],
    &["platform", "openstack", "ingressVIPs"],
];
/// The keys that decide the nodes' network and number, each list under its map.
const KEYS: [(&[&str], &[&str]); 3] = [
    (&[], &["networking", "controlPlane", "compute"]),
    (&["networking"], &["machineNetwork", "machineCIDR", "clusterNetwork", "serviceNetwork", "networkType"]),
    (
        &["platform", "openstack"],
        &["apiVIP", "apiVIPs", "ingressVIP", "ingressVIPs", "machinesSubnet", "controlPlanePort", "externalDNS"],
    ),
];

impl InstallConfig {
    fn problem(&self, node: &Node, cause: &str, hint: &str) -> Problem {
        Problem::new(format!("{}:{}: {cause}", self.path.display(), node.line)).hint(hint)
    }

    /// Values that cannot be read. `init` would take a default in their place, and `prepare` would write over them.
    pub(super) fn misshapen(&self) -> Vec<Problem> {
        let (root, mut problems) = (&self.root, Vec::new());
        if platform_in(root).is_none() {
            let hint = "upi installs with the platform openstack or none; check that the file is whole";
            problems.push(self.problem(root.get("platform").unwrap_or(root), "platform.openstack is missing", hint));
        }
        for (keys, kind) in MAPS.map(|keys| (keys, "map")).into_iter().chain(LISTS.map(|keys| (keys, "list"))) {
            let Some(node) = root.find(keys) else { continue };
            if !matches!((&node.value, kind), (Value::Map(_), "map") | (Value::List(_), "list")) {
                let cause = format!("{} must be a {kind}", keys.join("."));
                problems.push(self.problem(node, &cause, "check its indentation"));
            }
        }
        // The installer takes a key in any case, so an edit would give it two.
        for (map, known) in KEYS {
            for (key, node) in root.find(map).map(Node::entries).unwrap_or_default() {
                if let Some(right) = known.iter().find(|right| *right != key && right.eq_ignore_ascii_case(key)) {
                    problems.push(self.problem(
                        node,
                        &format!("{key} has the wrong capitals"),
                        &format!("write {right}"),
                    ));
                }
            }
        }
        for list in RangeList::ALL {
            for entry in self.entries(list).iter().filter(|entry| range_of(entry).is_none()) {
                let cause = format!("an entry of {} has no range", list.keys()[0]);
                let hint = if list == RangeList::Services {
                    "write it like 172.30.0.0/16"
                } else {
                    "write it like `cidr: 10.0.0.0/16`"
                };
                problems.push(self.problem(entry, &cause, hint));
            }
        }
        for stem in ["apiVIP", "ingressVIP"] {
            let is_address = |vip: &&Node| vip.text().is_some_and(|text| text.parse::<IpAddr>().is_ok());
            for vip in self.vip_nodes(stem).into_iter().filter(|vip| !is_address(vip)) {
                problems.push(self.problem(vip, &format!("this {stem} is no address"), "write it like 10.0.0.5"));
            }
        }
        let is_count = |node: &Node| node.text().is_some_and(|text| text.parse::<u16>().is_ok());
        if let Some(node) = root.find(&["controlPlane", "replicas"]).filter(|node| !is_count(node)) {
            problems.push(self.problem(node, "controlPlane.replicas is no whole number", "write it like 3"));
        }
        problems
    }

    /// Needs no cloud. The ranges of a subnet of the user's are left to [`Self::check_ranges`].
    pub fn check(&self, inventory: &Inventory) -> Result<()> {
        let network = &inventory.cluster.network;
        let ranges = network.ipv4.map(IpNet::from).into_iter().chain(network.ipv6.as_ref().map(|it| it.range.into()));
        let own_ranges = network.existing_subnets.is_empty().then(|| self.check_ranges(inventory, ranges.collect()));
        let conflicts = Error::refuse_any(self.conflicts(&inventory.cluster));
        Error::all([conflicts].into_iter().chain(own_ranges).filter_map(Result::err))
    }

    fn conflicts(&self, cluster: &Cluster) -> Vec<Problem> {
        let (network, mut problems) = (&cluster.network, Vec::new());
        if let Some(node) = self.network_type().filter(|node| node.text() == Some("Kuryr") && network.kuryr.is_none()) {
            let hint = "set os_networking_type: Kuryr, or choose another type here";
            problems.push(self.problem(node, "networkType is Kuryr, and the inventory's is not", hint));
        }
        if let Some(theirs) = platform_in(&self.root).filter(|theirs| *theirs != cluster.platform) {
            let cause = format!("the platform is {theirs}, but os_platform is {}", cluster.platform);
            problems.push(self.problem(self.root.get("platform").unwrap_or(&self.root), &cause, "remove os_platform"));
        }
        if self.has_no_platform() {
            return problems;
        }
        let network_comes_later = cluster.generation == Generation::InfraId && network.existing_subnets.is_empty();
        if network_comes_later && network.ipv6.is_some() {
            let message =
                "with IPv6 the installer needs the network first, but this inventory names it after the infra ID";
            problems.push(Problem::new(message).hint("set os_generation: '4.21'"));
        }
        if let Some(node) =
            self.platform("machinesSubnet").or(self.platform("controlPlanePort")).filter(|_| network_comes_later)
        {
            let cause = "this names a subnet for the nodes, and the inventory makes another";
            problems.push(self.problem(node, cause, "name the same one in os_machines_subnet, or remove this key"));
        }
        for (stem, vip) in [("apiVIP", network.api), ("ingressVIP", network.ingress)] {
            let is_users = network.balancer == Balancer::UserManaged;
            if is_users && vip.ipv4.is_none() && vip.ipv6.is_none() && self.vips(stem).is_empty() {
                let message = format!("os_{stem}: the installer needs the user-managed balancer's address");
                problems.push(Problem::new(message).hint("set it in the inventory"));
            }
        }
        problems
    }

    /// Whether the pods' and the services' ranges, once edited, suit nodes in `ranges`.
    pub fn check_ranges(&self, inventory: &Inventory, ranges: Vec<IpNet>) -> Result<()> {
        let (placement, mut edited) = (Placement { ranges, ..Placement::default() }, self.clone());
        edited.edit(inventory, &placement);
        let (file, ipv6_first) = (self.path.display(), edited.puts_ipv6_first(&placement.ranges));
        let mut problems = Vec::new();
        for list in [RangeList::Pods, RangeList::Services] {
            let (key, mut ranges) = (list.keys()[0], edited.ranges(list));
            if ranges.is_empty() {
                ranges.extend(list.default_range());
            }
            for nodes in &placement.ranges {
                for range in ranges.iter().filter(|range| overlap(range, nodes)) {
                    let message = format!("{file}: {key} {range} overlaps the nodes' range {nodes}");
                    problems.push(Problem::new(message).hint(format!("set networking.{key} to another range")));
                }
            }
            if !placement.has_family(true) && ranges.iter().any(is_ipv6) {
                let message = format!("{file}: {key} has an IPv6 range, and the inventory gives the nodes none");
                problems.push(
                    Problem::new(message).hint("set os_subnet6_range or os_machines_subnet6, or remove that range"),
                );
            } else if ranges.first().is_some_and(|first| is_ipv6(first) != ipv6_first) {
                let message = format!("{file}: {key} starts with another address family than machineNetwork");
                problems.push(Problem::new(message).hint("put the primary family first in each list"));
            }
        }
        Error::refuse_any(problems)
    }
}
