//! Which certificate requests are a node's own. Everything here is pure.

mod claim;
mod policy;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde::Deserialize;

pub use self::claim::{Claim, Kind};
pub use self::policy::{Evidence, Ledger, Member, Window};
use super::objects::{Conditions, Metadata};

pub const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Csr {
    pub metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    request: String,
    signer_name: String,
    username: String,
    groups: Vec<String>,
    usages: Vec<String>,
    expiration_seconds: Option<i64>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Conditions,
    certificate: Option<serde::de::IgnoredAny>,
}

impl Csr {
    /// Other signers' requests, such as those that each node files for its network, have approvers of their own.
    pub fn is_a_kubelets(&self) -> bool {
        [claim::CLIENT_SIGNER, claim::SERVING_SIGNER].contains(&self.spec.signer_name.as_str())
    }

    pub fn pending(&self) -> bool {
        !["Approved", "Denied", "Failed"].iter().any(|kind| self.status.conditions.get(kind).is_some())
    }

    pub fn approved(&self) -> bool {
        self.status.conditions.is_true("Approved") && self.status.conditions.get("Failed").is_none()
    }

    pub fn issued(&self) -> bool {
        self.approved() && self.status.certificate.is_some()
    }

    /// Timestamps have whole seconds, so the resource version breaks ties.
    pub fn age_order(&self) -> (Option<Timestamp>, u64) {
        (self.metadata.creation_timestamp, self.metadata.resource_version.parse().unwrap_or_default())
    }
}
