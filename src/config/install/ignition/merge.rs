//! Ignition's rules for merging a child config into its parent.
//!
//! A child's field replaces the parent's, and maps merge key by key. List entries with the same
//! identity merge, and the others are appended.

use serde_json::{Map, Value};

/// Lists whose entries have no identity.
const APPENDED: [&str; 4] = ["append", "options", "mountOptions", "openOptions"];
/// Lists that share their identities: a child's entry in one removes the parent's from the others.
const EXCLUSIVE: [&[&str]; 2] = [&["files", "directories", "links"], &["shouldExist", "shouldNotExist"]];

pub fn merge(parent: &mut Value, child: Value) {
    match (parent, child) {
        (_, Value::Null) => {}
        (Value::Object(parent), Value::Object(child)) => merge_maps(parent, child),
        (parent, child) => *parent = child,
    }
}

fn merge_maps(parent: &mut Map<String, Value>, child: Map<String, Value>) {
    for (name, value) in child {
        for rival in EXCLUSIVE.iter().filter(|lists| lists.contains(&name.as_str())).copied().flatten() {
            if let (Some(Value::Array(entries)), Value::Array(new), true) =
                (parent.get_mut(*rival), &value, *rival != name)
            {
                entries.retain(|entry| !new.iter().any(|other| same(&name, entry, other)));
            }
        }
        match (parent.entry(name.as_str()).or_insert(Value::Null), value) {
            (Value::Array(entries), Value::Array(new)) => merge_lists(&name, entries, new),
            (slot, value) => merge(slot, value),
        }
    }
}

fn merge_lists(name: &str, entries: &mut Vec<Value>, new: Vec<Value>) {
    for item in new {
        // A header without a value is the way to remove the parent's.
        if name == "httpHeaders" && item.get("value").is_none_or(Value::is_null) {
            entries.retain(|entry| !same(name, entry, &item));
        } else if let Some(entry) = entries.iter_mut().find(|entry| same(name, entry, &item)) {
            merge(entry, item);
        } else {
            entries.push(item);
        }
    }
}

fn same(list: &str, one: &Value, other: &Value) -> bool {
    identity(list, one).is_some_and(|id| Some(id) == identity(list, other))
}

fn identity<'a>(list: &str, entry: &'a Value) -> Option<&'a Value> {
    if APPENDED.contains(&list) {
        return None;
    }
    if !entry.is_object() {
        return Some(entry);
    }
    entry.get(match list {
        "files" | "directories" | "links" => "path",
        "disks" | "filesystems" => "device",
        "merge" | "certificateAuthorities" => "source",
        "tang" => "url",
        "partitions" if entry.get("number").is_some_and(|number| number != 0) => "number",
        "partitions" => "label",
        _ => "name",
    })
}

/// The first way in which `config` lacks the shape that merging, and Ignition, rely on.
pub fn shape_fault(config: &Value) -> Option<String> {
    const LISTS: [(&str, &[&str]); 3] = [
        ("storage", &["files", "directories", "links", "disks", "filesystems", "raid", "luks"]),
        ("systemd", &["units"]),
        ("passwd", &["users", "groups"]),
    ];
    for (section, names) in LISTS {
        let lists = match config.get(section) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(lists)) => lists,
            Some(_) => return Some(format!("{section} must be a map")),
        };
        for (name, list) in lists.iter().filter(|(name, list)| names.contains(&name.as_str()) && !list.is_null()) {
            let Some(entries) = list.as_array() else { return Some(format!("{section}.{name} must be a list")) };
            if let Some((index, cause)) =
                entries.iter().enumerate().find_map(|(index, it)| Some((index, entry_fault(name, it)?)))
            {
                return Some(format!("{section}.{name}[{index}] {cause}"));
            }
        }
    }
    None
}

fn entry_fault(list: &str, entry: &Value) -> Option<&'static str> {
    if !entry.is_object() || !identity(list, entry).is_some_and(Value::is_string) {
        Some("must be a map with its path, name or device")
    } else if entry.get("path").and_then(Value::as_str).is_some_and(|path| !path.starts_with('/')) {
        Some("needs an absolute path")
    } else if entry.get("mode").is_some_and(|mode| !mode.is_null() && mode.as_u64().is_none_or(|mode| mode > 0o7777)) {
        Some("needs its mode in decimal, such as 420 for 0644")
    } else if entry.pointer("/contents/inline").is_some() {
        Some("has contents.inline, which only Butane knows; use contents.source with a data: URL")
    } else {
        None
    }
}
