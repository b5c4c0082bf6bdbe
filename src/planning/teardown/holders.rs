//! Names what is in a teardown's way, as its owner would know it.

use super::owned::Owned;
use crate::openstack::World;
use crate::openstack::neutron::Common;
use crate::openstack::port::Port;
use crate::openstack::storage::Stored;

fn named(noun: &str, name: Option<&str>, id: &str) -> String {
    match name.filter(|name| !name.is_empty()) {
        Some(name) => format!("{noun} `{name}` ({id})"),
        None => format!("{noun} {id}"),
    }
}

pub fn resource(noun: &str, common: &Common) -> String {
    named(noun, Some(&common.name), &common.id)
}

pub fn server(world: &World, id: &str) -> String {
    named("server", world.servers.iter().find(|server| server.id == id).map(|server| server.name.as_str()), id)
}

/// With whatever uses it.
pub fn port(world: &World, port: &Port) -> String {
    let (own, device) = (resource("port", &port.common), port.device_id.as_str());
    let user = if let Some(balancer) = world.balancers.iter().find(|it| it.vip_port_id == port.common.id) {
        resource("load balancer", &balancer.common)
    } else if device.is_empty() {
        return own;
    } else if port.is_router_interface() {
        let router = world.routers.iter().find(|router| router.common.id == device);
        named("router", router.map(|router| router.common.name.as_str()), device)
    } else if port.device_owner.starts_with("compute:") {
        server(world, device)
    } else {
        format!("{} {device}", port.device_owner)
    };
    format!("{own} of {user}")
}

/// Others' servers that a volume is attached to. One that has just been deleted may still be listed, and is none.
pub fn of_volume(owned: &Owned, volume: &Stored) -> Vec<String> {
    let world = owned.world;
    let is_strangers = |id: &&str| owned.server(id).is_none() && world.servers.iter().any(|server| server.id == *id);
    volume.servers().filter(is_strangers).map(|id| server(world, id)).collect()
}
