//! Faults that can be known before anything changes. Each check looks only at what the plan will touch,
//! so a run with nothing to do makes no request here.

mod addresses;
mod agreement;
mod features;
mod files;
mod names;
mod network;
mod octavia;
mod policy;
mod quota;
mod reach;
mod sizing;
mod vendor;
mod volume_quota;

use std::collections::HashSet;

use clap::ValueEnum;
pub(super) use octavia::NO_BALANCER_ROLE;

use crate::base::error::{Error, Origin, Problem, Result};
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::clients::cloud::ApiError;
use crate::config::inventory::{Machine, Pool, Role};
use crate::flows::Run;
use crate::openstack::kind::Kind;
use crate::openstack::naming::step_of;
use crate::openstack::neutron::Resource;
use crate::openstack::plan::Plan;
use crate::openstack::server::Start;
use crate::openstack::{Op, World, load_balancer, port};
use crate::planning::desired::plan::Intent;

#[derive(ValueEnum, Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// Flavors and root volumes are large enough, and each server has a disk
    Flavors,
    /// Images are active; key pairs, zones and volume types exist
    Placement,
    /// The project has room for what is still to be created
    Quota,
    /// VIPs and fixed addresses are free, and floating IPs can be bound
    Addresses,
    /// The nodes will get addresses and a way out, and Neutron allows their ports
    Networks,
    /// The cloud has the services, providers, roles and Neutron extensions that the inventory needs
    Extensions,
    /// The certificates in bootstrap.ign have not expired
    Certificates,
    /// The nodes get resolvers that can work
    Resolvers,
    /// The nodes' network has room for the overlay
    Mtu,
    /// The inventory agrees with install-config.yaml, metadata.json and master.ign
    Agreement,
}

#[derive(clap::Args, Debug, Clone, Default)]
#[group(id = "checks")]
pub struct Options {
    /// Leave out a check; give several with commas, or repeat the flag
    #[arg(long, value_name = "NAME", value_enum, value_delimiter = ',')]
    skip_check: Vec<Check>,
}

/// What the checks tell a run that passes them.
#[derive(Debug, Clone, Default)]
pub struct Advice {
    /// The quota has room for the workers only once bootstrap is gone.
    pub workers_wait: bool,
    /// They have been told already.
    pub warnings: Vec<Problem>,
}

/// What one check found.
#[derive(Default)]
struct Findings {
    faults: Vec<Problem>,
    warnings: Vec<Problem>,
    workers_wait: bool,
}

impl Findings {
    fn fault(&mut self, message: impl Into<String>, hint: impl Into<String>) {
        push_once(&mut self.faults, Problem::new(message).hint(hint));
    }

    fn warn(&mut self, message: impl Into<String>, hint: impl Into<String>) {
        push_once(&mut self.warnings, Problem::new(message).hint(hint));
    }

    /// A policy that hides a listing should not stop an install that may well work.
    fn readable<T>(&mut self, what: &str, reply: Result<T, ApiError>) -> Result<Option<T>> {
        match reply {
            Ok(value) => Ok(Some(value)),
            Err(error) if matches!(error.status(), Some(400 | 403 | 404 | 501)) => {
                push_once(&mut self.warnings, Problem::new(format!("{what} could not be checked: {error}")));
                Ok(None)
            }
            Err(error) => Err(Error::from(error).context(format!("cannot check {what}"))),
        }
    }
}

fn push_once(problems: &mut Vec<Problem>, problem: Problem) {
    if !problems.contains(&problem) {
        problems.push(problem);
    }
}

/// What the checks look at.
struct Case<'a> {
    run: &'a Run,
    intent: &'a Intent,
    world: &'a World,
    plan: &'a Plan,
    /// The machines that get a new server.
    booting: Vec<&'a Machine>,
}

impl<'a> Case<'a> {
    fn new(run: &'a Run, intent: &'a Intent, world: &'a World, plan: &'a Plan) -> Self {
        let booted = plan.actions.iter().filter_map(|action| match &action.op {
            Op::Boot(spec, None | Some(Start::Replace(_))) => Some(&spec.machine),
            _ => None,
        });
        // Where no plan could be made, a new cluster's files are still worth checking.
        let unplanned = plan.actions.is_empty() && !plan.problems.is_empty() && world.servers.is_empty();
        let wanted =
            intent.machines.iter().filter(|machine| unplanned && intent.steps.contains(&step_of(machine.pool.role)));
        Self { run, intent, world, plan, booting: booted.chain(wanted).collect() }
    }

    fn ops(&self) -> impl Iterator<Item = &'a Op> {
        self.plan.actions.iter().map(|action| &action.op)
    }

    fn creates(&self, kind: Kind) -> bool {
        self.plan.actions.iter().any(|action| action.verb == Verb::Create && action.kind == kind)
    }

    fn new_ports(&self) -> impl Iterator<Item = &'a port::Spec> {
        self.ops().filter_map(|op| if let Op::CreatePorts(specs) = op { Some(specs) } else { None }).flatten()
    }

    fn new_balancers(&self) -> impl Iterator<Item = &'a load_balancer::Spec> {
        self.ops().filter_map(|op| if let Op::CreateBalancer(spec) = op { Some(spec) } else { None })
    }

    /// The one of `items` that the plan means by `name`.
    fn find<T: Resource>(&self, items: &'a [T], name: &str) -> Option<&'a T> {
        items.iter().find(|item| Some(item.common().id.as_str()) == self.id(T::KIND, name))
    }

    fn boots(&self, role: Role) -> bool {
        self.booting.iter().any(|machine| machine.pool.role == role)
    }

    /// Those of the booting machines, each once.
    fn pools(&self) -> Vec<&'a Pool> {
        let mut seen = HashSet::new();
        self.booting.iter().map(|machine| &*machine.pool).filter(|pool| seen.insert(&pool.name)).collect()
    }

    /// The ID of something that exists and that the plan has looked up.
    fn id(&self, kind: Kind, name: &str) -> Option<&'a str> {
        self.plan.known.get(&kind.key(name)).map(|known| known.id.as_str())
    }

    async fn examine(&self, check: Check) -> Result<Findings> {
        let mut findings = Findings::default();
        let found = &mut findings;
        match check {
            _ if self.run.checks.skip_check.contains(&check) => {}
            Check::Flavors => sizing::check(self, found),
            Check::Placement => names::check_placement(self, found).await?,
            Check::Quota => {
                quota::check(self, found).await?;
                octavia::check_quota(self, found).await?;
            }
            Check::Networks => {
                reach::check(self, found).await?;
                policy::check(self, found).await?;
            }
            Check::Addresses => addresses::check(self, found).await?,
            Check::Extensions if self.plan.actions.is_empty() && self.plan.problems.is_empty() => {}
            Check::Extensions => {
                vendor::check(self, found);
                features::check(self.run, found).await?;
                octavia::check_access(self, found).await?;
            }
            Check::Certificates => files::check_certificates(self, found),
            Check::Resolvers => network::check_resolvers(self, found),
            Check::Mtu => network::check_mtu(self, found),
            Check::Agreement => agreement::check(self, found),
        }
        findings.faults.iter_mut().for_each(|fault| name_the_check(fault, check));
        Ok(findings)
    }
}

fn name_the_check(fault: &mut Problem, check: Check) {
    if let Some((hint, name)) = fault.hint.as_mut().zip(check.to_possible_value()) {
        hint.push_str(&format!(" (--skip-check {} overrides this)", name.get_name()));
    }
}

/// Runs before the first write, and reports every fault at once.
pub async fn check(run: &Run, intent: &Intent, world: &World, plan: &Plan) -> Result<Advice> {
    let case = Case::new(run, intent, world, plan);
    let checks = futures::future::join_all(Check::value_variants().iter().map(|check| Box::pin(case.examine(*check))));
    let (missing, outcomes) = tokio::join!(names::missing(&case), checks);
    let mut errors = Vec::from_iter(Error::refuse_any([plan.problems.clone(), missing].concat()).err());
    errors.extend(files::unusable_configs(&case).await);
    let mut advice = Advice::default();
    if intent.steps.contains(&Step::Nova) {
        errors.extend(crate::nova::check(&run.cluster).map(|warnings| advice.warnings.extend(warnings)).err());
    }
    for outcome in outcomes {
        match outcome {
            Ok(findings) => {
                advice.workers_wait |= findings.workers_wait;
                advice.warnings.extend(findings.warnings);
                errors.extend(Error::refuse_any(findings.faults).err());
            }
            Err(error) => errors.push(error),
        }
    }
    advice.warnings.iter().for_each(|warning| run.handle.events.warn(warning.clone()));
    Error::all(errors).map(|()| advice)
}

/// A cloud that lacks an extension fails the observation itself, with a bare 404. This finds the cause.
pub async fn explain(run: &Run, error: Error) -> Error {
    let mut findings = Findings::default();
    if !error.has(Origin::Rejection) || features::check(run, &mut findings).await.is_err() {
        return error;
    }
    Error::refuse_any(findings.faults).err().unwrap_or(error)
}

/// The faults that the plan itself met. They cannot be skipped.
pub fn refuse_unworkable(plan: &Plan) -> Result<()> {
    let missing = plan.missing.iter().map(|key| {
        Problem::new(format!("the cloud has no {} `{}`", key.kind.noun(), key.name))
            .hint("Correct the name in the inventory; `upi check` shows near matches")
    });
    Error::refuse_any(plan.problems.iter().cloned().chain(missing).collect())
}
