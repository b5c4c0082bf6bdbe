//! The cluster's resources as OpenStack's services describe them, with each server's console and fault.

use futures::future::{join_all, try_join_all};
use serde_json::{Value, json};

use super::{Content, Piece, file_name};
use crate::base::error::{Error, Result};
use crate::clients::cloud::{Cloud, Request, Service};
use crate::openstack::World;
use crate::openstack::kind::Kind;
use crate::openstack::neutron::{self, Resource};
use crate::openstack::server::{self, Server};
use crate::planning::teardown::owned::Owned;

const CONSOLE_LINES: usize = 10_000;
const IDS_PER_QUERY: usize = 40;

/// `unread` says what the survey had to leave out of `world`.
pub async fn evidence(cloud: &Cloud, world: &World, unread: Vec<Error>) -> Vec<Piece> {
    let owned = Owned::new(world, None);
    // The ports that a survey finds are the cluster's, or are on its network, where a stranger may be the fault.
    let on_a_port = |id: &String| world.ports.iter().any(|port| port.common.id == *id);
    let addresses =
        world.floating_ips.iter().filter(|ip| owned.owns(*ip) || ip.port_id.as_ref().is_some_and(on_a_port));
    let networks = world
        .networks
        .iter()
        .filter(|network| owned.owns(*network) || world.ports.iter().any(|port| port.network_id == network.common.id));
    let subnets =
        world.subnets.iter().filter(|subnet| networks.clone().any(|network| network.common.id == subnet.network_id));
    let wanted = [
        ids(owned.among(&world.groups)),
        ids(subnets),
        ids(networks.clone()),
        ids(owned.among(&world.routers)),
        ids(&world.ports),
        ids(addresses),
        ids(world.trunks.iter().filter(|trunk| on_a_port(&trunk.port_id))),
    ];
    let resources = join_all(wanted.iter().map(async |(kind, ids)| {
        (format!("openstack/{}.json", neutron::collection(*kind)), described(cloud, *kind, ids).await)
    }));
    let (mut pieces, machines) =
        tokio::join!(resources, join_all(owned.servers().map(|server| machine(cloud, server))));
    pieces.extend(machines.into_iter().flatten());

    let images = world.images.iter().map(|image| entry("image", &image.id, &image.name, &image.status));
    let balancers = owned.balancers().into_iter();
    let balancers = balancers.map(|lb| entry("load-balancer", &lb.common.id, &lb.common.name, &lb.provisioning_status));
    let stored =
        world.stored.iter().filter(|item| owned.is_persistent(item) || world.owner.suffix(&item.name).is_some());
    let stored = stored.map(|item| entry(&item.kind.noun(), &item.id, &item.name, &item.status));
    pieces
        .push(("openstack/other.json".to_owned(), Ok(Content::Json(images.chain(balancers).chain(stored).collect()))));
    pieces.extend(unread.into_iter().map(|error| ("openstack/other.json".to_owned(), Err(error))));
    pieces
}

fn ids<'a, T: Resource + 'a>(items: impl IntoIterator<Item = &'a T>) -> (Kind, Vec<&'a str>) {
    (T::KIND, items.into_iter().map(|item| item.common().id.as_str()).collect())
}

fn entry(kind: &str, id: &str, name: &str, status: &str) -> Value {
    json!({"kind": kind, "id": id, "name": name, "status": status})
}

/// With every field, where a survey reads only those that a plan needs.
async fn described(cloud: &Cloud, kind: Kind, ids: &[&str]) -> Result<Content> {
    let (collection, key) = (neutron::collection(kind), neutron::plural(kind));
    let lists = ids.chunks(IDS_PER_QUERY).map(|ids| {
        let request = Request::get(Service::Network, &[collection]);
        cloud.list::<Value>(ids.iter().fold(request, |request, id| request.query("id", id)), &key)
    });
    Ok(Content::Json(try_join_all(lists).await?.into_iter().flatten().collect()))
}

async fn machine(cloud: &Cloud, server: &Server) -> Vec<Piece> {
    // Without a microversion Nova shows no user data, even to an administrator.
    let details = cloud.find::<Value>(Request::get(Service::Compute, &["servers", &server.id]), "server");
    let (details, console) = tokio::join!(details, server::console_log(cloud, &server.id, CONSOLE_LINES));
    // Names are not unique.
    let stem =
        format!("servers/{}.{}", file_name(&server.name), file_name(&server.id.chars().take(8).collect::<String>()));
    let mut pieces =
        vec![(format!("{stem}.json"), details.map(|details| Content::Json(json!(details))).map_err(Into::into))];
    // A server that never reached a host has no console, and its fault says why.
    if console.is_ok() || server.is_active() {
        pieces.push((format!("{stem}.console.log"), console.map(Content::Text).map_err(Into::into)));
    }
    pieces
}
