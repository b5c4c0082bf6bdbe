//! What holds a drain back. A drain passes over DaemonSets, so each host also has a pod that it must evict.
//! That pod is ready while libvirt has a guest, and the budget lets only those go that are not ready.

use data_encoding::HEXLOWER;
use ring::digest::{SHA256, digest};
use serde_json::json;

use super::hosts::{Access, host_volume, in_service, mount};
use super::pod::exec;
use super::{HOST_ACCOUNT, INSTANCE, NAME, POOL, Renderer, Stage, merge};
use crate::nova::settings::HostPool;

pub const GUARD: &str = "nova-guard";
/// The longest value of a label.
const LONGEST_NAME: usize = 63;
/// Guests that are defined, and those that run or are arriving. `/var/lib/nova` may be shared among hosts.
const HAS_GUESTS: &str = "compgen -G '/etc/libvirt/qemu/*.xml' || compgen -G '/run/libvirt/qemu/*.xml'";

pub fn name(infra_id: &str, host: &str) -> String {
    let name = format!("{GUARD}-{}", host.strip_prefix(&format!("{infra_id}-")).unwrap_or(host));
    if name.len() <= LONGEST_NAME {
        return name;
    }
    format!("{GUARD}-{}", HEXLOWER.encode(digest(&SHA256, host.as_bytes()).as_ref()).split_at(20).0)
}

pub(super) fn budget(out: &mut Renderer) {
    let spec = json!({
        "selector": {"matchLabels": {NAME: GUARD}},
        "maxUnavailable": 0,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    });
    out.add(Stage::Guards, "policy/v1", "PodDisruptionBudget", GUARD, json!({"spec": spec}));
}

pub(super) fn render(out: &mut Renderer, pool: &HostPool, host: &str) {
    let (name, paths) = (name(&out.settings.infra_id, host), ["/etc/libvirt/qemu", "/run/libvirt"]);
    let mut probe = json!({"periodSeconds": 5, "timeoutSeconds": 30, "failureThreshold": 2});
    merge(&mut probe, exec(&["/bin/bash", "-c", HAS_GUESTS]));
    let container = json!({
        "name": GUARD,
        "image": pool.compute.image,
        "command": ["sleep", "infinity"],
        "resources": {"requests": {"cpu": "1m", "memory": "8Mi"}},
        // SELinux lets no other container read the node's folders.
        "securityContext": {"privileged": true, "runAsUser": 0},
        "readinessProbe": probe,
        "volumeMounts": paths.map(|path| mount(path, Access::Read)),
    });
    let this_node = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]});
    let pod = json!({
        "serviceAccountName": HOST_ACCOUNT,
        "priorityClassName": "system-node-critical",
        // The node's network is there before the pods' is.
        "hostNetwork": true,
        "affinity": in_service(this_node),
        // Also a cordon: an evicted guard comes straight back, and holds the next drain.
        "tolerations": [{"operator": "Exists"}],
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": paths.map(host_volume),
    });
    let spec = json!({
        "replicas": 1,
        "selector": {"matchLabels": {INSTANCE: name}},
        // A rolling update would wait for ever on a host without guests.
        "strategy": {"type": "Recreate"},
        "template": out.template(GUARD, &name, "none", pod),
    });
    let metadata = json!({"labels": {NAME: GUARD, POOL: pool.name}});
    out.add(Stage::Guards, "apps/v1", "Deployment", &name, json!({"metadata": metadata, "spec": spec}));
}
