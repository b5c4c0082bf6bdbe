//! What in an observation is provably this cluster's, and which step of `down` removes it.

use std::collections::HashMap;

use crate::base::step::Step;
use crate::config::inventory::{Cluster, Floating};
use crate::openstack::floating_ip::FloatingIp;
use crate::openstack::kind::Kind;
use crate::openstack::load_balancer::LoadBalancer;
use crate::openstack::naming::{Names, place};
use crate::openstack::neutron::{Common, Resource};
use crate::openstack::owner::Owner;
use crate::openstack::port::Port;
use crate::openstack::security_group::SecurityGroup;
use crate::openstack::server::Server;
use crate::openstack::server_group::ServerGroup;
use crate::openstack::storage::{CINDER_CLUSTER_KEY, MANILA_CLUSTER_KEY, Stored};
use crate::openstack::{World, reference};

pub const EGRESS_OWNER: &str = "OpenShiftEgressIP";
const SERVICE_DESCRIPTION: &str = "Kubernetes external service";
const SERVICE_IP_DESCRIPTION: &str = "Floating IP for Kubernetes external service";

pub struct Owned<'a> {
    pub world: &'a World,
    pub cluster: Option<&'a Cluster>,
    names: Names,
    /// The user's subnets and their networks, which stay whatever marks they bear.
    brought: Vec<&'a str>,
    servers: HashMap<&'a str, &'a Server>,
}

impl<'a> Owned<'a> {
    pub fn new(world: &'a World, cluster: Option<&'a Cluster>) -> Self {
        let named = cluster.into_iter().flat_map(|cluster| &cluster.network.existing_subnets);
        let ids: Vec<&str> = named.flat_map(|name| reference::candidates(world, &Kind::Subnet.key(name))).collect();
        let subnets = world.subnets.iter().filter(|subnet| ids.contains(&subnet.common.id.as_str()));
        let brought = subnets.flat_map(|subnet| [subnet.common.id.as_str(), &subnet.network_id]).collect();
        let mut owned = Self { world, cluster, names: Names::new(world, cluster), brought, servers: HashMap::new() };
        let ours = world.servers.iter().filter(|server| server.is_ours(&world.owner, owned.is_machine(&server.name)));
        owned.servers = ours.map(|server| (server.id.as_str(), server)).collect();
        owned
    }

    pub fn owner(&self) -> &'a Owner {
        &self.world.owner
    }

    pub fn names(&self) -> Names {
        self.names.clone()
    }

    fn infra_id(&self) -> Option<&'a str> {
        self.owner().infra_id.as_deref()
    }

    fn is_machine(&self, name: &str) -> bool {
        self.names.step(name).is_some()
    }

    /// The machine whose primary or extra port has this name.
    fn machine_of_port(&self, name: &str) -> Option<String> {
        self.names.machine(name).or_else(|| {
            let (machine, network) = place(name)?.0.rsplit_once('-')?;
            let is_extra = network.len() == 8 && network.bytes().all(|byte| byte.is_ascii_hexdigit());
            (is_extra && self.is_machine(machine)).then(|| machine.to_owned())
        })
    }

    /// The step for a server of ours: one of the inventory's, or a MachineSet's.
    pub fn step_of(&self, server_name: &str) -> Step {
        self.names.step(server_name).unwrap_or(Step::ComputeNodes)
    }

    fn expects(&self, kind: Kind, name: &str) -> bool {
        let suffixes: &[&str] = match kind {
            Kind::SecurityGroup => &["master", "worker"],
            Kind::Network => &["network", "kuryr-service-network"],
            Kind::Subnet => &["nodes", "nodes-v6", "kuryr-service-subnet"],
            Kind::SubnetPool => &["kuryr-pod-subnetpool"],
            Kind::Router => &["external-router"],
            Kind::Port => &["api-port", "ingress-port"],
            _ => &[],
        };
        let in_inventory = self.cluster.map(|cluster| &cluster.network.names).is_some_and(|names| match kind {
            Kind::Network => name == names.network,
            Kind::Subnet => name == names.subnet || name == names.subnet6,
            Kind::Router => name == names.router,
            Kind::Port => name == names.api_port || name == names.ingress_port,
            _ => false,
        });
        in_inventory
            || self.owner().suffix(name).is_some_and(|suffix| suffixes.contains(&suffix))
            || (kind == Kind::Port && self.machine_of_port(name).is_some())
    }

    pub fn owns<T: Resource>(&self, item: &T) -> bool {
        let common = item.common();
        !self.brought.contains(&common.id.as_str()) && self.owner().owns(common, self.expects(T::KIND, &common.name))
    }

    pub fn among<T: Resource>(&self, items: &'a [T]) -> Vec<&'a T> {
        items.iter().filter(|item| self.owns(*item)).collect()
    }

    fn owns_id<T: Resource>(&self, items: &[T], id: &str) -> bool {
        items.iter().any(|item| item.common().id == id && self.owns(item))
    }

    pub fn servers(&self) -> impl Iterator<Item = &'a Server> {
        self.world.servers.iter().filter(|server| self.servers.contains_key(server.id.as_str()))
    }

    pub fn server(&self, id: &str) -> Option<&'a Server> {
        self.servers.get(id).copied()
    }

    /// The name of the server that a port of ours is for.
    pub fn machine(&self, port: &Port) -> Option<String> {
        self.machine_of_port(&port.common.name)
            .or_else(|| self.server(&port.device_id).map(|server| server.name.clone()))
    }

    /// The server of ours that an egress IP's port serves.
    pub fn egress_server(&self, port: &Port) -> Option<&'a Server> {
        let id =
            port.device_id.strip_prefix(EGRESS_OWNER).map_or(port.device_id.as_str(), |id| id.trim_start_matches('_'));
        self.server(id).filter(|_| self.is_egress(port))
    }

    pub fn is_egress(&self, port: &Port) -> bool {
        port.device_owner == EGRESS_OWNER && self.in_project(&port.common)
    }

    /// An egress port on our own network whose server has already gone.
    pub fn is_stranded_egress(&self, port: &Port) -> bool {
        let has_server = self.world.servers.iter().any(|server| port.device_id.ends_with(&server.id));
        self.is_egress(port) && !has_server && self.owns_id(&self.world.networks, &port.network_id)
    }

    fn in_project(&self, item: &Common) -> bool {
        item.project() == self.owner().project_id
    }

    fn names_cluster(&self, description: &str, phrase: &str) -> bool {
        self.infra_id().is_some_and(|id| description.ends_with(&format!(" {phrase} cluster {id}")))
    }

    pub fn balancers(&self) -> Vec<&'a LoadBalancer> {
        let ours = |balancer: &&LoadBalancer| {
            let Common { description, .. } = &balancer.common;
            // Older releases call every cluster `kubernetes`; then only our own network tells whose it is.
            let unnamed = description.ends_with(" from cluster kubernetes") || !description.contains(" from cluster ");
            let on_our_network = unnamed && self.owns_id(&self.world.networks, &balancer.vip_network_id);
            let for_service = description.starts_with(SERVICE_DESCRIPTION)
                && (self.names_cluster(description, "from") || on_our_network);
            let kuryrs = self.owner().owns(&balancer.common, false);
            self.in_project(&balancer.common) && (for_service || kuryrs)
        };
        self.world.balancers.iter().filter(ours).collect()
    }

    /// Whether it is released rather than unbound.
    pub fn owns_floating(&self, ip: &FloatingIp, balancers: &[&LoadBalancer]) -> bool {
        let network = self.cluster.map(|cluster| &cluster.network);
        let mut given = network
            .into_iter()
            .flat_map(|network| [network.api.floating, network.ingress.floating, network.bootstrap_floating]);
        if given.any(|floating| matches!(floating, Some(Floating::Given(address)) if ip.address == address)) {
            return false;
        }
        let description = &ip.common.description;
        let on_balancer = balancers.iter().any(|balancer| ip.port_id.as_ref() == Some(&balancer.vip_port_id));
        let for_service =
            description.starts_with(SERVICE_IP_DESCRIPTION) && (self.names_cluster(description, "from") || on_balancer);
        self.owns(ip) || (for_service && self.in_project(&ip.common))
    }

    /// A group that the cloud provider made for a Service of ours.
    pub fn is_service_group(&self, group: &SecurityGroup) -> bool {
        let Common { name, description, id, .. } = &group.common;
        if !name.starts_with("lb-sg-") || !self.in_project(&group.common) {
            return false;
        }
        let unnamed = description.ends_with(" in cluster kubernetes") || !description.contains(" in cluster ");
        let on_our_port = || self.world.ports.iter().any(|port| port.security_groups.contains(id) && self.owns(port));
        self.owns(group) || self.names_cluster(description, "in") || (unnamed && on_our_port())
    }

    pub fn server_group_step(&self, group: &ServerGroup) -> Option<Step> {
        match self.owner().suffix(&group.name)? {
            "master" => Some(Step::ControlPlane),
            pool if self.names.pools.contains(pool) => Some(Step::ComputeNodes),
            _ => None,
        }
    }

    /// A MachineSet's group is `worker-<zone>`. Only a member can tell it from one that the user named so.
    pub fn may_be_machine_sets(&self, group: &ServerGroup) -> bool {
        let zoned =
            |name: &str| name.starts_with("worker-") && !name.ends_with("-master") && !name.ends_with("-worker");
        self.owner().suffix(&group.name).is_some_and(zoned) && group.members.iter().all(|id| self.server(id).is_some())
    }

    /// A persistent volume, a share, or a snapshot that the cluster took.
    pub fn is_persistent(&self, item: &Stored) -> bool {
        let Some(id) = self.infra_id() else { return false };
        let in_tree = item.kind == Kind::Volume
            && self.owner().suffix(&item.name).is_some_and(|rest| rest.starts_with("dynamic-pvc-"));
        // Manila's snapshots carry no metadata; as in the installer, they go with their share.
        let of_our_share = item.kind == Kind::ShareSnapshot
            && self
                .world
                .stored
                .iter()
                .any(|share| item.source_id.as_ref() == Some(&share.id) && share.has(MANILA_CLUSTER_KEY, id));
        item.has(CINDER_CLUSTER_KEY, id) || item.has(MANILA_CLUSTER_KEY, id) || in_tree || of_our_share
    }

    /// Whether a router's interface is ours to remove.
    pub fn owns_interface(&self, port: &Port) -> bool {
        let world = self.world;
        let router = world.routers.iter().find(|router| router.common.id == port.device_id);
        let on_our_subnet = || port.fixed_ips.iter().any(|ip| self.owns_id(&world.subnets, &ip.subnet_id));
        // The inventory may have told `up` to join our subnet to the user's router.
        let named = router.is_some_and(|router| self.expects(Kind::Router, &router.common.name)) && on_our_subnet();
        port.is_router_interface() && (router.is_some_and(|router| self.owns(router)) || self.owns(port) || named)
    }
}
