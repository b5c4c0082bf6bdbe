//! The `nova` step's place in `up` and `down`.

use std::path::Path;

use super::{Run, Site};
use crate::desired::plan::{Intent, has_masters};
use crate::engine::events::{Task, Verb};
use crate::engine::step::Step;
use crate::error::{Error, Result};
use crate::inventory::{Cluster, Hook, Moment};
use crate::lifecycle::hooks::Hooks;
use crate::nova::{Change, Condition, Extent, Nova};
use crate::resources::World;
use crate::resources::record::Phase;
use crate::teardown::guests::{Guests, hosts_in_doubt};
use crate::teardown::property::Property;
use crate::teardown::{Demolition, NOVA_HOOK, Removal};

/// A cluster that the playbooks built has no record, and may well be finished.
pub fn can_run_nova(world: &World) -> bool {
    has_masters(world) && (world.record.phase == Phase::Installed || !world.record.written)
}

fn with_hooks(cluster: &Cluster, point: &str, changes: Vec<Change>) -> Vec<Change> {
    let at = |moment: Moment| {
        let lines = Hook::lines(&cluster.hooks, moment, point).into_iter();
        lines.map(|(name, command)| Change::new(Verb::Run, "hook", &name, &command))
    };
    if changes.is_empty() { changes } else { at(Moment::Before).chain(changes).chain(at(Moment::After)).collect() }
}

impl Run {
    pub async fn nova(&self) -> Result<Option<Nova>> {
        Nova::open(&self.cluster, &self.dir, &self.site.events, &self.site.stop).await
    }

    /// What the step would do.
    pub async fn plan_nova(&self, intent: &Intent, world: &World) -> Result<Vec<Change>> {
        if !intent.steps.contains(&Step::Nova) {
            return Ok(Vec::new());
        }
        // Without a block too, since `up` refuses a pool that needs one.
        crate::nova::check(&self.cluster)?;
        if self.cluster.nova.is_none() {
            return Ok(Vec::new());
        }
        let nova = if can_run_nova(world) { self.nova().await? } else { None };
        let changes = match nova {
            Some(nova) => nova.plan().await?,
            None => vec![Change::new(Verb::Create, "cluster", "Nova's services", "`upi render` prints the objects")],
        };
        Ok(with_hooks(&self.cluster, Step::Nova.name(), changes))
    }

    /// Empty while the step cannot have run.
    pub async fn nova_conditions(&self, world: &World) -> Vec<Condition> {
        match self.nova().await {
            Ok(Some(nova)) if can_run_nova(world) => nova.conditions().await,
            Ok(_) => Vec::new(),
            Err(error) => vec![Condition::unknown(error)],
        }
    }

    pub async fn up_nova(&self) -> Result<()> {
        let Some(nova) = self.nova().await? else { return Ok(()) };
        let point = Step::Nova.name();
        // As for other steps, hooks run only around work.
        if self.cluster.hooks.iter().all(|hook| hook.point != point) || nova.plan().await?.is_empty() {
            return nova.up().await;
        }
        self.hooks.run(Moment::Before, point, None).await?;
        nova.up().await?;
        self.hooks.run(Moment::After, point, None).await
    }
}

/// The part of a `down` that comes before any machine is deleted.
pub struct NovaRemoval {
    nova: Nova,
    extent: Extent,
    hooks: Hooks,
    changes: Vec<Change>,
    /// What follows it, and that as it is planned now.
    pub rest: Removal,
    pub demolition: Demolition,
}

impl NovaRemoval {
    /// `None` if the removal leaves Nova alone, or Nova cannot be asked. The plan of the rest then guards its hosts.
    pub async fn plan(site: &Site, cluster: &Cluster, dir: &Path, removal: &Removal) -> Result<Option<Self>> {
        let (asked, with_hosts) = (removal.steps.contains(&Step::Nova), removal.step_that_ends_nova().is_some());
        if cluster.nova.is_none() && asked && !with_hosts {
            return Err(
                Error::refused("the inventory has no `nova` block").hint("Put it back: it says how to reach Nova")
            );
        }
        if cluster.nova.is_none() || !(with_hosts || asked) {
            return Ok(None);
        }
        let abandon_guests = removal.guests == Guests::Abandoned;
        let rest =
            Removal { guests: if abandon_guests { Guests::Abandoned } else { Guests::MovedAway }, ..removal.clone() };
        // This also refuses whatever the rest of the removal would, before Nova is touched.
        let (world, demolition) = site.demolition(Some(cluster), &Removal { hurried: true, ..rest.clone() }).await?;
        Error::refuse_any(demolition.plan.problems.clone())?;
        let in_doubt = !hosts_in_doubt(&Property::new(&world, Some(cluster))).is_empty();
        if !(can_run_nova(&world) || in_doubt && has_masters(&world)) {
            return Ok(None);
        }
        let extent = Extent { objects: !with_hosts, abandon_guests };
        let nova = Nova::open(cluster, dir, &site.events, &site.stop).await;
        let Some(nova) = extent.excuse(nova, &site.events)?.flatten() else { return Ok(None) };
        let nova = nova.with_pools(world.record.nova_pools.iter().cloned());
        let changes = with_hooks(cluster, NOVA_HOOK, nova.plan_down(extent).await?);
        let hooks = Hooks::new(cluster, dir, site.events.clone(), site.stop.clone());
        Ok(Some(Self { nova, extent, hooks, changes, rest, demolition }))
    }

    pub fn needs_consent(&self) -> bool {
        self.extent.abandon_guests || !self.changes.is_empty() || self.demolition.needs_consent()
    }

    /// Its own, then those of the rest.
    pub fn tasks(&self) -> Vec<Task> {
        let mut tasks = Vec::new();
        Change::append(&mut tasks, &self.changes);
        tasks.extend(self.demolition.plan.tasks(tasks.len()));
        tasks
    }

    pub async fn carry_out(&self) -> Result<()> {
        if self.changes.is_empty() {
            return self.nova.down(self.extent).await;
        }
        self.hooks.run(Moment::Before, NOVA_HOOK, None).await?;
        self.nova.down(self.extent).await?;
        self.hooks.run(Moment::After, NOVA_HOOK, None).await
    }
}
