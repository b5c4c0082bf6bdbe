//! What is in Octavia, and a cluster without a platform.

use std::collections::BTreeSet;

use super::prelude::*;

pub const SERVICES: [&str; 4] = ["api", "config-server", "http", "https"];

impl Env {
    /// As the installer leaves its files for `platform: none`.
    pub fn without_platform(&self) {
        let mut metadata: Value = serde_json::from_str(&self.read("metadata.json")).unwrap();
        metadata.as_object_mut().unwrap().remove("openstack");
        self.write("metadata.json", metadata.to_string());
        for file in ["master.ign", "worker.ign"] {
            self.write(file, self.read(file).replace("10.0.0.5", &format!("api-int.{}", self.domain())));
        }
    }

    pub fn domain(&self) -> String {
        format!("openshift.{}.example", self.project)
    }

    /// The balancer or part `<infra ID>-<suffix>`, with its path.
    #[track_caller]
    pub fn in_octavia(&self, collection: &str, suffix: &str) -> (Value, String) {
        let item = self.api().named(LoadBalancer, &format!("/v2/lbaas/{collection}"), &self.name(suffix));
        let path = format!("/v2/lbaas/{collection}/{}", item["id"].text());
        (item, path)
    }

    /// Makes a change, and waits until every balancer can take another.
    #[track_caller]
    pub fn change_octavia(&self, method: &str, path: &str, body: Value) -> Value {
        let reply = self.api().call(LoadBalancer, method, path, body);
        eventually("Octavia to settle", || {
            let balancers = self.api().list(LoadBalancer, "/v2/lbaas/loadbalancers");
            balancers.iter().all(|it| !it["provisioning_status"].text().starts_with("PENDING"))
        });
        reply
    }

    pub fn members(&self, service: &str) -> Vec<Value> {
        self.api().list(LoadBalancer, &format!("{}/members", self.in_octavia("pools", service).1))
    }

    /// Exactly these machines are enabled members for the API and for ingress, each at its port's address.
    #[track_caller]
    pub fn assert_balanced(&self, api: &[&str], ingress: &[&str]) {
        for (service, machines) in SERVICES.into_iter().zip([api, api, ingress, ingress]) {
            let place = |machine: &&str| {
                let port =
                    machine.rsplit_once('-').map_or(format!("{machine}-port"), |(pool, n)| format!("{pool}-port-{n}"));
                format!("{} {} true", self.name(machine), self.own("ports", &port)["fixed_ips"][0]["ip_address"].text())
            };
            let members = self.members(service);
            let found = members
                .iter()
                .map(|it| format!("{} {} {}", it["name"].text(), it["address"].text(), it["admin_state_up"]));
            assert_eq!(BTreeSet::from_iter(found), machines.iter().map(place).collect(), "{service}");
        }
    }

    /// A line for each listener, pool and monitor, with a pool's members.
    pub fn balancers_parts(&self) -> Vec<String> {
        let list = |collection: &str| self.api().list(LoadBalancer, &format!("/v2/lbaas/{collection}"));
        let (pools, mut lines) = (list("pools"), Vec::new());
        for listener in list("listeners") {
            let pool = pools.iter().find(|pool| pool["id"] == listener["default_pool_id"]).map(|pool| &pool["name"]);
            lines.push(format!("listener {} to {pool:?} from {}", listener["name"], listener["allowed_cidrs"]));
        }
        for pool in &pools {
            let members = self.api().list(LoadBalancer, &format!("/v2/lbaas/pools/{}/members", pool["id"].text()));
            let mut names = Vec::from_iter(members.iter().map(|member| member["name"].text()));
            names.sort();
            lines.push(format!("pool {} {names:?}", pool["name"]));
        }
        lines.extend(list("healthmonitors").iter().map(|it| format!("monitor {} {}", it["name"], it["type"])));
        lines.sort();
        lines.into_iter().map(|line| line.replace(&self.infra_id, "ID")).collect()
    }
}
