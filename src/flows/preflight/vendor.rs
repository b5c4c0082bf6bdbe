//! What `clouds.yaml` or the vendor's profile says that the cloud cannot do.

use super::{Case, Findings};
use crate::config::inventory::{Floating, IgnitionHost, Role};
use crate::openstack::Op;
use crate::openstack::kind::Kind;

pub fn check(case: &Case, findings: &mut Findings) {
    let (cloud, cluster) = (&case.run.handle.cloud, &case.run.cluster);
    let (habits, network) = (cloud.habits(), &cluster.network);
    let says = |key: &str| format!("the cloud's settings or profile say so with `{key}`");
    if !habits.has_security_groups && case.creates(Kind::SecurityGroup) {
        let message = format!("Neutron has no security groups here: {}", says("secgroup_source"));
        findings.fault(message, "If it has them by now, set `secgroup_source: neutron` in clouds.yaml");
    }
    let floating = [
        ("api", network.api.floating),
        ("ingress", network.ingress.floating),
        ("bootstrap", network.bootstrap_floating),
    ];
    // One of the user's own is looked up, which proves more than a profile can.
    for (purpose, _) in floating.iter().filter(|(_, address)| *address == Some(Floating::Auto)) {
        if !habits.has_floating_ips && case.creates(Kind::FloatingIp) {
            let message = format!("os_{purpose}_fip: Neutron has no floating IPs here: {}", says("floating_ip_source"));
            findings.fault(message, "Use a provider network, or set `floating_ip_source: neutron` in clouds.yaml");
        }
    }
    let is_cut_off = network.api.floating.is_none() && !cloud.route().has_jump_host();
    if habits.requires_floating_ip && is_cut_off && case.boots(Role::Master) {
        let message = format!("the API cannot be reached without a floating IP: {}", says("requires_floating_ip"));
        findings.warn(message, "Set os_api_fip or os_jump_host, unless this machine is on the nodes' network");
    }

    let upload = case.ops().find_map(|op| if let Op::UploadImage(upload) = op { Some(upload) } else { None });
    let hosts_config = cluster.ignition.host == IgnitionHost::Glance && case.boots(Role::Bootstrap);
    if habits.uploads_by_tasks && (upload.is_some() || hosts_config) {
        let message = format!("Glance takes no direct upload here: {}", says("image_api_use_tasks"));
        findings.fault(message, "Upload RHCOS with `openstack`, and set `os_ignition_host: swift` or os_ignition_url");
    }
    if let Some((ours, theirs)) = upload.map(|it| &it.disk_format).zip(habits.image_format.as_ref())
        && ours != theirs
    {
        let message = format!("os_image_source is {ours}, and this cloud prefers {theirs}: {}", says("image_format"));
        findings.warn(message, format!("Servers may boot slowly or not at all; `qemu-img convert -O {theirs}` helps"));
    }
}
