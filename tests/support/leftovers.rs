//! What a running cluster makes in its cloud by itself, as the lab's `leftovers.py` does.

use serde_json::{Value, json};

use super::env::Env;
use crate::fake::http::Json;
use crate::fake::http::Service::{LoadBalancer, Network, ObjectStore, Volume};

impl Env {
    /// Adds an egress IP's port, a MachineSet's server and, where the cloud has the service, a Service load balancer
    /// with a floating IP, a volume and a registry container. That server has no user data, so this stops the guests.
    pub fn leftovers(&self) {
        self.stop_guests();
        let (api, id, services) = (self.api(), &self.infra_id, self.services());
        let master = api.port(&self.name("master-port-0"));
        if services.contains(&LoadBalancer) {
            self.leave_balancer(&master["fixed_ips"][0]["subnet_id"]);
        }
        if services.contains(&Volume) {
            let volume = json!({"name": "pvc-shop", "size": 1, "metadata": {"cinder.csi.openstack.org/cluster": id}});
            api.create(Volume, "/volumes", json!({"volume": volume}));
        }
        if services.contains(&ObjectStore) {
            self.leave_registry();
        }

        let egress = json!({
            "name": "egressip-10.0.9.9", "network_id": master["network_id"], "device_owner": "OpenShiftEgressIP",
            "device_id": format!("OpenShiftEgressIP_{}", master["device_id"].text()),
        });
        api.create(Network, "/v2.0/ports", json!({"port": egress}));
        let port = json!({"name": self.name("worker-0-x7k2p-0"), "network_id": master["network_id"]});
        let port = api.create(Network, "/v2.0/ports", json!({"port": port}));
        let tags = json!({"tags": [format!("openshiftClusterID={id}")]});
        api.put(Network, &format!("/v2.0/ports/{}/tags", port["id"].text()), tags);
        api.boot(&self.name("worker-0-x7k2p"), &port, json!({"openshiftClusterID": id}));
    }

    fn leave_balancer(&self, subnet: &Value) {
        let (api, id) = (self.api(), &self.infra_id);
        let service = format!("Kubernetes external service shop/web from cluster {id}");
        let balancer =
            json!({"name": format!("kube_service_{id}_shop_web"), "description": service, "vip_subnet_id": subnet});
        let balancer = api.create(LoadBalancer, "/v2/lbaas/loadbalancers", json!({"loadbalancer": balancer}));
        let address = json!({
            "floating_network_id": api.named(Network, "/v2.0/networks", "external")["id"],
            "port_id": balancer["vip_port_id"], "description": format!("Floating IP for {service}"),
        });
        api.create(Network, "/v2.0/floatingips", json!({"floatingip": address}));
    }

    fn leave_registry(&self) {
        let (api, id) = (self.api(), &self.infra_id);
        let container = format!("/{id}-image-registry-qwertyuiop");
        assert!(api.send(ObjectStore, "PUT", &container, &[("x-container-meta-openshiftclusterid", id)], "").is_ok());
        for index in 0..5 {
            let object = format!("{container}/blobs/sha256/{index}%20%C3%A9");
            assert!(api.send(ObjectStore, "PUT", &object, &[], "layer").is_ok());
        }
    }
}
