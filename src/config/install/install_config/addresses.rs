//! The lists of ranges and of VIPs. Their order says which address family is primary, so an edit keeps it.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::{InstallConfig, Placement};
use crate::config::files::yaml::{Node, Value};
use crate::config::inventory::{Kuryr, Overlay6};

/// What the installer takes where the file is silent.
const DEFAULT_PODS: &str = "10.128.0.0/14";
const DEFAULT_HOST_PREFIX: u8 = 23;
const DEFAULT_SERVICES: &str = "172.30.0.0/16";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RangeList {
    Machines,
    Pods,
    Services,
}

impl RangeList {
    pub(super) const ALL: [Self; 3] = [Self::Machines, Self::Pods, Self::Services];

    /// Its key under `networking`, and the older one that the installer still reads.
    pub(super) fn keys(self) -> [&'static str; 2] {
        match self {
            Self::Machines => ["machineNetwork", "machineCIDR"],
            Self::Pods => ["clusterNetwork", "clusterNetworks"],
            Self::Services => ["serviceNetwork", "serviceCIDR"],
        }
    }

    pub(super) fn default_range(self) -> Option<IpNet> {
        match self {
            Self::Machines => None,
            Self::Pods => DEFAULT_PODS.parse().ok(),
            Self::Services => DEFAULT_SERVICES.parse().ok(),
        }
    }
}

pub(super) fn range_of(entry: &Node) -> Option<IpNet> {
    entry.get("cidr").unwrap_or(entry).text()?.parse().ok()
}

pub(super) fn is_ipv6(range: &IpNet) -> bool {
    range.addr().is_ipv6()
}

pub(super) fn overlap(one: &IpNet, other: &IpNet) -> bool {
    one.contains(other) || other.contains(one)
}

fn in_family(entry: &Node, ipv6: bool) -> bool {
    range_of(entry).is_some_and(|range| is_ipv6(&range) == ipv6)
}

fn new_entry(value: &Json) -> Node {
    Node::from_json(1, value)
}

/// Adds an item of a family that the list lacks.
fn add<T>(list: &mut Vec<T>, item: T, is_primary: bool) {
    list.insert(if is_primary { 0 } else { list.len() }, item);
}

impl InstallConfig {
    /// As the newer key would list them.
    pub(super) fn entries(&self, list: RangeList) -> Vec<Node> {
        let [newer, older] = list.keys().map(|key| self.root.find(&["networking", key]));
        match (newer.map(Node::items).unwrap_or_default(), older, list) {
            ([], Some(older), RangeList::Machines) => {
                vec![Node::new(older.line, Value::Map(vec![("cidr".to_owned(), older.clone())]))]
            }
            ([], Some(older), RangeList::Pods) => older.items().to_vec(),
            ([], Some(older), RangeList::Services) => vec![older.clone()],
            (entries, ..) => entries.to_vec(),
        }
    }

    pub fn ranges(&self, list: RangeList) -> Vec<IpNet> {
        self.entries(list).iter().filter_map(range_of).collect()
    }

    fn set_entries(&mut self, list: RangeList, entries: Vec<Node>) {
        if entries != self.entries(list) {
            let [newer, older] = list.keys();
            self.put(&["networking", newer], Node::new(1, Value::List(entries)));
            self.remove(&["networking", older]);
        }
    }

    /// `stem` is `apiVIP` or `ingressVIP`.
    pub(super) fn vip_nodes(&self, stem: &str) -> Vec<&Node> {
        match self.platform(&format!("{stem}s")).map(Node::items).unwrap_or_default() {
            [] => self.platform(stem).filter(|vip| vip.text() != Some("")).into_iter().collect(),
            listed => listed.iter().collect(),
        }
    }

    pub fn vips(&self, stem: &str) -> Vec<IpAddr> {
        self.vip_nodes(stem).into_iter().filter_map(|vip| vip.text()?.parse().ok()).collect()
    }

    /// Whether IPv6 is the primary family of a cluster whose nodes are in `ranges`.
    pub(super) fn puts_ipv6_first(&self, ranges: &[IpNet]) -> bool {
        let first = RangeList::ALL.iter().find_map(|list| self.ranges(*list).first().copied());
        ranges.iter().any(is_ipv6) && (ranges.iter().all(is_ipv6) || first.as_ref().is_some_and(is_ipv6))
    }

    /// The nodes' range takes the place of one that it overlaps, or else of the first of its family.
    pub(super) fn set_machine_networks(&mut self, placement: &Placement, ipv6_first: bool) {
        let mut entries = self.entries(RangeList::Machines);
        entries.retain(|entry| placement.has_family(false) || in_family(entry, true));
        for range in &placement.ranges {
            // The installer wants the exact range of a subnet that it is told of.
            let serves = |listed: IpNet| {
                listed == *range
                    || (placement.attachment.is_none() && listed == listed.trunc() && listed.contains(range))
            };
            if entries.iter().filter_map(range_of).any(serves) {
                continue;
            }
            let overlaps = |entry: &Node| range_of(entry).is_some_and(|listed| overlap(&listed, range));
            let (entry, ipv6) = (new_entry(&json!({"cidr": range})), is_ipv6(range));
            if let Some(place) = entries.iter().position(overlaps) {
                entries.retain(|entry| !overlaps(entry));
                entries.insert(place, entry);
            } else if let Some(first) = entries.iter_mut().find(|entry| in_family(entry, ipv6)) {
                *first = entry;
            } else {
                add(&mut entries, entry, ipv6 == ipv6_first);
            }
        }
        self.set_entries(RangeList::Machines, entries);
    }

    /// Gives the pods and the services a range in each of the nodes' families, and none in IPv4 without it.
    pub(super) fn add_ipv6_overlay(&mut self, overlay: Overlay6, dual_stack: bool, ipv6_first: bool) {
        let pods = [
            json!({"cidr": DEFAULT_PODS, "hostPrefix": DEFAULT_HOST_PREFIX}),
            json!({"cidr": overlay.pods, "hostPrefix": overlay.host_prefix}),
        ];
        let services = [json!(DEFAULT_SERVICES), json!(overlay.services)];
        for (list, defaults) in [(RangeList::Pods, pods), (RangeList::Services, services)] {
            let mut entries = self.entries(list);
            entries.retain(|entry| dual_stack || in_family(entry, true));
            for (ipv6, default) in [false, true].into_iter().zip(defaults) {
                if (ipv6 || dual_stack) && !entries.iter().any(|entry| in_family(entry, ipv6)) {
                    add(&mut entries, new_entry(&default), ipv6 == ipv6_first);
                }
            }
            self.set_entries(list, entries);
        }
    }

    pub(super) fn set_kuryr_overlay(&mut self, kuryr: Kuryr) {
        if self.ranges(RangeList::Services) != [IpNet::from(kuryr.services)] {
            self.set_entries(RangeList::Services, vec![new_entry(&json!(kuryr.services))]);
        }
        let (mut entries, wanted) =
            (self.entries(RangeList::Pods), json!({"cidr": kuryr.pods, "hostPrefix": kuryr.host_prefix}));
        let place = entries.iter().position(|entry| range_of(entry) == Some(kuryr.pods.into()));
        match entries.get_mut(place.unwrap_or(0)) {
            Some(entry) if entry.to_json() == wanted => {}
            Some(entry) => *entry = new_entry(&wanted),
            None => entries.push(new_entry(&wanted)),
        }
        self.set_entries(RangeList::Pods, entries);
    }

    /// A VIP in a family that `wanted` says nothing of stays, if the nodes have that family.
    pub(super) fn set_vips(&mut self, stem: &str, wanted: &[IpAddr], placement: &Placement, ipv6_first: bool) {
        if wanted.is_empty() {
            return;
        }
        let given = self.vips(stem);
        let successor = |old: &IpAddr| {
            let new = wanted.iter().find(|new| new.is_ipv6() == old.is_ipv6());
            new.or(Some(old).filter(|old| placement.has_family(old.is_ipv6()))).copied()
        };
        let mut vips: Vec<IpAddr> = given.iter().filter_map(successor).collect();
        vips.dedup();
        for vip in wanted {
            if !vips.contains(vip) {
                add(&mut vips, *vip, vip.is_ipv6() == ipv6_first);
            }
        }
        let plural = format!("{stem}s");
        match vips.as_slice() {
            same if same == given => {}
            // Releases before 4.12 know only the singular key, so a file that has only that one keeps it.
            [vip] if self.platform(stem).is_some() && self.platform(&plural).is_none() => {
                self.set(&["platform", "openstack", stem], json!(vip));
            }
            _ => {
                self.set(&["platform", "openstack", &plural], json!(vips));
                self.remove(&["platform", "openstack", stem]);
            }
        }
    }
}
