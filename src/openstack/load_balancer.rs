//! Octavia's load balancers, which the cluster makes for its Services.

use std::time::Duration;

use serde::Deserialize;

use super::Context;
use super::neutron::Common;
use crate::base::error::{Error, Result};
use crate::base::events::Progress;
use crate::clients::cloud::{ApiError, Cloud, Request, Service, Tolerant};

const DELETE_LIMIT: Duration = Duration::from_secs(15 * 60);
const DELETE_ATTEMPTS: u32 = 3;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct LoadBalancer {
    #[serde(flatten)]
    pub common: Common,
    pub provisioning_status: String,
    pub vip_port_id: String,
    pub vip_network_id: String,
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

/// Waits out a change that is under way, deletes it with its listeners and pools, and waits until it is gone.
pub async fn delete(context: &Context, id: &str, progress: &Progress) -> Result<()> {
    let (cloud, path) = (&context.cloud, ["lbaas", "loadbalancers", id]);
    let (wait, mut attempts) = (context.stop.wait(DELETE_LIMIT), 0);
    while let Some(balancer) =
        cloud.find::<LoadBalancer>(Request::get(Service::LoadBalancer, &path), "loadbalancer").await?
    {
        let status = balancer.provisioning_status;
        if status == "DELETED" {
            break;
        }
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
