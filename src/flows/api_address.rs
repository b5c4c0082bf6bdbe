//! Where the API is, for when its name does not resolve.

use std::path::Path;
use std::sync::Arc;

use futures::FutureExt;

use super::ClusterHandle;
use crate::clients::cloud::Cloud;
use crate::clients::kubernetes::Access;
use crate::clients::route::KnownAddresses;
use crate::config::inventory::{Cluster, Floating, Network};
use crate::openstack::floating_ip::{self, FloatingIp};
use crate::openstack::owner::Owner;
use crate::openstack::port::Port;
use crate::openstack::{load_balancer, neutron};

impl ClusterHandle {
    pub fn access(&self, cluster: &Cluster, dir: &Path) -> Access {
        let (cloud, owner) = (self.cloud.impatient(), self.owner.clone());
        let network = cluster.network.clone();
        let locator = move || locate(cloud.clone(), owner.clone(), network.clone()).boxed();
        Access::of(cluster, dir, self.cloud.route()).located_by(Arc::new(locator))
    }
}

/// The cloud is asked only for what the inventory leaves to it.
async fn locate(cloud: Cloud, owner: Owner, network: Network) -> Option<KnownAddresses> {
    let vip = network.api;
    let floating = match vip.floating {
        None => None,
        Some(Floating::Given(address)) => Some(address.into()),
        Some(Floating::Auto) => {
            let all = neutron::list_in_project::<FloatingIp>(&cloud).await.ok()?;
            let ours = all.iter().filter(|ip| ip.purpose(&owner) == Some(floating_ip::API));
            Some(ours.max_by_key(|ip| ip.port_id.is_some())?.address)
        }
    };
    let mut fixed = vip.addresses();
    if fixed.is_empty() && network.balancer.is_octavia() {
        let balancers = load_balancer::list(&cloud).await.ok()?;
        fixed.extend(
            balancers.iter().filter(|it| it.purpose(&owner) == Some(floating_ip::API)).flat_map(|it| it.vip_address),
        );
    } else if fixed.is_empty() {
        let ports = neutron::list::<Port>(&cloud, &[("name", &network.names.api_port)]).await.ok()?;
        fixed = ports.iter().filter(|port| owner.owns(&port.common, true)).flat_map(Port::addresses).collect();
    }
    (floating.is_some() || !fixed.is_empty()).then_some(KnownAddresses { floating, fixed })
}
