//! etcd's part in replacing a master. Its operator adds members by itself, and never removes one.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;

use super::running::RunningCluster;
use crate::base::error::{Error, Problem, Result};
use crate::base::events::{Task, Verb};
use crate::base::step::Step;
use crate::base::wait::Obstacle;
use crate::clients::kubernetes::{EtcdMember, KubeError, Node, machine_of};
use crate::config::inventory::Role;
use crate::openstack::World;
use crate::openstack::server::Server;

/// The fewest members that survive the loss of one.
const FEWEST: usize = 3;
const RESTORE: &str = "mend the others first. Where etcd has lost its quorum, restore it from a backup";

/// The control plane at one look.
struct Quorum {
    /// The Nodes of the masters that have a server.
    nodes: Vec<Node>,
    /// Those of them that are Ready on a running server.
    ready: Vec<String>,
    members: Vec<EtcdMember>,
}

/// What a replacement of masters starts from.
pub struct Masters {
    /// The one that is not well, if any.
    pub lost: Option<String>,
    pub healthy: String,
}

impl Quorum {
    fn is_well(&self, name: &str) -> bool {
        self.ready.iter().any(|it| it == name)
            && self.members.iter().any(|it| machine_of(&it.name) == name && it.healthy)
    }

    /// One that never started has no name, and is a master's unless it is at another's address.
    fn is_of(&self, member: &EtcdMember, name: &str) -> bool {
        let is_anothers = || self.nodes.iter().any(|node| node.machine() != name && member.is_on(node));
        if member.name.is_empty() { !is_anothers() } else { machine_of(&member.name) == name }
    }

    fn node_name(&self, name: &str) -> String {
        self.nodes.iter().find(|node| node.machine() == name).map_or(name, Node::name).to_owned()
    }

    /// The voters that stay when `name` goes.
    fn others(&self, name: &str) -> Vec<&EtcdMember> {
        self.members.iter().filter(|member| !member.learner && !self.is_of(member, name)).collect()
    }

    /// Why `name` may not go now.
    fn against_removing(&self, name: &str) -> Obstacle {
        let others = self.others(name);
        match others.iter().find(|member| !member.healthy) {
            Some(member) => Some(format!("etcd's member {} is not healthy", member.label())),
            None if self.members.iter().all(|member| !self.is_of(member, name)) => None,
            None => (others.len() < FEWEST - 1).then(|| format!("etcd has {} members beside {name}", others.len())),
        }
    }

    /// The Nodes of the other masters, through which etcd can be asked.
    fn beside(&self, name: &str) -> Vec<&str> {
        let is_beside = |node: &&Node| node.machine() != name && self.ready.iter().any(|it| it == node.machine());
        self.nodes.iter().filter(is_beside).map(Node::name).collect()
    }
}

impl RunningCluster<'_> {
    fn master_names(&self) -> Vec<String> {
        self.machines().into_iter().filter(|it| it.pool.role == Role::Master).map(|it| it.name).collect()
    }

    /// Without etcd's members.
    async fn master_nodes(&self, now: &World) -> Result<Quorum, KubeError> {
        let mut nodes = self.kube.all_nodes().await?;
        nodes.retain(|node| now.server(node.machine()).is_some_and(|server| server.is_master(&now.owner)));
        let ready =
            nodes.iter().filter(|node| node.ready() && now.server(node.machine()).is_some_and(Server::is_active));
        let ready = ready.map(|node| node.machine().to_owned()).collect();
        Ok(Quorum { nodes, ready, members: Vec::new() })
    }

    /// `leaving` is not asked.
    async fn quorum(&self, now: &World, leaving: &str) -> Result<Quorum, KubeError> {
        let quorum = self.master_nodes(now).await?;
        Ok(Quorum { members: self.kube.etcd_members(&quorum.beside(leaving)).await?, ..quorum })
    }

    pub(super) async fn healthy_master(&self, world: &World) -> Result<String> {
        let quorum = self.kube.insist(|| self.quorum(world, "")).await?;
        let healthy = quorum.ready.iter().find(|name| quorum.is_well(name)).cloned();
        healthy.ok_or_else(|| Error::failed("no master has a healthy member of etcd"))
    }

    /// The inventory's masters that have no healthy member.
    pub(super) async fn masters_out_of_etcd(&self, now: &World) -> Result<BTreeSet<String>> {
        let quorum = self.kube.insist(|| self.quorum(now, "")).await?;
        Ok(self.master_names().into_iter().filter(|name| !quorum.is_well(name)).collect())
    }

    /// A restored etcd has one member. Any number of masters may then be gone, as long as etcd counts on none of them.
    /// Returns a healthy master if `name` is such a one.
    async fn restored_without(&self, name: &str, world: &World) -> Option<String> {
        let (present, gone): (Vec<_>, Vec<_>) =
            self.master_names().into_iter().partition(|it| world.server(it).is_some());
        if gone.len() < 2 || gone.iter().all(|it| it != name) {
            return None;
        }
        let quorum = self.kube.briefly(self.quorum(world, "")).await.ok()?;
        let is_whole = quorum.members.len() == present.len() && present.iter().all(|it| quorum.is_well(it));
        present.into_iter().next().filter(|_| is_whole)
    }

    /// Refuses unless all masters are well, but perhaps for one of `moving`.
    pub(super) async fn vet_masters(&self, moving: &[&str], world: &World) -> Result<Masters> {
        let names = self.master_names();
        if names.len() < FEWEST {
            return Err(Error::refused(format!("a master is replaced only in a cluster that has {FEWEST} or more"))
                .hint("take a backup with `upi backup`, and install a new cluster"));
        }
        if let [name] = moving
            && let Some(healthy) = self.restored_without(name, world).await
        {
            return Ok(Masters { lost: Some((*name).to_owned()), healthy });
        }
        let refuse_others = |is_well: &dyn Fn(&str) -> bool, lack: &str| {
            let unwell = Vec::from_iter(names.iter().map(String::as_str).filter(|name| !is_well(name)));
            if unwell.len() > 1 || unwell.iter().any(|name| !moving.contains(name)) {
                let message =
                    format!("a master is replaced only while the others are well; {lack}: {}", unwell.join(", "));
                return Err(Error::refused(message).hint(RESTORE));
            }
            Ok(unwell.first().map(|name| (*name).to_owned()))
        };
        // First, since etcd may then not answer at all.
        let ready = self.kube.insist(|| self.master_nodes(world)).await?.ready;
        refuse_others(&|name| ready.iter().any(|it| it == name), "not Ready")?;
        let quorum = self.kube.insist(|| self.quorum(world, "")).await?;
        let lost = refuse_others(&|name| quorum.is_well(name), "without a healthy member of etcd")?;
        let is_known = |it: &&EtcdMember| {
            names.iter().any(|name| name == machine_of(&it.name)) || lost.iter().any(|name| quorum.is_of(it, name))
        };
        let node_names = Vec::from_iter(names.iter().map(|name| quorum.node_name(name)));
        if let Some(stranger) = quorum.members.iter().find(|member| !is_known(member)) {
            let message = format!("etcd has the member {}, which is no master of the inventory", stranger.label());
            return Err(Error::refused(message).hint("finish or undo the change that added it"));
        }
        if lost.is_none()
            && let Some(why) = self.kube.insist(|| self.kube.control_plane_obstacle(&node_names)).await?
        {
            return Err(Error::refused(format!("the control plane has not settled: {why}")).hint("wait until it has"));
        }
        let healthy = names.iter().find(|name| Some(*name) != lost.as_ref()).cloned().unwrap_or_default();
        Ok(Masters { lost, healthy })
    }

    /// Before its server goes. The Node goes first, or the operator would add the member again.
    pub(super) async fn leave_etcd(&self, name: &str, limit: Duration) -> Result<()> {
        let (kube, now) = (&self.kube, self.servers().await?);
        let progress = self.run.handle.events.begin(Step::ControlPlane, Verb::Wait, "cluster", "etcd's other members");
        let look = async || Ok(self.quorum(&now, name).await?.against_removing(name));
        let safe = kube.wait(&format!("{name} could not be spared"), &progress, limit, look).await;
        progress.end(safe).map_err(|error| error.hint(RESTORE))?;
        self.delete_node(name).await?;
        self.remove_member(name, limit).await
    }

    /// Looks again before each attempt, and lifts the guard if too few members are left for it.
    async fn remove_member(&self, name: &str, limit: Duration) -> Result<()> {
        let (kube, now, voters) = (&self.kube, self.servers().await?, std::cell::Cell::new(FEWEST));
        self.run.handle.keep_lease().await?;
        let progress = self.run.handle.events.begin(Step::ControlPlane, Verb::Delete, "etcd-member", name);
        let look = async || {
            let quorum = self.quorum(&now, name).await?;
            voters.set(quorum.others(name).len());
            let Some(member) = quorum.members.iter().find(|member| quorum.is_of(member, name)) else { return Ok(None) };
            if let Some(why) = quorum.against_removing(name) {
                return Ok(Some(why));
            }
            kube.remove_etcd_member(&quorum.beside(name), member.id).await?;
            Ok(Some("etcd is removing it".to_owned()))
        };
        progress.end(kube.wait(&format!("{name} did not leave etcd"), &progress, limit, look).await)?;
        if voters.get() < FEWEST {
            let task = Task::new(Step::ControlPlane, Verb::Update, "cluster", "etcd").detail("lift the quorum guard");
            self.run.handle.events.begin_task(task).end(kube.lift_quorum_guard().await)?;
        }
        Ok(())
    }

    /// After its server has gone, so that a new master can take the name.
    pub(super) async fn forget_master(&self, name: &str, limit: Duration) -> Result<()> {
        let (kube, node_names) = (&self.kube, self.possible_node_names(&[name.to_owned()]).await?);
        let progress = self.run.handle.events.begin(Step::ControlPlane, Verb::Wait, "cluster", "the operators");
        let look = async || {
            let listed = try_join_all(node_names.iter().map(|node| kube.remembers_master(node))).await?;
            Ok(listed.contains(&true).then(|| format!("they still list {name}")))
        };
        progress.end(kube.wait("the operators did not drop the old master", &progress, limit, look).await)?;
        // A new disk under a membership that has come back meanwhile would never start.
        let now = self.servers().await?;
        let quorum = kube.insist(|| self.quorum(&now, name)).await?;
        if quorum.members.iter().any(|member| quorum.is_of(member, name)) {
            self.remove_member(name, limit).await?;
        }
        try_join_all(node_names.iter().map(|node| kube.delete_etcd_certificates(node))).await.map(drop)
    }

    /// Waits until each master that has a server runs the control plane, and then restores the guard.
    pub(super) async fn settle_masters(&self, token: &str, limit: Duration) -> Result<()> {
        let (kube, now, began) = (&self.kube, self.servers().await?, Instant::now());
        let masters = now.servers.iter().filter(|server| server.is_master(&now.owner) && !server.is_being_deleted());
        let names: Vec<String> = masters.map(|server| server.name.clone()).collect();
        let node_names = try_join_all(names.iter().map(|name| self.node_name(name))).await?;
        let look = async || {
            if let Some(obstacle) = kube.control_plane_obstacle(&node_names).await? {
                if began.elapsed() > limit / 4 {
                    kube.redeploy_missing_etcd(&node_names, &format!("upi-{token}")).await?;
                }
                return Ok(Some(obstacle));
            }
            let quorum = self.quorum(&now, "").await?;
            Ok(names.iter().find(|name| !quorum.is_well(name)).map(|name| format!("{name} has no healthy member yet")))
        };
        let progress = self.run.handle.events.begin(Step::ControlPlane, Verb::Wait, "cluster", "the control plane");
        progress.end(kube.wait("the control plane did not settle", &progress, limit, look).await)?;
        if names.len() >= FEWEST && !kube.restore_quorum_guard().await? {
            let hint = "remove spec.unsupportedConfigOverrides from etcd/cluster";
            self.run.handle.events.warn(Problem::new("etcd's quorum guard is off, and not by upi's doing").hint(hint));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each member as its name, or `?`, and `+` for a healthy voter, `-` for another, or `l` for a learner.
    fn against_removing_a(members: &str) -> Obstacle {
        let member = |word: &str| EtcdMember {
            name: word[..1].replace('?', ""),
            healthy: word.ends_with('+'),
            learner: word.ends_with('l'),
            ..EtcdMember::default()
        };
        let members = members.split(' ').map(member).collect();
        Quorum { nodes: Vec::new(), ready: Vec::new(), members }.against_removing("a")
    }

    #[test]
    fn a_member_goes_only_while_two_or_more_others_vote_and_all_of_those_are_healthy() {
        for members in ["a- b+ c+", "a+ b+ c+ d+", "b+ c+", "?l b+ c+", "?- b+ c+", "a- b+ c+ dl", "b+"] {
            assert_eq!(against_removing_a(members), None, "{members}");
        }
        for members in ["a+ b- c+", "a- b+ c-", "a+ b+ c+ d-", "a+ b+", "a+ b+ cl", "b+ c-"] {
            assert!(against_removing_a(members).is_some(), "{members}");
        }
    }
}
