//! Logging in, and the one request path: TLS, proxies, redirects, paging and deadlines.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use crate::support::listener::Port;
use crate::support::pki::PKI;
use crate::support::prelude::*;

scenarios! {
    both: [an_application_credential_builds_and_removes, a_token_builds_and_removes],
    fake: [
        an_unreachable_cloud_gives_its_cause, a_client_certificate_is_presented, a_proxy_is_used, a_redirect_takes_no_token_elsewhere,
        listings_survive_small_pages_and_a_lost_marker, a_hung_request_is_repeated, a_token_is_renewed_before_its_end,
        a_changed_password_costs_one_login,
    ],
}

fn builds_and_removes(env: &Env) {
    env.upi("up --until bootstrap").ok();
    assert_eq!(env.api().server(&env.name("bootstrap"))["status"], "ACTIVE");
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn an_application_credential_builds_and_removes(tier: Tier) {
    let env = Env::new(tier);
    let path = format!("/v3/users/{}/application_credentials", env.api().user_id);
    let made = env.api().create(Identity, &path, json!({"application_credential": {"name": "ci"}}));
    // Keystone refuses a scope beside it, so the project's name must be left out.
    let auth = json!({
        "auth_url": env.url(Identity), "application_credential_id": made["id"], "application_credential_secret": made["secret"],
        "project_name": env.project,
    });
    env.set_cloud(json!({"auth": auth, "auth_type": "v3applicationcredential"}));
    env.upi("up --until bootstrap -v").ok().never_says(made["secret"].text());
    env.upi("down --yes").ok();
    env.api().delete(Identity, &format!("{path}/{}", made["id"].text()));
    env.assert_nothing_left();
}

fn a_token_builds_and_removes(tier: Tier) {
    let env = Env::new(tier);
    let token = env.upi("plan").ok().requests.last().unwrap().header("x-auth-token").to_owned();
    env.set_cloud(json!({"auth": {"auth_url": env.url(Identity), "token": token}}));
    builds_and_removes(&env);
    assert!(env.api().accepts_token(&token));
    env.faults(json!({"rules": [{"service": "network", "action": "refuse", "status": 401}]}));
    assert_eq!(env.upi("plan").exits(1).blames("expired or was revoked").logins(), 0);
}

pub fn at(env: &Env, url: String, more: Value) {
    let auth = crate::fake::http::merged(env.auth(), &json!({"auth_url": url}));
    env.set_cloud(crate::fake::http::merged(json!({"auth": auth}), &more));
}

fn an_unreachable_cloud_gives_its_cause(tier: Tier) {
    // Bound and not listening, so that no other test can take the port.
    let (env, closed) = (Env::new(tier), tokio::net::TcpSocket::new_v4().unwrap());
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    at(&env, format!("https://{}", closed.local_addr().unwrap()), json!({}));
    env.upi("plan").exits(1).blames("cannot reach Keystone").says("refused");
    env.set_cloud(json!({}));
    env.faults(
        json!({"rules": [{"action": "refuse", "status": 200, "reply": "<html>Log in to the dashboard</html>"}]}),
    );
    env.upi("plan").exits(1).blames("not a dashboard");
}

/// A server of the test's own that answers 400 to everything, and counts.
pub fn counting_server(tls: Option<tokio_rustls::TlsAcceptor>) -> (Port, Arc<AtomicUsize>) {
    let ((port, socket), count) = (Port::open(), Arc::new(AtomicUsize::new(0)));
    let counted = count.clone();
    let answer = move || async move {
        counted.fetch_add(1, Ordering::SeqCst);
        http::StatusCode::BAD_REQUEST
    };
    port.serve(socket, tls, axum::Router::new().fallback(answer));
    (port, count)
}

fn a_client_certificate_is_presented(tier: Tier) {
    let (env, mut roots, (certificate, key)) = (Env::new(tier), RootCertStore::empty(), PKI.cloud.issue("server"));
    roots.add(CertificateDer::from_pem_slice(PKI.cluster.pem.as_bytes()).unwrap()).unwrap();
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap())
        .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    let (port, count) = counting_server(Some(Arc::new(config.unwrap()).into()));
    at(&env, format!("https://{}", port.address), json!({}));
    env.upi("plan").exits(1);
    assert_eq!(count.load(Ordering::SeqCst), 0);

    let (certificate, key) = PKI.cluster.issue("operator");
    env.write("client.pem", certificate.pem());
    env.write("client.key", key.serialize_pem());
    at(&env, format!("https://{}", port.address), json!({"cert": "client.pem", "key": "client.key"}));
    env.upi("plan").exits(1).blames("400 Bad Request");
    assert_eq!(count.load(Ordering::SeqCst), 1);
}

fn a_proxy_is_used(tier: Tier) {
    let (env, (proxy, count)) = (Env::with(tier, Setup { tls: false, ..Setup::default() }), counting_server(None));
    let mut command = env.command("plan");
    env.start(command.env("HTTP_PROXY", format!("http://{}", proxy.address))).wait().exits(1).blames("400 Bad Request");
    env.start(command.env("NO_PROXY", "127.0.0.1")).wait().ok();
    assert_eq!(count.load(Ordering::SeqCst), 1);
}

fn a_redirect_takes_no_token_elsewhere(tier: Tier) {
    let (env, (elsewhere, count)) = (Env::new(tier), counting_server(Some(PKI.cloud.acceptor())));
    let redirect = |path: &str, to: String| {
        env.faults(json!({"rules": [{"path": path, "times": 1, "action": "refuse", "status": 307, "headers": {"location": to}}]}));
        env.upi("plan")
    };
    redirect("/extensions", env.url(Network) + "/v2.0/extensions").ok();
    for path in ["/extensions", "/auth/tokens"] {
        redirect(path, format!("https://{}/", elsewhere.address)).exits(1).blames("only to the catalog's hosts");
    }
    assert_eq!(count.load(Ordering::SeqCst), 0);
}

fn listings_survive_small_pages_and_a_lost_marker(tier: Tier) {
    let env = Env::with(tier, Setup { cloud: Options { page_size: 2, ..Options::default() }, ..Setup::default() });
    env.upi("up --until compute-nodes").ok();
    let lose = |path: &str, status: u16| json!({"path": format!("{path}.*marker="), "times": 1, "action": "refuse", "status": status});
    env.faults(json!({"rules": [lose("/ports", 404), lose("/servers", 400)]}));
    let run = env.upi("up --until compute-nodes").ok().writes_nothing();
    assert_eq!(run.requests.iter().filter(|request| request.fault.is_some()).count(), 2);
}

fn a_hung_request_is_repeated(tier: Tier) {
    let env = Env::new(tier);
    env.set_cloud(json!({"api_timeout": 0.5}));
    let once =
        |method: &str, action: &str| json!({"method": method, "path": "/networks", "times": 1, "action": action});
    env.faults(json!({"rules": [once("GET", "hang"), once("POST", "hang-reply")]}));
    env.upi("up --until network -v").ok().says("did not answer");
    env.api().named(Network, "/v2.0/networks", &env.name("network"));
}

fn a_token_is_renewed_before_its_end(tier: Tier) {
    let env = Env::with(
        tier,
        Setup { cloud: Options { token_lifetime: Duration::from_secs(4), ..Options::default() }, ..Setup::default() },
    );
    env.faults(json!({"rules": [{"method": "POST", "path": "/networks", "action": "delay-reply", "seconds": 4}]}));
    let run = env.upi("up --until network").ok();
    let after_the_pause =
        run.requests.iter().find(|request| request.method == "POST" && request.path.ends_with("/subnets")).unwrap();
    assert!(run.logins() > 1 && after_the_pause.status == 201, "{run}");
}

fn a_changed_password_costs_one_login(tier: Tier) {
    let env = Env::new(tier);
    env.faults(json!({"rules": [{"skip": 1, "action": "refuse", "status": 401}]}));
    assert_eq!(env.upi("plan").exits(1).blames("refused the login").logins(), 2);
}
