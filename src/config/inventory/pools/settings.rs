//! The settings that a role, a pool and, with `os_` in front, the whole cluster can have.

use std::collections::{BTreeMap, HashSet};

use serde_json::json;

use crate::config::files::yaml::Node;
use crate::config::inventory::section::Section;
use crate::config::inventory::values::{self, Parsed};
use crate::config::inventory::{ExtraNetwork, Pool, RootVolume};

const POLICIES: [&str; 4] = ["soft-anti-affinity", "anti-affinity", "soft-affinity", "affinity"];
const VNIC_TYPES: [&str; 11] = [
    "normal",
    "direct",
    "direct-physical",
    "macvtap",
    "baremetal",
    "virtio-forwarder",
    "smart-nic",
    "vdpa",
    "remote-managed",
    "accelerator-direct",
    "accelerator-direct-physical",
];

/// A key replaces what `pool` inherited, except that metadata and snippets add to it.
pub fn read_shared(map: &mut Section, prefix: &str, pool: &mut Pool) {
    let key = |name: &str| format!("{prefix}{name}");
    for (name, list) in [("zones", &mut pool.zones), ("security_groups", &mut pool.security_groups)] {
        if let Some(given) = map.list(&key(name), values::name) {
            *list = given;
        }
        map.show(&key(name), list);
    }
    let policy = key("server_group_policy");
    pool.server_group_policy = map.or(&policy, values::choice(&POLICIES), pool.server_group_policy.clone());
    pool.key_pair = map.or(&key("key_pair"), |node| values::name(node).map(Some), pool.key_pair.take());

    let volume_key = key("root_volume");
    if map.is_false(&volume_key) {
        pool.root_volume = None;
    } else if let Some(volume) = map.map(&volume_key, root_volume) {
        pool.root_volume = volume;
    }
    let volume = pool.root_volume.as_ref();
    map.show(&volume_key, volume.map(|it| json!({"size": it.size_gib, "types": it.types, "zones": it.zones})));

    pool.metadata.extend(map.get(&key("metadata"), metadata).unwrap_or_default());
    map.show(&key("metadata"), &pool.metadata);
    let snippets_key = key("ignition");
    let snippets = map.list(&snippets_key, values::text).unwrap_or_default();
    let mut seen: HashSet<_> = pool.snippets.iter().cloned().collect();
    let paths = snippets.iter().map(|snippet| map.path(&snippets_key, snippet));
    pool.snippets.extend(paths.filter(|path| seen.insert(path.clone())));
    map.show(&snippets_key, &pool.snippets);
}

/// How many values `pool` has in the lists that pools inherit. A long path counts as several.
pub fn size(pool: &Pool) -> usize {
    let volume = pool.root_volume.as_ref().map_or(0, |volume| volume.types.len() + volume.zones.len());
    let snippets: usize = pool.snippets.iter().map(|path| path.as_os_str().len().div_ceil(values::MAX_NAME)).sum();
    pool.zones.len() + pool.security_groups.len() + pool.metadata.len() + volume + snippets
}

pub fn config_drive(map: &mut Section, prefix: &str) -> Option<bool> {
    map.get(&format!("{prefix}config_drive"), values::boolean)
}

fn root_volume(map: &mut Section) -> Option<RootVolume> {
    let size = map.require("size", values::number(1..=1_000_000), "the volume's size in GiB, such as 100");
    let mut one_or_many = |one: &str, many: &str| {
        if map.has(one) && map.has(many) {
            map.refuse(one, format!("{many} is set too"), "remove one of the two");
        }
        let (one, many) = (map.list(one, values::name), map.list(many, values::name));
        one.or(many).unwrap_or_default()
    };
    let (types, zones) = (one_or_many("type", "types"), one_or_many("zone", "zones"));
    Some(RootVolume { size_gib: size?, types, zones })
}

fn metadata(node: &Node) -> Parsed<BTreeMap<String, String>> {
    let metadata = values::text_map(node)?;
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_:. ".contains(c);
    let is_ours = |key: &str| {
        key.eq_ignore_ascii_case("openshiftClusterID") || key.split(['-', '_', ':', '.']).next() == Some("upi")
    };
    match metadata.keys().find(|key| is_ours(key) || !key.chars().all(allowed)) {
        None => Ok(metadata),
        Some(key) => Err(crate::base::error::Problem::new(format!("the key {key:?} cannot be used")).hint(
            "Nova takes letters, digits, spaces and -_:. in a key; openshiftClusterID and upi's own are reserved",
        )),
    }
}

/// An entry of `additionalNetworks`, or of a pool's `networks`.
pub fn extra_network(map: &mut Section) -> Option<ExtraNetwork> {
    let network = map.require("id", values::name, "the name or ID of an existing network");
    let count = map.or("count", values::number(0..=32), 1);
    let vnic_type = map.or("type", values::choice(&VNIC_TYPES), "normal".to_owned());
    let port_security = map.get("port_security_enabled", values::boolean);
    let security_groups = map.list("security_groups", values::name).unwrap_or_default();
    if port_security == Some(false) && !security_groups.is_empty() {
        map.refuse(
            "security_groups",
            "a port without port security can have none",
            "remove them, or port_security_enabled",
        );
    }
    Some(ExtraNetwork { network: network?, count, vnic_type, port_security, security_groups })
}
