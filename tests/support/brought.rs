//! The user's own network, for the nodes to be put on.

use serde_json::{Value, json};

use super::env::Env;
use crate::fake::http::merged;

impl Env {
    /// Makes the network and subnet `theirs`, 10.0.0.0/16, with these further fields, and names it in the inventory.
    /// It has no router, so the floating IPs are taken out.
    pub fn bring_subnet(&self, network: Value, subnet: Value) -> Value {
        let network = self.add("network", merged(json!({"name": "theirs"}), &network));
        let usual = json!({
            "name": "theirs", "network_id": network["id"], "cidr": "10.0.0.0/16", "ip_version": 4,
            "allocation_pools": [{"start": "10.0.0.10", "end": "10.0.255.254"}],
        });
        self.set(json!({
            "os_machines_subnet": "theirs", "os_external_dns": null, "os_external_network": null,
            "os_api_fip": null, "os_ingress_fip": null, "os_bootstrap_fip": null,
        }));
        self.add("subnet", merged(usual, &subnet))
    }
}
