//! Small clusters, and the state that a disturbed run must end in.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::env::{Env, Setup, Tier};
use crate::fake::Options;
use crate::fake::http::Service::{Identity, Network};
use crate::fake::http::{Json, merged};

/// Makes everything that there is in the cloud, and never contacts Kubernetes.
pub const BUILD: &str = "up --until compute-nodes";
/// Cases spend most of their time waiting for a poll or a retry.
const CASES_AT_ONCE: usize = 8;

impl Setup {
    /// One worker, over plain HTTP.
    pub fn small() -> Self {
        Self { workers: 1, tls: false, ..Self::default() }
    }

    pub fn small_on(cloud: Options) -> Self {
        Self { cloud, ..Self::small() }
    }
}

impl Env {
    pub fn small(tier: Tier) -> Self {
        Self::with(tier, Setup::small())
    }

    /// A small cluster after `BUILD`.
    pub fn built(tier: Tier) -> Self {
        let env = Self::small(tier);
        env.upi(BUILD).ok();
        env
    }

    /// The user's `application_credentials` or `access_rules`.
    pub fn in_keystone(&self, kind: &str) -> Vec<Value> {
        self.api().list(Identity, &format!("/v3/users/{}/{kind}", self.api().user_id))
    }

    /// The snapshot and what is in Keystone, without the IDs that differ from one run to the next.
    pub fn end_state(&self) -> Vec<String> {
        let balancer = regex::Regex::new("octavia-lb-[0-9a-f-]{36}").unwrap();
        let mut lines =
            Vec::from_iter(self.snapshot().iter().map(|line| balancer.replace(line, "octavia-lb").into_owned()));
        lines.sort();
        for line in lines.iter_mut().filter(|line| line.starts_with("metadata ")) {
            if let Some(at) = line.find("upi-ignition=").or(line.find("upi-credential=")) {
                line.truncate(at + line[at..].find('=').unwrap());
            }
        }
        if lines.iter().any(|line| line.starts_with("load-balancer ")) {
            lines.extend(self.balancers_parts());
        }
        for kind in ["application_credentials", "access_rules"] {
            lines.extend(self.in_keystone(kind).iter().map(|_| format!("one of {kind}")));
        }
        lines
    }

    /// The Neutron resource `<infra ID>-<suffix>`.
    #[track_caller]
    pub fn own(&self, collection: &str, suffix: &str) -> Value {
        self.api().named(Network, &format!("/v2.0/{collection}"), &self.name(suffix))
    }

    /// Makes a Neutron resource, such as a `port` or a `security_group`, as the project's user.
    #[track_caller]
    pub fn add(&self, kind: &str, fields: Value) -> Value {
        self.api().create(Network, &format!("/v2.0/{}s", kind.replace('_', "-")), json!({ kind: fields }))
    }

    /// Someone else's port on the cluster's network.
    pub fn add_port(&self, name: &str, fields: Value) -> Value {
        self.add("port", merged(json!({"name": name, "network_id": self.own("networks", "network")["id"]}), &fields))
    }

    pub fn external_network(&self) -> String {
        self.api().named(Network, "/v2.0/networks", "external")["id"].text().into()
    }
}

/// Tries every case, several at a time, and then names all that failed.
pub fn each_case<T: std::fmt::Debug + Sync>(cases: &[T], check: impl Fn(&T) + Sync) {
    assert!(!cases.is_empty());
    let (waiting, failed) = (Mutex::new(cases.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..CASES_AT_ONCE {
            scope.spawn(|| {
                while let Some(case) = next() {
                    if catch_unwind(AssertUnwindSafe(|| check(case))).is_err() {
                        eprintln!("That was {case:?}");
                        failed.lock().unwrap().push(format!("{case:?}"));
                    }
                }
            });
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "{} of {} cases failed:\n{}", failed.len(), cases.len(), failed.join("\n"));
}
