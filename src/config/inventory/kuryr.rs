//! Kuryr's ranges. Every 4.14 inventory has these keys, and only Kuryr reads them.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::section::Section;
use super::{Generation, Kuryr, values};

/// With the values that the playbooks ship.
const RANGES: [(&str, Ipv4Net); 3] = [
    ("svc_subnet_range", Ipv4Net::new_assert(Ipv4Addr::new(172, 30, 0, 0), 16)),
    ("os_svc_network_range", Ipv4Net::new_assert(Ipv4Addr::new(172, 30, 0, 0), 15)),
    ("cluster_network_cidrs", Ipv4Net::new_assert(Ipv4Addr::new(10, 128, 0, 0), 14)),
];

pub fn read(top: &mut Section, generation: Generation) -> Option<Kuryr> {
    const KEY: &str = "os_networking_type";
    let kind = top.get(KEY, values::name).unwrap_or_default();
    if kind != "Kuryr" || generation != Generation::InfraId {
        if kind == "Kuryr" {
            top.warn(KEY, "ignored, as OpenShift dropped Kuryr in 4.15", "remove it, or set os_generation: '4.14'");
        } else if kind.eq_ignore_ascii_case("Kuryr") {
            top.warn(KEY, "has no effect: the playbooks know only the exact spelling", "write Kuryr");
        }
        RANGES.iter().for_each(|(key, _)| top.glance(key, values::range4));
        top.glance("host_prefix", values::number(1..=128_u8));
        return None;
    }
    let [services, service_network, pods] = RANGES.map(|(key, shipped)| top.or(key, values::range4, shipped));
    let host_prefix = top.or("host_prefix", values::number(1..=30), 23);
    // The balancers' own ports and the gateway need addresses outside the services' range.
    if !service_network.contains(&services) || service_network == services || services.prefix_len() > 29 {
        let cause = format!("{service_network} must hold svc_subnet_range, {services}, and be larger");
        top.refuse("os_svc_network_range", cause, format!("use {}", services.supernet().unwrap_or(services)));
    }
    if host_prefix < pods.prefix_len() {
        let fix = format!("use {} or more", pods.prefix_len());
        top.refuse("host_prefix", format!("a /{host_prefix} does not fit in cluster_network_cidrs, {pods}"), fix);
    }
    Some(Kuryr { services, service_network, pods, host_prefix })
}
