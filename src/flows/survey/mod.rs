//! One observation for `down`, which looks by marks and through parents rather than by the inventory's names.

mod side_services;

use std::collections::{BTreeSet, HashSet};

use futures::future::try_join_all;

use super::ClusterHandle;
use super::observe::when;
use crate::base::error::{Error, Result};
use crate::base::step::Step;
use crate::clients::cloud::ApiError;
use crate::config::inventory::Cluster;
use crate::openstack::neutron::{self, Resource, list_by, list_in_project, merged};
use crate::openstack::port::Port;
use crate::openstack::security_group::SecurityGroup;
use crate::openstack::server::Server;
use crate::openstack::{World, credential, identity, ignition, image, root_volume, server, server_group, token};
use crate::planning::teardown::owned::{EGRESS_OWNER, Owned};
use crate::planning::teardown::{Gaps, Removal};

fn ids<T: Resource>(items: Vec<&T>) -> Vec<String> {
    items.into_iter().map(|item| item.common().id.clone()).collect()
}

impl ClusterHandle {
    /// A quick look, for a reader that removes nothing. Also returns why any optional service was not read.
    pub async fn survey(&self, cluster: Option<&Cluster>, removal: &Removal) -> Result<(World, Vec<Error>)> {
        let (world, gaps) = self.observe_for_down(cluster, &Removal { hurried: true, ..removal.clone() }).await?;
        let world = self.with_rules(world).await?;
        let skipped = gaps.skipped.iter().map(|note| Error::failed(format!("{} was not read", note.name)));
        Ok((world, gaps.unread.into_iter().chain(skipped).collect()))
    }

    /// An optional service that cannot be read is no error here, so that the rest can still be removed.
    pub(super) async fn observe_for_down(&self, cluster: Option<&Cluster>, removal: &Removal) -> Result<(World, Gaps)> {
        let required = Box::pin(self.survey_required(cluster, removal));
        let (mut world, listings) = if removal.part_of.is_some() || (cluster.is_none() && !removal.is_whole()) {
            // A part of `up` asks only the services that the cluster is seen to use. Without an inventory, the record tells.
            let world = required.await?;
            let listings = Box::pin(self.list_side_services(cluster, removal, &world)).await;
            (world, listings)
        } else {
            let unseen = World::empty(self.owner.clone());
            let (world, listings) =
                tokio::join!(required, Box::pin(self.list_side_services(cluster, removal, &unseen)));
            (world?, listings)
        };
        self.stop.check()?;
        let gaps = listings.add_to(&mut world, &self.cloud, cluster, removal);
        let mut world = Box::pin(self.identify(world, cluster, removal.steps.contains(&Step::Ignition))).await?;
        let users = self.servers_on_our_volumes(&Owned::new(&world, cluster), removal).await?;
        world.servers.extend(users);
        if removal.is_whole() {
            world.cluster_credentials = credential::list(&self.cloud, &credential::labels(&world, cluster)).await?;
        }
        // They may be all that shows a pool to hold Nova's hosts.
        let world = if world.record.pools.is_empty() { world } else { self.with_rules(world).await? };
        Ok((world, gaps))
    }

    /// Reads the rules of the cluster's groups, which a removal seldom needs.
    async fn with_rules(&self, mut world: World) -> Result<World> {
        let unread = Owned::new(&world, None).among(&world.groups).into_iter().filter(|group| group.rules.is_empty());
        let unread = ids(unread.collect());
        for whole in try_join_all(unread.iter().map(|id| neutron::get::<SecurityGroup>(&self.cloud, id))).await? {
            let Some(whole) = whole else { continue };
            if let Some(group) = world.groups.iter_mut().find(|group| group.common.id == whole.common.id) {
                group.rules = whole.rules;
            }
        }
        Ok(world)
    }

    async fn survey_required(&self, cluster: Option<&Cluster>, removal: &Removal) -> Result<World> {
        let (cloud, owner) = (&self.cloud, &self.owner);
        let infra_id = owner.infra_id.as_deref().unwrap_or_default();
        let wants = |steps: &[Step]| owner.infra_id.is_some() && steps.iter().any(|step| removal.steps.contains(step));
        let (tag, image_name) = (owner.tag().unwrap_or_default(), ignition::image_name(infra_id));

        let core = async {
            Ok(tokio::try_join!(
                when(
                    wants(&[Step::ControlPlane, Step::ComputeNodes]) && removal.only.is_none(),
                    server_group::list(cloud)
                ),
                when(wants(&[Step::Ignition]), image::list(cloud, "name", &image_name)),
                when(wants(&[Step::Image]), image::list(cloud, "tag", &tag)),
                when(wants(&[Step::Ignition]), token::list(cloud, infra_id)),
            )?)
        };
        let (mut world, (server_groups, named, mut images, credentials)) =
            tokio::try_join!(Box::pin(self.survey_machines(cluster, removal)), Box::pin(core))?;
        images.retain(|image| image.name != image_name);
        // Another cluster may have reused an image of ours.
        let uploaded = images.iter().filter(|image| image.is_uploaded_for(owner));
        for user in try_join_all(uploaded.map(|image| server::list_booted_from(cloud, &image.id))).await?.concat() {
            if world.servers.iter().all(|server| server.id != user.id) {
                world.servers.push(user);
            }
        }
        images.extend(named);
        Ok(World { server_groups, images, credentials, ..world })
    }

    /// Neutron, and the servers, some of which are found only through their ports.
    async fn survey_machines(&self, cluster: Option<&Cluster>, removal: &Removal) -> Result<World> {
        // Nova's is the slowest listing, so it starts first and nothing of Neutron's waits for it.
        let (servers, world) =
            tokio::try_join!(self.survey_servers(removal), Box::pin(self.survey_neutron(cluster, removal)))?;
        let mut world = World { servers, ..world };
        let others = self.servers_on_our_ports(&Owned::new(&world, cluster)).await?;
        world.servers.extend(others);
        Ok(world)
    }

    async fn survey_servers(&self, removal: &Removal) -> Result<Vec<Server>> {
        let (cloud, owner) = (&self.cloud, &self.owner);
        let Some((infra_id, tag)) = owner.infra_id.as_deref().zip(owner.tag()) else { return Ok(Vec::new()) };
        let (pattern, all_workers) =
            (server::name_pattern(infra_id), removal.only.is_none() && removal.steps.contains(&Step::ComputeNodes));
        let (mut servers, machine_sets) =
            tokio::try_join!(server::list(cloud, &pattern), when(all_workers, server::list_tagged(cloud, &tag)))?;
        servers.extend(machine_sets.into_iter().filter(|server| owner.suffix(&server.name).is_none()));
        Ok(servers)
    }

    async fn survey_neutron(&self, cluster: Option<&Cluster>, removal: &Removal) -> Result<World> {
        let (cloud, owner) = (&self.cloud, &self.owner);
        let (tags, marks) =
            (Vec::from_iter(owner.tag().into_iter().chain(owner.borrowed_port_tag())).join(","), owner.marks());
        let (tagged, egress) =
            ([("tags-any", tags.as_str())], [("device_owner", EGRESS_OWNER), ("project_id", cloud.project_id())]);
        let (named, network) = (owner.infra_id.is_some(), removal.steps.contains(&Step::Network));
        let subnet_pools =
            async { when(network && cloud.has_extension("subnet_allocation").await?, list_in_project(cloud)).await };
        // A project has few of these kinds, and one listing of each is cheaper than one for each way of marking.
        let (groups, networks, subnets, routers, subnet_pools, floating_ips, tagged, marked, egress) = tokio::try_join!(
            list_in_project(cloud),
            list_in_project(cloud),
            when(network, list_in_project(cloud)),
            when(network, list_in_project(cloud)),
            subnet_pools,
            list_in_project(cloud),
            when(named, neutron::list::<Port>(cloud, &tagged)),
            self.untagged_ports("description", &marks),
            when(named, neutron::list(cloud, &egress)),
        )?;
        let ports = merged([tagged, marked, egress]);
        let mut world = World {
            groups,
            networks,
            subnets,
            routers,
            subnet_pools,
            floating_ips,
            ports,
            ..World::empty(owner.clone())
        }
        .with_record()?;

        let related = self.related_ports(&Owned::new(&world, cluster), removal).await?;
        world.ports = merged([std::mem::take(&mut world.ports), related]);
        let routed = self.ports_behind_our_routers(&Owned::new(&world, cluster)).await?;
        world.ports = merged([std::mem::take(&mut world.ports), routed]);
        let owned = Owned::new(&world, cluster);
        let has_ports = world.ports.iter().any(|port| owned.owns(port));
        world.trunks = when(has_ports && cloud.has_extension("trunk").await?, list_in_project(cloud)).await?;

        let known: HashSet<&String> = world.ports.iter().map(|port| &port.common.id).collect();
        let on_ours =
            world.trunks.iter().filter(|trunk| known.contains(&trunk.port_id)).flat_map(|trunk| &trunk.sub_ports);
        let subports: Vec<String> =
            on_ours.map(|subport| subport.port_id.clone()).filter(|id| !known.contains(id)).collect();
        world.ports.extend(list_by(cloud, "id", &subports).await?);
        identity::restore_network(world, cluster)
    }

    /// The tagged ones are listed once, by their tag. In a large cluster each further listing of them takes seconds.
    async fn untagged_ports(&self, field: &str, values: &[String]) -> Result<Vec<Port>, ApiError> {
        neutron::list_by_without(&self.cloud, field, values, self.owner.tag().as_deref()).await
    }

    /// Ports that bear no mark of ours but are ours by name or by parent, or are in the way.
    async fn related_ports(&self, owned: &Owned<'_>, removal: &Removal) -> Result<Vec<Port>, ApiError> {
        let (cloud, world) = (&self.cloud, owned.world);
        let networks = ids(owned.among(&world.networks));
        let on_others = owned.among(&world.subnets).into_iter().filter(|subnet| !networks.contains(&subnet.network_id));
        let subnets: Vec<String> = on_others.map(|subnet| format!("subnet_id={}", subnet.common.id)).collect();
        let routers = ids(owned.among(&world.routers));
        let groups =
            if removal.steps.contains(&Step::SecurityGroups) { ids(owned.among(&world.groups)) } else { Vec::new() };
        // OVN does not list the extension for this filter, but has the filter.
        let group_users = async {
            let users = groups.iter().map(|id| self.untagged_ports("security_groups", std::slice::from_ref(id)));
            Ok(try_join_all(users).await?.concat())
        };
        // On a network of our own, its listing has these already.
        let known: HashSet<&String> = world.ports.iter().map(|port| &port.common.name).collect();
        let machines = owned.cluster.filter(|_| networks.is_empty()).map(Cluster::machines).unwrap_or_default();
        let names: Vec<String> =
            machines.into_iter().map(|machine| machine.port_name).filter(|name| !known.contains(name)).collect();
        let (a, b, c, d, e) = tokio::try_join!(
            self.untagged_ports("network_id", &networks),
            self.untagged_ports("fixed_ips", &subnets),
            list_by(cloud, "device_id", &routers),
            group_users,
            list_by(cloud, "name", &names),
        )?;
        Ok(merged([a, b, c, d, e]))
    }

    /// Someone may have joined a subnet of their own to our router.
    async fn ports_behind_our_routers(&self, owned: &Owned<'_>) -> Result<Vec<Port>, ApiError> {
        let world = owned.world;
        let (networks, subnets) = (ids(owned.among(&world.networks)), ids(owned.among(&world.subnets)));
        let interfaces = world.ports.iter().filter(|port| owned.owns_interface(port));
        let addresses = interfaces.filter(|port| !networks.contains(&port.network_id)).flat_map(|port| &port.fixed_ips);
        let theirs = addresses.filter(|ip| !subnets.contains(&ip.subnet_id));
        self.untagged_ports("fixed_ips", &Vec::from_iter(theirs.map(|ip| format!("subnet_id={}", ip.subnet_id)))).await
    }

    /// A MachineSet may name its servers anything, but their ports lead to them. The others are in the way.
    async fn servers_on_our_ports(&self, owned: &Owned<'_>) -> Result<Vec<Server>, ApiError> {
        let world = owned.world;
        let networks = ids(owned.among(&world.networks));
        let devices = world.ports.iter().filter_map(|port| match port.device_owner.as_str() {
            EGRESS_OWNER if networks.contains(&port.network_id) || owned.owns(port) => {
                port.device_id.rsplit('_').next()
            }
            owner => owner.starts_with("compute:").then_some(port.device_id.as_str()),
        });
        self.further_servers(world, devices.collect()).await
    }

    async fn servers_on_our_volumes(&self, owned: &Owned<'_>, removal: &Removal) -> Result<Vec<Server>, ApiError> {
        let world = owned.world;
        let going = world.stored.iter().filter(|volume| {
            root_volume::server_name(volume, &world.owner).is_some()
                || removal.delete_volumes && owned.is_persistent(volume)
        });
        self.further_servers(world, going.flat_map(|volume| volume.servers()).collect()).await
    }

    /// Those of `ids` that `world` lacks, and that this user may see.
    async fn further_servers(&self, world: &World, ids: BTreeSet<&str>) -> Result<Vec<Server>, ApiError> {
        let known: HashSet<&str> = world.servers.iter().map(|server| server.id.as_str()).collect();
        server::get_visible(&self.cloud, ids.into_iter().filter(|id| neutron::looks_like_id(id) && !known.contains(id)))
            .await
    }
}
