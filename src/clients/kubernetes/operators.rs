//! What OpenShift's operators publish: their health, the console's address and the nodes' Ignition.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::client::{Attempt, Kube};
use super::objects::{Conditions, Metadata, text};
use crate::config::install::ignition::{Pointer, role_file};
use crate::config::inventory::Role;

const OPERATORS: &str = "/apis/config.openshift.io/v1/clusteroperators";
const CONSOLE: &str = "/apis/route.openshift.io/v1/namespaces/openshift-console/routes/console";
const MACHINE_SECRETS: &str = "/api/v1/namespaces/openshift-machine-api/secrets";
const SPEC: &str = "/ignition/version";
/// Every RHCOS that reads spec 3 reads 3.1.0.
const OLDEST_SPEC: u32 = 1;
/// As long as the installer wants each operator to have stopped progressing.
const STABLE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Operator {
    metadata: Metadata,
    status: OperatorStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct OperatorStatus {
    conditions: Conditions,
}

impl Operator {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// What is wrong with it, as a sentence.
    pub fn fault(&self) -> Option<String> {
        let conditions = &self.status.conditions;
        let (state, kind) = if conditions.is_true("Degraded") {
            ("degraded", "Degraded")
        } else if !conditions.is_true("Available") {
            ("not available", "Available")
        } else {
            return None;
        };
        let why = conditions.why(kind).map(|why| format!(" ({why})")).unwrap_or_default();
        Some(format!("operator {} is {state}{why}", self.name()))
    }

    pub fn is_progressing(&self) -> bool {
        self.status.conditions.is_true("Progressing")
    }

    pub fn stable(&self, now: Timestamp) -> bool {
        self.status.conditions.get("Progressing").is_some_and(|progressing| {
            let long_enough = progressing.last_transition_time.is_none_or(|since| now.duration_since(since) > STABLE);
            progressing.status == "False" && long_enough
        })
    }
}

impl Kube {
    pub async fn operators(&self) -> Attempt<Vec<Operator>> {
        Ok(self.list(OPERATORS).await?.items)
    }

    /// A cluster may be installed without the console.
    pub(super) async fn console_url(&self) -> Option<String> {
        let route = self.briefly(self.get(CONSOLE)).await.ok()??;
        let host = text(&route, "/status/ingress/0/host").or(text(&route, "/spec/host"))?;
        Some(format!("https://{host}"))
    }

    /// The cluster's current pointer config for a role, which outlives the CA of the installer's file in `dir`.
    ///
    /// It keeps that file's spec version. The cluster's follows its release, and the Ignition in the image that it
    /// was installed from may be too old for it. The config server answers in whichever spec it is asked for.
    pub async fn pointer_config(&self, role: Role, dir: &Path) -> Option<Pointer> {
        let installed = crate::config::files::json::load(&role_file(dir, role)).ok().as_ref().and_then(spec_of);
        for name in ["user-data-managed", "user-data"].map(|ending| format!("{}-{ending}", role.name())) {
            let secret = self.briefly(self.get(&format!("{MACHINE_SECRETS}/{name}"))).await.ok()?;
            let bytes = secret.and_then(|secret| BASE64_STANDARD.decode(text(&secret, "/data/userData")?).ok());
            let Some(mut config) = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()) else { continue };
            let Some(spec) = spec_of(&config) else { continue };
            *config.pointer_mut(SPEC)? = format!("3.{}.0", spec.min(installed.unwrap_or(OLDEST_SPEC))).into();
            return Some(Pointer { role, bytes: config.to_string().into_bytes() });
        }
        None
    }
}

/// The minor number of an Ignition config's spec, 3.x.0.
fn spec_of(config: &Value) -> Option<u32> {
    text(config, SPEC)?.strip_prefix("3.")?.strip_suffix(".0")?.parse().ok()
}
