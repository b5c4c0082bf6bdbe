//! What `up` changes in a running cluster's Nodes: it clears the way for new workers, and keeps labels and taints.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::Fleet;
use super::fleet::{is_operational, is_running};
use crate::engine::events::{Task, TaskId, Verb};
use crate::engine::plan::Steps;
use crate::engine::step::Step;
use crate::error::Result;
use crate::inventory::{Machine, Moment, Role};
use crate::kubernetes::Node;
use crate::resources::World;

/// The default of `--node-timeout`.
const NODE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    /// Its server has vanished: its hooks run, and its Node and a tenant's record of it go.
    Forget,
    /// Its server was made again by a run that did not talk to Kubernetes, and the old Node keeps the new one out.
    DeleteNode,
    /// A prune or a replacement was abandoned, and it is wanted after all.
    Release,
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
    pub arrivals: BTreeSet<String>,
    /// The machines whose Nodes stay, and may have pods.
    pub in_service: BTreeSet<String>,
}

impl Mend {
    fn task(&self, id: TaskId) -> Task {
        let (step, verb) = match self.work {
            Work::Forget | Work::DeleteNode => (Step::ComputeNodes, Verb::Delete),
            Work::Release => (Step::ComputeNodes, Verb::Update),
            Work::Mark => (Step::ApproveCsrs, Verb::Update),
        };
        let (name, detail) = (self.machine.name.clone(), self.detail.clone());
        Task { id, step, verb, kind: "node", name, detail, count: 1, needs: Vec::new() }
    }
}

impl NodePlan {
    pub fn is_empty(&self) -> bool {
        self.mends.is_empty()
    }

    pub fn tasks(&self, first_id: TaskId) -> Vec<Task> {
        self.mends.iter().zip(first_id..).map(|(mend, id)| mend.task(id)).collect()
    }

    /// The tasks that need consent.
    pub fn losses(&self) -> Vec<Task> {
        self.mends.iter().filter(|mend| mend.needs_consent).map(|mend| mend.task(0)).collect()
    }

    fn add(&mut self, work: Work, machine: &Machine, detail: impl Into<String>, needs_consent: bool) {
        self.mends.push(Mend { work, machine: machine.clone(), detail: detail.into(), needs_consent });
    }

    fn of(&self, work: Work) -> impl Iterator<Item = &Mend> {
        self.mends.iter().filter(move |mend| mend.work == work)
    }

    /// `remembered` are known to a tenant. Returns whether the worker is to join.
    fn clear_for(&mut self, worker: &Machine, node: Option<&Node>, world: &World, remembered: bool) -> bool {
        if let Some(server) = world.server(&worker.name).filter(|server| !server.is_being_deleted()) {
            let stale = node.is_some_and(|node| !node.may_belong_to(&server.id) && !node.ready());
            if stale {
                self.add(Work::DeleteNode, worker, "an earlier server's, which keeps this one out", false);
            }
            return stale || node.is_none();
        }
        // The cloud controller soon deletes such a Node, and then only the port or the tenant tells that there was one.
        let port =
            world.ports.iter().find(|it| it.common.name == worker.port_name && world.owner.owns(&it.common, true));
        if node.is_some() || port.is_some() || remembered {
            let kept = port.map(|port| format!("; the port {} is used again", port.common.name)).unwrap_or_default();
            let what = if node.is_some() { "" } else { ", and so has the Node; its drain and delete hooks run" };
            // A Node stays Ready for a while after its server has gone, which only a freed port proves.
            let may_live = node.is_some_and(Node::ready) && port.is_none_or(|port| !port.device_id.is_empty());
            self.add(Work::Forget, worker, format!("its server has vanished{what}{kept}"), may_live);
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

impl Fleet<'_> {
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
            if clears {
                self.shelf.refuse_unfinished().await?;
            }
            Result::Ok(self.kube.all_nodes().await?)
        };
        let nodes: Result<Vec<Node>> = self.run.site.stop.or_abandon(looking).await?;
        let (nodes, machines) = (nodes?, self.machines());
        let nodes: HashMap<&str, &Node> = nodes.iter().map(|node| (node.name(), node)).collect();
        let is_cleared = |machine: &Machine| clears && is_operational(world) && machine.pool.role == Role::Worker;
        let absent = machines.iter().filter(|it| is_cleared(it) && world.server(&it.name).is_none());
        let absent: Vec<String> = absent.map(|it| it.name.clone()).filter(|name| !greeted.contains(name)).collect();
        let remembered = if absent.is_empty() { absent } else { self.tenant.remembered(&absent).await? };
        for machine in &machines {
            let (name, node) = (&machine.name, nodes.get(machine.name.as_str()).copied());
            if greeted.contains(name) && (node.is_none() || !clears) {
                continue;
            }
            if is_cleared(machine) && plan.clear_for(machine, node, world, remembered.contains(name)) {
                plan.arrivals.extend((!greeted.contains(name)).then(|| name.clone()));
            } else if let Some(node) = node {
                plan.in_service.insert(name.clone());
                if clears && node.hold().is_some() {
                    plan.add(Work::Release, machine, "lift the hold of a flow that was abandoned", false);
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
        let vanished: Vec<String> = plan.of(Work::Forget).map(|mend| mend.machine.name.clone()).collect();
        if !vanished.is_empty() {
            self.tenant.vacate(&vanished, NODE_TIMEOUT).await?;
        }
        for Mend { work, machine: Machine { name, .. }, .. } in &plan.mends {
            let delete = async || self.begin(Verb::Delete, "node", name).end(self.kube.delete_node(name).await);
            match work {
                Work::Forget => {
                    self.hook(Moment::Before, "drain", Some(name)).await?;
                    self.hook(Moment::After, "drain", Some(name)).await?;
                    self.hook(Moment::Before, "delete", Some(name)).await?;
                    delete().await?;
                    self.hook(Moment::After, "delete", Some(name)).await?;
                }
                Work::DeleteNode => delete().await?,
                Work::Release => self.begin(Verb::Update, "node", name).end(self.spare(name, NODE_TIMEOUT).await)?,
                Work::Mark => {}
            }
        }
        self.hook_each(Moment::Before, "install", &Vec::from_iter(plan.arrivals.iter().cloned())).await
    }

    /// The part that comes after the new workers have joined, so that evicted pods have them to go to.
    pub async fn mark(&self, plan: &NodePlan) -> Result<()> {
        for Mend { machine, .. } in plan.of(Work::Mark) {
            self.run.site.stop.check()?;
            let progress = self.run.site.events.begin(Step::ApproveCsrs, Verb::Update, "node", &machine.name);
            progress.end(self.kube.edit_node(&machine.name, |node| _ = node.mark(&machine.pool)).await)?;
        }
        Ok(())
    }
}
