//! What a request claims, if it is shaped as a kubelet's. None of this can change once it is filed.

use std::collections::BTreeSet;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::prelude::FromDer;

use super::Csr;

pub(super) const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
pub(super) const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";
pub(super) const BOOTSTRAPPER: &str = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
pub(super) const BOOTSTRAPPER_GROUPS: [&str; 3] =
    ["system:serviceaccounts", "system:serviceaccounts:openshift-machine-config-operator", "system:authenticated"];
const LONGEST_LIFE_SECONDS: i64 = 367 * 24 * 60 * 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Client,
    Serving,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub kind: Kind,
    pub node: String,
    pub hosts: Vec<String>,
    pub addresses: Vec<IpAddr>,
}

pub(super) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

impl Claim {
    /// The error says why it can never be approved. Whatever the requester chose is quoted with escapes.
    pub fn of(csr: &Csr) -> Result<Claim, String> {
        let spec = &csr.spec;
        let (kind, own_usage) = match spec.signer_name.as_str() {
            CLIENT_SIGNER => (Kind::Client, "client auth"),
            SERVING_SIGNER => (Kind::Serving, "server auth"),
            other => return Err(format!("its signer {other:?} is not one of the kubelet's")),
        };
        let claim = parse(kind, &spec.request)?;
        let mut usages = set(&spec.usages);
        usages.remove("key encipherment");
        require(usages == BTreeSet::from(["digital signature", own_usage]), || {
            format!("its usages {:?} are not a kubelet's", spec.usages)
        })?;
        require(spec.expiration_seconds.is_none_or(|life| life <= LONGEST_LIFE_SECONDS), || {
            "it asks for a life of over 367 days".into()
        })?;
        let groups = set(&spec.groups);
        let from_the_node = spec.username.strip_prefix("system:node:") == Some(&claim.node);
        let has_names = !(claim.hosts.is_empty() && claim.addresses.is_empty());
        match kind {
            Kind::Client => {
                require(!from_the_node, || "it is a node's renewal, which the controller manager approves".into())?;
                require(spec.username == BOOTSTRAPPER && groups == BTreeSet::from(BOOTSTRAPPER_GROUPS), || {
                    format!("it comes from {:?}, not from the node bootstrapper in its usual groups", spec.username)
                })?;
                require(!has_names, || "a client request may not name hosts or addresses".into())?;
            }
            Kind::Serving => {
                let in_groups = groups.contains("system:nodes") && groups.contains("system:authenticated");
                require(from_the_node && in_groups, || {
                    format!("it comes from {:?}, not from the node {:?}", spec.username, claim.node)
                })?;
                require(has_names, || "it names no host or address".into())?;
            }
        }
        Ok(claim)
    }
}

fn set(list: &[String]) -> BTreeSet<&str> {
    list.iter().map(String::as_str).collect()
}

fn parse(kind: Kind, encoded: &str) -> Result<Claim, String> {
    let unreadable = || "it holds no readable certificate request".to_owned();
    let pem = BASE64_STANDARD.decode(encoded).map_err(|_| unreadable())?;
    // The signer's parser skips a damaged block, so with two blocks it might sign one that we never read.
    require(String::from_utf8_lossy(&pem).matches("-----BEGIN").count() == 1, unreadable)?;
    let (_, pem) = x509_parser::pem::parse_x509_pem(&pem).map_err(|_| unreadable())?;
    let (rest, request) = X509CertificationRequest::from_der(&pem.contents).map_err(|_| unreadable())?;
    require(rest.is_empty(), unreadable)?;
    request.verify_signature().map_err(|_| "its signature does not verify".to_owned())?;

    let info = &request.certification_request_info;
    let organizations: Vec<_> = info.subject.iter_organization().map(|name| name.as_str().unwrap_or("?")).collect();
    require(organizations == ["system:nodes"], || {
        format!("its organizations are {organizations:?}, not system:nodes")
    })?;
    let names: Vec<_> = info.subject.iter_common_name().map(|name| name.as_str().unwrap_or("?")).collect();
    let node = match names.as_slice() {
        [name] => name.strip_prefix("system:node:").filter(|node| !node.is_empty()),
        _ => None,
    };
    let node = node.ok_or_else(|| format!("its common name {names:?} is not a node's"))?;

    // The signer reads every value of every attribute, while our parser reads only the first.
    let attributes = info.attributes();
    let single = |value: &[u8]| {
        let set = x509_parser::der_parser::asn1_rs::Any::from_der(value).ok();
        set.and_then(|(_, set)| x509_parser::der_parser::asn1_rs::Any::from_der(set.data).ok())
            .is_some_and(|(others, _)| others.is_empty())
    };
    require(attributes.len() <= 1 && attributes.iter().all(|attribute| single(attribute.value)), || {
        "it has more attributes than a kubelet's".into()
    })?;
    let mut claim = Claim { kind, node: node.to_owned(), hosts: Vec::new(), addresses: Vec::new() };
    for extension in request.requested_extensions().into_iter().flatten() {
        match extension {
            ParsedExtension::SubjectAlternativeName(names) => {
                names.general_names.iter().try_for_each(|name| claim.add(name))?;
            }
            ParsedExtension::ParseError { .. } => return Err("it has an unreadable extension".into()),
            _ => {}
        }
    }
    Ok(claim)
}

impl Claim {
    fn add(&mut self, name: &GeneralName<'_>) -> Result<(), String> {
        match name {
            GeneralName::DNSName(host) => self.hosts.push((*host).to_owned()),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
                let address = v4.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from));
                self.addresses.push(address.map_err(|_| "it names an unreadable address")?.to_canonical());
            }
            _ => return Err("it has a name that is neither a host nor an address".into()),
        }
        Ok(())
    }
}
