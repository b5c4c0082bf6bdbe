//! The two waits of `openshift-install wait-for`, each saying what it is still waiting for.

use std::time::Duration;

use jiff::Timestamp;

use super::client::{Attempt, Kube};
use super::etcd::ETCD;
use super::objects::{Conditions, some_of, text};
use super::operators::Operator;
use crate::base::error::Result;
use crate::base::events::Progress;
use crate::base::wait::Obstacle;

const BOOTSTRAP: &str = "/api/v1/namespaces/kube-system/configmaps/bootstrap";

const VERSION: &str = "/apis/config.openshift.io/v1/clusterversions/version";
/// The etcd operator misspelt it at first.
const MEMBER_REMOVED: [&str; 2] = ["EtcdBootstrapMemberRemoved", "EtcdBoostrapMemberRemoved"];

impl Kube {
    pub async fn wait_for_bootstrap(&self, progress: &Progress, limit: Duration) -> Result<()> {
        let waiting =
            self.wait("bootstrap did not complete", progress, limit, async || self.bootstrap_obstacle().await).await;
        waiting.map_err(|error| error.hint("`upi gather` collects the evidence; `upi up` goes on waiting"))
    }

    /// Returns the console's URL, if the cluster has one.
    pub async fn wait_for_install(&self, progress: &Progress, limit: Duration) -> Result<Option<String>> {
        let waiting =
            self.wait("the install did not complete", progress, limit, async || self.install_obstacle().await).await;
        waiting.map_err(|error| error.hint("`oc get clusteroperators` has the details; `upi up` goes on waiting"))?;
        Ok(self.console_url().await)
    }

    /// A failed request is one more obstacle.
    pub async fn wait(
        &self,
        failure: &str,
        progress: &Progress,
        limit: Duration,
        look: impl AsyncFn() -> Attempt<Obstacle>,
    ) -> Result<()> {
        let look = async || match self.stop.or_abandon(look()).await? {
            Err(kube_error) if kube_error.is_final() => Err(kube_error.into()),
            seen => Ok(seen.unwrap_or_else(|kube_error| Some(kube_error.message))),
        };
        self.stop.wait(limit).brisk().told(progress).failing(failure).until(look).await
    }

    async fn bootstrap_obstacle(&self) -> Attempt<Obstacle> {
        let map = self.get(BOOTSTRAP).await?;
        if map.as_ref().and_then(|map| text(map, "/data/status")) != Some("complete") {
            return Ok(Some("the API is up; the bootstrap machine is still starting the control plane".into()));
        }
        Ok(etcd_obstacle(&Conditions::of(self.get(ETCD).await?.as_ref())))
    }

    async fn install_obstacle(&self) -> Attempt<Obstacle> {
        let (version, operators) = futures::try_join!(self.get(VERSION), self.operators())?;
        Ok(install_obstacle(&Conditions::of(version.as_ref()), &operators, self.now()))
    }
}

/// The operator adds its condition only once the member is gone, so its absence means "not yet".
/// Removing bootstrap early can cost etcd its quorum.
fn etcd_obstacle(etcd: &Conditions) -> Obstacle {
    let released = match MEMBER_REMOVED.iter().find_map(|kind| etcd.get(kind)) {
        Some(removed) => removed.status == "True",
        None => etcd.get("EtcdRunningInCluster").is_some_and(|running| running.reason == "BootstrapAlreadyRemoved"),
    };
    (!released).then(|| "the control plane is up; etcd has not released the bootstrap member yet".into())
}

fn install_obstacle(version: &Conditions, operators: &[Operator], now: Timestamp) -> Obstacle {
    let rolled_out = version.is_true("Available") && version.is_false("Failing") && version.is_false("Progressing");
    let unsettled: Vec<&str> = operators.iter().filter(|operator| !operator.stable(now)).map(Operator::name).collect();
    let state = if !rolled_out {
        let kind = if version.is_true("Failing") { "Failing" } else { "Progressing" };
        version.why(kind).unwrap_or("the cluster version operator has not reported yet").to_owned()
    } else if !unsettled.is_empty() {
        format!("waiting for operators to settle: {}", some_of(&unsettled))
    } else {
        return None;
    };
    let faults: Vec<String> = operators.iter().filter_map(Operator::fault).collect();
    Some(if faults.is_empty() { state } else { format!("{state}; {}", some_of(&faults)) })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn conditions(list: Value) -> Conditions {
        serde_json::from_value(list).unwrap()
    }

    #[test]
    fn bootstrap_is_held_until_etcd_says_in_any_of_its_ways_that_the_member_is_gone() {
        let removed = |kind, status| json!([{"type": kind, "status": status}]);
        let running = |reason| json!([{"type": "EtcdRunningInCluster", "status": "True", "reason": reason}]);
        for (etcd, released) in [
            (removed("EtcdBootstrapMemberRemoved", "True"), true),
            (removed("EtcdBoostrapMemberRemoved", "True"), true),
            (removed("EtcdBootstrapMemberRemoved", "False"), false),
            (json!([]), false),
            (json!(null), false),
            (running("EnoughEtcdMembers"), false),
            (running("BootstrapAlreadyRemoved"), true),
        ] {
            assert_eq!(etcd_obstacle(&conditions(etcd.clone())).is_none(), released, "{etcd}");
        }
    }

    #[test]
    fn an_install_is_complete_when_rolled_out_and_every_operator_has_settled() {
        let version = |failing| {
            conditions(json!([
                {"type": "Available", "status": "True"},
                {"type": "Progressing", "status": "False"},
                {"type": "Failing", "status": failing, "message": "ingress is stuck\nmore"},
            ]))
        };
        let ingress = |degraded| -> [Operator; 1] {
            let conditions = json!([
                {"type": "Available", "status": "True"},
                {"type": "Degraded", "status": degraded, "message": "no router runs"},
                {"type": "Progressing", "status": "False", "lastTransitionTime": "1970-01-01T00:00:00Z"},
            ]);
            [serde_json::from_value(json!({"metadata": {"name": "ingress"}, "status": {"conditions": conditions}}))
                .unwrap()]
        };
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        assert_eq!(install_obstacle(&version("False"), &ingress("False"), at(31)), None);
        assert_eq!(
            install_obstacle(&version("False"), &ingress("False"), at(30)).unwrap(),
            "waiting for operators to settle: ingress"
        );
        assert_eq!(
            install_obstacle(&version("True"), &ingress("True"), at(31)).unwrap(),
            "ingress is stuck; operator ingress is degraded (no router runs)"
        );
        assert!(install_obstacle(&Conditions::default(), &[], at(31)).is_some());
    }
}
