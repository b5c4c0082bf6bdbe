//! The bootstrap config, which is too large for user data: where it is hosted, and the shim that points there.

mod early;
mod shim;
mod swift;

use std::sync::Arc;
use std::time::Duration;

pub use early::{EarlyShim, plan_shim, shim};
use ring::digest;
use serde_json::json;
pub use shim::check;
pub use swift::{is_copied, remove_copy};

use super::image::{self, Image};
use super::owner::Owner;
use super::server::{IGNITION_KEY, POOL_KEY, Server};
use super::token::{self};
use super::{Context, Op, World, neutron};
use crate::base::error::{Class, Error, Result};
use crate::base::step::Step;
use crate::clients::cloud::{ApiError, Cloud, Request, Service};
use crate::config::inventory::{IgnitionHost, Proxy};
use crate::openstack::kind::{Key, Known};
use crate::openstack::plan::{Draft, Planner};

const UPLOAD_ATTEMPTS: u32 = 6;
const SAVE_LIMIT: Duration = Duration::from_secs(2 * 60);
const OTHER_HOSTS: &str = "Where Glance is closed to tenants, set `os_ignition_host: swift`, or serve bootstrap.ign yourself and set `os_ignition_url`";

#[derive(Clone)]
pub struct Spec {
    /// Named as the image, and as the container.
    pub key: Key,
    pub host: IgnitionHost,
    pub proxy: Option<Proxy>,
    /// What is hosted. A fault in the installer's files matters only if bootstrap is still to be made.
    pub content: Result<Arc<[u8]>>,
}

pub fn image_name(infra_id: &str) -> String {
    format!("bootstrap-ign-{infra_id}")
}

pub fn container_name(infra_id: &str) -> String {
    format!("{infra_id}-ignition")
}

/// The images of that name, whether `upi` or the user uploaded them.
pub fn images<'a>(images: &'a [Image], owner: &Owner) -> Vec<&'a Image> {
    let name = owner.infra_id.as_deref().map(image_name);
    images.iter().filter(|image| Some(&image.name) == name.as_ref() && image.owner == owner.project_id).collect()
}

fn uploaded_by_us(image: &Image, owner: &Owner) -> bool {
    owner.tag().is_some_and(|tag| image.tags.contains(&tag))
}

/// Whether `image` holds `content`, as far as Glance's hash can tell.
fn holds(image: &Image, content: &[u8]) -> bool {
    let algorithm = match image.os_hash_algo.as_deref() {
        Some("sha512") => &digest::SHA512,
        Some("sha256") => &digest::SHA256,
        _ => return true,
    };
    image
        .os_hash_value
        .as_ref()
        .is_none_or(|hash| *hash == data_encoding::HEXLOWER.encode(digest::digest(algorithm, content).as_ref()))
}

/// What Swift holds, while a bootstrap server is still to read it.
pub async fn observe_in_swift(cloud: &Cloud, world: &World) -> Result<Option<Arc<[u8]>>, ApiError> {
    let Some(infra_id) = &world.owner.infra_id else { return Ok(None) };
    let has_container = world.containers.iter().any(|container| container.name == container_name(infra_id));
    if !has_container || reader(world).is_some() {
        return Ok(None);
    }
    Ok(swift::read(cloud, infra_id).await?.map(Arc::from))
}

/// The bootstrap server, unless it is to be made anew.
fn reader(world: &World) -> Option<&Server> {
    let server = world.server(&world.owner.named("bootstrap")?);
    server.filter(|server| server.status != "ERROR" && !server.is_being_deleted())
}

pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    let (step, key, owner) = (Step::Ignition, &spec.key, &world.owner);
    let server = reader(world);
    let content = match &spec.content {
        Ok(content) => &content[..],
        Err(error) if server.is_none() => {
            return error.problems.iter().for_each(|problem| planner.refuse(step, problem.clone()));
        }
        Err(_) => &[],
    };
    let in_use = |image: &Image| server.is_some_and(|server| server.metadata.get(IGNITION_KEY) == Some(&image.id));
    let fits = |image: &Image| {
        image.status == "active" && (server.is_some() || !uploaded_by_us(image, owner) || holds(image, content))
    };
    let (best, others) = neutron::keep(images(&world.images, owner).into_iter(), |image| {
        (!in_use(image), !fits(image), image.created_at.clone(), image.id.clone())
    });
    let usable = best.filter(|image| fits(image));
    match (&spec.host, usable) {
        (IgnitionHost::Url(_), _) => {}
        (IgnitionHost::Swift, _) if server.is_some() || world.config_in_swift.as_deref() == Some(content) => {}
        (IgnitionHost::Swift, _) => {
            planner.add(Draft::create(step, key, Op::with(&(spec.clone(), Vec::new()), host)).detail("in Swift"));
        }
        (IgnitionHost::Glance, Some(image)) => {
            planner.found(key, Known::id(&image.id));
            // A server that the playbooks made does not say which image it reads.
            let unused =
                |twin: &&Image| uploaded_by_us(twin, owner) && server.is_none_or(|s| s.metadata.contains_key(POOL_KEY));
            for twin in others.into_iter().filter(unused) {
                planner.add(Draft::duplicate(step, key, &twin.id));
            }
        }
        (IgnitionHost::Glance, None) if server.is_some_and(|server| server.has_run()) => {}
        (IgnitionHost::Glance, None) => {
            let stale = best.into_iter().chain(others).map(|image| image.id.clone()).collect();
            planner.add(Draft::create(step, key, Op::with(&(spec.clone(), stale), host)).detail("in Glance"));
        }
    }
}

/// Uploads the config, in place of the `stale` images.
async fn host(context: &Context, (spec, stale): &(Spec, Vec<String>)) -> Result<()> {
    let (cloud, content) = (&context.cloud, spec.content.clone()?);
    if spec.host == IgnitionHost::Swift {
        return Ok(swift::upload(cloud, context.owner.infra_id.as_deref().unwrap_or_default(), &content).await?);
    }
    if !stale.is_empty() {
        token::revoke(context, None, stale).await?;
    }
    for id in stale {
        image::delete(context, id).await?;
    }
    let fields = json!({
        "name": spec.key.name, "disk_format": "raw", "container_format": "bare", "visibility": "private",
        "tags": context.owner.tag().as_slice(), "upi_name": spec.key.name,
    });
    let look = || async {
        let named = image::list(cloud, "name", &spec.key.name).await?;
        Ok(images(&named, &context.owner).into_iter().min_by_key(|image| (&image.created_at, &image.id)).cloned())
    };
    let made = cloud.create::<Image, _>(Request::post(Service::Image, &["images"]).json(fields), "", look).await;
    let id = made.map_err(closed_to_tenants)?.id;
    if let Err(error) = upload(context, &id, &content).await {
        if error.class != Class::Stopped {
            image::delete(context, &id).await?;
        }
        return Err(error);
    }
    context.learn(&spec.key, Known::id(id));
    Ok(())
}

fn closed_to_tenants(error: ApiError) -> Error {
    if matches!(error.status(), Some(403 | 405)) {
        Error::failed(error.to_string()).hint(OTHER_HOSTS)
    } else {
        error.into()
    }
}

async fn upload(context: &Context, id: &str, content: &[u8]) -> Result<()> {
    let request =
        Request::put(Service::Image, &["images", id, "file"]).header("Content-Type", "application/octet-stream");
    let wait = context.stop.wait(SAVE_LIMIT);
    for _ in 0..UPLOAD_ATTEMPTS {
        match context.cloud.send(request.clone().bytes(content.to_vec())).await {
            // An earlier try, whose reply was lost, has got there.
            Err(error) if error.status() == Some(409) => {}
            result => return result.map(drop).map_err(closed_to_tenants),
        }
        loop {
            match image::get(&context.cloud, id).await? {
                Some(image) if image.status == "active" && holds(&image, content) => return Ok(()),
                Some(image) if image.status == "saving" => wait.pause("Glance is still saving it").await?,
                _ => break,
            }
        }
    }
    Err(Error::failed("Glance does not keep the upload"))
}
