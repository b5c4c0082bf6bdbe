//! What `install-config.yaml` already says, under the inventory's names.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Map, Value, json};

use super::draft::Draft;
use crate::config::files::yaml::Node;
use crate::config::install::install_config::{InstallConfig, RangeList};
use crate::config::inventory::{API_OFFSET, INGRESS_OFFSET, nth_address};

/// The flavor and the other settings of a machine pool.
pub struct Machines {
    pub count: Option<String>,
    pub flavor: Option<String>,
    pub settings: Map<String, Value>,
}

/// The masters, then the workers.
pub fn machines(config: &InstallConfig) -> [Machines; 2] {
    let compute = config.root().get("compute").and_then(|pools| pools.items().first());
    [config.root().get("controlPlane"), compute].map(|pool| {
        let setting = |key: &str| config.pool_setting(pool, key);
        let networks =
            setting("additionalNetworkIDs").map(|ids| texts(ids).iter().map(|id| json!({"id": id})).collect());
        let volume = setting("rootVolume").map(|volume| {
            let types = volume.find(&["types"]).or(volume.find(&["type"]));
            let (size, zones) = (volume.find(&["size"]).map(Node::to_json), names(volume.find(&["zones"])));
            let parts = [("size", size), ("types", names(types)), ("zones", zones)];
            parts.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
        });
        let settings = [
            ("zones", names(setting("zones"))),
            ("root_volume", volume),
            ("server_group_policy", setting("serverGroupPolicy").map(Node::to_json)),
            ("security_groups", setting("additionalSecurityGroupIDs").map(|ids| texts(ids).into())),
            ("networks", networks),
        ];
        let settings: Map<String, Value> =
            settings.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        Machines {
            count: pool.and_then(|pool| pool.find(&["replicas"])).and_then(text),
            flavor: config.flavor(pool).map(str::to_owned),
            settings,
        }
    })
}

/// `wants_octavia` is the user's word, since to the installer those balancers are the user's own.
pub fn network(config: &InstallConfig, wants_octavia: bool, draft: &mut Draft) {
    let (ranges, api_vips) = (config.ranges(RangeList::Machines), config.vips("apiVIP"));
    // Of several machine networks, the nodes' is the one with the VIP, or else the first.
    let [ipv4, ipv6] = [true, false].map(|ipv4| {
        let family = || ranges.iter().filter(move |range| range.addr().is_ipv4() == ipv4);
        family().find(|range| api_vips.iter().any(|vip| range.contains(vip))).or(family().next())
    });
    if !ranges.is_empty() {
        draft.set("os_subnet_range", ipv4);
        draft.set("os_subnet6_range", ipv6);
    }
    let existing = existing_subnets(config);
    // There is a subnet for each family, in the order of the ranges.
    let ipv6_first = ranges.first().is_some_and(|range| range.addr().is_ipv6());
    for (index, subnet) in existing.iter().enumerate() {
        let is_ipv6 = (index == 0) == ipv6_first;
        draft.set(if is_ipv6 { "os_machines_subnet6" } else { "os_machines_subnet" }, subnet);
    }
    if ipv6.is_some() && existing.is_empty() {
        draft.set("os_generation", "4.21");
    }
    let balancer = config.platform("loadBalancer").and_then(|it| it.get("type")?.text());
    let user_managed = (balancer == Some("UserManaged") || config.has_no_platform()) && !wants_octavia;
    draft.set("os_platform", config.has_no_platform().then_some("none"));
    draft.set("os_load_balancer", user_managed.then_some("UserManaged"));
    for (stem, offset) in [("apiVIP", API_OFFSET), ("ingressVIP", INGRESS_OFFSET)] {
        let default = match ipv4 {
            Some(IpNet::V4(range)) if !user_managed => Some(IpAddr::from(nth_address(*range, offset))),
            _ => None,
        };
        for vip in config.vips(stem) {
            // On a subnet that is yet to be made, Neutron picks the IPv6 VIPs.
            match vip.is_ipv6() {
                true if user_managed || !existing.is_empty() => draft.set(&format!("os_{stem}6"), vip),
                false if Some(vip) != default => draft.set(&format!("os_{stem}"), vip),
                _ => {}
            }
        }
    }
    draft.set("os_external_dns", config.platform("externalDNS").map(texts).filter(|resolvers| !resolvers.is_empty()));
    for (key, names) in
        [("os_api_fip", &["apiFloatingIP", "lbFloatingIP"][..]), ("os_ingress_fip", &["ingressFloatingIP"])]
    {
        let given = names.iter().find_map(|name| config.platform(name).and_then(text));
        let possible = !user_managed && (ipv4.is_some() || ipv6.is_none());
        draft.set(key, given.or(possible.then(|| "auto".to_owned())));
    }
    if config.network_type().and_then(Node::text) == Some("Kuryr") {
        kuryr(config, draft);
    }
    if let Some(proxy) = config.root().find(&["proxy"]) {
        let keys = [("http", "httpProxy"), ("https", "httpsProxy"), ("no_proxy", "noProxy")];
        let settings: Map<String, Value> = keys
            .iter()
            .filter_map(|&(ours, theirs)| Some((ours.to_owned(), text(proxy.get(theirs)?)?.into())))
            .collect();
        draft.set("os_ignition_proxy", Some(settings).filter(|it| it.contains_key("http") || it.contains_key("https")));
    }
}

fn existing_subnets(config: &InstallConfig) -> Vec<String> {
    let Some(port) = config.platform("controlPlanePort") else {
        return config.platform("machinesSubnet").and_then(text).into_iter().collect();
    };
    let name = |entry: &Node| entry.find(&["subnet", "id"]).or(entry.find(&["subnet", "name"])).and_then(text);
    port.get("fixedIPs").map(Node::items).unwrap_or_default().iter().filter_map(name).collect()
}

fn kuryr(config: &InstallConfig, draft: &mut Draft) {
    let first = |key| config.root().find(&["networking", key])?.items().first();
    let services = config.ranges(RangeList::Services).first().copied();
    let pods = |key| first("clusterNetwork")?.get(key).map(Node::to_json);
    draft.set("os_networking_type", "Kuryr");
    draft.set("svc_subnet_range", services);
    draft.set("os_svc_network_range", services.and_then(|range| range.supernet()));
    draft.set("cluster_network_cidrs", pods("cidr"));
    draft.set("host_prefix", pods("hostPrefix"));
}

/// `location` is a `clusterOSImage` that is a URL. Without one, the installer knows where its image is.
pub fn image_source(config: &InstallConfig, location: Option<&str>) -> Value {
    let url = location.and_then(|location| reqwest::Url::parse(location).ok());
    let origin = match &url {
        Some(url) => url
            .to_file_path()
            .ok()
            .filter(|_| url.scheme() == "file")
            .map_or(("url", json!(url.as_str())), |path| ("file", json!(path))),
        None => ("stream", json!("installer")),
    };
    let sha256 =
        url.as_ref().and_then(|url| url.query_pairs().find(|(key, _)| key == "sha256")).map(|(_, sum)| json!(sum));
    let architecture =
        config.root().find(&["controlPlane", "architecture"]).and_then(Node::text).filter(|&name| name != "amd64");
    let optional = [
        ("sha256", sha256),
        ("architecture", architecture.map(|name| json!(name.replace("arm64", "aarch64")))),
        ("properties", config.platform("clusterOSImageProperties").map(Node::to_json)),
    ];
    std::iter::once(origin).chain(optional.into_iter().filter_map(|(key, value)| Some((key, value?)))).collect()
}

pub fn text(node: &Node) -> Option<String> {
    node.text().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
}

/// The installer writes `[""]` for none.
fn names(node: Option<&Node>) -> Option<Value> {
    node.map(texts).filter(|names| !names.is_empty()).map(Value::from)
}

fn texts(node: &Node) -> Vec<String> {
    std::iter::once(node).chain(node.items()).filter_map(text).collect()
}
