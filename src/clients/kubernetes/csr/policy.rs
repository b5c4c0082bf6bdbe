//! Holds each claim against the inventory, the Nodes and Nova.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};

use super::Csr;
use super::claim::{Claim, Kind, require};
use crate::clients::kubernetes::nodes::{Node, machine_of};

/// What is left of the two clocks' difference after it has been measured.
const SLACK: SignedDuration = SignedDuration::from_secs(10);
const UNATTENDED_WINDOW: SignedDuration = SignedDuration::from_hours(2);
/// Nova's and Neutron's defaults.
const USUAL_DOMAINS: [&str; 2] = ["novalocal", "openstacklocal"];

/// A server of this cluster, as Nova tells it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    pub id: String,
    /// ACTIVE, and not being deleted.
    pub active: bool,
    pub created: Timestamp,
    /// When the `upi start` that is under way powered it on.
    pub started: Option<Timestamp>,
    /// Fixed and floating, on all its networks.
    pub addresses: Vec<IpAddr>,
}

/// How long after its creation a server may ask to join.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Window {
    /// A person started the run, perhaps the next morning.
    Open,
    Unattended,
    /// As `Open`, and a node that `upi start` has powered on may ask again.
    Restart,
}

pub struct Evidence<'a> {
    pub members: &'a [Member],
    pub domains: &'a [String],
    /// How far the API server's clock is ahead of Nova's.
    pub skew: SignedDuration,
    pub window: Window,
}

/// One look at the cluster, arranged by machine.
pub struct Ledger<'a> {
    /// The cluster's own domains, where a Node's name may carry one.
    node_domains: Option<Vec<String>>,
    expected: BTreeSet<&'a str>,
    nodes: BTreeMap<&'a str, &'a Node>,
    requests: BTreeMap<&'a str, Vec<(&'a Csr, Kind)>>,
}

impl<'a> Ledger<'a> {
    pub fn new(
        expected: impl IntoIterator<Item = &'a str>,
        node_domains: Option<Vec<String>>,
        nodes: &'a [Node],
        claims: impl IntoIterator<Item = (&'a Csr, &'a Claim)>,
    ) -> Self {
        let (expected, nodes) = (expected.into_iter().collect(), nodes.iter().map(|it| (it.machine(), it)).collect());
        let mut ledger = Ledger { node_domains, expected, nodes, requests: BTreeMap::new() };
        for (csr, claim) in claims {
            let machine = ledger.machine(claim);
            ledger.requests.entry(machine).or_default().push((csr, claim.kind));
        }
        ledger
    }

    /// The machine that a claim speaks for. A domain that is not allowed stays part of the name, which then is no machine's.
    pub fn machine<'c>(&self, claim: &'c Claim) -> &'c str {
        let (name, machine) = (claim.node.as_str(), machine_of(&claim.node));
        let is_allowed = |domains: &Vec<String>| is_name_of(machine, name, domains) || self.node_of(claim).is_some();
        if self.node_domains.as_ref().is_some_and(is_allowed) { machine } else { name }
    }

    /// The Node of exactly the name that is claimed.
    fn node_of(&self, claim: &Claim) -> Option<&'a Node> {
        self.node(machine_of(&claim.node)).filter(|node| node.name() == claim.node)
    }

    pub fn node(&self, name: &str) -> Option<&'a Node> {
        self.nodes.get(name).copied()
    }

    /// The well-formed requests of one kind for a name.
    pub fn requests(&self, name: &str, kind: Kind) -> impl Iterator<Item = &'a Csr> {
        self.requests.get(name).into_iter().flatten().filter(move |(_, its)| *its == kind).map(|(csr, _)| *csr)
    }

    /// Whether the node's serving certificate was issued after it was last let in. `None` when neither is on record.
    ///
    /// Decided requests are removed after an hour, oldest first, and a kubelet without a serving certificate
    /// never stops asking. So a node with no record and no good request pending has one.
    pub fn served(&self, name: &str) -> Option<bool> {
        let approved = |kind| self.requests(name, kind).filter(|csr| csr.approved());
        let admitted = approved(Kind::Client).map(Csr::age_order).max();
        let since: Vec<&Csr> = approved(Kind::Serving).filter(|csr| Some(csr.age_order()) > admitted).collect();
        (admitted.is_some() || !since.is_empty()).then(|| since.iter().any(|csr| csr.issued()))
    }

    /// The checks that need no call to Nova.
    pub fn screen(&self, csr: &Csr, claim: &Claim, window: Window) -> Result<(), String> {
        let name = self.machine(claim);
        require(self.expected.contains(name), || match self.expected.contains(machine_of(name)) {
            true if self.node_domains.is_some() => format!("{name:?} has a domain that is not the cluster's"),
            _ => format!("{name:?} is not one of the machines that upi expects"),
        })?;
        match claim.kind {
            Kind::Client => {
                let returns = |node: &&Node| window == Window::Restart && !node.ready() && node.name() == claim.node;
                if let Some(node) = self.node(name).filter(|node| !returns(node)) {
                    return Err(format!("a Node called {} already exists", node.name()));
                }
                let later = |other: &&Csr| (other.pending() || other.approved()) && other.age_order() > csr.age_order();
                require(!self.requests(name, Kind::Client).any(|other| later(&other)), || {
                    format!("{name} has filed a newer request")
                })
            }
            Kind::Serving => {
                require(self.node_of(claim).is_some(), || format!("there is no Node called {}", claim.node))
            }
        }
    }

    /// `Ok` means approve; the error says why it stays pending.
    pub fn judge(&self, csr: &Csr, claim: &Claim, evidence: &Evidence<'_>) -> Result<(), String> {
        self.screen(csr, claim, evidence.window)?;
        let name = self.machine(claim);
        let mut namesakes = evidence.members.iter().filter(|member| member.name == name);
        let server = namesakes.next().ok_or_else(|| format!("Nova has no server called {name}"))?;
        require(namesakes.next().is_none(), || format!("Nova has more than one server called {name}"))?;
        require(server.active, || format!("the server {name} is not ACTIVE"))?;
        let filed = csr.metadata.creation_timestamp.ok_or("it has no creation time")?;
        let age = filed.duration_since(server.created).saturating_sub(evidence.skew);
        require(age >= -SLACK, || format!("it is older than the server {name}"))?;
        if let Some(node) = self.node(name).filter(|_| claim.kind == Kind::Client) {
            require(node.is_known_to_be(&server.id), || {
                format!("the Node {name} is not known to be the server {}", server.id)
            })?;
            // No slack: a machine takes longer to boot than the clocks can be off.
            let is_newer = server.started.is_some_and(|started| filed.duration_since(started) >= evidence.skew);
            return require(is_newer, || format!("it was not filed since `upi start` powered {name} on"));
        }
        if claim.kind == Kind::Client {
            return require(evidence.window != Window::Unattended || age <= UNATTENDED_WINDOW, || {
                format!("it was filed over two hours after {name} was created; a plain `upi up` accepts that")
            });
        }
        require(self.node(name).is_some_and(|node| node.may_belong_to(&server.id)), || {
            format!("the Node {name} belongs to another server than {}", server.id)
        })?;
        let owns = |address: &IpAddr| server.addresses.iter().any(|own| own.to_canonical() == *address);
        if let Some(address) = claim.addresses.iter().find(|address| !owns(address)) {
            return Err(format!("{address} is not an address of the server {name}"));
        }
        match claim.hosts.iter().find(|host| **host != claim.node && !is_name_of(name, host, evidence.domains)) {
            Some(host) => Err(format!("{host:?} is not a name of the server {name}")),
            None => Ok(()),
        }
    }
}

fn is_name_of(server: &str, host: &str, domains: &[String]) -> bool {
    let plain = |name: &str| name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
    let host = plain(host);
    let listed = |domain: &str| USUAL_DOMAINS.contains(&domain) || domains.iter().any(|own| plain(own) == domain);
    [plain(server), guest_host_name(server)].iter().any(|stem| match host.strip_prefix(stem.as_str()) {
        Some("") => true,
        Some(rest) => rest.strip_prefix('.').is_some_and(|domain| !domain.is_empty() && listed(domain)),
        None => false,
    })
}

/// As Nova derives it from the server's name.
fn guest_host_name(server: &str) -> String {
    let dashed = server.chars().take(63).map(|c| if " _.".contains(c) { '-' } else { c.to_ascii_lowercase() });
    let name: String = dashed.filter(|c| c.is_ascii_alphanumeric() || *c == '-').collect();
    name.trim_matches('-').to_owned()
}
