//! Cinder's limits on one volume and on each type, which its `limits` leave out.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Case, Findings};
use crate::base::error::Result;
use crate::clients::cloud::{Request, Service};
use crate::config::inventory::Role;

pub async fn check(case: &Case<'_>, findings: &mut Findings) -> Result<()> {
    let cloud = &case.run.handle.cloud;
    let request = Request::get(Service::Volume, &["os-quota-sets", cloud.project_id()]).query("usage", true);
    let reply = async { cloud.send(request).await?.field::<Value>("quota_set") };
    let Some(quotas) = findings.readable("Cinder's quota for each type", reply.await)? else { return Ok(()) };
    let mut needed: BTreeMap<String, u64> = BTreeMap::new();
    // The workers that wait take the place of bootstrap, which is then not counted beside them.
    let waits = findings.workers_wait;
    for machine in case.booting.iter().filter(|machine| !(waits && machine.pool.role == Role::Bootstrap)) {
        let Some(volume) = &machine.pool.root_volume else { continue };
        let size = u64::from(volume.size_gib);
        if let Some(limit) = quotas["per_volume_gigabytes"]["limit"].as_u64().filter(|limit| size > *limit) {
            let message = format!("quota for one volume: a root volume has {size} GiB, and the limit is {limit}");
            findings.fault(message, "Make it smaller, or have the limit raised");
        }
        // A failed server's volume is deleted first.
        if let Some(kind) = machine.pick(&volume.types).filter(|_| case.world.server(&machine.name).is_none()) {
            *needed.entry(format!("volumes_{kind}")).or_default() += 1;
            *needed.entry(format!("gigabytes_{kind}")).or_default() += size;
        }
    }
    for (name, need) in needed {
        let figure = |key: &str| quotas[&name][key].as_u64();
        let Some(limit) = figure("limit") else { continue };
        let used = figure("in_use").unwrap_or_default().saturating_add(figure("reserved").unwrap_or_default());
        let free = limit.saturating_sub(used);
        if need > free {
            let message = format!("quota for {name}: {need} needed, {free} free ({used} of {limit} in use)");
            findings.fault(message, "Free some, choose another volume type, or have the limit raised");
        }
    }
    Ok(())
}
