//! What a release stored still opens, and what it printed as JSON is still printed. `tests/format-1/` has both.

use std::collections::BTreeSet;

use crate::support::end_state::BUILD;
use crate::support::prelude::*;
use crate::support::stored::fixture;

scenarios! {
    fake: [
        a_half_built_cluster_is_finished_and_reaped, a_protected_cluster_is_rolled_back_and_stays_protected,
        an_unfinished_replacement_is_finished, an_unfinished_replacement_is_undone,
        the_folders_log_and_token_are_read, every_json_field_is_still_printed,
    ],
}

/// A later release may add marks, but has nothing to make or delete.
#[track_caller]
fn assert_recognised(env: &Env) {
    let plan = env.upi("plan --until compute-nodes -o json").ok().json();
    assert!(plan["actions"].items().iter().all(|action| action["verb"] == "update"), "{plan:#}");
}

fn listed(env: &Env) -> Value {
    env.upi("list -o json").ok().json()["clusters"][0].take()
}

fn a_half_built_cluster_is_finished_and_reaped(tier: Tier) {
    let env = Env::small(tier);
    let before = env.end_state();
    env.set(json!({
        "os_disposable": true, "os_api_fip": "auto", "os_ingress_fip": "auto", "os_bootstrap_fip": "auto",
        "os_root_volume": {"size": 100, "type": "__DEFAULT__"}, "os_compute_pools": [{"name": "infra", "count": 1}],
    }));
    env.upi(BUILD).ok();
    env.as_released("building");
    env.forget();
    assert_recognised(&env);
    assert_eq!((&listed(&env)["phase"], &listed(&env)["disposable"]), (&json!("building"), &json!(true)));
    env.guests();
    env.upi("up").ok();
    env.assert_blameless();
    env.as_released("installed");
    assert_recognised(&env);
    env.upi("reap --older-than 0s --yes").ok();
    assert_eq!(env.end_state(), before);
}

fn a_protected_cluster_is_rolled_back_and_stays_protected(tier: Tier) {
    let env = Env::installed(tier, 1, json!({"os_protected": true}));
    env.set(json!({"os_image_rhcos": "rhcos-next"}));
    env.upi("upgrade --yes").ok();
    env.as_released("upgraded");
    env.forget();
    assert_recognised(&env);
    env.upi(&format!("down --yes --infra-id {}", env.infra_id)).exits(2).blames("protected").writes_nothing();
    env.upi("rollback --yes").ok();
    env.assert_settled(1, "rhcos");
}

/// Stopped with its canary joined and held.
fn in_mid_upgrade(tier: Tier) -> Env {
    let check = json!({"name": "picky", "run": r#"test -z "$UPI_NODE" -o -e mended"#});
    let env = Env::installed(tier, 1, json!({"os_checks": [check]}));
    env.set(json!({"os_image_rhcos": "rhcos-next"}));
    env.upi("upgrade --yes --keep-failed").exits(1).blames("stands where it stopped");
    env.as_released("replacing");
    env.forget();
    env.write("mended", "");
    env.upi("up").exits(2).blames("`upi upgrade` has not ended").writes_nothing();
    env
}

fn an_unfinished_replacement_is_finished(tier: Tier) {
    let env = in_mid_upgrade(tier);
    env.upi("upgrade --yes").ok();
    env.assert_settled(1, "rhcos-next");
}

fn an_unfinished_replacement_is_undone(tier: Tier) {
    let env = in_mid_upgrade(tier);
    let original = env.workers()["worker-0"]["id"].clone();
    env.upi("rollback --yes").ok();
    env.assert_settled(1, "rhcos");
    assert_eq!(env.worker_ids(), [original]);
}

fn the_folders_log_and_token_are_read(tier: Tier) {
    let env = Env::built(tier);
    let token = env.api().another_token();
    let event =
        r#"{"event":"note","message":"from a released upi","time":"2026-01-05T09:14:07.215Z","schema_version":1}"#;
    env.forget();
    env.write(".upi/events.1.jsonl", format!("{event}\n"));
    env.write(&format!(".upi/{}", env.name("bootstrap-token")), format!("{token}\n"));
    env.upi("gather --archive all.tar.gz").ok();
    let archive = flate2::read::GzDecoder::new(std::fs::File::open(env.dir.join("all.tar.gz")).unwrap());
    assert!(std::io::read_to_string(archive).unwrap().contains("from a released upi"));
    assert!(env.api().accepts_token(&token));
    env.upi("down --yes").ok();
    assert!(!env.api().accepts_token(&token));
}

/// Each field that has a value, as `path: type`.
fn add_fields(path: &str, value: &Value, fields: &mut BTreeSet<String>) {
    match value {
        Value::Null => {}
        Value::Object(object) => object.iter().for_each(|(key, it)| add_fields(&format!("{path}.{key}"), it, fields)),
        Value::Array(items) => items.iter().for_each(|item| add_fields(&format!("{path}[]"), item, fields)),
        Value::Bool(_) => _ = fields.insert(format!("{path}: boolean")),
        Value::Number(_) => _ = fields.insert(format!("{path}: number")),
        Value::String(_) => _ = fields.insert(format!("{path}: string")),
    }
}

fn every_json_field_is_still_printed(tier: Tier) {
    let (env, mut fields) = (Env::small(tier), BTreeSet::new());
    let mut run = |command: &str, code: i32| {
        let run = env.upi(&format!("{command} -v -o json")).exits(code);
        match serde_json::from_str(&run.stdout) {
            Ok(document) => add_fields(command.split(' ').next().unwrap(), &document, &mut fields),
            Err(_) => {
                run.events().iter().for_each(|it| add_fields(&format!("event {}", it["event"].text()), it, &mut fields))
            }
        }
    };
    env.set(json!({"os_disposable": true}));
    run("check -e os_flavor_worker=none", 2);
    ["config", "check", "plan"].into_iter().for_each(|command| run(command, 0));
    let refuse = |status: u16| json!({"rules": [{"method": "POST", "path": "/subnets", "times": 1, "action": "refuse", "status": status}]});
    env.faults(refuse(403));
    run("up --until network", 1);
    env.faults(refuse(429));
    env.guests();
    ["up", "test", "list", "gather", "reap --older-than 0s --dry-run"].into_iter().for_each(|command| run(command, 0));
    env.set(json!({"os_image_rhcos": "rhcos-next"}));
    ["plan", "status"].into_iter().for_each(|command| run(command, 0));
    run("test", 3);
    run("down --yes", 0);
    let released = fixture("json-fields", || json!(fields));
    let lost: Vec<&str> = released.items().iter().map(Json::text).filter(|field| !fields.contains(*field)).collect();
    assert!(released.items().len() > 100 && lost.is_empty(), "no longer printed: {lost:#?}");
}
