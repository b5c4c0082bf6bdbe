//! The harness: runs the real `upi` binary against the fake cloud or the lab, through one [`Env`].
//!
//! Write a scenario once, in a file of `tests/scenarios/`, and name the tiers that it runs on:
//!
//! ```ignore
//! use crate::support::prelude::*;
//!
//! // Each list is optional, in this order. `both` is `fake` and `lab`; `slow` is the fake, under `scripts/test`.
//! scenarios! { both: [a_lost_reply_makes_no_duplicate], fake: [], lab: [], slow: [] }
//!
//! fn a_lost_reply_makes_no_duplicate(tier: Tier) {
//!     let env = Env::new(tier); // Or `Env::of(tier, "4.21", 0)`, or `Env::with(tier, Setup { .. })`.
//!     env.set(json!({"os_flavor_worker": "m1.xlarge"}));
//!     env.faults(json!({"rules": [{"method": "POST", "path": "/ports", "times": 1, "action": "drop-reply"}]}));
//!     env.upi("up --until compute-nodes").ok();
//!     assert_eq!(env.api().list(Network, "/v2.0/ports?name=x").len(), 0);
//!     assert_eq!(env.upi("up --until compute-nodes").ok().writes(), 0);
//! }
//! ```
//!
//! | For | See |
//! |---|---|
//! | The folder, the inventory, `clouds.yaml`, quotas, the hypervisor, the fake's own state | `env.rs` |
//! | Running `upi` and judging a run; the empty plan that follows each `up` | `run.rs`, `convergence.rs` |
//! | Faults, kills at write N, the request log | `front.rs`, `faults.rs` |
//! | Raw OpenStack calls; snapshots and golden files; leftovers | `api.rs`, `snapshot.rs`, `leftovers.rs` |
//! | Octavia's parts; the files of `platform: none` | `balancers.rs` |
//! | Guests, raw Kubernetes calls, API outages | `kubernetes.rs` |
//! | Hosts without a route, and a real `sshd` | `hosts.rs` |
//! | A real etcd on the masters, with its operator and a witness | `etcd/` |
//! | The old cloud, policy refusals, token lifetime | `fake::Options` |
//!
//! On both tiers each `Env` has a project and a proxy of its own, so its faults and its log touch no other test.
//! What the lab has only one of (Kubernetes, the hypervisor's settings) is locked by `Env` when first used.
//! Run the lab tier with `cargo test -- --ignored lab::`.

pub mod api;
mod assets;
mod backend;
pub mod balancers;
mod brought;
mod convergence;
pub mod end_state;
pub mod env;
pub mod etcd;
mod faults;
pub mod front;
pub mod hosts;
mod installer;
pub mod kubernetes;
pub mod lab;
mod leftovers;
pub mod listener;
pub mod nova;
pub mod pki;
pub mod random;
pub mod run;
mod shown;
pub mod snapshot;
pub mod stored;
pub mod terminal;
pub mod workload;
pub mod writes;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

pub mod prelude {
    pub use std::time::Duration;

    pub use serde_json::{Value, json};

    pub use super::env::{Env, Setup, Tier};
    pub use super::eventually;
    pub use crate::fake::Options;
    pub use crate::fake::http::Json;
    pub use crate::fake::http::Service::*;
    pub use crate::fake::kube::guests::Settings as GuestSettings;
    pub(crate) use crate::scenarios;
}

/// Every server of every test runs here; the tests themselves are plain functions.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Only ends a test that hangs. It says nothing about speed.
/// `UPI_TEST_PATIENCE` gives more seconds to a busy machine.
pub static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(std::env::var("UPI_TEST_PATIENCE").map_or(300, |seconds| seconds.parse().unwrap()))
});

/// Waits until `done` holds.
#[track_caller]
pub fn eventually(what: &str, done: impl FnMut() -> bool) {
    assert!(patiently(done), "gave up waiting for {what}");
}

/// Whether `done` came to hold in time.
fn patiently(mut done: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !done() {
        if began.elapsed() >= *PATIENCE {
            return false;
        }
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(500)));
    }
    true
}

/// Makes tests of functions that take a [`env::Tier`], in modules named after the tiers.
#[macro_export]
macro_rules! scenarios {
    (
        $(both: [$($both:ident),* $(,)?] $(,)?)?
        $(fake: [$($fake:ident),* $(,)?] $(,)?)?
        $(lab: [$($lab:ident),* $(,)?] $(,)?)?
        $(slow: [$($slow:ident),* $(,)?] $(,)?)?
    ) => {
        mod fake {
            $($($crate::scenarios!(@test $both Fake);)*)?
            $($($crate::scenarios!(@test $fake Fake);)*)?
        }
        mod lab {
            $($($crate::scenarios!(@test $both Lab "needs the lab");)*)?
            $($($crate::scenarios!(@test $lab Lab "needs the lab");)*)?
        }
        mod slow {
            $($($crate::scenarios!(@test $slow Fake "slow");)*)?
        }
    };
    (@test $name:ident $tier:ident $($why:literal)?) => {
        #[test]
        $(#[ignore = $why])?
        fn $name() {
            super::$name($crate::support::env::Tier::$tier);
        }
    };
}
