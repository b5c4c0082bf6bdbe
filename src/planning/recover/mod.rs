//! From a cluster in the cloud back to the inventory that describes it.

mod network;
mod pools;
mod security;

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::base::error::{Error, Result};
use crate::clients::kubernetes::Node;
use crate::openstack::kind::Kind;
use crate::openstack::naming::Names;
use crate::openstack::port::Port;
use crate::openstack::server::{EXTRA_KEY, Server};
use crate::openstack::{World, reference};
use crate::planning::desired::plan::bootstrap_is_retired;

#[derive(Default)]
pub struct Recovered {
    /// The inventory's variables. Null leaves one unset.
    pub variables: Map<String, Value>,
    pub cluster_name: String,
    /// Where the cluster has records in Designate.
    pub domain: Option<String>,
    /// What the cloud does not tell, each as a phrase.
    pub unknown: Vec<String>,
}

/// A machine, of which only the port may be left.
#[derive(Default, Clone, Copy)]
struct Member<'a> {
    server: Option<&'a Server>,
    port: Option<&'a Port>,
}

/// The machines of each pool, by index.
type Pools<'a> = BTreeMap<String, BTreeMap<usize, Member<'a>>>;

impl Recovered {
    fn set(&mut self, key: &str, value: impl Serialize) {
        self.variables.insert(key.to_owned(), json!(value));
    }
}

/// `nodes` is `None` if the cluster was not asked.
pub fn recover(world: &World, nodes: Option<&[Node]>) -> Result<Recovered> {
    let infra_id = world.owner.infra_id.as_deref().unwrap_or_default();
    let pools = members(world);
    let masters = pools.get("master").into_iter().flat_map(BTreeMap::values).filter(|it| it.server.is_some());
    let Some(port) = masters.filter_map(|master| master.port).next() else {
        return Err(Error::refused(format!("this project has no master of a cluster {infra_id}"))
            .hint("`upi list` shows its clusters; `upi down --infra-id` removes one that has no master"));
    };
    let mut found = Recovered::default();
    infra_id.rsplit_once('-').map_or(infra_id, |(stem, _)| stem).clone_into(&mut found.cluster_name);
    let ranges = network::recover(port, world, &mut found);
    pools::recover(&pools, nodes, world, &mut found);
    security::recover(&ranges, &pools, world, &mut found);
    found.set("os_platform", world.record.has_no_platform.then_some("none"));
    found.set("os_protected", world.record.protected.then_some(true));
    found.set("os_disposable", world.record.disposable.then_some(true));
    found.set("os_ignition_host", world.record.ignition_in_swift.then_some("swift"));
    found.unknown.push("os_ignition and the pools' snippets, which new machines would then lack".into());
    found.unknown.push("os_hooks, os_checks and os_image_source".into());
    if !bootstrap_is_retired(world) {
        found.unknown.push("the installer's Ignition files, without which this install cannot be finished".into());
    }
    Ok(found)
}

fn members(world: &World) -> Pools<'_> {
    let (owner, names, mut pools) = (&world.owner, Names::new(world, None), Pools::new());
    let place = |name: &str| {
        let (pool, index) =
            crate::openstack::naming::place(owner.suffix(name).filter(|_| names.step(name).is_some())?)?;
        Some((pool.to_owned(), index))
    };
    for port in world.ports.iter().filter(|port| owner.owns(&port.common, true)) {
        if let Some((pool, index)) = names.machine(&port.common.name).as_deref().and_then(place) {
            pools.entry(pool).or_default().entry(index).or_default().port = Some(port);
        }
    }
    for server in world.servers.iter().filter(|server| server.is_ours(owner, true) && !server.is_being_deleted()) {
        let Some((pool, index)) = place(&server.name) else { continue };
        let pool = pools.entry(pool).or_default();
        match server.metadata.contains_key(EXTRA_KEY) {
            true => _ = pool.remove(&index),
            false => pool.entry(index).or_default().server = Some(server),
        }
    }
    pools
}

/// The thing's name if that means it alone, and otherwise its ID.
fn reference_to(world: &World, kind: Kind, id: &str) -> String {
    let neutron = world.networks.iter().map(|it| &it.common).chain(world.subnets.iter().map(|it| &it.common));
    let neutron = neutron.chain(world.groups.iter().map(|it| &it.common)).map(|it| (&it.id, &it.name));
    let others =
        world.flavors.iter().map(|it| (&it.id, &it.name)).chain(world.images.iter().map(|it| (&it.id, &it.name)));
    let mut names = neutron.chain(others).filter(|(its, name)| *its == id && !name.is_empty());
    let unique = names.find(|(_, name)| reference::candidates(world, &kind.key(*name)) == [id]);
    unique.map_or(id, |(_, name)| name).to_owned()
}

/// `None` in place of an empty list or map.
fn unless_empty(value: impl Serialize) -> Option<Value> {
    Some(json!(value)).filter(|value| *value != json!([]) && *value != json!({}))
}
