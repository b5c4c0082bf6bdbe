//! The loop around the pure decision. Each step is in the journal before it is taken, or can be seen afterwards.

use std::sync::Arc;

use tokio::time::Instant;

use super::Rollout;
use super::pace::Pace;
use crate::base::error::Result;
use crate::clients::kubernetes::{Hold, Node};
use crate::config::inventory::{Machine, Role};
use crate::flows::lifecycle::decide::{Next, Strength, current_pools, decide};
use crate::flows::lifecycle::health::{OPERATORS, Subject};
use crate::flows::lifecycle::journal::{MASTERS, Surge, SurgeState};
use crate::flows::lifecycle::running::{left_until, names_of, role_of};
use crate::flows::lifecycle::spec::made_by;
use crate::openstack::World;
use crate::openstack::server::EXTRA_KEY;

/// What the pools whose turn it is do next. They go in step, so that a node's test meets no other's gap.
#[derive(Default)]
struct Round {
    plan: Vec<Surge>,
    dismiss: Vec<(String, usize)>,
    raise: Vec<String>,
    renew: Vec<String>,
    waits: Vec<String>,
}

impl Rollout<'_> {
    /// Until every move is done and no extra machine is left.
    pub(super) async fn drive(&mut self) -> Result<()> {
        let (handle, mut waiting, mut pace) = (&self.running.run.handle, None, Pace::default());
        handle.events.emit(pace.event(&self.journal, 0));
        while !current_pools(&self.journal).is_empty() {
            handle.stop.check()?;
            handle.keep_lease().await?;
            let (now, nodes) = (self.running.servers().await?, self.nodes().await?);
            let round = self.next_round(&now, &nodes).await?;
            if !round.dismiss.is_empty() {
                self.dismiss(&round.dismiss).await?;
            } else if !round.plan.is_empty() {
                self.record(|journal| journal.surges.extend(round.plan)).await?;
            } else if !round.raise.is_empty() || !round.renew.is_empty() {
                let began = Instant::now();
                handle.events.emit(pace.event(&self.journal, round.renew.len()));
                self.make(&round, &now, &nodes).await?;
                pace.count(began.elapsed());
            } else {
                let why = round.waits.join("; ");
                let wait = waiting.get_or_insert_with(|| {
                    handle.events.note(format!("Waiting: {why}"));
                    handle.stop.wait(self.settings.node_timeout)
                });
                let hint = "mend the nodes that are not Ready, or raise --max-unavailable";
                wait.pause(&why).await.map_err(|error| error.hint(hint))?;
                continue;
            }
            waiting = None;
        }
        handle.events.emit(pace.event(&self.journal, 0));
        Ok(())
    }

    async fn next_round(&self, now: &World, nodes: &[Node]) -> Result<Round> {
        let mut round = Round::default();
        for pool in current_pools(&self.journal) {
            let mut strength = self.strength(&pool, now, nodes)?;
            if pool == MASTERS && self.journal.surges.is_empty() {
                // No fourth could join beside an unhealthy member, so its master is as good as lost.
                strength.serving = &strength.serving - &self.running.masters_out_of_etcd(now).await?;
            }
            match decide(&self.journal, &pool, &strength, self.settings.limits.for_pool(&pool)) {
                Next::PlanSurges(builds) => {
                    let indexes = self.running.spare_index(&pool, &self.journal, now)?..;
                    let surge = |(build, index)| Surge { pool: pool.clone(), index, build, state: SurgeState::Rising };
                    round.plan.extend(builds.into_iter().zip(indexes).map(surge));
                }
                Next::RaiseSurges => round.raise.push(pool),
                Next::DismissSurges(indexes) => round.dismiss.extend(indexes.into_iter().map(|it| (pool.clone(), it))),
                Next::Renew(names) => round.renew.extend(names),
                Next::Wait(why) => round.waits.push(why),
            }
        }
        Ok(round)
    }

    async fn make(&mut self, round: &Round, now: &World, nodes: &[Node]) -> Result<()> {
        let rises = |surge: &Surge| surge.state == SurgeState::Rising && round.raise.contains(&surge.pool);
        let mut machines = self.surges(rises)?;
        for it in self.journal.moves.iter().filter(|it| round.renew.contains(&it.name)) {
            machines.push(it.to.apply(&self.running.machine(&it.pool, it.index)?, &self.journal.token));
        }
        self.renew(&machines, now, nodes).await?;
        self.record(|journal| {
            journal.surges.iter_mut().filter(|it| rises(it)).for_each(|it| it.state = SurgeState::Serving);
            journal.moves.iter_mut().for_each(|it| it.done |= round.renew.contains(&it.name));
        })
        .await
    }

    async fn dismiss(&mut self, places: &[(String, usize)]) -> Result<()> {
        let goes = |surge: &Surge| places.iter().any(|(pool, index)| (pool, *index) == (&surge.pool, surge.index));
        let leave = |surge: &mut Surge| surge.state = SurgeState::Leaving;
        self.record(|journal| journal.surges.iter_mut().filter(|it| goes(it)).for_each(leave)).await?;
        let machines = self.surges(goes)?;
        self.running.retire(&names_of(&machines), role_of(&machines), self.settings.node_timeout).await?;
        self.settle(&machines).await?;
        self.record(|journal| journal.surges.retain(|it| !goes(it))).await
    }

    pub(super) fn surges(&self, test: impl Fn(&Surge) -> bool) -> Result<Vec<Machine>> {
        let machine = |it: &Surge| {
            let mut machine = it.build.apply(&self.running.machine(&it.pool, it.index)?, &self.journal.token);
            Arc::make_mut(&mut machine.pool).metadata.insert(EXTRA_KEY.to_owned(), "true".to_owned());
            Ok(machine)
        };
        self.journal.surges.iter().filter(|it| test(it)).map(machine).collect()
    }

    /// After masters have come or gone. Each static pod then restarts on one master after another, which takes long.
    async fn settle(&self, machines: &[Machine]) -> Result<()> {
        if role_of(machines) != Role::Master {
            return Ok(());
        }
        Box::pin(self.running.settle_masters(&self.journal.token, self.settings.node_timeout.saturating_mul(2))).await
    }

    /// Whether this pass made the server that has the name now.
    pub(super) fn is_new(&self, name: &str, now: &World) -> bool {
        now.server(name).is_some_and(|it| made_by(&it.metadata) == Some(&self.journal.token) && !it.is_being_deleted())
    }

    fn strength(&self, pool: &str, now: &World, nodes: &[Node]) -> Result<Strength> {
        let node = |name: &str| nodes.iter().find(|node| node.machine() == name);
        let serves = |name: &str| {
            let running = now.server(name).filter(|server| server.is_active());
            running.zip(node(name)).is_some_and(|(_, node)| node.usable() && node.hold() != Some(Hold::Test))
        };
        let left = || self.journal.moves.iter().filter(|it| it.pool == pool && !it.done).map(|it| it.name.clone());
        let begun = |name: &String| {
            now.server(name).is_none() || self.is_new(name, now) || node(name).is_some_and(|node| node.hold().is_some())
        };
        let surges = self.surges(|surge| surge.pool == pool)?;
        let is_extra = |name: &String| surges.iter().any(|it| it.name == *name);
        let members = self.running.machines().into_iter().filter(|it| it.pool.name == pool).map(|it| it.name);
        let untested = |name: &String| self.is_new(name, now) && left().any(|it| it == *name);
        Ok(Strength {
            wanted: self.running.machine(pool, 0)?.pool.count,
            serving: members.filter(|name| serves(name) && !untested(name) && !is_extra(name)).collect(),
            begun: left().filter(begun).collect(),
            surges_serving: surges.iter().filter(|it| serves(&it.name)).map(|it| it.index).collect(),
        })
    }

    /// Takes machines of one role through drain, delete, install, test and rollout.
    async fn renew(&mut self, machines: &[Machine], now: &World, nodes: &[Node]) -> Result<()> {
        let (deadline, names) = (self.deadline(), names_of(machines));
        if !names.iter().all(|name| self.is_new(name, now) && self.journal.tested.contains(name)) {
            self.remake(machines, now, nodes, deadline).await?;
        }
        for name in &names {
            self.running.roll_out(name, left_until(deadline)).await?;
        }
        self.settle(machines).await?;
        let deadline = if role_of(machines) == Role::Master { self.deadline() } else { deadline };
        if self.tolerated.contains(OPERATORS) { Ok(()) } else { self.running.await_operators(deadline).await }
    }

    async fn remake(&mut self, machines: &[Machine], now: &World, nodes: &[Node], deadline: Instant) -> Result<()> {
        let (running, names) = (self.running, names_of(machines));
        // Old ports may be left even when no server or Node shows.
        let uncleared = |name: &str| self.journal.moves.iter().any(|it| it.name == name && !it.cleared);
        let was_used =
            |name: &str| uncleared(name) || now.server(name).is_some() || nodes.iter().any(|it| it.machine() == name);
        let old: Vec<String> = names.iter().filter(|name| !self.is_new(name, now) && was_used(name)).cloned().collect();
        running.retire(&old, role_of(machines), left_until(deadline)).await?;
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
