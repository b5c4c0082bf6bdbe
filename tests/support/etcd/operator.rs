//! Stands in for OpenShift's etcd operator and its static-pod controllers, as they act without a Machine API.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::members::Members;
use super::{NAMESPACE, OPERATOR};
use crate::fake::kube::{NODES, condition};
use crate::support::kubernetes::Kubernetes;
use crate::support::prelude::*;

const KINDS: [&str; 4] = ["Etcd", "KubeAPIServer", "KubeControllerManager", "KubeScheduler"];
/// How long a deleted Node stays in `nodeStatuses`: longer than the fake cloud takes to make its namesake.
const MEMORY: Duration = Duration::from_secs(4);

struct Entry {
    server: String,
    revision: u64,
    seen: Instant,
}

#[derive(Default)]
pub struct Operator {
    entries: BTreeMap<String, Entry>,
    revision: u64,
    /// The voters that the latest revision was made for.
    voters: Vec<u64>,
    addresses: BTreeMap<String, Value>,
    published: BTreeMap<String, Value>,
    pub guard_was_lifted: bool,
    pub blame: Vec<String>,
}

fn server_of(node: &Value) -> &str {
    node["status"]["nodeInfo"]["systemUUID"].text()
}

fn name_of(node: &Value) -> &str {
    node["metadata"]["name"].text()
}

impl Operator {
    /// `port` is where the masters' kubelets answer `exec`.
    pub fn round(&mut self, kube: &Kubernetes, members: &mut Members, port: u16) {
        let nodes = kube.list(&format!("{NODES}?labelSelector=node-role.kubernetes.io/master"));
        let overrides = &kube.get(&format!("{OPERATOR}/etcds/cluster"))["spec"]["unsupportedConfigOverrides"];
        let lifted = overrides["useUnsupportedUnsafeNonHANonProductionUnstableEtcd"] == true;
        self.guard_was_lifted |= lifted;
        let all_healthy = members.voters().all(|member| member.healthy);
        let may_change = lifted || (all_healthy && members.voters().count() >= 3);
        self.follow(&nodes);
        members.promote_learners();
        let waits = |node: &&Value| {
            condition(node, "Ready") == "True"
                && self.entries[name_of(node)].server == server_of(node)
                && members.list.iter().all(|member| !member.learner && member.name != name_of(node))
        };
        if let Some(node) = nodes.iter().find(waits).filter(|_| may_change && all_healthy) {
            members.add_learner(server_of(node), name_of(node));
        }
        let voters = Vec::from_iter(members.voters().map(|member| member.id));
        if may_change && voters != self.voters {
            (self.voters, self.revision) = (voters, self.revision + 1);
        }
        // One master at a time, as the installer pods go.
        let has_member = |entry: &Entry| members.voters().any(|it| it.server == entry.server && it.healthy);
        if let Some(entry) = self.entries.values_mut().find(|it| it.revision != self.revision && has_member(it)) {
            entry.revision = self.revision;
        }
        self.furnish(kube, &nodes, members, port);
        self.report(kube, members);
    }

    /// Entries go by name, so a namesake that comes too soon inherits one and never gets its pods.
    fn follow(&mut self, nodes: &[Value]) {
        for node in nodes {
            let new = || Entry { server: server_of(node).into(), revision: 0, seen: Instant::now() };
            let entry = self.entries.entry(name_of(node).into()).or_insert_with(new);
            entry.seen = Instant::now();
            let complaint = format!("{} inherited the old master's revision", name_of(node));
            if entry.server != server_of(node) && !self.blame.contains(&complaint) {
                self.blame.push(complaint);
            }
            self.addresses.insert(server_of(node).into(), node["status"]["addresses"][0]["address"].clone());
        }
        self.entries.retain(|name, entry| entry.seen.elapsed() < MEMORY || nodes.iter().any(|it| name_of(it) == name));
    }

    /// The certificates, which return while a Node exists, and the mirror pods.
    fn furnish(&self, kube: &Kubernetes, nodes: &[Value], members: &Members, port: u16) {
        let (secrets, pods) = (format!("{NAMESPACE}/secrets"), format!("{NAMESPACE}/pods"));
        let present = [kube.list(&secrets), kube.list(&pods)].concat();
        let make = |collection: &str, object: Value| {
            if present.iter().all(|it| name_of(it) != name_of(&object)) {
                kube.attempt("POST", collection, object).ok();
            }
        };
        for node in nodes {
            let name = name_of(node);
            for kind in ["peer", "serving", "serving-metrics"] {
                let metadata = json!({"name": format!("etcd-{kind}-{name}"), "labels": {"server": server_of(node)}});
                make(&secrets, json!({"kind": "Secret", "metadata": metadata}));
            }
            if members.disks.contains_key(server_of(node)) {
                let metadata =
                    json!({"name": format!("etcd-{name}"), "annotations": {"kubernetes.io/config.mirror": "1"}});
                let containers = ["etcdctl", "etcd"].map(|name| json!({"name": name, "image": "etcd"}));
                let spec = json!({"nodeName": name, "containers": containers, "tolerations": [{"operator": "Exists"}]});
                make(&pods, json!({"kind": "Pod", "metadata": metadata, "spec": spec}));
            }
            let (addresses, local) =
                (node["status"]["addresses"].items(), json!({"type": "ExternalDNS", "address": "localhost"}));
            if !addresses.contains(&local) {
                let addresses = [addresses, &[local]].concat();
                let status = json!({"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}});
                let metadata = json!({"resourceVersion": node["metadata"]["resourceVersion"]});
                kube.attempt(
                    "PATCH",
                    &format!("{NODES}/{name}/status"),
                    json!({"metadata": metadata, "status": status}),
                )
                .ok();
            }
        }
    }

    fn is_news(&mut self, what: &str, state: &Value) -> bool {
        self.published.insert(what.into(), state.clone()).as_ref() != Some(state)
    }

    fn report(&mut self, kube: &Kubernetes, members: &Members) {
        let (total, healthy) = (members.voters().count(), members.voters().filter(|it| it.healthy).count());
        let count = if healthy == total { total.to_string() } else { format!("{healthy} of {total}") };
        let state = |kind: &str, holds: bool, message: &str| json!({"type": kind, "status": if holds { "True" } else { "False" }, "message": message});
        let conditions = [
            state("EtcdRunningInCluster", true, ""),
            state("EtcdBootstrapMemberRemoved", true, ""),
            state("EtcdMembersAvailable", healthy > total / 2, &format!("{count} members are available")),
            state("EtcdMembersDegraded", healthy < total, ""),
            state("EtcdMembersProgressing", total < members.list.len(), ""),
        ];
        let entries = self.entries.iter().map(|(name, it)| json!({"nodeName": name, "currentRevision": it.revision}));
        let status = json!({"nodeStatuses": Value::from_iter(entries), "latestAvailableRevision": self.revision, "conditions": conditions});
        if self.is_news("status", &status) {
            for kind in KINDS {
                let collection = format!("{OPERATOR}/{}s", kind.to_lowercase());
                let object =
                    json!({"apiVersion": "operator.openshift.io/v1", "kind": kind, "metadata": {"name": "cluster"}});
                kube.attempt("POST", &collection, object).ok();
                kube.call("PATCH", &format!("{collection}/cluster/status"), json!({"status": status}));
            }
        }
        let voters = members.voters().map(|it| (format!("{:x}", it.id), self.addresses[&it.server].clone()));
        let map = json!({"kind": "ConfigMap", "metadata": {"name": "etcd-endpoints"}, "data": Value::Object(voters.collect())});
        if self.is_news("endpoints", &map) {
            kube.attempt("POST", &format!("{NAMESPACE}/configmaps"), map.clone()).ok();
            kube.call("PUT", &format!("{NAMESPACE}/configmaps/etcd-endpoints"), map);
        }
    }
}
