//! The pure plan of `up`: the inventory against one observation.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Wish, desired};
use crate::base::error::{Error, Result};
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::config::inventory::{Cluster, IgnitionHost, Machine, Platform, Role};
use crate::openstack::kind::Kind;
use crate::openstack::naming::{Names, place};
use crate::openstack::plan::{Finding, Plan, Planner, Steps};
use crate::openstack::record::{Phase, Record};
use crate::openstack::{
    World, dns, floating_ip, ignition, load_balancer, network, port, rename, rhcos, router, security_group, server,
    server_group, subnet, subnet_pool, trunk,
};

/// What a run of `up` was asked for.
#[derive(Debug, Clone)]
pub struct Intent {
    pub steps: Steps,
    /// Usually the inventory's. A life-cycle flow adds a surge node, or gives a machine an earlier specification.
    pub machines: Vec<Machine>,
    /// `up bootstrap` by name, which alone brings back a bootstrap that was retired before it was complete.
    pub force_bootstrap: bool,
    /// Masters that may be made again although the cluster is past its bootstrap.
    pub lost_masters: BTreeSet<String>,
    /// The other servers are someone else's concern, and are not reported as surplus.
    pub partial: bool,
}

impl Intent {
    pub fn new(steps: impl IntoIterator<Item = Step>, machines: Vec<Machine>) -> Self {
        Self {
            steps: steps.into_iter().collect(),
            machines,
            force_bootstrap: false,
            lost_masters: BTreeSet::new(),
            partial: false,
        }
    }
}

/// A second bootstrap server can take the API VIP from a live cluster, so any sign of retirement counts.
pub fn bootstrap_is_retired(world: &World) -> bool {
    let (owner, record) = (&world.owner, &world.record);
    let port_name = owner.named("bootstrap-port");
    let has_port =
        world.ports.iter().any(|port| Some(&port.common.name) == port_name.as_ref() && owner.owns(&port.common, true));
    bootstrap_is_complete(world) || record.bootstrap_retired || (has_masters(world) && !has_port)
}

fn bootstrap_is_complete(world: &World) -> bool {
    world.record.phase > Phase::Building || world.bootstrap_complete == Some(true)
}

pub fn has_masters(world: &World) -> bool {
    world.servers.iter().any(|server| server.is_master(&world.owner))
}

pub fn plan(
    cluster: &Cluster,
    intent: &Intent,
    bootstrap_config: &dyn Fn() -> Result<Arc<[u8]>>,
    world: &World,
) -> Result<Plan> {
    if world.record.phase == Phase::Destroying {
        return Err(Error::refused("this cluster is being destroyed")
            .hint("Run `upi down` to finish that; then `upi up` starts afresh"));
    }
    world.record.refuse_stopped()?;
    let retired = bootstrap_is_retired(world);
    let revives = retired && intent.force_bootstrap && !bootstrap_is_complete(world);
    let with_bootstrap = !retired || revives;
    let machines: Vec<Machine> =
        intent.machines.iter().filter(|m| with_bootstrap || m.pool.role != Role::Bootstrap).cloned().collect();
    let named_pools =
        machines.iter().filter(|m| m.pool.role == Role::Worker && m.pool.name != "worker").map(|m| m.pool.name.clone());
    let mut record = Record {
        bootstrap_retired: world.record.bootstrap_retired && !revives,
        protected: cluster.protected.unwrap_or(world.record.protected),
        disposable: cluster.disposable,
        pools: world.record.pools.iter().cloned().chain(named_pools).collect(),
        ..world.record.clone()
    };
    record.credentials.extend(cluster.credential.clone());
    record.ignition_in_swift |= !retired && cluster.ignition.host == IgnitionHost::Swift;
    record.has_balancers |= cluster.network.balancer.is_octavia();
    if !has_masters(world) || !world.record.written {
        record.has_no_platform = cluster.platform == Platform::None;
    }
    if has_masters(world) && (world.record.phase == Phase::Installed || !world.record.written) {
        record.offer_hosts(cluster);
    }
    let mut graph = desired(cluster, Wish { machines: &machines, record, bootstrap_config }, world)?;

    let mut steps = intent.steps.clone();
    if steps.contains(&Step::Bootstrap) {
        steps.insert(Step::Ignition);
    } else if steps.contains(&Step::ControlPlane) {
        // The bootstrap port comes before any master, whichever step is run first.
        graph
            .ports
            .iter_mut()
            .filter(|port| port.step == Step::Bootstrap)
            .for_each(|port| port.step = Step::ControlPlane);
    }
    let mut builder = Planner::new(&steps, "up");
    let planner = &mut builder;
    graph.groups.iter().for_each(|spec| security_group::plan(spec, world, planner));
    rename::plan(cluster, world, planner);
    cluster.image.iter().for_each(|source| rhcos::plan(source, world, planner));
    graph.network.networks.iter().for_each(|spec| network::plan(spec, world, planner));
    graph.network.subnets.iter().for_each(|spec| subnet::plan(spec, world, planner));
    graph.network.subnet_pools.iter().for_each(|spec| subnet_pool::plan(spec, world, planner));
    graph.network.routers.iter().for_each(|spec| router::plan(spec, world, planner));
    graph.ignition.iter().for_each(|spec| ignition::plan(spec, world, planner));
    graph.server_groups.iter().for_each(|spec| server_group::plan(spec, world, planner));
    graph.balancers.iter().for_each(|spec| load_balancer::plan(spec, retired && has_masters(world), world, planner));
    let balancers = Vec::from_iter(graph.balancers.iter().map(|spec| spec.key(&world.owner)));
    port::plan(&graph.ports, &balancers, &graph.routes, world, planner);
    for spec in &graph.balancers {
        let serves = |machine: &str| serves(cluster, spec.purpose, world.owner.suffix(machine).unwrap_or_default());
        load_balancer::members::plan(spec, &machines, serves, Names::new(world, Some(cluster)), world, planner);
    }
    graph.trunks.iter().for_each(|spec| trunk::plan(spec, world, planner));
    floating_ip::plan(&graph.floating_ips, world, planner);
    plan_unset_floating(cluster, with_bootstrap, world, planner);
    dns::plan(cluster, &machines, world, planner);
    // A master that returns empty-handed to a running etcd needs its old member removed first.
    let may_create = |machine: &Machine| {
        machine.pool.role != Role::Master || !retired || intent.lost_masters.contains(&machine.name)
    };
    server::plan(&graph.servers, world, planner, may_create);
    if !intent.partial {
        server::plan_surplus(&intent.machines, world, planner);
        if retired && !revives {
            server::refuse_resize(cluster.masters.count, world, planner);
            super::topology::guard(cluster, world, planner);
        }
    }

    let name = world.owner.named("bootstrap").unwrap_or_default();
    if bootstrap_is_complete(world) && intent.force_bootstrap {
        planner.note(Step::Bootstrap, Finding::Remark, &name, "is not needed any more: bootstrap is complete");
    } else if !with_bootstrap && !bootstrap_is_complete(world) {
        planner.note(Step::Bootstrap, Finding::Remark, &name, "is retired; only `upi up bootstrap` brings it back");
    }
    if let Some(group) = world.master_group().filter(|_| cluster.disposable && !world.record.disposable) {
        let message =
            "was not made disposable and cannot become so, so `reap` leaves the cluster; remove os_disposable";
        planner.note(Step::SecurityGroups, Finding::Drift, &group.common.name, message);
    }
    if cluster.network.existing_subnets.is_empty()
        && !cluster.network.router
        && planner.provided(&Kind::Network.key(&cluster.network.names.network))
    {
        let message = "gets no router, so the nodes' way to the outside has to come from elsewhere";
        planner.note(Step::Network, Finding::Remark, &cluster.network.names.network, message);
    }
    let mut plan = builder.finish();
    if revives && has_masters(world) && world.bootstrap_complete.is_none() {
        for boot in
            plan.actions.iter_mut().filter(|it| it.kind == Kind::Server && it.name == name && it.verb == Verb::Create)
        {
            boot.destructive = true;
            boot.detail += "; the API does not say whether the cluster is running, and this can take its address";
        }
    }
    Ok(plan)
}

/// Whether a machine is behind the balancer for `purpose`. `suffix` is its name without the infra ID.
fn serves(cluster: &Cluster, purpose: &str, suffix: &str) -> bool {
    match place(suffix).map(|(pool, _)| pool) {
        None => purpose == floating_ip::API,
        Some("master") => purpose == floating_ip::API || cluster.security.masters_schedulable,
        Some(pool) => {
            purpose != floating_ip::API && !cluster.workers.iter().any(|it| it.name == pool && it.nova_compute)
        }
    }
}

/// The ports whose floating IP's key has left the inventory.
fn plan_unset_floating(cluster: &Cluster, with_bootstrap: bool, world: &World, planner: &mut Planner) {
    let (settings, names) = (&cluster.network, &cluster.network.names);
    let bootstrap_port = world.owner.named("bootstrap-port").unwrap_or_default();
    let ports = [
        (floating_ip::API, &names.api_port, Step::Network, settings.api.floating),
        (floating_ip::INGRESS, &names.ingress_port, Step::Network, settings.ingress.floating),
        (floating_ip::BOOTSTRAP, &bootstrap_port, Step::Bootstrap, settings.bootstrap_floating),
    ];
    for (purpose, port, step, floating) in ports {
        if floating.is_none() && (with_bootstrap || step != Step::Bootstrap) {
            floating_ip::plan_none(purpose, port, step, world, planner);
        }
    }
}
