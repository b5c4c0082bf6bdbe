//! `clouds.yaml` and `OS_*`. Each file of `tests/inputs/clouds/` is read as its header says.

use std::path::Path;

use crate::support::prelude::*;
use crate::support::run::Run;

scenarios! {
    fake: [
        each_sample_logs_in_as_its_header_says, a_missing_password_or_profile_is_named, a_list_of_regions_limits_the_choice,
        an_override_moves_only_its_service, verify_false_wins_over_cacert, the_variables_alone_are_enough,
        the_cloud_is_chosen_in_order, every_fault_in_the_file_is_told_at_once, any_way_of_saving_reads_the_same,
        a_misspelt_project_or_region_does_not_mean_the_default,
    ],
}

fn plain(tier: Tier) -> Env {
    Env::with(tier, Setup { tls: false, ..Setup::default() })
}

fn sample(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inputs/clouds").join(name)).unwrap()
}

/// Puts a sample into the working directory, pointing at this test's Keystone.
fn place(env: &Env, name: &str, target: &str) {
    env.write(
        target,
        sample(name).replace("5000/identity", "5000").replace("http://127.0.0.1:5000", &env.url(Identity)),
    );
}

fn upi(env: &Env, arguments: &str, variables: &[(&str, &str)]) -> Run {
    let mut command = env.command(arguments);
    command.env_remove("OS_CLIENT_CONFIG_FILE").env("OS_CLOUD", "openstack").envs(variables.iter().copied());
    env.start(&mut command).wait()
}

fn shown(env: &Env, variables: &[(&str, &str)]) -> Value {
    let run = upi(env, "config --output json", variables).ok().never_says("fake-password").never_says("fake-secret");
    assert!(run.requests.is_empty(), "{run}");
    run.json()["cloud"].take()
}

fn each_sample_logs_in_as_its_header_says(tier: Tier) {
    let (env, domain) = (plain(tier), json!({"name": "Default"}));
    let password = |name: &str, password: &str, project: Value| {
        let user = json!({"name": name, "domain": domain, "password": password});
        json!({"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}})
    };
    let demo = password("demo", "fake-password", json!({"name": "demo", "domain": domain}));
    let credential = json!({"id": "f".repeat(32), "secret": "fake-secret"});
    let mut deputy = password("deputy", "fake-password", Value::Null);
    deputy["scope"] = json!({"OS-TRUST:trust": {"id": "0123456789abcdef".repeat(2)}});
    place(&env, "profile.clouds-public.yaml", "clouds-public.yaml");
    for (name, auth) in [
        (
            "application-credential.yaml",
            json!({"identity": {"methods": ["application_credential"], "application_credential": credential}}),
        ),
        ("auth-url-without-version.yaml", demo.clone()),
        ("numeric-values.yaml", password("1001", "123456", json!({"name": "7000123412341234", "domain": domain}))),
        ("regions-list.yaml", demo.clone()),
        ("profile.yaml", demo),
        ("trust.yaml", deputy),
        ("horizon-download.yaml", password("demo", "fake-password", json!({"id": "0a1b2c3d".repeat(4)}))),
    ] {
        if name.starts_with("horizon") {
            place(&env, "horizon-download.secure.yaml", "secure.yaml");
        }
        place(&env, name, "clouds.yaml");
        assert!(shown(&env, &[])["region_name"].text().eq_ignore_ascii_case("RegionOne"), "{name}");
        // The cloud has no such user, and a refused login is not repeated.
        let run = upi(&env, "plan", &[]).exits(1).blames("refused the login");
        let sent: Vec<_> = run.requests.iter().map(|request| (request.path.as_str(), &request.body["auth"])).collect();
        assert_eq!(sent, [("/v3/auth/tokens", &auth)], "{name}");
    }
}

fn a_missing_password_or_profile_is_named(tier: Tier) {
    let env = plain(tier);
    place(&env, "horizon-download.yaml", "clouds.yaml");
    let run = upi(&env, "plan", &[])
        .exits(2)
        .blames("clouds.yaml: the cloud `openstack` has no password")
        .says("secure.yaml");
    assert!(run.requests.is_empty(), "{run}");
    assert_eq!(shown(&env, &[("OS_PASSWORD", "fake-password"), ("OS_USERNAME", "stale")])["username"], "demo");
    place(&env, "profile.yaml", "clouds.yaml");
    upi(&env, "plan", &[]).exits(2).blames("clouds.yaml:8").says("`examplecloud`");
}

fn a_list_of_regions_limits_the_choice(tier: Tier) {
    let env = plain(tier);
    place(&env, "regions-list.yaml", "clouds.yaml");
    assert_eq!(shown(&env, &[("OS_REGION_NAME", "RegionTwo")])["region_name"], "RegionTwo");
    upi(&env, "config", &[("OS_REGION_NAME", "Mars")]).exits(2).blames("`Mars`").says("RegionOne, RegionTwo");
    env.set_cloud(json!({"region_name": "Mars"}));
    env.upi("plan").exits(2).blames("no region `Mars`").says("RegionOne");
}

fn an_override_moves_only_its_service(tier: Tier) {
    let env = plain(tier);
    place(&env, "interface-and-override.yaml", "clouds.yaml");
    let cloud = shown(&env, &[]);
    assert_eq!([&cloud["interface"], &cloud["endpoint_overrides"]["network"]], ["internal", "http://127.0.0.1:19696/"]);

    // The same proxy under another name shows which requests took the override.
    let by_name = |service| env.url(service).replace("127.0.0.1", "localhost") + "/";
    env.set_cloud(json!({"interface": "internal", "network_endpoint_override": by_name(Network), "image_endpoint_override": by_name(Image)}));
    let run = env.upi("up --until bootstrap").ok();
    for request in run.requests.iter().filter(|request| !request.path.ends_with("/file")) {
        assert_eq!(
            request.header("host").starts_with("localhost"),
            [Network, Image].contains(&request.service),
            "{request:?}"
        );
        assert_eq!(request.header("user-agent"), concat!("upi/", env!("CARGO_PKG_VERSION")));
    }
    let shim = env.user_data("bootstrap");
    assert!(
        shim["ignition"]["config"]["merge"][0]["source"].text().starts_with(&format!("{}/v2/images/", env.url(Image))),
        "{shim}"
    );
}

fn verify_false_wins_over_cacert(tier: Tier) {
    let (env, unrelated) = (Env::new(tier), &crate::support::pki::PKI.unrelated.pem);
    place(&env, "cacert-with-verify-false.yaml", "clouds.yaml");
    upi(&env, "config", &[]).exits(2).blames("ca-bundle.pem");
    env.write("ca-bundle.pem", unrelated);
    assert_eq!(shown(&env, &[])["verify"], false);

    env.set_cloud(json!({"cacert": "ca-bundle.pem"}));
    env.upi("plan").exits(1).blames("TLS failed").says("cacert");
    env.set_cloud(json!({"cacert": "ca-bundle.pem", "verify": false}));
    // Ignition verifies whatever clouds.yaml says, and so does the proof.
    env.upi("up --until bootstrap").exits(1).blames("Ignition always verifies").says("TLS failed");
    env.write("ca-bundle.pem", std::fs::read(env.home.path().join("ca.pem")).unwrap());
    env.upi("up --until bootstrap").ok();
    assert_eq!(env.user_data("bootstrap")["ignition"]["security"]["tls"]["certificateAuthorities"].items().len(), 2);
}

fn the_variables_alone_are_enough(tier: Tier) {
    let env = Env::new(tier);
    let mut command = env.command("up security-groups");
    command.env_remove("OS_CLOUD").env_remove("OS_CLIENT_CONFIG_FILE").env("OS_CACERT", env.home.path().join("ca.pem"));
    command.envs(
        env.auth().as_object().unwrap().iter().map(|(key, value)| (format!("OS_{}", key.to_uppercase()), value.text())),
    );
    env.start(command.env("OS_TENANT_NAME", "stale")).wait().ok().says("envvars");
    env.start(command.env_remove("OS_PASSWORD")).wait().exits(2).blames("export OS_PASSWORD");
}

fn the_cloud_is_chosen_in_order(tier: Tier) {
    let env = plain(tier);
    assert_eq!(shown(&env, &[("OS_CLOUD", "")]), Value::Null);
    let entry = json!({"auth": env.auth()});
    let clouds = json!({"clouds": {"flag": entry, "variable": entry, &env.project: entry}});
    let folder = env.home.path().join(".config/openstack");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("clouds.json"), clouds.to_string()).unwrap();
    assert_eq!(
        upi(&env, "config --output json --cloud flag", &[("OS_CLOUD", "variable")]).json()["cloud"]["name"],
        "flag"
    );
    assert_eq!(shown(&env, &[("OS_CLOUD", "variable")])["name"], "variable");
    assert_eq!(shown(&env, &[("OS_CLOUD", ""), ("OS_AUTH_URL", "http://stale.invalid")])["name"], env.project);
    let mistyped = [("OS_CLOUD", "flag"), ("OS_CLIENT_CONFIG_FILE", "cluods.yaml")];
    upi(&env, "list", &mistyped).exits(2).blames("cluods.yaml, which does not exist");
    upi(&env, "config", &[]).exits(2).blames("has no cloud `openstack`").says("flag, ");
}

fn every_fault_in_the_file_is_told_at_once(tier: Tier) {
    let env = plain(tier);
    let text = "clouds:\n  openstack:\n    auth:\n      auth_url: cloud.example:5000\n      username: demo\n      pasword: fake-password\n    \
                interface: outer\n    verify: maybe\n    cacert: inventory.yaml\n";
    env.write("clouds.yaml", text);
    let run = upi(&env, "config", &[]).exits(2).never_says("fake-password");
    [
        "clouds.yaml:4: auth_url",
        "clouds.yaml:6 has `pasword`",
        "clouds.yaml:7: interface",
        "clouds.yaml:8: verify",
        "clouds.yaml:9: cacert",
    ]
    .into_iter()
    .fold(run, Run::says);
}

fn a_misspelt_project_or_region_does_not_mean_the_default(tier: Tier) {
    let env = plain(tier);
    for (key, typed, cause) in [
        ("project_name:", "project-nmae:", "did you mean `project_name`?"),
        ("region_name:", "Region_Name:", "did you mean `region_name`?"),
        ("project_name:", "system_scope:", "system_scope gives no project"),
    ] {
        env.write("clouds.yaml", sample("numeric-values.yaml").replace(key, typed));
        upi(&env, "config", &[]).exits(2).blames("clouds.yaml:").says(cause);
    }
}

fn any_way_of_saving_reads_the_same(tier: Tier) {
    let (env, text) = (plain(tier), sample("numeric-values.yaml").replace("username: 1001", "username: Zoë"));
    env.write("clouds.yaml", &text);
    let clean = shown(&env, &[]);
    assert_eq!(clean["username"], "Zoë");
    let windows = format!("\u{feff}---\n{text}...\n").replace('\n', "\r\n");
    let merged = text
        .replace("clouds:\n", "shared: &shared {region_name: RegionOne}\nclouds:\n")
        .replace("    region_name: RegionOne", "    <<: *shared");
    for bytes in
        [windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes(), merged.into_bytes()]
    {
        env.write("clouds.yaml", bytes);
        assert_eq!(shown(&env, &[]), clean);
    }
}
