//! What `os_load_balancer: Octavia` needs of Octavia: the right to write, the provider, and room.

use serde_json::{Value, json};

use super::{Case, Findings};
use crate::base::error::Result;
use crate::base::events::Verb;
use crate::clients::cloud::{ApiError, Cloud, Request, Service};
use crate::config::inventory::Balancer;
use crate::openstack::kind::Kind;
use crate::openstack::load_balancer::collection;

const ROLE: &str = "load-balancer_member";
/// The message and its hint.
pub const NO_BALANCER_ROLE: (&str, &str) = (
    "os_load_balancer: Octavia does not let this user make load balancers",
    "Ask for the role load-balancer_member in this project; an application credential must be made anew with it",
);
/// Each kind, with its name in the quota and in words.
const LIMITED: [(Kind, &str, &str); 5] = [
    (Kind::LoadBalancer, "load_balancer", "load balancers"),
    (Kind::Listener, "listener", "listeners"),
    (Kind::MemberPool, "pool", "balancers' pools"),
    (Kind::HealthMonitor, "health_monitor", "health monitors"),
    (Kind::Members, "member", "balancers' members"),
];

fn has_work(case: &Case) -> bool {
    let is_octavias = |kind: Kind| LIMITED.iter().any(|(limited, ..)| *limited == kind);
    case.run.handle.cloud.has(Service::LoadBalancer) && case.plan.actions.iter().any(|action| is_octavias(action.kind))
}

pub async fn check_access(case: &Case<'_>, findings: &mut Findings) -> Result<()> {
    let cloud = &case.run.handle.cloud;
    if !has_work(case) {
        return Ok(());
    }
    if !may_write(cloud).await? {
        findings.fault(NO_BALANCER_ROLE.0, NO_BALANCER_ROLE.1);
    }
    if let Balancer::Octavia(Some(provider)) = case.run.cluster.network.balancer
        && case.creates(Kind::LoadBalancer)
    {
        let listing =
            cloud.list::<Value>(Request::get(Service::LoadBalancer, &["lbaas", "providers"]), "providers").await;
        let Some(providers) = findings.readable("Octavia's providers", listing)? else { return Ok(()) };
        let names = Vec::from_iter(providers.iter().filter_map(|it| it["name"].as_str()));
        if !names.contains(&provider.to_string().as_str()) {
            let message = format!("os_octavia: Octavia has no provider {provider}, only {}", names.join(", "));
            findings.fault(message, "Name another, or remove the key for the cloud's default");
        }
    }
    Ok(())
}

/// Which roles may write depends on the release and the operator. Octavia applies its policy first, and then refuses a
/// balancer without a subnet either way.
async fn may_write(cloud: &Cloud) -> Result<bool, ApiError> {
    if cloud.is_admin() || cloud.roles().iter().any(|role| role.name == ROLE) {
        return Ok(true);
    }
    let request = Request::post(Service::LoadBalancer, &["lbaas", "loadbalancers"]).json(json!({"loadbalancer": {}}));
    match cloud.send(request.repeatable()).await {
        Err(error) if matches!(error.status(), Some(400 | 403)) => Ok(error.status() == Some(400)),
        outcome => outcome.map(|_| true),
    }
}

pub async fn check_quota(case: &Case<'_>, findings: &mut Findings) -> Result<()> {
    let cloud = &case.run.handle.cloud;
    let count = |kind: Kind, verb: Verb| -> usize {
        case.plan.actions.iter().filter(|it| it.kind == kind && it.verb == verb).map(|it| it.count).sum()
    };
    let needed = |kind: Kind| count(kind, Verb::Create).saturating_sub(count(kind, Verb::Delete));
    // A balancer that is made anew gives back its parts first, and those of one in ERROR have not been read.
    if !has_work(case) || count(Kind::LoadBalancer, Verb::Delete) > 0 || LIMITED.iter().all(|it| needed(it.0) == 0) {
        return Ok(());
    }
    let request = Request::get(Service::LoadBalancer, &["lbaas", "quotas", cloud.project_id()]);
    let reply = cloud.send(request).await.and_then(|reply| reply.field::<Value>("quota"));
    let Some(limits) = findings.readable("Octavia's quota", reply)? else { return Ok(()) };
    for (kind, name, label) in LIMITED.into_iter().filter(|(kind, ..)| needed(*kind) > 0) {
        let Some(limit) = limits[name].as_u64().and_then(|limit| usize::try_from(limit).ok()) else { continue };
        let Some(used) = findings.readable("Octavia's quota", count_used(cloud, kind).await)? else { continue };
        let (need, free) = (needed(kind), limit.saturating_sub(used));
        if need > free {
            let message = format!("quota for {label}: {need} needed, {free} free ({used} of {limit} in use)");
            findings.fault(message, format!("Free some, or have the limit raised to {}", used + need));
        }
    }
    Ok(())
}

/// Octavia tells its limits, but not what is used of them.
async fn count_used(cloud: &Cloud, kind: Kind) -> Result<usize, ApiError> {
    let listed = collection(if kind == Kind::Members { Kind::MemberPool } else { kind });
    let request = Request::get(Service::LoadBalancer, &["lbaas", listed]).query("project_id", cloud.project_id());
    let items: Vec<Value> = cloud.list(request, listed).await?;
    let size = |item: &Value| if kind == Kind::Members { item["members"].as_array().map_or(0, Vec::len) } else { 1 };
    Ok(items.iter().filter(|item| item["provisioning_status"] != "DELETED").map(size).sum())
}
