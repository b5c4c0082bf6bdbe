//! Nova's word on the cluster's servers, for the approval of their certificates.

use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;

use super::Run;
use super::seen::Seen;
use crate::base::error::Result;
use crate::clients::cloud::Cloud;
use crate::clients::kubernetes::{ExpectedNodes, Member};
use crate::config::install;
use crate::config::inventory::{Machine, Platform};
use crate::openstack::owner::Owner;
use crate::openstack::{World, server};

pub struct ExpectedServers {
    cloud: Cloud,
    owner: Owner,
    seen: Seen,
    domains: Vec<String>,
    platform: Platform,
    expected: Mutex<Vec<Machine>>,
    /// When `upi start` began, for that command alone.
    pub(super) started: Option<Timestamp>,
}

impl Run {
    pub fn expected_nodes(&self, expected: Vec<Machine>, world: &World) -> ExpectedServers {
        let own = world
            .networks
            .iter()
            .filter(|network| !network.external)
            .map(|network| network.dns_domain.trim_end_matches('.'));
        let mut domains: Vec<String> = own.filter(|domain| !domain.is_empty()).map(str::to_owned).collect();
        let platform = self.cluster.platform;
        if platform == Platform::None
            && let Some(domain) =
                install::domain(&self.dir).or_else(|| install::domain_in(self.cluster.kubeconfig.as_ref()?))
        {
            domains.extend(domain.split_once('.').map(|(_, base)| base.to_owned()));
            domains.push(domain);
        }
        ExpectedServers {
            cloud: self.handle.cloud.urgent(),
            owner: self.handle.owner.clone(),
            seen: self.seen.clone(),
            domains,
            platform,
            expected: Mutex::new(expected),
            started: None,
        }
    }
}

impl ExpectedServers {
    /// Stops waiting for the machines that `keep` rejects.
    pub fn retain(&self, keep: impl Fn(&Machine) -> bool) {
        self.expected.lock().unwrap_or_else(PoisonError::into_inner).retain(keep);
    }
}

#[async_trait::async_trait(?Send)]
impl ExpectedNodes for ExpectedServers {
    async fn members(&self, names: &[&str]) -> Result<Vec<Member>> {
        let servers = self
            .seen
            .list_servers(&self.cloud, &server::narrowest_pattern(names), |name| names.contains(&name))
            .await?;
        let mut members = Vec::new();
        for server in servers.into_iter().filter(|server| server.is_ours(&self.owner, true)) {
            let Ok(created) = server.created.parse() else { continue };
            let started = match self.started.filter(|_| names.contains(&server.name.as_str())) {
                Some(ours) => server::power::last_started(&self.cloud, &server.id).await?.filter(|time| *time >= ours),
                None => None,
            };
            let (active, addresses) = (server.is_active(), server.addresses());
            members.push(Member { name: server.name, id: server.id, active, created, started, addresses });
        }
        Ok(members)
    }

    fn expected(&self) -> Vec<Machine> {
        self.expected.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn domains(&self) -> Vec<String> {
        self.domains.clone()
    }

    fn node_domains(&self) -> Option<Vec<String>> {
        (self.platform == Platform::None).then(|| self.domains())
    }

    fn now(&self) -> Timestamp {
        self.cloud.now()
    }
}
