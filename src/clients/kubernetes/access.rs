//! Which kubeconfig leads to a cluster, and the proof that it leads to that cluster and no other.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::Method;

use super::client::{Attempt, Kube, KubeError, MISDIRECTED, UNIDENTIFIED};
use super::objects::text;
use crate::base::error::{Class, Result};
use crate::base::events::Events;
use crate::base::stop::Stop;
use crate::clients::route::{ApiWay, Locator, Route};
use crate::config::inventory::Cluster;

const INFRASTRUCTURE: &str = "/apis/config.openshift.io/v1/infrastructures/cluster";

#[derive(Clone)]
pub struct Access {
    pub kubeconfig: PathBuf,
    /// By `--kubeconfig`. Unlike the installer's own, such a file may lead to any Kubernetes.
    named: bool,
    infra_id: Option<String>,
    pub(super) way: Arc<ApiWay>,
}

impl Access {
    pub fn of(cluster: &Cluster, dir: &Path, route: &Route) -> Self {
        Self {
            kubeconfig: cluster.kubeconfig_in(dir),
            named: cluster.kubeconfig.is_some(),
            infra_id: cluster.infra_id.clone(),
            way: Arc::new(ApiWay::new(route.clone(), None)),
        }
    }

    pub fn named(kubeconfig: &Path, infra_id: &str, route: &Route) -> Self {
        let way = Arc::new(ApiWay::new(route.clone(), None));
        Self { kubeconfig: kubeconfig.to_owned(), named: true, infra_id: Some(infra_id.to_owned()), way }
    }

    pub fn located_by(self, locator: Locator) -> Self {
        Self { way: Arc::new(ApiWay::new(self.way.route().clone(), Some(locator))), ..self }
    }

    /// Refuses a `--kubeconfig` that is of no use, before a hook can be handed it. A silent API is asked again later.
    pub async fn vet(&self, events: &Events, stop: &Stop) -> Result<()> {
        let kube = Kube::open(self, events, stop).await?;
        match kube.briefly(kube.identify()).await {
            Err(error) if error.class == Class::Failed => Ok(()),
            outcome => outcome,
        }
    }
}

impl Kube {
    pub fn route(&self) -> &Route {
        self.access.way.route()
    }

    /// Comes before every request, and asks until it has an answer.
    pub(super) async fn identify(&self) -> Attempt<()> {
        let Access { kubeconfig, named, infra_id, .. } = &*self.access;
        let Some(ours) = infra_id.as_deref().filter(|_| !self.identified.load(Ordering::Relaxed)) else {
            return Ok(());
        };
        let infrastructure = match self.exchange(Method::GET, INFRASTRUCTURE, "application/json", None).await {
            Err(KubeError { status: Some(404), .. }) => serde_json::Value::Null,
            reply => self.parse(&reply?)?,
        };
        let (status, found) = match text(&infrastructure, "/status/infrastructureName") {
            Some(theirs) if theirs != ours => (MISDIRECTED, format!("the cluster {theirs:?}")),
            None if *named => (UNIDENTIFIED, "a cluster that has no infra ID".to_owned()),
            _ => {
                self.identified.store(true, Ordering::Relaxed);
                return Ok(());
            }
        };
        Err(KubeError {
            status: Some(status),
            message: format!("{} leads to {found}, not to {ours}", kubeconfig.display()),
        })
    }
}
