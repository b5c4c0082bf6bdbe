//! The shim's token, and what must never reach output, logs or another host.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::fake::PASSWORD;
use crate::fake::http::{Service, merged};
use crate::support::end_state::BUILD;
use crate::support::prelude::*;
use crate::support::run::Run;

scenarios! {
    both: [the_shims_token_can_only_download_the_config, an_application_credential_runs_every_step],
    fake: [
        without_access_rules_the_shim_gets_a_credential, without_credentials_the_shim_gets_a_token_of_its_own,
        an_outage_never_widens_the_shims_token, a_mix_up_in_keystone_never_widens_the_shims_token,
        a_users_token_is_never_the_shims,
        no_canary_reaches_any_output, no_token_follows_a_redirect_or_a_link,
        the_clouds_text_cannot_reach_the_terminal, the_users_text_stays_text,
    ]
}

/// The path of the config below Glance's root, and the token for it.
pub fn shim(env: &Env) -> (String, String) {
    let source = env.user_data("bootstrap")["ignition"]["config"]["merge"][0].take();
    let path = source["source"].text().strip_prefix(&env.url(Image)).unwrap().to_owned();
    (path, source["httpHeaders"][0]["value"].text().to_owned())
}

pub fn status_with(env: &Env, token: &str, service: Service, method: &str, path: &str) -> u16 {
    env.api().send(service, method, path, &[("x-auth-token", token)], "").status
}

fn without_nodes(env: Env) -> Env {
    env.set(json!({"os_cp_nodes_number": 1, "os_compute_nodes_number": 0}));
    env
}

fn the_shims_token_can_only_download_the_config(tier: Tier) {
    let env = without_nodes(Env::small(tier));
    env.upi(BUILD).ok().says("an application credential that can only download the config, valid until");
    let (path, token) = shim(&env);
    assert_eq!(status_with(&env, &token, Image, "GET", &path), 200);
    let image = path.trim_end_matches("/file");
    for (service, method, path) in [
        (Image, "DELETE", image),
        (Image, "GET", "/v2/images"),
        (Compute, "GET", "/servers"),
        (Network, "GET", "/v2.0/ports"),
    ] {
        assert_eq!(status_with(&env, &token, service, method, path), 401, "{method} {path}");
    }
    let credentials = env.in_keystone("application_credentials");
    assert!(credentials.len() == 1 && credentials[0]["expires_at"].is_string(), "{credentials:?}");

    env.forget();
    env.upi(&format!("down bootstrap --yes --infra-id {}", env.infra_id)).ok();
    assert!(!env.api().accepts_token(&token));
    assert!(env.in_keystone("application_credentials").is_empty() && env.in_keystone("access_rules").is_empty());
}

/// Builds and removes a cluster whose shim must use `kind` of token.
fn check_fall_back(env: &Env, kind: &str, credentials: usize) {
    let before = env.end_state();
    let run = env.upi(BUILD).ok().says("The shim cannot use").says(&format!("The shim uses {kind}, valid until"));
    let (path, token) = shim(env);
    assert_eq!(status_with(env, &token, Image, "GET", &path), 200);
    let mut others = run.requests.iter().filter(|request| !request.path.ends_with("/file"));
    assert!(others.all(|request| request.header("x-auth-token") != token), "upi works with the shim's token");
    assert_eq!(env.in_keystone("application_credentials").len(), credentials);
    for file in fs::read_dir(env.dir.join(".upi")).unwrap() {
        assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    env.upi("down --yes").ok();
    assert!(!env.api().accepts_token(&token));
    assert_eq!(env.end_state(), before);
}

fn without_access_rules_the_shim_gets_a_credential(tier: Tier) {
    let env = Env::with(tier, Setup::small_on(Options::old_and_minimal()));
    check_fall_back(&env, "an application credential without access rules", 1);
}

fn without_credentials_the_shim_gets_a_token_of_its_own(tier: Tier) {
    let cloud = Options { denied: ["create_application_credential", "temp_url"].into(), ..Options::default() };
    check_fall_back(&Env::with(tier, Setup::small_on(cloud)), "a plain token of its own", 0);
}

fn an_outage_never_widens_the_shims_token(tier: Tier) {
    let env = without_nodes(Env::small(tier));
    let later = json!({
        "method": "POST", "path": "/application_credentials", "times": 1,
        "action": "refuse", "status": 429, "retry_after": 3600,
    });
    env.faults(json!({"rules": [later]}));
    env.upi(BUILD).exits(1).blames("429").never_says("The shim uses");
    env.upi(BUILD).ok().says("an application credential that can only download the config, valid until");
}

fn a_mix_up_in_keystone_never_widens_the_shims_token(tier: Tier) {
    let env = without_nodes(Env::small(tier));
    let mix_up = |status: u16| {
        json!({
            "method": "POST", "path": "/application_credentials", "times": 1, "action": "refuse", "status": status,
            "reply": {"error": {"code": status, "message": "Rollenzuweisung nicht gefunden"}},
        })
    };
    env.faults(json!({"rules": [mix_up(400), mix_up(403)]}));
    env.upi(BUILD).ok().says("an application credential that can only download the config, valid until");
}

/// Keystone lets such a login make no further credential, and refuses it with a scope.
fn an_application_credential_runs_every_step(tier: Tier) {
    let env = without_nodes(Env::small(tier));
    let path = format!("/v3/users/{}/application_credentials", env.api().user_id);
    let credential = env.api().create(Identity, &path, json!({"application_credential": {"name": "ci"}}));
    let auth = json!({
        "auth_url": env.auth()["auth_url"], "application_credential_id": credential["id"],
        "application_credential_secret": credential["secret"],
    });
    env.set_cloud(json!({"auth_type": "v3applicationcredential", "auth": auth, "has_object_store": false}));
    check_fall_back(&env, "a plain token of its own", 1);
}

fn log_in(env: &Env) -> String {
    let domain = json!({"id": "default"});
    let user = json!({"name": env.project, "domain": domain, "password": PASSWORD});
    let identity = json!({"methods": ["password"], "password": {"user": user}});
    let auth = json!({"auth": {"identity": identity, "scope": {"project": {"id": env.api().project_id}}}});
    env.api().attempt(Identity, "POST", "/v3/auth/tokens", auth).headers["x-subject-token"].to_str().unwrap().into()
}

fn a_users_token_is_never_the_shims(tier: Tier) {
    let cloud = Options { denied: ["create_application_credential", "swift"].into(), ..Options::default() };
    let env = without_nodes(Env::with(tier, Setup::small_on(cloud)));
    let token = log_in(&env);
    env.set_cloud(json!({"auth_type": "v3token", "auth": {"auth_url": env.auth()["auth_url"], "token": token}}));
    check_fall_back(&env, "a plain token of its own", 0);
    assert!(env.api().accepts_token(&token));
}

/// Runs `command` in each format, and returns all that it printed or wrote.
fn all_output(env: &Env, command: &str, code: i32) -> String {
    let mut text = String::new();
    for format in ["text", "json"] {
        let Run { stdout, stderr, .. } = env.upi(&format!("{command} -vv --junit junit.xml -o {format}")).exits(code);
        text += &(stdout + &stderr + &env.read("junit.xml"));
    }
    text + &fs::read_to_string(env.dir.join(".upi/events.jsonl")).unwrap_or_default()
}

fn no_canary_reaches_any_output(tier: Tier) {
    let env = Env::small(tier);
    let pull_secret = BASE64_STANDARD.encode("canary-user:canary-pull-secret");
    let pull_file = BASE64_STANDARD.encode(json!({"auths": {"registry.example": {"auth": pull_secret}}}).to_string());
    let mut config: Value = serde_json::from_str(&env.read("bootstrap.ign")).unwrap();
    let file =
        json!({"path": "/root/.docker/config.json", "contents": {"source": format!("data:;base64,{pull_file}")}});
    crate::fake::http::push(&mut config["storage"]["files"], file);
    env.write("bootstrap.ign", config.to_string());

    let mut output = all_output(&env, "up bootstrap security-groups network", 0);
    let user_data = env.requests().iter().find_map(|it| it.body["server"].get("user_data").cloned()).unwrap();
    let (_, token) = shim(&env);
    // Services quote what they reject.
    let echo = format!("Invalid input. Value: {user_data}, token {token}, {{'password': '{PASSWORD}'}} {pull_file}");
    let reply = json!({"badRequest": {"message": echo}});
    for path in ["/servers$", "/auth/tokens"] {
        env.faults(
            json!({"rules": [{"method": "POST", "path": path, "action": "refuse", "status": 400, "reply": reply}]}),
        );
        output += &all_output(&env, BUILD, 1);
    }
    assert!(output.contains("Invalid input"));
    env.faults(json!({}));
    env.guests();
    for command in ["plan", "up", "status", "config", "plan --down", "down --yes"] {
        output += &all_output(&env, command, 0);
    }

    let kubeconfig = env.read("auth/kubeconfig");
    let key = kubeconfig.split("client-key-data: ").nth(1).unwrap().trim().to_owned();
    let mut canaries = vec![PASSWORD.into(), env.read("auth/kubeadmin-password"), pull_secret, pull_file, key, token];
    for request in env.requests() {
        canaries.push(request.header("x-auth-token").into());
        canaries.push(request.body["server"]["user_data"].text().into());
        canaries.push(request.body["application_credential"]["secret"].text().into());
    }
    canaries.sort();
    canaries.dedup();
    for canary in canaries.iter().filter(|canary| !canary.is_empty()) {
        // A message that is cut short would hide the whole from a search.
        let piece = canary.get(canary.len() / 4..canary.len() / 4 + 20).unwrap_or(canary);
        assert!(!output.contains(piece), "{canary} is in:\n{}", output.lines().find(|it| it.contains(piece)).unwrap());
    }
}

fn no_token_follows_a_redirect_or_a_link(tier: Tier) {
    let (env, other) = (Env::small(tier), Env::small(tier));
    let redirect = |filter: Value, service: Service| {
        let moved = json!({"action": "refuse", "status": 307, "headers": {"location": other.url(service) + "/moved"}});
        env.faults(json!({"rules": [merged(filter, &moved)]}));
    };
    for service in [Identity, Network, Compute, Image] {
        redirect(json!({"service": service.name()}), service);
        env.upi("plan").exits(1).blames("credentials go only to the catalog's hosts");
    }

    let first = env.api().list(Compute, "/flavors/detail").remove(0);
    let next = format!("{}/v2.1/flavors/detail?marker={}", other.url(Compute), first["id"].text());
    let page = json!({"flavors": [first], "flavors_links": [{"rel": "next", "href": next}]});
    env.faults(json!({"rules": [{"path": "/flavors", "times": 1, "action": "refuse", "status": 200, "reply": page}]}));
    assert!(env.upi("plan").ok().requests.iter().any(|request| request.path.contains("marker=")));
    assert!(other.requests().is_empty(), "{:?}", other.requests());

    // Ignition follows a redirect and leaves its headers behind, and so does the proof.
    redirect(json!({"method": "GET", "path": "/file$|temp_url_sig"}), Image);
    env.upi(BUILD).exits(1).blames("the proof download");
    assert!(!other.requests().is_empty());
    assert!(other.requests().iter().all(|request| request.header("x-auth-token").is_empty()));
}

fn the_clouds_text_cannot_reach_the_terminal(tier: Tier) {
    const NASTY: &str = "be\u{1b}[2J\u{1b}]0;title\u{7}\u{9b}31m\r\u{202e}<&]]>ware";
    let env = Env::built(tier);
    env.add_port(NASTY, json!({}));
    let reply = json!({"NeutronError": {"message": NASTY, "type": NASTY}});
    let rule = json!({
        "method": "DELETE", "path": "/routers", "action": "refuse", "status": 403, "reply": reply,
    });
    env.faults(json!({"rules": [rule]}));
    let output = all_output(&env, "plan --down", 0) + &env.upi("down --yes --junit junit.xml").exits(1).stderr;
    let output = output + &env.read("junit.xml") + &env.read(".upi/events.jsonl");
    assert!(output.contains("ware"));
    assert!(!output.contains(|c: char| c.is_control() && !"\n\t".contains(c) || c == '\u{202e}'), "{output:?}");
    assert!(!env.read("junit.xml").contains("<&"));
}

fn the_users_text_stays_text(tier: Tier) {
    const ODD: &str = "a&name=b#c?d/../%41+\"é\" <x>";
    let env = Env::with(tier, Setup { kind: "4.15", ..Setup::small() });
    let before = env.end_state();
    env.set(json!({"os_network": ODD, "os_port_api": ODD, "os_router": ODD, "os_metadata": {"note": ODD}}));
    env.upi(BUILD).ok();
    assert_eq!(env.api().port(ODD)["network_id"], env.api().named(Network, "/v2.0/networks", ODD)["id"]);
    assert_eq!(env.api().server(&env.name("master-0"))["metadata"]["note"], ODD);
    env.upi(BUILD).ok().writes_nothing();
    env.upi("down --yes").ok();
    assert_eq!(env.end_state(), before);
}
