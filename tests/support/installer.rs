//! `openshift-install` on the lab: the program that `UPI_LAB_INSTALLER` names, or else the stand-in.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::env::Env;
use super::lab;
use super::run::Run;
use crate::fake::http::Json;

fn program() -> PathBuf {
    let stand_in = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab/stand-in/openshift-install");
    let program = std::env::var_os("UPI_LAB_INSTALLER").map_or_else(stand_in, PathBuf::from);
    program.canonicalize().unwrap_or_else(|error| panic!("UPI_LAB_INSTALLER={}: {error}", program.display()))
}

impl Env {
    /// A folder for `PATH`, in which `program` is the installer. A link, since a script that was just written cannot
    /// be run while another test is forking.
    pub fn path_with_installer(&self, program: &Path) -> PathBuf {
        let folder = self.home.path().join("bin");
        if std::fs::create_dir(&folder).is_ok() {
            std::os::unix::fs::symlink(program, folder.join("openshift-install")).unwrap();
        }
        folder
    }

    /// `upi prepare` with the installer on `PATH`. Only the stand-in heeds `release`.
    pub fn prepare_with_installer(&self, release: &str) -> Run {
        self.start(&mut self.prepare_command(release)).wait()
    }

    pub fn prepare_command(&self, release: &str) -> Command {
        let mut command = self.command("prepare");
        command.env("PATH", self.path_with_installer(&program()));
        command.env("UPI_LAB_DIR", lab::state()).env("UPI_LAB_RELEASE", release);
        command
    }

    pub fn destroy_with_installer(&self, release: &str) -> Run {
        let mut command = Command::new(program());
        command.args(["destroy", "cluster"]).current_dir(&self.dir).env_clear().env("HOME", self.home.path());
        self.start(command.env("OS_CLIENT_CONFIG_FILE", self.clouds_yaml()).env("UPI_LAB_RELEASE", release)).wait()
    }

    /// The manifests that the installer put into `bootstrap.ign`, by their paths in the folder.
    pub fn manifests_in_bootstrap(&self) -> std::collections::BTreeMap<String, String> {
        let config: Value = serde_json::from_str(&self.read("bootstrap.ign")).unwrap();
        let manifest = |file: &Value| {
            let path = file["path"].text().strip_prefix("/opt/openshift/")?;
            let content = BASE64_STANDARD.decode(file["contents"]["source"].text().split_once(";base64,")?.1).ok()?;
            Some((path.to_owned(), String::from_utf8(content).ok()?))
        };
        config["storage"]["files"].items().iter().filter_map(manifest).collect()
    }
}
