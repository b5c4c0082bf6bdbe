//! `upi status`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::Serialize;
use serde_json::json;

use super::init::take_over;
use super::outputs::Facts;
use super::{App, Exit};
use crate::base::error::Result;
use crate::base::events::{Task, Verb};
use crate::base::step::Step;
use crate::clients::kubernetes::NodeState;
use crate::config::inventory::{Machine, Role};
use crate::flows::lifecycle::RunningCluster;
use crate::flows::lifecycle::phase::{self, Activity};
use crate::flows::{Run, waits_ahead};
use crate::openstack::World;
use crate::openstack::plan::{Finding, Plan};
use crate::openstack::record::Phase;
use crate::openstack::server::Server;
use crate::planning::desired::plan::{Intent, bootstrap_is_retired, has_masters};
use crate::report::titled_table;

#[derive(Serialize)]
struct StepState {
    step: Step,
    state: &'static str,
    /// The actions that `up` would take.
    pending: usize,
}

#[derive(Serialize)]
struct MachineState<'a> {
    name: String,
    /// Absent for a server of this cluster that the inventory does not have.
    pool: Option<String>,
    id: Option<&'a str>,
    status: &'a str,
    phase: &'static str,
    flavor: Option<&'a str>,
    addresses: Vec<String>,
    node: Option<&'a NodeState>,
}

#[derive(clap::Args)]
pub struct Args {
    /// Name the cluster, so that no file is needed but the cloud's settings
    #[arg(long, value_name = "ID", value_parser = super::down::infra_id)]
    infra_id: Option<String>,
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    let subject = take_over::subject(app, args.infra_id.as_deref()).await?;
    let run = &subject.run;
    let intent = Intent::new(Step::UP, run.cluster.machines());
    let world = run.observe(&intent.machines).await?;
    // What would make `up` refuse is part of the report, and no failure of this command.
    let mut plan =
        run.plan(&intent, &world).unwrap_or_else(|error| Plan { problems: error.problems, ..Plan::default() });
    if let Some(folder) = &subject.stand_in {
        // The installer's files are not missing: they are elsewhere.
        plan.problems.retain(|problem| !problem.message.contains(&*folder.path().to_string_lossy()));
    }
    let asking = async { RunningCluster::open(run).await?.activity().await };
    let has_access = subject.stand_in.is_none() || run.cluster.kubeconfig.is_some();
    let can_ask = has_access && has_masters(&world) && world.record.stopped.is_none();
    let activity = if can_ask { asking.await } else { Ok(Activity::default()) };
    let (mut silence, activity) = (activity.as_ref().err().map(ToString::to_string), activity.unwrap_or_default());
    let (known_nodes, lifecycle) = (&activity.nodes, phase::of_cluster(&world, &activity));

    let (mut tasks, mut waits) = (plan.tasks(0), waits_ahead(run, &intent, &world));
    if !known_nodes.is_empty() && activity.unfinished.is_none() {
        let nodes =
            async { RunningCluster::open(run).await?.plan_nodes(&intent.steps, &world, &BTreeSet::new()).await };
        match Box::pin(nodes).await {
            Ok(nodes) => tasks.extend(nodes.tasks(tasks.len())),
            Err(error) => silence = Some(error.to_string()),
        }
    }
    let nova = if known_nodes.is_empty() { Vec::new() } else { Box::pin(run.nova_conditions(&world)).await };
    if run.cluster.nova.is_some() && (nova.is_empty() || nova.iter().any(|condition| !condition.ready)) {
        waits.push(Step::Nova);
    }
    let phase = world
        .master_group()
        .map_or("absent", |_| if world.record.written { world.record.phase.name() } else { "unrecorded" });
    let steps = steps(run, &world, &tasks, &waits);
    let machines = machines(&intent, &world, known_nodes);
    let repairs = tasks
        .iter()
        .filter(|task| is_drift(task, &world))
        .map(|task| format!("{} {}: {}", task.kind, task.name, describe(task)));
    let drift: Vec<String> =
        repairs.chain(plan.notes.iter().map(|note| format!("{} {}", note.name, note.message))).collect();
    let mut problems: Vec<String> = crate::flows::preflight::refuse_unworkable(&plan)
        .err()
        .into_iter()
        .flat_map(|e| e.problems)
        .map(|p| p.message)
        .collect();
    problems.extend(silence);
    let unfinished = activity.unfinished.as_ref().map(|(_, command)| command.as_str());
    let has_work = !tasks.is_empty() || !waits.is_empty();
    let next = unfinished.filter(|_| lifecycle != "delete").map(str::to_owned).or(next(run, &world, &plan, has_work));

    let Facts { api_vip, api_fip, ingress_vip, ingress_fip, .. } = Facts::of(&subject, &world);
    if app.reporter.is_json() {
        let infra_id = &run.cluster.infra_id;
        app.reporter.document(&json!({
            "infra_id": infra_id, "phase": phase, "steps": steps, "machines": machines, "drift": drift, "problems": problems, "next": next,
            "lifecycle": lifecycle, "nova": nova,
            "api_vip": api_vip, "api_fip": api_fip, "ingress_vip": ingress_vip, "ingress_fip": ingress_fip,
        }));
    } else {
        let title = format!(
            "Cluster {}: {phase}\nPhase: {lifecycle}{}{}",
            run.cluster.infra_id.as_deref().unwrap_or(&run.cluster.network.names.network),
            addresses("API", api_vip, api_fip),
            addresses("Ingress", ingress_vip, ingress_fip),
        );
        let differs = plan.notes.iter().any(|note| note.finding.differs());
        let otherwise = if differs { "mend the drift above, which `upi up` leaves" } else { "nothing to do" };
        let next = format!("Next: {}", next.as_deref().unwrap_or(otherwise));
        let parts = [
            title,
            step_table(&steps),
            machine_table(&machines),
            list("Nova", &nova.iter().map(ToString::to_string).collect::<Vec<_>>()),
            list("Drift", &drift),
            list("Problems", &problems),
            next,
        ];
        app.reporter.print(
            &parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n"),
        );
    }
    Ok(Exit::Done)
}

fn addresses(title: &str, vip: Option<IpAddr>, floating: Option<IpAddr>) -> String {
    let floating = floating.map(|address| format!(", behind {address}")).unwrap_or_default();
    vip.map(|vip| format!("\n{title}: {vip}{floating}")).unwrap_or_default()
}

/// While a cluster is being built, what is missing is only not made yet.
fn is_drift(task: &Task, world: &World) -> bool {
    let is_work = matches!(task.verb, Verb::Create | Verb::Update | Verb::Delete);
    is_work && (world.record.phase > Phase::Building || (task.verb != Verb::Create && task.needs.is_empty()))
}

fn describe(task: &Task) -> String {
    match (task.verb, task.detail.as_str()) {
        (Verb::Create, "") => "missing".to_owned(),
        (Verb::Create, detail) => format!("missing ({detail})"),
        (Verb::Delete, detail) => format!("to be deleted ({detail})"),
        (_, detail) => detail.to_owned(),
    }
}

fn steps(run: &Run, world: &World, tasks: &[Task], waits: &[Step]) -> Vec<StepState> {
    let cluster = &run.cluster;
    let in_use = |step: &Step| match step {
        Step::Image => cluster.image.is_some(),
        Step::Dns => cluster.dns_zone.is_some(),
        Step::Nova => cluster.nova.is_some(),
        _ => true,
    };
    let state = |step: Step| {
        let pending = tasks.iter().filter(|task| task.step == step && task.verb != Verb::Run).count();
        let state = match step {
            _ if world.record.phase == Phase::Destroying => "destroying",
            _ if pending > 0 || waits.contains(&step) || (cluster.infra_id.is_none() && step != Step::Network) => {
                "pending"
            }
            Step::Ignition | Step::Bootstrap if bootstrap_is_retired(world) => "retired",
            _ => "done",
        };
        StepState { step, state, pending }
    };
    Step::UP.into_iter().filter(in_use).map(state).collect()
}

fn machines<'a>(intent: &Intent, world: &'a World, nodes: &'a [NodeState]) -> Vec<MachineState<'a>> {
    let had_run = |name: &str| intent.machines.iter().any(|it| it.name == name && phase::has_left_its_port(it, world));
    let state = |name: &str, pool: Option<&String>, server: Option<&'a Server>| MachineState {
        name: name.to_owned(),
        pool: pool.cloned(),
        id: server.map(|server| server.id.as_str()),
        status: server.map_or("absent", |server| &server.status),
        phase: phase::of_node(
            server,
            nodes.iter().find(|node| node.machine() == name),
            server.is_none() && had_run(name),
        ),
        flavor: server
            .and_then(|it| it.flavor_id.as_deref())
            .map(|id| world.flavors.iter().find(|it| it.id == id).map_or(id, |it| &it.name)),
        addresses: server.into_iter().flat_map(Server::addresses).map(|address| address.to_string()).collect(),
        node: nodes.iter().find(|node| node.machine() == name),
    };
    let shown = intent
        .machines
        .iter()
        .filter(|m| m.pool.role != Role::Bootstrap || !bootstrap_is_retired(world) || world.server(&m.name).is_some());
    let wanted = shown.map(|machine| state(&machine.name, Some(&machine.pool.name), world.server(&machine.name)));
    let is_other = |server: &&Server| {
        server.is_ours(&world.owner, false) && !intent.machines.iter().any(|m| m.name == server.name)
    };
    wanted.chain(world.servers.iter().filter(is_other).map(|server| state(&server.name, None, Some(server)))).collect()
}

fn next(run: &Run, world: &World, plan: &Plan, has_work: bool) -> Option<String> {
    let is_lost = |machine: &Machine| {
        machine.pool.role == Role::Master
            && bootstrap_is_retired(world)
            && world.server(&machine.name).is_none_or(|server| server.status == "ERROR" || server.is_being_deleted())
    };
    let lost = run.cluster.machines().into_iter().find(is_lost);
    let replace = lost.map(|machine| format!("upi replace {}", machine.name)).unwrap_or_default();
    let found = |finding: Finding| plan.notes.iter().any(|note| note.finding == finding);
    let is_off = world.record.stopped.is_some()
        || world.record.started.is_some()
        || world.servers.iter().any(|server| server.is_ours(&world.owner, false) && server.is_off());
    let choices = [
        (world.record.phase == Phase::Destroying, "upi down"),
        (is_off, "upi start"),
        (run.cluster.infra_id.is_none(), "upi prepare"),
        (!plan.problems.is_empty() || !plan.missing.is_empty(), "upi check"),
        (!replace.is_empty(), replace.as_str()),
        (has_work, "upi up"),
        (found(Finding::Outdated), "upi upgrade"),
        (found(Finding::Surplus), "upi up --prune"),
    ];
    choices.into_iter().find(|(applies, _)| *applies).map(|(_, command)| command.to_owned())
}

fn step_table(steps: &[StepState]) -> String {
    let row = |step: &StepState| {
        let state =
            if step.pending > 0 { format!("{} ({} to do)", step.state, step.pending) } else { step.state.to_owned() };
        vec![step.step.to_string(), state]
    };
    titled_table(&["STEP", "STATE"], steps.iter().map(row))
}

fn machine_table(machines: &[MachineState]) -> String {
    let row = |machine: &MachineState| {
        let node = machine.node.map_or("-".to_owned(), |node| {
            format!(
                "{}{}",
                if node.ready { "Ready" } else { "NotReady" },
                if node.cordoned { ", cordoned" } else { "" }
            )
        });
        vec![
            machine.name.clone(),
            machine.phase.to_owned(),
            machine.status.to_owned(),
            node,
            machine.flavor.unwrap_or("-").to_owned(),
            machine.addresses.join(" "),
        ]
    };
    let header = ["MACHINE", "PHASE", "SERVER", "NODE", "FLAVOR", "ADDRESSES"];
    if machines.is_empty() { String::new() } else { titled_table(&header, machines.iter().map(row)) }
}

fn list(title: &str, lines: &[String]) -> String {
    if lines.is_empty() { String::new() } else { format!("{title}:\n  {}", lines.join("\n  ")) }
}
