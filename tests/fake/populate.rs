//! What the cloud's administrator has set up, as in the lab's `populate.py`.

use serde_json::json;

use super::http::Json;
use super::neutron::Kind;
use super::{Cloud, new_id};

/// Name, vCPUs, MiB of memory, GiB of disk.
const FLAVORS: [(&str, u32, u32, u32); 4] =
    [("m1.tiny", 1, 512, 1), ("m1.large", 4, 8192, 100), ("m1.xlarge", 8, 16384, 100), ("m1.diskless", 8, 16384, 0)];

impl Cloud {
    pub(super) fn populate(&mut self) {
        self.add_project("admin");
        let admin = self.caller("admin");
        for (name, vcpus, ram, disk) in FLAVORS {
            self.add_flavor(&json!({"id": new_id(), "name": name, "vcpus": vcpus, "ram": ram, "disk": disk}));
        }
        for (network, cidr, dhcp) in [
            (json!({"name": "external", "router:external": true, "mtu": 1500}), "198.18.0.0/20", false),
            (json!({"name": "radio", "shared": true, "mtu": 1500}), "198.19.0.0/22", true),
        ] {
            let id = self.create(&admin, Kind::Network, &network).unwrap();
            let subnet =
                json!({"name": network["name"], "network_id": id, "cidr": cidr, "ip_version": 4, "enable_dhcp": dhcp});
            self.create(&admin, Kind::Subnet, &subnet).unwrap();
        }
        for name in ["rhcos", "rhcos-next", "rhcos-broken"] {
            let fields =
                json!({"name": name, "disk_format": "raw", "container_format": "bare", "visibility": "public"});
            let image = self.add_image(&admin, &fields);
            self.store_image(image["id"].text(), vec![0; 1024].into());
        }
    }
}
