//! Certificate signing requests: filing one as a kubelet does, and signing an approved one.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType};
use serde_json::{Value, json};

use super::{Kube, condition};
use crate::fake::http::Json;
use crate::support::pki::{PKI, new_key};

pub const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

#[derive(Clone)]
pub struct Requester {
    username: String,
    groups: &'static [&'static str],
}

impl Requester {
    pub fn bootstrapper() -> Self {
        Self {
            username: "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper".into(),
            groups: &[
                "system:serviceaccounts",
                "system:serviceaccounts:openshift-machine-config-operator",
                "system:authenticated",
            ],
        }
    }

    pub fn node(name: &str) -> Self {
        Self { username: format!("system:node:{name}"), groups: &["system:nodes", "system:authenticated"] }
    }

    pub fn admin() -> Self {
        Self { username: "system:admin".into(), groups: &["system:masters", "system:authenticated"] }
    }
}

#[derive(Clone)]
pub struct Csr {
    pub node: String,
    pub requester: Requester,
    pub signer: &'static str,
    pub usages: &'static [&'static str],
    /// One or two.
    pub organizations: &'static [&'static str],
    pub hosts: Vec<String>,
}

impl Csr {
    pub fn client(node: &str) -> Self {
        Self {
            node: node.into(),
            requester: Requester::bootstrapper(),
            signer: "kubernetes.io/kube-apiserver-client-kubelet",
            usages: &["digital signature", "client auth"],
            organizations: &["system:nodes"],
            hosts: Vec::new(),
        }
    }

    pub fn serving(node: &str, addresses: &[String]) -> Self {
        Self {
            requester: Requester::node(node),
            signer: "kubernetes.io/kubelet-serving",
            usages: &["digital signature", "server auth"],
            hosts: [&[node.to_string()], addresses].concat(),
            ..Self::client(node)
        }
    }

    /// For the node's network. OVN approves it.
    pub fn network(node: &str) -> Self {
        Self {
            requester: Requester::node(node),
            signer: "kubernetes.io/kube-apiserver-client",
            organizations: &["system:ovn-nodes"],
            ..Self::client(node)
        }
    }

    /// Files it with a new key, and returns its name.
    pub fn file(&self, kube: &mut Kube, name: Option<&str>) -> String {
        let mut params = CertificateParams::new(self.hosts.clone()).unwrap();
        params.distinguished_name = DistinguishedName::new();
        // rcgen keeps one value of each type, so the second organization goes by its OID.
        let types = [DnType::OrganizationName, DnType::CustomDnType(vec![2, 5, 4, 10])];
        types.into_iter().zip(self.organizations).for_each(|(kind, name)| params.distinguished_name.push(kind, *name));
        params.distinguished_name.push(DnType::CommonName, format!("system:node:{}", self.node));
        let pem = params.serialize_request(&new_key()).unwrap().pem().unwrap();
        let object = json!({
            "kind": "CertificateSigningRequest",
            "metadata": name.map_or(json!({"generateName": format!("csr-{}", fastrand::u16(..))}), |name| json!({"name": name})),
            "spec": {
                "request": BASE64_STANDARD.encode(pem), "signerName": self.signer, "usages": self.usages,
                "username": self.requester.username, "groups": self.requester.groups,
            },
            "status": {},
        });
        kube.create(CSRS, object).unwrap()["metadata"]["name"].text().into()
    }
}

/// The request with its certificate, if it is approved and has none yet.
pub fn signed(csr: &Value) -> Option<Value> {
    if condition(csr, "Approved") != "True" || csr["status"]["certificate"].is_string() {
        return None;
    }
    let pem = String::from_utf8(BASE64_STANDARD.decode(csr["spec"]["request"].text()).ok()?).ok()?;
    let certificate = CertificateSigningRequestParams::from_pem(&pem).ok()?.signed_by(&PKI.cluster.issuer).ok()?;
    let mut csr = csr.clone();
    csr["status"]["certificate"] = BASE64_STANDARD.encode(certificate.pem()).into();
    Some(csr)
}
