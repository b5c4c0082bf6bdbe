//! Node labels and taints, held to Kubernetes' syntax now, since they are set only when a node joins.

use std::collections::BTreeMap;

use crate::base::error::Problem;
use crate::config::files::yaml::Node;
use crate::config::inventory::section::Section;
use crate::config::inventory::values::{self, Parsed};
use crate::config::inventory::{Pool, Taint};

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
const DEDICATED_TO: &str = "worker-osp";

pub fn read(map: &mut Section, pool: &mut Pool) {
    pool.labels = map.get("labels", labels).unwrap_or_default();
    pool.taints = map.list("taints", taint).unwrap_or_default();
    if pool.nova_compute {
        // What the pool's DaemonSets and MachineConfigPool select.
        pool.labels.entry(format!("node-role.kubernetes.io/{}", pool.name)).or_default();
        let taint = Taint {
            key: "dedicated".to_owned(),
            value: Some(DEDICATED_TO.to_owned()),
            effect: "NoSchedule".to_owned(),
        };
        if !pool.taints.contains(&taint) {
            pool.taints.push(taint);
        }
    }
    let mut seen = std::collections::HashSet::new();
    if let Some(repeated) = pool.taints.iter().find(|taint| !seen.insert((&taint.key, &taint.effect))) {
        let cause = format!("there are two {} taints with the key {}", repeated.effect, repeated.key);
        map.refuse("taints", cause, "keep one; a nova-compute pool already has dedicated=worker-osp:NoSchedule");
    }
    map.show("labels", &pool.labels);
    map.show("taints", &pool.taints);
}

fn labels(node: &Node) -> Parsed<BTreeMap<String, String>> {
    let labels = values::text_map(node)?;
    labels.iter().try_for_each(|(key, value)| check_pair(key, value))?;
    Ok(labels)
}

/// `key=value:Effect` as `oc adm taint` takes it, or `{key, value, effect}` as in a Node.
fn taint(node: &Node) -> Parsed<Taint> {
    let part = |name| node.get(name).and_then(Node::text);
    let parts = match node.text() {
        Some(text) => {
            text.trim().rsplit_once(':').map(|(pair, effect)| (pair.split_once('=').unwrap_or((pair, "")), effect))
        }
        None if node.entries().iter().all(|(key, _)| ["key", "value", "effect"].contains(&key.as_str())) => {
            part("key").zip(Some(part("value").unwrap_or_default())).zip(part("effect"))
        }
        None => None,
    };
    let Some(((key, value), effect)) = parts.filter(|(_, effect)| EFFECTS.contains(effect)) else {
        let fix = format!("write key=value:Effect, or {{key, value, effect}}; the effects are {}", EFFECTS.join(", "));
        return Err(values::wrong(node, "a taint", fix));
    };
    check_pair(key, value)?;
    Ok(Taint { key: key.to_owned(), value: (!value.is_empty()).then(|| value.to_owned()), effect: effect.to_owned() })
}

fn check_pair(key: &str, value: &str) -> Parsed<()> {
    let is_name = |text: &str| {
        let edge = |c: char| c.is_ascii_alphanumeric();
        text.len() <= 63
            && text.starts_with(edge)
            && text.ends_with(edge)
            && text.chars().all(|c| edge(c) || "-_.".contains(c))
    };
    let is_domain = |text: &str| {
        text.len() <= 253 && text.split('.').all(is_name) && !text.contains(|c: char| c == '_' || c.is_uppercase())
    };
    let valid_key = key.split_once('/').map_or(is_name(key), |(domain, name)| is_domain(domain) && is_name(name));
    if valid_key && (value.is_empty() || is_name(value)) {
        return Ok(());
    }
    Err(Problem::new(format!("Kubernetes does not take the key {key:?} with the value {value:?}"))
        .hint("each is up to 63 letters and digits with -_. between, and a key may start with a domain and a slash"))
}
