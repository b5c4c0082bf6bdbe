//! OpenShift's own backup script, run in a pod on a master.
//!
//! It writes to an `emptyDir` that is mounted into the host's tree for that pod alone. So the files go with the pod,
//! which ends by itself, and nothing stays on the master even if `upi` is killed.

use std::io::Write;
use std::time::Duration;

use http::Method;
use ring::digest::{Context, SHA256};
use serde_json::{Value, json};

use super::client::{Kube, KubeError};
use super::etcd::{NAMESPACE, pod_of};
use super::exec::{Container, last_line};
use super::objects::text;
use crate::base::error::{Error, Result};
use crate::base::events::Progress;

const FILES: Container = Container { namespace: NAMESPACE, pod: "upi-backup", name: "files" };
/// RHCOS has it and leaves it empty, so the mount adds no folder to the host.
const FOLDER: &str = "/var/mnt";
const POD_LIFE_SECONDS: u32 = 2 * 60 * 60;
const SCRIPT_LIMIT: Duration = Duration::from_secs(20 * 60);
const REMOVAL_LIMIT: Duration = Duration::from_secs(5 * 60);

pub struct BackupFile {
    pub name: String,
    sha256: String,
}

fn pods() -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/pods")
}

fn path() -> String {
    format!("{}/{}", pods(), FILES.pod)
}

/// etcd's image is on every master already, also where no registry can be reached.
fn pod(master: &str, image: &str, proxy: &Value, force: bool) -> Value {
    let script = ["chroot", "/host", "/usr/local/bin/cluster-backup.sh"].into_iter();
    let command: Vec<&str> = script.chain(force.then_some("--force")).chain([FOLDER]).collect();
    let variables = [("HTTP_PROXY", "httpProxy"), ("HTTPS_PROXY", "httpsProxy"), ("NO_PROXY", "noProxy")];
    let variable = |(name, key): (&str, &str)| Some(json!({"name": name, "value": proxy["status"][key].as_str()?}));
    let root = json!({"privileged": true, "runAsUser": 0});
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": FILES.pod},
        "spec": {
            "nodeName": master, "hostNetwork": true, "hostPID": true, "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never", "activeDeadlineSeconds": POD_LIFE_SECONDS, "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "volumes": [{"name": "host", "hostPath": {"path": "/"}}, {"name": "files", "emptyDir": {}}],
            "initContainers": [{
                "name": "backup", "image": image, "command": command, "securityContext": root,
                "env": Vec::from_iter(variables.into_iter().filter_map(variable)),
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": [
                    {"name": "host", "mountPath": "/host"},
                    {"name": "files", "mountPath": format!("/host{FOLDER}")},
                ],
            }],
            "containers": [{
                "name": FILES.name, "image": image, "command": ["sleep", POD_LIFE_SECONDS.to_string()],
                "securityContext": root, "workingDir": "/backup",
                "volumeMounts": [{"name": "files", "mountPath": "/backup", "readOnly": true}],
            }],
        },
    })
}

/// The static pods' resources, then the snapshot. The names become paths here, so only plain ones are taken.
fn read_listing(listing: &str) -> Option<[BackupFile; 2]> {
    let find = |start: &str, end: &str| {
        let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let mut files = listing.lines().filter_map(|line| line.split_once("  "));
        let (sha256, name) =
            files.find(|(_, name)| name.starts_with(start) && name.ends_with(end) && is_plain(name))?;
        Some(BackupFile { name: name.to_owned(), sha256: sha256.to_owned() })
    };
    Some([find("static_kuberesources_", ".tar.gz")?, find("snapshot_", ".db")?])
}

impl Kube {
    /// The files stay on `master` until [`Kube::end_backup`]. `force` goes ahead while an operator is progressing.
    pub async fn begin_backup(&self, master: &str, force: bool, progress: &Progress) -> Result<[BackupFile; 2]> {
        self.end_backup(progress).await?;
        let (etcd, pods, path) = (pod_of(master), pods(), path());
        let etcd = self.insist(|| self.get(&etcd)).await?.unwrap_or_default();
        let image = text(&etcd, "/spec/containers/0/image");
        let image = image.ok_or_else(|| Error::failed(format!("{master} has no pod of etcd")))?;
        let proxy = self.insist(|| self.get("/apis/config.openshift.io/v1/proxies/cluster")).await?;
        let pod = pod(master, image, &proxy.unwrap_or_default(), force);
        let create = || async {
            match self.send(Method::POST, &pods, Some(&pod)).await {
                // An attempt whose reply was lost.
                Ok(_) | Err(KubeError { status: Some(409), .. }) => Ok(()),
                Err(kube_error) => Err(kube_error),
            }
        };
        self.insist(create).await?;
        let look = async || {
            let pod = self.insist(|| self.get(&path)).await?.ok_or_else(|| Error::failed("its pod was deleted"))?;
            let script = &pod["status"]["initContainerStatuses"][0]["state"];
            let why = text(script, "/terminated/message").or(text(&pod, "/status/message")).and_then(last_line);
            match text(&pod, "/status/phase") {
                Some("Running") => Ok(None),
                Some("Failed") => Err(Error::failed(format!("cluster-backup.sh: {}", why.unwrap_or("it failed")))),
                _ => Ok(Some(text(script, "/waiting/message").unwrap_or("cluster-backup.sh is running").to_owned())),
            }
        };
        self.stop.wait(SCRIPT_LIMIT).brisk().told(progress).until(look).await?;
        let (listing, failure) = self.insist(|| self.output_of(&FILES, &["sh", "-c", "sha256sum -- *"])).await?;
        read_listing(&String::from_utf8_lossy(&listing)).ok_or_else(|| {
            Error::failed(failure.unwrap_or_else(|| "cluster-backup.sh did not leave both files".to_owned()))
        })
    }

    /// Fails unless what was written has the checksum that the master gave.
    pub async fn fetch_backup(&self, file: &BackupFile, to: &mut impl Write, progress: &Progress) -> Result<()> {
        let (mut digest, mut size) = (Context::new(&SHA256), 0);
        let keep = |bytes: &[u8]| {
            digest.update(bytes);
            size += bytes.len() as u64;
            progress.transferred(size, None);
            to.write_all(bytes)
        };
        if let Some(why) = self.stop.or_abandon(self.exec(&FILES, &["cat", &file.name], keep)).await?? {
            return Err(Error::failed(format!("cannot read {}: {why}", file.name)));
        }
        match data_encoding::HEXLOWER.encode(digest.finish().as_ref()) == file.sha256 {
            true => Ok(()),
            false => Err(Error::failed(format!("{} did not arrive as the master has it", file.name))),
        }
    }

    /// Also removes what a run that was killed has left.
    pub async fn end_backup(&self, progress: &Progress) -> Result<()> {
        let path = path();
        if self.insist(|| self.get(&path)).await?.is_none() {
            return Ok(());
        }
        self.delete(&path).await?;
        let look = async || Ok(self.get(&path).await?.map(|_| format!("the pod {} is ending", FILES.pod)));
        self.wait("the backup's pod did not go", progress, REMOVAL_LIMIT, look).await
    }
}

#[cfg(test)]
mod tests {
    use super::read_listing;

    #[test]
    fn only_two_plain_names_make_a_backup() {
        let archive = "a  static_kuberesources_2026-01-05_091407__POSSIBLY_DIRTY__.tar.gz";
        let [_, snapshot] = read_listing(&format!("b  snapshot_2026-01-05_091407.db\n{archive}\n")).unwrap();
        assert_eq!((&*snapshot.name, &*snapshot.sha256), ("snapshot_2026-01-05_091407.db", "b"));
        assert!(read_listing(archive).is_none());
        assert!(read_listing(&format!("b  snapshot_/../../x.db\n{archive}")).is_none());
    }
}
