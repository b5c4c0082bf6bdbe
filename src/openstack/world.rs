//! What one observation of the cloud found.

use super::container::Container;
use super::flavor::Flavor;
use super::floating_ip::FloatingIp;
use super::identity::Renamed;
use super::image::Image;
use super::load_balancer::LoadBalancer;
use super::network::Network;
use super::owner::Owner;
use super::port::Port;
use super::record::Record;
use super::router::Router;
use super::security_group::{self, SecurityGroup};
use super::server::Server;
use super::server_group::ServerGroup;
use super::storage::Stored;
use super::subnet::Subnet;
use super::subnet_pool::SubnetPool;
use super::token::Credential;
use super::trunk::Trunk;
use super::{dns, neutron, rhcos};
use crate::base::error::Result;

/// The lists hold whatever may concern the cluster, others' things too. [`Owner`] says whose each is.
#[derive(Debug, Clone, Default)]
pub struct World {
    pub owner: Owner,
    pub record: Record,
    /// The cluster's own word, where it was asked and has answered.
    pub bootstrap_complete: Option<bool>,
    /// The lists below have these under their given names.
    pub renamed: Vec<Renamed>,
    /// Neutron tags ports in the call that creates them.
    pub ports_take_tags: bool,
    pub groups: Vec<SecurityGroup>,
    pub networks: Vec<Network>,
    pub subnets: Vec<Subnet>,
    pub subnet_pools: Vec<SubnetPool>,
    pub routers: Vec<Router>,
    pub ports: Vec<Port>,
    pub trunks: Vec<Trunk>,
    pub floating_ips: Vec<FloatingIp>,
    pub flavors: Vec<Flavor>,
    pub images: Vec<Image>,
    pub servers: Vec<Server>,
    pub server_groups: Vec<ServerGroup>,
    pub credentials: Vec<Credential>,
    /// Those that the cluster itself logs in with. Only a whole `down` lists them.
    pub cluster_credentials: Vec<Credential>,
    pub balancers: Vec<LoadBalancer>,
    pub containers: Vec<Container>,
    /// The bootstrap config that Swift holds, while a server is still to read it.
    pub config_in_swift: Option<std::sync::Arc<[u8]>>,
    /// Volumes, shares and their snapshots.
    pub stored: Vec<Stored>,
    /// Present when the inventory names the image's source. A fault in it stops only the `image` step.
    pub rhcos: Option<Result<rhcos::Verdict>>,
    /// The same for the inventory's zone and the `dns` step.
    pub dns: Option<Result<dns::Place>>,
    pub record_sets: Vec<dns::RecordSet>,
}

impl World {
    pub fn empty(owner: Owner) -> Self {
        Self { owner, ..Self::default() }
    }

    /// The group that holds the record.
    pub fn master_group(&self) -> Option<&SecurityGroup> {
        let name = self.owner.named("master")?;
        let twins =
            self.groups.iter().filter(|group| group.common.name == name && self.owner.owns(&group.common, true));
        neutron::keep(twins, |group| {
            (std::cmp::Reverse(security_group::in_use(self, group)), neutron::age(&group.common))
        })
        .0
    }

    /// Reads the record from the master group.
    pub fn with_record(mut self) -> Result<Self> {
        self.record = self.master_group().map(|group| Record::read(&group.common)).transpose()?.unwrap_or_default();
        Ok(self)
    }

    /// The subnets that any of `references` names, by name or by ID.
    pub fn subnets_named<'a>(&'a self, references: &'a [String]) -> impl Iterator<Item = &'a Subnet> {
        self.subnets
            .iter()
            .filter(|subnet| references.contains(&subnet.common.id) || references.contains(&subnet.common.name))
    }

    /// Our server of exactly this name.
    pub fn server(&self, name: &str) -> Option<&Server> {
        self.servers.iter().find(|server| server.name == name && server.is_ours(&self.owner, true))
    }
}
