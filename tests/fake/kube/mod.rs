//! A Kubernetes API: a store of any objects, with watches, and a signer for kubelets' certificates.
//!
//! Every client is the administrator. Resources need no definition, so a list of an unknown one is empty.

mod apply;
mod certificates;
mod controllers;
mod discovery;
pub mod exec;
pub mod guests;
mod ignition;
mod kubelet;
mod progress;
pub mod server;
mod strays;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

pub use self::certificates::CSRS;
use super::http::{Json, Query, assign, equals, merged};
use super::{new_id, now};

pub const NODES: &str = "/api/v1/nodes";

/// The object, or the `Status` that refuses the request.
pub type Outcome = Result<Value, Value>;

pub fn failure(code: u16, reason: &str, message: &str) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "code": code, "reason": reason, "message": message})
}

/// A request's path, taken apart. What it does not name is empty.
#[derive(Clone, Default)]
pub struct Place {
    api_version: String,
    namespace: String,
    pub resource: String,
    pub name: String,
    pub subresource: String,
}

type Key = (String, String, String);

impl Place {
    pub fn of(path: &str) -> Self {
        let parts: Vec<String> = path.split('/').skip(1).map(super::http::decode).collect();
        let (version, rest) = parts[1..].split_at_checked(if parts[0] == "api" { 1 } else { 2 }).unwrap_or_default();
        let (namespace, rest) = match rest {
            [first, namespace, rest @ ..] if first == "namespaces" && !rest.is_empty() => (namespace.clone(), rest),
            _ => (String::new(), rest),
        };
        let part = |at: usize| rest.get(at).cloned().unwrap_or_default();
        Self { api_version: version.join("/"), namespace, resource: part(0), name: part(1), subresource: part(2) }
    }

    fn key(&self) -> Key {
        (self.resource.clone(), self.namespace.clone(), self.name.clone())
    }

    fn selects(&self, key: &Key, object: &Value, query: &Query) -> bool {
        let terms = |selector| query.get(selector).unwrap_or_default().split(',').filter(|term| !term.is_empty());
        let holds = |term: &str, find: &dyn Fn(&str) -> Value| match term.split_once('=') {
            Some((key, value)) => {
                equals(&find(key.trim_end_matches('!')), value.trim_start_matches('=')) != key.ends_with('!')
            }
            None => find(term.trim_start_matches('!')).is_null() == term.starts_with('!'),
        };
        key.0 == self.resource
            && (self.namespace.is_empty() || key.1 == self.namespace)
            && terms("labelSelector").all(|term| holds(term, &|label| object["metadata"]["labels"][label].clone()))
            && terms("fieldSelector")
                .all(|term| holds(term, &|path| path.split('.').fold(object, |it, key| &it[key]).clone()))
    }

    fn missing(&self) -> Value {
        failure(404, "NotFound", &format!("{} \"{}\" not found", self.resource, self.name))
    }
}

#[derive(Default)]
pub struct Kube {
    objects: BTreeMap<Key, Value>,
    /// What was last applied to each object.
    applied: BTreeMap<Key, Value>,
    /// Every change. Its position, counted from 1, is its `resourceVersion`.
    history: Vec<(&'static str, Key, Value)>,
    changed: tokio::sync::watch::Sender<usize>,
    /// How many writes have come over HTTP, and so from `upi`.
    pub writes: usize,
    /// Their methods and paths, but for dry runs.
    pub changes: Vec<(String, Place)>,
    /// Runs once a write that it has not sprung on before has been acted on, before its reply.
    pub trap: Option<Box<dyn FnOnce() + Send>>,
    sprung: BTreeSet<String>,
    /// What runs the commands of `exec`.
    pub runner: Option<exec::Runner>,
}

impl Kube {
    /// `target` is the path with its query. Watches are in `server`.
    pub fn handle(&mut self, method: &str, target: &str, content_type: &str, body: Value) -> Outcome {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let place = Place::of(path);
        match (method, place.name.is_empty()) {
            ("GET", _) if path == "/version" => Ok(json!({
                "major": "1", "minor": "34", "gitVersion": "v1.34.0", "gitCommit": "", "gitTreeState": "clean",
                "buildDate": now(), "goVersion": "", "compiler": "gc", "platform": "linux/amd64",
            })),
            ("GET", _) if path == "/apis" => Ok(self.groups()),
            ("GET", _) if place.resource.is_empty() && !place.api_version.is_empty() => self.resources(&place),
            _ if place.resource.is_empty() => Err(place.missing()),
            ("GET", true) => Ok(json!({
                "kind": "List", "apiVersion": place.api_version, "items": self.select(&place, &Query::parse(query)),
                "metadata": {"resourceVersion": self.history.len().to_string()},
            })),
            ("GET", false) => self.get(path).cloned().ok_or_else(|| place.missing()),
            ("POST", true) => self.create(path, body),
            ("POST", false) if place.subresource == "eviction" => self.evict(&place, &body),
            ("PUT", false) => self.update(&place, &body, |object| *object = body.clone()),
            ("PATCH", false) if content_type.contains("apply") => self.apply(path, &Query::parse(query), body),
            ("PATCH", false) if body.is_object() => self.patch(path, &body),
            ("DELETE", false) => self.delete(path, &body),
            _ => {
                Err(failure(405, "MethodNotAllowed", "the server does not allow this method on the requested resource"))
            }
        }
    }

    fn wrote(&mut self, write: String) {
        self.writes += 1;
        self.trap.take_if(|_| self.sprung.insert(write)).into_iter().for_each(|spring| spring());
    }

    /// Kept out of the history, which heartbeats would swamp.
    fn renew_lease(&mut self, node: &str) {
        let lease = json!({"metadata": {"name": node}, "spec": {"renewTime": jiff::Timestamp::now().to_string()}});
        self.objects.insert(("leases".into(), "kube-node-lease".into(), node.into()), lease);
    }

    pub fn get(&self, path: &str) -> Option<&Value> {
        self.objects.get(&Place::of(path).key())
    }

    /// Every change so far, oldest first: `ADDED`, `MODIFIED` or `DELETED`, and the object.
    pub fn changes(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.history.iter().map(|(event, _, object)| (*event, object))
    }

    fn select(&self, place: &Place, query: &Query) -> Vec<Value> {
        self.objects
            .iter()
            .filter(|(key, object)| place.selects(key, object, query))
            .map(|(_, it)| it.clone())
            .collect()
    }

    pub fn create(&mut self, collection: &str, mut object: Value) -> Outcome {
        let mut place = Place::of(collection);
        let metadata = &mut object["metadata"];
        let generated = || format!("{}{}", metadata["generateName"].text(), &new_id()[..5]);
        place.name = metadata["name"].as_str().map_or_else(generated, String::from);
        if self.objects.contains_key(&place.key()) {
            return Err(failure(
                409,
                "AlreadyExists",
                &format!("{} \"{}\" already exists", place.resource, place.name),
            ));
        }
        *metadata =
            merged(json!({"name": place.name, "uid": new_id(), "creationTimestamp": now(), "generation": 1}), metadata);
        if !place.namespace.is_empty() {
            metadata["namespace"] = place.namespace.clone().into();
        }
        object["apiVersion"] = place.api_version.clone().into();
        Ok(self.record("ADDED", place.key(), object))
    }

    /// A merge patch.
    pub fn patch(&mut self, path: &str, patch: &Value) -> Outcome {
        self.update(&Place::of(path), patch, |object| merge(object, patch))
    }

    fn update(&mut self, place: &Place, sent: &Value, edit: impl FnOnce(&mut Value)) -> Outcome {
        let before = self.objects.get(&place.key()).ok_or_else(|| place.missing())?.clone();
        check_preconditions(&before, &sent["metadata"])?;
        let mut edited = before.clone();
        edit(&mut edited);
        // The status changes only through its subresources, and nothing else does.
        let (mut object, status) = match place.subresource.as_str() {
            "" => (edited, before.get("status")),
            _ => (before.clone(), edited.get("status")),
        };
        if let Some(status) = status {
            object["status"] = status.clone();
        }
        let kept =
            super::http::only(&before["metadata"], &["uid", "creationTimestamp", "resourceVersion", "generation"]);
        assign(&mut object["metadata"], &kept);
        if object == before {
            return Ok(object);
        }
        if object["spec"] != before["spec"] {
            object["metadata"]["generation"] = (before["metadata"]["generation"].number() + 1).into();
        }
        let stored = self.record("MODIFIED", place.key(), object);
        if let Some(signed) = (place.subresource == "approval").then(|| certificates::signed(&stored)).flatten() {
            self.record("MODIFIED", place.key(), signed);
        }
        Ok(stored)
    }

    pub fn delete(&mut self, path: &str, options: &Value) -> Outcome {
        let place = Place::of(path);
        let object = self.get(path).ok_or_else(|| place.missing())?.clone();
        check_preconditions(&object, &options["preconditions"])?;
        Ok(self.record("DELETED", place.key(), object))
    }

    fn record(&mut self, event: &'static str, key: Key, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = (self.history.len() + 1).to_string().into();
        match event {
            "DELETED" => self.objects.remove(&key),
            _ => self.objects.insert(key.clone(), object.clone()),
        };
        self.history.push((event, key, object.clone()));
        self.changed.send_replace(self.history.len());
        object
    }
}

fn check_preconditions(object: &Value, expected: &Value) -> Result<(), Value> {
    let holds = |key: &str| expected[key].is_null() || expected[key] == object["metadata"][key];
    match holds("resourceVersion") && holds("uid") {
        true => Ok(()),
        false => Err(failure(
            409,
            "Conflict",
            "the object has been modified; please apply your changes to the latest version and try again",
        )),
    }
}

/// RFC 7386.
fn merge(object: &mut Value, patch: &Value) {
    let Some(changes) = patch.as_object() else { return object.clone_from(patch) };
    if !object.is_object() {
        *object = json!({});
    }
    for (key, change) in changes {
        match change {
            Value::Null => drop(object.as_object_mut().and_then(|fields| fields.shift_remove(key))),
            _ => merge(&mut object[key], change),
        }
    }
}

/// The status of the object's condition of that type, or nothing.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a str {
    object["status"]["conditions"].items().iter().find(|it| it["type"] == kind).map_or("", |it| it["status"].text())
}
