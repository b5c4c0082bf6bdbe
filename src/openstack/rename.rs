//! Names back what someone has renamed. The playbooks, and OpenShift's own components, find things by name.

use serde_json::json;

use super::identity::Renamed;
use super::{Context, Op, World, neutron, rhcos};
use crate::base::error::Result;
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::clients::cloud::{Request, Service, Tolerant};
use crate::config::inventory::Cluster;
use crate::openstack::kind::Kind;
use crate::openstack::plan::{Draft, Finding, Planner};

pub fn plan(cluster: &Cluster, world: &World, planner: &mut Planner) {
    for renamed in world.renamed.iter().chain(&older_upload(cluster, world)) {
        let (kind, given, listed) = (renamed.kind, &renamed.given, &renamed.listed);
        let Some(step) = renamed.step else {
            let message = format!("is now called `{listed}`; it is still used. Name it back, or correct the inventory");
            planner.note(Step::Network, Finding::Drift, given, message);
            continue;
        };
        let op = Op::with(renamed, rename);
        planner
            .add(Draft::new(step, Verb::Update, &kind.key(given), op).detail(format!("name it back from `{listed}`")));
    }
}

/// The image that was recognised only by its content. A pool may still name it as it is called.
fn older_upload(cluster: &Cluster, world: &World) -> Option<Renamed> {
    let (Some(source), Some(Ok(rhcos::Verdict::Reuse { id }))) = (&cluster.image, &world.rhcos) else { return None };
    let listed = world.images.iter().find(|image| image.id == *id)?.name.clone();
    let is_named = *id == source.name || listed == source.name || cluster.pools().any(|pool| pool.image == listed);
    let (kind, given, step) = (Kind::Image, source.name.clone(), Some(Step::Image));
    (!is_named).then(|| Renamed { kind, id: id.clone(), given, listed, step })
}

async fn rename(context: &Context, Renamed { kind, id, given: name, .. }: &Renamed) -> Result<()> {
    let fields = json!({ "name": name });
    let request = match kind {
        Kind::Image | Kind::Ignition => {
            return rhcos::set_properties(context, id, &[("name".to_owned(), name.to_owned())].into()).await;
        }
        Kind::Server => Request::put(Service::Compute, &["servers", id]).json(json!({ "server": fields })),
        Kind::Volume => Request::put(Service::Volume, &["volumes", id]).json(json!({ "volume": fields })),
        _ => neutron::update_request(*kind, id, fields),
    };
    // The same plan may replace it.
    Ok(context.cloud.send(request).await.unless(404).map(drop)?)
}
