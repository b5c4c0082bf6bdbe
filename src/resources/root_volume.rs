//! Root volumes. `upi` makes them itself, since Nova can give one neither a zone nor a mark.

use std::time::Duration;

use serde_json::json;

use super::owner::{CLUSTER_KEY, Owner};
use super::server::{Server, Spec};
use super::storage::{self, Stored};
use super::{Context, Op, World};
use crate::cloud::{ApiError, Cloud, Request, Service};
use crate::engine::events::{Progress, Verb};
use crate::engine::graph::Kind;
use crate::engine::plan::{Draft, Planner};
use crate::error::{Error, Result};
use crate::inventory::{Machine, RootVolume};

/// Metadata: the name of the server whose root volume this is.
const SERVER_KEY: &str = "upi-root-of";
/// Metadata: the type as the inventory gave it, since Cinder takes an ID but shows a name.
const TYPE_KEY: &str = "upi-volume-type";
/// Metadata that Cinder adds to a volume when it restores a backup into it.
const BACKUP_KEY: &str = "src_backup_id";
const CREATE_LIMIT: Duration = Duration::from_secs(30 * 60);

/// The name of the server that `volume` was made for, if it is a root volume of ours.
pub fn server_name<'a>(volume: &'a Stored, owner: &Owner) -> Option<&'a str> {
    let ours = volume.kind == Kind::Volume && volume.has(CLUSTER_KEY, owner.infra_id.as_deref()?);
    // A volume that someone restored from a backup of ours gets all our metadata, and may get the name.
    let original = |server: &&String| volume.name == name_for(server) && !volume.metadata.contains_key(BACKUP_KEY);
    volume.metadata.get(SERVER_KEY).filter(|_| ours).filter(original).map(String::as_str)
}

fn name_for(server: &str) -> String {
    format!("{server}-root")
}

pub async fn list(cloud: &Cloud, infra_id: &str) -> Result<Vec<Stored>, ApiError> {
    storage::list(cloud, Kind::Volume, Some((CLUSTER_KEY, infra_id))).await
}

pub fn of<'a>(server: &Server, world: &'a World) -> Option<&'a Stored> {
    let own = |volume: &&Stored| server_name(volume, &world.owner) == Some(&server.name);
    world.stored.iter().filter(own).find(|volume| volume.servers().any(|id| id == server.id))
}

pub fn differs(machine: &Machine, wanted: &RootVolume, volume: &Stored) -> bool {
    let type_differs = |name: &str| volume.volume_type.as_deref() != Some(name) && !volume.has(TYPE_KEY, name);
    volume.size != u64::from(wanted.size_gib)
        || machine.pick(&wanted.types).is_some_and(type_differs)
        || machine.pick(&wanted.zones).is_some_and(|zone| volume.availability_zone.as_deref() != Some(zone))
}

/// A running server has its root volume, so another that was made for it is a leftover.
pub fn plan_duplicates(spec: &Spec, server: &Server, world: &World, planner: &mut Planner) {
    let own = world.stored.iter().filter(|volume| server_name(volume, &world.owner) == Some(&server.name));
    for volume in own
        .filter(|volume| volume.servers().next().is_none() && !matches!(volume.status.as_str(), "in-use" | "reserved"))
    {
        let draft =
            Draft::new(spec.step, Verb::Delete, &Kind::Volume.key(&volume.name), Op::DeleteStored(volume.clone()));
        planner.add(draft.detail(format!("duplicate {}", volume.id)));
    }
}

/// The ID of an available volume that no server has booted from.
pub async fn provide(
    context: &Context,
    machine: &Machine,
    wanted: &RootVolume,
    image_id: &str,
    progress: &Progress,
) -> Result<String> {
    let cloud = &context.cloud;
    let own = || async {
        let volumes = storage::list(cloud, Kind::Volume, Some((SERVER_KEY, &machine.name))).await?;
        Ok::<Vec<Stored>, ApiError>(
            volumes.into_iter().filter(|volume| server_name(volume, &context.owner).is_some()).collect(),
        )
    };
    // One that a killed run left cannot be told from one whose server has run and was deleted a moment ago.
    for earlier in own().await? {
        storage::delete(context, &earlier, progress).await?;
    }
    let mut volume = json!({
        "name": name_for(&machine.name),
        "description": context.owner.mark(),
        "size": wanted.size_gib,
        "imageRef": image_id,
        "metadata": {CLUSTER_KEY: context.owner.infra_id, SERVER_KEY: machine.name},
    });
    if let Some(name) = machine.pick(&wanted.types) {
        (volume["volume_type"], volume["metadata"][TYPE_KEY]) = (json!(name), json!(name));
    }
    if let Some(zone) = machine.pick(&wanted.zones) {
        volume["availability_zone"] = json!(zone);
    }
    progress.say("making its root volume");
    let request = Request::post(Service::Volume, &["volumes"]).json(json!({ "volume": volume }));
    let look =
        || async { Ok(own().await?.into_iter().min_by_key(|volume| (volume.created_at.clone(), volume.id.clone()))) };
    let id = cloud.create(request, "volume", look).await?.id;
    let mut patience = context.patience(CREATE_LIMIT);
    loop {
        match storage::get(cloud, Kind::Volume, &id)
            .await?
            .map_or_else(|| "gone".to_owned(), |volume| volume.status)
            .as_str()
        {
            "available" => return Ok(id),
            status @ ("error" | "gone") => {
                return Err(Error::failed(format!("its root volume ({id}) ended as `{status}`")).hint(
                    "Check the volume's size, type and zone; `openstack volume message list` gives Cinder's reason",
                ));
            }
            status => patience.pause(&format!("its root volume is still {status}")).await?,
        }
    }
}
