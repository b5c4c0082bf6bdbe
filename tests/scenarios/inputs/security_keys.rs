//! A mistake in a security key is refused, or opens nothing that the correct inventory keeps shut.

use fastrand::Rng;
use ipnet::IpNet;

use crate::support::end_state::each_case;
use crate::support::prelude::*;

scenarios! {
    fake: [a_rule_never_fails_open, no_mistake_in_a_security_key_widens_the_rules],
    slow: [no_mistake_widens_the_rules_of_many_inventories],
}

fn a_rule_never_fails_open(tier: Tier) {
    let env = Env::small(tier);
    let rules = |rule: Value| json!({"os_security_rules": [rule], "os_api_sources": null});
    let unset = "{{ lookup('env', 'OFFICE') }}";
    let from_a_playbook =
        json!({"protocol": "tcp", "port_range_min": 22, "port_range_max": 22, "remote_ip_prefix": "10.0.0.0/8"});
    for (settings, cause) in [
        (rules(from_a_playbook), "the keys here are groups, ports, protocol, source"),
        (rules(json!({"protocol": "tcp", "ports": 22, "source": unset})), "os_security_rules[0].source: is empty"),
        (rules(json!({"protocol": "udp", "ports": unset})), "os_security_rules[0].ports: is empty"),
        (rules(json!({"protocol": "tcp"})), "would open the machine config server, etcd, the kubelet to anyone"),
        (rules(json!({"protocol": 6, "ports": "2000-2379"})), "would open etcd to anyone"),
        (json!({"os_security_rules": null, "os_api_sources": [unset]}), "os_api_sources: is empty"),
        (
            json!({"os_security_rules": [{"protocol": "tcp", "ports": "6000-7000"}], "os_api_sources": "192.0.2.1"}),
            "would open the API to anyone",
        ),
    ] {
        env.set(settings);
        env.upi("up security-groups").exits(2).blames(cause).writes_nothing();
    }
    let meant = json!([{"protocol": "tcp", "ports": 443}, {"protocol": "tcp", "ports": 10250, "source": "0.0.0.0/0"}]);
    env.set(json!({"os_security_rules": meant, "os_api_sources": null}));
    env.upi("up security-groups").ok();
    let open = openings(&env);
    for port in [443, 10250] {
        let is_wanted = |it: &&Opening| it.group == "master" && it.ports == (port, port) && it.source.prefix_len() == 0;
        assert_eq!(open.iter().filter(is_wanted).count(), 1, "{open:#?}");
    }
}

#[derive(Debug)]
struct Opening {
    group: &'static str,
    protocol: String,
    ports: (u64, u64),
    source: IpNet,
}

impl Opening {
    fn covers(&self, other: &Self) -> bool {
        (self.group, &self.protocol) == (other.group, &other.protocol)
            && (self.ports.0 <= other.ports.0 && other.ports.1 <= self.ports.1)
            && self.source.contains(&other.source)
    }
}

/// What the cloud lets in.
fn openings(env: &Env) -> Vec<Opening> {
    let of_group = |group: &'static str| {
        let rules = env.own("security-groups", group)["security_group_rules"].take();
        let opening = |rule: &Value| Opening {
            group,
            protocol: rule["protocol"].text().to_owned(),
            ports: (rule["port_range_min"].as_u64().unwrap_or(0), rule["port_range_max"].as_u64().unwrap_or(65_535)),
            source: rule["remote_ip_prefix"].as_str().unwrap_or("0.0.0.0/0").parse().unwrap(),
        };
        Vec::from_iter(rules.items().iter().filter(|rule| rule["direction"] == "ingress").map(opening))
    };
    ["master", "worker"].into_iter().flat_map(of_group).collect()
}

fn correct_keys(random: &mut Rng) -> Value {
    let mut range = || format!("198.51.{}.0/24", random.u8(..));
    let (api, ssh, first, second) = ([range(), range()], range(), range(), range());
    let (port, group) = (random.u16(1..60_000), ["master", "worker"][random.usize(..2)]);
    json!({
        "os_api_sources": api[..random.usize(1..=2)], "os_ssh_sources": ssh,
        "os_ipsec": false, "os_master_schedulable": false,
        "os_security_rules": [
            {"protocol": "tcp", "ports": port, "source": first, "groups": [group]},
            {"protocol": "udp", "ports": format!("{port}-{}", port + 9), "source": second, "groups": group},
        ],
    })
}

/// The JSON pointer of every value within `value`.
fn places(value: &Value, at: &str) -> Vec<String> {
    let keyed = value.as_object().into_iter().flatten().map(|(key, item)| (format!("{at}/{key}"), item));
    let listed = value.items().iter().enumerate().map(|(index, item)| (format!("{at}/{index}"), item));
    keyed.chain(listed).flat_map(|(place, item)| [places(item, &place), vec![place]].concat()).collect()
}

fn misspell(key: &str, random: &mut Rng) -> String {
    let mut letters: Vec<char> = key.chars().collect();
    for _ in 0..random.usize(1..=2) {
        let at = random.usize(..letters.len() - 1);
        match random.u8(..4) {
            0 => _ = letters.remove(at),
            1 => letters.insert(at, random.lowercase()),
            2 => letters.swap(at, at + 1),
            _ => letters[at] = random.lowercase(),
        }
    }
    let others = [key.to_uppercase(), key.replace('_', "-"), key.replace('_', ""), key.replacen("os_", "", 1)];
    if random.bool() { String::from_iter(letters) } else { random.choice(others).unwrap() }
}

/// One misspelt, one emptied and one wrongly typed copy of `keys` for each of its places.
fn mistakes(keys: &Value, random: &mut Rng) -> Vec<Value> {
    let mut all = Vec::new();
    for place in places(keys, "") {
        let right = keys.pointer(&place).unwrap();
        let empty = json!([null, "", " ", ",", [], {}, [""], "{{ lookup('env', 'UNSET') }}", "{{ [] }}", "{{ none }}"]);
        let mistyped = json!([false, 0, 1.5, "any", "*", "None", [right], [[right]], {"value": right}]);
        for choices in [empty, mistyped] {
            let mut wrong = keys.clone();
            *wrong.pointer_mut(&place).unwrap() = random.choice(choices.items()).unwrap().clone();
            all.push(wrong);
        }
        let (parent, key) = place.rsplit_once('/').unwrap();
        let mut wrong = keys.clone();
        if let Some(map) = wrong.pointer_mut(parent).and_then(Value::as_object_mut) {
            map.remove(key);
            map.insert(misspell(key, random), right.clone());
            all.push(wrong);
        }
    }
    all
}

/// `None` if the keys are refused.
fn opened_by(tier: Tier, keys: &Value) -> Option<Vec<Opening>> {
    let env = Env::small(tier);
    let lines = keys.as_object().unwrap().iter().map(|(key, value)| format!("      {key}: {value}\n"));
    env.write("inventory.yaml", env.read("inventory.yaml") + &String::from_iter(lines));
    let run = env.upi("up security-groups");
    if run.code == 0 {
        return Some(openings(&env));
    }
    run.exits(2).blames("inventory.yaml:").writes_nothing();
    None
}

fn check_mistakes(tier: Tier, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let keys = correct_keys(&mut random);
    let meant = opened_by(tier, &keys).unwrap();
    each_case(&mistakes(&keys, &mut random), |wrong| {
        for opening in opened_by(tier, wrong).unwrap_or_default() {
            assert!(meant.iter().any(|it| it.covers(&opening)), "{wrong} opens {opening:?}");
        }
    });
}

fn no_mistake_in_a_security_key_widens_the_rules(tier: Tier) {
    check_mistakes(tier, 0);
}

fn no_mistake_widens_the_rules_of_many_inventories(tier: Tier) {
    (1..=10).for_each(|seed| check_mistakes(tier, seed));
}
