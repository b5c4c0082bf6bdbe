//! The checks of a running cluster, which `upi test` reports and each new node must pass.

use std::collections::BTreeSet;

use serde::Serialize;
use tokio::time::Instant;

use super::RunningCluster;
use super::running::left_until;
use crate::base::error::{Error, Problem, Result};
use crate::base::events::{Task, Verb};
use crate::clients::kubernetes::{Approver, ExpectedNodes, Hold, Node, Operator, Window, some_of};
use crate::config::inventory::{Machine, Moment};
use crate::openstack::World;
use crate::openstack::plan::Plan;

pub(super) const OPERATORS: &str = "operators";

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Check {
    pub name: String,
    /// Empty when it passed.
    pub faults: Vec<String>,
}

impl Check {
    /// A look that failed is a fault too.
    pub fn new(name: impl Into<String>, faults: Result<Vec<String>>) -> Self {
        Self { name: name.into(), faults: faults.unwrap_or_else(|error| vec![error.to_string()]) }
    }

    pub fn outcome(&self) -> Result<()> {
        Error::all(self.faults.iter().map(Error::failed))
    }
}

pub fn problems(checks: &[Check]) -> Vec<Problem> {
    let failed = checks.iter().filter(|check| !check.faults.is_empty());
    failed.map(|check| Problem::new(format!("the check `{}` fails: {}", check.name, some_of(&check.faults)))).collect()
}

/// Whether the cloud and the Nodes match the inventory. What others added, and masters' old flavors, are no fault.
pub fn of_cloud(plan: Result<Plan>, nodes: &[Task]) -> Check {
    let faults = plan.and_then(|plan| {
        crate::flows::preflight::refuse_unworkable(&plan)?;
        let work = plan.actions.iter().filter(|action| action.verb != Verb::Run).map(|action| {
            let state = if action.verb == Verb::Create { "is missing" } else { "needs mending" };
            let detail = if action.detail.is_empty() { String::new() } else { format!(" ({})", action.detail) };
            format!("{} {} {state}{detail}", action.kind.noun(), action.name)
        });
        let notes = plan.notes.iter().filter(|note| note.finding.differs());
        let nodes = nodes.iter().map(|task| format!("node {} needs mending ({})", task.name, task.detail));
        Ok(work.chain(nodes).chain(notes.map(|note| format!("{} {}", note.name, note.message))).collect())
    });
    Check::new("cloud", faults)
}

/// Which part of the cluster a test is about.
pub(super) struct Subject<'a> {
    pub expected: Vec<Machine>,
    /// The new nodes; none for the whole cluster.
    pub nodes: &'a [String],
    /// Checks that failed before the flow began, and that it may be the cure for.
    pub tolerated: &'a BTreeSet<String>,
}

impl RunningCluster<'_> {
    /// Every check but the cloud's, once.
    pub async fn examine(&self, world: &World) -> Result<Vec<Check>> {
        let expected_nodes = self.run.expected_nodes(self.machines(), world);
        let mut checks = self.of_cluster(&mut self.approver(), &expected_nodes, true).await?;
        checks.extend(self.of_user(None).await?);
        Ok(checks)
    }

    /// The same, as the phase that hooks can name.
    pub async fn test(&self, world: &World) -> Result<Vec<Check>> {
        self.hook(Moment::Before, "test", None).await?;
        let checks = self.examine(world).await?;
        self.hook(Moment::After, "test", None).await.map(|()| checks)
    }

    /// Waits for the cluster to settle, and then runs the user's checks once.
    pub(super) async fn pass(&self, subject: Subject<'_>, world: &World, deadline: Instant) -> Result<()> {
        let Subject { expected, nodes, tolerated } = subject;
        let each: Vec<Option<&str>> =
            if nodes.is_empty() { vec![None] } else { nodes.iter().map(|it| Some(&**it)).collect() };
        let faults = |mut checks: Vec<Check>| {
            checks.retain(|check| !tolerated.contains(&check.name));
            Error::refuse_any(problems(&checks)).map_err(Error::after_changes)
        };
        for node in &each {
            self.hook(Moment::Before, "test", *node).await?;
        }
        let (expected_nodes, mut approver) = (self.run.expected_nodes(expected, world), self.approver());
        let name = if nodes.is_empty() { "the cluster".to_owned() } else { nodes.join(", ") };
        let progress = self.begin(Verb::Run, "test-of", &name);
        let stop = &self.run.handle.stop;
        let wait = stop.wait(left_until(deadline)).told(&progress);
        let testing = async {
            while let Err(error) = faults(self.of_cluster(&mut approver, &expected_nodes, nodes.is_empty()).await?) {
                wait.pause(&error.to_string()).await.or_else(|_| stop.check().and(Err(error)))?;
                // A renewal that comes up meanwhile must not fail the flow.
                approver.round(&expected_nodes).await?;
            }
            for node in &each {
                faults(self.of_user(*node).await?)?;
            }
            Ok(())
        };
        progress.end(testing.await).map_err(|error| error.context(format!("the test of {name}")))?;
        for node in &each {
            self.hook(Moment::After, "test", *node).await?;
        }
        Ok(())
    }

    /// Comes after a node has been given traffic, since an operator may need the node to recover.
    pub(super) async fn await_operators(&self, deadline: Instant) -> Result<()> {
        let kube = &self.kube;
        let look = async || {
            let faults = operator_faults(&kube.operators().await?);
            Ok((!faults.is_empty()).then(|| some_of(&faults)))
        };
        let progress = self.begin(Verb::Wait, "cluster", OPERATORS);
        progress.end(kube.wait("the operators did not recover", &progress, left_until(deadline), look).await)
    }

    fn approver(&self) -> Approver {
        Approver::new(self.kube.clone(), Window::Open).quiet()
    }

    /// Without the API nothing else can be known, so its failure is then the only check.
    async fn of_cluster(
        &self,
        approver: &mut Approver,
        expected_nodes: &dyn ExpectedNodes,
        whole: bool,
    ) -> Result<Vec<Check>> {
        let looking = async {
            let nodes = match self.kube.all_nodes().await {
                Ok(nodes) => nodes,
                Err(kube_error) => return vec![Check::new("api", Err(kube_error.into()))],
            };
            let mut checks = vec![
                Check::new("api", Ok(Vec::new())),
                Check::new("nodes", Ok(node_faults(&expected_nodes.expected(), &nodes))),
            ];
            // Neither the operators nor a workload can be whole while a node that they need has no traffic.
            if whole {
                let operators = self.kube.operators().await.map(|operators| operator_faults(&operators));
                checks.push(Check::new(OPERATORS, operators.map_err(Into::into)));
            }
            checks.push(Check::new("certificates", approver.overdue(expected_nodes).await));
            if whole {
                checks.extend(self.workload.conditions().await);
            }
            checks
        };
        self.run.handle.stop.or_abandon(Box::pin(looking)).await
    }

    async fn of_user(&self, machine: Option<&str>) -> Result<Vec<Check>> {
        let mut checks = Vec::new();
        let node = match machine.filter(|_| !self.run.cluster.checks.is_empty()) {
            Some(machine) => Some(self.node_name(machine).await?),
            None => None,
        };
        for check in &self.run.cluster.checks {
            let outcome = self.run.hooks.check(check, node.as_deref()).await;
            self.run.handle.stop.check()?;
            checks.push(Check::new(&check.name, outcome.map(|()| Vec::new())));
        }
        Ok(checks)
    }
}

pub(super) fn operator_faults(operators: &[Operator]) -> Vec<String> {
    let none = operators.is_empty().then(|| "the cluster reports no operator".to_owned());
    operators.iter().filter_map(Operator::fault).chain(none).collect()
}

/// Other people's nodes count too: the pods that we evict may need them.
pub(super) fn node_faults(expected: &[Machine], nodes: &[Node]) -> Vec<String> {
    let joined: BTreeSet<&str> = nodes.iter().map(Node::machine).collect();
    let absent = expected.iter().filter(|machine| !joined.contains(machine.name.as_str()));
    let leaving =
        |node: &Node| node.hold() == Some(Hold::Drain) && !expected.iter().any(|it| it.name == node.machine());
    let unready = nodes.iter().filter(|node| !node.usable() && !leaving(node)).map(|node| {
        if !node.initialized() {
            return format!("{} is not initialized by the cloud controller", node.name());
        }
        let reason = node.state().reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        format!("{} is not Ready{reason}", node.name())
    });
    absent.map(|machine| format!("{} has not joined", machine.name)).chain(unready).collect()
}
