//! Keeps the kernel's scheduler off a pool's dedicated CPUs, on that pool's nodes alone.

use data_encoding::HEXLOWER;
use serde_json::json;

use super::{POOL, Renderer, Stage};
use crate::nova::settings::HostPool;

const API: &str = "machineconfiguration.openshift.io/v1";
const ROLE: &str = "machineconfiguration.openshift.io/role";

/// How the name of a pool's MachineConfig starts, whatever its CPUs.
pub fn config_prefix(pool: &str) -> String {
    format!("99-{pool}-isolcpus-")
}

pub fn kernel_argument(pool: &HostPool) -> Option<String> {
    pool.dedicated_cpus.as_ref().map(|cpus| format!("isolcpus={cpus}"))
}

pub(super) fn render(out: &mut Renderer, pool: &HostPool) {
    let Some(cpus) = &pool.dedicated_cpus else { return };
    // A pool lists its MachineConfigs by name, so only a new name shows when a change has arrived.
    let digest = ring::digest::digest(&ring::digest::SHA256, cpus.to_string().as_bytes());
    let suffix = HEXLOWER.encode(&digest.as_ref()[..4]);
    let config = json!({
        "metadata": {"labels": {POOL: pool.name, ROLE: pool.name}},
        "spec": {"config": {"ignition": {"version": "3.2.0"}}, "kernelArguments": [kernel_argument(pool)]},
    });
    out.add_global(Stage::Isolation, API, "MachineConfig", &(config_prefix(&pool.name) + &suffix), config);
    let spec = json!({
        "machineConfigSelector": {"matchExpressions": [{"key": ROLE, "operator": "In", "values": ["worker", pool.name]}]},
        "nodeSelector": {"matchLabels": {format!("node-role.kubernetes.io/{}", pool.name): ""}},
    });
    let body = json!({"metadata": {"labels": {POOL: pool.name}}, "spec": spec});
    out.add_global(Stage::Isolation, API, "MachineConfigPool", &pool.name, body);
}
