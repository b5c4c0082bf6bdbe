//! Root volumes. `upi` makes them itself, since Nova can give one neither a zone nor a mark.

use std::time::Duration;

use serde_json::json;

use super::owner::{CLUSTER_KEY, Owner};
use super::server::{self, Server, Spec};
use super::storage::{self, Stored};
use super::{Context, Op, World};
use crate::base::error::{Error, Result};
use crate::base::events::{Progress, Verb};
use crate::clients::cloud::{ApiError, Cloud, Request, Service, Tolerant};
use crate::config::inventory::{Machine, RootVolume};
use crate::openstack::kind::{Key, Kind};
use crate::openstack::plan::{Draft, Finding, Planner};

/// Metadata: the name of the server whose root volume this is.
const SERVER_KEY: &str = "upi-root-of";
/// Metadata: the type as the inventory gave it, since Cinder takes an ID but shows a name.
const TYPE_KEY: &str = "upi-volume-type";
/// Metadata that Cinder adds to a volume when it restores a backup into it.
const BACKUP_KEY: &str = "src_backup_id";
/// Metadata: the ID of the server that was booted from it, or [`NO_SERVER`]. Cinder itself keeps no trace of that.
const BOOTED_KEY: &str = "upi-booted-by";
const NO_SERVER: &str = "none";
const CREATE_LIMIT: Duration = Duration::from_secs(30 * 60);

/// The name of the server that `volume` was made for, if it is a root volume of ours.
pub fn server_name<'a>(volume: &'a Stored, owner: &Owner) -> Option<&'a str> {
    made_for(volume, owner).filter(|server| volume.name == name_for(server))
}

/// The same by its metadata alone, which a copy may have too.
pub fn made_for<'a>(volume: &'a Stored, owner: &Owner) -> Option<&'a str> {
    let ours = volume.kind == Kind::Volume && volume.has(CLUSTER_KEY, owner.infra_id.as_deref()?);
    // A volume that someone restored from a backup of ours gets all our metadata, and may get the name.
    let original = !volume.metadata.contains_key(BACKUP_KEY);
    volume.metadata.get(SERVER_KEY).filter(|_| ours && original).map(String::as_str)
}

fn never_booted(volume: &Stored) -> bool {
    volume.has(BOOTED_KEY, NO_SERVER) || matches!(volume.status.as_str(), "creating" | "downloading")
}

fn is_detached(volume: &Stored) -> bool {
    volume.servers().next().is_none() && !matches!(volume.status.as_str(), "in-use" | "reserved" | "deleting")
}

/// It has outlived its server, which takes a snapshot or someone's intent, and may hold that node's data.
pub fn is_kept(volume: &Stored) -> bool {
    is_detached(volume) && !never_booted(volume)
}

pub fn name_for(server: &str) -> String {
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

/// The volumes that were made for a machine and that no server has. Returns the keys of their deletions.
pub fn plan_spares(spec: &Spec, world: &World, planner: &mut Planner) -> Vec<Key> {
    let own = world.stored.iter().filter(|volume| server_name(volume, &world.owner) == Some(&spec.key.name));
    let mut deleted = Vec::new();
    for volume in own.filter(|volume| is_detached(volume)) {
        let (key, gone) = (Kind::Volume.key(&volume.name), Kind::Volume.key(&volume.id));
        if is_kept(volume) {
            let message = format!("({}) is detached and may have run, so it stays until `upi down`", volume.id);
            planner.note(spec.step, Finding::Foreign, &key.name, message);
        } else {
            let draft = Draft::new(spec.step, Verb::Delete, &key, volume.removal());
            planner.add(draft.detail(format!("{}, which never booted", volume.id)).provides([gone.clone()]));
            deleted.push(gone);
        }
    }
    deleted
}

/// Finishes what a run left that was killed between a server's creating call and [`mark_booted`].
pub fn plan_mark(spec: &Spec, server: &Server, world: &World, planner: &mut Planner) {
    if let Some(volume) = of(server, world).filter(|volume| volume.has(BOOTED_KEY, NO_SERVER)) {
        let (id, server_id) = (volume.id.clone(), server.id.clone());
        let op = Op::new(async move |context, _| mark_booted(context, &id, &server_id).await);
        planner.add(Draft::new(spec.step, Verb::Update, &Kind::Volume.key(&volume.name), op).detail("mark as booted"));
    }
}

pub async fn mark_booted(context: &Context, id: &str, server_id: &str) -> Result<()> {
    let request = Request::post(Service::Volume, &["volumes", id, "metadata"]).repeatable();
    // Nova deletes it with a server that fails.
    Ok(context.cloud.send(request.json(json!({"metadata": {BOOTED_KEY: server_id}}))).await.unless(404).map(drop)?)
}

/// Before a server is replaced, since afterwards nothing tells whether it ever ran.
pub async fn settle(context: &Context, name: &str, server_id: &str) -> Result<()> {
    let Some(server) = server::get(&context.cloud, server_id).await? else { return Ok(()) };
    let verdict = if server.has_run() { server_id } else { NO_SERVER };
    for volume in made(context, name).await? {
        let is_its = volume.has(BOOTED_KEY, server_id) || volume.servers().any(|id| id == server_id);
        if is_its && !volume.has(BOOTED_KEY, verdict) {
            mark_booted(context, &volume.id, verdict).await?;
        }
    }
    Ok(())
}

async fn made(context: &Context, server: &str) -> Result<Vec<Stored>, ApiError> {
    let mut volumes = storage::list(&context.cloud, Kind::Volume, Some((SERVER_KEY, server))).await?;
    volumes.retain(|volume| server_name(volume, &context.owner).is_some());
    Ok(volumes)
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
    // One that Nova is deleting is waited for, since it still counts against the quota.
    for earlier in made(context, &machine.name).await? {
        if never_booted(&earlier) || earlier.status == "deleting" {
            storage::delete(context, &earlier, progress).await?;
        }
    }
    let mut volume = json!({
        "name": name_for(&machine.name),
        "description": context.owner.mark(),
        "size": wanted.size_gib,
        "imageRef": image_id,
        "metadata": {CLUSTER_KEY: context.owner.infra_id, SERVER_KEY: machine.name, BOOTED_KEY: NO_SERVER},
    });
    if let Some(name) = machine.pick(&wanted.types) {
        (volume["volume_type"], volume["metadata"][TYPE_KEY]) = (json!(name), json!(name));
    }
    if let Some(zone) = machine.pick(&wanted.zones) {
        volume["availability_zone"] = json!(zone);
    }
    progress.say("making its root volume");
    let request = Request::post(Service::Volume, &["volumes"]).json(json!({ "volume": volume }));
    let look = || async {
        let fresh = made(context, &machine.name).await?.into_iter().filter(never_booted);
        Ok(fresh.min_by_key(|volume| (volume.created_at.clone(), volume.id.clone())))
    };
    let id = cloud.create(request, "volume", look).await?.id;
    let wait = context.stop.wait(CREATE_LIMIT);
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
            status => wait.pause(&format!("its root volume is still {status}")).await?,
        }
    }
}
