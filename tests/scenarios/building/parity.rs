//! `upi` builds what the playbooks build. `tests/golden/` holds what they left on the lab.

use crate::support::lab::Release;
use crate::support::prelude::*;
use crate::support::snapshot::{assert_same, golden};

scenarios! {
    both: [release_4_14, release_4_14_with_kuryr, release_4_15, release_4_21, release_4_21_compact, release_4_21_dual_stack],
}

const IPV6_RANGE: &str = "fd2e:6f44:5dd8:c956::/64";

fn release_4_14(tier: Tier) {
    builds_and_removes(&Env::of(tier, "4.14", 3), "4.14");
}

fn release_4_14_with_kuryr(tier: Tier) {
    builds_and_removes(&Env::of(tier, "4.14-kuryr", 3), "4.14-kuryr");
}

fn release_4_15(tier: Tier) {
    builds_and_removes(&with_network_first(tier, "4.15"), "4.15");
}

fn release_4_21(tier: Tier) {
    builds_and_removes(&with_network_first(tier, "4.21"), "4.21");
}

fn release_4_21_compact(tier: Tier) {
    builds_and_removes(&Env::of(tier, "4.21-compact", 0), "4.21-compact");
}

fn release_4_21_dual_stack(tier: Tier) {
    builds_and_removes(&Env::of(tier, "4.21-dual-stack", 3), "4.21-dual-stack");
}

/// From 4.15 the guide makes the network before the installer has chosen an infra ID.
fn with_network_first(tier: Tier, kind: &'static str) -> Env {
    let env = Env::of(tier, kind, 3);
    let metadata = env.read("metadata.json");
    std::fs::remove_file(env.dir.join("metadata.json")).unwrap();
    env.upi("up").exits(2).says("metadata.json").writes_nothing();
    env.upi("up network").ok();
    let snapshot = env.snapshot();
    let count = |start| snapshot.iter().filter(|line| line.starts_with(start)).count();
    assert_eq!(["network ", "router-interface ", "port ", "security-group "].map(count), [1, 1, 2, 0], "{snapshot:#?}");
    env.upi("down network --yes").ok();
    env.assert_nothing_left();
    env.upi("up network").ok();
    env.write("metadata.json", metadata);
    env
}

fn builds_and_removes(env: &Env, kind: &str) {
    let inventory = env.read("inventory.yaml");
    env.upi("up --until compute-nodes").ok();
    let (mut actual, mut expected) = (env.snapshot(), golden(kind));
    for line in &mut expected {
        allow_differences(line, kind);
        // Neutron chooses the IPv6 gateway, and Train's choice is one address higher.
        if env.tier == Tier::Lab && Release::of_the_lab() == Release::Train {
            *line = line.replace("c956:: pools=['fd2e:6f44:5dd8:c956::1-", "c956::1 pools=['fd2e:6f44:5dd8:c956::2-");
        }
    }
    let further = |line: &str| {
        let within_subnet = line.starts_with("rule ") && line.contains(" ingress IPv6 ") && line.ends_with(IPV6_RANGE);
        line.starts_with("tag ") || line.starts_with("metadata ") || kind.ends_with("dual-stack") && within_subnet
    };
    actual.retain(|line| expected.contains(line) || !further(line));
    // Where the network came first, Neutron has put its VIP ports in `default`, as it does for the playbooks.
    actual.iter_mut().for_each(|line| *line = without_default_group(line));
    assert_same(&actual, &expected);

    env.upi("up --until compute-nodes").ok().writes_nothing();
    env.upi("down --yes").ok();
    env.assert_nothing_left();
    assert_eq!(env.read("inventory.yaml"), inventory);
}

fn without_default_group(line: &str) -> String {
    if line.contains("-api-port on=") || line.contains("-ingress-port on=") {
        line.replace("'default', ", "")
    } else {
        line.into()
    }
}

/// The playbooks leave `default` on the VIP ports, and in dual stack ignore the inventory's IPv4 VIPs.
fn allow_differences(line: &mut String, kind: &str) {
    *line = without_default_group(line);
    if kind.ends_with("dual-stack") && line.starts_with("port ") {
        let (field, addresses) = match line.split(' ').nth(1).unwrap() {
            name if name.ends_with("api-port") => ("ips", vec!["10.0.0.5"]),
            name if name.ends_with("ingress-port") => ("ips", vec!["10.0.0.7"]),
            name if name.contains("bootstrap") => ("pairs", vec!["10.0.0.5"]),
            name if name.contains("master") => ("pairs", vec!["10.0.0.5", "10.0.0.7"]),
            _ => ("pairs", vec!["10.0.0.7"]),
        };
        let given: String = addresses.iter().map(|address| format!("'{address}', ")).collect();
        *line = line.replace(&format!("{field}=[{}", "'pool', ".repeat(addresses.len())), &format!("{field}=[{given}"));
    }
}
