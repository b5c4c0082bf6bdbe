//! Which release's playbooks the inventory was written for, and so what the network's parts are called.

use std::path::Path;

use super::section::Section;
use super::variables::{Origin, Variable, Variables};
use super::{Generation, NetworkNames, values};
use crate::base::error::{Problem, Result};
use crate::config::files::{self, json, yaml::Node};

const NET_ID_FILE: &str = "netid.json";
const NET_ID_KEY: &str = "os_net_id";
const NAME_KEYS: [&str; 5] = ["os_network", "os_subnet", "os_router", "os_port_api", "os_port_ingress"];

/// Adds what the playbooks load from the installer's folder.
pub fn add_installer_facts(variables: &mut Variables, dir: &Path, infra_id: Option<&str>) {
    if let Some(infra_id) = infra_id {
        variables.supply("infraID", infra_id);
    }
    let file = dir.join(NET_ID_FILE);
    if !file.exists() {
        return;
    }
    let origin = Origin::in_file(&file, 1);
    match json::load(&file).map(|json| json.get(NET_ID_KEY).and_then(|id| id.as_str()).map(str::to_owned)) {
        Ok(Some(id)) if !id.trim().is_empty() => {
            let node = Node::from_json(1, &id.into());
            variables.set(Variable { key: NET_ID_KEY.to_owned(), origin, node, built_in: true });
        }
        Ok(_) => {
            let problem = Problem::new(format!("{origin}: {NET_ID_KEY} is missing"));
            variables.problems.push(problem.hint(r#"the file must read like {"os_net_id": "openshift-0a1b2c3d"}"#));
        }
        Err(error) => variables.problems.extend(error.problems),
    }
}

/// The generation, and its net ID if it is the one that has it.
pub fn recognise(top: &mut Section, dir: &Path) -> (Generation, Option<String>) {
    let generation = guess(top);
    top.show("generation", generation);
    top.allow(NET_ID_KEY);
    if generation != Generation::NetId {
        return (generation, None);
    }
    if net_id_is_missing(top, dir) {
        top.refuse(
            NET_ID_KEY,
            format!(
                "this inventory is of the 4.21 generation, whose names come from {}, which is missing",
                dir.join(NET_ID_FILE).display()
            ),
            "restore it if the network exists; for a new cluster `upi prepare` writes it; \
             or set os_generation: '4.14' to take the names from the infra ID",
        );
    }
    (generation, top.get(NET_ID_KEY, values::name))
}

pub fn net_id_is_missing(top: &Section, dir: &Path) -> bool {
    !top.has(NET_ID_KEY) && !dir.join(NET_ID_FILE).exists()
}

/// In the form that the guide gives it.
pub fn new_net_id() -> String {
    format!("openshift-{:08x}", fastrand::u32(..))
}

pub fn save_net_id(dir: &Path, net_id: &str) -> Result<()> {
    files::write_private(&dir.join(NET_ID_FILE), format!("{}\n", serde_json::json!({NET_ID_KEY: net_id})).as_bytes())
}

pub fn guess(top: &mut Section) -> Generation {
    let chosen = top.get("os_generation", values::choice(&["4.14", "4.15", "4.21"]));
    // Any one of these is also a way to ask a 4.14 inventory for a feature. Only 4.21 ships them all.
    let shipped_with_net_id = ["os_master_schedulable", "os_subnet6_address_mode", "os_apiVIP6"];
    match chosen.as_deref() {
        Some("4.14") => Generation::InfraId,
        Some("4.15") => Generation::Named,
        Some(_) => Generation::NetId,
        None if top.has(NET_ID_KEY) => Generation::NetId,
        None if NAME_KEYS.iter().any(|key| top.has(key)) => Generation::Named,
        None if shipped_with_net_id.iter().all(|key| top.mentions(key)) => Generation::NetId,
        None => Generation::InfraId,
    }
}

/// `stem` is the net ID or the infra ID. Before the installer has made one, a placeholder shows its place.
pub fn names(top: &mut Section, generation: Generation, stem: Option<&str>) -> NetworkNames {
    let stem = stem.unwrap_or("<infra-id>");
    let mut name = |key: &str, shipped: &str, ending: &str| {
        if generation == Generation::Named {
            return top.or(key, values::name, shipped.to_owned());
        }
        let computed = format!("{stem}-{ending}");
        top.allow(key);
        top.show(key, &computed);
        if top.has(key) {
            top.warn(
                key,
                format!("ignored, as this generation calls it {computed}"),
                "remove it, or set os_generation: '4.15'",
            );
        }
        computed
    };
    let names = NetworkNames {
        network: name("os_network", "ocp-network", "network"),
        subnet: name("os_subnet", "ocp-subnet-v4", "nodes"),
        subnet6: name("os_subnet6", "ocp-subnet-v6", "nodes-v6"),
        router: name("os_router", "ocp-external-router", "external-router"),
        api_port: name("os_port_api", "ocp-api-port", "api-port"),
        ingress_port: name("os_port_ingress", "ocp-ingress-port", "ingress-port"),
    };
    if names.api_port == names.ingress_port {
        top.refuse("os_port_ingress", "is the same as os_port_api", "give each port a name of its own");
    }
    if names.subnet == names.subnet6 {
        top.refuse("os_subnet6", "is the same as os_subnet", "give each subnet a name of its own");
    }
    names
}
