//! What a release of `upi` stored, as a fixture, and a cluster put back to exactly that.
//!
//! A fixture is written by running its scenario with that release as `UPI_TEST_BINARY`, and `UPI_RECORD_FIXTURES=1`.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Map;

use super::prelude::*;
use crate::fake::kube::NODES;

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const NEUTRON: [&str; 7] = ["security-groups", "networks", "subnets", "routers", "ports", "trunks", "floatingips"];

/// The fixture `tests/format-1/<name>.json`.
pub fn fixture(name: &str, seen: impl FnOnce() -> Value) -> Value {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/format-1/{name}.json"));
    if std::env::var_os("UPI_RECORD_FIXTURES").is_some() {
        std::fs::write(&path, format!("{:#}\n", seen())).unwrap();
    }
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// One thing, and the fields of it in which `upi` keeps something.
struct Thing {
    collection: &'static str,
    id: String,
    stored: Value,
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|field| (field.to_string(), object[field].clone())).collect::<Map<_, _>>().into()
}

impl Env {
    /// Makes every description, tag, metadata item and ConfigMap what the release had stored at this same point.
    /// Whatever today's `upi` stores beyond that is taken away.
    #[track_caller]
    pub fn as_released(&self, name: &str) {
        let (things, ids) = (self.things(), self.ids());
        let translate = |value: Value, to_names: bool| -> Value {
            let swap = |text: String, (name, id): &(String, String)| match to_names {
                true => text.replace(id, name),
                false => text.replace(name, id),
            };
            serde_json::from_str(&ids.iter().fold(value.to_string(), swap)).unwrap()
        };
        let seen = || things.iter().map(|(name, thing)| (name.clone(), thing.stored.clone())).collect::<Map<_, _>>();
        let released = translate(fixture(name, || translate(seen().into(), true)), false);
        for name in released.as_object().unwrap().keys() {
            assert!(things.contains_key(name), "the release had {name}; today there are {:#?}", things.keys());
        }
        for (name, thing) in things.iter().filter(|(name, thing)| released[name] != thing.stored) {
            self.restore(thing, &released[name]);
        }
    }

    /// What differs from one run to the next, each with the name that stands for it in a fixture.
    fn ids(&self) -> Vec<(String, String)> {
        let lists = [(Compute, "/servers"), (Compute, "/flavors"), (Image, "/v2/images"), (Network, "/v2.0/ports")];
        let named = lists.into_iter().flat_map(|(service, path)| self.api().list(service, path));
        let mut ids: Vec<_> = named
            .filter(|it| it["id"].text().len() >= 32 && it["name"] != "")
            .map(|it| (format!("<{}>", it["name"].text().replace(&self.infra_id, "ID")), it["id"].text().to_owned()))
            .collect();
        let credentials = self.in_keystone("application_credentials");
        ids.extend(credentials.iter().map(|it| ("<credential>".to_owned(), it["name"].text().to_owned())));
        ids.push(("<ID>".to_owned(), self.infra_id.clone()));
        ids
    }

    fn things(&self) -> BTreeMap<String, Thing> {
        let (api, mut things) = (self.api(), BTreeMap::new());
        let mut add = |collection: &'static str, name: &str, id: &Value, stored: Value| {
            if name.contains(&self.infra_id) {
                things.insert(format!("{collection} {name}"), Thing { collection, id: id.text().into(), stored });
            }
        };
        for collection in NEUTRON {
            for it in api.list(Network, &format!("/v2.0/{collection}")) {
                let port = it["port_id"].as_str().filter(|_| collection == "floatingips");
                let named = port.map_or(it.clone(), |id| api.get(Network, &format!("/v2.0/ports/{id}"))["port"].take());
                add(collection, named["name"].text(), &it["id"], pick(&it, &["description", "tags"]));
            }
        }
        for it in api.list(Compute, "/servers/detail") {
            add("servers", it["name"].text(), &it["id"], pick(&it, &["metadata", "tags"]));
        }
        for it in api.list(Compute, "/os-server-groups") {
            add("server-groups", it["name"].text(), &it["id"], json!({}));
        }
        for it in api.list(Volume, "/volumes/detail") {
            add("volumes", it["name"].text(), &it["id"], pick(&it, &["description", "metadata"]));
        }
        for it in api.list(Image, "/v2/images") {
            add("images", it["name"].text(), &it["id"], pick(&it, &["tags"]));
        }
        for it in self.in_keystone("application_credentials") {
            add("credentials", it["name"].text().split(':').next().unwrap(), &it["id"], pick(&it, &["description"]));
        }
        for it in self.kube().list(CONFIG_MAPS) {
            add("configmaps", it["metadata"]["name"].text(), &it["metadata"]["name"], pick(&it, &["data"]));
        }
        for it in self.kube().list(NODES) {
            let ours = |key: &str| key.starts_with("upi/");
            let mut annotations = it["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
            annotations.retain(|key, _| ours(key));
            let taints: Vec<_> = it["spec"]["taints"].items().iter().filter(|it| ours(it["key"].text())).collect();
            let cordoned = it["spec"]["unschedulable"] == true;
            let stored = json!({"annotations": annotations, "taints": taints, "unschedulable": cordoned});
            add("nodes", it["metadata"]["name"].text(), &it["metadata"]["name"], stored);
        }
        things
    }

    #[track_caller]
    fn restore(&self, Thing { collection, id, stored }: &Thing, released: &Value) {
        let (api, kube) = (self.api(), self.kube());
        match *collection {
            "servers" => {
                api.put(Compute, &format!("/servers/{id}/metadata"), pick(released, &["metadata"]));
                api.put(Compute, &format!("/servers/{id}/tags"), pick(released, &["tags"]));
            }
            "volumes" => drop(api.put(Volume, &format!("/volumes/{id}"), json!({"volume": released}))),
            "configmaps" if released.is_null() => {
                drop(kube.call("DELETE", &format!("{CONFIG_MAPS}/{id}"), Value::Null))
            }
            "configmaps" => drop(kube.call("PATCH", &format!("{CONFIG_MAPS}/{id}"), released.clone())),
            "nodes" => {
                let mut annotations = stored["annotations"].as_object().unwrap().clone();
                annotations.values_mut().for_each(|value| *value = Value::Null);
                annotations.extend(released["annotations"].as_object().unwrap().clone());
                let mut taints = kube.get(&format!("{NODES}/{id}"))["spec"]["taints"].items().to_vec();
                taints.retain(|taint| !stored["taints"].items().contains(taint));
                taints.extend_from_slice(released["taints"].items());
                let spec = json!({"taints": taints, "unschedulable": released["unschedulable"]});
                kube.call(
                    "PATCH",
                    &format!("{NODES}/{id}"),
                    json!({"metadata": {"annotations": annotations}, "spec": spec}),
                );
            }
            _ if NEUTRON.contains(collection) => {
                let (path, kind) =
                    (format!("/v2.0/{collection}/{id}"), collection.trim_end_matches('s').replace('-', "_"));
                api.put(Network, &path, json!({kind: pick(released, &["description"])}));
                api.put(Network, &format!("{path}/tags"), pick(released, &["tags"]));
            }
            _ => panic!("teach `restore` to turn {stored} back into {released}, for {collection}"),
        }
    }
}
