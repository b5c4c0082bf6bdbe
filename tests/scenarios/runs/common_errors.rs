//! The errors that users meet most, word for word.

use crate::support::end_state::BUILD;
use crate::support::prelude::*;

scenarios! { fake: [each_names_its_cause_and_the_fix] }

fn mistype_the_password(env: &Env) {
    let mut auth = env.auth();
    auth["password"] = json!("not-the-password");
    env.set_cloud(json!({"auth": auth}));
}

fn each_names_its_cause_and_the_fix(tier: Tier) {
    type Mistake = (&'static str, fn(&Env), &'static str, i32);
    let mistakes: [Mistake; 10] = [
        ("no-inventory", |env| std::fs::remove_file(env.dir.join("inventory.yaml")).unwrap(), "up", 2),
        ("no-metadata", |env| std::fs::remove_file(env.dir.join("metadata.json")).unwrap(), "up", 2),
        ("misspelt-key", |_| {}, "up -e os_flavour_master=m1.large", 2),
        ("unknown-cloud", |_| {}, "up --cloud elsewhere", 2),
        ("wrong-password", mistype_the_password, "up", 1),
        ("unknown-flavor", |env| env.set(json!({"os_flavor_worker": "m1.lrage"})), "up", 2),
        ("unknown-floating-ip", |env| env.set(json!({"os_api_fip": "198.51.100.1"})), "up", 2),
        ("short-quota", |env| env.quota(Compute, json!({"cores": 2})), "up", 2),
        ("step-too-early", |_| {}, "up control-plane", 2),
        ("down-without-a-terminal", |env| drop(env.upi(BUILD).ok()), "down control-plane", 2),
    ];
    for (name, make, command, status) in mistakes {
        let env = Env::small(tier);
        make(&env);
        env.assert_shown(&format!("error-{name}"), env.upi(command).exits(status).writes_nothing().error());
    }
}
