//! The loop around the pure decision. Each step is in the journal before it is taken, or can be seen afterwards.

use tokio::time::Instant;

use super::Rollout;
use crate::base::error::Result;
use crate::clients::kubernetes::{Hold, Node};
use crate::config::inventory::{Machine, Role};
use crate::flows::lifecycle::decide::{Limits, Next, Strength, current_pool, decide};
use crate::flows::lifecycle::health::{OPERATORS, Subject};
use crate::flows::lifecycle::journal::{Surge, SurgeState};
use crate::flows::lifecycle::running::{left_until, names_of};
use crate::flows::lifecycle::spec::made_by;
use crate::openstack::World;

impl Rollout<'_> {
    /// Until every move is done and no extra machine is left.
    pub(super) async fn drive(&mut self) -> Result<()> {
        let mut waiting = None;
        while let Some(pool) = current_pool(&self.journal).map(str::to_owned) {
            self.running.run.handle.stop.check()?;
            self.running.run.handle.keep_lease().await?;
            let (now, nodes) = (self.running.servers().await?, self.nodes().await?);
            let limits = match self.running.machine(&pool, 0)?.pool.role {
                Role::Worker => self.settings.limits,
                _ => Limits { surge: false, max_unavailable: 0 },
            };
            match decide(&self.journal, &self.strength(&pool, &now, &nodes)?, limits) {
                Next::Wait(why) => {
                    let handle = &self.running.run.handle;
                    let wait = waiting.get_or_insert_with(|| {
                        handle.events.note(format!("Waiting: {why}"));
                        handle.stop.wait(self.settings.node_timeout)
                    });
                    let hint = "mend the nodes that are not Ready, or raise --max-unavailable";
                    wait.pause(&why).await.map_err(|error| error.hint(hint))?;
                    continue;
                }
                Next::PlanSurge(build) => {
                    let index = self.running.spare_index(&pool, &self.journal, &now)?;
                    self.record(|journal| {
                        journal.surge = Some(Surge { pool, index, build: *build, state: SurgeState::Rising })
                    })
                    .await?;
                }
                Next::RaiseSurge => {
                    self.renew(&Vec::from_iter(self.surge()?), &now, &nodes).await?;
                    self.set_surge(SurgeState::Serving).await?;
                }
                Next::DismissSurge => {
                    self.set_surge(SurgeState::Leaving).await?;
                    let names = names_of(&Vec::from_iter(self.surge()?));
                    self.running.retire(&names, Role::Worker, self.settings.node_timeout).await?;
                    self.record(|journal| journal.surge = None).await?;
                }
                Next::Renew(names) => {
                    let moves = self.journal.moves.iter().filter(|it| names.contains(&it.name));
                    let machines =
                        moves.map(|it| Ok(it.to.apply(&self.running.machine(&pool, it.index)?, &self.journal.token)));
                    self.renew(&machines.collect::<Result<Vec<_>>>()?, &now, &nodes).await?;
                    self.record(|journal| journal.moves.iter_mut().for_each(|it| it.done |= names.contains(&it.name)))
                        .await?;
                }
            }
            waiting = None;
        }
        Ok(())
    }

    pub(super) fn surge(&self) -> Result<Option<Machine>> {
        let machine = |it: &Surge| Ok(it.build.apply(&self.running.machine(&it.pool, it.index)?, &self.journal.token));
        self.journal.surge.as_ref().map(machine).transpose()
    }

    async fn set_surge(&mut self, state: SurgeState) -> Result<()> {
        self.record(|journal| journal.surge.iter_mut().for_each(|surge| surge.state = state)).await
    }

    /// Whether this pass made the server that has the name now.
    pub(super) fn is_new(&self, name: &str, now: &World) -> bool {
        now.server(name).is_some_and(|it| made_by(&it.metadata) == Some(&self.journal.token) && !it.is_being_deleted())
    }

    fn strength(&self, pool: &str, now: &World, nodes: &[Node]) -> Result<Strength> {
        let node = |name: &str| nodes.iter().find(|node| node.name() == name);
        let serves = |name: &str| {
            let running = now.server(name).filter(|server| server.is_active());
            running.zip(node(name)).is_some_and(|(_, node)| node.usable() && node.hold() != Some(Hold::Test))
        };
        let left = || self.journal.moves.iter().filter(|it| it.pool == pool && !it.done).map(|it| it.name.clone());
        let begun = |name: &String| {
            now.server(name).is_none() || self.is_new(name, now) || node(name).is_some_and(|node| node.hold().is_some())
        };
        let surge = self.surge()?.map(|machine| machine.name);
        let members = self.running.machines().into_iter().filter(|it| it.pool.name == pool).map(|it| it.name);
        let untested = |name: &String| self.is_new(name, now) && left().any(|it| it == *name);
        Ok(Strength {
            wanted: self.running.machine(pool, 0)?.pool.count,
            serving: members.filter(|name| serves(name) && !untested(name) && Some(name) != surge.as_ref()).collect(),
            begun: left().filter(begun).collect(),
            surge_serving: surge.is_some_and(|name| serves(&name)),
        })
    }

    /// Takes machines of one pool through drain, delete, install, test and rollout.
    async fn renew(&mut self, machines: &[Machine], now: &World, nodes: &[Node]) -> Result<()> {
        let (deadline, names) = (self.deadline(), names_of(machines));
        if !names.iter().all(|name| self.is_new(name, now) && self.journal.tested.contains(name)) {
            self.remake(machines, now, nodes, deadline).await?;
        }
        for name in &names {
            self.running.roll_out(name, left_until(deadline)).await?;
        }
        if self.tolerated.contains(OPERATORS) { Ok(()) } else { self.running.await_operators(deadline).await }
    }

    async fn remake(&mut self, machines: &[Machine], now: &World, nodes: &[Node], deadline: Instant) -> Result<()> {
        let (running, names) = (self.running, names_of(machines));
        // Old ports may be left even when no server or Node shows.
        let uncleared = |name: &str| self.journal.moves.iter().any(|it| it.name == name && !it.cleared);
        let was_used =
            |name: &str| uncleared(name) || now.server(name).is_some() || nodes.iter().any(|it| it.name() == name);
        let old: Vec<String> = names.iter().filter(|name| !self.is_new(name, now) && was_used(name)).cloned().collect();
        let role = machines.first().map_or(Role::Worker, |machine| machine.pool.role);
        running.retire(&old, role, left_until(deadline)).await?;
        self.record(|journal| {
            journal.moves.iter_mut().for_each(|it| it.cleared |= names.contains(&it.name));
            journal.tested.clear();
        })
        .await?;
        running.install(machines, &self.world, deadline).await?;

        let waits = |name: &String| self.journal.moves.iter().any(|it| it.name == *name && !it.done);
        let others = running.machines().into_iter().filter(|it| !waits(&it.name) && !names.contains(&it.name));
        let expected = others.chain(machines.iter().cloned()).collect();
        running.pass(Subject { expected, nodes: &names, tolerated: &self.tolerated }, &self.world, deadline).await?;
        self.record(|journal| journal.tested = names).await
    }
}
