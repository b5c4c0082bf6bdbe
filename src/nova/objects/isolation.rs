//! Keeps the kernel's scheduler off a pool's dedicated CPUs, on that pool's nodes alone.

use serde_json::json;

use super::{POOL, Renderer, Stage};
use crate::nova::settings::HostPool;

const API: &str = "machineconfiguration.openshift.io/v1";
const ROLE: &str = "machineconfiguration.openshift.io/role";

pub fn render(out: &mut Renderer, pool: &HostPool) {
    let Some(cpus) = &pool.dedicated_cpus else { return };
    // A pool's status lists its MachineConfigs by name, so only a new name shows when a change has arrived.
    let digest = ring::digest::digest(&ring::digest::SHA256, cpus.to_string().as_bytes());
    let suffix: String = digest.as_ref().iter().take(4).map(|byte| format!("{byte:02x}")).collect();
    let config = json!({
        "metadata": {"labels": {POOL: pool.name, ROLE: pool.name}},
        "spec": {"config": {"ignition": {"version": "3.2.0"}}, "kernelArguments": [format!("isolcpus={cpus}")]},
    });
    out.add_global(Stage::Isolation, API, "MachineConfig", &format!("99-{}-isolcpus-{suffix}", pool.name), config);
    let spec = json!({
        "machineConfigSelector": {"matchExpressions": [{"key": ROLE, "operator": "In", "values": ["worker", pool.name]}]},
        "nodeSelector": {"matchLabels": {format!("node-role.kubernetes.io/{}", pool.name): ""}},
    });
    let body = json!({"metadata": {"labels": {POOL: pool.name}}, "spec": spec});
    out.add_global(Stage::Isolation, API, "MachineConfigPool", &pool.name, body);
}
