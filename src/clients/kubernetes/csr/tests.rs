use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType};
use serde_json::{Value, json};

use super::claim::{BOOTSTRAPPER, BOOTSTRAPPER_GROUPS, CLIENT_SIGNER, SERVING_SIGNER};
use super::*;
use crate::clients::kubernetes::nodes::Node;

const NAME: &str = "demo-x7k2p-worker-0";
const BORN: i64 = 1_800_000_000;

/// A request and the world around it, good until a test changes something.
#[derive(Clone)]
struct Scene {
    common_name: String,
    organization: &'static str,
    names: Vec<SanType>,
    spec: Value,
    filed: i64,
    others: Vec<Csr>,
    nodes: Vec<Node>,
    members: Vec<Member>,
    skew: i64,
    window: Window,
    node_domains: Option<Vec<String>>,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn host(name: &str) -> SanType {
    SanType::DnsName(name.try_into().unwrap())
}

fn address(text: &str) -> SanType {
    SanType::IpAddress(text.parse().unwrap())
}

fn node(server_id: &str) -> Node {
    let node = json!({"metadata": {"name": NAME}, "spec": {"providerID": format!("openstack:///{server_id}")}});
    serde_json::from_value(node).unwrap()
}

fn client() -> Scene {
    let addresses = ["10.0.0.10", "fd00::a"].map(|text| text.parse().unwrap()).to_vec();
    Scene {
        common_name: format!("system:node:{NAME}"),
        organization: "system:nodes",
        names: Vec::new(),
        spec: json!({
            "signerName": CLIENT_SIGNER, "username": BOOTSTRAPPER, "groups": BOOTSTRAPPER_GROUPS,
            "usages": ["digital signature", "client auth"],
        }),
        filed: BORN + 60,
        others: Vec::new(),
        nodes: Vec::new(),
        members: vec![Member {
            name: NAME.into(),
            id: "id-1".into(),
            active: true,
            created: at(BORN),
            started: None,
            addresses,
        }],
        skew: 0,
        window: Window::Unattended,
        node_domains: None,
    }
}

fn serving() -> Scene {
    let spec = json!({
        "signerName": SERVING_SIGNER, "username": format!("system:node:{NAME}"),
        "groups": ["system:nodes", "system:authenticated"], "usages": ["digital signature", "server auth"],
    });
    Scene { spec, names: vec![host(NAME), address("10.0.0.10")], nodes: vec![node("id-1")], ..client() }
}

impl Scene {
    fn pem(&self) -> String {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, self.organization);
        params.distinguished_name.push(DnType::CommonName, &self.common_name);
        params.subject_alt_names = self.names.clone();
        params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap()
    }

    fn csr(&self, status: Value) -> Csr {
        let mut spec = self.spec.clone();
        spec.as_object_mut().unwrap().entry("request").or_insert(json!(BASE64_STANDARD.encode(self.pem())));
        let csr = json!({"metadata": {"creationTimestamp": at(self.filed)}, "spec": spec, "status": status});
        serde_json::from_value(csr).unwrap()
    }

    fn verdict(&self) -> Result<(), String> {
        let csr = self.csr(json!({}));
        let claim = Claim::of(&csr)?;
        let others: Vec<_> = self.others.iter().map(|csr| (csr, Claim::of(csr).unwrap())).collect();
        let ledger = Ledger::new(
            [NAME],
            self.node_domains.clone(),
            &self.nodes,
            others.iter().map(|(csr, claim)| (*csr, claim)),
        );
        let skew = SignedDuration::from_secs(self.skew);
        let domains = ["Cloud.Example.".to_owned()];
        ledger.judge(&csr, &claim, &Evidence { members: &self.members, domains: &domains, skew, window: self.window })
    }
}

fn approved(scene: Scene, filed: i64, issued: bool) -> Csr {
    let status = json!({"conditions": [{"type": "Approved", "status": "True"}], "certificate": issued.then_some("x")});
    Scene { filed, ..scene }.csr(status)
}

type Change = fn(&mut Scene);

#[test]
fn a_node_returns_only_while_it_is_not_ready_is_that_server_and_asks_after_our_start() {
    let mut returning = Scene { nodes: vec![node("id-1")], window: Window::Restart, filed: BORN + 9060, ..client() };
    returning.members[0].started = Some(at(BORN + 9000));
    assert_eq!(returning.verdict(), Ok(()));
    let ready = |scene: &mut Scene| {
        scene.nodes[0].status.conditions =
            serde_json::from_value(json!([{"type": "Ready", "status": "True"}])).unwrap();
    };
    let changes: [(Change, &str); 8] = [
        (|scene| scene.window = Window::Open, "already exists"),
        (|scene| scene.window = Window::Unattended, "already exists"),
        (ready, "already exists"),
        (|scene| scene.nodes = vec![node("id-2")], "not known to be"),
        (|scene| scene.nodes[0].spec.provider_id.clear(), "not known to be"),
        (|scene| scene.members[0].started = None, "not filed since"),
        (|scene| scene.filed = BORN + 8999, "not filed since"),
        (|scene| scene.skew = 61, "not filed since"),
    ];
    for (change, why) in changes {
        let mut scene = returning.clone();
        change(&mut scene);
        assert!(scene.verdict().is_err_and(|said| said.contains(why)), "{why}");
    }
}

/// An empty reason means that the request is approved.
fn check(good: fn() -> Scene, table: &[(Change, &str)]) {
    for (row, (change, reason)) in table.iter().enumerate() {
        let mut scene = good();
        change(&mut scene);
        match scene.verdict() {
            Ok(()) => assert_eq!(*reason, "", "row {row} was approved"),
            Err(why) => assert!(!reason.is_empty() && why.contains(reason), "row {row}: {why}"),
        }
    }
}

#[test]
fn rules_for_every_request() {
    let table: &[(Change, &str)] = &[
        (|_| {}, ""),
        (|s| s.spec["usages"].as_array_mut().unwrap().push(json!("key encipherment")), ""),
        (|s| s.spec["usages"].as_array_mut().unwrap().push(json!("code signing")), "usages"),
        (|s| s.spec["usages"] = json!(["digital signature"]), "usages"),
        (|s| s.spec["signerName"] = json!("kubernetes.io/kube-apiserver-client"), "signer"),
        (|s| s.spec["username"] = json!("system:admin"), "comes from"),
        (|s| s.spec["groups"] = json!(["system:authenticated"]), "comes from"),
        (|s| s.spec["expirationSeconds"] = json!(367 * 86_400), ""),
        (|s| s.spec["expirationSeconds"] = json!(367 * 86_400 + 1), "367 days"),
        (|s| s.spec["request"] = json!("bm8="), "no readable"),
        (|s| s.spec["request"] = json!(BASE64_STANDARD.encode(s.pem() + &s.pem())), "no readable"),
        (|s| s.organization = "system:masters", "organizations"),
        (|s| s.common_name = "system:node:".into(), "common name"),
        (|s| s.common_name = NAME.into(), "common name"),
        (|s| s.names.push(SanType::Rfc822Name("a@example.net".try_into().unwrap())), "neither a host nor"),
        (|s| s.names.push(SanType::URI("spiffe://x".try_into().unwrap())), "neither a host nor"),
        (|s| s.members.clear(), "no server"),
        (|s| s.members[0].name.push('1'), "no server"),
        (|s| s.members.push(s.members[0].clone()), "more than one"),
        (|s| s.members[0].active = false, "not ACTIVE"),
        (|s| s.filed = BORN - 10, ""),
        (|s| s.filed = BORN - 11, "older than the server"),
        (|s| (s.filed, s.skew) = (BORN - 600, -660), ""),
        (|s| (s.filed, s.skew) = (BORN + 600, 660), "older than the server"),
    ];
    check(client, table);
    check(serving, table);
}

#[test]
fn rules_for_a_client_request() {
    check(
        client,
        &[
            (|s| s.common_name.push('x'), "not one of the machines"),
            (|s| s.names.push(host(NAME)), "may not name"),
            (|s| s.spec["groups"].as_array_mut().unwrap().push(json!("system:masters")), "comes from"),
            (|s| s.spec["username"] = json!(s.common_name), "renewal"),
            (|s| s.nodes.push(node("id-1")), "already exists"),
            (|s| s.filed = BORN + 7201, "two hours"),
            (|s| (s.filed, s.window) = (BORN + 86_400, Window::Open), ""),
            (|s| s.others.push(approved(client(), BORN + 30, true)), ""),
            (|s| s.others.push(approved(client(), BORN + 90, true)), "newer request"),
            (|s| s.others.push(Scene { filed: BORN + 90, ..client() }.csr(json!({}))), "newer request"),
        ],
    );
}

#[test]
fn rules_for_a_serving_request() {
    check(
        serving,
        &[
            (|s| s.filed = BORN + 30 * 86_400, ""),
            (|s| s.names.clear(), "names no host"),
            (|s| s.nodes.clear(), "no Node"),
            (|s| s.nodes = vec![node("other-id-1")], "another server"),
            (|s| s.nodes[0].spec.provider_id.clear(), ""),
            (|s| s.spec["username"] = json!("system:node:demo-x7k2p-worker-1"), "comes from"),
            (|s| s.names.extend([address("fd00:0:0::A"), address("::ffff:10.0.0.10")]), ""),
            (|s| s.names.push(address("10.0.0.5")), "10.0.0.5 is not an address"),
            (|s| s.names.push(host(&format!("{}.novalocal.", NAME.to_uppercase()))), ""),
            (|s| s.names.push(host(&format!("{NAME}.cloud.example"))), ""),
            (|s| s.names.push(host(&format!("{NAME}.example.net"))), "not a name"),
            (|s| s.names.push(host(&format!("{NAME}1"))), "not a name"),
            (|s| s.names.push(host("*.novalocal")), "not a name"),
        ],
    );
}

#[test]
fn only_a_certificate_issued_since_the_node_was_let_in_counts() {
    let served = |csrs: &[Csr]| {
        let claims: Vec<Claim> = csrs.iter().map(|csr| Claim::of(csr).unwrap()).collect();
        Ledger::new([NAME], None, &[], csrs.iter().zip(&claims)).served(NAME)
    };
    let admitted = || approved(client(), 100, true);
    assert_eq!(served(&[]), None);
    assert_eq!(served(&[admitted()]), Some(false));
    assert_eq!(served(&[admitted(), approved(serving(), 99, true)]), Some(false));
    assert_eq!(served(&[admitted(), approved(serving(), 101, false)]), Some(false));
    assert_eq!(served(&[admitted(), approved(serving(), 101, true)]), Some(true));
    assert_eq!(served(&[approved(serving(), 101, true)]), Some(true));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn no_foreign_address_is_signed(foreign: IpAddr, place in 0..3usize) {
        let mut scene = serving();
        prop_assume!(!scene.members[0].addresses.contains(&foreign.to_canonical()));
        scene.names.insert(place, SanType::IpAddress(foreign));
        prop_assert!(scene.verdict().is_err());
    }

    #[test]
    fn no_longer_name_is_signed(before in "[a-z.-]{0,3}", after in "[a-z0-9.-]{0,8}") {
        prop_assume!(!before.is_empty() || !["", "."].contains(&after.as_str()));
        let mut scene = serving();
        scene.names.push(host(&format!("{before}{NAME}{after}")));
        prop_assert!(scene.verdict().is_err());
    }

    #[test]
    fn a_damaged_request_never_claims_anything_else(place: prop::sample::Index, byte: u8) {
        let mut scene = serving();
        let intended = Claim::of(&scene.csr(json!({}))).unwrap();
        let mut pem = scene.pem().into_bytes();
        *place.get_mut(&mut pem) = byte;
        scene.spec["request"] = json!(BASE64_STANDARD.encode(pem));
        let claim = Claim::of(&scene.csr(json!({}))).ok();
        prop_assert!(claim.is_none_or(|claim| claim == intended));
    }
}

#[test]
fn a_node_name_carries_a_domain_only_without_a_platform_and_only_the_clusters() {
    let ours = Some(vec!["demo.example.com".to_owned()]);
    let called = |name: &str, node_domains: &Option<Vec<String>>| Scene {
        common_name: format!("system:node:{name}"),
        node_domains: node_domains.clone(),
        ..client()
    };
    let long = format!("{NAME}.demo.example.com");
    assert_eq!(called(&long, &ours).verdict(), Ok(()));
    assert_eq!(called(&format!("{NAME}.novalocal"), &ours).verdict(), Ok(()));
    assert!(called(&long, &None).verdict().unwrap_err().contains("not one of the machines"));
    assert!(called(&format!("{NAME}.example.org"), &ours).verdict().unwrap_err().contains("not the cluster's"));
    assert!(called(&format!("{NAME}1.demo.example.com"), &ours).verdict().is_err());
    // One machine has one Node, under whichever of its names.
    let second = Scene { nodes: vec![node("id-1")], ..called(&long, &ours) };
    assert!(second.verdict().unwrap_err().contains("already exists"));

    let mut asks = Scene { names: vec![host(&long), address("10.0.0.10")], ..called(&long, &ours) };
    asks.spec = serving().spec;
    asks.spec["username"] = json!(format!("system:node:{long}"));
    asks.nodes = vec![node("id-1")];
    assert!(asks.verdict().unwrap_err().contains("there is no Node"));
    asks.nodes[0].metadata.name = long;
    assert_eq!(asks.verdict(), Ok(()));
    asks.names.push(host("api.demo.example.com"));
    assert!(asks.verdict().unwrap_err().contains("is not a name of the server"));
}
