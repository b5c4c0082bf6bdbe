//! The guide's edits. Each keeps every value that it does not have to change.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::InstallConfig;
use super::addresses::is_ipv6;
use crate::config::files::yaml::{self, Node, Value};
use crate::config::inventory::{Balancer, Cluster, Generation, Inventory, Pool};

const NETWORK_TYPE: [&str; 2] = ["networking", "networkType"];
const BALANCER_TYPE: [&str; 4] = ["platform", "openstack", "loadBalancer", "type"];
/// Every Cinder since Train has it. The installer demands a type, for Machines that are then removed.
const DEFAULT_VOLUME_TYPE: &str = "__DEFAULT__";

/// Where the nodes will be, as the inventory or the cloud tells it. IPv4 comes first in each list.
#[derive(Default)]
pub struct Placement {
    pub ranges: Vec<IpNet>,
    pub api_vips: Vec<IpAddr>,
    pub ingress_vips: Vec<IpAddr>,
    /// `None` if the network is made after the installer has run.
    pub attachment: Option<Attachment>,
}

pub struct Attachment {
    pub network: Named,
    /// One for each of the placement's ranges.
    pub subnets: Vec<Named>,
}

pub struct Named {
    pub id: String,
    pub name: String,
}

impl Placement {
    pub(super) fn has_family(&self, ipv6: bool) -> bool {
        self.ranges.iter().any(|range| is_ipv6(range) == ipv6)
    }
}

impl Named {
    /// Whether a filter of the installer's, `{id, name}`, selects this. An empty one selects anything.
    fn passes(&self, filter: Option<&Node>) -> bool {
        let asked = |key| filter?.get(key)?.text().filter(|text| !text.is_empty());
        asked("id").is_none_or(|id| id == self.id) && asked("name").is_none_or(|name| name == self.name)
    }
}

impl InstallConfig {
    pub fn edit(&mut self, inventory: &Inventory, placement: &Placement) {
        let (cluster, ipv6_first) = (&inventory.cluster, self.puts_ipv6_first(&placement.ranges));
        self.set_machine_networks(placement, ipv6_first);
        if !self.has_no_platform() {
            self.edit_platform(cluster, placement, ipv6_first);
        }
        if let Some(kuryr) = cluster.network.kuryr {
            self.set(&NETWORK_TYPE, json!("Kuryr"));
            self.set_kuryr_overlay(kuryr);
        }
        if placement.has_family(true) {
            self.add_ipv6(inventory, placement.has_family(false), ipv6_first);
        }
        self.edit_control_plane(&cluster.masters);
        self.edit_compute_pools(cluster);
    }

    fn edit_platform(&mut self, cluster: &Cluster, placement: &Placement, ipv6_first: bool) {
        self.set_vips("apiVIP", &placement.api_vips, placement, ipv6_first);
        self.set_vips("ingressVIP", &placement.ingress_vips, placement, ipv6_first);
        if let Some(attachment) = &placement.attachment {
            let older_key = cluster.generation == Generation::InfraId && !placement.has_family(true);
            self.attach(attachment, cluster, older_key, ipv6_first);
        }
        // To OpenShift, Octavia's is a balancer of the user's too.
        if cluster.network.balancer != Balancer::BuiltIn {
            self.set(&BALANCER_TYPE, json!("UserManaged"));
        } else if self.root.find(&BALANCER_TYPE).and_then(Node::text) == Some("UserManaged") {
            self.set(&BALANCER_TYPE, json!("OpenShiftManagedDefault"));
        }
    }

    /// Without a name in the file, the installer knows only `OS_CLOUD`.
    pub fn name_cloud(&mut self, name: &str) {
        if self.cloud().is_none_or(str::is_empty) && !self.has_no_platform() {
            self.set(&["platform", "openstack", "cloud"], json!(name));
        }
    }

    fn attach(&mut self, attachment: &Attachment, cluster: &Cluster, older_key: bool, ipv6_first: bool) {
        // The installer refuses resolvers beside a subnet that is already there.
        self.remove(&["platform", "openstack", "externalDNS"]);
        let port = self.platform("controlPlanePort");
        let only = match attachment.subnets.as_slice() {
            [only] if port.is_none() => Some(only.id.as_str()),
            _ => None,
        };
        if let Some(id) =
            only.filter(|id| older_key || self.platform("machinesSubnet").and_then(Node::text) == Some(*id))
        {
            return self.set(&["platform", "openstack", "machinesSubnet"], json!(id));
        }
        if !port.is_some_and(|port| leads_to(port, attachment)) {
            // upi's own go by name, which outlasts `down network`.
            let is_own = cluster.network.existing_subnets.is_empty();
            let filter = |it: &Named| if is_own { json!({"name": it.name}) } else { json!({"id": it.id}) };
            let mut fixed_ips: Vec<Json> = attachment.subnets.iter().map(|it| json!({"subnet": filter(it)})).collect();
            if ipv6_first {
                fixed_ips.reverse();
            }
            let port = json!({"network": filter(&attachment.network), "fixedIPs": fixed_ips});
            self.set(&["platform", "openstack", "controlPlanePort"], port);
        }
        self.remove(&["platform", "openstack", "machinesSubnet"]);
    }

    fn add_ipv6(&mut self, inventory: &Inventory, dual_stack: bool, ipv6_first: bool) {
        // Other vendors' plug-ins do IPv6 too.
        if self.network_type().and_then(Node::text).is_none_or(|name| name.eq_ignore_ascii_case("OpenShiftSDN")) {
            self.set(&NETWORK_TYPE, json!("OVNKubernetes"));
        }
        self.add_ipv6_overlay(inventory.overlay6, dual_stack, ipv6_first);
        if !dual_stack {
            // The installer refuses the first in single-stack IPv6, and the others without the first.
            for key in ["externalNetwork", "apiFloatingIP", "lbFloatingIP", "ingressFloatingIP"] {
                self.remove(&["platform", "openstack", key]);
            }
        }
    }

    fn edit_control_plane(&mut self, masters: &Pool) {
        self.set(&["controlPlane", "replicas"], json!(masters.count));
        if self.root.find(&["controlPlane", "name"]).is_none() {
            self.set(&["controlPlane", "name"], json!("master"));
        }
        for (key, value) in self.lacking_machine_settings(self.root.get("controlPlane"), masters) {
            self.set(&["controlPlane", "platform", "openstack", key], value);
        }
    }

    /// The workers are `upi`'s to make, not the machine API's.
    fn edit_compute_pools(&mut self, cluster: &Cluster) {
        let mut pools = self.root.find(&["compute"]).map(Node::items).unwrap_or_default().to_vec();
        if pools.is_empty() {
            pools.push(Node::from_json(1, &json!({"name": "worker"})));
        }
        let workers = cluster.workers.iter().find(|pool| !pool.flavor.is_empty()).unwrap_or(&cluster.masters);
        let before = self.changes.len();
        for pool in &mut pools {
            let settings = self.lacking_machine_settings(Some(&*pool), workers).into_iter();
            let settings = settings.map(|(key, value)| (vec!["platform", "openstack", key], value));
            for (keys, value) in settings.chain([(vec!["replicas"], json!(0))]) {
                if pool.find(&keys).map(Node::to_json).as_ref() != Some(&value) {
                    let node = Node::from_json(1, &value);
                    self.changes.push(format!("compute.{}: {}", keys.join("."), yaml::to_line(&node)));
                    pool.put(&keys, Some(node));
                }
            }
        }
        if self.changes.len() > before {
            self.root.put(&["compute"], Some(Node::new(1, Value::List(pools))));
        }
    }

    /// The installer refuses a pool without a flavor, even an empty one, and a flavor without a disk or a root volume.
    fn lacking_machine_settings(&self, pool: Option<&Node>, ours: &Pool) -> Vec<(&'static str, Json)> {
        if self.flavor(pool).is_some() || self.has_no_platform() {
            return Vec::new();
        }
        let volume = ours.root_volume.as_ref().filter(|_| self.pool_setting(pool, "rootVolume").is_none());
        let volume = volume.map(|volume| {
            let kind = volume.types.first().map_or(DEFAULT_VOLUME_TYPE, String::as_str);
            let zones = volume.zones.first().map(|zone| ("zones", json!([zone])));
            (
                "rootVolume",
                Json::from_iter([("size", json!(volume.size_gib)), ("type", json!(kind))].into_iter().chain(zones)),
            )
        });
        [("type", json!(ours.flavor))].into_iter().chain(volume).collect()
    }
}

/// Whether a `controlPlanePort` names exactly these subnets already.
fn leads_to(port: &Node, attachment: &Attachment) -> bool {
    let filters: Vec<&Node> = port
        .get("fixedIPs")
        .map(Node::items)
        .unwrap_or_default()
        .iter()
        .filter_map(|ip| ip.find(&["subnet"]))
        .collect();
    let is_named =
        |subnet: &Named| filters.iter().any(|filter| !filter.entries().is_empty() && subnet.passes(Some(*filter)));
    filters.len() == attachment.subnets.len()
        && attachment.subnets.iter().all(is_named)
        && attachment.network.passes(port.get("network"))
}
