//! The cluster's own application credential, from before the installer to `down`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::fake::PASSWORD;
use crate::scenarios::inputs::prepare::fresh;
use crate::support::lab::run as lab_run;
use crate::support::prelude::*;

scenarios! {
    both: [it_is_made_once_and_goes_last, it_is_rotated_without_a_moment_in_which_the_cluster_has_none],
    fake: [a_killed_run_leaves_no_stray, the_installer_sees_nothing_of_the_users_login],
    lab: [single_sign_on_reaches_the_installer_as_a_credential],
    slow: [a_rotation_that_is_killed_at_any_write_is_cleaned_up],
}

const FILE: &str = "auth/clouds.yaml";
const ROOT: &str = "/api/v1/namespaces/kube-system/secrets/openstack-credentials";
const COPY: &str = "/api/v1/namespaces/default/secrets/openstack-cloud-credentials";
const REQUESTS: &str = "/apis/cloudcredential.openshift.io/v1/namespaces/default/credentialsrequests";

/// The lab's Kubernetes outlives a test, and the next one's `upi test` would find these.
struct Tidy<'a>(&'a Env);

impl Drop for Tidy<'_> {
    fn drop(&mut self) {
        for path in [ROOT, COPY, &format!("{REQUESTS}/mine")] {
            self.0.kube().attempt("DELETE", path, Value::Null).ok();
        }
    }
}

fn ours(env: &Env) -> Vec<Value> {
    let all = env.in_keystone("application_credentials").into_iter();
    all.filter(|it| it["name"].text().starts_with("upi-cluster:")).collect()
}

fn auth_in(text: &str) -> Value {
    let document: Value = serde_saphyr::from_str(text).unwrap();
    document["clouds"].as_object().unwrap().values().next().unwrap()["auth"].clone()
}

fn held(env: &Env, secret: &str, key: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(env.kube().get(secret)["data"][key].text()).unwrap()).unwrap()
}

/// As if `credentials create` had come before the installer.
fn create_beforehand(env: &Env) {
    let earlier = env.home.path().join("earlier");
    fs::create_dir(&earlier).unwrap();
    env.upi(&format!("credentials create --dir {}", earlier.display())).ok();
    fs::copy(earlier.join(FILE), env.dir.join(FILE)).unwrap();
}

/// The installer's Secret with `auth`, and an operator's request with its copy.
fn store(env: &Env, auth: Value) {
    let entry = json!({"auth": auth, "region_name": "RegionOne", "cacert": "/etc/kubernetes/ca-bundle.pem"});
    let conf =
        format!("[Global]\nauth-url = \"x\"\nusername = \"me\"\npassword = \"{PASSWORD}\"\nregion = \"RegionOne\"\n");
    let clouds = BASE64_STANDARD.encode(json!({"clouds": {"openstack": entry}}).to_string());
    for path in [ROOT, COPY] {
        let (collection, name) = path.rsplit_once('/').unwrap();
        let data = json!({"clouds.yaml": clouds, "clouds.conf": BASE64_STANDARD.encode(&conf)});
        env.kube().call(
            "POST",
            collection,
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}),
        );
    }
}

fn request_a_copy(env: &Env) {
    let spec = json!({"providerSpec": {"kind": "OpenStackProviderSpec"}, "secretRef": {"namespace": "default", "name": "openstack-cloud-credentials"}});
    let request = json!({"apiVersion": "cloudcredential.openshift.io/v1", "kind": "CredentialsRequest", "metadata": {"name": "mine"}, "spec": spec});
    env.kube().call("POST", REQUESTS, request);
}

fn it_is_made_once_and_goes_last(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    env.upi("credentials create").exits(2).blames("the installer has run").writes_nothing();
    create_beforehand(&env);
    let earlier = env.home.path().join("earlier");
    let secret = auth_in(&env.read(FILE))["application_credential_secret"].text().to_owned();
    env.upi(&format!("credentials create -vv --dir {}", earlier.display())).ok().writes_nothing().never_says(&secret);
    assert_eq!(earlier.join(FILE).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!env.read(FILE).contains(PASSWORD));
    let [made] = &ours(&env)[..] else { panic!("{:?}", ours(&env)) };
    assert!(made["expires_at"].is_null() && made["unrestricted"] != true, "{made}");

    // The file alone logs in, and cannot be used to make more.
    let as_cluster = |command: &str| env.start(env.command(command).env("OS_CLIENT_CONFIG_FILE", FILE)).wait();
    as_cluster("list").ok().says(&format!("project {}", env.project));
    as_cluster("credentials rotate").exits(2).blames("restricted");

    let neighbour = env.neighbour(Setup::small());
    create_beforehand(&neighbour);
    env.upi("up --until compute-nodes").ok();
    env.upi("down bootstrap --yes").ok();
    env.upi("plan --down").ok().says(made["name"].text());
    let down = neighbour.upi(&format!("down --infra-id {} --yes", env.infra_id)).ok();
    let deletions: Vec<_> =
        down.requests.iter().filter(|it| it.method == "DELETE" && !it.path.contains("/tags")).collect();
    assert!(deletions[deletions.len() - 2].path.ends_with(made["id"].text()), "{deletions:#?}");
    assert_eq!(ours(&env).len(), 1);
    env.upi("up --until compute-nodes").exits(2).blames("no longer logs in").writes_nothing();
    neighbour.upi("down --yes").ok();
    assert_eq!(ours(&env).len(), 0, "that of a cluster that was never built is left");
}

fn it_is_rotated_without_a_moment_in_which_the_cluster_has_none(tier: Tier) {
    let env = Env::installed(tier, 2, json!({}));
    let _tidy = Tidy(&env);
    env.upi("test").ok().never_says("credential");
    env.upi("credentials rotate").exits(2).blames("nothing to rotate").writes_nothing();
    store(&env, env.auth());
    env.upi("test").ok().says("ok    credential");

    env.upi("credentials rotate").ok().says("revoke the cluster's old one yourself");
    let first = ours(&env).remove(0);
    for (key, kept) in [("clouds.yaml", "ca-bundle.pem"), ("clouds.conf", "region = \"RegionOne\"")] {
        let text = held(&env, ROOT, key);
        assert!(text.contains(first["id"].text()) && text.contains(kept) && !text.contains(PASSWORD), "{text}");
    }
    env.upi("plan --check").ok();

    request_a_copy(&env);
    let rotation = env.spawn("credentials rotate -vv");
    rotation.until_it_says("yet to be copied into default/openstack-cloud-credentials");
    assert_eq!(ours(&env).len(), 2);
    env.kube().call("PATCH", COPY, json!({"data": env.kube().get(ROOT)["data"]}));
    let auth = auth_in(&held(&env, ROOT, "clouds.yaml"));
    rotation
        .wait()
        .ok()
        .never_says(auth["application_credential_secret"].text())
        .never_says("warning: the application");
    let [second] = &ours(&env)[..] else { panic!("{:?}", ours(&env)) };
    assert_eq!(second["id"], auth["application_credential_id"]);
    env.upi("test").ok();

    env.api().delete(
        Identity,
        &format!("/v3/users/{}/application_credentials/{}", second["user_id"].text(), second["id"].text()),
    );
    env.upi("test").exits(3).says("FAIL  credential").says("`upi credentials rotate`");
    env.kube().call("DELETE", COPY, Value::Null);
    env.upi("credentials rotate").ok().says("is gone, or can only be deleted");
    env.upi("test").ok();
    env.stop_guests();
    env.upi("down --yes").ok();
    assert_eq!(ours(&env).len(), 0);
}

fn a_killed_run_leaves_no_stray(tier: Tier) {
    for fault in ["kill-before", "kill-after", "drop-reply"] {
        let env = fresh(tier, &[]);
        env.at_write(1, fault);
        env.upi("credentials create");
        env.faults(json!({}));
        env.upi("credentials create").ok();
        let [made] = &ours(&env)[..] else { panic!("{fault}: {:?}", ours(&env)) };
        assert_eq!(made["id"], auth_in(&env.read(FILE))["application_credential_id"]);
    }
    let env = fresh(tier, &[]);
    env.write(FILE, "mine");
    env.upi("credentials create").exits(2).blames("is not one that upi wrote").writes_nothing();
    assert_eq!(env.read(FILE), "mine");
}

fn a_rotation_that_is_killed_at_any_write_is_cleaned_up(tier: Tier) {
    let env = Env::small(tier);
    create_beforehand(&env);
    env.guests();
    env.upi("up").ok();
    store(&env, auth_in(&env.read(FILE)));
    let writes = env.upi("credentials rotate").ok().writes();
    assert!(writes >= 4);
    for (nth, fault) in (1..=writes).flat_map(|nth| ["kill-before", "kill-after"].map(|fault| (nth, fault))) {
        env.at_write(nth, fault);
        assert_ne!(env.upi("credentials rotate").code, 0, "{fault} at {nth}");
        env.faults(json!({}));
        env.upi("test").says("ok    credential");
        env.upi("credentials rotate").ok();
        let [left] = &ours(&env)[..] else { panic!("{fault} at {nth}: {:?}", ours(&env)) };
        assert_eq!(left["id"], auth_in(&env.read(FILE))["application_credential_id"]);
        assert!(held(&env, ROOT, "clouds.yaml").contains(left["id"].text()));
    }
}

fn the_installer_sees_nothing_of_the_users_login(tier: Tier) {
    let env = fresh(tier, &[]);
    env.upi("init").ok();
    env.upi("prepare").ok().never_says("clouds.yaml");
    assert_eq!(ours(&env).len(), 0);

    let token =
        json!({"auth_url": env.auth()["auth_url"], "token": env.api().another_token(), "project_name": env.project});
    env.set_cloud(json!({"auth_type": "v3token", "auth": token}));
    env.upi("prepare").ok().says("(cd ./auth && env -u OS_C").says("create manifests --dir ..");
    assert_eq!(ours(&env).len(), 1);

    let mut prepare = env.command("prepare");
    env.write("auth/create", "{ pwd; env; echo \"$@\"; } >../seen; exit 1");
    prepare.env("PATH", format!("{}:/usr/bin", env.path_with_installer("/bin/sh".as_ref()).display()));
    env.start(prepare.env("OS_PASSWORD", PASSWORD)).wait().exits(1);
    let (seen, dir) = (env.read("seen"), env.dir.canonicalize().unwrap().display().to_string());
    assert!(
        seen.contains(&format!("OS_CLIENT_CONFIG_FILE={dir}/{FILE}\n")) && seen.ends_with(&format!("--dir {dir}\n")),
        "{seen}"
    );
    assert!(!seen.contains(PASSWORD), "{seen}");
}

fn single_sign_on_reaches_the_installer_as_a_credential(tier: Tier) {
    lab_run(&["logins", "start"]);
    for (kind, refusal) in [
        ("oidc-code", ""),
        ("receipt", "multi-factor rules"),
        ("oidc-grouped", "single sign-on's groups"),
        ("trust", "trust"),
    ] {
        let env = fresh(tier, &[]);
        env.upi("init --workers 2").ok();
        env.set(json!({"os_generation": "4.21"}));
        fs::write(env.clouds_yaml(), lab_run(&["logins", "entry", kind, &env.project])).unwrap();
        let mut prepare = env.prepare_command("4.21");
        if kind == "receipt" {
            prepare.env("OS_PASSCODE", lab_run(&["logins", "passcode", &format!("{}-{kind}", env.project)]).trim());
        }
        let run = env.start(&mut prepare).wait();
        if !refusal.is_empty() {
            run.exits(1).blames("application credential").says(refusal);
            continue;
        }
        run.ok();
        let (auth, manifests) = (auth_in(&env.read(FILE)), env.manifests_in_bootstrap());
        let stored: Value = serde_saphyr::from_str(&manifests["openshift/99_cloud-creds-secret.yaml"]).unwrap();
        let stored = String::from_utf8(BASE64_STANDARD.decode(stored["data"]["clouds.yaml"].text()).unwrap()).unwrap();
        assert_eq!(auth_in(&stored), auth, "{kind}");
        let who = lab_run(&["logins", "whoami", env.dir.join(FILE).to_str().unwrap(), &env.project]);
        assert!(who.contains(&env.api().project_id), "{kind}: {who}");
    }
}
