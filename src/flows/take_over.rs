//! Observes a cluster that is known only by its infra ID, closely enough to write its inventory.

use std::collections::BTreeSet;

use super::ClusterHandle;
use crate::base::error::{Problem, Result};
use crate::clients::cloud::{ApiError, Cloud};
use crate::clients::kubernetes::{Access, Kube};
use crate::openstack::neutron::{Resource, list_by, list_named, merged};
use crate::openstack::router::Router;
use crate::openstack::{World, flavor, image, server};
use crate::planning::recover::{Recovered, recover};
use crate::planning::teardown::Removal;

/// `known`, the rest of `ids`, and their namesakes, so that a name can be told from an ambiguous one.
async fn with_namesakes<T: Resource>(cloud: &Cloud, known: Vec<T>, ids: BTreeSet<&str>) -> Result<Vec<T>, ApiError> {
    let used: Vec<T> = list_by(cloud, "id", &Vec::from_iter(ids.into_iter().map(str::to_owned))).await?;
    let names = used.iter().map(|it| it.common().name.clone()).filter(|name| !name.is_empty());
    let namesakes = list_named(cloud, &Vec::from_iter(names)).await?;
    Ok(merged([known, used, namesakes]))
}

impl ClusterHandle {
    /// `access` leads to the cluster's API, if anything does.
    pub async fn recover(&self, access: Option<Access>) -> Result<Recovered> {
        let (cloud, (world, unread)) = (&self.cloud, self.survey(None, &Removal::of(&[], false)).await?);
        let ports = || world.ports.iter().filter(|port| world.owner.owns(&port.common, true));
        let floating = world.floating_ips.iter().filter_map(|ip| ip.floating_network_id.as_deref());
        let outside = world.routers.iter().filter_map(Router::gateway_network).chain(floating);
        let networks = ports().map(|port| port.network_id.as_str()).chain(outside).collect();
        let subnets = ports().flat_map(|port| &port.fixed_ips).map(|ip| ip.subnet_id.as_str()).collect();
        let groups = ports().flat_map(|port| &port.security_groups).map(String::as_str).collect();
        let images = async {
            let ids = world.servers.iter().filter_map(|server| server::image_of(server, &world)).cloned();
            let used = image::list_named(cloud, &Vec::from_iter(ids), &[]).await?;
            let names = used.iter().map(|image| image.name.clone()).filter(|name| !name.is_empty());
            let mut images = image::list_named(cloud, &Vec::from_iter(names), &[]).await?;
            images.retain(|image| used.iter().all(|it| it.id != image.id));
            Ok([used, images].concat())
        };
        let (networks, subnets, groups, flavors, images) = tokio::try_join!(
            with_namesakes(cloud, world.networks.clone(), networks),
            with_namesakes(cloud, world.subnets.clone(), subnets),
            with_namesakes(cloud, world.groups.clone(), groups),
            flavor::list(cloud),
            images,
        )?;
        let mut nodes = None;
        if let Some(access) = access {
            let kube = Kube::open(&access, &self.events, &self.stop).await?;
            let listed = kube.briefly(kube.all_nodes()).await;
            nodes = listed.inspect_err(|error| self.events.warn(Problem::new(error.to_string()))).ok();
            self.stop.check()?;
        }
        let mut found = recover(&World { networks, subnets, groups, flavors, images, ..world }, nodes.as_deref())?;
        found.unknown.extend(unread.iter().map(|error| format!("what one service holds, since {error}")));
        Ok(found)
    }
}
