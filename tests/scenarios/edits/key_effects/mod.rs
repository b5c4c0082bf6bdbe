//! Every key of the inventory has an effect on an installed cluster that the docs declare, and that `plan` foretells.

mod edits;

use std::collections::BTreeSet;
use std::sync::Mutex;

use self::edits::{Edit, Effect, SPARE_ADDRESS};
use crate::support::end_state::each_case;
use crate::support::prelude::*;
use crate::support::run::Run;

scenarios! {
    fake: [every_key_has_an_edit_and_the_docs_declare_its_effect],
    slow: [every_edit_has_its_declared_effect],
}

/// The keys that `upi` reads in this inventory: its own, and those of a pool.
fn keys_read(env: &Env) -> Vec<String> {
    let shown = env.upi("config -o json").ok().json()["inventory"].take();
    let maps = [&shown, &shown["os_compute"], &shown["os_compute_pools"][0]];
    maps.into_iter().filter_map(Value::as_object).flat_map(|map| map.keys().cloned()).collect()
}

fn every_key_has_an_edit_and_the_docs_declare_its_effect(tier: Tier) {
    let edits = edits::all();
    let name = |edit: &Edit| edit.key.rsplit('.').next().unwrap().to_owned();
    let mut unedited = BTreeSet::new();
    for kind in ["4.14-kuryr", "4.15", "4.21-dual-stack"] {
        let env = Env::of(tier, kind, 1);
        env.set(json!({"os_compute_pools": [{"name": "infra", "count": 1}]}));
        unedited.extend(keys_read(&env));
    }
    unedited.retain(|key| !edits.iter().any(|edit| name(edit) == *key));
    // The first is a finding and no key. The others have scenarios of their own.
    assert_eq!(Vec::from_iter(unedited), ["generation", "nova", "os_jump_host", "os_platform"]);

    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/inventory.md")).unwrap();
    let (_, section) = page.split_once("## Editing a running cluster").unwrap();
    for edit in &edits {
        let row = section.lines().find(|line| line.starts_with(&format!("| {} |", edit.effect.title()))).unwrap();
        let key = name(edit);
        // A setting for the whole cluster acts as it does on each role.
        let setting = key.strip_prefix("os_").unwrap_or(&key);
        let is_map_of_settings = ["os_compute", "os_control_plane"].contains(&key.as_str());
        let is_declared = row.contains(&format!("`{key}`")) || row.contains(&format!("`{setting}`"));
        assert!(is_declared || is_map_of_settings, "the docs do not declare {edit:?}");
    }
}

/// An installed cluster, in a project that has all that the edits name.
struct Cluster {
    env: Env,
    origin: (&'static str, Value),
    spare_address: String,
    inventory: String,
}

impl Cluster {
    fn install(tier: Tier, origin: &(&'static str, Value)) -> Self {
        let cloud = Options { zones: vec!["nova", "az1"], ..Options::default() };
        let env = Env::with(tier, Setup { kind: origin.0, ..Setup::small_on(cloud) });
        let spare = env.add("floatingip", json!({"floating_network_id": env.external_network()}));
        env.add("security_group", json!({"name": "audit"}));
        let mine = env.add("network", json!({"name": "mine"}));
        env.add("subnet", json!({"name": "mine", "network_id": mine["id"], "cidr": "10.0.0.0/16", "ip_version": 4}));
        env.add("subnet", json!({"name": "mine6", "network_id": mine["id"], "cidr": "fd00:2::/64", "ip_version": 6}));
        let external = json!({"network": {"name": "other-external", "router:external": true}});
        let external = env.admin().create(Network, "/v2.0/networks", external);
        let subnet = json!({"subnet": {"network_id": external["id"], "cidr": "203.0.113.0/24", "ip_version": 4}});
        env.admin().create(Network, "/v2.0/subnets", subnet);
        env.api().call(
            Compute,
            "POST",
            "/os-keypairs",
            json!({"keypair": {"name": "operator", "public_key": "ssh-rsa A"}}),
        );
        env.api().call(Dns, "POST", "/v2/zones", json!({"name": "example.", "email": "a@example.com"}));
        env.write("snippet.yaml", include_str!("../../../../ignition/sysctl.yaml"));
        env.write("rhcos.raw", crate::scenarios::building::image::small_disk(0));
        env.set(origin.1.clone());
        env.guests();
        env.upi("up").ok();
        let (spare_address, inventory) = (spare["floating_ip_address"].text().to_owned(), env.read("inventory.yaml"));
        Self { env, origin: origin.clone(), spare_address, inventory }
    }

    fn edit(&self, edit: &Edit) {
        self.env.write("inventory.yaml", &self.inventory);
        let mut variables = self.env.variables();
        let place = edit.key.split('.').fold(&mut variables, |part, key| match key.parse::<usize>() {
            Ok(index) => &mut part[index],
            Err(_) => &mut part[key],
        });
        *place = if edit.value == SPARE_ADDRESS { json!(self.spare_address) } else { edit.value.clone() };
        self.env.set(variables);
    }

    /// What nobody can give back: servers and their ports, addresses and what they lead to, and nodes.
    fn valuables(&self) -> BTreeSet<String> {
        let api = self.env.api();
        let servers = api.list(Compute, "/servers").into_iter().map(|it| format!("server {}", it["id"]));
        let ports = api.list(Network, "/v2.0/ports").into_iter().filter(|it| it["device_id"] != "");
        let ports = ports.map(|it| format!("port {} of {}", it["id"], it["device_id"]));
        let addresses = api.list(Network, "/v2.0/floatingips").into_iter().filter(|it| it["port_id"].is_string());
        let addresses = addresses.map(|it| format!("address {} on {}", it["id"], it["port_id"]));
        servers.chain(ports).chain(addresses).chain(self.env.kube().ready_nodes()).collect()
    }
}

fn tasks<'a>(tasks: impl IntoIterator<Item = &'a Value>) -> BTreeSet<[&'a str; 3]> {
    let work = tasks.into_iter().filter(|task| task["verb"] != "wait");
    work.map(|task| ["verb", "kind", "name"].map(|part| task[part].text())).collect()
}

/// `up` did what the plan lists, and wrote to nothing of any other kind.
#[track_caller]
fn assert_foretold(plan: &Value, up: &Run) {
    let (planned, events) = (tasks(plan["actions"].items()), up.events());
    assert_eq!(planned, tasks(events.iter().filter(|event| event["event"] == "finished")), "{up}");
    for write in up.requests.iter().filter(|request| request.is_write() && !request.path.contains("/tags")) {
        let collection = write.path.split(['/', '?']).nth(2).unwrap().replace("os-", "").replace('-', "");
        let is_about = |kind: &str| match collection.as_str() {
            "securitygrouprules" => kind.contains("rule"),
            "lbaas" => {
                kind == "members" || write.path.contains(kind.trim_start_matches("member-").replace('-', "").as_str())
            }
            "zones" => kind.contains("record"),
            _ => collection.starts_with(&kind.replace('-', "")),
        };
        assert!(planned.iter().any(|[_, kind, _]| is_about(kind)), "{write:?} is not in {planned:?}");
    }
}

/// Runs `plan` and plain `up`, and names the effect that they show.
fn observe(cluster: &Cluster) -> (Effect, String) {
    let (env, before) = (&cluster.env, cluster.valuables());
    let kube_writes = || env.kube().fake().changes().filter(|(_, object)| object["kind"] == "Node").count();
    let plan = env.upi("plan --check -o json").writes_nothing();
    let nodes_written = kube_writes();
    let up = env.upi("up -o json");
    let story = format!("{}{}", plan.stdout, up.stderr);
    assert_eq!(before.difference(&cluster.valuables()).next(), None, "`up` lost this without --yes\n{up}");
    if plan.code == 2 {
        let reason = plan.json()["problems"][0]["message"].text().to_owned();
        up.exits(2).blames(&reason).writes_nothing();
        return (Effect::Refused, story);
    }
    let document = plan.json();
    let finds = |finding: &str| document["notes"].items().iter().any(|note| note["finding"] == finding);
    if up.code == 2 {
        up.says("--yes").writes_nothing();
        assert_eq!(kube_writes(), nodes_written);
        assert_foretold(&plan.exits(3).json(), &env.upi("up --yes -o json").ok());
        env.upi("plan --check").ok();
        return (Effect::Consent, story);
    }
    let up = up.ok();
    assert_foretold(&document, &up);
    let effect = if finds("surplus") {
        env.upi("up --prune").exits(2).blames("--yes");
        env.upi("up --prune --yes").ok();
        Effect::Prune
    } else if finds("outdated") {
        if env.upi("upgrade --yes").code == 2 {
            plan.exits(3);
            return (Effect::Refused, story);
        }
        Effect::Upgrade
    } else if finds("drift") {
        plan.exits(3);
        env.upi("plan --check").exits(3);
        return (Effect::Reported, story);
    } else if document["actions"].items().is_empty() {
        assert_eq!(kube_writes(), nodes_written);
        up.writes_nothing();
        plan.ok();
        return (Effect::Nothing, story);
    } else {
        Effect::Applied
    };
    plan.exits(3);
    env.upi("plan --check").ok();
    (effect, story)
}

fn every_edit_has_its_declared_effect(tier: Tier) {
    let untouched: Mutex<Vec<Cluster>> = Mutex::default();
    each_case(&edits::all(), |edit| {
        let reused = untouched.lock().unwrap().extract_if(.., |it| it.origin == edit.cluster).next();
        let cluster = reused.unwrap_or_else(|| Cluster::install(tier, &edit.cluster));
        cluster.edit(edit);
        let first_request = cluster.env.requests().len();
        let (effect, story) = observe(&cluster);
        let declared = if edit.effect == Effect::Later { Effect::Nothing } else { edit.effect };
        assert!(effect == declared, "{} = {}: {effect:?}, not {declared:?}\n{story}", edit.key, edit.value);
        let wrote = cluster.env.requests()[first_request..].iter().any(|request| request.is_write());
        if !wrote && !matches!(effect, Effect::Applied | Effect::Consent) && edit.cluster.1 == json!({}) {
            untouched.lock().unwrap().push(cluster);
        }
    });
}
