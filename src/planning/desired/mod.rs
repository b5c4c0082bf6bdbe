//! From a [`Cluster`] to the one graph of things that should exist. A topology is only ever data here.

mod layout;
mod machines;
pub mod plan;
pub(super) mod rules;
mod topology;

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use layout::{Layout, Networks};
use rules::Group;

use crate::base::error::{Error, Result};
use crate::base::step::Step;
use crate::config::inventory::{
    API_OFFSET, Balancer, Cluster, Floating, Generation, INGRESS_OFFSET, IgnitionHost, Machine, Provider, Role, Vip,
    nth_address,
};
use crate::openstack::kind::{Key, Kind};
use crate::openstack::record::Record;
use crate::openstack::{
    World, floating_ip, ignition, load_balancer, port, security_group, server, server_group, trunk,
};

/// In the order of their dependencies.
#[derive(Default)]
pub struct Graph {
    pub groups: Vec<security_group::Spec>,
    pub network: Networks,
    /// What gives the nodes their way out.
    pub routes: Vec<Key>,
    pub balancers: Vec<load_balancer::Spec>,
    pub ports: Vec<port::Spec>,
    pub trunks: Vec<trunk::Spec>,
    pub floating_ips: Vec<floating_ip::Spec>,
    pub server_groups: Vec<server_group::Spec>,
    pub ignition: Option<ignition::Spec>,
    pub servers: Vec<server::Spec>,
}

/// What a graph is made from, beside the inventory.
pub struct Wish<'a> {
    pub machines: &'a [Machine],
    /// The record as this run should leave it.
    pub record: Record,
    /// Called only if the bootstrap machine is wanted, since it reads and merges a large file.
    pub bootstrap_config: &'a dyn Fn() -> Result<Arc<[u8]>>,
}

/// The parts of the graph that the machines refer to.
struct Frame<'a> {
    cluster: &'a Cluster,
    layout: Layout,
    api: Option<Key>,
    ingress: Option<Key>,
}

/// `world` only supplies what the user brought: their subnets' ranges and their networks' IDs.
pub fn desired(cluster: &Cluster, wish: Wish, world: &World) -> Result<Graph> {
    let (layout, network) = layout::layout(cluster, world)?;
    let mut graph = Graph { network, routes: layout.routes.clone(), ..Graph::default() };
    let mut frame = Frame { cluster, layout, api: None, ingress: None };
    let (settings, names) = (&cluster.network, &cluster.network.names);

    if let Some((master, worker)) = frame.group(Group::Master).zip(frame.group(Group::Worker)) {
        let ranges: Vec<IpNet> = frame.layout.subnets.iter().map(|subnet| subnet.range).collect();
        let group = |key: Key, group: Group, record: Option<Record>| {
            let pools = cluster.pools().filter(|pool| (pool.role == Role::Worker) == (group == Group::Worker));
            security_group::Spec {
                key,
                rules: rules::of(
                    group,
                    &cluster.security,
                    cluster.workers.iter().any(|pool| pool.nova_compute),
                    &ranges,
                ),
                limits: rules::limits(group, cluster, &ranges),
                nodes: ranges.clone(),
                beside: pools.flat_map(|pool| pool.security_groups.clone()).collect(),
                record,
            }
        };
        graph.groups = vec![group(master, Group::Master, Some(wish.record)), group(worker, Group::Worker, None)];
    }
    if settings.balancer == Balancer::BuiltIn {
        frame.api =
            Some(frame.add_vip(&mut graph, floating_ip::API, &names.api_port, settings.api, API_OFFSET, Group::Master));
        let ingress = frame.add_vip(
            &mut graph,
            floating_ip::INGRESS,
            &names.ingress_port,
            settings.ingress,
            INGRESS_OFFSET,
            Group::Worker,
        );
        frame.ingress = Some(ingress);
    }
    if let Some(infra_id) = &cluster.infra_id {
        if let Balancer::Octavia(provider) = settings.balancer {
            frame.add_balancers(&mut graph, provider, world)?;
        }
        let host = cluster.ignition.host.clone();
        let name = if host == IgnitionHost::Swift {
            ignition::container_name(infra_id)
        } else {
            ignition::image_name(infra_id)
        };
        let hosted = || ignition::Spec {
            key: Kind::Ignition.key(&name),
            host: host.clone(),
            proxy: cluster.ignition.proxy.clone(),
            content: (wish.bootstrap_config)(),
        };
        machines::add(&mut graph, &frame, infra_id, wish.machines, hosted, world);
    }
    Ok(graph)
}

impl Frame<'_> {
    fn group(&self, group: Group) -> Option<Key> {
        let role = if group == Group::Master { "master" } else { "worker" };
        self.cluster.infra_id.as_ref().map(|id| Kind::SecurityGroup.key(format!("{id}-{role}")))
    }

    /// A port on the nodes' network, with those of `addresses` that are of its subnets' families.
    fn port(&self, name: &str, step: Step, addresses: &[IpAddr]) -> port::Spec {
        let in_subnet = |subnet: &port::NodeSubnet| {
            let in_family = addresses.iter().copied().find(|ip| ip.is_ipv6() == subnet.range.addr().is_ipv6());
            (subnet.clone(), in_family)
        };
        port::Spec {
            key: Kind::Port.key(name),
            step,
            network: self.layout.network.clone(),
            addresses: self.layout.subnets.iter().map(in_subnet).collect(),
            groups: Vec::new(),
            groups_can_wait: false,
            pairs: Vec::new(),
            vnic_type: None,
            // Otherwise the restriction would hold nowhere.
            port_security: (self.layout.unfiltered && !self.cluster.security.api_sources.is_empty()).then_some(true),
        }
    }

    fn add_vip(&self, graph: &mut Graph, purpose: &str, name: &str, vip: Vip, offset: u32, group: Group) -> Key {
        let by_default = self.layout.subnets.iter().find_map(|subnet| match subnet.range {
            IpNet::V4(range) => Some(nth_address(range, offset)),
            IpNet::V6(_) => None,
        });
        let addresses: Vec<IpAddr> =
            vip.ipv4.or(by_default).map(IpAddr::from).into_iter().chain(vip.ipv6.map(IpAddr::from)).collect();
        let spec = port::Spec {
            groups: self.group(group).into_iter().collect(),
            groups_can_wait: self.cluster.generation != Generation::InfraId,
            ..self.port(name, Step::Network, &addresses)
        };
        let added = spec.key.clone();
        self.add_floating(graph, purpose, vip.floating, &spec.key, spec.step);
        graph.ports.push(spec);
        added
    }

    fn add_balancers(&self, graph: &mut Graph, provider: Option<Provider>, world: &World) -> Result<()> {
        let (settings, layout) = (&self.cluster.network, &self.layout);
        let [port::NodeSubnet { key: subnet, range: IpNet::V4(range), .. }] = layout.subnets.as_slice() else {
            return Err(Error::refused("os_load_balancer: upi's balancers in Octavia serve only IPv4")
                .hint("Name an IPv4 subnet in os_machines_subnet"));
        };
        // Either provider filters by security groups: amphora on its own port, OVN on the nodes'.
        if layout.unfiltered {
            let message = "os_load_balancer: the nodes' network has no port security, so Octavia would open port 22623";
            return Err(Error::refused(message).hint("Run `openstack network set --enable-port-security` on it"));
        }
        for (purpose, vip, offset) in
            [(floating_ip::API, settings.api, API_OFFSET), (floating_ip::INGRESS, settings.ingress, INGRESS_OFFSET)]
        {
            graph.balancers.push(load_balancer::Spec {
                purpose,
                provider,
                subnet: subnet.clone(),
                nodes: IpNet::V4(*range),
                address: vip.ipv4.unwrap_or(nth_address(*range, offset)).into(),
                api_sources: self.cluster.security.api_sources.clone(),
                routes: layout.routes.clone(),
            });
            self.add_floating(
                graph,
                purpose,
                vip.floating,
                &load_balancer::port_key(&world.owner, purpose),
                Step::Network,
            );
        }
        Ok(())
    }

    /// As upstream, no address leads to a port before that port can have its security group.
    fn add_floating(&self, graph: &mut Graph, purpose: &str, address: Option<Floating>, port: &Key, step: Step) {
        let external = self.cluster.network.external.as_ref().filter(|_| self.cluster.infra_id.is_some());
        if let Some((address, external)) = address.zip(external) {
            graph.floating_ips.push(floating_ip::Spec {
                key: Kind::FloatingIp.key(purpose),
                step,
                address,
                external: Kind::Network.key(external),
                port: port.clone(),
                routes: self.layout.routes.clone(),
            });
        }
    }
}
