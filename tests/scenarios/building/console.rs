//! A bootstrap server that cannot fetch its config, with real Ignition's own words on its console.

use crate::support::prelude::*;

scenarios! { lab: [a_bootstrap_that_cannot_fetch_its_config_is_named_as_the_cause] }

fn a_bootstrap_that_cannot_fetch_its_config_is_named_as_the_cause(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    // upi itself can work like this, but the guest gets no CA.
    env.set_cloud(json!({"cacert": null, "verify": false}));
    env.guests();
    let run = env.upi("up --skip-shim-proof").exits(1);
    run.says("the bootstrap server cannot fetch its Ignition config").says("unknown authority");
    assert_eq!(env.guest_events("boot-failed"), 1);
}
