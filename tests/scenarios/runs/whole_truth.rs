//! Every write of a run falls under a task that `upi plan` printed before it, for random clusters, drift and goals.

use std::collections::HashMap;

use fastrand::Rng;

use crate::fake::kube::NODES;
use crate::support::end_state::each_case;
use crate::support::nova::NovaEnv;
use crate::support::prelude::*;
use crate::support::random::{random_cluster, thin_out};
use crate::support::writes::{Names, Write, to_kubernetes, to_openstack};

scenarios! {
    fake: [a_few_random_lives, a_random_life_with_nova, a_write_beyond_the_plan_is_found],
    slow: [many_random_lives],
}

fn a_few_random_lives(tier: Tier) {
    each_case(&[0, 1, 2], |seed| live(tier, *seed));
}

fn a_random_life_with_nova(_: Tier) {
    live_with_nova(0);
}

fn many_random_lives(tier: Tier) {
    each_case(&Vec::from_iter(3..40), |seed| if seed % 4 == 0 { live_with_nova(*seed) } else { live(tier, *seed) });
}

fn a_write_beyond_the_plan_is_found(tier: Tier) {
    let env = Env::small(tier);
    let (tasks, _) = foretell(&env, "up --until network");
    let (writes, _) = observe(&env, None, "up --until bootstrap");
    let kinds: Vec<&str> = beyond(&env, &tasks, &writes).into_iter().map(|write| write.kind.as_str()).collect();
    assert!(["image", "port", "server", "token"].iter().all(|kind| kinds.contains(kind)), "{kinds:?}");
    assert!(!kinds.contains(&"network"), "{kinds:?}");
}

fn live(tier: Tier, seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let env = random_cluster(tier, random);
    let masters = env.variables()["os_cp_nodes_number"].number() as usize;
    env.guests_with(GuestSettings { masters, routers: Some(0), ..GuestSettings::default() });
    let first = ["up --until network", "up --until bootstrap", "up --until compute-nodes", "up control-plane"];
    keeps_to_its_plan(&env, None, random.choice(first).unwrap());
    assert_eq!(keeps_to_its_plan(&env, None, "up"), 0);
    for _ in 0..4 {
        (0..random.usize(1..4)).for_each(|_| drift(&env, random));
        let goals = ["up", "up --yes", "up --prune", "up --prune --yes", "up --prune --yes", "up network --yes"];
        keeps_to_its_plan(&env, None, random.choice(goals).unwrap());
    }
    env.stop_guests();
    thin_out(&env, random);
    let parts = ["down", "down compute-nodes --yes", "down network --yes", "down control-plane compute-nodes --yes"];
    keeps_to_its_plan(&env, None, random.choice(parts).unwrap());
    assert_eq!(keeps_to_its_plan(&env, None, "down --yes --delete-volumes"), 0);
}

fn drift(env: &Env, random: &mut Rng) {
    let workers = env.api().list(Compute, &format!("/servers?name={}", env.name("worker")));
    let worker = random.choice(&workers).map(|it| (format!("/servers/{}", it["id"].text()), it["name"].text()));
    let ports = env.api().list(Network, "/v2.0/ports");
    let port = random.choice(Vec::from_iter(ports.iter().filter(|it| it["name"].text().contains("-port")))).unwrap();
    let edit = |fields| env.api().attempt(Network, "PUT", &format!("/v2.0/ports/{}", port["id"].text()), fields);
    match (random.u8(..10), worker) {
        (0, Some((path, _))) => env.api().delete(Compute, &path),
        (1, Some((path, _))) => drop(env.api().put(Compute, &path, json!({"server": {"name": "renamed"}}))),
        (2, Some((_, name))) => {
            let hold = json!({"metadata": {"annotations": {"upi/hold": "drain"}}});
            drop(env.kube().attempt("PATCH", &format!("{NODES}/{name}"), hold));
        }
        (3, _) => drop(edit(json!({"port": {"allowed_address_pairs": [], "admin_state_up": false}}))),
        (4, _) => drop(edit(json!({"port": {"name": "renamed"}}))),
        (5, _) => env.set(json!({"os_compute": {"labels": {"example.com/tier": random.u8(..).to_string()}}})),
        (6, _) => env.set(json!({"os_security_rules": [{"protocol": "udp", "ports": random.u16(1..).to_string()}]})),
        (7, _) => env.set(json!({"os_compute_pools": null, "os_external_dns": ["198.51.100.9"]})),
        (8, _) => env.set(json!({"os_compute": {"skip": [random.u8(..3)]}})),
        _ => env.set(json!({"os_compute_nodes_number": random.usize(..4)})),
    }
}

fn live_with_nova(seed: u64) {
    let (random, env) = (&mut Rng::with_seed(seed), NovaEnv::new());
    let run = |command| keeps_to_its_plan(&env, Some(&env), command);
    let pool = |name: &str, count: usize| json!({"name": name, "count": count, "role": "nova-compute"});
    assert_eq!(run("up --yes"), 0);
    let mut changes = [0, 1, 2, 3, 4, 5, 6];
    random.shuffle(&mut changes);
    for change in changes {
        let first = env.nova().hosts.keys().next().unwrap().clone();
        match change {
            0 => env.set(json!({"os_compute_pools": [pool("worker-osp", random.usize(2..4))]})),
            1 => env.set(json!({"os_compute_pools": [pool("other", 1)]})),
            2 => env.nova().hosts.get_mut(&first).unwrap().disabled_reason = Some("upi is removing this host".into()),
            3 => env.nova().hosts.get_mut(&first).unwrap().mapped = false,
            4 => env.set_nova("images.tag", json!(random.u32(2..).to_string())),
            5 => env.set_nova("compute.cpu_dedicated_set", json!(format!("{}-7", random.u8(1..7)))),
            _ => env.api().delete(Compute, &format!("/servers/{}", env.api().server(&first)["id"].text())),
        }
        assert_eq!(run("up --prune --yes"), 0);
    }
    run(random.choice(["down nova", "down nova --yes"]).unwrap());
    assert_eq!(run("down --yes"), 0);
}

/// Returns the run's exit status.
fn keeps_to_its_plan(env: &Env, nova: Option<&NovaEnv>, command: &str) -> i32 {
    let (tasks, plan) = foretell(env, command);
    let (writes, run) = observe(env, nova, command);
    assert!([0, 2].contains(&run.code), "{run}");
    assert!(run.code == 0 || writes.is_empty(), "a refusal came after {writes:#?}\n{run}");
    let beyond = beyond(env, &tasks, &writes);
    assert!(beyond.is_empty(), "`upi {command}` went beyond its plan: {beyond:#?}\n{plan}");
    run.code
}

fn foretell(env: &Env, command: &str) -> (Vec<Value>, String) {
    let words = command.replacen("down", "--down", 1).replacen("up", "", 1);
    let plan = env.upi(&format!("plan -o json {words}")).writes_nothing();
    let tasks = plan.json()["actions"].items().to_vec();
    let lines = tasks.iter().map(|task| format!("{} {} {}\n", task["verb"], task["kind"], task["name"]));
    (tasks.clone(), lines.collect::<String>() + &plan.stderr)
}

fn observe(env: &Env, nova: Option<&NovaEnv>, command: &str) -> (Vec<Write>, crate::support::run::Run) {
    let names = Names::listed(env);
    env.kube().fake().changes.clear();
    let run = env.upi(command);
    let names = names.and_made(&env.requests());
    let mut writes = Vec::new();
    for request in run.requests.iter().filter(|request| request.is_write()) {
        writes.extend(to_openstack(request, &names));
    }
    writes.extend(env.kube().fake().changes.iter().filter_map(to_kubernetes));
    let in_nova = nova.map(|env| std::mem::take(&mut env.nova().changes)).unwrap_or_default();
    writes.extend(in_nova.iter().map(|(verb, kind, name)| Write::new(verb, kind, name)));
    (writes, run)
}

fn beyond<'a>(env: &Env, tasks: &[Value], writes: &'a [Write]) -> Vec<&'a Write> {
    // A plan knows an address of `upi`'s by its purpose, and one call's ports by the first and the last.
    let mut meanings: HashMap<String, Vec<String>> = HashMap::new();
    for request in env.requests() {
        let made: Value = serde_json::from_slice(&request.created).unwrap_or_default();
        let (ip, ports) =
            (&made["floatingip"], made["ports"].items().iter().map(|port| port["name"].text().to_owned()));
        if let Some((_, purpose)) = ip["description"].text().trim_end_matches(')').rsplit_once('(') {
            meanings.entry(purpose.into()).or_default().push(ip["floating_ip_address"].text().into());
        }
        let ports: Vec<String> = ports.collect();
        if let [first, .., last] = ports.as_slice() {
            meanings.insert(format!("{first} to {last}"), ports.clone());
        }
    }
    for purpose in ["api", "ingress", "bootstrap"] {
        meanings.entry(purpose.into()).or_default().push(env.variables()[format!("os_{purpose}_fip")].text().into());
    }
    let covered = |write: &Write, task: &Value| {
        let label = task["name"].text();
        let mut names = label.split(", ").chain(meanings.get(label).into_iter().flatten().map(String::as_str));
        let falls_under = |name: &str| falls_under(write, task["verb"].text(), task["kind"].text(), name);
        names.any(falls_under) || (spans(label, &write.name) && falls_under(&write.name))
    };
    writes.iter().filter(|write| !tasks.iter().any(|task| covered(write, task))).collect()
}

/// Whether `first to last` takes in a machine's port. An old cloud gets a call for each, so no reply tells.
fn spans(label: &str, port: &str) -> bool {
    let place = |name: &str| {
        name.rsplit_once("-port-").and_then(|(pool, index)| Some((pool.to_owned(), index.parse::<usize>().ok()?)))
    };
    let ends = label.split_once(" to ").and_then(|(first, last)| place(first).zip(place(last)));
    let Some(((first, last), port)) = ends.zip(place(port)) else { return false };
    (port.0 == first.0 || port.0 == last.0)
        && (port.0 != first.0 || port >= first)
        && (port.0 != last.0 || port <= last)
}

/// A task's own write, or one of the parts that `upi help plan` lists for it.
fn falls_under(write: &Write, verb: &str, kind: &str, name: &str) -> bool {
    let (does, on, is_named) = (write.verb, write.kind.as_str(), write.name == name);
    let is_of_machine = || {
        let (pool, index) = name.rsplit_once('-').unwrap();
        let parts = [format!("{pool}-port-{index}"), format!("{pool}-trunk-{index}")];
        is_named || parts.contains(&write.name) || write.name.starts_with(&format!("{name}-"))
    };
    let holds_config = ["image", "container"].contains(&on) && write.name.contains("-ign");
    // Kubernetes spells a kind in the plural, without dashes.
    let is_object = is_named && on.contains(&kind.replace('-', "")) && on.ends_with('s');
    match (verb, kind) {
        _ if (verb, kind) == (does, on) && is_named => true,
        ("create", _) if (does, on) == ("update", kind) && is_named => true,
        ("create" | "wait", "server") => match on {
            "volume" => write.name == format!("{name}-root"),
            "nodes" => does == "update" && is_named,
            _ => name.ends_with("-bootstrap") && (on == "token" || holds_config),
        },
        ("create", "ignition-config") => holds_config,
        ("delete", "ignition-config") => does == "delete" && holds_config,
        ("delete", "token") => (does, on) == ("delete", "token"),
        ("delete", "router-interface") => on == "interface-of",
        ("update", "router-interface") => (does, on) == ("update", "port") && write.name.is_empty(),
        (_, "members") => on == "members" && is_named,
        ("delete", "worker" | "cluster") if on == "members" => true,
        ("delete", "worker") => does != "create" && is_of_machine() || on == "eviction",
        ("delete", "cluster") => {
            does != "create"
                && (write.name.contains("-bootstrap") || on == "floating-ip" || on == "token" || holds_config)
        }
        ("delete", "node" | "compute-host") | ("run", "cleanup-of") => {
            is_named && ["nodes", "compute-host", "migration"].contains(&on)
        }
        ("delete", "machine-config-pool") => is_object,
        ("delete", _) => does == "delete" && is_object,
        ("run", "job") | ("update", "machine-config") => is_object,
        ("create" | "update", _) => does != "delete" && is_object,
        _ => false,
    }
}
