//! The guide's edits to what `openshift-install create manifests` leaves.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::config::files::{self, yaml};

const SCHEDULER: &str = "manifests/cluster-scheduler-02-config.yml";
const SCHEDULABLE: [&str; 2] = ["spec", "mastersSchedulable"];
/// Outside both folders, since the installer would take anything in them for a manifest.
const BACKUP: &str = "manifests.orig";
/// The machine API would make these machines a second time.
const MACHINES: [&str; 3] = [
    "99_openshift-cluster-api_master-machines-",
    "99_openshift-cluster-api_worker-machineset-",
    "99_openshift-machine-api_master-control-plane-machine-set",
];

pub fn exist(dir: &Path) -> bool {
    dir.join(SCHEDULER).exists()
}

/// Returns a line for each edit.
pub fn edit(dir: &Path, masters_schedulable: bool) -> Result<Vec<String>> {
    let path = dir.join(SCHEDULER);
    let mut scheduler =
        yaml::load(&path).map_err(|error| error.hint("`openshift-install create manifests` writes it"))?;
    if scheduler.get("kind").and_then(yaml::Node::text) != Some("Scheduler") {
        let message = format!("{}: this is not the Scheduler's manifest", path.display());
        return Err(Error::refused(message).hint("start again in a new folder, from install-config.yaml.orig"));
    }
    let mut changes = Vec::new();
    for machine in machine_files(dir)? {
        back_up(dir, &machine)?;
        fs::remove_file(&machine)
            .map_err(|error| Error::failed(format!("cannot remove {}: {error}", machine.display())))?;
        changes.push(format!("{} removed", machine.strip_prefix(dir).unwrap_or(&machine).display()));
    }
    let wanted = serde_json::Value::from(masters_schedulable);
    if scheduler.find(&SCHEDULABLE).map(yaml::Node::to_json).as_ref() != Some(&wanted) {
        back_up(dir, &path)?;
        scheduler.put(&SCHEDULABLE, Some(yaml::Node::from_json(1, &wanted)));
        files::replace_private(&path, yaml::to_text(&scheduler).as_bytes())?;
        changes.push(format!("mastersSchedulable: {wanted}"));
    }
    Ok(changes)
}

fn machine_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let folder = dir.join("openshift");
    let listing = fs::read_dir(&folder).and_then(|entries| entries.collect::<std::io::Result<Vec<_>>>());
    let listing = listing.map_err(|error| Error::refused(format!("cannot read {}: {error}", folder.display())))?;
    let is_machine = |name: &str| name.ends_with(".yaml") && MACHINES.iter().any(|start| name.starts_with(start));
    let machines = listing.iter().filter(|entry| is_machine(&entry.file_name().to_string_lossy()));
    let mut paths: Vec<PathBuf> = machines.map(fs::DirEntry::path).collect();
    paths.sort();
    Ok(paths)
}

fn back_up(dir: &Path, file: &Path) -> Result<()> {
    let folder = dir.join(BACKUP);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.map_err(|error| Error::failed(format!("cannot make {}: {error}", folder.display())))?;
    files::back_up(&folder.join(file.file_name().unwrap_or_default()), &files::read_bytes(file, 4)?)
}
