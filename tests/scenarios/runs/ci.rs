//! What a CI job leans on: evidence, cleaning up after failure, many clusters in one project, and the example jobs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::output::{junit, outcome};
use crate::fake::PASSWORD;
use crate::support::prelude::*;
use crate::support::run::{Running, binary};

scenarios! {
    both: [reap_removes_only_clusters_made_disposable],
    fake: [
        gather_keeps_evidence_and_no_secret,
        gather_writes_what_it_can,
        down_on_failure_gathers_and_then_removes,
        down_on_failure_follows_a_timeout_but_not_a_signal,
    ],
    lab: [ten_clusters_share_a_project],
    slow: [
        down_on_failure_spares_what_is_not_a_failed_disposable_install,
        ten_clusters_share_a_project,
        the_shell_job_always_cleans_up,
        the_workflows_commands_run,
        the_release_archive_unpacks_and_runs,
    ],
}

const UP: &str = "up --until compute-nodes";
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn compact() -> Setup {
    Setup { workers: 0, ..Setup::default() }
}

/// The archive's files, by their names below its one folder.
pub fn unpack(path: &Path) -> BTreeMap<String, String> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(path).unwrap()));
    let files = archive.entries().unwrap().map(Result::unwrap).map(|mut entry| {
        let mut text = String::new();
        entry.read_to_string(&mut text).unwrap();
        (entry.path().unwrap().to_str().unwrap().split_once('/').unwrap().1.to_owned(), text)
    });
    files.collect()
}

#[track_caller]
fn file<'a>(files: &'a BTreeMap<String, String>, start: &str, end: &str) -> &'a str {
    let found = files.iter().find(|(name, _)| name.starts_with(start) && name.ends_with(end));
    found.unwrap_or_else(|| panic!("no {start}*{end} in {:?}", files.keys())).1
}

fn listed(env: &Env) -> BTreeMap<String, Value> {
    let document = env.upi("list --output json").ok().writes_nothing().json();
    document["clusters"]
        .items()
        .iter()
        .map(|cluster| (cluster["infra_id"].text().to_owned(), cluster.clone()))
        .collect()
}

fn reap_removes_only_clusters_made_disposable(tier: Tier) {
    let doomed = Env::with(tier, compact());
    let [lasting, marked_late, protected] = [(); 3].map(|()| doomed.neighbour(compact()));
    lasting.upi("up security-groups").ok();
    marked_late.upi("up security-groups").ok();
    marked_late.upi("up security-groups -e os_disposable=true").ok();
    protected.upi("up security-groups -e os_disposable=true").ok();
    protected.upi("up security-groups -e os_disposable=true -e os_protected=true").ok();
    let before = doomed.snapshot();
    doomed.upi("up --until bootstrap -e os_disposable=true").ok();

    let clusters = listed(&lasting);
    let facts =
        |env: &Env| ["phase", "servers", "built_by_upi", "disposable"].map(|key| clusters[&env.infra_id][key].clone());
    assert_eq!(json!(facts(&doomed)), json!(["building", 1, true, true]));
    assert_eq!(json!(facts(&marked_late)), json!(["building", 0, true, false]));
    assert_eq!((clusters.len(), &clusters[&protected.infra_id]["protected"]), (4, &json!(true)));

    lasting.upi("reap --older-than 1h --yes").ok().says("No disposable cluster").writes_nothing();
    let planned = format!("delete server {}", doomed.name("bootstrap"));
    lasting
        .upi("reap --older-than 0s --dry-run --yes")
        .ok()
        .says(&planned)
        .never_says(&protected.infra_id)
        .writes_nothing();
    lasting.upi("reap --older-than 0s").exits(2).says(&planned).says("--yes").writes_nothing();
    lasting.upi("reap --older-than 0s --yes").ok().says(&format!("reaped: {}", doomed.infra_id));
    assert_eq!(doomed.snapshot(), before);
}

fn gather_keeps_evidence_and_no_secret(tier: Tier) {
    let env = Env::of(tier, "4.14", 2);
    let neighbour = env.neighbour(compact());
    neighbour.upi("up --until bootstrap").ok();
    env.hypervisor(json!({"fail": {"worker-1": 9}}));
    env.guests();
    env.upi(UP).exits(1);
    eventually("a worker's request", || !env.kube().csrs().is_empty());
    let pull_secret = "Y2FuYXJ5OnB1bGwtc2VjcmV0";
    env.write(
        "install-config.yaml.orig",
        format!(r#"pullSecret: '{{"auths": {{"r": {{"auth": "{pull_secret}"}}}}}}'"#),
    );
    let shim = env.user_data("bootstrap");
    let token = shim["ignition"]["config"]["merge"][0]["httpHeaders"][0]["value"].text();
    let secrets = [PASSWORD, pull_secret, token, &env.read("auth/kubeadmin-password")].map(str::to_owned);
    env.fake().set_console(&env.name("bootstrap"), &format!("\x1b[2Jbootkube is stuck\n{}", secrets.join("\n")));

    env.upi("gather --archive out/evidence.tar.gz").ok().says("out/evidence.tar.gz").never_says("not gathered");
    let archive = env.dir.join("out/evidence.tar.gz");
    assert_eq!(archive.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let files = unpack(&archive);
    assert!(file(&files, &format!("servers/{}", env.name("bootstrap")), ".log").contains("bootkube is stuck"));
    assert!(file(&files, &format!("servers/{}", env.name("worker-1")), ".json").contains("\"fault\""));
    assert!(files["openstack/ports.json"].contains(&env.name("api-port")));
    assert!(files["kubernetes/csrs.json"].contains("node-bootstrapper"));
    assert!(files["kubernetes/nodes.json"].contains(&env.name("master-0")));
    assert!(files["upi/events.jsonl"].contains(r#""event":"failed""#));
    for (name, text) in &files {
        assert!(!secrets.iter().any(|secret| text.contains(secret)) && !text.contains('\x1b'), "{name}: {text}");
        assert!(!text.contains(&neighbour.infra_id), "{name} tells of another cluster");
    }
}

fn gather_writes_what_it_can(tier: Tier) {
    let env = Env::with(tier, compact());
    env.upi("up --until bootstrap").ok();
    env.faults(json!({"rules": [{"path": "/action$", "action": "refuse", "status": 403}]}));
    let document = env.upi("gather --output json").ok().json();
    let missing = document["missing"].to_string();
    assert!(missing.contains("console.log") && missing.contains("kubernetes/"), "{missing}");
    assert!(unpack(&env.dir.join(document["archive"].text()))["about.json"].contains("console.log"));

    env.upi(&format!("gather --dir .. --infra-id {} --archive by-id.tgz", env.infra_id)).ok();
    assert!(unpack(&env.dir.join("by-id.tgz"))["openstack/networks.json"].contains(&env.name("network")));

    env.faults(json!({"rules": [{"service": "identity", "action": "refuse", "status": 400}]}));
    env.upi("gather --archive offline.tgz").exits(1);
    assert!(unpack(&env.dir.join("offline.tgz"))["upi/events.jsonl"].contains(&env.name("bootstrap")));
}

fn down_on_failure_gathers_and_then_removes(tier: Tier) {
    let env = Env::with(tier, compact());
    env.hypervisor(json!({"fail": {"master-1": 9}}));
    let run = env.upi("up --down-on-failure -e os_disposable=true --output json --junit up.xml").exits(1);
    env.assert_nothing_left();
    let archive = run.events().into_iter().find(|event| event["name"] == "archive").unwrap();
    let files = unpack(&env.dir.join(archive["value"].text()));
    assert!(file(&files, &format!("servers/{}", env.name("master-1")), ".json").contains("\"ERROR\""));
    assert!(outcome(&junit(&env.read("up.xml")), "control-plane").contains(&env.name("master-1")));
    assert!(run.stderr.contains("The cluster was removed") && !run.stderr.contains("work is kept"), "{run}");
}

fn down_on_failure_follows_a_timeout_but_not_a_signal(tier: Tier) {
    let env = Env::with(tier, compact());
    env.set(json!({"os_disposable": true}));
    let running = env.spawn("up --down-on-failure");
    running.until_it_says("[bootstrap-complete]");
    running.signal("TERM");
    running.wait().exits(143).says("work is kept");
    assert_eq!(listed(&env)[&env.infra_id]["servers"], 4);
    env.upi("up --down-on-failure --timeout 1s").exits(1).blames("--timeout").never_says("work is kept");
    env.assert_nothing_left();
}

fn down_on_failure_spares_what_is_not_a_failed_disposable_install(tier: Tier) {
    let env = Env::with(tier, compact());
    env.upi("up --down-on-failure").exits(2).blames("os_disposable").writes_nothing();
    env.upi("up security-groups").ok();
    env.faults(json!({"rules": [{"method": "POST", "path": "/servers$", "action": "refuse", "status": 400}]}));
    env.upi("up --down-on-failure -e os_disposable=true").exits(1).says("not disposable when it was made");
    env.api().port(&env.name("api-port"));

    let installed = Env::of(tier, "4.14", 1);
    installed.set(json!({"os_disposable": true}));
    installed.guests();
    installed.upi("up --down-on-failure").ok();
    installed.hypervisor(json!({"fail": {"worker-1": 9}}));
    installed.upi("up --down-on-failure -e os_compute_nodes_number=2").exits(1).says("has finished installing");
    assert_eq!(installed.api().server(&installed.name("master-0"))["status"], "ACTIVE");
}

fn ten_clusters_share_a_project(tier: Tier) {
    let first = Env::with(tier, compact());
    let others: Vec<Env> = (1..10).map(|_| first.neighbour(compact())).collect();
    let (all, empty): (Vec<&Env>, _) = ([&first].into_iter().chain(&others).collect(), first.snapshot());
    let together = |runs: Vec<Running>| runs.into_iter().for_each(|running| drop(running.wait().ok()));
    together(all.iter().map(|env| env.spawn(UP)).collect());
    let clusters = listed(&first);
    assert!(clusters.len() == 10 && clusters.values().all(|cluster| cluster["servers"] == 4), "{clusters:#?}");

    let (going, staying) = all.split_at(5);
    let facts_of_staying = || {
        let facts = first.snapshot().into_iter();
        facts.filter(|fact| staying.iter().any(|env| fact.contains(&env.infra_id))).collect::<Vec<_>>()
    };
    let before = facts_of_staying();
    together(going.iter().map(|env| env.spawn("down --yes")).chain(staying.iter().map(|env| env.spawn(UP))).collect());
    assert_eq!((facts_of_staying(), listed(&first).len()), (before, 5));
    together(staying.iter().map(|env| env.spawn(&format!("down --yes --infra-id {}", env.infra_id))).collect());
    assert_eq!(first.snapshot(), empty);
}

/// Bash, in the folder that holds `cluster/` and `clouds.yaml`, with `upi` on its path.
fn bash(env: &Env, arguments: &[&str]) -> Running {
    let path = format!("{}:/usr/bin:/bin", Path::new(&binary()).parent().unwrap().display());
    let mut bash = Command::new("/bin/bash");
    bash.args(arguments).current_dir(env.home.path()).env_clear();
    env.start(bash.env("PATH", path).env("HOME", env.home.path()).env("OS_CLOUD", &env.project))
}

fn the_shell_job_always_cleans_up(tier: Tier) {
    let script = format!("{ROOT}/docs/examples/ci-job.sh");
    for (test, code) in [("test -s \"$KUBECONFIG\"", 0), ("exit 7", 7)] {
        let env = Env::with(tier, compact());
        env.guests();
        bash(&env, &[&script, "cluster", "sh", "-c", test]).wait().exits(code);
        env.assert_nothing_left();
        assert_eq!(env.home.path().join("artifacts/gather.tar.gz").exists(), code != 0);
        assert_eq!(outcome(&junit(&env.read("../artifacts/up.xml")), "install-complete"), "passed");
    }
    let env = Env::with(tier, compact());
    let cancelled = bash(&env, &[&script, "cluster", "true"]);
    cancelled.until_it_says("Creating server");
    cancelled.signal("TERM");
    cancelled.wait().exits(143);
    env.assert_nothing_left();
}

fn the_workflows_commands_run(tier: Tier) {
    let workflow: Value = serde_saphyr::from_str(include_str!("../../../docs/examples/github-actions.yml")).unwrap();
    let steps = || workflow["jobs"].as_object().unwrap().values().flat_map(|job| job["steps"].items());
    let env = Env::with(tier, compact());
    env.guests();
    // `upi prepare` needs the installer, and has scenarios of its own.
    let commands = steps()
        .filter_map(|step| step["run"].as_str())
        .filter(|run| run.starts_with("upi ") && !run.contains("prepare"));
    let runs: Vec<_> = commands.map(|command| bash(&env, &["-ec", command]).wait().ok()).collect();
    assert_eq!(runs.len(), 4);
    assert_eq!(steps().find(|step| step["run"].text().starts_with("upi down")).unwrap()["if"], "always()");
    assert!(env.home.path().join("artifacts/gather.tar.gz").exists());
    env.assert_nothing_left();
}

fn the_release_archive_unpacks_and_runs(tier: Tier) {
    let env = Env::new(tier);
    let script = format!(
        r#"archive=$("{ROOT}/scripts/release" --binary "$(command -v upi)" --out dist)
        (cd dist && sha256sum -c SHA256SUMS)
        mkdir prefix && tar -C prefix --strip-components 1 -xf "$archive"
        prefix/bin/upi plan --dir cluster
        set +e; source prefix/share/bash-completion/completions/upi
        COMP_WORDS=(upi up --until compu) COMP_CWORD=3; _upi upi compu --until; echo "offers ${{COMPREPLY[*]}}.""#
    );
    bash(&env, &["-ec", &script]).wait().ok().says(".tar.gz: OK").says("create server").says("offers compute-nodes.");
    let read = |name: &str| fs::read_to_string(env.home.path().join("prefix/share").join(name)).unwrap();
    assert!(read("man/man1/upi.1").contains("upi\\-reap(1)") && read("man/man1/upi-reap.1").contains("older\\-than"));
    assert!(read("zsh/site-functions/_upi").starts_with("#compdef upi"));
    assert!(read("fish/vendor_completions.d/upi.fish").contains("down-on-failure"));
    assert!(read("doc/upi/LICENSE").contains("Apache"));
}
