//! The cluster's record: tags on the master security group, which is made first and deleted last.
//!
//! It settles what absence cannot: whether a thing is not made yet, or gone on purpose.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::neutron::{self, Common};
use super::owner::read_mark;
use crate::base::error::{Error, Result};
use crate::clients::cloud::Cloud;
use crate::config::inventory::Cluster;
use crate::openstack::kind::Kind;

const VERSION: u32 = 1;
const VERSION_PREFIX: &str = "upi-v";
const PHASE_PREFIX: &str = "upi-phase=";
const POOL_PREFIX: &str = "upi-pool=";
const NOVA_PREFIX: &str = "upi-nova=";
const CREDENTIAL_PREFIX: &str = "upi-cluster-credential=";
const NOVA_EMPTY: &str = "upi-nova-empty";
const SWIFT: &str = "upi-ignition=swift";
const OCTAVIA: &str = "upi-balancer=octavia";
const NO_PLATFORM: &str = "upi-platform=none";
const RETIRED: &str = "upi-bootstrap=retired";
const PROTECTED: &str = "upi-protected";
const STOPPED_PREFIX: &str = "upi-stopped=";
const STARTED_PREFIX: &str = "upi-started=";
/// A label in the group's description, since only that is part of the creating call.
pub const DISPOSABLE: &str = "disposable";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Building,
    Bootstrapped,
    Installed,
    Destroying,
}

impl Phase {
    const ALL: [Phase; 4] = [Phase::Building, Phase::Bootstrapped, Phase::Installed, Phase::Destroying];

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn tag(self) -> String {
        format!("{PHASE_PREFIX}{}", self.name())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    /// False where the playbooks built the cluster and `upi` has not touched it.
    pub written: bool,
    pub phase: Phase,
    /// `down bootstrap` was run while there were masters.
    pub bootstrap_retired: bool,
    pub protected: bool,
    pub disposable: bool,
    /// Every named pool that the cluster has had, so that teardown knows their names without an inventory.
    pub pools: BTreeSet<String>,
    /// Every pool whose servers have been Nova's compute hosts.
    pub nova_pools: BTreeSet<String>,
    /// The labels of the application credentials that `upi` made for the cluster.
    pub credentials: BTreeSet<String>,
    /// `down` has seen those hosts without guests, and `up` has not offered them to Nova since.
    pub nova_empty: bool,
    pub ignition_in_swift: bool,
    /// `upi` has made balancers for it in Octavia.
    pub has_balancers: bool,
    /// It is installed with the platform `none`.
    pub has_no_platform: bool,
    /// `upi stop` was run: the day by which the cluster must run again, or `unknown`.
    pub stopped: Option<String>,
    /// When the `upi start` began that has not yet seen the cluster healthy, by the cloud's clock.
    pub started: Option<Timestamp>,
}

/// Tags to add, and then tags to remove.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Change {
    pub add: Vec<String>,
    pub remove: Vec<String>,
}

impl Record {
    /// A change adds before it removes, so where a crash left two phases the later one counts.
    pub fn read(group: &Common) -> Result<Self> {
        let has = |tag: &str| group.tags.iter().any(|own| own == tag);
        let values =
            |prefix: &str| group.tags.iter().filter_map(|tag| tag.strip_prefix(prefix)).map(str::to_owned).collect();
        let value = |prefix: &str| group.tags.iter().find_map(|tag| tag.strip_prefix(prefix));
        let version = group.tags.iter().filter_map(|tag| tag.strip_prefix(VERSION_PREFIX)?.parse::<u32>().ok()).max();
        if let Some(newer) = version.filter(|version| *version > VERSION) {
            let message = format!("the record on `{}` has format {newer}; this upi reads up to {VERSION}", group.name);
            return Err(Error::refused(message).hint("Use the newer upi that wrote it"));
        }
        Ok(Self {
            written: version.is_some(),
            phase: Phase::ALL.into_iter().rfind(|phase| has(&phase.tag())).unwrap_or_default(),
            bootstrap_retired: has(RETIRED),
            protected: has(PROTECTED),
            disposable: read_mark(&group.description).is_some_and(|(_, label)| label == Some(DISPOSABLE)),
            pools: values(POOL_PREFIX),
            nova_pools: values(NOVA_PREFIX),
            credentials: values(CREDENTIAL_PREFIX),
            nova_empty: has(NOVA_EMPTY),
            ignition_in_swift: has(SWIFT),
            has_balancers: has(OCTAVIA),
            has_no_platform: has(NO_PLATFORM),
            stopped: value(STOPPED_PREFIX).map(str::to_owned),
            started: value(STARTED_PREFIX).and_then(|second| Timestamp::from_second(second.parse().ok()?).ok()),
        })
    }

    pub fn refuse_stopped(&self) -> Result<()> {
        let Some(day) = &self.stopped else { return Ok(()) };
        let by = day.parse::<jiff::civil::Date>().map(|day| format!(", and must run again before {day}"));
        Err(Error::refused(format!("this cluster is stopped{}", by.unwrap_or_default())).hint("`upi start` starts it"))
    }

    /// For a cluster that is far enough to run Nova: guests may come to its hosts from now on.
    pub fn offer_hosts(&mut self, cluster: &Cluster) {
        for pool in cluster.workers.iter().filter(|pool| pool.nova_compute) {
            if self.nova_pools.insert(pool.name.clone()) || cluster.nova.is_some() {
                self.nova_empty = false;
            }
        }
    }

    fn tags(&self) -> Vec<String> {
        let flags = [
            (self.bootstrap_retired, RETIRED),
            (self.protected, PROTECTED),
            (self.nova_empty, NOVA_EMPTY),
            (self.ignition_in_swift, SWIFT),
            (self.has_balancers, OCTAVIA),
            (self.has_no_platform, NO_PLATFORM),
        ];
        [self.phase.tag(), format!("{VERSION_PREFIX}{VERSION}")]
            .into_iter()
            .chain(flags.into_iter().filter(|(set, _)| *set).map(|(_, tag)| tag.to_owned()))
            .chain(self.stopped.iter().map(|day| format!("{STOPPED_PREFIX}{day}")))
            .chain(self.started.map(|time| format!("{STARTED_PREFIX}{}", time.as_second())))
            .chain(self.pools.iter().map(|pool| format!("{POOL_PREFIX}{pool}")))
            .chain(self.nova_pools.iter().map(|pool| format!("{NOVA_PREFIX}{pool}")))
            .chain(self.credentials.iter().map(|label| credential_tag(label)))
            .collect()
    }

    /// What turns a group with `present` tags into this record. Tags that are not the record's are left.
    pub fn change_from(&self, present: &[String]) -> Change {
        let wanted = self.tags();
        let is_records = |tag: &&String| {
            [PHASE_PREFIX, STOPPED_PREFIX, STARTED_PREFIX].iter().any(|prefix| tag.starts_with(prefix))
                || [RETIRED, PROTECTED, NOVA_EMPTY, NO_PLATFORM].contains(&tag.as_str())
        };
        Change {
            remove: present.iter().filter(is_records).filter(|tag| !wanted.contains(tag)).cloned().collect(),
            add: wanted.into_iter().filter(|tag| !present.contains(tag)).collect(),
        }
    }
}

pub fn credential_tag(label: &str) -> String {
    format!("{CREDENTIAL_PREFIX}{label}")
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.add.is_empty() && self.remove.is_empty()
    }

    pub fn describe(&self) -> String {
        let changes =
            self.add.iter().map(|tag| format!("+{tag}")).chain(self.remove.iter().map(|tag| format!("-{tag}")));
        changes.collect::<Vec<_>>().join(" ")
    }

    pub async fn write(&self, cloud: &Cloud, group_id: &str) -> Result<()> {
        neutron::add_tags(cloud, Kind::Record, group_id, &self.add).await?;
        Ok(neutron::remove_tags(cloud, Kind::Record, group_id, &self.remove).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(description: &str, tags: &[&str]) -> Common {
        serde_json::from_value(serde_json::json!({"name": "x-master", "description": description, "tags": tags}))
            .unwrap()
    }

    #[test]
    fn format_1_reads_as_it_was_released() {
        let tags = ["upi-v1", "upi-phase=installed", "upi-bootstrap=retired", "upi-protected", "upi-pool=infra"];
        let record = Record::read(&group("Created by upi for x (disposable)", &tags)).unwrap();
        let pools = BTreeSet::from(["infra".to_owned()]);
        let (written, bootstrap_retired, protected, disposable) = (true, true, true, true);
        assert_eq!(
            record,
            Record {
                written,
                phase: Phase::Installed,
                bootstrap_retired,
                protected,
                disposable,
                pools,
                ..Record::default()
            }
        );
        assert!(record.change_from(&tags.map(str::to_owned)).is_empty());
    }

    #[test]
    fn of_two_phases_the_later_counts_and_the_other_is_removed() {
        let group = group("", &["upi-phase=bootstrapped", "upi-v1", "upi-phase=building", "theirs"]);
        let change = Record::read(&group).unwrap().change_from(&group.tags);
        assert_eq!(change, Change { add: vec![], remove: vec!["upi-phase=building".to_owned()] });
    }

    #[test]
    fn a_newer_format_is_refused() {
        assert!(Record::read(&group("", &["upi-v2"])).unwrap_err().to_string().contains("format 2"));
    }
}
