//! What the plan will still create, against what the project has free.

use std::collections::BTreeMap;

use serde_json::Value;

use super::sizing::flavor_of;
use super::{Case, Findings};
use crate::base::error::Result;
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::clients::cloud::{ApiError, Request, Service};
use crate::config::inventory::Role;
use crate::openstack::kind::Kind;
use crate::openstack::server::{Server, Spec, Start};
use crate::openstack::{Op, floating_ip, neutron, root_volume};

/// Neutron gives each new group an egress rule for each address family.
const DEFAULT_RULES: i64 = 2;
/// OVN takes one port on a network for metadata; each DHCP agent takes one.
const MOST_DHCP_PORTS: i64 = 3;
/// The marks on each server, and those that name bootstrap's config and credential.
const OWN_METADATA: u64 = 3;
const SHIM_METADATA: u64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Item {
    Instances,
    Cores,
    Ram,
    ServerGroups,
    Volumes,
    Gigabytes,
    Neutron(Kind),
}

impl Item {
    fn service(self) -> Service {
        match self {
            Item::Neutron(_) => Service::Network,
            Item::Volumes | Item::Gigabytes => Service::Volume,
            _ => Service::Compute,
        }
    }

    fn label(self) -> String {
        match self {
            Item::Instances => "instances".to_owned(),
            Item::Cores => "cores".to_owned(),
            Item::Ram => "RAM (MiB)".to_owned(),
            Item::ServerGroups => "server groups".to_owned(),
            Item::Volumes => "volumes".to_owned(),
            Item::Gigabytes => "volume gigabytes".to_owned(),
            Item::Neutron(Kind::FloatingIp) => "floating IPs".to_owned(),
            Item::Neutron(kind) => format!("{}s", neutron::singular(kind).replace('_', " ")),
        }
    }

    /// The limit and what is used of it, unless there is no limit.
    fn allowance(self, reply: &Value) -> Option<(i64, i64)> {
        let (figures, limit, used) = match self {
            Item::Instances => (reply, "maxTotalInstances", "totalInstancesUsed"),
            Item::Cores => (reply, "maxTotalCores", "totalCoresUsed"),
            Item::Ram => (reply, "maxTotalRAMSize", "totalRAMUsed"),
            Item::ServerGroups => (reply, "maxServerGroups", "totalServerGroupsUsed"),
            Item::Volumes => (reply, "maxTotalVolumes", "totalVolumesUsed"),
            Item::Gigabytes => (reply, "maxTotalVolumeGigabytes", "totalGigabytesUsed"),
            Item::Neutron(kind) => (&reply[neutron::singular(kind)], "limit", "used"),
        };
        let count = |key: &str| figures[key].as_i64().unwrap_or_default();
        Some((figures[limit].as_i64().filter(|limit| *limit >= 0)?, count(used).saturating_add(count("reserved"))))
    }
}

#[derive(Default)]
struct Demand(BTreeMap<Item, i64>);

impl Demand {
    fn add(&mut self, item: Item, amount: i64) {
        let total = self.0.entry(item).or_default();
        *total = total.saturating_add(amount);
    }

    fn of(&self, item: Item) -> i64 {
        self.0.get(&item).copied().unwrap_or_default()
    }

    /// Of the plan's actions in the steps that `counts` accepts.
    fn planned(case: &Case, counts: impl Fn(Step) -> bool) -> Self {
        let mut demand = Self::default();
        for action in case.plan.actions.iter().filter(|action| counts(action.step)) {
            match (&action.op, action.kind) {
                (Op::Boot(spec, None | Some(Start::Replace(_))), _) => demand.add_boot(case, spec),
                _ if action.verb != Verb::Create => {}
                (_, Kind::ServerGroup) => demand.add(Item::ServerGroups, 1),
                (_, Kind::RouterInterface | Kind::LoadBalancer) => demand.add(Item::Neutron(Kind::Port), 1),
                (_, Kind::SecurityGroup) => {
                    demand.add(Item::Neutron(Kind::SecurityGroup), 1);
                    demand.add(Item::Neutron(Kind::Rules), DEFAULT_RULES);
                }
                (_, kind) if neutron::has(kind) => demand.add(Item::Neutron(kind), signed(action.count)),
                _ => {}
            }
        }
        demand
    }

    fn add_boot(&mut self, case: &Case, spec: &Spec) {
        let (machine, flavor) = (&spec.machine, flavor_of(case, &spec.machine.pool));
        self.add(Item::Instances, 1);
        self.add(Item::Cores, flavor.map_or(0, |flavor| signed(flavor.vcpus)));
        self.add(Item::Ram, flavor.map_or(0, |flavor| signed(flavor.ram)));
        if let Some(volume) = &machine.pool.root_volume {
            self.add(Item::Volumes, 1);
            self.add(Item::Gigabytes, volume.size_gib.into());
        }
        // A failed server and its volume are deleted first.
        self.add_present(case, &machine.name, -1);
    }

    /// Adds `sign` times what the server of this name and its root volumes take up now.
    fn add_present(&mut self, case: &Case, name: &str, sign: i64) {
        let world = case.world;
        if let Some(Server { flavor_id, .. }) = world.server(name) {
            let flavor = world.flavors.iter().find(|flavor| Some(&flavor.id) == flavor_id.as_ref());
            self.add(Item::Instances, sign);
            self.add(Item::Cores, sign * flavor.map_or(0, |flavor| signed(flavor.vcpus)));
            self.add(Item::Ram, sign * flavor.map_or(0, |flavor| signed(flavor.ram)));
        }
        for volume in world.stored.iter().filter(|volume| root_volume::server_name(volume, &world.owner) == Some(name))
        {
            self.add(Item::Volumes, sign);
            self.add(Item::Gigabytes, sign * signed(volume.size));
        }
    }

    /// What the bootstrap's removal will give back.
    fn of_bootstrap(case: &Case) -> Self {
        let (world, mut demand) = (case.world, Self::planned(case, |step| step == Step::Bootstrap));
        demand.add_present(case, &world.owner.named("bootstrap").unwrap_or_default(), 1);
        let port = world.owner.named("bootstrap-port").and_then(|name| case.id(Kind::Port, &name));
        demand.add(Item::Neutron(Kind::Port), port.is_some().into());
        let allocated = world.floating_ips.iter().any(|ip| ip.purpose(&world.owner) == Some(floating_ip::BOOTSTRAP));
        demand.add(Item::Neutron(Kind::FloatingIp), allocated.into());
        demand
    }
}

fn signed(amount: impl TryInto<i64>) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

async fn read(case: &Case<'_>, service: Service) -> Result<Value, ApiError> {
    let cloud = &case.run.handle.cloud;
    if service == Service::Network {
        return cloud.send(Request::get(service, &["quotas", cloud.project_id(), "details"])).await?.field("quota");
    }
    let limits: Value = cloud.send(Request::get(service, &["limits"])).await?.field("limits")?;
    Ok(limits["absolute"].clone())
}

pub async fn check(case: &Case<'_>, findings: &mut Findings) -> Result<()> {
    let mut demand = Demand::planned(case, |_| true);
    demand.0.retain(|item, amount| *amount > 0 && case.run.handle.cloud.has(item.service()));
    let needed = |service: &Service| demand.0.keys().any(|item| item.service() == *service);
    let services = [Service::Compute, Service::Network, Service::Volume].into_iter().filter(needed);
    let mut replies = BTreeMap::new();
    for (service, reply) in
        futures::future::join_all(services.map(async |service| (service, read(case, service).await))).await
    {
        replies.extend(findings.readable(&format!("{}'s quota", service.name()), reply)?.map(|reply| (service, reply)));
    }
    let allowance = |item: Item| item.allowance(replies.get(&item.service())?);
    let free = |item: Item| allowance(item).map_or(i64::MAX, |(limit, used)| limit.saturating_sub(used).max(0));
    let short: Vec<Item> = demand.0.keys().copied().filter(|item| demand.of(*item) > free(*item)).collect();

    let (first, bootstrap) = (Demand::planned(case, |step| step != Step::ComputeNodes), Demand::of_bootstrap(case));
    let least = |item: Item| first.of(item).max(demand.of(item).saturating_sub(bootstrap.of(item)));
    let fits_in_turn = !short.is_empty() && short.iter().all(|item| least(*item) <= free(*item));
    findings.workers_wait = fits_in_turn && case.intent.steps.contains(&Step::BootstrapCleanup);
    for &item in short.iter().filter(|_| !findings.workers_wait).collect::<Vec<_>>() {
        let Some((limit, used)) = allowance(item) else { continue };
        let (label, need) = (item.label(), demand.of(item));
        let message = format!("quota for {label}: {need} needed, {} free ({used} of {limit} in use)", free(item));
        let raise = format!("Free some, or have the limit raised to {}", used.saturating_add(need));
        findings.fault(
            message,
            match least(item) {
                _ if fits_in_turn => {
                    format!("{raise}; or run all of `upi up`, where the workers wait for bootstrap's removal")
                }
                least if least < need => {
                    format!("{raise}; with {}, the workers wait for bootstrap's removal", used.saturating_add(least))
                }
                _ => raise,
            },
        );
    }

    let (ports, spare) = (
        Item::Neutron(Kind::Port),
        free(Item::Neutron(Kind::Port)).saturating_sub(demand.of(Item::Neutron(Kind::Port))),
    );
    if demand.of(Item::Neutron(Kind::Network)) > 0 && demand.of(ports) > 0 && (0..MOST_DHCP_PORTS).contains(&spare) {
        let message = format!(
            "the quota leaves {spare} ports to spare, and most clouds take 1 to {MOST_DHCP_PORTS} for DHCP on a new network"
        );
        findings.warn(message, "Have the limit for ports raised");
    }
    let members = replies.get(&Service::Compute).and_then(|limits| limits["maxServerGroupMembers"].as_i64());
    members.filter(|limit| *limit >= 0).into_iter().for_each(|limit| check_members(case, limit, findings));
    let items = replies.get(&Service::Compute).and_then(|limits| limits["maxServerMeta"].as_u64());
    items.into_iter().for_each(|limit| check_metadata(case, limit, findings));
    if replies.contains_key(&Service::Volume) {
        super::volume_quota::check(case, findings).await?;
    }
    Ok(())
}

fn check_metadata(case: &Case, limit: u64, findings: &mut Findings) {
    for pool in case.pools() {
        let own = OWN_METADATA + if pool.role == Role::Bootstrap { SHIM_METADATA } else { 0 };
        let count = pool.metadata.len() as u64 + own;
        if count > limit {
            let message =
                format!("quota for metadata items: a {} server needs {count}, and the limit is {limit}", pool.name);
            findings.fault(message, format!("Remove {} from its metadata, or have the limit raised", count - limit));
        }
    }
}

/// This limit holds for each group on its own.
fn check_members(case: &Case, limit: i64, findings: &mut Findings) {
    let mut joining: BTreeMap<&str, usize> = BTreeMap::new();
    for op in case.ops() {
        if let Op::Boot(spec, None) = op
            && let Some(group) = &spec.group
        {
            *joining.entry(&group.name).or_default() += 1;
        }
    }
    for (name, new) in joining {
        let group =
            case.world.server_groups.iter().find(|group| Some(group.id.as_str()) == case.id(Kind::ServerGroup, name));
        let total = signed(new + group.map_or(0, |group| group.members.len()));
        if total > limit {
            let message = format!("quota for server group members: `{name}` needs {total}, and the limit is {limit}");
            findings.fault(
                message,
                format!("Have the limit raised to {total}, or split the workers among os_compute_pools"),
            );
        }
    }
}
