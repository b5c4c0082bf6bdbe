//! Steps: labels on parts of the one dependency graph.

use serde::Serialize;
use strum::{Display, IntoStaticStr};

/// Ordered as `up` runs them. The last three exist only for `down`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display, IntoStaticStr, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Image,
    SecurityGroups,
    Network,
    Dns,
    Ignition,
    Bootstrap,
    ControlPlane,
    ComputeNodes,
    BootstrapComplete,
    BootstrapCleanup,
    ApproveCsrs,
    InstallComplete,
    Nova,
    LoadBalancers,
    Containers,
    Volumes,
}

impl Step {
    pub const UP: [Step; 13] = [
        Step::Image,
        Step::SecurityGroups,
        Step::Network,
        Step::Dns,
        Step::Ignition,
        Step::Bootstrap,
        Step::ControlPlane,
        Step::ComputeNodes,
        Step::BootstrapComplete,
        Step::BootstrapCleanup,
        Step::ApproveCsrs,
        Step::InstallComplete,
        Step::Nova,
    ];

    pub const DOWN: [Step; 12] = [
        Step::Nova,
        Step::Bootstrap,
        Step::Ignition,
        Step::ControlPlane,
        Step::ComputeNodes,
        Step::LoadBalancers,
        Step::Containers,
        Step::Volumes,
        Step::Dns,
        Step::Network,
        Step::Image,
        Step::SecurityGroups,
    ];

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// A step of `up`, by its own name or its playbook's.
    pub fn parse_up(text: &str) -> Result<Step, String> {
        match without_extension(text) {
            "update-network-resources" => Ok(Step::Network),
            name => among(name, &Step::UP),
        }
    }

    /// A step of `down`, by its own name or its playbook's.
    pub fn parse_down(text: &str) -> Result<Step, String> {
        let name = without_extension(text);
        among(name.strip_prefix("down-").unwrap_or(name), &Step::DOWN)
    }
}

fn without_extension(text: &str) -> &str {
    let name = text.trim_start_matches("./");
    name.strip_suffix(".yaml").or(name.strip_suffix(".yml")).unwrap_or(name)
}

fn among(name: &str, steps: &[Step]) -> Result<Step, String> {
    steps.iter().copied().find(|step| step.name() == name).ok_or_else(|| {
        let names: Vec<&str> = steps.iter().map(|step| step.name()).collect();
        format!("there is no such step; choose from {}", names.join(", "))
    })
}
