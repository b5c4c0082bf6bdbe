//! What the bootstrap shim carries: the least access to its config, and no more certificates than fit.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::secrets::shim;
use crate::support::listener::Port;
use crate::support::pki::{PKI, new_key};
use crate::support::prelude::*;

scenarios! {
    both: [
        an_administrators_shim_is_a_members_or_signed_or_refused, a_token_that_leads_to_an_administrators_is_refused,
        a_systems_bundle_installs, a_config_in_swift_is_uploaded_once,
    ],
    fake: [
        without_access_rules_the_least_role_is_found, a_swift_that_is_down_holds_no_install,
        a_plain_token_is_revoked_by_infra_id_and_by_reap, an_administrator_revokes_the_token_in_a_shim,
        a_systems_bundle_suits_the_users_own_host, a_shim_that_cannot_fit_is_refused_first,
        a_root_that_only_this_machine_has_goes_into_the_shim, a_plain_token_that_cannot_be_saved_is_revoked_by_its_run,
    ],
}

const BOOT: &str = "up --until bootstrap";

fn alone(tier: Tier, cloud: Options) -> Env {
    let env = Env::with(tier, Setup { workers: 0, cloud, ..Setup::default() });
    env.set(json!({"os_cp_nodes_number": 1}));
    env
}

fn make_admin_of(env: &Env, project: &str) {
    let role = env.admin().list(Identity, "/v3/roles?name=admin").remove(0);
    let path = format!("/v3/projects/{project}/users/{}/roles/{}", env.api().user_id, role["id"].text());
    env.admin().put(Identity, &path, Value::Null);
}

/// As CI jobs do. Keystone lets such a login make no further credential.
fn log_in_restricted(env: &Env, more: Value) {
    let path = format!("/v3/users/{}/application_credentials", env.api().user_id);
    let admin = env.admin().list(Identity, "/v3/roles?name=admin").remove(0);
    let mut fields = json!({"name": format!("ci-{}", fastrand::u32(..))});
    let token = env.upi("list").ok().requests.last().unwrap().header("x-auth-token").to_owned();
    if roles(env, &token).contains(&"admin".to_owned()) {
        fields["roles"] = json!([{"id": admin["id"]}]);
    }
    let headers = [("x-auth-token", token.as_str()), ("content-type", "application/json")];
    let made = env.api().send(Identity, "POST", &path, &headers, json!({"application_credential": fields}).to_string());
    let made = &made.value()["application_credential"];
    let auth = json!({
        "auth_url": env.auth()["auth_url"], "application_credential_id": made["id"],
        "application_credential_secret": made["secret"],
    });
    env.set_cloud(crate::fake::http::merged(json!({"auth": auth}), &more));
}

fn roles(env: &Env, token: &str) -> Vec<String> {
    let headers = [("x-subject-token", token), ("openstack-identity-access-rules", "1.0")];
    let facts = env.admin().send(Identity, "GET", "/v3/auth/tokens", &headers, "").value();
    let mut names: Vec<String> =
        facts["token"]["roles"].items().iter().map(|role| role["name"].text().into()).collect();
    names.sort();
    names
}

fn bootstraps(env: &Env) -> usize {
    env.api().list(Compute, &format!("/servers?name={}", env.name("bootstrap"))).len()
}

fn an_administrators_shim_is_a_members_or_signed_or_refused(tier: Tier) {
    let env = alone(tier, Options::default());
    make_admin_of(&env, &env.api().project_id);
    env.upi(BOOT).ok();
    assert_eq!(roles(&env, &shim(&env).1), ["member", "reader"]);
    env.upi("down bootstrap --yes").ok();

    log_in_restricted(&env, json!({"has_object_store": false}));
    env.upi("up ignition bootstrap").exits(2).blames("the role `admin`").says("os_ignition_url").writes_nothing();

    env.set_cloud(json!({}));
    log_in_restricted(&env, json!({}));
    env.upi("up ignition bootstrap").ok().says("The shim uses a signed URL");
    let source = env.user_data("bootstrap")["ignition"]["config"]["merge"][0].take();
    assert!(source["source"].text().contains("temp_url_sig=") && source["httpHeaders"].is_null(), "{source}");
    env.forget();
    env.upi("down bootstrap --yes").ok();
    let container = env.api().attempt(ObjectStore, "GET", &format!("/{}", env.name("ignition")), Value::Null);
    assert_eq!(container.status, 404);
}

fn a_token_that_leads_to_an_administrators_is_refused(tier: Tier) {
    let env = alone(tier, Options::default());
    make_admin_of(&env, &env.admin().project_id);
    env.set_cloud(json!({"has_object_store": false}));
    let rule = json!({"method": "POST", "path": "/application_credentials", "action": "refuse", "status": 403});
    env.faults(json!({"rules": [rule]}));
    env.upi(BOOT).exits(1).blames("the role `admin`").says("os_ignition_url");
    assert_eq!(bootstraps(&env), 0);
}

fn without_access_rules_the_least_role_is_found(tier: Tier) {
    let env = alone(tier, Options { access_rules: false, ..Options::default() });
    make_admin_of(&env, &env.api().project_id);
    let run = env.upi(BOOT).ok().says("The shim uses an application credential without access rules");
    let asked = run.requests.iter().filter_map(|request| request.body.get("application_credential"));
    let asked: Vec<&Value> = asked.filter(|it| it["access_rules"].is_null()).map(|it| &it["roles"]).collect();
    assert_eq!(asked, [&json!([{"id": "reader-role"}]), &json!([{"id": "member-role"}])]);
    assert_eq!(roles(&env, &shim(&env).1), ["member", "reader"]);
    assert_eq!(env.in_keystone("application_credentials").len(), 1);
}

fn a_swift_that_is_down_holds_no_install(tier: Tier) {
    let env = alone(tier, Options::default());
    log_in_restricted(&env, json!({}));
    env.faults(json!({"rules": [{"service": "object-store", "action": "refuse", "status": 503}]}));
    env.upi(BOOT).ok().says("The shim cannot use a signed URL").says("The shim uses a plain token");
    let token = shim(&env).1;
    env.upi("down bootstrap --yes").ok();
    assert!(!env.api().accepts_token(&token));
}

fn with_plain_token(tier: Tier) -> (Env, String) {
    let env = alone(tier, Options { denied: ["create_application_credential", "swift"].into(), ..Options::default() });
    env.set(json!({"os_disposable": true}));
    env.upi(BOOT).ok().says("a plain token");
    let token = shim(&env).1;
    assert!(env.api().accepts_token(&token));
    (env, token)
}

fn a_plain_token_is_revoked_by_infra_id_and_by_reap(tier: Tier) {
    for command in ["down --yes --infra-id ID", "reap --yes --older-than 0s"] {
        let (env, token) = with_plain_token(tier);
        env.upi(&command.replace("ID", &env.infra_id)).ok();
        assert!(!env.api().accepts_token(&token), "{command}");
    }
}

fn a_plain_token_that_cannot_be_saved_is_revoked_by_its_run(tier: Tier) {
    let cloud = Options { denied: ["create_application_credential", "swift"].into(), ..Options::default() };
    let env = Env::with(tier, Setup::small_on(cloud));
    env.write(".upi", "not a folder");
    env.guests();
    let run = env.upi("up --until bootstrap-cleanup").ok().says("cannot be saved");
    let proof = run.requests.iter().find(|request| request.method == "GET" && request.path.ends_with("/file"));
    assert!(!env.api().accepts_token(proof.unwrap().header("x-auth-token")));
}

fn an_administrator_revokes_the_token_in_a_shim(tier: Tier) {
    let (env, token) = with_plain_token(tier);
    env.forget();
    make_admin_of(&env, &env.api().project_id);
    env.upi("reap --yes --older-than 0s").ok();
    assert!(!env.api().accepts_token(&token));
}

/// Makes `cacert` as large as a distribution's bundle, with the cloud's CA in the middle.
fn use_large_bundle(env: &Env) {
    let root = |number: usize| {
        let mut params = rcgen::CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, format!("public root {number}"));
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.self_signed(&new_key()).unwrap().pem()
    };
    let mut roots: Vec<String> = (0..400).map(root).collect();
    roots.insert(200, std::fs::read_to_string(env.home.path().join("ca.pem")).unwrap());
    env.write("bundle.pem", roots.concat() + &PKI.cluster.pem);
    env.set_cloud(json!({"cacert": "bundle.pem"}));
}

fn inline(resource: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(resource["source"].text().split_once("base64,").unwrap().1).unwrap())
        .unwrap()
}

fn authorities(env: &Env) -> Vec<String> {
    env.user_data("bootstrap")["ignition"]["security"]["tls"]["certificateAuthorities"]
        .items()
        .iter()
        .map(inline)
        .collect()
}

fn a_systems_bundle_installs(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    use_large_bundle(&env);
    env.guests();
    env.upi("check").ok();
    env.upi(BOOT).ok();
    assert_eq!(authorities(&env), [PKI.cloud.pem.as_str()]);
    env.upi("up --until bootstrap-complete").ok();
}

fn a_systems_bundle_suits_the_users_own_host(tier: Tier) {
    let (env, (port, socket)) = (alone(tier, Options::default()), Port::open());
    use_large_bundle(&env);
    let body = env.read("bootstrap.ign");
    port.serve(socket, Some(PKI.cluster.acceptor()), axum::Router::new().fallback(async move || body));
    env.set(json!({"os_ignition_url": format!("https://localhost:{}/bootstrap.ign", port.address.port())}));
    env.upi(&format!("{BOOT} --skip-shim-proof")).exits(2).blames("only the proof can show").writes_nothing();
    env.upi(BOOT).ok();
    assert_eq!(authorities(&env), [PKI.cluster.pem.as_str()]);
    let files = env.user_data("bootstrap")["storage"]["files"].take();
    let cloud_ca = files.items().iter().find(|file| file["path"].text().ends_with("cloud-ca-cert.pem")).unwrap();
    assert_eq!(inline(&cloud_ca["contents"]), PKI.cloud.pem);
}

fn a_shim_that_cannot_fit_is_refused_first(tier: Tier) {
    let env = alone(tier, Options::default());
    let hosts: Vec<String> = (0..900).map(|number| format!("host-{number}.{}.example", "x".repeat(50))).collect();
    env.set(json!({"os_ignition_proxy": {"https": "http://proxy.invalid:3128", "no_proxy": hosts}}));
    for command in ["check", BOOT] {
        env.upi(command).exits(2).blames("the user data of the bootstrap server").writes_nothing();
    }
}

fn a_root_that_only_this_machine_has_goes_into_the_shim(tier: Tier) {
    let env = alone(tier, Options::default());
    env.set_cloud(json!({"cacert": null}));
    env.start(env.command(BOOT).env("SSL_CERT_FILE", env.home.path().join("ca.pem"))).wait().ok();
    assert_eq!(authorities(&env), [PKI.cloud.pem.as_str()]);
}

fn a_config_in_swift_is_uploaded_once(tier: Tier) {
    let env = alone(tier, Options::default());
    env.set(json!({"os_ignition_host": "swift"}));
    let uploads = || {
        let run = env.upi("up ignition").ok();
        run.requests.iter().filter(|request| request.is_write() && request.path.ends_with("/bootstrap.ign")).count()
    };
    env.upi("up --until network").ok();
    assert_eq!([uploads(), uploads()], [1, 0]);
    let object = format!("/{}/bootstrap.ign", env.name("ignition"));
    assert!(env.api().send(ObjectStore, "PUT", &object, &[], "{}").is_ok());
    assert_eq!(uploads(), 1);
    env.upi("up bootstrap").ok().says("The shim uses a signed URL");
}
