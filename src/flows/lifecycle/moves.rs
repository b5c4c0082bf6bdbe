//! Which machines a flow replaces, and with what: its journal, its checks and its preview.

use super::RunningCluster;
use super::decide::Limits;
use super::journal::{Flow, Journal, Move};
use super::running::{names_of, only};
use super::spec::{Build, Spec, Volume};
use crate::base::error::{Class, Error, Problem, Result};
use crate::clients::kubernetes::some_of;
use crate::config::inventory::{Machine, Role};
use crate::flows::preflight;
use crate::openstack::kind::Kind;
use crate::openstack::rhcos::Verdict;
use crate::openstack::server::{self, Server};
use crate::openstack::{World, reference, root_volume};

/// What the operator asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    Upgrade { control_plane: bool },
    Rollback,
    Replace(String),
}

/// What a server is now. IDs, since a name may have been given to another image since.
fn build_of(server: &Server, world: &World) -> Option<Build> {
    let stored = root_volume::of(server, world);
    let volume = stored.map(|stored| Volume {
        size_gib: u32::try_from(stored.size).unwrap_or(u32::MAX),
        kind: stored.volume_type.clone(),
        zone: stored.availability_zone.clone(),
    });
    let image = server.image_id.as_ref().or(stored.and_then(|stored| stored.image_id()))?.clone();
    let zone = Some(server.zone.clone()).filter(|zone| !zone.is_empty());
    Some(Build::read(Spec { flavor: server.flavor_id.clone()?, image, zone, volume }, &server.metadata))
}

fn to_move(machine: &Machine, server: Option<&Server>, from: Build, to: Build) -> Move {
    let (name, pool, original) = (machine.name.clone(), machine.pool.name.clone(), server.map(|it| it.id.clone()));
    Move { name, pool, index: machine.index, original, from, to, cleared: false, done: false }
}

impl RunningCluster<'_> {
    /// Also sees the root volumes of an inventory that no longer asks for any.
    pub(super) async fn observe(&self, machines: &[Machine]) -> Result<World> {
        let mut world = Box::pin(self.run.observe(machines)).await?;
        if world.stored.is_empty() && world.servers.iter().any(|server| server.image_id.is_none()) {
            world.stored = root_volume::list(&self.run.handle.cloud, self.run.infra_id()?).await?;
        }
        Ok(world)
    }

    /// The machine of a pool, whatever the pool's count.
    pub(super) fn machine(&self, pool: &str, index: usize) -> Result<Machine> {
        let found = self.run.cluster.pools().find(|it| it.name == pool).ok_or_else(|| {
            Error::refused(format!("the pool {pool} is being replaced, but the inventory no longer has it"))
                .hint("put it back, with `count: 0` if it is to go, until the replacement has ended")
        })?;
        Ok(found.machine(self.run.infra_id()?, index))
    }

    /// The first index of a pool that neither the inventory nor the cloud uses.
    pub(super) fn spare_index(&self, pool: &str, journal: &Journal, world: &World) -> Result<usize> {
        let places = world.servers.iter().filter_map(|server| server.place(&world.owner));
        let surges = journal.surges.iter().map(|it| (it.pool.as_str(), it.index));
        let taken = places.chain(journal.moves.iter().map(|it| (it.pool.as_str(), it.index))).chain(surges);
        let wanted = self.machine(pool, 0)?.pool.indexes();
        let used = taken.filter(|(its, _)| *its == pool).map(|(_, index)| index).chain(wanted);
        Ok(used.max().map_or(0, |last| last.saturating_add(1)))
    }

    /// No move means that there is nothing to do.
    pub(super) fn draft(&self, request: &Request, world: &World) -> Result<Journal> {
        let machines = self.machines();
        let present = || machines.iter().filter_map(|machine| Some((machine, world.server(&machine.name)?)));
        // Where the cloud does not show what a server was made from, the best to go back to is the inventory's.
        let now = |machine: &Machine, server: Option<&Server>| {
            let unknown = || Build { spec: Spec::of(machine), upgrade: 0, previous: None };
            server.and_then(|server| build_of(server, world)).unwrap_or_else(unknown)
        };
        let last = present().map(|(machine, server)| now(machine, Some(server)).upgrade).max().unwrap_or_default();
        let upgrade = last.saturating_add(1);
        Ok(match request {
            Request::Upgrade { control_plane } => {
                let asked = || present().filter(|(machine, _)| *control_plane || machine.pool.role == Role::Worker);
                // A name that the cloud does not know would otherwise read as no difference.
                let specs: Vec<Spec> = asked().map(|(machine, _)| Spec::of(machine)).collect();
                Error::refuse_any(unusable(&specs, world))?;
                let outdated =
                    asked().filter(|(machine, server)| !server::differences(machine, server, world).is_empty());
                let moves = outdated.map(|(machine, server)| {
                    let from = now(machine, Some(server));
                    let to = Build { spec: Spec::of(machine), upgrade, previous: Some(from.spec.clone()) };
                    to_move(machine, Some(server), from, to)
                });
                Journal::new(Flow::Upgrade, moves.collect())
            }
            Request::Rollback => {
                let moves = present().filter_map(|(machine, server)| {
                    let from = Some(now(machine, Some(server))).filter(|from| from.upgrade == last)?;
                    let to = Build { spec: from.previous.clone()?, upgrade, previous: None };
                    Some(to_move(machine, Some(server), from, to))
                });
                Journal::new(Flow::Rollback, moves.collect())
            }
            Request::Replace(name) => {
                let machine = named(&machines, name)?;
                let server = world.server(&machine.name);
                let from = now(machine, server);
                let to = Build { spec: Spec::of(machine), ..from.clone() };
                Journal::new(Flow::Replace, vec![to_move(machine, server, from, to)])
            }
        })
    }

    /// Checks that the new machines can be made before any old one goes, and describes the work.
    /// `lost` is a master that needs no fourth to stand in for it.
    pub(super) async fn vet(&self, journal: &mut Journal, limits: Limits, lost: Option<&str>) -> Result<String> {
        let mut machines = Vec::new();
        for it in &journal.moves {
            let machine = self.machine(&it.pool, it.index)?;
            machines.extend([&it.to, &it.from].map(|build| build.apply(&machine, &journal.token)));
        }
        let world = self.observe(&machines).await?;
        let specs = |pick: fn(&Move) -> &Build| Vec::from_iter(journal.moves.iter().map(|it| pick(it).spec.clone()));
        Error::refuse_any(unusable(&specs(|it| &it.to), &world))?;
        if let (Some(source), Some(Ok(Verdict::Unfit { problems, .. }))) = (&self.run.cluster.image, &world.rhcos)
            && journal.moves.iter().any(|it| it.to.spec.image == source.name)
        {
            Error::refuse_any(problems.clone())?;
        }
        for problem in unusable(&specs(|it| &it.from), &world).into_iter().filter(|_| journal.flow == Flow::Upgrade) {
            let message = format!("{}, so a replaced node cannot be returned to what it was", problem.message);
            self.run.handle.events.warn(Problem::new(message));
        }

        Error::all(self.run.check_node_configs(&Vec::from_iter(&machines)).await)?;

        let (mut lines, mut extras) = (Vec::new(), Vec::new());
        for pool in journal.moves.chunk_by(|a, b| a.pool == b.pool) {
            let Some(first) = pool.first() else { continue };
            let serves = |it: &&Move| world.server(&it.name).is_some_and(Server::is_active) && lost != Some(&it.name);
            let spared = pool.iter().filter(serves).take(limits.for_pool(&first.pool).surge);
            let indexes = self.spare_index(&first.pool, journal, &world)?..;
            let extra = |(it, index): (&Move, usize)| Ok(it.to.apply(&self.machine(&it.pool, index)?, &journal.token));
            let own: Vec<Machine> = spared.zip(indexes).map(extra).collect::<Result<_>>()?;
            self.vet_extras(&own).await?;
            lines.extend(own.iter().map(|it| format!("+ {}: an extra node, made first and removed last", it.name)));
            lines
                .extend(pool.iter().map(|it| format!("~ {}: {}", it.name, change(&it.from.spec, &it.to.spec, &world))));
            extras.extend((!first.is_master()).then_some(own));
        }
        if limits.surge > 1 && extras.len() > 1 {
            journal.side_by_side = match self.vet_extras(&extras.concat()).await {
                Err(error) if error.class == Class::Refused => false,
                room => room.map(|()| true)?,
            };
            lines.push(match journal.side_by_side {
                true => "The pools of workers roll side by side.".to_owned(),
                false => "The pools take turns, since there is no room for the extra nodes of all.".to_owned(),
            });
        }
        lines.extend(self.run.hooks.of_phases().map(|(name, command)| format!("> hook {name}: {command}")));
        Ok(format!("{}\n  {}", journal.flow.name(), lines.join("\n  ")))
    }

    async fn vet_extras(&self, extras: &[Machine]) -> Result<()> {
        let Some(first) = extras.first() else { return Ok(()) };
        let intent = only(extras);
        let survey = Box::pin(self.run.look(&intent)).await?;
        let checked = Box::pin(preflight::check(self.run, &intent, &survey.world, &survey.plan)).await;
        checked.map(drop).map_err(|mut error| {
            let hint = match (first.pool.role, extras.len()) {
                (Role::Master, _) => "make room for it, or stop the master's server and replace it as a lost one",
                (_, 1) => "where there is no room for it, pass --no-surge --max-unavailable 1",
                _ => "where there is no room for so many, lower --max-surge",
            };
            let (noun, names) = (if extras.len() == 1 { "node" } else { "nodes" }, some_of(&names_of(extras)));
            error.problems.push(Problem::new(format!("so the extra {noun} {names} cannot be made")).hint(hint));
            error
        })
    }
}

/// A machine by its whole name, or by what follows the infra ID.
pub(super) fn named<'a>(machines: &'a [Machine], name: &str) -> Result<&'a Machine> {
    let short = |machine: &Machine| format!("{}-{}", machine.pool.name, machine.index);
    machines.iter().find(|machine| machine.name == name || short(machine) == name).ok_or_else(|| {
        Error::refused(format!("the inventory has no node called {name:?}"))
            .hint("`upi status` lists the nodes. A MachineSet's machines are replaced by deleting their Machine")
    })
}

fn unusable(specs: &[Spec], world: &World) -> Vec<Problem> {
    let keys = specs.iter().flat_map(|spec| [Kind::Flavor.key(&spec.flavor), Kind::Image.key(&spec.image)]);
    let fault = |key: crate::openstack::kind::Key| match reference::candidates(world, &key).as_slice() {
        [] => Some(
            Problem::new(format!("the cloud has no {} `{}`", key.kind.noun(), key.name))
                .hint("name one that it has in the inventory, and run `upi upgrade`"),
        ),
        [_] => None,
        ids => Some(reference::ambiguous(&key, ids.iter().copied())),
    };
    std::collections::BTreeSet::from_iter(keys).into_iter().filter_map(fault).collect()
}

fn change(from: &Spec, to: &Spec, world: &World) -> String {
    let words = |spec: &Spec| {
        let flavor = world.flavors.iter().find(|it| it.id == spec.flavor).map_or(&spec.flavor, |it| &it.name);
        let image = world.images.iter().find(|it| it.id == spec.image).map_or(&spec.image, |it| &it.name);
        let volume = spec.volume.as_ref().map(|it| {
            let details: String = [&it.kind, &it.zone].into_iter().flatten().map(|word| format!(" {word}")).collect();
            format!("root volume {} GiB{details}", it.size_gib)
        });
        let zone =
            spec.zone.as_ref().filter(|_| to.zone.is_some() && from.zone != to.zone).map(|it| format!("zone {it}"));
        Vec::from_iter([flavor.clone(), image.clone()].into_iter().chain(volume).chain(zone)).join(", ")
    };
    let (from, to) = (words(from), words(to));
    if from == to { format!("made anew as {to}") } else { format!("{from} -> {to}") }
}
