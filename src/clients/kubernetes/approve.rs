//! The loop that lets nodes in: it approves what the policy accepts, and marks each node as it joins.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::client::{Attempt, Kube, Listing};
use super::csr::{CSRS, Claim, Csr, Evidence, Kind, Ledger, Member, Window};
use super::nodes::{Hold, NODES, Node, machine_of};
use super::objects::some_of;
use crate::base::error::{Class, Error, Result};
use crate::base::events::Progress;
use crate::base::wait::Obstacle;
use crate::config::inventory::{Machine, Role};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Of a service, which has no list of machines that may shrink.
const LONGEST_IDLE: Duration = Duration::from_secs(20);
const LONGEST_DOUBT: Duration = Duration::from_secs(60);
/// A node that returns may still have a good serving certificate. One that has none asks within this time.
const SERVING_PATIENCE: SignedDuration = SignedDuration::from_secs(60);
const WRITES_AT_ONCE: usize = 16;

/// The cloud's side of an approval.
#[async_trait(?Send)]
pub trait ExpectedNodes {
    /// A fresh listing from Nova, which holds at least the cluster's servers of these names.
    async fn members(&self, names: &[&str]) -> Result<Vec<Member>>;
    /// The only machines that are approved or waited for. The list may shrink.
    fn expected(&self) -> Vec<Machine>;
    /// The networks' DNS domains, which may follow a node's name.
    fn domains(&self) -> Vec<String>;
    /// Those that a Node's own name may carry. `None` where the platform names a Node exactly as its server.
    fn node_domains(&self) -> Option<Vec<String>>;
    /// Nova's clock.
    fn now(&self) -> Timestamp;
}

/// The nodes that are not in service yet. They get their pool's labels and taints at once, since no pod can suffer.
#[derive(Default)]
pub struct Joining {
    /// A machine that is seen without a Node is added.
    pub names: BTreeSet<String>,
    /// For the workers. A held master would get no guard pods, and would hold up its pool's updates.
    pub hold: Option<Hold>,
}

impl Kube {
    /// Approves both rounds until every expected node is Ready, is marked, and has its serving certificate.
    pub async fn approve_nodes(
        &self,
        expected_nodes: &dyn ExpectedNodes,
        joining: Joining,
        progress: &Progress,
        limit: Duration,
    ) -> Result<()> {
        let mut approver = Approver { joining, ..Approver::new(self.clone(), Window::Open) };
        let wait = self.stop.wait(limit).told(progress).failing("not every node joined");
        let hint = "a node that never asks has usually failed in Ignition: see its console log or `upi gather`. \
                    For one that is not initialized, see the pods in openshift-cloud-controller-manager";
        while let Some(obstacle) = approver.round(expected_nodes).await? {
            wait.check(&obstacle).map_err(|error| error.hint(hint))?;
            approver.pause().await?;
        }
        Ok(())
    }
}

/// What is remembered about a request for as long as the API lists it.
struct Case {
    claim: Result<Claim, String>,
    /// The reason last given for leaving it pending.
    said: Option<String>,
    /// After Nova spoke against it: when, and how long that stands. Nova may lag, so it is asked again.
    doubt: Option<(Instant, Duration)>,
}

pub struct Approver {
    kube: Kube,
    window: Window,
    cases: BTreeMap<String, Case>,
    /// Seen without a Node or a serving certificate, so only an issued one proves that they have it.
    newcomers: BTreeSet<String>,
    joining: Joining,
    /// The resource versions of the requests and the nodes, as last listed.
    versions: Option<(String, String)>,
    /// How long the last round spent listing.
    effort: Duration,
    /// Rounds in a row in which a request failed.
    failed_rounds: u32,
    quiet: bool,
}

/// What the policy made of one look.
#[derive(Default)]
struct Rulings<'a> {
    approve: Vec<(&'a Csr, &'a Claim)>,
    leave: Vec<(&'a Csr, String)>,
    doubted: Vec<&'a Csr>,
    /// Why Nova could not be asked.
    outage: Option<String>,
}

impl Approver {
    pub fn new(kube: Kube, window: Window) -> Self {
        Self {
            kube,
            window,
            cases: BTreeMap::new(),
            newcomers: BTreeSet::new(),
            joining: Joining::default(),
            versions: None,
            effort: Duration::ZERO,
            failed_rounds: 0,
            quiet: false,
        }
    }

    /// Does not say why it leaves a request pending.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    /// Does what can be done now, and says what is left. A service's fails only when it is stopped.
    pub async fn round(&mut self, expected_nodes: &dyn ExpectedNodes) -> Result<Obstacle> {
        let expected = expected_nodes.expected();
        self.failed_rounds = self.failed_rounds.saturating_add(1);
        let (csrs, nodes) = match self.kube.stop.clone().or_abandon(self.look()).await? {
            Ok(both) => both,
            Err(kube_error) if kube_error.is_final() && self.window != Window::Unattended => {
                return Err(kube_error.into());
            }
            Err(kube_error) => return Ok(Some(kube_error.message)),
        };
        let claims = self.claims(&csrs);
        let ledger = ledger(&expected, expected_nodes.node_domains(), &nodes, &claims);
        let rulings = self.rule(&csrs, &claims, &ledger, expected_nodes).await?;
        self.remember(&rulings);

        let mut failures = Vec::from_iter(rulings.outage);
        for batch in rulings.approve.chunks(WRITES_AT_ONCE) {
            let outcomes = join_all(batch.iter().map(|(csr, claim)| self.approve(csr, claim))).await;
            failures.extend(outcomes.into_iter().filter_map(|outcome| Some(outcome.err()?.message)));
        }
        for machine in &expected {
            if let Err(kube_error) = self.mark(machine, ledger.node(&machine.name)).await {
                failures.push(format!("{} is not marked yet: {kube_error}", machine.name));
            }
        }
        let signing: BTreeSet<&str> = rulings.approve.iter().map(|(_, claim)| ledger.machine(claim)).collect();
        let awaited = self.awaited(&expected, &ledger, &signing);
        if failures.is_empty() {
            self.failed_rounds = 0;
        }
        let obstacles: Vec<String> = awaited.into_iter().chain(failures.into_iter().take(1)).collect();
        Ok((!obstacles.is_empty()).then(|| obstacles.join("; ")))
    }

    async fn mark(&mut self, machine: &Machine, node: Option<&Node>) -> Attempt<()> {
        let Joining { names, hold } = &mut self.joining;
        let Some(node) = node else {
            names.insert(machine.name.clone());
            return Ok(());
        };
        if !names.contains(&machine.name) {
            return Ok(());
        }
        let patch = node.patch_for(|node| {
            node.mark(&machine.pool);
            if hold.is_some() && machine.pool.role == Role::Worker {
                node.set_hold(*hold);
            }
        });
        if let Some(patch) = patch {
            self.kube.patch_node(node.name(), &patch).await?;
        }
        names.remove(&machine.name);
        Ok(())
    }

    /// The pending requests that the policy would approve. Changes nothing.
    pub async fn overdue(&mut self, expected_nodes: &dyn ExpectedNodes) -> Result<Vec<String>> {
        let expected = expected_nodes.expected();
        let (csrs, nodes) = self.look().await?;
        let claims = self.claims(&csrs);
        let ledger = ledger(&expected, expected_nodes.node_domains(), &nodes, &claims);
        let rulings = self.rule(&csrs, &claims, &ledger, expected_nodes).await?;
        let names = rulings
            .approve
            .iter()
            .map(|(csr, claim)| format!("the request {} of {} is pending", csr.metadata.name, claim.node));
        rulings.outage.clone().map_or(Ok(names.collect()), |outage| Err(Error::failed(outage)))
    }

    /// Until a request or a node changes, but long enough that a large cluster is not listed without rest.
    pub async fn pause(&self) -> Result<()> {
        let kube = &self.kube;
        let longest = if self.window != Window::Unattended { LONGEST_PAUSE } else { LONGEST_IDLE };
        let change = async {
            let Some((csrs, nodes)) = self.versions.as_ref().filter(|_| self.failed_rounds == 0) else {
                return tokio::time::sleep((SHORTEST_PAUSE * (1 << self.failed_rounds.min(10))).min(longest)).await;
            };
            tokio::select! {
                () = kube.changed(CSRS, csrs) => {}
                () = kube.changed(NODES, nodes) => {}
                () = tokio::time::sleep(longest) => {}
            }
        };
        let rest = tokio::time::sleep(self.effort.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        kube.stop.or_abandon(futures::future::join(rest, change)).await.map(drop)
    }

    async fn look(&mut self) -> Attempt<(Vec<Csr>, Vec<Node>)> {
        let began = Instant::now();
        // In this order, or a node that has just joined would be missed and its name given away again.
        let mut csrs: Listing<Csr> = self.kube.list(CSRS).await?;
        csrs.items.retain(Csr::is_a_kubelets);
        let nodes: Listing<Node> = self.kube.list(NODES).await?;
        self.effort = began.elapsed();
        self.versions = Some((csrs.version, nodes.version));
        let mut known = std::mem::take(&mut self.cases);
        for csr in &csrs.items {
            let case =
                known.remove(&key(csr)).unwrap_or_else(|| Case { claim: Claim::of(csr), said: None, doubt: None });
            self.cases.insert(key(csr), case);
        }
        Ok((csrs.items, nodes.items))
    }

    fn case(&self, csr: &Csr) -> Option<&Case> {
        self.cases.get(&key(csr))
    }

    fn claims<'a>(&self, csrs: &'a [Csr]) -> Vec<(&'a Csr, Claim)> {
        csrs.iter().filter_map(|csr| Some((csr, self.case(csr)?.claim.clone().ok()?))).collect()
    }

    async fn rule<'a>(
        &self,
        csrs: &'a [Csr],
        claims: &'a [(&'a Csr, Claim)],
        ledger: &Ledger<'_>,
        expected_nodes: &dyn ExpectedNodes,
    ) -> Result<Rulings<'a>> {
        let mut rulings = Rulings::default();
        let misshapen = |csr: &'a Csr| Some((csr, self.case(csr)?.claim.clone().err()?));
        rulings.leave.extend(csrs.iter().filter(|csr| csr.pending()).filter_map(misshapen));
        let mut for_nova = Vec::new();
        for (csr, claim) in claims.iter().filter(|(csr, _)| csr.pending()) {
            match ledger.screen(csr, claim, self.window) {
                Ok(()) => for_nova.push((*csr, claim)),
                Err(why) => rulings.leave.push((csr, why)),
            }
        }
        let due = |csr| self.case(csr).and_then(|case| case.doubt).is_none_or(|(since, span)| since.elapsed() >= span);
        if !for_nova.iter().any(|(csr, _)| due(csr)) {
            return Ok(rulings);
        }
        let names: Vec<&str> = for_nova.iter().map(|(_, claim)| ledger.machine(claim)).collect();
        let members = match self.kube.stop.or_abandon(expected_nodes.members(&names)).await? {
            Ok(members) => members,
            Err(error) if error.class == Class::Stopped => return Err(error),
            Err(error) => {
                rulings.outage = Some(format!("requests wait for Nova: {error}"));
                return Ok(rulings);
            }
        };
        let skew = self.kube.now().duration_since(expected_nodes.now());
        let evidence = Evidence { members: &members, domains: &expected_nodes.domains(), skew, window: self.window };
        for (csr, claim) in for_nova {
            match ledger.judge(csr, claim, &evidence) {
                Ok(()) => rulings.approve.push((csr, claim)),
                Err(why) => {
                    rulings.leave.push((csr, why));
                    rulings.doubted.extend(due(csr).then_some(csr));
                }
            }
        }
        Ok(rulings)
    }

    fn remember(&mut self, rulings: &Rulings<'_>) {
        for (csr, why) in &rulings.leave {
            if let Some(case) = self.cases.get_mut(&key(csr))
                && case.said.replace(why.clone()).is_none()
                && !self.quiet
            {
                self.kube.events.note(format!("left the certificate request {} pending: {why}", csr.metadata.name));
            }
        }
        for csr in &rulings.doubted {
            if let Some(case) = self.cases.get_mut(&key(csr)) {
                let span = case.doubt.map_or(Duration::from_secs(1), |(_, span)| (span * 2).min(LONGEST_DOUBT));
                case.doubt = Some((Instant::now(), span));
            }
        }
    }

    async fn approve(&self, csr: &Csr, claim: &Claim) -> Attempt<()> {
        let message = format!("upi checked this request against the Nova server {}", machine_of(&claim.node));
        let approval = json!({"type": "Approved", "status": "True", "reason": "UpiApprove", "message": message});
        // The version makes sure that what is approved is what was inspected.
        let patch = json!({
            "metadata": {"resourceVersion": csr.metadata.resource_version},
            "status": {"conditions": [approval]},
        });
        self.kube.patch(&format!("{CSRS}/{}/approval", csr.metadata.name), &patch).await
    }

    /// Names the machines that are not done, by what each lacks.
    fn awaited(&mut self, expected: &[Machine], ledger: &Ledger<'_>, signing: &BTreeSet<&str>) -> Vec<String> {
        let mut lacking: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        let known = std::mem::take(&mut self.newcomers);
        for machine in expected {
            let name = machine.name.as_str();
            let node = ledger.node(name);
            // The bootstrap machine enrols the first masters, and they need leave no request behind.
            let presumed = machine.pool.role == Role::Master || !known.contains(name);
            let ready_since = node.and_then(|node| node.status.conditions.get("Ready")?.last_transition_time);
            let needs_none = self.window == Window::Restart
                && !ledger.requests(name, Kind::Serving).any(Csr::pending)
                && ready_since.is_some_and(|since| self.kube.now().duration_since(since) > SERVING_PATIENCE);
            let served = node.is_some() && (ledger.served(name).unwrap_or(presumed) || needs_none);
            if !served {
                self.newcomers.insert(name.to_owned());
            }
            let refusal = |kind| {
                let newest = ledger.requests(name, kind).filter(|csr| csr.pending()).max_by_key(|csr| csr.age_order());
                newest.and_then(|csr| self.case(csr)?.said.as_ref()).map(|why| format!(" (last request: {why})"))
            };
            let lack = match node {
                _ if signing.contains(name) => "being approved".to_owned(),
                None if ledger.requests(name, Kind::Client).any(Csr::approved) => "approved but not registered".into(),
                None => refusal(Kind::Client).map_or("not asked to join".into(), |why| format!("not let in{why}")),
                Some(node) if !node.initialized() => "not initialized by the cloud controller".into(),
                Some(node) if !node.ready() => format!("not Ready{}", refusal(Kind::Client).unwrap_or_default()),
                Some(_) if !served => format!("no serving certificate{}", refusal(Kind::Serving).unwrap_or_default()),
                Some(_) => continue,
            };
            lacking.entry(lack).or_default().push(name);
        }
        lacking.iter().map(|(lack, names)| format!("{lack}: {}", some_of(names))).collect()
    }
}

fn ledger<'a>(
    expected: &'a [Machine],
    node_domains: Option<Vec<String>>,
    nodes: &'a [Node],
    claims: &'a [(&'a Csr, Claim)],
) -> Ledger<'a> {
    let names = expected.iter().map(|machine| machine.name.as_str());
    Ledger::new(names, node_domains, nodes, claims.iter().map(|(csr, claim)| (*csr, claim)))
}

/// A name can be used again; a UID cannot.
fn key(csr: &Csr) -> String {
    format!("{}/{}", csr.metadata.name, csr.metadata.uid)
}
