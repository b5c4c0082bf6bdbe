//! Failures that people have met with other tools. Those of rate limits, servers in ERROR, application credentials
//! and held networks are in `faults.rs`, `secrets.rs` and `shared_project.rs`.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::fake::PASSWORD;
use crate::fake::http::{merged, push};
use crate::scenarios::access::secrets::{shim, status_with};
use crate::support::end_state::{BUILD, each_case};
use crate::support::listener::Port;
use crate::support::pki::PKI;
use crate::support::prelude::*;

scenarios! {
    both: [a_cloud_without_optional_services_is_torn_down],
    fake: [
        a_rerun_issues_a_fresh_token_for_the_shim, a_config_that_is_served_wrongly_boots_nothing,
        the_shim_trusts_each_certificate_of_the_bundle, verify_false_does_nothing_for_ignition,
        a_trailing_slash_in_the_catalog_is_not_doubled, a_closed_glance_is_noticed_and_a_url_will_do,
        stale_ignition_files_are_refused, resolvers_reach_an_existing_subnet, a_password_in_secure_yaml_is_used,
        a_token_is_renewed_before_it_expires, hostnames_are_written_once,
        what_the_cluster_made_goes_but_volumes_only_on_request, a_lost_folder_is_no_obstacle,
    ],
    slow: [ignitions_error_is_read_from_the_console]
}

fn assert_no_bootstrap(env: &Env) {
    assert!(env.api().list(Compute, &format!("/servers?name={}", env.name("bootstrap"))).is_empty());
}

fn a_rerun_issues_a_fresh_token_for_the_shim(tier: Tier) {
    let env = Env::small(tier);
    let rule = json!({"method": "POST", "path": "/servers$", "body": "-bootstrap\"", "action": "kill-before"});
    env.faults(json!({"rules": [rule]}));
    env.upi(BUILD).exits(-9);
    env.settle();
    env.faults(json!({}));
    env.fake().expire_tokens();
    env.upi(BUILD).ok().says("valid until");
    let (path, token) = shim(&env);
    assert_eq!(status_with(&env, &token, Image, "GET", &path), 200);
    assert_eq!(env.user_data("bootstrap")["ignition"]["version"], "3.1.0");
}

fn a_config_that_is_served_wrongly_boots_nothing(tier: Tier) {
    let env = Env::small(tier);
    env.faults(
        json!({"rules": [{"method": "GET", "path": "/file$", "action": "refuse", "status": 200, "reply": "{}"}]}),
    );
    env.upi(BUILD).exits(1).blames("does not serve this cluster's bootstrap config");
    assert_no_bootstrap(&env);
    assert!(env.in_keystone("application_credentials").is_empty());
}

fn inline(resource: &Value) -> String {
    let text = resource["source"].text().split_once("base64,").unwrap().1;
    String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap()
}

fn the_shim_trusts_each_certificate_of_the_bundle(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    env.upi(BUILD).ok();
    let shim = env.user_data("bootstrap");
    let entries = shim["ignition"]["security"]["tls"]["certificateAuthorities"].items();
    let certificates: Vec<String> = entries.iter().map(|entry| inline(entry).trim().to_owned()).collect();
    assert_eq!(certificates, [PKI.unrelated.pem.trim(), PKI.cloud.pem.trim()]);
}

fn verify_false_does_nothing_for_ignition(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    env.set_cloud(json!({"cacert": null, "verify": false}));
    env.upi(BUILD).exits(1).blames("Ignition always verifies certificates");
    assert_no_bootstrap(&env);
}

fn ignitions_error_is_read_from_the_console(tier: Tier) {
    let env = Env::built(tier);
    let line = "GET error: x509: certificate signed by unknown authority";
    env.fake().set_console(&env.name("bootstrap"), &format!("[ 9.1] ignition[812]: {line}\u{1b}[2J\n"));
    env.upi("up").exits(1).blames(line).never_says("\u{1b}");
}

/// Makes each login's catalog give a service this URL.
pub fn register_as(env: &Env, service: crate::fake::http::Service, url: &str) {
    let user = json!({"id": env.api().user_id, "password": PASSWORD});
    let identity = json!({"methods": ["password"], "password": {"user": user}});
    let auth = json!({"auth": {"identity": identity, "scope": {"project": {"id": env.api().project_id}}}});
    let login = env.api().attempt(Identity, "POST", "/v3/auth/tokens", auth);
    let reply: Value = serde_json::from_str(&login.value().to_string().replace(&env.url(service), url)).unwrap();
    let headers = json!({"x-subject-token": login.headers["x-subject-token"].to_str().unwrap()});
    let rule = json!({"path": "/auth/tokens$", "action": "refuse", "status": 201});
    env.faults(json!({"rules": [merged(rule, &json!({"headers": headers, "reply": reply}))]}));
}

fn a_trailing_slash_in_the_catalog_is_not_doubled(tier: Tier) {
    each_case(&["/", "/v2", "/v2/"], |ending| {
        let env = Env::small(tier);
        register_as(&env, Image, &(env.url(Image) + ending));
        env.upi(BUILD).ok();
        assert!(shim(&env).0.starts_with("/v2/images/"));
    });
}

fn a_closed_glance_is_noticed_and_a_url_will_do(tier: Tier) {
    each_case(&["add_image", "upload_image", "download_image"], |denied| {
        // Swift would serve a copy.
        let env = Env::with(tier, Setup::small_on(Options { denied: [*denied, "swift"].into(), ..Options::default() }));
        env.upi(BUILD).exits(1).blames("os_ignition_url");
        assert_no_bootstrap(&env);
        let left = env.end_state();
        assert!(!left.iter().any(|line| line.starts_with("image ") || line.starts_with("one of ")), "{left:#?}");

        let ((port, socket), config) = (Port::open(), env.read("bootstrap.ign"));
        port.serve(socket, None, axum::Router::new().fallback(async move || config));
        let url = format!("http://{}/bootstrap.ign", port.address);
        env.set(json!({"os_ignition_url": url}));
        env.upi(BUILD).ok();
        assert_eq!(env.user_data("bootstrap")["ignition"]["config"]["merge"][0]["source"], url);
    });
}

fn add_certificate_that_ends_in(env: &Env, minutes: i64) {
    let mut params = rcgen::CertificateParams::default();
    let epoch = rcgen::date_time_ymd(1970, 1, 1);
    params.not_after = epoch + Duration::from_secs((jiff::Timestamp::now().as_second() + 60 * minutes) as u64);
    let pem = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
    let contents = json!({"source": format!("data:;base64,{}", BASE64_STANDARD.encode(pem))});
    let mut config: Value = serde_json::from_str(&env.read("bootstrap.ign")).unwrap();
    push(
        &mut config["storage"]["files"],
        json!({"path": "/opt/openshift/tls/kubelet-signer.crt", "contents": contents}),
    );
    env.write("bootstrap.ign", config.to_string());
}

fn stale_ignition_files_are_refused(tier: Tier) {
    let [stale, nearly] = [(); 2].map(|()| Env::small(tier));
    add_certificate_that_ends_in(&stale, -5);
    stale.upi(BUILD).exits(2).blames("expired").says("openshift-install create ignition-configs").writes_nothing();
    add_certificate_that_ends_in(&nearly, 45);
    nearly.upi(BUILD).ok().says("kubelet-signer.crt");
}

fn resolvers_reach_an_existing_subnet(tier: Tier) {
    let env = Env::small(tier);
    env.set(json!({"os_external_dns": null}));
    register_as(&env, Image, &env.url(Image).replace("127.0.0.1", "localhost"));
    env.upi(BUILD).ok().says("os_external_dns");
    assert_eq!(env.own("subnets", "nodes")["dns_nameservers"], json!([]));
    env.set(json!({"os_external_dns": ["198.51.100.53"]}));
    env.upi(BUILD).ok();
    assert_eq!(env.own("subnets", "nodes")["dns_nameservers"], json!(["198.51.100.53"]));
}

fn a_password_in_secure_yaml_is_used(tier: Tier) {
    let env = Env::small(tier);
    let mut auth = env.auth();
    auth.as_object_mut().unwrap().remove("password");
    env.set_cloud(json!({ "auth": auth }));
    env.upi("plan").exits(2).blames("clouds.yaml").says(&env.project).says("password");
    let folder = env.home.path().join(".config/openstack");
    fs::create_dir_all(&folder).unwrap();
    let secure = format!("clouds:\n  {}:\n    auth:\n      password: {PASSWORD}\n", env.project);
    fs::write(folder.join("secure.yaml"), secure).unwrap();
    env.upi("plan").ok();
}

fn a_token_is_renewed_before_it_expires(tier: Tier) {
    let cloud = Options { token_lifetime: Duration::from_secs(3), ..Options::default() };
    let env = Env::with(tier, Setup::small_on(cloud));
    env.upi("up security-groups network").ok();
    env.hypervisor(json!({"boot_seconds": 3.5}));
    let run = env.upi("up compute-nodes").ok();
    // A slow machine may still meet a 401, but the first renewal comes without one.
    let renewal = run.requests.iter().skip(1).position(|request| request.is_login()).unwrap();
    assert!(run.requests[..=renewal].iter().all(|request| request.status != 401), "{run}");
}

fn hostnames_are_written_once(tier: Tier) {
    let env = Env::built(tier);
    let originals = ["bootstrap.ign", "master.ign"].map(|name| env.read(name));
    env.upi("down bootstrap control-plane --yes").ok();
    env.upi(BUILD).ok();
    let uploaded = env.api().send(Image, "GET", &shim(&env).0, &[], "").value();
    for (name, config) in [("bootstrap", uploaded), ("master-1", env.user_data("master-1"))] {
        let files = config["storage"]["files"].items().iter().filter(|file| file["path"] == "/etc/hostname");
        assert_eq!(files.map(|file| inline(&file["contents"]).trim().to_owned()).collect::<Vec<_>>(), [env.name(name)]);
    }
    assert_eq!(["bootstrap.ign", "master.ign"].map(|name| env.read(name)), originals);
}

fn a_cloud_without_optional_services_is_torn_down(tier: Tier) {
    let env = Env::with(tier, Setup::small_on(Options::old_and_minimal()));
    env.set(json!({"os_cp_nodes_number": 1, "os_compute_nodes_number": 0}));
    env.faults(json!({"hide": ["object-store", "load-balancer", "volumev3", "block-storage", "sharev2", "dns"]}));
    env.upi(BUILD).ok();
    let run = env.upi("down --yes").ok();
    assert!(run.requests.iter().all(|request| [Identity, Image, Network, Compute].contains(&request.service)));
    env.assert_nothing_left();
}

fn what_the_cluster_made_goes_but_volumes_only_on_request(tier: Tier) {
    let env =
        Env::with(tier, Setup::small_on(Options { balancer_delay: Duration::from_millis(600), ..Options::default() }));
    let before = env.end_state();
    env.upi(BUILD).ok();
    env.leftovers();
    let run = env.upi("down --yes").ok().says("pvc-shop").says("--delete-volumes");
    let deletions = run.requests.iter().filter(|request| request.service == LoadBalancer && request.is_write());
    assert_eq!(
        deletions.map(|request| (request.path.ends_with("?cascade=true"), request.status)).collect::<Vec<_>>(),
        [(true, 204)]
    );
    assert_eq!(env.end_state(), [before, vec!["volume pvc-shop".into()]].concat());
    env.upi("down --yes --delete-volumes").ok();
    env.assert_nothing_left();
}

fn a_lost_folder_is_no_obstacle(tier: Tier) {
    each_case(&["4.14-kuryr", "4.15", "4.21-dual-stack"], |kind| {
        let env = Env::with(tier, Setup { kind, ..Setup::small() });
        env.upi(BUILD).ok();
        env.leftovers();
        fs::remove_dir_all(&env.dir).and_then(|()| fs::create_dir(&env.dir)).unwrap();
        env.upi("down --yes").exits(2).blames("upi down --infra-id");
        env.upi("list").ok().says(&env.infra_id);
        let down = format!("down --delete-volumes --infra-id {}", env.infra_id);
        env.upi(&down).exits(2).says(&env.name("master-0")).says("--yes").writes_nothing();
        env.upi(&format!("{down} --yes")).ok();
        env.assert_nothing_left();
    });
}
