//! Networks.

use std::cell::Cell;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::json;

use super::neutron::{self, Common, Resource};
use super::repair::Repair;
use super::{Context, Op, World};
use crate::base::error::Result;
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::openstack::kind::{Key, Kind};
use crate::openstack::plan::{Draft, Finding, Planner};

const STEP: Step = Step::Network;
/// Keeps the MTU that the network was made with, which the cluster's overlay is sized for.
const MTU_TAG: &str = "upi-mtu=";

#[derive(Debug, Clone)]
pub struct Spec {
    pub key: Key,
    pub mtu: Option<u32>,
    pub tags: Vec<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Network {
    #[serde(flatten)]
    pub common: Common,
    pub subnets: Vec<String>,
    pub shared: bool,
    #[serde(rename = "router:external")]
    pub external: bool,
    pub mtu: Option<u32>,
    pub dns_domain: String,
    admin_state_up: Option<bool>,
    /// What its new ports get, unless they ask otherwise.
    pub port_security_enabled: Option<bool>,
}

impl Resource for Network {
    const KIND: Kind = Kind::Network;
    const FIELDS: &'static [&'static str] =
        &["subnets", "shared", "router:external", "mtu", "dns_domain", "admin_state_up", "port_security_enabled"];

    fn common(&self) -> &Common {
        &self.common
    }
}

impl Network {
    fn first_mtu(&self) -> Option<u32> {
        self.common.tags.iter().find_map(|tag| tag.strip_prefix(MTU_TAG)?.parse().ok())
    }
}

pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    let key = &spec.key;
    let found = neutron::choose(planner, world, STEP, key, &world.networks, |network| network.subnets.len());
    let unrecorded = found.as_ref().map(|found| found.item).filter(|network| network.first_mtu().is_none());
    let first_mtu = unrecorded.and_then(|network| spec.mtu.filter(|_| world.servers.is_empty()).or(network.mtu));
    // For a new network, the reply to its creation tells.
    let shared = (spec.clone(), Rc::new(Cell::new(first_mtu)));
    match &found {
        None => planner.add(Draft::create(STEP, key, Op::with(&shared, create))),
        Some(found) if !found.ours => {
            let message = "was not made for this cluster; it is used, and `down` leaves it";
            planner.note(STEP, Finding::Remark, &key.name, message);
            return check_users(found.item, STEP, planner);
        }
        Some(found) => plan_repair(spec, found.item, world, planner),
    }
    let lacks = |tag: &&String| found.as_ref().is_none_or(|found| !found.item.common.tags.contains(tag));
    let tags: Vec<String> = spec.tags.iter().filter(lacks).cloned().collect();
    if !tags.is_empty() {
        let detail = format!("tag {}", tags.join(", "));
        let op = Op::with(&shared, async move |context, (spec, mtu)| tag(context, &spec.key, mtu.get(), &tags).await);
        planner.add(Draft::new(STEP, Verb::Update, key, op).detail(detail).needs([key.clone()]));
    }
}

/// A network of the user's is never changed, but an outage there is the cluster's too.
pub fn check_users(network: &Network, step: Step, planner: &mut Planner) {
    if network.admin_state_up == Some(false) {
        let message = "is administratively down, and not the cluster's to change: `openstack network set --enable`";
        planner.note(step, Finding::Drift, network.common.label(), message);
    }
}

fn plan_repair(spec: &Spec, network: &Network, world: &World, planner: &mut Planner) {
    let mut repair = Repair::of_flag("admin_state_up", network.admin_state_up);
    repair.switch_on("port_security_enabled", network.port_security_enabled);
    match (network.mtu, spec.mtu, network.first_mtu()) {
        (Some(mtu), Some(wanted), first) if mtu != wanted => {
            if world.servers.is_empty() || first == Some(wanted) {
                repair.set("mtu", wanted.into(), format!("MTU {wanted} in place of {mtu}"));
            } else {
                let message =
                    format!("has MTU {mtu}, but os_network_mtu is {wanted}; it cannot change under running nodes");
                planner.note(STEP, Finding::Drift, &spec.key.name, message);
            }
        }
        // The cloud's operator may have had to lower it, so it is not simply raised again.
        (Some(mtu), None, Some(first)) if mtu < first => {
            let message = format!(
                "has MTU {mtu}, but the cluster was built for {first}; set os_network_mtu to the one that it is to have"
            );
            planner.note(STEP, Finding::Drift, &spec.key.name, message);
        }
        _ => {}
    }
    repair.plan(STEP, &spec.key, planner);
}

/// The MTU's tag goes first, since only a lack of the others brings a later run back here.
async fn tag(context: &Context, key: &Key, mtu: Option<u32>, tags: &[String]) -> Result<()> {
    let (cloud, id, mtu) = (&context.cloud, context.id(key)?, mtu.map(|mtu| format!("{MTU_TAG}{mtu}")));
    Ok(neutron::add_tags(cloud, Kind::Network, &id, &[mtu.as_slice(), tags].concat()).await?)
}

async fn create(context: &Context, (spec, first_mtu): &(Spec, Rc<Cell<Option<u32>>>)) -> Result<()> {
    let mut fields = spec.mtu.map_or(json!({}), |mtu| json!({ "mtu": mtu }));
    // Where it is off by default, no security group would apply.
    if context.cloud.has_extension("port-security").await? {
        fields["port_security_enabled"] = true.into();
    }
    let made: Network = neutron::create(context, &spec.key, fields).await?;
    first_mtu.set(made.mtu);
    if let Some(warning) = made.mtu.filter(|_| spec.mtu.is_none()).and_then(|mtu| small_mtu(&spec.key.name, mtu)) {
        context.events.warn(warning);
    }
    Ok(())
}

/// A new network's MTU is the cloud's choice, so its maker asks this too.
pub fn small_mtu(network: &str, mtu: u32) -> Option<crate::base::error::Problem> {
    const LEAST_MTU: u32 = 1400;
    (mtu < LEAST_MTU).then(|| {
        crate::base::error::Problem::new(format!(
            "network `{network}` has MTU {mtu}, and OVN-Kubernetes has trouble below {LEAST_MTU}"
        ))
        .hint("Raise it with os_network_mtu if the cloud allows, or use a provider network")
    })
}
