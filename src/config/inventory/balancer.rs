//! Who serves the API's and the ingress address.

use super::section::Section;
use super::{Balancer, Platform, Provider, values};

const KEY: &str = "os_load_balancer";
const BUILT_IN: &str = "OpenShiftManagedDefault";
const USER_MANAGED: &str = "UserManaged";
const OCTAVIA: &str = "Octavia";

pub fn read(top: &mut Section, platform: Platform, has_ipv6: bool) -> Balancer {
    let default = if platform == Platform::None { USER_MANAGED } else { BUILT_IN };
    let chosen = top.or(KEY, values::choice(&[BUILT_IN, USER_MANAGED, OCTAVIA]), default.to_owned());
    let provider = top.map("os_octavia", |map| map.get("provider", values::choice(&["amphora", "ovn"]))).flatten();
    if chosen != OCTAVIA && top.has("os_octavia") {
        top.warn("os_octavia", format!("ignored, as {KEY} is {chosen}"), format!("remove it, or set {KEY}: {OCTAVIA}"));
    }
    if chosen == BUILT_IN && platform == Platform::None {
        top.refuse(KEY, "with the platform none the nodes serve no VIP", format!("choose {USER_MANAGED} or {OCTAVIA}"));
    }
    if chosen == OCTAVIA && has_ipv6 {
        top.refuse(KEY, "upi's balancers in Octavia serve only IPv4", format!("choose {USER_MANAGED}, or remove IPv6"));
    }
    match chosen.as_str() {
        OCTAVIA => {
            Balancer::Octavia(provider.map(|name| if name == "ovn" { Provider::Ovn } else { Provider::Amphora }))
        }
        USER_MANAGED => Balancer::UserManaged,
        _ => Balancer::BuiltIn,
    }
}
