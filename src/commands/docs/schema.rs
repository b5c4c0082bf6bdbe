//! Holds docs/inventory.schema.json to the keys and choices that the code knows. tests/schema.py validates with it.
//!
//! The code has no table of them, but its refusals list them. So each place of the schema is given a mistake.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{load, read, variables_of};

const MISTAKE: &str = "zzzzzzzz";

type Names = BTreeSet<String>;

/// Each place that the schema describes, as its path from the top of the variables, with its definition.
fn places(schema: &Value, path: Vec<String>, node: &Value) -> Vec<(Vec<String>, Value)> {
    // A lone value counts as a list of one, so `else` has a list's item.
    if let Some(reference) = node.get("$ref").or(node.pointer("/else/$ref")).and_then(Value::as_str) {
        return places(schema, path, schema.pointer(reference.trim_start_matches('#')).unwrap());
    }
    let named = node["properties"].as_object().into_iter().flatten().map(|(key, child)| (key.as_str(), child));
    let any_name = match path.last().map(String::as_str) {
        Some("cells") => Some("cell1"),
        Some("pools") => Some("worker-osp"),
        _ => None,
    };
    let children = named.chain(any_name.map(|name| (name, &node["additionalProperties"])));
    let below = |(key, child): (&str, _)| places(schema, [&path[..], &[key.to_owned()]].concat(), child);
    let mut all: Vec<_> = children.flat_map(below).collect();
    all.push((path, node.clone()));
    all
}

fn schema() -> Value {
    serde_json::from_str(&read("docs/inventory.schema.json")).unwrap()
}

fn all_places() -> Vec<(Vec<String>, Value)> {
    let schema = schema();
    let mut places = places(&schema, Vec::new(), &schema["definitions"]["variables"]);
    // An unknown key is only ignored there. It shares its definition with `networks`.
    places.retain(|(path, _)| path.first().is_some_and(|key| key != "additionalNetworks"));
    places
}

/// Valid inventories that between them make the code read every key.
fn inventories() -> [Value; 3] {
    let (mut plane, mut hosts) = (variables_of("nova"), variables_of("nova-hosts"));
    plane["os_subnet6_range"] = json!("fd2e:6f44:5dd8:c956::/64");
    plane["os_net_id"] = json!("openshift-0a1b2c3d");
    hosts["nova"]["keystone"] = json!({"admin": {"username": "admin", "password": {"env": "PASSWORD"}}});
    [plane, hosts, variables_of("kuryr")]
}

/// What the refusals of `value` at `path` list after one of `openings`.
fn listed(inventories: &[Value], path: &[String], value: Value, openings: &[&str]) -> Names {
    let mut names = Names::new();
    for mut variables in inventories.iter().cloned() {
        let place =
            path.iter().fold(&mut variables, |at, key| if at.is_array() { &mut at[0][key] } else { &mut at[key] });
        *place = value.clone();
        let problems = load(&variables).err().map(|error| error.problems).unwrap_or_default();
        // A key that this inventory does not read is refused as a whole, with its neighbours for a hint.
        let about_it = problems.into_iter().filter(|problem| problem.message.contains(&path[path.len() - 1]));
        for hint in about_it.filter_map(|problem| problem.hint) {
            let list = openings.iter().find_map(|opening| hint.strip_prefix(opening)).filter(|list| !list.is_empty());
            names.extend(list.into_iter().flat_map(|list| list.split(", ")).map(str::to_owned));
        }
    }
    names
}

fn keys(map: &Value) -> Names {
    map.as_object().into_iter().flatten().map(|(key, _)| key.clone()).collect()
}

#[test]
fn it_has_the_top_level_keys_that_the_code_reads() {
    let mut known: Names = inventories().iter().flat_map(|it| keys(&load(it).unwrap().shown)).collect();
    // A finding, and no key.
    known.remove("generation");
    let described = keys(&schema()["definitions"]["variables"]["properties"]);
    assert_eq!(Vec::from_iter(described.symmetric_difference(&known)), [""; 0]);
}

#[test]
fn each_map_has_the_keys_that_the_code_reads() {
    let (inventories, mut maps) = (inventories(), all_places());
    maps.retain(|(_, node)| node.get("properties").is_some());
    assert!(maps.len() > 50, "only {} maps were found", maps.len());
    for (path, node) in maps {
        let inside = [&path[..], &[MISTAKE.to_owned()]].concat();
        let known = listed(&inventories, &inside, json!(1), &["the keys here are "]);
        assert_eq!(keys(&node["properties"]), known, "{}", path.join("."));
    }
}

#[test]
fn each_choice_has_the_values_that_the_code_takes() {
    let (inventories, mut choices) = (inventories(), all_places());
    choices.retain(|(_, node)| node.pointer("/anyOf/0/enum").is_some());
    assert!(choices.len() > 20, "only {} choices were found", choices.len());
    for (path, node) in choices {
        let described: Names = serde_json::from_value(node["anyOf"][0]["enum"].clone()).unwrap();
        let known = listed(&inventories, &path, json!(MISTAKE), &["choose from ", "give one of "]);
        assert_eq!(described, known, "{}", path.join("."));
    }
}

#[test]
fn the_manual_names_every_top_level_key() {
    let page = read("docs/inventory.md");
    let is_named = |key: &str| page.contains(&format!("`{key}`"));
    let is_a_setting = |key: &str| key.strip_prefix("os_").is_some_and(|name| page.contains(&format!("`{name}`\\*")));
    let mut missing = keys(&schema()["definitions"]["variables"]["properties"]);
    missing.retain(|key| !is_named(key) && !is_a_setting(key));
    assert_eq!(missing, Names::new());
}
