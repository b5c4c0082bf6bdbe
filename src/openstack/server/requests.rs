//! Nova's calls for servers.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::future::try_join_all;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{MACHINE_KEY, POOL_KEY, Server, Spec};
use crate::base::error::{Error, Problem, Result};
use crate::base::events::Progress;
use crate::clients::cloud::{ApiError, Cloud, Request, Service, Tolerant};
use crate::config::install::ignition::node_config;

use crate::openstack::kind::{Key, Known};
use crate::openstack::owner::CLUSTER_KEY;
use crate::openstack::port::Port;
use crate::openstack::server_watch::Listing;
use crate::openstack::{Context, ignition, neutron, root_volume, token};

/// How often a server that never booted is replaced in one run.
const REPLACEMENTS: u32 = 2;
/// Long enough for bare metal.
const BOOT_LIMIT: Duration = Duration::from_secs(45 * 60);
const DELETE_LIMIT: Duration = Duration::from_secs(10 * 60);
const UNBIND_LIMIT: Duration = Duration::from_secs(2 * 60);
/// Every so many polls, a waiting server checks that it is still building.
const POLLS_PER_CHECK: u32 = 6;
/// The first microversion that filters servers by tag.
const SERVER_TAGS: u16 = 26;
/// Below this microversion Nova refuses a port whose QoS policy guarantees bandwidth, and a multi-attach volume.
const PORT_RESOURCES: u16 = 72;

/// The server that an earlier run left.
#[derive(Debug, Clone)]
pub enum Start {
    Await(String),
    Replace(String),
}

/// Nova's name filter is a regular expression, in the dialect of its database.
fn literal(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '.' }).collect()
}

pub fn name_pattern(infra_id: &str) -> String {
    format!("^{}-", literal(infra_id))
}

/// Matches these names, and as few others as it can without alternatives, whose `|` Nova escapes on MySQL.
pub fn narrowest_pattern(names: &[&str]) -> String {
    let patterns = names.iter().map(|name| format!("^{}$", literal(name)));
    let shared = |a: String, b: String| a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
    patterns.reduce(shared).unwrap_or_else(|| "^$".to_owned())
}

/// Servers whose names match `pattern`. It may match more than was meant, so compare whole names afterwards.
pub async fn list(cloud: &Cloud, pattern: &str) -> Result<Vec<Server>, ApiError> {
    cloud.list(Request::get(Service::Compute, &["servers", "detail"]).query("name", pattern), "servers").await
}

/// Servers with a Nova tag. The Machine API gives its own the cluster's, whatever their names.
pub async fn list_tagged(cloud: &Cloud, tag: &str) -> Result<Vec<Server>, ApiError> {
    if !cloud.compute_supports(SERVER_TAGS).await? {
        return Ok(Vec::new());
    }
    let request = Request::get(Service::Compute, &["servers", "detail"]).microversion(SERVER_TAGS).query("tags", tag);
    cloud.list(request, "servers").await
}

pub async fn list_booted_from(cloud: &Cloud, image_id: &str) -> Result<Vec<Server>, ApiError> {
    cloud.list(Request::get(Service::Compute, &["servers", "detail"]).query("image", image_id), "servers").await
}

/// Unlike a listing, this also finds one that is only soft-deleted.
pub async fn get(cloud: &Cloud, id: &str) -> Result<Option<Server>, ApiError> {
    let server: Option<Server> = cloud.find(Request::get(Service::Compute, &["servers", id]), "server").await?;
    Ok(server.filter(|server| server.status != "DELETED"))
}

/// Those of `ids` that exist, and that this user may see.
pub async fn get_visible(cloud: &Cloud, ids: impl IntoIterator<Item = &str>) -> Result<Vec<Server>, ApiError> {
    let found = try_join_all(ids.into_iter().map(async |id| get(cloud, id).await.unless(403))).await?;
    Ok(found.into_iter().flatten().flatten().collect())
}

pub async fn console_log(cloud: &Cloud, id: &str, lines: usize) -> Result<String, ApiError> {
    let request = Request::post(Service::Compute, &["servers", id, "action"]).repeatable();
    let reply = cloud.send(request.json(json!({"os-getConsoleOutput": {"length": lines}}))).await?;
    Ok(reply.field::<Option<String>>("output")?.unwrap_or_default())
}

pub async fn boot(context: &Context, spec: &Spec, mut from: Option<Start>, progress: &Progress) -> Result<()> {
    let name = &spec.key.name;
    let _pending = context.watch.pending();
    let mut replaced = 0;
    loop {
        let id = match from.take() {
            Some(Start::Await(id)) => id,
            Some(Start::Replace(id)) => {
                if spec.machine.pool.root_volume.is_some() {
                    root_volume::settle(context, name, &id).await?;
                }
                delete(context, &id).await?;
                if spec.hosted.is_some() {
                    token::revoke(context, None, &[]).await?;
                }
                await_unbound(context, &spec.ports, &id).await?;
                create(context, spec, progress).await?
            }
            None => create(context, spec, progress).await?,
        };
        context.learn(&spec.key, Known::id(&id));
        progress.say("building");
        let Some(failed) = await_boot(context, &id).await? else { return Ok(()) };
        // A request that landed late may have made a twin, which won the port. The next pass removes the loser.
        if context.cloud.doubted() > 0
            && let Some(twin) = named(context, name)
                .await?
                .into_iter()
                .find(|twin| twin.id != id && matches!(twin.status.as_str(), "BUILD" | "ACTIVE"))
        {
            from = Some(Start::Await(twin.id));
            continue;
        }
        if failed.has_run() || replaced == REPLACEMENTS {
            return Err(Error::failed(format!("it went to {} ({id}): {}", failed.status, failed.fault()))
                .hint("Mend the cause, then run the command again; a server that never booted is then replaced"));
        }
        replaced += 1;
        let message =
            format!("{name} went to ERROR and is being replaced ({replaced} of {REPLACEMENTS}): {}", failed.fault());
        context.events.warn(Problem::new(message));
        from = Some(Start::Replace(id));
    }
}

async fn create(context: &Context, spec: &Spec, progress: &Progress) -> Result<String> {
    let (cloud, machine, pool) = (&context.cloud, &spec.machine, &spec.machine.pool);
    let ports = spec.ports.iter().map(|port| Ok(json!({"port": context.id(port)?}))).collect::<Result<Vec<_>>>()?;
    let mut server = json!({"name": machine.name, "flavorRef": context.id(&spec.flavor())?, "networks": ports, "metadata": pool.metadata});
    server["metadata"][CLUSTER_KEY] = json!(context.owner.infra_id);
    server["metadata"][POOL_KEY] = json!(pool.name);
    server["metadata"][MACHINE_KEY] = json!(machine.name);
    let (image_id, mut root) = (context.id(&spec.image())?, None);
    if let Some(volume) = &pool.root_volume {
        let volume_id = Box::pin(root_volume::provide(context, machine, volume, &image_id, progress)).await?;
        server["block_device_mapping_v2"] = json!([{
            "boot_index": 0, "uuid": volume_id, "source_type": "volume", "destination_type": "volume", "delete_on_termination": true,
        }]);
        root = Some(volume_id);
    } else {
        server["imageRef"] = json!(image_id);
    }
    if let Some(zone) = machine.pick(&pool.zones) {
        server["availability_zone"] = json!(zone);
    }
    if let Some(key_pair) = &pool.key_pair {
        server["key_name"] = json!(key_pair);
    }
    if pool.config_drive {
        server["config_drive"] = json!(true);
    }
    // Last, so that the shim's token is as fresh as it can be.
    let user_data = match &spec.hosted {
        Some(hosted) => {
            let shim = Box::pin(ignition::shim(context, hosted, machine, progress)).await?;
            shim.metadata.into_iter().for_each(|(key, value)| server["metadata"][key] = json!(value));
            shim.user_data
        }
        None => {
            let pointer = context.ignition.pointer.as_ref().filter(|pointer| pointer.role == pool.role);
            node_config(context.ignition.dir()?, machine, pointer.map(|pointer| &*pointer.bytes))?
        }
    };
    server["user_data"] = json!(BASE64_STANDARD.encode(user_data));
    let mut body = json!({ "server": server });
    if let Some(group) = &spec.group {
        body["os:scheduler_hints"] = json!({"group": context.id(group)?});
    }
    let look = || async { Ok(named(context, &machine.name).await?.into_iter().next()) };
    let request = Request::post(Service::Compute, &["servers"]).json(body);
    let request =
        if cloud.compute_supports(PORT_RESOURCES).await? { request.microversion(PORT_RESOURCES) } else { request };
    let made: Server = cloud.create(request, "server", look).await?;
    if let Some(volume_id) = root {
        root_volume::mark_booted(context, &volume_id, &made.id).await?;
    }
    Ok(made.id)
}

/// Our servers of exactly this name that are not on their way out, oldest first.
async fn named(context: &Context, name: &str) -> Result<Vec<Server>, ApiError> {
    let mut servers = list(&context.cloud, &format!("^{}$", literal(name))).await?;
    servers.retain(|server| server.name == name && server.is_ours(&context.owner, false) && !server.is_being_deleted());
    servers.sort_by(|a, b| (&a.created, &a.id).cmp(&(&b.created, &b.id)));
    Ok(servers)
}

/// `None` once it is ACTIVE; otherwise the server as it ended up.
async fn await_boot(context: &Context, id: &str) -> Result<Option<Server>> {
    let wait = context.stop.wait(BOOT_LIMIT);
    loop {
        wait.check("it is still building")?;
        let checked = Instant::now();
        for _ in 0..POLLS_PER_CHECK {
            if context.watch.next(Listing::Active).await?.contains(id) {
                return Ok(None);
            }
        }
        // Any listing since the last check will do, so that waiters share these too.
        if context.watch.since(Listing::Building, checked).await?.contains(id) {
            continue;
        }
        if context.watch.next(Listing::Active).await?.contains(id) {
            return Ok(None);
        }
        let server =
            get(&context.cloud, id).await?.ok_or_else(|| Error::failed("it was deleted while it was being built"))?;
        if server.status != "BUILD" {
            return Ok(Some(server).filter(|server| server.status != "ACTIVE"));
        }
    }
}

pub async fn delete(context: &Context, id: &str) -> Result<()> {
    let _pending = context.watch.pending();
    let request = Request::delete(Service::Compute, &["servers", id]);
    context.cloud.delete(request.clone()).await?;
    let wait = context.stop.wait(DELETE_LIMIT);
    let (mut polls, mut repeats, mut forced) = (0, 0, false);
    loop {
        let listed = context.watch.next(Listing::Existing).await?.contains(id);
        if !listed && context.watch.is_gone_if_unlisted(id).await? {
            return Ok(());
        }
        polls += 1;
        if !listed || polls % (4 * POLLS_PER_CHECK) == 0 {
            let Some(server) = get(&context.cloud, id).await? else { return Ok(()) };
            if server.is_gone() && !std::mem::replace(&mut forced, true) {
                // A cloud that defers deletion keeps the server's ports and volumes bound until it reclaims it.
                let force = Request::post(Service::Compute, &["servers", id, "action"]).repeatable();
                match context.cloud.delete(force.json(json!({"forceDelete": null}))).await {
                    Err(error) if error.status() == Some(403) => return Ok(()),
                    result => result?,
                }
            } else if server.status == "ERROR" && !server.is_being_deleted() {
                if repeats == REPLACEMENTS {
                    return Err(Error::failed(format!("Nova could not delete it: {}", server.fault())));
                }
                repeats += 1;
                context.cloud.delete(request.clone()).await?;
            }
        }
        wait.check("it is still there")?;
    }
}

/// Nova refuses a port that still names its last server.
async fn await_unbound(context: &Context, ports: &[Key], server_id: &str) -> Result<()> {
    let wait = context.stop.wait(UNBIND_LIMIT);
    for port in ports {
        let id = context.id(port)?;
        while neutron::get::<Port>(&context.cloud, &id).await?.is_some_and(|port| port.device_id == server_id) {
            wait.pause(&format!("port {} is still bound to the deleted server", port.name)).await?;
        }
    }
    Ok(())
}

pub async fn set_metadata(context: &Context, (id, metadata): &(String, Value)) -> Result<()> {
    let request = Request::post(Service::Compute, &["servers", id, "metadata"]).repeatable();
    context.cloud.send(request.json(json!({ "metadata": metadata }))).await?;
    Ok(())
}

pub async fn attach(context: &Context, [server, port]: &[Key; 2]) -> Result<()> {
    let (cloud, server_id, port_id) = (&context.cloud, context.id(server)?, context.id(port)?);
    let request = Request::post(Service::Compute, &["servers", &server_id, "os-interface"]);
    let look = || async {
        Ok(neutron::get::<Port>(cloud, &port_id).await?.filter(|port| port.device_id == server_id).map(|_| IgnoredAny))
    };
    cloud.create(request.json(json!({"interfaceAttachment": {"port_id": port_id}})), "", look).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::narrowest_pattern;

    #[test]
    fn a_pattern_keeps_what_the_names_share() {
        assert_eq!(narrowest_pattern(&["a-worker-1", "a-worker-1"]), "^a-worker-1$");
        assert_eq!(narrowest_pattern(&["a-worker-1", "a-worker-12"]), "^a-worker-1");
        assert_eq!(narrowest_pattern(&["a-gpu_x-0", "a-gpu_x-1"]), "^a-gpu.x-");
        assert_eq!(narrowest_pattern(&["a-worker-0", "a-master-0"]), "^a-");
    }
}
