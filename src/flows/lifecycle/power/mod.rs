//! `upi stop` and `upi start`. Nothing else changes whether a server runs.

mod start;
mod stop;

use std::time::Duration;

use futures::future::join_all;
pub use stop::{Check, Stopping};

use super::RunningCluster;
use super::running::is_operational;
use crate::base::error::{Error, Result};
use crate::base::events::{Progress, Task, Verb};
use crate::base::step::Step;
use crate::clients::kubernetes::some_of;
use crate::openstack::World;
use crate::openstack::kind::Kind;
use crate::openstack::load_balancer::members::{self, Selection};
use crate::openstack::naming::Names;
use crate::openstack::record::{Phase, Record};
use crate::openstack::server::Server;
use crate::openstack::server::power::{self, Power};

/// Shelving a server without a root volume uploads its whole disk.
const SWITCH_LIMIT: Duration = Duration::from_secs(2 * 60 * 60);
/// Nova accepts an unshelving for which it then finds no host, and shows the server as before.
const MOST_ATTEMPTS: u32 = 3;
const NODES_AT_ONCE: usize = 16;

/// One server's way to another state.
struct Switch<'a> {
    server: &'a Server,
    progress: Progress,
    attempts: u32,
    refusal: Option<Error>,
}

/// All that the cluster runs on, a MachineSet's servers too: the workers, and the control plane.
fn servers_of(world: &World) -> (Vec<&Server>, Vec<&Server>) {
    let names = Names::new(world, None);
    let ours = world.servers.iter().filter(|it| it.is_ours(&world.owner, names.step(&it.name).is_some()));
    ours.partition(|server| names.step(&server.name).is_none_or(|step| step == Step::ComputeNodes))
}

fn tasks(servers: &[&Server], power: Power, step: Step) -> Vec<Task> {
    let task = |it: &&Server| Task::new(step, Verb::Update, "server", &it.name).detail(detail(it, power));
    servers.iter().filter(|server| server.action_towards(power).is_some()).map(task).collect()
}

fn detail(server: &Server, power: Power) -> String {
    format!("{}; it is {}", power.doing(), server.status)
}

/// The members of `upi`'s balancers that are to be enabled, or disabled while their machines are off.
fn members(world: &World, enable: bool) -> Vec<(Task, Selection)> {
    let task = |it: &Selection| {
        let detail = format!("{} {}", if enable { "enable" } else { "disable" }, some_of(&it.machines));
        Task::new(Step::ControlPlane, Verb::Update, Kind::Members.name(), &it.name).detail(detail)
    };
    let due = members::select(world, Names::new(world, None), |_, _, enabled| enabled != enable);
    due.into_iter()
        .filter(|selection| selection.can_enable_again)
        .map(|selection| (task(&selection), selection))
        .collect()
}

impl RunningCluster<'_> {
    async fn switch_members(&self, world: &World, enable: bool) -> Result<()> {
        let handle = &self.run.handle;
        for (task, selection) in members(world, enable) {
            let (doing, progress) =
                (format!("cannot update the members of {}", task.name), handle.events.begin_task(task));
            let switched = selection.enable(enable, &handle.cloud, &handle.stop, &progress).await;
            progress.end(switched).map_err(|error| error.context(doing))?;
        }
        Ok(())
    }

    /// A cluster of the playbooks' gets its record here, which must not say that it is still being built.
    async fn record_power(&self, world: &World, change: impl FnOnce(&mut Record)) -> Result<()> {
        self.run.amend_record(if is_operational(world) { Phase::Installed } else { Phase::Building }, change).await
    }

    async fn set_stopped(&self, stopped: bool) -> Result<()> {
        for nodes in self.kube.insist(|| self.kube.all_nodes()).await?.chunks(NODES_AT_ONCE) {
            let edits = nodes.iter().map(|node| self.kube.edit_node(node.name(), |node| node.set_stopped(stopped)));
            Error::all(join_all(edits).await.into_iter().filter_map(Result::err))?;
        }
        Ok(())
    }

    /// Brings the servers there side by side, with one listing a round. One that fails does not hold the others up.
    async fn switch(&self, servers: &[&Server], power: Power, step: Step) -> Result<()> {
        let handle = &self.run.handle;
        handle.keep_lease().await?;
        let begin =
            |server| Switch { server, attempts: 0, refusal: None, progress: self.begin_switch(server, power, step) };
        let due = servers.iter().copied().filter(|it| it.action_towards(power).is_some() || it.task().is_some());
        let (mut switches, mut errors) = (Vec::from_iter(due.map(begin)), Vec::new());
        let wait = handle.stop.wait(SWITCH_LIMIT);
        while !switches.is_empty() {
            let now = self.run.servers().await?;
            let look = |switch: &Switch| now.iter().find(|server| server.id == switch.server.id);
            let ends = join_all(switches.iter_mut().map(|it| self.advance(look(it), it, power))).await;
            let mut ends = ends.into_iter();
            switches.retain(|switch| {
                let Some(end) = ends.next().flatten() else { return true };
                let doing = format!("cannot {} {}", power.doing(), switch.server.name);
                errors.extend(switch.progress.end(end).map_err(|error| error.context(doing)).err());
                false
            });
            let names = Vec::from_iter(switches.iter().map(|switch| &switch.server.name));
            if !names.is_empty() {
                wait.pause(&format!("Nova is still at work on {}", some_of(&names))).await?;
            }
        }
        Error::all(errors)
    }

    fn begin_switch(&self, server: &Server, power: Power, step: Step) -> Progress {
        self.run.handle.events.begin_task(Task::new(step, Verb::Update, "server", &server.name).detail(power.doing()))
    }

    /// `None` while it is on its way.
    async fn advance(&self, now: Option<&Server>, switch: &mut Switch<'_>, power: Power) -> Option<Result<()>> {
        let Some(server) = now.filter(|server| !server.is_being_deleted()) else {
            return Some(if power == Power::On { Err(Error::failed("it was deleted")) } else { Ok(()) });
        };
        if let Some(task) = server.task() {
            switch.progress.say(task);
            return None;
        }
        let stays = || {
            Error::failed(format!("it is {}: {}", server.status, server.fault()))
                .hint(format!("`openstack server event list {}` has more; then run the same command again", server.id))
        };
        match server.action_towards(power) {
            None if server.status == "ERROR" => Some(Err(stays())),
            None => Some(Ok(())),
            Some(_) if switch.attempts == MOST_ATTEMPTS => Some(Err(switch.refusal.take().unwrap_or_else(stays))),
            Some(action) => {
                switch.attempts += 1;
                switch.refusal = power::act(&self.run.handle.cloud, &server.id, action).await.err().map(Error::from);
                None
            }
        }
    }
}
