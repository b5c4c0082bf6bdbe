//! What can be known about the `nova` step before there is a cluster.

use super::inputs::{Data, Inputs};
use super::settings::Settings;
use crate::base::error::{Problem, Result};
use crate::config::inventory::Cluster;

/// Refuses a faulty block or an unreadable secret. Returns warnings of what `upi` cannot supply.
pub fn check(cluster: &Cluster) -> Result<Vec<Problem>> {
    let Some(settings) = Settings::of(cluster)? else { return Ok(Vec::new()) };
    // What the user's own Secret holds is known only once the cluster is there.
    if settings.existing.is_none() {
        Inputs::new(&settings, &Data::new(), Data::new())?.check(&settings)?;
    }
    let mut warnings = Vec::new();
    for pool in &settings.pools {
        if pool.virt_type == "kvm" {
            let message = format!("pool {} needs hardware virtualisation, which upi cannot supply or check", pool.name);
            let hint = "use a bare-metal flavor or one with nested virtualisation, or set nova.compute.virt_type: qemu";
            warnings.push(Problem::new(message).hint(hint));
        }
        let message = format!("pool {} needs a network agent on each host, which upi does not run", pool.name);
        let hint = "without Open vSwitch and an OVN controller or Neutron agent, a host registers but binds no port";
        warnings.push(Problem::new(message).hint(hint));
        if pool.console_url.is_some() && settings.control_plane.is_none() {
            let message = format!("the consoles of pool {} admit only a proxy that shows a certificate", pool.name);
            warnings.push(Problem::new(message).hint("docs/nova.md says how to set up a proxy that runs elsewhere"));
        }
    }
    Ok(warnings)
}
