//! Logins that need a person, and an identity provider that answers as each test has it.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};

use super::secrets::shim;
use crate::fake::PASSWORD;
use crate::fake::http::{Query, merged};
use crate::support::listener::Port;
use crate::support::pki::PKI;
use crate::support::prelude::*;

scenarios! {
    fake: [
        each_missing_key_is_named, a_receipt_is_answered_and_the_shim_needs_no_second_code,
        an_expired_login_asks_a_terminal_and_otherwise_exits, ctrl_c_ends_a_question,
        a_401_that_is_not_about_the_token_asks_nobody, a_refresh_token_carries_a_run_on, a_providers_refusal_shows_no_secret,
        a_discovery_document_is_not_followed_blindly, a_device_login_shows_its_link_and_reports_a_denial,
        an_oauth2_client_adds_its_bearer_token,
    ],
    slow: [a_question_outlasts_the_request_that_raised_it, a_device_slows_down_when_told_to],
}

const QUESTION: &str = "One-time code of";
/// With a flag in front the harness adds no `plan`, for which a code that works once would be spent.
const UP: &str = "--yes up --until network";

type Form = HashMap<String, String>;

/// Gives its replies in turn, and keeps the forms that it got, with any `authorization` among their fields.
struct Provider {
    url: String,
    forms: Arc<Mutex<Vec<Form>>>,
    _port: Port,
}

impl Provider {
    /// `URL` in a reply stands for its own.
    fn with(replies: &[(u16, Value)]) -> Self {
        let ((port, socket), forms) = (Port::open(), Arc::<Mutex<Vec<Form>>>::default());
        let url = format!("https://{}", port.address);
        let replies = replies.iter().map(|(status, body)| (*status, body.to_string().replace("URL", &url)));
        let (replies, kept) = (Arc::new(Mutex::new(VecDeque::from_iter(replies))), Arc::clone(&forms));
        let answer = async move |headers: HeaderMap, body: String| {
            let client = headers.get("authorization").map(|it| ("authorization".into(), it.to_str().unwrap().into()));
            kept.lock().unwrap().push(Query::parse(&body).0.into_iter().chain(client).collect());
            let (status, body) = replies.lock().unwrap().pop_front().unwrap_or((400, String::new()));
            (StatusCode::from_u16(status).unwrap(), body)
        };
        port.serve(socket, Some(PKI.cloud.acceptor()), axum::Router::new().fallback(answer));
        Self { url, forms, _port: port }
    }

    fn serve(&self, env: &Env, auth_type: &str, keys: Value) {
        let usual = json!({
            "identity_provider": "corp", "protocol": "openid", "client_id": "cli", "client_secret": "Client-Secret-1",
            "access_token_endpoint": self.url, "device_authorization_endpoint": self.url,
        });
        env.set_cloud(json!({"auth_type": auth_type, "auth": merged(merged(env.auth(), &usual), &keys)}));
        env.fake().accept_access_token(&env.project, "Access-1");
    }

    fn sent(&self, field: &str) -> Vec<String> {
        self.forms.lock().unwrap().iter().filter_map(|form| form.get(field).cloned()).collect()
    }
}

fn with_passcode(tier: Tier) -> Env {
    let env = Env::small(tier);
    env.fake().demand_passcode(&env.project, "314159");
    env
}

/// The run waits between its first two steps, until `resume`.
fn pause_in_up(env: &Env) {
    env.set(json!({"os_hooks": [{"after": "security-groups", "run": ": > paused; until [ -e go ]; do /bin/sleep 0.02; done"}]}));
}

fn expire_in_the_pause(env: &Env, meanwhile: impl FnOnce()) {
    eventually("the pause", || std::fs::remove_file(env.dir.join("paused")).is_ok());
    env.fake().expire_tokens();
    meanwhile();
    env.write("go", "");
}

fn each_missing_key_is_named(tier: Tier) {
    let env = Env::small(tier);
    for (auth_type, keys, faults) in [
        (
            "v3oidcpassword",
            json!({}),
            &["no identity_provider", "no protocol", "no client_id", "needs discovery_endpoint"][..],
        ),
        (
            "v3oidcdeviceauthz",
            json!({"code_challenge_method": "MD5"}),
            &["device_authorization_endpoint", "S256 or plain"],
        ),
        ("v3oidcaccesstoken", json!({}), &["no access_token"]),
        ("v3oidcauthcode", json!({"discovery_endpoint": "corp"}), &["discovery_endpoint is not a plain http"]),
        ("v3multifactor", json!({}), &["no auth_methods"]),
        ("v3multifactor", json!({"auth_methods": ["v3password", "sms"]}), &["auth_methods has `sms`"]),
        (
            "v3oauth2clientcredential",
            json!({}),
            &["no oauth2_endpoint", "no oauth2_client_id", "no oauth2_client_secret"],
        ),
        ("v3oauth2mtlsclientcredential", json!({}), &["needs a client certificate"]),
        ("v3tokenlessauth", json!({}), &["reaches no service but Keystone"]),
        ("v3samlpassword", json!({}), &["`v3samlpassword` is not supported"]),
    ] {
        env.set_cloud(json!({"auth_type": auth_type, "auth": merged(env.auth(), &keys)}));
        let run = faults.iter().fold(env.upi("check").exits(2).blames("clouds.yaml"), |run, fault| run.blames(fault));
        assert!(run.requests.is_empty(), "{run}");
    }
}

fn a_receipt_is_answered_and_the_shim_needs_no_second_code(tier: Tier) {
    let env = with_passcode(tier);
    env.set_cloud(json!({"has_object_store": false}));
    env.upi("check").exits(2).blames("the login needs a one-time code").blames("OS_PASSCODE");

    let run = env.start(env.command("up --until bootstrap -v").env("OS_PASSCODE", "314159")).wait();
    let run = run.ok().says("multi-factor rules demand password and totp").says("The shim uses a plain token");
    let with_code: Vec<_> = run.requests.iter().filter(|it| it.body.to_string().contains("\"314159\"")).collect();
    assert!(matches!(with_code[..], [only] if !only.header("openstack-auth-receipt").is_empty()), "{run}");
    let token = shim(&env).1;
    assert!(run.requests.iter().all(|it| it.service != Network || it.header("x-auth-token") != token));
    assert!(env.in_keystone("application_credentials").is_empty());
}

fn an_expired_login_asks_a_terminal_and_otherwise_exits(tier: Tier) {
    let env = with_passcode(tier);
    pause_in_up(&env);
    let up = env.start(env.command(UP).env("OS_PASSCODE", "314159"));
    expire_in_the_pause(&env, || {});
    up.wait().exits(1).blames("the login has expired").blames("run the same command again");

    std::fs::remove_file(env.dir.join("go")).unwrap();
    let mut terminal = env.at_terminal(UP);
    terminal.answer(QUESTION, || "271828\n".into());
    terminal.answer(QUESTION, || "314159\n".into());
    expire_in_the_pause(&env, || env.fake().demand_passcode(&env.project, "161803"));
    terminal.answer("The login has expired. One-time code", || "161803\n".into());
    terminal.upi.wait().ok().says("Try the next code").never_says("314159").never_says("161803");
}

fn ctrl_c_ends_a_question(tier: Tier) {
    let env = with_passcode(tier);
    let mut terminal = env.at_terminal(UP);
    terminal.answer(QUESTION, || "\x03".into());
    terminal.upi.wait().exits(130).writes_nothing();
}

fn a_401_that_is_not_about_the_token_asks_nobody(tier: Tier) {
    let env = with_passcode(tier);
    env.faults(json!({"rules": [{"service": "network", "times": 1, "action": "refuse", "status": 401}]}));
    env.start(env.command("plan").env("OS_PASSCODE", "314159")).wait().ok();
}

/// The lease's renewal is the only request during the hook, and it is given up after 20 seconds.
fn a_question_outlasts_the_request_that_raised_it(tier: Tier) {
    let env = with_passcode(tier);
    pause_in_up(&env);
    let mut terminal = env.at_terminal(UP);
    terminal.answer(QUESTION, || "314159\n".into());
    eventually("the pause", || env.dir.join("paused").exists());
    env.fake().expire_tokens();
    terminal.answer("The login has expired. One-time code", || {
        std::thread::sleep(Duration::from_secs(23));
        "314159\n".into()
    });
    env.write("go", "");
    assert_eq!(terminal.upi.wait().ok().stdout.matches("The login has expired").count(), 1);
}

fn a_refresh_token_carries_a_run_on(tier: Tier) {
    let tokens =
        |number: u8| json!({"access_token": format!("Access-{number}"), "refresh_token": format!("Refresh-{number}")});
    let (env, provider) = (Env::small(tier), Provider::with(&[(200, tokens(1)), (200, tokens(2))]));
    provider.serve(&env, "v3oidcpassword", json!({"idp_otp_key": "otp", "passcode": "314159"}));
    pause_in_up(&env);
    let up = env.spawn(UP);
    expire_in_the_pause(&env, || env.fake().accept_access_token(&env.project, "Access-2"));
    up.wait().ok();
    assert_eq!(provider.sent("grant_type"), ["password", "refresh_token"]);
    assert_eq!([provider.sent("otp"), provider.sent("refresh_token")], [["314159"], ["Refresh-1"]]);
    assert_eq!(provider.sent("authorization"), ["Basic Y2xpOkNsaWVudC1TZWNyZXQtMQ=="; 2]);
}

fn a_providers_refusal_shows_no_secret(tier: Tier) {
    let quoted =
        json!({"error": "invalid_grant", "error_description": format!("no {PASSWORD} 314159 Client-Secret-1")});
    let granted = json!({"access_token": "Access-1", "refresh_token": "Refresh-1"});
    let (env, provider) = (Env::small(tier), Provider::with(&[(401, quoted), (200, granted), (200, json!([]))]));
    provider.serve(&env, "v3oidcpassword", json!({"idp_otp_key": "otp", "passcode": "314159"}));
    env.upi("config").ok().says("corp").never_says("Client-Secret-1").never_says("314159");
    env.upi("check").exits(1).blames("invalid_grant: no [hidden] [hidden] [hidden]");
    let rule = json!({"service": "network", "action": "refuse", "status": 403, "reply": "no Access-1 Refresh-1"});
    env.faults(json!({"rules": [rule]}));
    env.upi("plan").exits(1).blames("no [hidden] [hidden]");
    env.upi("plan").exits(1).blames("it has no `access_token`");
}

fn a_discovery_document_is_not_followed_blindly(tier: Tier) {
    let env = Env::small(tier);
    for (document, fault) in [
        (json!({"token_endpoint": "URL", "grant_types_supported": ["implicit"]}), "does not list the grant `password`"),
        (json!({"token_endpoint": env.url(Identity)}), "secrets would travel in clear"),
        (json!({}), "has no `token_endpoint`"),
    ] {
        let provider = Provider::with(&[(200, document)]);
        provider.serve(
            &env,
            "v3oidcpassword",
            json!({"discovery_endpoint": provider.url, "access_token_endpoint": null}),
        );
        assert!(env.upi("check").exits(1).blames(fault).requests.is_empty());
        assert!(provider.sent("password").is_empty());
    }
}

/// With only what the RFC demands, and the shortest interval.
fn device_offer() -> (u16, Value) {
    let codes = json!({"device_code": "Device-1", "user_code": "WDJB-MJHT", "verification_uri": "URL/device"});
    (200, merged(codes, &json!({"expires_in": 600, "interval": 1})))
}

fn a_device_login_shows_its_link_and_reports_a_denial(tier: Tier) {
    let (env, provider) =
        (Env::small(tier), Provider::with(&[device_offer(), (400, json!({"error": "access_denied"}))]));
    provider.serve(&env, "v3oidcdeviceauthz", json!({"client_secret": null, "code_challenge_method": "plain"}));
    let link = format!("open {}/device and confirm the code WDJB-MJHT", provider.url);
    env.upi("check --quiet").exits(1).says(&link).blames("access_denied");
    assert_eq!(provider.sent("client_id"), ["cli"; 2]);
    assert!(
        matches!(&provider.sent("code_verifier")[..], [verifier] if provider.sent("code_challenge") == [&**verifier])
    );
}

fn a_device_slows_down_when_told_to(tier: Tier) {
    let wait = |error: &str| (400, json!({"error": error}));
    let replies =
        [device_offer(), wait("authorization_pending"), wait("slow_down"), (200, json!({"access_token": "Access-1"}))];
    let (env, provider) = (Env::small(tier), Provider::with(&replies));
    provider.serve(&env, "v3oidcdeviceauthz", json!({}));
    pause_in_up(&env);
    let up = env.spawn(UP);
    expire_in_the_pause(&env, || env.fake().accept_access_token(&env.project, "Access-2"));
    up.wait().exits(1).blames("a new one needs an approval in a browser, and there is no terminal");
    assert_eq!(provider.sent("device_code"), ["Device-1"; 3]);
}

fn an_oauth2_client_adds_its_bearer_token(tier: Tier) {
    let (env, provider) = (Env::small(tier), Provider::with(&[(200, json!({"access_token": "Access-1"}))]));
    let path = format!("/v3/users/{}/application_credentials", env.api().user_id);
    let made = env.api().create(Identity, &path, json!({"application_credential": {"name": "ci"}}));
    let keys = json!({"oauth2_endpoint": provider.url, "oauth2_client_id": made["id"], "oauth2_client_secret": made["secret"]});
    provider.serve(&env, "v3oauth2clientcredential", keys);
    let run = env.upi("plan").ok();
    assert!(run.requests.iter().all(|it| it.is_login() || it.header("authorization") == "Bearer Access-1"), "{run}");
}
