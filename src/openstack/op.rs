//! What an action does. Most carry their kind's own requests; the named ones are shared, or are read by the checks.

use async_trait::async_trait;
use futures::future::join_all;
use serde_json::Value;

use super::{Context, container, floating_ip, image, load_balancer, neutron, port, rhcos, server, server_group};
use crate::base::error::{Error, Result};
use crate::base::events::Progress;
use crate::openstack::kind::{Key, Kind};

pub enum Op {
    Send(Box<dyn Requests>),
    CreatePorts(Vec<port::Spec>),
    AllocateFloatingIp(floating_ip::Spec),
    /// With the revision at which the address was seen free.
    BindFloatingIp(floating_ip::Spec, Option<u64>),
    CreateBalancer(load_balancer::Spec),
    UploadImage(rhcos::Upload),
    /// Brings a server to ACTIVE, starting from the one that a killed run left, if any.
    Boot(Box<server::Spec>, Option<server::Start>),
    /// Adds tags to Neutron resources.
    Tag(Vec<Key>, Vec<String>),
    /// Sets fields of a Neutron resource.
    Update(Key, Value),
    /// By ID.
    Delete(Kind, String),
}

#[async_trait(?Send)]
pub trait Requests {
    async fn send(&self, context: &Context, progress: &Progress) -> Result<()>;
}

#[async_trait(?Send)]
impl<F: AsyncFn(&Context, &Progress) -> Result<()>> Requests for F {
    async fn send(&self, context: &Context, progress: &Progress) -> Result<()> {
        self(context, progress).await
    }
}

impl Op {
    pub fn new(requests: impl AsyncFn(&Context, &Progress) -> Result<()> + 'static) -> Self {
        Op::Send(Box::new(requests))
    }

    pub fn with<T: Clone + 'static>(spec: &T, send: impl AsyncFn(&Context, &T) -> Result<()> + 'static) -> Self {
        let spec = spec.clone();
        Op::new(async move |context, _| send(context, &spec).await)
    }

    pub async fn perform(&self, context: &Context, progress: &Progress) -> Result<()> {
        let cloud = &context.cloud;
        match self {
            Op::Send(requests) => requests.send(context, progress).await,
            Op::CreatePorts(specs) => port::create(context, specs).await,
            Op::AllocateFloatingIp(spec) => floating_ip::allocate(context, spec).await,
            Op::BindFloatingIp(spec, free_at) => floating_ip::bind(context, spec, *free_at).await,
            Op::CreateBalancer(spec) => load_balancer::create(context, spec).await,
            Op::UploadImage(upload) => Box::pin(rhcos::upload(context, upload, progress)).await,
            Op::Boot(spec, from) => Box::pin(server::boot(context, spec, from.clone(), progress)).await,
            Op::Tag(keys, tags) => {
                let tag = async |key: &Key| Ok(neutron::add_tags(cloud, key.kind, &context.id(key)?, tags).await?);
                Error::all(join_all(keys.iter().map(tag)).await.into_iter().filter_map(Result::err))
            }
            Op::Update(key, fields) => {
                Ok(cloud.send(neutron::update_request(key.kind, &context.id(key)?, fields.clone())).await.map(drop)?)
            }
            Op::Delete(Kind::Server, id) => server::delete(context, id).await,
            Op::Delete(Kind::ServerGroup, id) => server_group::delete(context, id).await,
            Op::Delete(Kind::Image | Kind::Ignition, id) => image::delete(context, id).await,
            Op::Delete(Kind::LoadBalancer, id) => load_balancer::delete(context, id, progress).await,
            Op::Delete(Kind::Container, id) => container::delete(context, id, progress).await,
            Op::Delete(kind, id) => Ok(neutron::delete(cloud, *kind, id).await?),
        }
    }
}
