//! Reading balancers, and changing one: Octavia takes one change at a time, and answers 409 meanwhile.

use std::time::Duration;

use futures::future::try_join_all;
use serde_json::Value;

use super::members::Member;
use super::{LoadBalancer, Pool, text};
use crate::base::error::{Error, Result};
use crate::base::events::Progress;
use crate::base::stop::Stop;
use crate::clients::cloud::{ApiError, Cloud, Request, Service, Tolerant};
use crate::openstack::Context;
use crate::openstack::kind::Kind;
use crate::openstack::owner::Owner;

const DELETE_LIMIT: Duration = Duration::from_secs(15 * 60);
const DELETE_ATTEMPTS: u32 = 3;
/// The first change waits for an amphora to boot.
const CHANGE_LIMIT: Duration = Duration::from_secs(30 * 60);
/// How often someone else's change may come between the look and ours.
const MOST_CONFLICTS: u32 = 10;

/// A kind's path segment, which is also the key of its listing.
pub fn collection(kind: Kind) -> &'static str {
    match kind {
        Kind::Listener => "listeners",
        Kind::MemberPool => "pools",
        Kind::HealthMonitor => "healthmonitors",
        _ => "loadbalancers",
    }
}

pub(super) fn singular(kind: Kind) -> &'static str {
    collection(kind).trim_end_matches('s')
}

pub async fn list(cloud: &Cloud) -> Result<Vec<LoadBalancer>, ApiError> {
    if !cloud.has(Service::LoadBalancer) {
        return Ok(Vec::new());
    }
    let request =
        Request::get(Service::LoadBalancer, &["lbaas", "loadbalancers"]).query("project_id", cloud.project_id());
    let balancers: Vec<LoadBalancer> = cloud.list(request, "loadbalancers").await?;
    Ok(balancers.into_iter().filter(|balancer| balancer.provisioning_status != "DELETED").collect())
}

/// The project's, and of `upi`'s own also the listeners, pools, monitors and members.
pub async fn list_with_parts(cloud: &Cloud, owner: &Owner) -> Result<Vec<LoadBalancer>, ApiError> {
    let complete = async |mut balancer: LoadBalancer| {
        if balancer.purpose(owner).is_some() && !balancer.is_lost() {
            let id = &balancer.common.id;
            let (listeners, pools) =
                tokio::try_join!(list_parts(cloud, Kind::Listener, id), list_parts(cloud, Kind::MemberPool, id))?;
            balancer.own_pools = try_join_all(pools.into_iter().map(|fields| read_pool(cloud, fields))).await?;
            balancer.own_listeners = listeners;
        }
        Ok(balancer)
    };
    try_join_all(list(cloud).await?.into_iter().map(complete)).await
}

fn is_going(status: &str) -> bool {
    matches!(status, "PENDING_DELETE" | "DELETED")
}

/// A balancer's listeners or pools.
pub(super) async fn list_parts(cloud: &Cloud, kind: Kind, balancer_id: &str) -> Result<Vec<Value>, ApiError> {
    let request =
        Request::get(Service::LoadBalancer, &["lbaas", collection(kind)]).query("loadbalancer_id", balancer_id);
    let mut parts: Vec<Value> = cloud.list(request, collection(kind)).await?;
    let is_its =
        |part: &Value| part["loadbalancers"].as_array().into_iter().flatten().any(|it| it["id"] == balancer_id);
    parts.retain(|part| is_its(part) && !is_going(text(part, "provisioning_status")));
    Ok(parts)
}

pub(super) async fn get_part(cloud: &Cloud, kind: Kind, id: &str) -> Result<Option<Value>, ApiError> {
    if id.is_empty() {
        return Ok(None);
    }
    let part =
        cloud.find(Request::get(Service::LoadBalancer, &["lbaas", collection(kind), id]), singular(kind)).await?;
    Ok(part.filter(|part| !is_going(text(part, "provisioning_status"))))
}

pub(super) async fn list_members(cloud: &Cloud, pool_id: &str) -> Result<Vec<Member>, ApiError> {
    let request = Request::get(Service::LoadBalancer, &["lbaas", "pools", pool_id, "members"]);
    let mut members: Vec<Member> = cloud.list(request, "members").await.unless(404)?.unwrap_or_default();
    members.retain(|member| !is_going(&member.provisioning_status));
    Ok(members)
}

async fn read_pool(cloud: &Cloud, fields: Value) -> Result<Pool, ApiError> {
    let monitor = get_part(cloud, Kind::HealthMonitor, text(&fields, "healthmonitor_id"));
    let (monitor, members) = tokio::try_join!(monitor, list_members(cloud, text(&fields, "id")))?;
    Ok(Pool { fields, monitor, members })
}

async fn get(cloud: &Cloud, id: &str) -> Result<Option<LoadBalancer>, ApiError> {
    let found =
        cloud.find(Request::get(Service::LoadBalancer, &["lbaas", "loadbalancers", id]), "loadbalancer").await?;
    Ok(found.filter(|balancer: &LoadBalancer| balancer.provisioning_status != "DELETED"))
}

/// Sends one change to the balancer `id` or to a part of it when its turn has come, and waits for it to take effect.
pub(super) async fn change(
    (cloud, stop): (&Cloud, &Stop),
    id: &str,
    progress: &Progress,
    send: impl AsyncFn(&LoadBalancer) -> Result<(), ApiError>,
) -> Result<()> {
    let wait = stop.wait(CHANGE_LIMIT).told(progress);
    let settled = async || loop {
        let balancer = get(cloud, id).await?.ok_or_else(|| Error::failed("its load balancer has been deleted"))?;
        match balancer.provisioning_status.as_str() {
            "ERROR" => {
                let message = format!("Octavia has put the load balancer `{}` into ERROR", balancer.common.label());
                return Err(Error::failed(message).hint("Only Octavia's logs have the cause. `upi up` makes it anew"));
            }
            status if status.starts_with("PENDING") => wait.pause(&format!("its load balancer is {status}")).await?,
            _ => return Ok(balancer),
        }
    };
    let mut conflicts = 0;
    loop {
        match send(&settled().await?).await {
            Err(error) if error.status() == Some(409) && conflicts < MOST_CONFLICTS => conflicts += 1,
            outcome => break outcome?,
        }
    }
    settled().await.map(drop)
}

/// Waits out a change that is under way, deletes it with its listeners and pools, and waits until it is gone.
pub async fn delete(context: &Context, id: &str, progress: &Progress) -> Result<()> {
    let (cloud, path) = (&context.cloud, ["lbaas", "loadbalancers", id]);
    let (wait, mut attempts) = (context.stop.wait(DELETE_LIMIT), 0);
    while let Some(LoadBalancer { provisioning_status: status, .. }) = get(cloud, id).await? {
        if !status.starts_with("PENDING") {
            if attempts == DELETE_ATTEMPTS {
                return Err(Error::failed(format!(
                    "Octavia leaves it {status} after {attempts} requests to delete it"
                )));
            }
            attempts += 1;
            cloud.delete(Request::delete(Service::LoadBalancer, &path).query("cascade", "true")).await.unless(409)?;
        }
        progress.say(&status);
        wait.pause(&format!("it is still {status}")).await?;
    }
    Ok(())
}
