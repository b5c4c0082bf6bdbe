//! `scripts/demo --fake`. It belongs to no tier, since `upi` writes straight to the terminal.

use std::io::Write;

use crate::support::prelude::*;

#[test]
#[ignore = "run by scripts/demo --fake"]
fn on_the_fake() {
    let env = Env::new(Tier::Fake);
    let show = |arguments: &str| {
        writeln!(std::io::stderr(), "\n$ upi {arguments}").unwrap();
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
