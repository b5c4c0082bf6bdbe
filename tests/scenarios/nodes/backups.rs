//! `upi backup`, on a real etcd.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::etcd::{Etcd, NAMESPACE, restored_keys};
use crate::support::prelude::*;

scenarios! {
    lab: [a_backup_restores_and_leaves_nothing_on_the_master],
    slow: [an_interrupted_backup_never_looks_whole, a_progressing_operator_needs_force],
}

/// Sorted, so a snapshot comes before its archive.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()));
    files.sort();
    files
}

fn assert_restores(env: &Env, etcd: &Etcd, arguments: &str) {
    let written = etcd.acknowledged();
    etcd.await_rounds(1);
    let run = env.upi(&format!("backup {arguments}")).ok();
    let files = files_in(&env.dir.join("backups"));
    let [snapshot, archive] = &files[..] else { panic!("{files:?}") };
    for file in [snapshot, archive, &env.dir.join("backups")] {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
    run.says(snapshot.file_name().unwrap().to_str().unwrap()).says("static_kuberesources_");
    assert!(restored_keys(snapshot).is_superset(&written));
    etcd.await_rounds(1);
    assert_eq!((env.kube().list(&format!("{NAMESPACE}/pods")).len(), etcd.pods().volumes.len()), (3, 0));
}

fn a_backup_restores_and_leaves_nothing_on_the_master(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    env.with_etcd(|etcd| assert_restores(&env, etcd, ""));
}

fn an_interrupted_backup_never_looks_whole(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    let files = || files_in(&env.dir.join("backups"));
    env.with_etcd(|etcd| {
        env.upi("backup --to inventory.yaml/x").exits(2).blames("cannot write to");
        etcd.pods().in_place_of_cat = Some(r#"head -c 1000 "$1""#);
        env.upi("backup").exits(1).blames("did not arrive as the master has it");
        assert_eq!(files(), [""; 0].map(PathBuf::from));

        etcd.pods().in_place_of_cat = Some(r#"head -c 1000 "$1"; case $1 in *.db) exec sleep 300; esac"#);
        let run = env.spawn("backup");
        run.until("the snapshot was on its way", || files().len() == 2);
        run.signal("KILL");
        run.wait();
        assert!(files().iter().all(|file| file.file_name().unwrap().to_str().unwrap().starts_with(".partial-")));

        etcd.pods().in_place_of_cat = None;
        assert_restores(&env, etcd, "");
    });
}

fn a_progressing_operator_needs_force(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    env.with_etcd(|etcd| {
        let status = json!({"status": {"conditions": [{"type": "Progressing", "status": "True"}]}});
        env.kube().call("PATCH", "/apis/config.openshift.io/v1/clusteroperators/etcd/status", status);
        env.upi("backup").exits(1).blames("operator is progressing").says("upi backup --force");
        assert_restores(&env, etcd, "--force");
    });
}
