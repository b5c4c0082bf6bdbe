//! Which machines are behind each port of `upi`'s balancers.
//!
//! A member has its machine's name, and lasts as long as that machine's port. Others' members stay as they are.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::plan::{Spec, add_in_turn, in_turn};
use super::requests::{self, list_members};
use super::service::{self, Service};
use super::{LoadBalancer, Pool, find, text};
use crate::base::error::{Error, Result};
use crate::base::events::{Progress, Verb};
use crate::base::step::Step;
use crate::base::stop::Stop;
use crate::clients::cloud::{self, Cloud, Request};
use crate::clients::kubernetes::some_of;
use crate::config::inventory::{Machine, Provider};
use crate::openstack::kind::{Key, Kind};
use crate::openstack::naming::{Names, step_of};
use crate::openstack::plan::{Draft, Finding, Planner};
use crate::openstack::{Context, Op, World, floating_ip};

/// With every field that a write of the whole list would otherwise set back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    #[serde(default)]
    name: String,
    address: IpAddr,
    protocol_port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    subnet_id: Option<String>,
    monitor_port: Option<u16>,
    monitor_address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    admin_state_up: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    weight: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backup: Option<bool>,
    #[serde(default, skip_serializing)]
    pub(super) provisioning_status: String,
}

impl Member {
    /// What Octavia tells members apart by.
    fn place(&self) -> (IpAddr, u16) {
        (self.address, self.protocol_port)
    }

    fn is_on(&self) -> bool {
        self.admin_state_up != Some(false)
    }
}

/// Under a monitor, OVN's provider accepts the change and leaves the member offline for good. It has to be made anew.
fn can_enable_again(balancer: &LoadBalancer) -> bool {
    balancer.family() != Provider::Ovn
}

/// Tells the cluster's members from others'.
struct Machines {
    names: Names,
    /// By each address that their ports and servers have.
    by_address: HashMap<IpAddr, String>,
}

impl Machines {
    fn of(world: &World, names: Names) -> Self {
        let ports = world.ports.iter().filter(|port| world.owner.owns(&port.common, true));
        let ports = ports.filter_map(|port| Some((names.machine(&port.common.name)?, port.addresses())));
        let servers =
            world.servers.iter().filter(|it| names.step(&it.name).is_some() && it.is_ours(&world.owner, true));
        let each = servers.map(|server| (server.name.clone(), server.addresses())).chain(ports);
        let by_address = each.flat_map(|(name, all)| all.into_iter().map(move |it| (it, name.clone()))).collect();
        Self { names, by_address }
    }

    /// The machine that a member stands for or stood for, with its step.
    fn behind<'a>(&'a self, member: &'a Member) -> Option<(&'a String, Step)> {
        let name = self.by_address.get(&member.address).unwrap_or(&member.name);
        Some((name, self.names.step(name)?))
    }
}

/// What one step does to one pool.
#[derive(Clone, Default)]
struct Edit {
    /// Machines, each with the key of its port.
    join: Vec<(String, Key)>,
    mend: Vec<(String, IpAddr)>,
    leave: Vec<(String, (IpAddr, u16))>,
}

impl Edit {
    fn describe(&self) -> (Verb, String) {
        let lists = [
            (Verb::Create, "add", Vec::from_iter(self.join.iter().map(|(name, _)| name))),
            (Verb::Update, "set back", self.mend.iter().map(|(name, _)| name).collect()),
            (Verb::Delete, "remove", self.leave.iter().map(|(name, _)| name).collect()),
        ];
        let lists = Vec::from_iter(lists.into_iter().filter(|(.., names)| !names.is_empty()));
        match lists.as_slice() {
            [(verb, _, names)] if *verb != Verb::Update => (*verb, some_of(names)),
            _ => {
                let phrases = lists.iter().map(|(_, word, names)| format!("{word} {}", some_of(names)));
                (Verb::Update, Vec::from_iter(phrases).join("; "))
            }
        }
    }
}

/// `machines` are those that this run makes, and `serves` says whose members this balancer has.
pub fn plan(
    spec: &Spec,
    machines: &[Machine],
    serves: impl Fn(&str) -> bool,
    names: Names,
    world: &World,
    planner: &mut Planner,
) {
    let (owner, known) = (&world.owner, Machines::of(world, names));
    let balancer = find(world, spec.purpose);
    for service in service::of(spec.purpose) {
        let present = balancer.and_then(|it| it.pool(service, owner)).map_or(&[][..], |pool| &pool.members);
        let monitor_port = balancer.and_then(|it| service.monitor_port(it.family()));
        let (mut edits, mut served) = (BTreeMap::<Step, Edit>::new(), BTreeSet::new());
        for member in present {
            let Some((name, step)) = known.behind(member) else {
                let message = format!("also has the member {}", member.address);
                planner.note(Step::Network, Finding::Foreign, &service.name(owner), message);
                continue;
            };
            if !known.by_address.contains_key(&member.address) || member.protocol_port != service.port || !serves(name)
            {
                edits.entry(step).or_default().leave.push((name.clone(), member.place()));
                continue;
            }
            served.insert(name);
            let is_right = member.name == *name && member.is_on() && member.monitor_port == monitor_port;
            if !is_right || member.provisioning_status == "ERROR" {
                edits.entry(step).or_default().mend.push((name.clone(), member.address));
            }
        }
        for machine in machines.iter().filter(|machine| serves(&machine.name)) {
            let port = Kind::Port.key(&machine.port_name);
            if planner.known(&port).is_none() || !served.contains(&machine.name) {
                edits.entry(step_of(machine.pool.role)).or_default().join.push((machine.name.clone(), port));
            }
        }
        for (step, edit) in edits {
            let ((verb, detail), name) = (edit.describe(), service.name(owner));
            let needs =
                Vec::from_iter(edit.join.iter().map(|(_, port)| port.clone()).chain([Kind::MemberPool.key(&name)]));
            let (count, own) = (edit.join.len() + edit.mend.len() + edit.leave.len(), spec.clone());
            let op = Op::new(async move |context, progress| write(context, &own, service, &edit, progress).await);
            let draft = Draft::new(step, verb, &Kind::Members.key(name), op).detail(detail).count(count);
            // The OVN provider makes a subnet's one port for its checks with the first member. Two balancers that do so
            // at once get two ports, and never leave PENDING_UPDATE after that.
            let draft = in_turn(planner, step, "members", draft);
            add_in_turn(planner, step, &spec.key(owner), draft.needs(needs));
        }
    }
}

async fn write(context: &Context, spec: &Spec, service: &Service, edit: &Edit, progress: &Progress) -> Result<()> {
    let mut wanted = edit.mend.clone();
    for (name, port) in &edit.join {
        let address = context.known(port)?.addresses.into_iter().find(|address| spec.nodes.contains(address));
        wanted.push((
            name.clone(),
            address.ok_or_else(|| Error::failed(format!("{name} has no address in {}", spec.nodes)))?,
        ));
    }
    let (owner, subnet_id) = (&context.owner, context.id(&spec.subnet)?);
    let pool = Place {
        balancer_id: context.id(&spec.key(owner))?,
        pool_id: context.id(&Kind::MemberPool.key(service.name(owner)))?,
    };
    if !edit.mend.is_empty() {
        let make_way = |balancer: &LoadBalancer, members: &mut Vec<Member>| {
            let is_mended = |member: &Member| edit.mend.iter().any(|(_, address)| *address == member.address);
            members.retain(|member| can_enable_again(balancer) || member.is_on() || !is_mended(member));
        };
        pool.edit((&context.cloud, &context.stop), progress, make_way).await?;
    }
    let apply = |balancer: &LoadBalancer, members: &mut Vec<Member>| {
        members.retain(|member| edit.leave.iter().all(|(_, place)| *place != member.place()));
        for (name, address) in &wanted {
            let old = members.iter().position(|it| it.place() == (*address, service.port)).map(|at| members.remove(at));
            members.push(Member {
                name: name.clone(),
                address: *address,
                protocol_port: service.port,
                subnet_id: Some(subnet_id.clone()),
                monitor_port: service.monitor_port(balancer.family()),
                monitor_address: old.as_ref().and_then(|old| old.monitor_address),
                admin_state_up: Some(true),
                weight: old.as_ref().and_then(|old| old.weight),
                backup: old.and_then(|old| old.backup),
                provisioning_status: "ACTIVE".into(),
            });
        }
    };
    pool.edit((&context.cloud, &context.stop), progress, apply).await
}

#[derive(Clone)]
struct Place {
    balancer_id: String,
    pool_id: String,
}

impl Place {
    /// One call for any number of members. It replaces the whole list, so that is read just before.
    async fn edit(
        &self,
        (cloud, stop): (&Cloud, &Stop),
        progress: &Progress,
        apply: impl Fn(&LoadBalancer, &mut Vec<Member>),
    ) -> Result<()> {
        let send = async |balancer: &LoadBalancer| {
            let before = list_members(cloud, &self.pool_id).await?;
            let mut members = before.clone();
            apply(balancer, &mut members);
            // The OVN provider answers only when it is done, so an attempt that timed out may well have worked.
            if members.len() == before.len() && members.iter().all(|member| before.contains(member)) {
                return Ok(());
            }
            let request = Request::put(cloud::Service::LoadBalancer, &["lbaas", "pools", &self.pool_id, "members"]);
            cloud.send(request.json(json!({ "members": members }))).await.map(drop)
        };
        requests::change((cloud, stop), &self.balancer_id, progress, send).await
    }
}

/// Some of the cluster's members in one pool.
#[derive(Clone)]
pub struct Selection {
    /// The pool's.
    pub name: String,
    pub machines: Vec<String>,
    pub can_enable_again: bool,
    place: Place,
    members: Vec<(IpAddr, u16)>,
}

/// Of each pool that has any, the members that `pick` accepts by their machine, its step, and whether they are enabled.
pub fn select(world: &World, names: Names, pick: impl Fn(&str, Step, bool) -> bool) -> Vec<Selection> {
    let (owner, known) = (&world.owner, Machines::of(world, names));
    let select = |balancer: &LoadBalancer, service: &Service, pool: &Pool| {
        let ours = pool.members.iter().filter_map(|member| Some((known.behind(member)?, member)));
        let picked = ours.filter(|((name, step), member)| pick(name, *step, member.is_on()));
        let (machines, members) = picked.map(|((name, _), member)| (name.clone(), member.place())).unzip();
        let place = Place { balancer_id: balancer.common.id.clone(), pool_id: text(&pool.fields, "id").to_owned() };
        Selection { name: service.name(owner), machines, can_enable_again: can_enable_again(balancer), place, members }
    };
    let of_balancer = |purpose| {
        service::of(purpose).filter_map(move |service| {
            let balancer = find(world, purpose)?;
            Some(select(balancer, service, balancer.pool(service, owner)?))
        })
    };
    [floating_ip::API, floating_ip::INGRESS]
        .into_iter()
        .flat_map(of_balancer)
        .filter(|it| !it.members.is_empty())
        .collect()
}

impl Selection {
    pub fn balancer_id(&self) -> &str {
        &self.place.balancer_id
    }

    pub fn removal(self) -> Op {
        Op::new(async move |context, progress| {
            let apply = |_: &LoadBalancer, all: &mut Vec<Member>| all.retain(|it| !self.members.contains(&it.place()));
            self.place.edit((&context.cloud, &context.stop), progress, apply).await
        })
    }

    pub async fn enable(&self, enabled: bool, cloud: &Cloud, stop: &Stop, progress: &Progress) -> Result<()> {
        let apply = |_: &LoadBalancer, all: &mut Vec<Member>| {
            let selected = all.iter_mut().filter(|member| self.members.contains(&member.place()));
            selected.for_each(|member| member.admin_state_up = Some(enabled));
        };
        self.place.edit((cloud, stop), progress, apply).await
    }
}
