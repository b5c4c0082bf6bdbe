//! `scripts/demo --fake`. It is a program of its own, so that a newcomer need not wait for the scenarios to compile.

#![allow(dead_code, unused_imports, unused_macros, reason = "most of the harness is for the scenarios")]

mod fake;
mod support;

use crate::support::prelude::*;

fn main() {
    let env = Env::new(Tier::Fake);
    let show = |arguments: &str| {
        eprintln!("\n$ upi {arguments}");
        let terminal = std::env::vars().filter(|(name, _)| ["TERM", "NO_COLOR", "LANG"].contains(&name.as_str()));
        assert!(env.command(arguments).envs(terminal).status().unwrap().success(), "`upi {arguments}` failed");
    };
    // Slow enough to watch.
    let second = Duration::from_secs(1);
    env.faults(json!({"latency_ms": 40}));
    env.hypervisor(json!({"boot_seconds": 1.5}));
    env.guests_with(GuestSettings {
        strays: true,
        boot_delay: second,
        etcd_handover: second,
        ..GuestSettings::default()
    });
    show("up");
    show("status");
    env.assert_blameless();
    env.leftovers();
    show("down --yes --delete-volumes");
    env.assert_nothing_left();
}
