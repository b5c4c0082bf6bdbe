//! The labels and taints that a pool gives its nodes. Each Node records which of them `upi` set.

use std::collections::BTreeMap;

use serde_json::json;

use super::nodes::{Node, field};
use crate::config::inventory::Pool;

const RECORD: &str = "upi/marks";
const ROLE: &str = "node-role.kubernetes.io/";

/// What marking a node changed.
#[derive(Debug, Default)]
pub struct Remarking {
    pub changes: Vec<String>,
    /// Pods go at once, whatever their disruption budgets say.
    pub evicts: bool,
}

/// A node has one value for each key and effect. A label's effect is empty.
type Slot = (String, String);
type Marks = BTreeMap<Slot, String>;

/// As `oc label` and `oc adm taint` take it.
fn written((key, effect): &Slot, value: &str) -> String {
    if effect.is_empty() { format!("{key}={value}") } else { format!("{key}={value}:{effect}") }
}

fn read(text: &str) -> Option<(Slot, String)> {
    let (key, rest) = text.split_once('=')?;
    let (value, effect) = rest.split_once(':').unwrap_or((rest, ""));
    Some(((key.to_owned(), effect.to_owned()), value.to_owned()))
}

fn of_labels(labels: &BTreeMap<String, String>) -> impl Iterator<Item = (Slot, String)> {
    labels.iter().map(|(key, value)| ((key.clone(), String::new()), value.clone()))
}

fn of_pool(pool: &Pool) -> Marks {
    let taints =
        pool.taints.iter().map(|it| ((it.key.clone(), it.effect.clone()), it.value.clone().unwrap_or_default()));
    of_labels(&pool.labels).chain(taints).collect()
}

fn title(slot: &Slot, value: &str) -> String {
    format!("the {} {}", if slot.1.is_empty() { "label" } else { "taint" }, written(slot, value))
}

impl Node {
    fn marks(&self) -> Marks {
        let taints = self.spec.taints.iter().flatten();
        let taints =
            taints.map(|it| ((field(it, "key").into(), field(it, "effect").into()), field(it, "value").into()));
        of_labels(&self.metadata.labels).chain(taints).collect()
    }

    fn set_mark(&mut self, (key, effect): &Slot, value: Option<&str>) {
        match value {
            _ if !effect.is_empty() => self.set_taint(key, effect, value),
            Some(value) => _ = self.metadata.labels.insert(key.clone(), value.to_owned()),
            None => _ = self.metadata.labels.remove(key),
        }
    }

    /// The labels and the taints that `upi` set, as an inventory has them.
    pub fn recorded_marks(&self) -> (BTreeMap<String, String>, Vec<String>) {
        let (labels, taints): (Marks, Marks) = self.record().partition(|((_, effect), _)| effect.is_empty());
        let labels = labels.into_iter().map(|((key, _), value)| (key, value)).collect();
        (labels, taints.iter().map(|(slot, value)| written(slot, value)).collect())
    }

    fn record(&self) -> impl Iterator<Item = (Slot, String)> {
        self.metadata.annotations.get(RECORD).into_iter().flat_map(|text| text.split(',')).filter_map(read)
    }

    /// Format 1 gave the hosts of every Nova pool the role of the pool `worker-osp`, and none of their own.
    pub fn has_shared_nova_role(&self, pool: &str) -> bool {
        let has_role = |role: &str| self.metadata.labels.contains_key(&format!("{ROLE}{role}"));
        has_role("worker-osp") && !has_role(pool)
    }

    /// Sets what `pool` asks for, and removes what `upi` set earlier and nobody has changed since.
    pub fn mark(&mut self, pool: &Pool) -> Remarking {
        let (present, mut wanted, mut done) = (self.marks(), of_pool(pool), Remarking::default());
        if pool.nova_compute && self.has_shared_nova_role(&pool.name) {
            // With both roles it would run two libvirtd over the same guests.
            wanted.remove(&(format!("{ROLE}{}", pool.name), String::new()));
        }

        let (mut ours, dropped): (Marks, Marks) = self.record().partition(|(slot, _)| wanted.contains_key(slot));
        for (slot, value) in &dropped {
            if present.get(slot) == Some(value) {
                self.set_mark(slot, None);
                done.changes.push(format!("remove {}", title(slot, value)));
                // The DaemonSets that select the role, such as Nova's, lose their pods.
                done.evicts |= slot.1.is_empty() && slot.0.starts_with(ROLE);
            } else {
                done.changes.push(format!("forget {}, which someone has changed", title(slot, value)));
            }
        }
        for (slot, value) in wanted.iter().filter(|(slot, value)| present.get(*slot) != Some(*value)) {
            self.set_mark(slot, Some(value));
            let old = present.get(slot).map(|old| format!(" in place of {old:?}")).unwrap_or_default();
            done.changes.push(format!("set {}{old}", title(slot, value)));
            done.evicts |= slot.1 == "NoExecute";
            ours.insert(slot.clone(), value.clone());
        }
        let record = Vec::from_iter(ours.iter().map(|(slot, value)| written(slot, value))).join(",");
        self.annotate(RECORD, Some(record.as_str()).filter(|record| !record.is_empty()));
        done
    }

    pub(super) fn set_taint(&mut self, key: &str, effect: &str, value: Option<&str>) {
        let taints = self.spec.taints.get_or_insert_default();
        let in_slot = |taint: &serde_json::Value| field(taint, "key") == key && field(taint, "effect") == effect;
        if taints.iter().find(|taint| in_slot(taint)).map(|taint| field(taint, "value")) != value {
            taints.retain(|taint| !in_slot(taint));
            taints.extend(value.map(|value| json!({"key": key, "value": value, "effect": effect})));
        }
    }
}
