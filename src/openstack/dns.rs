//! The cluster's DNS names: kept in Designate when the inventory names a zone, and otherwise told to the user.

use std::net::IpAddr;
use std::time::Duration;

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::json;

use super::naming::{Names, step_of};
use super::neutron::looks_like_id;
use super::owner::{Owner, read_mark};
use super::{Context, Op, World, floating_ip, load_balancer};
use crate::base::error::{Error, Problem, Result};
use crate::base::events::Verb;
use crate::base::redact::shell_word;
use crate::base::step::Step;
use crate::clients::cloud::{ApiError, Cloud, Request, Service};
use crate::config::inventory::{Balancer, Cluster, Floating, Machine, Platform, Vip};
use crate::openstack::kind::{Key, Kind, Knowledge, Known};
use crate::openstack::plan::{Draft, Finding, Planner};

const STEP: Step = Step::Dns;
/// Short, since a cluster that is rebuilt under the same name gets other addresses.
const TTL_SECONDS: u32 = 300;
const REMOVAL_LIMIT: Duration = Duration::from_secs(5 * 60);

/// A record's holder, and its foreseen address.
type Source = (Option<Key>, Option<IpAddr>);

/// One record set of one address.
#[derive(Debug, Clone)]
pub struct Spec {
    name: String,
    /// A machine's record comes and goes with that machine.
    step: Step,
    ipv6: bool,
    /// The floating IP or the port, whose address counts once it exists.
    holder: Option<Key>,
    /// The inventory's word on that address.
    foreseen: Option<IpAddr>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Zone {
    id: String,
    name: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct RecordSet {
    pub id: String,
    pub zone_id: String,
    pub zone_name: String,
    pub name: String,
    #[serde(rename = "type")]
    kind: String,
    records: Vec<String>,
    description: String,
    action: String,
    status: String,
}

/// The inventory's zone, and the name of the cluster within it.
#[derive(Debug, Clone)]
pub struct Place {
    zone: Zone,
    domain: String,
}

impl Spec {
    fn kind(&self) -> &'static str {
        if self.ipv6 { "AAAA" } else { "A" }
    }

    fn address(&self, holder: Option<&Known>) -> Option<IpAddr> {
        let held = holder.and_then(|known| known.addresses.iter().copied().find(|ip| ip.is_ipv6() == self.ipv6));
        held.or(self.foreseen)
    }

    /// As a zone file has it, if the address is known.
    pub fn line(&self, knowledge: &Knowledge) -> Option<String> {
        let address = self.address(self.holder.as_ref().and_then(|key| knowledge.get(key)))?;
        Some(format!("{} IN {} {address}", self.name, self.kind()))
    }
}

impl RecordSet {
    /// Designate shows a deleted one until its name servers have dropped it.
    fn is_live(&self) -> bool {
        self.action != "DELETE" && self.status != "DELETED"
    }

    pub fn is_ours(&self, owner: &Owner) -> bool {
        self.is_live() && owner.marked(&self.description)
    }

    fn has_only(&self, address: Option<IpAddr>) -> bool {
        matches!(self.records.as_slice(), [only] if address.is_some() && only.parse().ok() == address)
    }

    /// The machine whose name it is, with that machine's step.
    pub fn machine(&self, names: &Names) -> Option<(&str, Step)> {
        let (label, _) = self.name.split_once('.')?;
        Some((label, names.step(label)?))
    }

    pub fn removal(&self) -> (Key, Op) {
        (key(&self.name, &self.kind), Op::with(self, delete))
    }
}

fn key(name: &str, kind: &str) -> Key {
    Kind::DnsRecord.key(format!("{name} {kind}"))
}

fn absolute(name: &str) -> String {
    format!("{}.", name.trim_end_matches('.').to_ascii_lowercase())
}

/// `api` and `*.apps` under `domain`, in each address family. A floating IP stands for its VIP.
///
/// With the platform `none` the nodes run no name server, and also need `api-int` and the names of `machines`.
pub fn specs(cluster: &Cluster, machines: &[Machine], world: &World, domain: &str) -> Vec<Spec> {
    let (network, mut specs) = (&cluster.network, Vec::new());
    let brought =
        |ipv6: bool| world.subnets_named(&network.existing_subnets).any(|subnet| subnet.cidr.addr().is_ipv6() == ipv6);
    let (has_ipv4, has_ipv6) = (network.ipv4.is_some() || brought(false), network.ipv6.is_some() || brought(true));
    let mut add = |label: &str, step: Step, ipv4: Source, ipv6: Source| {
        let both = [(has_ipv4, false, ipv4), (has_ipv6, true, ipv6)].into_iter();
        let known = both.filter(|(wanted, _, (holder, foreseen))| *wanted && (holder.is_some() || foreseen.is_some()));
        let name = absolute(&format!("{label}.{domain}"));
        specs.extend(known.map(|(_, ipv6, (holder, foreseen))| Spec {
            name: name.clone(),
            step,
            ipv6,
            holder,
            foreseen,
        }));
    };
    let has_no_platform = cluster.platform == Platform::None;
    let internal = ("api-int", floating_ip::API, &network.names.api_port, Vip { floating: None, ..network.api });
    let public = [
        ("api", floating_ip::API, &network.names.api_port, network.api),
        ("*.apps", floating_ip::INGRESS, &network.names.ingress_port, network.ingress),
    ];
    for (label, purpose, port, vip) in public.into_iter().chain(has_no_platform.then_some(internal)) {
        let port = match network.balancer {
            Balancer::BuiltIn => Some(Kind::Port.key(port)),
            Balancer::Octavia(_) => Some(load_balancer::port_key(&world.owner, purpose)),
            Balancer::UserManaged => None,
        };
        let ipv4 = match vip.floating {
            Some(Floating::Given(address)) => (None, Some(address.into())),
            Some(Floating::Auto) => (Some(Kind::FloatingIp.key(purpose)), None),
            None => (port.clone(), vip.ipv4.map(IpAddr::from)),
        };
        add(label, STEP, ipv4, (port, vip.ipv6.map(IpAddr::from)));
    }
    for machine in machines.iter().filter(|_| has_no_platform) {
        let port = (Some(Kind::Port.key(&machine.port_name)), None);
        add(&machine.name, step_of(machine.pool.role), port.clone(), port);
    }
    specs
}

/// The record sets with our mark, in whichever zone.
pub async fn list_marked(cloud: &Cloud, owner: &Owner) -> Result<Vec<RecordSet>, ApiError> {
    if !cloud.has(Service::Dns) {
        return Ok(Vec::new());
    }
    cloud.list(Request::get(Service::Dns, &["recordsets"]).query("description", owner.mark()), "recordsets").await
}

async fn list_named(cloud: &Cloud, zone_id: &str, name: &str) -> Result<Vec<RecordSet>, ApiError> {
    let request = Request::get(Service::Dns, &["zones", zone_id, "recordsets"]).query("name", name);
    let mut sets: Vec<RecordSet> = cloud.list(request, "recordsets").await?;
    // To the filter, the star of `*.apps` is a pattern too.
    sets.retain(|set| !name.starts_with('*') || set.name.eq_ignore_ascii_case(name));
    Ok(sets)
}

/// Finds `zone`. Where the installer's files no longer tell the `domain`, the zone is taken for the base domain.
pub async fn locate(cloud: &Cloud, zone: &str, domain: Option<String>, cluster_name: &str) -> Result<Place> {
    if !cloud.has(Service::Dns) {
        return Err(Error::refused("os_dns_zone: this cloud has no Designate")
            .hint("Remove the key; `upi up` then prints the records to create"));
    }
    let all = || Request::get(Service::Dns, &["zones"]);
    let zones: Vec<Zone> = if looks_like_id(zone) {
        Vec::from_iter(cloud.find(Request::get(Service::Dns, &["zones", zone]), "").await?)
    } else {
        cloud.list(all().query("name", absolute(zone)), "zones").await?
    };
    let zone = match zones.as_slice() {
        [zone] => zone.clone(),
        [] => {
            let others: Vec<Zone> = cloud.list(all(), "zones").await?;
            let names: Vec<&str> = others.iter().map(|zone| zone.name.as_str()).take(10).collect();
            let hint = if names.is_empty() {
                "Create it with `openstack zone create`".to_owned()
            } else {
                format!("It has: {}", names.join(", "))
            };
            return Err(Error::refused(format!("os_dns_zone: this project has no zone `{zone}`")).hint(hint));
        }
        several => {
            let ids: Vec<&str> = several.iter().map(|zone| zone.id.as_str()).collect();
            return Err(Error::refused(format!(
                "os_dns_zone: {} zones are named `{zone}`: {}",
                ids.len(),
                ids.join(", ")
            ))
            .hint("Give the ID of the right one"));
        }
    };
    let (apex, label) = (absolute(&zone.name), absolute(cluster_name));
    let domain = domain.map_or_else(
        || if apex.starts_with(&label) { apex.clone() } else { format!("{label}{apex}") },
        |domain| absolute(&domain),
    );
    if domain != apex && !domain.ends_with(&format!(".{apex}")) {
        return Err(Error::refused(format!("os_dns_zone: the cluster's domain {domain} is not in the zone {apex}"))
            .hint("Name the zone of install-config's baseDomain"));
    }
    Ok(Place { zone, domain })
}

/// Ours, and whatever else has one of our names.
pub async fn observe(
    cloud: &Cloud,
    owner: &Owner,
    platform: Platform,
    place: &Place,
) -> Result<Vec<RecordSet>, ApiError> {
    let machines = owner.named("*").unwrap_or_default();
    let labels =
        ["api", "*.apps"].into_iter().chain(["api-int", &machines].into_iter().filter(|_| platform == Platform::None));
    let names = Vec::from_iter(labels.map(|label| absolute(&format!("{label}.{}", place.domain))));
    let named = try_join_all(names.iter().map(|name| list_named(cloud, &place.zone.id, name)));
    let (named, marked) = tokio::try_join!(named, list_marked(cloud, owner))?;
    let mut sets = [named.concat(), marked].concat();
    sets.sort_by(|a, b| a.id.cmp(&b.id));
    sets.dedup_by(|a, b| a.id == b.id);
    Ok(sets)
}

pub fn plan(cluster: &Cluster, machines: &[Machine], world: &World, planner: &mut Planner) {
    let place = match &world.dns {
        None => return,
        Some(Ok(place)) => place,
        Some(Err(error)) => return error.problems.iter().for_each(|problem| planner.refuse(STEP, problem.clone())),
    };
    let specs = specs(cluster, machines, world, &place.domain);
    let at = |spec: &Spec, set: &RecordSet| {
        set.zone_id == place.zone.id && set.name.eq_ignore_ascii_case(&spec.name) && set.is_live()
    };
    let names = Names::new(world, Some(cluster));
    // A machine that this run is not about keeps its record for as long as anything of it is left.
    let stays = |set: &RecordSet| {
        let has_port = |name: &str| world.ports.iter().any(|port| port.common.name == names.part(name, "port"));
        let is_left =
            |name: &str| machines.iter().all(|it| it.name != name) && (world.server(name).is_some() || has_port(name));
        set.machine(&names).is_some_and(|(name, _)| is_left(name))
    };
    for set in world.record_sets.iter().filter(|set| set.is_ours(&world.owner)) {
        if !specs.iter().any(|spec| at(spec, set) && set.kind == spec.kind()) && !stays(set) {
            let (key, op) = set.removal();
            planner.add(Draft::new(STEP, Verb::Delete, &key, op).detail("not needed"));
        }
    }
    for spec in &specs {
        let found =
            world.record_sets.iter().find(|set| at(spec, set) && (set.kind == spec.kind() || set.kind == "CNAME"));
        plan_one(spec, found, &place.zone, world, planner);
    }
}

fn plan_one(spec: &Spec, found: Option<&RecordSet>, zone: &Zone, world: &World, planner: &mut Planner) {
    let (key, holder) = (key(&spec.name, spec.kind()), spec.holder.as_ref().and_then(|holder| planner.known(holder)));
    let address = spec.address(holder);
    let mut detail =
        address.map_or_else(|| format!("in {}", zone.name), |address| format!("{address} in {}", zone.name));
    let op = Op::with(&(spec.clone(), zone.id.clone(), found.map(|set| set.id.clone())), write);
    let draft = match found {
        None => Draft::create(spec.step, &key, op),
        Some(set) if set.has_only(address) => {
            if set.status == "ERROR" {
                planner.note(
                    spec.step,
                    Finding::Drift,
                    &key.name,
                    "is in ERROR: Designate could not bring it to its name servers",
                );
            }
            return;
        }
        Some(set) if set.is_ours(&world.owner) => {
            detail += &format!(", in place of {}", set.records.join(", "));
            Draft::new(spec.step, Verb::Update, &key, op)
        }
        Some(set) => {
            let problem = Problem::new(format!(
                "{} already has the {} record {}, which is not this cluster's",
                set.name,
                set.kind,
                set.records.join(", ")
            ));
            return planner.refuse(
                spec.step,
                problem.hint(match read_mark(&set.description) {
                    Some((other, _)) => {
                        let other = shell_word(other);
                        format!("Remove it with `upi down dns --infra-id {other}`, or give this cluster another name")
                    }
                    None => format!(
                        "Delete record set {} from the zone, or remove os_dns_zone and keep the records yourself",
                        set.id
                    ),
                }),
            );
        }
    };
    planner.add(draft.detail(detail).needs(spec.holder.clone()));
}

/// Updates the record set `id`, or creates one.
async fn write(context: &Context, (spec, zone_id, id): &(Spec, String, Option<String>)) -> Result<()> {
    let cloud = &context.cloud;
    let holder = spec.holder.as_ref().map(|holder| context.known(holder)).transpose()?;
    let address =
        spec.address(holder.as_ref()).ok_or_else(|| Error::failed("its port has no address of that family"))?;
    if let Some(id) = id {
        cloud
            .send(Request::put(Service::Dns, &["zones", zone_id, "recordsets", id]).json(json!({"records": [address]})))
            .await?;
        return Ok(());
    }
    let mut body = json!({"name": spec.name, "type": spec.kind(), "records": [address], "ttl": TTL_SECONDS, "description": context.owner.mark()});
    let present =
        || async { Ok(list_named(cloud, zone_id, &spec.name).await?.into_iter().find(|set| set.kind == spec.kind())) };
    let look = || async { present().await.map(|set: Option<RecordSet>| set.filter(|set| set.is_ours(&context.owner))) };
    let wait = context.stop.wait(REMOVAL_LIMIT);
    loop {
        let request = Request::post(Service::Dns, &["zones", zone_id, "recordsets"]).json(body.clone());
        match cloud.create(request, "", look).await {
            // Ours is below the cloud's least TTL, which it does not publish. The zone's own always passes.
            Err(error)
                if error.neutron_type() == Some("invalid_ttl")
                    && body.as_object_mut().is_some_and(|body| body.remove("ttl").is_some()) => {}
            Err(error) if error.neutron_type() == Some("duplicate_recordset") => match present().await? {
                Some(set) if set.is_ours(&context.owner) => return Ok(()),
                Some(set) if set.is_live() => return Err(error.into()),
                _ => wait.pause("Designate is still deleting an earlier record of this name").await?,
            },
            outcome => return Ok(outcome.map(drop)?),
        }
    }
}

async fn delete(context: &Context, RecordSet { zone_id, id, .. }: &RecordSet) -> Result<()> {
    Ok(context.cloud.delete(Request::delete(Service::Dns, &["zones", zone_id, "recordsets", id])).await?)
}
