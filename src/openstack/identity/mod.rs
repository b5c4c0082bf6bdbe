//! Gives each observed thing back the name that the cluster gave it, so that no planner has to think of renames.
//!
//! Anyone in the project can rename anything, so a thing is known by its mark and by what it is attached to.
//!
//! | Kind | Known by |
//! |---|---|
//! | Master group | Its record, else the masters' ports. The worker group is the other marked one, or the workers' |
//! | Network, subnet, router, subnet pool | The mark, or the tag and what is attached |
//! | VIP port | The mark or tag, and its address |
//! | Server | `upi-machine`, else its port, else being its pool's only missing machine. If none tells, `up` refuses |
//! | Node's port, trunk, root volume | The server or port that it is attached to |
//! | Image | `upi_name`, else the bootstrap server's `upi-ignition`, or the source's checksum |

mod machines;
mod network;

pub use machines::{restore_machines, unlisted_servers};
pub use network::{holds_record, restore_network};

use super::World;
use super::neutron::Common;
use super::owner::Owner;
use crate::base::step::Step;
use crate::openstack::kind::Kind;

/// A thing that the cloud lists under another name than the one that the [`World`] now has for it.
#[derive(Debug, Clone)]
pub struct Renamed {
    pub kind: Kind,
    pub id: String,
    pub given: String,
    pub listed: String,
    /// The step of `up` that names it back. `None` for a thing of the user's.
    pub step: Option<Step>,
}

fn name_of<'a>(world: &'a mut World, kind: Kind, id: &str) -> Option<&'a mut String> {
    fn among<'a>(mut all: impl Iterator<Item = &'a mut Common>, id: &str) -> Option<&'a mut String> {
        all.find(|common| common.id == id).map(|common| &mut common.name)
    }
    match kind {
        Kind::SecurityGroup => among(world.groups.iter_mut().map(|it| &mut it.common), id),
        Kind::Network => among(world.networks.iter_mut().map(|it| &mut it.common), id),
        Kind::Subnet => among(world.subnets.iter_mut().map(|it| &mut it.common), id),
        Kind::SubnetPool => among(world.subnet_pools.iter_mut().map(|it| &mut it.common), id),
        Kind::Router => among(world.routers.iter_mut().map(|it| &mut it.common), id),
        Kind::Port => among(world.ports.iter_mut().map(|it| &mut it.common), id),
        Kind::Trunk => among(world.trunks.iter_mut().map(|it| &mut it.common), id),
        Kind::Server => world.servers.iter_mut().find(|it| it.id == id).map(|it| &mut it.name),
        Kind::Volume => world.stored.iter_mut().find(|it| it.id == id).map(|it| &mut it.name),
        Kind::Image | Kind::Ignition => world.images.iter_mut().find(|it| it.id == id).map(|it| &mut it.name),
        _ => None,
    }
}

fn give(world: &mut World, kind: Kind, id: &str, given: &str, step: Option<Step>) {
    if let Some(name) = name_of(world, kind, id).filter(|name| name.as_str() != given) {
        let listed = std::mem::replace(name, given.to_owned());
        world.renamed.push(Renamed { kind, id: id.to_owned(), given: given.to_owned(), listed, step });
    }
}

/// Made by `upi` or by the playbooks. What the cluster makes for itself has the tag too, and says so in its description.
fn is_built(item: &Common, owner: &Owner) -> bool {
    let by_cluster = || owner.infra_id.as_ref().is_some_and(|id| item.description.contains(id));
    owner.owns(item, false) && (owner.marked(&item.description) || !by_cluster())
}
