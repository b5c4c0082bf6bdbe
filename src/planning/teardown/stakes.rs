//! What a removal loses if it cannot look into one of the services that a cluster can do without.

use super::Removal;
use crate::base::step::Step;
use crate::clients::cloud::Service;
use crate::config::inventory::{Cluster, IgnitionHost, Platform};
use crate::openstack::World;
use crate::planning::teardown::owned::Owned;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stake {
    /// The service is not asked.
    Nothing,
    /// Nothing there is expected to go, so a failure is only told.
    Slight,
    /// Something there may have to go. The cluster had this user's rights, so a closed service holds nothing.
    Possible,
    /// `upi` put something there, so no refusal can mean that the service is closed.
    Certain,
}

/// `world` may be empty, for a look that starts before the machines are known.
pub fn of(service: Service, cluster: Option<&Cluster>, removal: &Removal, world: &World) -> Stake {
    if world.owner.infra_id.is_none() {
        return Stake::Nothing;
    }
    let asked = |steps: &[Step]| steps.iter().any(|step| removal.steps.contains(step));
    let persistent = asked(&[Step::Volumes]) && removal.delete_volumes;
    let machines = asked(&[Step::Bootstrap, Step::ControlPlane, Step::ComputeNodes]);
    // Whether the removal takes what `upi` makes there, whether it made any, and whether it takes the cluster's own.
    let (takes_upis, used, takes_clusters) = match service {
        Service::LoadBalancer => {
            let used = cluster.is_some_and(|it| it.network.balancer.is_octavia()) || world.record.has_balancers;
            (used && machines, used, asked(&[Step::LoadBalancers, Step::Network]))
        }
        Service::ObjectStore => {
            let declared = cluster.is_some_and(|cluster| cluster.ignition.host == IgnitionHost::Swift);
            (asked(&[Step::Ignition]), declared || world.record.ignition_in_swift, asked(&[Step::Containers]))
        }
        Service::Volume => {
            let declared = cluster.is_some_and(|cluster| cluster.pools().any(|pool| pool.root_volume.is_some()));
            let seen = Owned::new(world, cluster).servers().any(|server| server.image_id.is_none());
            (machines, declared || seen, persistent)
        }
        Service::Share => (false, false, persistent),
        Service::Dns => {
            let used = cluster.is_some_and(|cluster| cluster.dns_zone.is_some());
            let has_machines = cluster.map_or(world.record.has_no_platform, |it| used && it.platform == Platform::None);
            (asked(&[Step::Dns]) || (machines && has_machines), used, false)
        }
        _ => (false, false, false),
    };
    // To list the storage that stays, and the volumes that hold the image.
    let reports = matches!(service, Service::Volume | Service::Share) && asked(&[Step::Volumes])
        || service == Service::Volume && asked(&[Step::Image]);
    if used && (takes_upis || takes_clusters) {
        if world.master_group().is_some() { Stake::Certain } else { Stake::Possible }
    } else if takes_clusters || takes_upis && cluster.is_none() {
        Stake::Possible
    } else if (takes_upis || reports) && removal.part_of != Some(Step::BootstrapCleanup) {
        // The inventory may have lost a key since something was made.
        Stake::Slight
    } else {
        Stake::Nothing
    }
}
