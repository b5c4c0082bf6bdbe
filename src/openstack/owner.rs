//! The marks that prove a thing to be this cluster's. Released marks must be understood for ever.

use super::neutron::Common;
use super::{floating_ip, record};
use crate::config::inventory::{Cluster, Generation};

/// Upstream's key, in Neutron and Glance tags and in Nova metadata.
pub const CLUSTER_KEY: &str = "openshiftClusterID";
const MARK_PREFIX: &str = "Created by upi for ";
/// All that may follow a mark in brackets. Other brackets are part of a network's name.
const LABELS: [&str; 4] = [floating_ip::API, floating_ip::INGRESS, floating_ip::BOOTSTRAP, record::DISPOSABLE];
const MACHINE_API_PREFIX: &str = "Created by cluster-api-provider-openstack cluster openshift-machine-api-";

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Owner {
    pub project_id: String,
    pub infra_id: Option<String>,
    /// Stands for the cluster in marks made before it has an infra ID.
    early_id: Option<String>,
    /// The net ID, which like the infra ID is unique enough for a name that holds it to be proof.
    net_id: Option<String>,
}

/// Whose a Neutron resource is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim<'a> {
    Ours,
    Cluster(&'a str),
    Users,
}

impl Owner {
    pub fn of(cluster: &Cluster, project_id: &str) -> Self {
        let early_id = match cluster.generation {
            Generation::InfraId => None,
            Generation::Named => Some(cluster.network.names.network.clone()),
            Generation::NetId => cluster.net_id.clone(),
        };
        // Bare, a network called `lab (api)` would pass for a floating IP of the cluster on `lab`.
        let early_id = early_id.map(|id| if split_label(&id).1.is_some() { format!("\"{id}\"") } else { id });
        let (infra_id, net_id) = (cluster.infra_id.clone(), cluster.net_id.clone());
        Self { project_id: project_id.to_owned(), infra_id, early_id, net_id }
    }

    /// Of a cluster that has no ID of any kind yet.
    pub fn unnamed(project_id: &str) -> Self {
        Self { project_id: project_id.to_owned(), infra_id: None, early_id: None, net_id: None }
    }

    pub fn by_infra_id(infra_id: &str, project_id: &str) -> Self {
        Self { infra_id: Some(infra_id.to_owned()), ..Self::unnamed(project_id) }
    }

    /// `<infra ID>-<suffix>`.
    pub fn named(&self, suffix: &str) -> Option<String> {
        self.infra_id.as_ref().map(|id| format!("{id}-{suffix}"))
    }

    /// What follows `<infra ID>-` in a name.
    pub fn suffix<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix(self.infra_id.as_deref()?)?.strip_prefix('-')
    }

    pub fn tag(&self) -> Option<String> {
        self.infra_id.as_ref().map(|id| format!("{CLUSTER_KEY}={id}"))
    }

    /// The installer's tag for a VIP port that the user brought: teardown takes back only what was added to it.
    pub fn borrowed_port_tag(&self) -> Option<String> {
        self.named("dual-stack-vips-port")
    }

    /// Every description that marks a thing as ours. The first is the one to write.
    pub fn marks(&self) -> Vec<String> {
        self.infra_id.iter().chain(&self.early_id).map(|id| format!("{MARK_PREFIX}{id}")).collect()
    }

    /// Goes into the creating call, since tagging is a second call that may never come.
    pub fn mark(&self) -> String {
        self.marks().into_iter().next().unwrap_or_default()
    }

    pub fn mark_with(&self, label: &str) -> String {
        format!("{} ({label})", self.mark())
    }

    pub fn marked(&self, description: &str) -> bool {
        read_mark(description).is_some_and(|(id, _)| self.infra_id.iter().chain(&self.early_id).any(|own| own == id))
    }

    /// `expected` says that the item bears exactly a name that this cluster gives.
    pub fn claim<'a>(&self, item: &'a Common, expected: bool) -> Claim<'a> {
        if item.project() != self.project_id {
            return Claim::Users;
        }
        // Kuryr and the Machine API tag in a second call too, and name the cluster in the first one's description.
        let described = tagged_cluster(&item.description).or(item.description.strip_prefix(MACHINE_API_PREFIX));
        let clusters = || item.tags.iter().filter_map(|tag| tagged_cluster(tag)).chain(described);
        if let Some(other) = clusters().find(|id| Some(*id) != self.infra_id.as_deref()) {
            return Claim::Cluster(other);
        }
        if clusters().next().is_some() || self.marked(&item.description) {
            return Claim::Ours;
        }
        if let Some((other, _)) = read_mark(&item.description) {
            return Claim::Cluster(other);
        }
        let unique = self.infra_id.iter().chain(&self.net_id).any(|id| item.name.contains(id.as_str()));
        if expected && unique { Claim::Ours } else { Claim::Users }
    }

    pub fn owns(&self, item: &Common, expected: bool) -> bool {
        self.claim(item, expected) == Claim::Ours
    }
}

/// The infra ID in upstream's tag.
pub fn tagged_cluster(tag: &str) -> Option<&str> {
    tag.strip_prefix(CLUSTER_KEY)?.strip_prefix('=')
}

/// The cluster and the label in a description that `upi` wrote.
pub fn read_mark(description: &str) -> Option<(&str, Option<&str>)> {
    description.strip_prefix(MARK_PREFIX).map(split_label)
}

fn split_label(text: &str) -> (&str, Option<&str>) {
    let labelled = text.strip_suffix(')').and_then(|rest| rest.rsplit_once(" ("));
    labelled.filter(|(_, label)| LABELS.contains(label)).map_or((text, None), |(id, label)| (id, Some(label)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn item(name: &str, description: &str, tags: &[&str]) -> Common {
        let fields =
            serde_json::json!({"id": "1", "project_id": "p", "name": name, "description": description, "tags": tags});
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn only_a_tag_a_mark_or_an_expected_unique_name_is_proof() {
        let owner = Owner::by_infra_id("demo-x7k2p", "p");
        let cases = [
            (item("any", "", &["openshiftClusterID=demo-x7k2p"]), false, Claim::Ours),
            (item("any", "Created by upi for demo-x7k2p (api)", &[]), false, Claim::Ours),
            (item("any", "openshiftClusterID=demo-x7k2p", &[]), false, Claim::Ours),
            (item("any", &format!("{MACHINE_API_PREFIX}demo-x7k2p"), &[]), false, Claim::Ours),
            (item("any", &format!("{MACHINE_API_PREFIX}demo"), &[]), false, Claim::Cluster("demo")),
            (item("demo-x7k2p-network", "", &[]), true, Claim::Ours),
            (item("demo-x7k2p-notes", "", &[]), false, Claim::Users),
            (item("ocp-network", "", &[]), true, Claim::Users),
            (item("any", "Created by upi for demo-x7k2pq", &[]), false, Claim::Cluster("demo-x7k2pq")),
            (item("demo-x7k2p-network", "", &["openshiftClusterID=other"]), true, Claim::Cluster("other")),
        ];
        for (item, expected, claim) in &cases {
            assert_eq!(owner.claim(item, *expected), *claim, "{item:?}");
        }
    }

    #[test]
    fn nothing_in_another_project_is_ours() {
        let tagged = item("demo-x7k2p-network", "", &["openshiftClusterID=demo-x7k2p"]);
        assert_eq!(Owner::by_infra_id("demo-x7k2p", "q").claim(&tagged, true), Claim::Users);
    }
}
