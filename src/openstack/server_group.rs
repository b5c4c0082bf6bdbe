//! Server groups. Nova gives them no place for a mark, so their names, which hold the infra ID, are the proof.

use std::cmp::Reverse;

use serde::Deserialize;
use serde_json::json;

use super::neutron::keep;
use super::{Context, Op, World};
use crate::base::error::Result;
use crate::base::step::Step;
use crate::clients::cloud::{ApiError, Cloud, Request, Service};
use crate::openstack::kind::{Key, Known};
use crate::openstack::plan::{Draft, Finding, Planner};

/// The first microversion with the soft policies. Below it, a newer Nova finds its own reply invalid and logs an error.
const SOFT_POLICIES: u16 = 15;
/// Nova sends no next link here, and no cloud's page is smaller than this.
const SMALLEST_PAGE: usize = 20;

#[derive(Debug, Clone)]
pub struct Spec {
    pub key: Key,
    pub step: Step,
    pub policy: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ServerGroup {
    pub id: String,
    pub name: String,
    pub members: Vec<String>,
    pub policies: Vec<String>,
}

/// Pages by offset, the only way that this call knows.
pub async fn list(cloud: &Cloud) -> Result<Vec<ServerGroup>, ApiError> {
    let mut groups: Vec<ServerGroup> = Vec::new();
    let mut full_page = SMALLEST_PAGE;
    loop {
        let request = Request::get(Service::Compute, &["os-server-groups"]).microversion(SOFT_POLICIES);
        let request = if groups.is_empty() { request } else { request.query("offset", groups.len()) };
        let mut page: Vec<ServerGroup> = cloud.list(request, "server_groups").await?;
        page.retain(|new| !groups.iter().any(|group| group.id == new.id));
        let last = page.len() < full_page;
        full_page = full_page.max(page.len());
        groups.append(&mut page);
        if last {
            return Ok(groups);
        }
    }
}

pub async fn get(cloud: &Cloud, id: &str) -> Result<Option<ServerGroup>, ApiError> {
    cloud
        .find(Request::get(Service::Compute, &["os-server-groups", id]).microversion(SOFT_POLICIES), "server_group")
        .await
}

fn choose<'a>(groups: &'a [ServerGroup], name: &str) -> (Option<&'a ServerGroup>, Vec<&'a ServerGroup>) {
    keep(groups.iter().filter(|group| group.name == name), |group| (Reverse(group.members.len()), group.id.clone()))
}

pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    let (step, key) = (spec.step, &spec.key);
    let (found, twins) = choose(&world.server_groups, &key.name);
    for twin in twins.into_iter().filter(|twin| twin.members.is_empty()) {
        planner.add(Draft::duplicate(step, key, &twin.id));
    }
    let Some(group) = found else {
        return planner.add(Draft::create(step, key, Op::with(spec, create)).detail(&spec.policy));
    };
    planner.found(key, Known::id(&group.id));
    if let Some(policy) = group.policies.first().filter(|policy| **policy != spec.policy) {
        let message = format!("has the policy {policy}, not {}; Nova cannot change a group's policy", spec.policy);
        planner.note(step, Finding::Drift, &key.name, message);
    }
}

async fn create(context: &Context, spec: &Spec) -> Result<()> {
    let (cloud, name) = (&context.cloud, &spec.key.name);
    let body = json!({"server_group": {"name": name, "policies": [spec.policy]}});
    let request = Request::post(Service::Compute, &["os-server-groups"]).microversion(SOFT_POLICIES).json(body);
    let look = || async { Ok(choose(&list(cloud).await?, name).0.cloned()) };
    let group: ServerGroup = cloud.create(request, "server_group", look).await?;
    context.learn(&spec.key, Known::id(group.id));
    Ok(())
}

pub async fn delete(context: &Context, id: &str) -> Result<()> {
    Ok(context.cloud.delete(Request::delete(Service::Compute, &["os-server-groups", id])).await?)
}
