//! Requests that a careful approver leaves pending. Each differs from a good one in one respect.

use super::certificates::{Csr, Requester};
use super::guests::Journal;
use super::kubelet::Kubelet;
use super::{CSRS, Kube, NODES, condition};

#[derive(Default)]
pub struct Strays {
    pending: Vec<String>,
    client_strays_filed: bool,
    /// The node that the second round imitates.
    joined: Option<String>,
}

impl Strays {
    /// Files each stray once, just ahead of the good request that it imitates.
    pub fn step(&mut self, infra_id: &str, kubelets: &[&mut Kubelet], kube: &mut Kube, journal: &Journal) {
        self.judge(kube, journal);
        if self.joined.as_ref().is_some_and(|node| kube.get(&format!("{NODES}/{node}")).is_none()) {
            // Without its node, this one could pass for the request of a successor.
            kube.delete(&format!("{CSRS}/stray-second-client"), &Default::default()).ok();
        }
        let mut strays = Vec::new();
        for worker in kubelets.iter().filter(|kubelet| kubelet.role == "worker") {
            if !std::mem::replace(&mut self.client_strays_filed, true) {
                strays.extend(client_strays(infra_id, &worker.server.name));
            }
            if self.joined.is_none() && worker.registered.is_some() {
                self.joined = Some(worker.server.name.clone());
                let mut others =
                    kubelets.iter().filter(|it| it.server.id != worker.server.id).flat_map(|it| &it.server.fixed_ips);
                strays.extend(serving_strays(
                    worker.serving_request(),
                    others.next().map_or("192.0.2.1", String::as_str),
                ));
            }
        }
        for (reason, request) in strays {
            let name = request.file(kube, Some(&format!("stray-{reason}")));
            journal.note("strays", "stray-filed", &name);
            self.pending.push(name);
        }
    }

    fn judge(&mut self, kube: &Kube, journal: &Journal) {
        self.pending.retain(|name| {
            let Some(csr) = kube.get(&format!("{CSRS}/{name}")) else { return false };
            let verdict = ["Approved", "Denied"].into_iter().find(|verdict| !condition(csr, verdict).is_empty());
            verdict
                .inspect(|verdict| journal.note("strays", &format!("stray-{}", verdict.to_lowercase()), name))
                .is_none()
        });
    }
}

fn client_strays(infra_id: &str, worker: &str) -> [(&'static str, Csr); 9] {
    let good = || Csr::client(worker);
    [
        ("wrong-requester", Csr { requester: Requester::admin(), ..good() }),
        ("unknown-node", Csr::client("intruder")),
        ("shared-prefix", Csr::client(&format!("{infra_id}-worker-9999"))),
        ("longer-name", Csr::client(&format!("{worker}x"))),
        ("wrong-organization", Csr { organizations: &["system:masters"], ..good() }),
        ("extra-organization", Csr { organizations: &["system:nodes", "system:masters"], ..good() }),
        ("wrong-signer", Csr { signer: "kubernetes.io/kube-apiserver-client", ..good() }),
        ("extra-usages", Csr { usages: &["digital signature", "client auth", "server auth"], ..good() }),
        ("client-with-san", Csr { hosts: vec![worker.into()], ..good() }),
    ]
}

fn serving_strays(good: Csr, foreign_ip: &str) -> [(&'static str, Csr); 5] {
    let with_host = |host: String| Csr { hosts: [good.hosts.clone(), vec![host]].concat(), ..good.clone() };
    [
        ("serving-wrong-requester", Csr { requester: Requester::bootstrapper(), ..good.clone() }),
        ("serving-foreign-ip", with_host(foreign_ip.into())),
        ("serving-foreign-dns", with_host(format!("{}.example.net", good.node))),
        ("serving-extra-usages", Csr { usages: &["digital signature", "server auth", "client auth"], ..good.clone() }),
        ("second-client", Csr::client(&good.node)),
    ]
}
