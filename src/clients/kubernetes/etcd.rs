//! etcd's members, through `etcdctl` in its own pods, and what its operator says of the control plane.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Attempt, Kube, KubeError};
use super::exec::{Container, Failure};
use super::nodes::Node;
use super::objects::{Conditions, text};
use crate::base::error::Result;
use crate::base::wait::Obstacle;
use crate::clients::route;

pub(super) const NAMESPACE: &str = "openshift-etcd";
pub(super) const ETCD: &str = "/apis/operator.openshift.io/v1/etcds/cluster";
/// The operators that run a static pod on each master.
const STATIC_PODS: [&str; 4] = ["etcds", "kubeapiservers", "kubecontrollermanagers", "kubeschedulers"];
const GUARD_OFF: &str = "useUnsupportedUnsafeNonHANonProductionUnstableEtcd";
/// Written together with the override, so that any later run knows it for ours.
const GUARD_LIFTED: &str = "upi/lifted-guard";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct EtcdMember {
    #[serde(rename = "ID")]
    pub id: u64,
    /// Its Node's, or empty until it has started.
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "clientURLs")]
    pub client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    pub learner: bool,
    #[serde(skip)]
    pub healthy: bool,
}

#[derive(Deserialize)]
struct MemberList {
    members: Vec<EtcdMember>,
}

#[derive(Deserialize)]
struct Health {
    endpoint: String,
    health: bool,
}

impl EtcdMember {
    pub fn label(&self) -> String {
        if self.name.is_empty() { format!("{:x}", self.id) } else { self.name.clone() }
    }

    pub fn is_on(&self, node: &Node) -> bool {
        let host = |url: &String| route::bare(reqwest::Url::parse(url).ok()?.host_str()?).parse().ok();
        let is_there = || self.peer_urls.iter().filter_map(host).any(|ip: IpAddr| node.has_address(ip));
        if self.name.is_empty() { is_there() } else { self.name == node.name() }
    }
}

pub(super) fn pod_of(master: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/pods/etcd-{master}")
}

fn node_statuses(operator: &Value) -> impl Iterator<Item = &Value> {
    operator["status"]["nodeStatuses"].as_array().into_iter().flatten()
}

fn etcdctl_failed(why: &str) -> KubeError {
    KubeError { status: None, message: format!("etcdctl failed: {why}") }
}

impl Kube {
    /// In the pod of the first of `masters` that can be reached.
    async fn etcdctl(&self, masters: &[&str], arguments: &[&str]) -> Attempt<(Vec<u8>, Failure)> {
        let mut outcome = Err(etcdctl_failed("no master is Ready to run it"));
        for master in masters {
            let at = Container { namespace: NAMESPACE, pod: &format!("etcd-{master}"), name: "etcdctl" };
            outcome = self.output_of(&at, &[&["etcdctl"], arguments].concat()).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// As etcd itself tells it now. The operator's conditions can be a minute old.
    pub async fn etcd_members(&self, through: &[&str]) -> Attempt<Vec<EtcdMember>> {
        let (list, failure) = self.etcdctl(through, &["member", "list", "-w", "json"]).await?;
        let MemberList { mut members } = failure.map_or_else(|| self.parse(&list), |why| Err(etcdctl_failed(&why)))?;
        // This one fails if any member is unhealthy, and reports all the same.
        let (report, failure) = self.etcdctl(through, &["endpoint", "health", "--cluster", "-w", "json"]).await?;
        let report: Vec<Health> =
            self.parse(&report).map_err(|error| failure.as_deref().map_or(error, etcdctl_failed))?;
        for member in &mut members {
            member.healthy = report.iter().any(|it| it.health && member.client_urls.contains(&it.endpoint));
        }
        Ok(members)
    }

    pub async fn remove_etcd_member(&self, through: &[&str], id: u64) -> Attempt<()> {
        let (_, failure) = self.etcdctl(through, &["member", "remove", &format!("{id:x}")]).await?;
        failure.map_or(Ok(()), |why| Err(etcdctl_failed(&why)))
    }

    /// With fewer than three members the operator otherwise gives a new one nothing. One that is off already stays so.
    pub async fn lift_quorum_guard(&self) -> Result<()> {
        let etcd = self.insist(|| self.get(ETCD)).await?.unwrap_or_default();
        if etcd["spec"]["unsupportedConfigOverrides"][GUARD_OFF] == true {
            return Ok(());
        }
        self.override_guard(json!(true), json!("true")).await
    }

    /// Returns whether it is on afterwards, since one that someone else lifted is theirs to restore.
    pub async fn restore_quorum_guard(&self) -> Result<bool> {
        let etcd = self.insist(|| self.get(ETCD)).await?.unwrap_or_default();
        if etcd["metadata"]["annotations"][GUARD_LIFTED].is_null() {
            return Ok(etcd["spec"]["unsupportedConfigOverrides"][GUARD_OFF] != true);
        }
        self.override_guard(Value::Null, Value::Null).await.map(|()| true)
    }

    async fn override_guard(&self, off: Value, ours: Value) -> Result<()> {
        let patch = json!({
            "metadata": {"annotations": {GUARD_LIFTED: ours}},
            "spec": {"unsupportedConfigOverrides": {GUARD_OFF: off}},
        });
        self.insist(|| self.patch(ETCD, &patch)).await
    }

    /// A namesake that came sooner would inherit the old master's revisions, and never get its pods.
    pub async fn remembers_master(&self, name: &str) -> Attempt<bool> {
        let operators = self.static_pod_operators().await?;
        Ok(operators.iter().flat_map(node_statuses).any(|status| status["nodeName"] == name))
    }

    /// They return for as long as the Node exists.
    pub async fn delete_etcd_certificates(&self, master: &str) -> Result<()> {
        for kind in ["peer", "serving", "serving-metrics"] {
            self.delete(&format!("/api/v1/namespaces/{NAMESPACE}/secrets/etcd-{kind}-{master}")).await?;
        }
        Ok(())
    }

    /// Has the operator roll etcd out again if a master has no pod of it. The same `reason` does so only once.
    pub async fn redeploy_missing_etcd(&self, masters: &[String], reason: &str) -> Attempt<()> {
        for master in masters {
            if self.get(&pod_of(master)).await?.is_none() {
                return self.patch(ETCD, &json!({"spec": {"forceRedeploymentReason": reason}})).await;
            }
        }
        Ok(())
    }

    async fn static_pod_operators(&self) -> Attempt<Vec<Value>> {
        let get = async |kind: &str| self.get(&format!("/apis/operator.openshift.io/v1/{kind}/cluster")).await;
        let found = futures::future::try_join_all(STATIC_PODS.map(get)).await?;
        Ok(found.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// `None` once exactly these masters run the control plane, each in its latest revision.
    pub async fn control_plane_obstacle(&self, masters: &[String]) -> Attempt<Obstacle> {
        let endpoints = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/etcd-endpoints");
        let (operators, endpoints, nodes) =
            futures::try_join!(self.static_pod_operators(), self.get(&endpoints), self.all_nodes())?;
        let wanted: BTreeSet<&str> = masters.iter().map(String::as_str).collect();
        for (kind, operator) in STATIC_PODS.iter().zip(&operators) {
            let is_latest = |it: &Value| it["currentRevision"] == operator["status"]["latestAvailableRevision"];
            let named = BTreeSet::from_iter(node_statuses(operator).filter_map(|it| text(it, "/nodeName")));
            if named != wanted || !node_statuses(operator).all(is_latest) {
                return Ok(Some(format!("{kind}/cluster is still rolling out to the masters")));
            }
        }
        let conditions = Conditions::of(operators.first());
        let available = conditions.why("EtcdMembersAvailable").unwrap_or("no member is reported");
        if available != format!("{} members are available", masters.len())
            || !["EtcdMembersDegraded", "EtcdMembersProgressing"].iter().all(|kind| conditions.is_false(kind))
        {
            return Ok(Some(format!("etcd is to have {} members, and {available}", masters.len())));
        }
        let endpoints = endpoints.unwrap_or_default();
        let voters = endpoints["data"].as_object().into_iter().flatten();
        let voters: Vec<IpAddr> = voters.filter_map(|(_, address)| address.as_str()?.parse().ok()).collect();
        let is_listed = |name: &&str| {
            nodes.iter().any(|node| node.name() == *name && voters.iter().any(|voter| node.has_address(*voter)))
        };
        let agrees = voters.len() == wanted.len() && wanted.iter().all(is_listed);
        Ok((!agrees).then(|| "etcd-endpoints does not have the masters' addresses yet".to_owned()))
    }
}
