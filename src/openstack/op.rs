//! Everything that a plan can do, and its dispatch.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde_json::Value;

use super::storage::Stored;
use super::{
    Context, container, dns, floating_ip, ignition, image, load_balancer, network, neutron, port, record, rename,
    rhcos, root_volume, router, rule, security_group, server, server_group, storage, subnet, subnet_pool, token, trunk,
};
use crate::base::error::{Error, Result};
use crate::base::events::Progress;
use crate::openstack::kind::{Key, Kind};

pub enum Op {
    /// Makes the master group, with its record and the lease.
    FoundCluster {
        key: Key,
        disposable: bool,
        tags: Vec<String>,
    },
    WriteRecord {
        group_id: String,
        change: record::Change,
    },
    CreateSecurityGroup(Key),
    CreateRules {
        group: Key,
        rules: Vec<rule::Spec>,
    },
    CreateNetwork(network::Spec),
    /// Also records its MTU.
    TagNetwork {
        key: Key,
        tags: Vec<String>,
    },
    CreateSubnet(subnet::Spec),
    CreateSubnetPool(subnet_pool::Spec),
    CreateRouter(router::Spec),
    AddInterface {
        router: Key,
        subnet: Key,
    },
    RemoveInterface {
        router_id: String,
        port_id: String,
    },
    CreatePorts(Vec<port::Spec>),
    RepairPort {
        spec: port::Spec,
        adds_pairs: bool,
    },
    /// Updates the VIPs' ports, once the nodes' have their pairs.
    RefreshVips(Vec<Key>),
    GiveBackPort {
        id: String,
        groups: Vec<String>,
    },
    CreateTrunk(trunk::Spec),
    AllocateFloatingIp(floating_ip::Spec),
    BindFloatingIp(floating_ip::Spec),
    /// Adds tags to Neutron resources.
    Tag {
        keys: Vec<Key>,
        tags: Vec<String>,
    },
    /// Sets fields of a Neutron resource.
    Update {
        key: Key,
        fields: Value,
    },
    Rename {
        kind: Kind,
        id: String,
        name: String,
    },
    /// Notes on a root volume which server has booted from it.
    MarkRootVolume {
        id: String,
        server_id: String,
    },
    CreateServerGroup(server_group::Spec),
    /// Brings a server to ACTIVE, starting from the one that a killed run left, if any.
    Boot {
        spec: Box<server::Spec>,
        from: Option<server::Start>,
    },
    SetMetadata {
        id: String,
        metadata: Value,
    },
    AttachPort {
        server: Key,
        port: Key,
    },
    HostIgnition {
        spec: ignition::Spec,
        stale: Vec<String>,
    },
    /// Revokes the shim's tokens, but for the named one, and removes the access rules that name these images.
    RevokeTokens {
        keep: Option<String>,
        image_ids: Vec<String>,
    },
    Delete {
        kind: Kind,
        id: String,
    },
    DeleteStored(Stored),
    UploadImage(rhcos::Upload),
    SetImageProperties {
        id: String,
        properties: BTreeMap<String, String>,
    },
    /// Updates the record set `id`, or creates one.
    WriteRecordSet {
        spec: dns::Spec,
        zone_id: String,
        id: Option<String>,
    },
    DeleteRecordSet {
        zone_id: String,
        id: String,
    },
}

impl Op {
    /// How many things of its kind it acts on.
    pub fn count(&self) -> usize {
        match self {
            Op::CreateRules { rules, .. } => rules.len(),
            Op::CreatePorts(ports) => ports.len(),
            Op::Tag { keys, .. } | Op::RefreshVips(keys) => keys.len(),
            _ => 1,
        }
    }

    pub async fn perform(&self, context: &Context, progress: &Progress) -> Result<()> {
        let cloud = &context.cloud;
        match self {
            Op::FoundCluster { key, disposable, tags } => {
                security_group::found_cluster(context, key, *disposable, tags).await
            }
            Op::WriteRecord { group_id, change } => change.write(cloud, group_id).await,
            Op::CreateSecurityGroup(key) => security_group::create(context, key).await,
            Op::CreateRules { group, rules } => rule::create(context, group, rules).await,
            Op::CreateNetwork(spec) => network::create(context, spec).await,
            Op::TagNetwork { key, tags } => network::tag(context, key, tags).await,
            Op::CreateSubnet(spec) => subnet::create(context, spec).await,
            Op::CreateSubnetPool(spec) => subnet_pool::create(context, spec).await,
            Op::CreateRouter(spec) => router::create(context, spec).await,
            Op::AddInterface { router, subnet } => router::add_interface(context, router, subnet).await,
            Op::RemoveInterface { router_id, port_id } => router::remove_interface(context, router_id, port_id).await,
            Op::CreatePorts(specs) => port::create(context, specs).await,
            Op::RepairPort { spec, adds_pairs } => port::repair(context, spec, *adds_pairs).await,
            Op::RefreshVips(vips) => port::refresh(context, vips).await,
            Op::GiveBackPort { id, groups } => port::give_back(context, id, groups).await,
            Op::CreateTrunk(spec) => trunk::create(context, spec).await,
            Op::AllocateFloatingIp(spec) => floating_ip::allocate(context, spec).await,
            Op::BindFloatingIp(spec) => floating_ip::bind(context, spec).await,
            Op::Tag { keys, tags } => {
                let tag = async |key: &Key| Ok(neutron::add_tags(cloud, key.kind, &context.id(key)?, tags).await?);
                Error::all(join_all(keys.iter().map(tag)).await.into_iter().filter_map(Result::err))
            }
            Op::Update { key, fields } => {
                cloud.send(neutron::update_request(key.kind, &context.id(key)?, fields.clone())).await?;
                Ok(())
            }
            Op::Rename { kind, id, name } => rename::rename(context, *kind, id, name).await,
            Op::MarkRootVolume { id, server_id } => root_volume::mark_booted(context, id, server_id).await,
            Op::CreateServerGroup(spec) => server_group::create(context, spec).await,
            Op::Boot { spec, from } => Box::pin(server::boot(context, spec, from.clone(), progress)).await,
            Op::SetMetadata { id, metadata } => server::set_metadata(context, id, metadata).await,
            Op::AttachPort { server, port } => server::attach(context, server, port).await,
            Op::HostIgnition { spec, stale } => Box::pin(ignition::host(context, spec, stale)).await,
            Op::RevokeTokens { keep, image_ids } => token::revoke(context, keep.as_deref(), image_ids).await,
            Op::Delete { kind, id } => match kind {
                Kind::Server => server::delete(context, id).await,
                Kind::ServerGroup => server_group::delete(context, id).await,
                Kind::Image | Kind::Ignition => image::delete(context, id).await,
                Kind::LoadBalancer => load_balancer::delete(context, id, progress).await,
                Kind::Container => container::delete(context, id, progress).await,
                _ => Ok(neutron::delete(cloud, *kind, id).await?),
            },
            Op::DeleteStored(stored) => storage::delete(context, stored, progress).await,
            Op::UploadImage(upload) => Box::pin(rhcos::upload(context, upload, progress)).await,
            Op::SetImageProperties { id, properties } => rhcos::set_properties(context, id, properties).await,
            Op::WriteRecordSet { spec, zone_id, id } => {
                Box::pin(dns::write(context, spec, zone_id, id.as_deref())).await
            }
            Op::DeleteRecordSet { zone_id, id } => dns::delete(context, zone_id, id).await,
        }
    }
}
