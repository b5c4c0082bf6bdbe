//! What the API says that it serves: here, the resources of which it holds an object.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Kube, Outcome, Place, failure};
use crate::fake::http::Json;

impl Kube {
    pub(super) fn groups(&self) -> Value {
        let versions: BTreeSet<&str> = self.objects.values().map(|object| object["apiVersion"].text()).collect();
        let group = |version: &str| {
            let (name, _) = version.split_once('/')?;
            Some(json!({"name": name, "versions": [{"groupVersion": version}]}))
        };
        json!({"kind": "APIGroupList", "groups": versions.into_iter().filter_map(group).collect::<Value>()})
    }

    /// An APIService named `VERSION.GROUP` stands for an aggregated API whose server is away.
    pub(super) fn resources(&self, place: &Place) -> Outcome {
        let (group, version) = place.api_version.split_once('/').unwrap_or_default();
        if self.get(&format!("/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}")).is_some() {
            return Err(failure(503, "ServiceUnavailable", "service unavailable"));
        }
        let held = self.objects.iter().filter(|(_, object)| object["apiVersion"] == *place.api_version);
        let resources: BTreeMap<_, _> = held
            .map(|((name, namespace, _), object)| {
                let (kind, verbs) = (object["kind"].text(), ["create", "delete", "get", "list", "patch", "watch"]);
                (name, json!({"name": name, "kind": kind, "namespaced": !namespace.is_empty(), "verbs": verbs}))
            })
            .collect();
        Ok(json!({"kind": "APIResourceList", "resources": resources.into_values().collect::<Value>()}))
    }
}
