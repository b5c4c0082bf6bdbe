//! The clusters in a project, whoever built them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::base::error::Result;
use crate::clients::cloud::{Cloud, Request, Service, timestamp};
use crate::openstack::identity::holds_record;
use crate::openstack::network::Network;
use crate::openstack::neutron::{Common, list_in_project};
use crate::openstack::owner::{CLUSTER_KEY, Owner, read_mark, tagged_cluster};
use crate::openstack::record::Record;
use crate::openstack::security_group::SecurityGroup;
use crate::openstack::server::Server;

#[derive(Debug, Clone, Serialize)]
pub struct ClusterSummary {
    pub infra_id: String,
    /// The recorded phase; `unrecorded` if there is none, and `unknown` if a newer `upi` wrote it.
    pub phase: &'static str,
    pub created: Option<Timestamp>,
    /// By the cloud's clock.
    pub age_seconds: Option<u64>,
    pub servers: usize,
    pub built_by_upi: bool,
    pub disposable: bool,
    pub protected: bool,
}

impl ClusterSummary {
    /// A cluster of unknown age is never old enough.
    pub fn is_abandoned(&self, older_than: Duration) -> bool {
        self.disposable && !self.protected && self.age_seconds.is_some_and(|age| age >= older_than.as_secs())
    }
}

#[derive(Default)]
struct Traces<'a> {
    created: Vec<&'a str>,
    servers: usize,
}

pub async fn list_clusters(cloud: &Cloud) -> Result<Vec<ClusterSummary>> {
    let (groups, networks, servers) = tokio::try_join!(
        list_in_project::<SecurityGroup>(cloud),
        list_in_project::<Network>(cloud),
        cloud.list::<Server>(Request::get(Service::Compute, &["servers", "detail"]), "servers"),
    )?;
    let groups: Vec<&Common> = groups.iter().map(|group| &group.common).collect();
    let mut clusters: BTreeMap<&str, Traces> = BTreeMap::new();
    for item in groups.iter().copied().chain(networks.iter().map(|network| &network.common)) {
        let tagged = item.tags.iter().find_map(|tag| tagged_cluster(tag));
        if let Some(id) = tagged.or_else(|| read_mark(&item.description).map(|(id, _)| id)) {
            clusters.entry(id).or_default().created.push(&item.created_at);
        }
    }
    for server in servers.iter().filter(|server| !server.is_gone()) {
        if let Some(id) = server.metadata.get(CLUSTER_KEY) {
            let traces = clusters.entry(id).or_default();
            traces.created.push(&server.created);
            traces.servers += 1;
        }
    }
    let summarise =
        |(id, traces)| summarise(&Owner::by_infra_id(id, cloud.project_id()), &groups, &traces, cloud.now());
    Ok(clusters.into_iter().filter(|(id, _)| !id.is_empty()).map(summarise).collect())
}

fn summarise(owner: &Owner, groups: &[&Common], traces: &Traces, now: Timestamp) -> ClusterSummary {
    let is_master = |group: &&&Common| {
        let named = owner.suffix(&group.name) == Some("master");
        (named || holds_record(group)) && owner.owns(group, named)
    };
    // A crash can leave two. The more careful reading of the pair is the one that counts.
    let masters: Vec<&Common> = groups.iter().filter(is_master).copied().collect();
    let records: Result<Vec<Record>> = masters.iter().map(|group| Record::read(group)).collect();
    let known = records.as_deref().unwrap_or_default();
    let recorded = known.iter().filter(|record| record.written).map(|record| record.phase).max();
    // A network may be far older than the cluster that came to use it.
    let founded = masters.iter().filter_map(|group| timestamp(&group.created_at)).max();
    let first_trace = || traces.created.iter().filter_map(|text| timestamp(text)).min();
    let created = if masters.is_empty() { first_trace() } else { founded };
    ClusterSummary {
        infra_id: owner.infra_id.clone().unwrap_or_default(),
        phase: if records.is_err() { "unknown" } else { recorded.map_or("unrecorded", |phase| phase.name()) },
        created,
        age_seconds: created.map(|created| u64::try_from(now.as_second() - created.as_second()).unwrap_or(0)),
        servers: traces.servers,
        built_by_upi: masters.iter().any(|group| owner.marked(&group.description)),
        disposable: !known.is_empty() && known.iter().all(|record| record.disposable),
        protected: known.iter().any(|record| record.protected),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DISPOSABLE: &str = "Created by upi for ci-1 (disposable)";
    const OLD: &str = "2026-01-01T00:00:00Z";

    fn is_abandoned(masters: &[(&str, &[&str], &str)]) -> bool {
        let group = |(description, tags, created): &(&str, &[&str], &str)| {
            let fields = serde_json::json!({
                "name": "ci-1-master", "project_id": "p", "description": description, "tags": tags, "created_at": created,
            });
            serde_json::from_value(fields).unwrap()
        };
        let groups: Vec<Common> = masters.iter().map(group).collect();
        let (traces, now) = (Traces { created: vec![OLD], servers: 0 }, "2026-01-01T07:00:00Z".parse().unwrap());
        summarise(&Owner::by_infra_id("ci-1", "p"), &groups.iter().collect::<Vec<_>>(), &traces, now)
            .is_abandoned(Duration::from_secs(6 * 3600))
    }

    #[test]
    fn only_what_is_provably_disposable_and_old_is_abandoned() {
        assert!(is_abandoned(&[(DISPOSABLE, &["upi-v1"], OLD)]));
        assert!(is_abandoned(&[(DISPOSABLE, &[], "2026-01-01T00:00:00")]), "killed before its tags");
        assert!(!is_abandoned(&[(DISPOSABLE, &["upi-v1"], "2026-01-01T02:00:00Z")]), "young");
        assert!(!is_abandoned(&[(DISPOSABLE, &["upi-v1"], "")]), "of unknown age");
        assert!(!is_abandoned(&[(DISPOSABLE, &["upi-v1", "upi-protected"], OLD)]));
        assert!(!is_abandoned(&[(DISPOSABLE, &["upi-v2"], OLD)]), "a newer record may protect it");
        assert!(!is_abandoned(&[("Created by upi for ci-1", &["upi-v1"], OLD)]));
        assert!(!is_abandoned(&[("Created by upi for ci-2 (disposable)", &[], OLD)]));
        assert!(!is_abandoned(&[(DISPOSABLE, &[], OLD), ("", &["openshiftClusterID=ci-1"], OLD)]));
        assert!(!is_abandoned(&[]));
    }
}
