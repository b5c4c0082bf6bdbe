//! What runs in the pods of `openshift-etcd`: real `etcdctl`, and `cluster-backup.sh` as its source has it.

use std::collections::BTreeMap;
use std::process::Command;

use tempfile::TempDir;

use super::NAMESPACE;
use super::members::Members;
use crate::fake::kube::condition;
use crate::support::kubernetes::Kubernetes;
use crate::support::prelude::*;

#[derive(Default)]
pub struct Pods {
    /// The masters whose server runs, and their members' hosts.
    pub reachable: BTreeMap<String, String>,
    pub endpoints: Vec<String>,
    /// The `emptyDir` of each pod that has run the script.
    pub volumes: BTreeMap<String, TempDir>,
    /// A shell script that takes the place of `cat "$1"`.
    pub in_place_of_cat: Option<&'static str>,
}

impl Pods {
    pub fn command(&self, pod: &str, container: &str, words: &[&str]) -> Result<Command, String> {
        let is_reachable = pod.strip_prefix("etcd-").is_some_and(|master| self.reachable.contains_key(master));
        let (mut command, arguments) = match (words, self.volumes.get(pod), self.in_place_of_cat) {
            (["etcdctl", rest @ ..], ..) if is_reachable && container == "etcdctl" => {
                (Members::etcdctl(&self.endpoints), rest.to_vec())
            }
            (["cat", file], Some(_), Some(script)) => (Command::new("sh"), vec!["-c", script, "sh", file]),
            ([program, rest @ ..], Some(_), _) => (Command::new(program), rest.to_vec()),
            _ => return Err("error dialing backend: no route to host".into()),
        };
        command.args(arguments);
        if let Some(volume) = self.volumes.get(pod) {
            command.current_dir(volume);
        }
        Ok(command)
    }

    pub fn run_backups(&mut self, kube: &Kubernetes) {
        let mut pods = kube.list(&format!("{NAMESPACE}/pods"));
        pods.retain(|pod| pod["spec"]["initContainers"].is_array());
        let is_new = |pod: &&Value| !["Running", "Failed"].contains(&pod["status"]["phase"].text());
        self.volumes.retain(|name, _| pods.iter().any(|pod| pod["metadata"]["name"] == *name));
        for pod in pods.iter().filter(is_new) {
            let name = pod["metadata"]["name"].text();
            let status = match self.script(kube, pod) {
                Ok(volume) => {
                    self.volumes.insert(name.into(), volume);
                    json!({"phase": "Running"})
                }
                Err(message) => {
                    let state = json!({"terminated": {"exitCode": 1, "message": message}});
                    let script = json!({"name": "backup", "image": "etcd", "imageID": "", "ready": false, "restartCount": 0, "state": state});
                    json!({"phase": "Failed", "initContainerStatuses": [script]})
                }
            };
            kube.attempt("PATCH", &format!("{NAMESPACE}/pods/{name}/status"), json!({"status": status})).ok();
        }
    }

    fn script(&self, kube: &Kubernetes, pod: &Value) -> Result<TempDir, String> {
        let words = Vec::from_iter(pod["spec"]["initContainers"][0]["command"].items().iter().map(Json::text));
        let mark = match words[..] {
            ["chroot", "/host", "/usr/local/bin/cluster-backup.sh", "--force", _] => "__POSSIBLY_DIRTY__",
            ["chroot", "/host", "/usr/local/bin/cluster-backup.sh", _] => "",
            _ => return Err(format!("{words:?}: not found")),
        };
        if mark.is_empty()
            && condition(&kube.get("/apis/config.openshift.io/v1/clusteroperators/etcd"), "Progressing") != "False"
        {
            return Err("The etcd operator is progressing".into());
        }
        let host = self.reachable.get(pod["spec"]["nodeName"].text()).ok_or("its node is down")?;
        let (volume, time) = (tempfile::tempdir().unwrap(), jiff::Timestamp::now().strftime("%F_%H%M%S"));
        let mut snapshot = Members::etcdctl(std::slice::from_ref(host));
        snapshot.args(["snapshot", "save", &format!("snapshot_{time}{mark}.db")]).env("ETCDCTL_COMMAND_TIMEOUT", "60s");
        let mut archive = Command::new("tar");
        archive.args(["-czf", &format!("static_kuberesources_{time}{mark}.tar.gz"), "-T", "/dev/null"]);
        for mut command in [snapshot, archive] {
            let output = command.current_dir(&volume).output().unwrap();
            output
                .status
                .success()
                .then_some(())
                .ok_or_else(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        }
        Ok(volume)
    }
}
