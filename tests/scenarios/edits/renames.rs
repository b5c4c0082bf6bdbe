//! Anyone in the project can rename anything. That is drift: `plan` shows it, `up` names it back, and nothing breaks.

use std::collections::BTreeSet;

use regex::Regex;

use super::kinds::KINDS;
use crate::fake::http::Service;
use crate::fake::kube::NODES;
use crate::support::end_state::BUILD;
use crate::support::prelude::*;
use crate::support::snapshot::assert_same;

scenarios! {
    both: [everything_renamed_at_once_is_named_back_and_removed, octavias_objects_are_named_back_and_removed],
    fake: [
        each_object_can_be_renamed, a_cluster_without_the_newer_marks_is_known_by_its_attachments,
        a_renamed_node_stays_in_service_and_is_drained_before_it_goes, what_cannot_be_told_apart_is_refused,
        a_renamed_network_of_the_users_is_still_used, a_listing_that_is_empty_once_makes_nothing_twice,
    ],
}

const IMAGE_PATCH: &str = "application/openstack-images-v2.1-json-patch";
const PLAN: &str = "plan --check --until compute-nodes --output json";

/// Where the things of a kind are listed, if they have a name that can change and that `upi` gave.
fn place(kind: &str) -> Option<(Service, &'static str)> {
    Some(match kind {
        "security-group" => (Network, "/v2.0/security-groups"),
        "network" => (Network, "/v2.0/networks"),
        "subnet" => (Network, "/v2.0/subnets"),
        "subnet-pool" => (Network, "/v2.0/subnetpools"),
        "router" => (Network, "/v2.0/routers"),
        "port" => (Network, "/v2.0/ports"),
        "trunk" => (Network, "/v2.0/trunks"),
        "server" => (Compute, "/servers"),
        "volume" => (Volume, "/volumes"),
        "image" | "ignition-config" => (Image, "/v2/images"),
        "load-balancer" => (LoadBalancer, "/v2/lbaas/loadbalancers"),
        "listener" => (LoadBalancer, "/v2/lbaas/listeners"),
        "member-pool" => (LoadBalancer, "/v2/lbaas/pools"),
        "health-monitor" => (LoadBalancer, "/v2/lbaas/healthmonitors"),
        // They are renamed as one list, in `balancer_drift.rs`.
        "members" => return None,
        // Without a name, or with one that its service cannot change.
        "rule" | "record" | "router-interface" | "floating-ip" | "dns-record" | "server-group" | "token" => {
            return None;
        }
        "container" | "credential" => return None,
        // The user's, or made by the cluster and known by metadata or description alone.
        "flavor" | "snapshot" | "share" | "share-snapshot" => return None,
        _ => panic!("say here whether a {kind} can be renamed"),
    })
}

fn kinds() -> Vec<&'static str> {
    KINDS.iter().map(String::as_str).filter(|kind| place(kind).is_some()).collect()
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Object {
    kind: &'static str,
    name: String,
    id: String,
}

impl Object {
    fn rename(&self, env: &Env, name: &str) {
        let (service, collection) = place(self.kind).unwrap();
        let path = format!("{collection}/{}", self.id);
        if service == Image {
            let patch = json!([{"op": "replace", "path": "/name", "value": name}]).to_string();
            let header = [("content-type", IMAGE_PATCH)];
            assert!(env.api().send(Image, "PATCH", &path, &header, patch).is_ok());
        } else {
            let singular = collection.rsplit('/').next().unwrap().trim_end_matches('s').replace('-', "_");
            match service {
                LoadBalancer => env.change_octavia("PUT", &path, json!({singular: {"name": name}})),
                _ => env.api().put(service, &path, json!({singular: {"name": name}})),
            };
        }
    }
}

/// Everything whose name holds the infra ID.
fn objects(env: &Env) -> BTreeSet<Object> {
    let mut objects = BTreeSet::new();
    for kind in kinds() {
        let (service, collection) = place(kind).unwrap();
        for item in env.api().list(service, collection) {
            let name = item["name"].as_str().unwrap_or_default().to_owned();
            if name.contains(&env.infra_id) && (kind == "ignition-config") == name.starts_with("bootstrap-ign-") {
                objects.insert(Object { kind, name, id: item["id"].text().to_owned() });
            }
        }
    }
    objects
}

fn object(env: &Env, kind: &str, suffix: &str) -> Object {
    objects(env).into_iter().find(|it| it.kind == kind && it.name == env.name(suffix)).unwrap()
}

fn upload_image(env: &Env) {
    env.write("rhcos.raw", crate::scenarios::building::image::small_disk(7));
    env.set(json!({"os_image_rhcos": env.name("rhcos"), "os_image_source": {"file": "rhcos.raw"}}));
}

/// A cluster with something of every kind but Octavia's, which take the place of the VIPs' ports.
fn with_every_kind(tier: Tier) -> Env {
    let env = Env::with(tier, Setup { kind: "4.14-kuryr", workers: 2, tls: tier == Tier::Lab, ..Setup::default() });
    let network = env.add("network", json!({"name": "storage"}));
    env.add("subnet", json!({"network_id": network["id"], "cidr": "10.9.0.0/24", "ip_version": 4}));
    upload_image(&env);
    env.set(json!({
        "os_compute": {"root_volume": {"size": 30}}, "additionalNetworks": [{"id": network["id"]}],
    }));
    env.upi(BUILD).ok();
    let present: BTreeSet<&str> = objects(&env).iter().map(|it| it.kind).collect();
    assert_eq!(present, kinds().into_iter().filter(|kind| place(kind).unwrap().0 != LoadBalancer).collect());
    env
}

/// `plan` shows the renames and nothing else, and `up` without `--yes` does just that.
#[track_caller]
fn assert_named_back(env: &Env, renamed: &[&Object]) {
    let plan = env.upi(PLAN).exits(3).writes_nothing().json();
    let planned = plan["actions"].items().iter().map(|it| [&it["verb"], &it["kind"], &it["name"]].map(|it| it.text()));
    let expected = renamed.iter().map(|it| ["update", it.kind, it.name.as_str()]);
    assert_eq!(planned.collect::<BTreeSet<_>>(), expected.collect(), "{plan:#}");
    let up = env.upi(BUILD).ok();
    let writes = up.requests.iter().filter(|request| request.is_write() && !request.path.contains("upi-lease"));
    assert_eq!(writes.count(), renamed.len(), "{up}");
}

fn each_object_can_be_renamed(tier: Tier) {
    let env = with_every_kind(tier);
    let all = objects(&env);
    for object in &all {
        object.rename(&env, "renamed by a colleague");
        assert_named_back(&env, &[object]);
    }
    assert_eq!(objects(&env), all);
}

fn octavias_objects_are_named_back_and_removed(tier: Tier) {
    let env = Env::with(tier, Setup { tls: tier == Tier::Lab, ..Setup::small() });
    env.set(json!({"os_load_balancer": "Octavia", "os_cp_nodes_number": 1}));
    env.upi(BUILD).ok();
    let mut all = objects(&env);
    all.retain(|object| place(object.kind).unwrap().0 == LoadBalancer);
    assert_eq!(all.len(), 14);
    assert_named_back(&env, &rename_all(&env, &all));
    assert!(objects(&env).is_superset(&all));
    rename_all(&env, &all);
    env.upi("down --yes").ok();
    assert_all_gone(&env, &all);
}

fn rename_all<'a>(env: &Env, objects: impl IntoIterator<Item = &'a Object>) -> Vec<&'a Object> {
    let objects: Vec<&Object> = objects.into_iter().collect();
    objects.iter().enumerate().for_each(|(index, object)| object.rename(env, &format!("thing-{index}")));
    objects
}

#[track_caller]
fn assert_all_gone(env: &Env, objects: &BTreeSet<Object>) {
    for object in objects {
        let (service, collection) = place(object.kind).unwrap();
        let reply = env.api().attempt(service, "GET", &format!("{collection}/{}", object.id), Value::Null);
        assert_eq!(reply.status, 404, "{object:?} is left");
    }
}

fn everything_renamed_at_once_is_named_back_and_removed(tier: Tier) {
    let env = with_every_kind(tier);
    env.upi(&format!("{BUILD} -e os_protected=true")).ok();
    let (all, state) = (objects(&env), env.end_state());
    assert_named_back(&env, &rename_all(&env, &all));
    assert_same(&env.end_state(), &state);

    rename_all(&env, &all);
    assert_eq!(env.upi("list --output json").ok().json()["clusters"][0]["protected"], true);
    env.upi("down --yes").exits(2).blames("protected").writes_nothing();
    env.upi("down -e os_protected=false").exits(2).says("now called `thing-1`").writes_nothing();
    env.upi("down --yes -e os_protected=false").ok();
    assert_all_gone(&env, &all);
}

/// Takes away what the first release did not write; with `playbooks`, also what they do not.
fn strip_marks(env: &Env, playbooks: bool) {
    for object in objects(env) {
        let (service, collection) = place(object.kind).unwrap();
        let path = format!("{collection}/{}", object.id);
        if service == Compute {
            for key in ["upi-machine", "upi-pool"].into_iter().take(if playbooks { 2 } else { 1 }) {
                env.api().attempt(Compute, "DELETE", &format!("{path}/metadata/{key}"), Value::Null);
            }
        } else if service == Image {
            let patch = json!([{"op": "remove", "path": "/upi_name"}]).to_string();
            env.api().send(Image, "PATCH", &path, &[("content-type", IMAGE_PATCH)], patch);
        } else if service == Network && playbooks {
            env.api().put(Network, &path, json!({object.kind.replace('-', "_"): {"description": ""}}));
        }
    }
}

fn a_cluster_without_the_newer_marks_is_known_by_its_attachments(tier: Tier) {
    for playbooks in [false, true] {
        let env = Env::with(tier, Setup { workers: 2, ..Setup::small() });
        upload_image(&env);
        env.upi(BUILD).ok();
        strip_marks(&env, playbooks);
        let all = objects(&env);
        assert_named_back(&env, &rename_all(&env, all.iter().filter(|it| it.kind != "port")));
        assert_named_back(&env, &rename_all(&env, all.iter().filter(|it| it.kind != "server")));
        // Names that the cluster itself could have given.
        for (kind, from, to) in [
            ("server", "worker-1", "worker-7"),
            ("server", "worker-1", "worker-0"),
            ("port", "worker-port-1", "worker-port-7"),
            ("port", "worker-port-1", "worker-port-0"),
            ("security-group", "master", "worker"),
        ] {
            let object = object(&env, kind, from);
            object.rename(&env, &env.name(to));
            assert_named_back(&env, &[&object]);
        }
        rename_all(&env, &all);
        env.upi(&format!("down --yes --infra-id {}", env.infra_id)).ok();
        env.assert_nothing_left();
    }
}

fn what_cannot_be_told_apart_is_refused(tier: Tier) {
    let env = Env::with(tier, Setup { workers: 2, ..Setup::small() });
    env.upi(BUILD).ok();
    strip_marks(&env, false);
    let [first, second] = [0, 1]
        .map(|n| [object(&env, "server", &format!("worker-{n}")), object(&env, "port", &format!("worker-port-{n}"))]);
    assert_named_back(&env, &rename_all(&env, &first));
    rename_all(&env, first.iter().chain(&second));
    env.upi(BUILD).exits(2).blames("cannot tell which machine").says(&second[0].id).writes_nothing();
}

fn a_renamed_node_stays_in_service_and_is_drained_before_it_goes(tier: Tier) {
    let env = Env::installed(tier, 2, json!({}));
    env.deploy();
    let uids = || env.kube().list(NODES).iter().map(|node| node["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let (before, nodes) = (objects(&env), uids());
    let [worker, master] = ["worker-1", "master-0"].map(|suffix| object(&env, "server", suffix));
    rename_all(&env, [&worker, &master]);
    env.upi("status").ok().never_says("absent").says("Next: upi up");
    env.upi("up").ok().says("Updated 2 servers");
    assert_eq!((objects(&env), uids()), (before, nodes));

    env.occupy("worker-1");
    worker.rename(&env, "spare");
    env.upi("up --prune --yes -e os_compute_nodes_number=1").ok().says(&format!("drain of {}", worker.name));
    env.assert_settled(1, "rhcos");
}

fn a_renamed_network_of_the_users_is_still_used(tier: Tier) {
    let env = Env::with(tier, Setup { kind: "4.15", ..Setup::small() });
    let network = env.add("network", json!({"name": env.variables()["os_network"]}));
    env.upi(BUILD).ok();
    let path = format!("/v2.0/networks/{}", network["id"].text());
    env.api().put(Network, &path, json!({"network": {"name": "ours-now"}}));
    env.upi("plan --check --until compute-nodes").exits(3).says("is now called `ours-now`").never_says("Nothing to do");
    env.upi(BUILD).ok().writes_nothing();
    env.upi("down --yes").ok();
    assert_eq!(env.api().get(Network, &path)["network"]["name"], "ours-now");
}

/// Every listing of one kind is empty during the look that follows the lease, or the one that follows the work.
fn a_listing_that_is_empty_once_makes_nothing_twice(tier: Tier) {
    let env = with_every_kind(tier);
    let (state, port) = (env.end_state(), object(&env, "port", "master-port-0"));
    let listings = [
        ("routers", "routers"),
        ("networks", "networks"),
        ("subnets", "subnets"),
        ("subnetpools", "subnetpools"),
        ("ports", "ports"),
        ("trunks", "trunks"),
        ("floatingips", "floatingips"),
        ("servers/detail", "servers"),
        ("os-server-groups", "server_groups"),
        ("images", "images"),
    ];
    for (collection, key) in listings {
        let pattern = Regex::new(&format!(r"/{collection}(\?|$)")).unwrap();
        let untag = || env.api().delete(Network, &format!("/v2.0/ports/{}/tags", port.id));
        untag();
        let in_a_look = env.upi(PLAN).exits(3).requests.iter().filter(|it| pattern.is_match(&it.path)).count();
        let rule = json!({
            "method": "GET", "path": pattern.as_str(), "skip": in_a_look, "times": in_a_look + 1,
            "action": "replace-reply", "status": 200, "reply": {key: []},
        });
        env.faults(json!({"rules": [rule]}));
        let up = env.upi(BUILD).ok().never_says("Created");
        assert!(up.requests.iter().any(|request| request.fault.is_some()), "{collection}: {up}");
        env.faults(json!({}));
        assert_same(&env.end_state(), &state);
    }
}
