//! When a member of the control plane may be made again, and what etcd needs from a person first.

use crate::base::error::{Error, Result};
use crate::clients::kubernetes::Node;
use crate::config::inventory::{Machine, Role};
use crate::openstack::World;
use crate::openstack::server::Server;

pub const AFTERWARDS: &str = "\
Restore the quorum guard, and see that etcd has all its members again:
  oc patch etcd/cluster --type=merge -p \
'{\"spec\": {\"unsupportedConfigOverrides\": {\"useUnsupportedUnsafeNonHANonProductionUnstableEtcd\": null}}}'
  oc -n openshift-etcd get pods -l k8s-app=etcd";

/// The steps to confirm, if `name` is lost and every other master is Ready.
pub fn permit(name: &str, machines: &[Machine], world: &World, nodes: &[Node]) -> Result<String> {
    let well = |name: &str| {
        world.server(name).is_some_and(Server::is_active)
            && nodes.iter().any(|node| node.name() == name && node.ready())
    };
    if well(name) {
        return Err(Error::refused(format!("{name} is a Ready master, and only a lost one is replaced"))
            .hint("to replace it all the same, stop its server first"));
    }
    let masters = machines.iter().filter(|it| it.pool.role == Role::Master && it.name != name);
    let (survivors, others_lost): (Vec<&str>, Vec<&str>) = masters.map(|it| it.name.as_str()).partition(|it| well(it));
    let ([survivor, ..], []) = (survivors.as_slice(), others_lost.as_slice()) else {
        let lost = [&[name], others_lost.as_slice()].concat().join(", ");
        return Err(Error::refused(format!("a master is replaced only while the others are Ready; not Ready: {lost}"))
            .hint("where etcd has lost its quorum, restore it from a backup as OpenShift's documentation describes"));
    };
    Ok(format!(
        "\
Before {name} is made again, etcd must forget it. Check these steps against your release's documentation.
1. Back etcd up. While a master is lost its operators are progressing, so the script needs --force:
     oc debug node/{survivor} -- chroot /host /usr/local/bin/cluster-backup.sh --force /home/core/backup
2. See that the other members are healthy, and remove the member {name}:
     oc -n openshift-etcd rsh etcd-{survivor} etcdctl member list -w table
     oc -n openshift-etcd rsh etcd-{survivor} etcdctl member remove ID
3. Suspend the quorum guard:
     oc patch etcd/cluster --type=merge -p \
'{{\"spec\": {{\"unsupportedConfigOverrides\": {{\"useUnsupportedUnsafeNonHANonProductionUnstableEtcd\": true}}}}}}'
4. Delete its certificates:
     oc -n openshift-etcd delete secret etcd-peer-{name} etcd-serving-{name} etcd-serving-metrics-{name}"
    ))
}
