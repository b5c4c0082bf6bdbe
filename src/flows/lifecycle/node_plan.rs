//! What `up` changes in a running cluster's Nodes: it clears the way for new workers, and keeps labels and taints.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::RunningCluster;
use super::running::{is_operational, is_running, port_of};
use crate::base::error::{Error, Result};
use crate::base::events::{Task, TaskId, Verb};
use crate::base::step::Step;
use crate::clients::kubernetes::Node;
use crate::config::inventory::{Machine, Moment, Role};
use crate::engine::plan::Outline;
use crate::openstack::World;
use crate::openstack::plan::Steps;

/// The default of `--node-timeout`.
const NODE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    /// Its server has vanished: its hooks run, and its Node and a workload's record of it go.
    Forget {
        has_node: bool,
    },
    /// Its server was made again by a run that did not talk to Kubernetes, and the old Node keeps the new one out.
    DeleteNode,
    /// A prune or a replacement was abandoned, and it is wanted after all.
    Release,
    /// The run that made it ended before its hooks.
    Welcome,
    Mark,
}

struct Mend {
    work: Work,
    machine: Machine,
    detail: String,
    needs_consent: bool,
}

#[derive(Default)]
pub struct NodePlan {
    mends: Vec<Mend>,
    /// The workers that are about to join, and whose hooks have not been run.
    arrivals: BTreeSet<String>,
    /// The machines whose Nodes stay, and may have pods.
    pub in_service: BTreeSet<String>,
}

/// What is known of the workers beside their servers and Nodes.
struct Past {
    /// Those that a workload has a record of.
    remembered: Vec<String>,
    unwelcomed: BTreeSet<String>,
}

impl Mend {
    fn task(&self) -> Task {
        let (step, verb, kind) = match self.work {
            Work::Forget { has_node: true } | Work::DeleteNode => (Step::ComputeNodes, Verb::Delete, "node"),
            Work::Forget { has_node: false } => (Step::ComputeNodes, Verb::Run, "cleanup-of"),
            Work::Release => (Step::ComputeNodes, Verb::Update, "node"),
            Work::Welcome => (Step::ComputeNodes, Verb::Run, "hooks-of"),
            Work::Mark => (Step::ApproveCsrs, Verb::Update, "node"),
        };
        Task::new(step, verb, kind, &self.machine.name).detail(&self.detail)
    }
}

impl NodePlan {
    pub fn tasks(&self, first_id: TaskId) -> Vec<Task> {
        self.mends.iter().zip(first_id..).map(|(mend, id)| Task { id, ..mend.task() }).collect()
    }

    /// What it does in one step.
    pub fn outline(&self, step: Step) -> Outline {
        Outline::of(
            self.mends.iter().map(|mend| (mend.task(), mend.needs_consent)).filter(|(task, _)| task.step == step),
        )
    }

    /// The workers whose hooks are due once they can take pods.
    pub fn to_welcome(&self) -> BTreeSet<String> {
        self.arrivals.iter().chain(self.of(Work::Welcome).map(|mend| &mend.machine.name)).cloned().collect()
    }

    fn add(&mut self, work: Work, machine: &Machine, detail: impl Into<String>, needs_consent: bool) {
        self.mends.push(Mend { work, machine: machine.clone(), detail: detail.into(), needs_consent });
    }

    fn of(&self, work: Work) -> impl Iterator<Item = &Mend> {
        self.mends.iter().filter(move |mend| mend.work == work)
    }

    /// Returns whether the worker is to join.
    fn clear_for(&mut self, worker: &Machine, node: Option<&Node>, world: &World, past: &Past) -> bool {
        if let Some(server) = world.server(&worker.name).filter(|server| !server.is_being_deleted()) {
            let created = server.created.parse().ok();
            let stale = node.is_some_and(|node| node.is_left_from_before(&server.id, created) && !node.ready());
            if stale {
                self.add(Work::DeleteNode, worker, "an earlier server's, which keeps this one out", false);
            }
            return stale || node.is_none();
        }
        // The cloud controller soon deletes such a Node, and then only the port or the workload tells that there was one.
        let port = port_of(worker, world);
        let used_port = port.is_some() && !past.unwelcomed.contains(&worker.name);
        if node.is_some() || used_port || past.remembered.contains(&worker.name) {
            let kept = port.map(|port| format!("; the port {} is used again", port.common.name)).unwrap_or_default();
            // A Node stays Ready for a while after its server has gone, which only a freed port proves.
            let may_live = node.is_some_and(Node::ready) && port.is_none_or(|port| !port.device_id.is_empty());
            let detail = format!("its server has vanished, so its drain and delete hooks run{kept}");
            self.add(Work::Forget { has_node: node.is_some() }, worker, detail, may_live);
        }
        true
    }

    fn mark(&mut self, machine: &Machine, node: &Node) {
        let remarking = node.clone().mark(&machine.pool);
        if !remarking.changes.is_empty() {
            let harm = if remarking.evicts { "; this evicts pods, whatever their disruption budgets" } else { "" };
            self.add(Work::Mark, machine, remarking.changes.join(", ") + harm, remarking.evicts);
        }
    }
}

impl RunningCluster<'_> {
    /// Changes nothing, and asks nothing of a cluster that is still being bootstrapped. Each request is tried once.
    ///
    /// `greeted` are on their way in, and have had their first hook.
    pub async fn plan_nodes(&self, steps: &Steps, world: &World, greeted: &BTreeSet<String>) -> Result<NodePlan> {
        let (clears, marks) = (steps.contains(&Step::ComputeNodes), steps.contains(&Step::ApproveCsrs));
        let mut plan = NodePlan::default();
        if !is_running(world) || !(clears || marks) {
            return Ok(plan);
        }
        let looking = async {
            let mut unwelcomed = BTreeSet::new();
            if clears {
                self.journals.refuse_unfinished().await?;
                unwelcomed = self.unwelcomed().await?;
            }
            Ok::<_, Error>((self.kube.all_nodes().await?, unwelcomed))
        };
        let ((nodes, unwelcomed), machines) = (self.run.handle.stop.or_abandon(looking).await??, self.machines());
        let nodes: HashMap<&str, &Node> = nodes.iter().map(|node| (node.machine(), node)).collect();
        let is_cleared = |machine: &Machine| clears && is_operational(world) && machine.pool.role == Role::Worker;
        let absent = machines.iter().filter(|it| is_cleared(it) && world.server(&it.name).is_none());
        let absent: Vec<String> = absent.map(|it| it.name.clone()).filter(|name| !greeted.contains(name)).collect();
        let remembered = if absent.is_empty() { absent } else { self.workload.remembered(&absent).await? };
        let past = Past { remembered, unwelcomed };
        for machine in &machines {
            let (name, node) = (&machine.name, nodes.get(machine.name.as_str()).copied());
            if greeted.contains(name) && (node.is_none() || !clears) {
                continue;
            }
            if is_cleared(machine) && plan.clear_for(machine, node, world, &past) {
                plan.arrivals.extend((!greeted.contains(name)).then(|| name.clone()));
            } else if let Some(node) = node {
                plan.in_service.insert(name.clone());
                if clears && node.hold().is_some() {
                    plan.add(Work::Release, machine, "lift the hold of a flow that was abandoned", false);
                }
                if past.unwelcomed.contains(name) && !greeted.contains(name) {
                    plan.add(Work::Welcome, machine, "install and rollout, which an earlier run left undone", false);
                }
                if marks {
                    plan.mark(machine, node);
                }
            }
        }
        Ok(plan)
    }

    /// The part that comes before any worker is made. It deletes nothing in the cloud.
    pub async fn make_way(&self, plan: &NodePlan) -> Result<()> {
        let vanished = plan.mends.iter().filter(|mend| matches!(mend.work, Work::Forget { .. }));
        let vanished: Vec<String> = vanished.map(|mend| mend.machine.name.clone()).collect();
        if !vanished.is_empty() {
            self.workload.vacate(&vanished, NODE_TIMEOUT).await?;
        }
        for Mend { work, machine: Machine { name, .. }, .. } in &plan.mends {
            let delete = async || {
                let node_name = self.node_name(name).await?;
                self.begin(Verb::Delete, "node", name).end(self.kube.delete_node(&node_name).await)
            };
            match work {
                Work::Forget { has_node } => {
                    self.hook(Moment::Before, "drain", Some(name)).await?;
                    self.hook(Moment::After, "drain", Some(name)).await?;
                    self.hook(Moment::Before, "delete", Some(name)).await?;
                    if *has_node {
                        delete().await?;
                    }
                    self.hook(Moment::After, "delete", Some(name)).await?;
                }
                Work::DeleteNode => delete().await?,
                Work::Release => self.begin(Verb::Update, "node", name).end(self.spare(name, NODE_TIMEOUT).await)?,
                Work::Welcome | Work::Mark => {}
            }
        }
        self.greet(&plan.arrivals).await
    }

    /// The part that comes after the new workers have joined, so that evicted pods have them to go to.
    pub async fn mark(&self, plan: &NodePlan) -> Result<()> {
        for Mend { machine, .. } in plan.of(Work::Mark) {
            self.run.handle.stop.check()?;
            let node_name = self.node_name(&machine.name).await?;
            let progress = self.run.handle.events.begin(Step::ApproveCsrs, Verb::Update, "node", &machine.name);
            progress.end(self.kube.edit_node(&node_name, |node| _ = node.mark(&machine.pool)).await)?;
        }
        Ok(())
    }
}
