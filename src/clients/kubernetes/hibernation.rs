//! What a cluster tells of its fitness for a pause, and of its return from one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::client::{Attempt, Kube};
use super::objects::{Conditions, text};

const KUBELET_SIGNER: &str = "openshift-kube-apiserver-operator/secrets/kube-apiserver-to-kubelet-signer";
const CSR_SIGNER: &str = "openshift-kube-controller-manager-operator/secrets/csr-signer";
const POOLS: &str = "/apis/machineconfiguration.openshift.io/v1/machineconfigpools";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
/// The installer's signer lasts a day, and each later one a month or more.
const FIRST_SIGNER_HOURS: i64 = 48;

pub struct Signers {
    /// The cluster has to be running again by then.
    pub deadline: Option<Timestamp>,
    /// The kubelets' certificates are still the installer's, which last a day.
    pub are_the_first: bool,
}

impl Kube {
    pub async fn signers(&self) -> Attempt<Signers> {
        let life = async |secret: &str| {
            let secret = self.get(&format!("/api/v1/namespaces/{secret}")).await?.unwrap_or_default();
            let date = |end: &str| {
                let key = format!("auth.openshift.io/certificate-not-{end}");
                secret["metadata"]["annotations"][key].as_str()?.parse::<Timestamp>().ok()
            };
            Attempt::Ok((date("before"), date("after")))
        };
        let ((_, deadline), (issued, expires)) = futures::try_join!(life(KUBELET_SIGNER), life(CSR_SIGNER))?;
        let hours = issued.zip(expires).map(|(issued, expires)| expires.duration_since(issued).as_hours());
        Ok(Signers { deadline, are_the_first: hours.is_some_and(|hours| hours <= FIRST_SIGNER_HOURS) })
    }

    /// The machine config pools that are updating or degraded, each as a sentence.
    pub async fn restless_pools(&self) -> Attempt<Vec<String>> {
        let fault = |pool: &Value| {
            let conditions = Conditions::of(Some(pool));
            let state = ["Degraded", "Updating"].into_iter().find(|state| conditions.is_true(state))?;
            Some(format!("the machine config pool {} is {}", text(pool, "/metadata/name")?, state.to_lowercase()))
        };
        Ok(self.list(POOLS).await?.items.iter().filter_map(fault).collect())
    }

    /// When each kubelet last renewed its Lease, by its own clock.
    pub async fn heartbeats(&self) -> Attempt<BTreeMap<String, String>> {
        let beat = |it: &Value| Some((text(it, "/metadata/name")?.to_owned(), text(it, "/spec/renewTime")?.to_owned()));
        Ok(self.list(LEASES).await?.items.iter().filter_map(beat).collect())
    }
}
