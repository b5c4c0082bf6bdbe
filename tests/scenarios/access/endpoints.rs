//! Which endpoints are used and trusted: certificates that OpenSSL takes, cleartext, and `has_<service>`.

use std::sync::Arc;

use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

use super::cloud_access::{at, counting_server};
use crate::scenarios::building::field_failures::register_as;
use crate::support::listener::Port;
use crate::support::pki::{PKI, new_key};
use crate::support::prelude::*;

scenarios! {
    fake: [
        a_self_signed_endpoint_is_trusted_within_its_names_and_dates, p521_is_named_as_the_cause,
        an_http_endpoint_gets_nothing_after_an_https_login, the_shim_never_points_to_an_http_endpoint,
        the_config_never_follows_a_redirect_to_http, a_service_that_is_turned_off_is_never_asked,
    ],
}

/// As `openssl req -x509` makes it: marked as a CA. It answers 400 once TLS is up.
fn self_signed(name: &str, last_year: i32) -> (String, Port) {
    let (mut params, key) = (rcgen::CertificateParams::new([name.to_owned()]).unwrap(), new_key());
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let certificate = params.self_signed(&key).unwrap();
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
    let config = ServerConfig::builder_with_provider(Arc::new(tokio_rustls::rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    (certificate.pem(), counting_server(Some(Arc::new(config.unwrap()).into())).0)
}

fn a_self_signed_endpoint_is_trusted_within_its_names_and_dates(tier: Tier) {
    let env = Env::new(tier);
    let log_in = |pem: &str, port: &Port| {
        let sample = include_str!("../../inputs/clouds/self-signed-endpoint.yaml");
        std::fs::write(env.clouds_yaml(), sample.replace("127.0.0.1:5000", &port.address.to_string())).unwrap();
        env.write("endpoint.pem", pem);
        env.upi("list --cloud openstack").exits(1)
    };
    let (pem, port) = self_signed("127.0.0.1", 2999);
    log_in(&pem, &port).says("refused the login with 400");
    log_in(&pem, &self_signed("127.0.0.1", 2999).1).says("TLS failed").says("if it is self-signed");
    let (pem, port) = self_signed("other.example", 2999);
    log_in(&pem, &port).says("TLS failed").says("subjectAltName");
    let (pem, port) = self_signed("127.0.0.1", 2001);
    log_in(&pem, &port).says("TLS failed").says("renew the certificate");
}

/// ring cannot make such keys either, so OpenSSL makes them and serves.
fn p521_is_named_as_the_cause(tier: Tier) {
    use std::io::BufRead;
    use std::process::{Command, Stdio};

    let env = Env::new(tier);
    let openssl = |arguments: &str| {
        let mut command = Command::new("openssl");
        command.args(arguments.split(' ')).current_dir(&env.dir).stderr(Stdio::null());
        command
    };
    let make = |name: &str, curve: &str, more: &str| {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:{curve} -nodes -keyout {name}.key -out {name}.pem");
        let subject = format!("-subj /CN={name} -addext subjectAltName=IP:127.0.0.1");
        assert!(openssl(&format!("req -x509 {key} {subject}{more}")).status().unwrap().success());
    };
    make("root", "P-521", "");
    make("leaf", "P-256", " -CA root.pem -CAkey root.key -addext basicConstraints=CA:FALSE");
    for name in ["root", "leaf"] {
        let mut serve =
            openssl(&format!("s_server -www -naccept 1 -accept 127.0.0.1:0 -cert {name}.pem -key {name}.key"));
        let mut server = serve.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = std::io::BufReader::new(server.stdout.take().unwrap()).lines();
        let address = lines.find_map(|line| Some(line.unwrap().strip_prefix("ACCEPT ")?.to_owned())).unwrap();
        at(&env, format!("https://{address}"), json!({"cacert": "root.pem"}));
        let run = env.upi("list");
        server.kill().and_then(|()| server.wait()).unwrap();
        run.exits(1).blames("P-521");
    }
}

fn an_http_endpoint_gets_nothing_after_an_https_login(tier: Tier) {
    let (env, (clear, count)) = (Env::new(tier), counting_server(None));
    let (url, asked) = (format!("http://{}", clear.address), || count.swap(0, std::sync::atomic::Ordering::SeqCst));
    let run = |service, command: &str| {
        register_as(&env, service, &url);
        env.upi(command)
    };
    run(Image, "up").exits(2).blames("in clear").says("`image_interface: public`").writes_nothing();
    run(Share, "up --until bootstrap").ok();
    assert_eq!(asked(), 0);
    for choice in ["interface", "image_interface", "image_endpoint_override"] {
        let value = [("interface", "internal"), ("image_interface", "public")].into_iter().find(|it| it.0 == choice);
        env.set_cloud(json!({choice: value.map_or(url.as_str(), |it| it.1)}));
        run(Image, "plan").exits(1).blames("Glance answered 400");
        assert!(asked() > 0);
    }
}

fn the_shim_never_points_to_an_http_endpoint(tier: Tier) {
    let (env, (clear, count)) = (Env::new(tier), counting_server(None));
    env.set_cloud(json!({"image_endpoint_override": env.url(Image)}));
    register_as(&env, Image, &format!("http://{}", clear.address));
    env.upi("up --until bootstrap").exits(2).blames("in clear").writes_nothing();
    assert_eq!(count.load(std::sync::atomic::Ordering::SeqCst), 0);
}

fn the_config_never_follows_a_redirect_to_http(tier: Tier) {
    let (env, (secure, socket), (clear, count)) = (Env::new(tier), Port::open(), counting_server(None));
    let moved = axum::response::Redirect::temporary(&format!("http://{}/bootstrap.ign", clear.address));
    secure.serve(socket, Some(PKI.cloud.acceptor()), axum::Router::new().fallback(async move || moved));
    env.set(json!({"os_ignition_url": format!("https://{}/bootstrap.ign", secure.address)}));
    env.upi("up --until bootstrap").exits(1).blames("redirects from HTTPS");
    assert_eq!(count.load(std::sync::atomic::Ordering::SeqCst), 0);
}

fn a_service_that_is_turned_off_is_never_asked(tier: Tier) {
    let env = Env::small(tier);
    env.set_cloud(json!({"has_object_store": false, "has_volume": "False", "has_dns": true}));
    assert_eq!(env.upi("config -o json").ok().json()["cloud"]["turned_off"], json!(["block_storage", "object_store"]));
    env.upi("check -e os_ignition_host=swift").exits(2).blames("no Swift");
    env.upi("up --until bootstrap").ok();
    env.upi("down --yes").ok();
    let asked = |service| env.requests().iter().any(|request| request.service == service);
    assert_eq!([ObjectStore, Volume, Dns].map(asked), [false, false, true]);
    env.set_cloud(json!({"has_dns": "never"}));
    env.upi("config").exits(2).blames("has_dns is neither true nor false");
}
