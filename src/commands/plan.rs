//! `upi plan`.

use std::collections::BTreeSet;

use serde_json::json;

use super::{App, Exit, down, forecast, up};
use crate::desired::plan::Intent;
use crate::engine::events::{Task, Verb};
use crate::engine::plan::Note;
use crate::engine::step::Step;
use crate::error::{Class, Error, Result};
use crate::inventory::{Hook, Moment};
use crate::lifecycle::{Fleet, NodePlan, is_running};
use crate::nova::Change;
use crate::resources::World;
use crate::{preflight, report, run};

#[derive(clap::Args)]
pub struct Args {
    /// The steps of `up`, or with --down of `down` [default: all]
    #[arg(value_name = "STEP")]
    steps: Vec<String>,
    /// Plan `down` in place of `up`
    #[arg(long, conflicts_with = "up")]
    down: bool,
    /// Exit with 3 if there is anything to do
    #[arg(long)]
    check: bool,
    /// Print the plan as a Mermaid graph
    #[arg(long)]
    graph: bool,
    #[command(flatten)]
    up_options: up::Options,
    #[command(flatten)]
    down_options: down::Options,
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    let parse = if args.down { Step::parse_down } else { Step::parse_up };
    let steps = args.steps.iter().map(|text| parse(text).map_err(|why| Error::refused(format!("`{text}`: {why}"))));
    let steps: Vec<Step> = steps.collect::<Result<_>>()?;
    let (tasks, notes) =
        if args.down { args.down_options.plan(app, &steps).await? } else { plan_up(app, &args, &steps).await? };
    // With nothing left to prune or replace the cloud still differs from the inventory, and a check must say so.
    let differs = !tasks.is_empty() || notes.iter().any(|note| note.finding.differs());
    if app.reporter.is_json() {
        app.reporter.document(&json!({"changes": differs, "actions": tasks, "notes": notes}));
    } else if args.graph {
        app.reporter.print(&report::mermaid(&tasks));
    } else {
        let notes: String = notes.iter().map(|note| format!("note: {} {}\n", note.name, note.message)).collect();
        let plan = match differs && tasks.is_empty() {
            true => {
                "`upi up` has nothing to do, but the cluster differs from the inventory; see the notes above.".into()
            }
            false => report::plan_text(&tasks),
        };
        app.reporter.print(&(notes + &plan));
    }
    Ok(if args.check && differs { Exit::Found } else { Exit::Done })
}

async fn plan_up(app: &App, args: &Args, steps: &[Step]) -> Result<(Vec<Task>, Vec<Note>)> {
    if args.down_options.infra_id.is_some() || args.down_options.delete_volumes {
        return Err(Error::refused("--infra-id and --delete-volumes belong to `down`").hint("Add --down"));
    }
    let (run, intent) = forecast::of_up(app, &args.up_options, steps).await?;
    let mut survey = run.look(&intent).await?;
    preflight::refuse_unworkable(&survey.plan)?;
    let mut tasks = survey.plan.tasks(0);
    match Box::pin(plan_nodes(&run, &intent, &survey.world)).await {
        Ok(nodes) => tasks.extend(nodes.tasks(tasks.len())),
        Err(error) if error.class == Class::Stopped => return Err(error),
        Err(error) => {
            let error =
                error.context("the Nodes were not compared").hint("`--until compute-nodes` plans the cloud alone");
            // The cloud's part may show why the API is silent. Without one, "nothing to do" would be a guess.
            let marked = run.cluster.pools().any(|pool| !pool.labels.is_empty() || !pool.taints.is_empty());
            if marked && tasks.is_empty() {
                return Err(error);
            }
            error.problems.into_iter().for_each(|problem| app.events.warn(problem));
        }
    }
    for step in run::waits_ahead(&run, &intent, &survey.world) {
        add_wait(&mut tasks, step, &run.cluster.hooks);
    }
    Change::append(&mut tasks, &Box::pin(run.plan_nova(&intent, &survey.world)).await?);
    args.up_options.pruning.show(&run, &survey.world, &mut tasks, &mut survey.plan.notes).await?;
    Ok((tasks, survey.plan.notes))
}

async fn plan_nodes(run: &run::Run, intent: &Intent, world: &World) -> Result<NodePlan> {
    if !is_running(world) || intent.steps.iter().all(|step| *step <= Step::ComputeNodes) {
        return Ok(NodePlan::default());
    }
    Fleet::open(run).await?.plan_nodes(&intent.steps, world, &BTreeSet::new()).await
}

/// The steps that are loops rather than differences, shown with their hooks.
fn add_wait(tasks: &mut Vec<Task>, step: Step, hooks: &[Hook]) {
    let (verb, name, follows): (_, _, &[Step]) = match step {
        Step::BootstrapComplete => (Verb::Wait, "bootstrap", &[Step::Bootstrap, Step::ControlPlane]),
        Step::BootstrapCleanup => {
            (Verb::Delete, "bootstrap's server, port, config and token", &[Step::BootstrapComplete])
        }
        Step::ApproveCsrs => (Verb::Wait, "nodes", &[Step::ControlPlane, Step::ComputeNodes]),
        _ => (Verb::Wait, "operators", &[Step::BootstrapCleanup, Step::ApproveCsrs]),
    };
    let last_part =
        |task: &&Task| follows.contains(&task.step) && (task.kind == "server" || task.step > Step::ComputeNodes);
    let mut needs: Vec<usize> = tasks.iter().filter(last_part).map(|task| task.id).collect();
    let hooks_at = |moment: Moment| {
        Hook::lines(hooks, moment, step.name()).into_iter().map(|(name, command)| (Verb::Run, "hook", name, command))
    };
    let own = [(verb, "cluster", name.to_owned(), String::new())];
    for (verb, kind, name, detail) in hooks_at(Moment::Before).chain(own).chain(hooks_at(Moment::After)) {
        let id = tasks.len();
        tasks.push(Task {
            id,
            step,
            verb,
            kind,
            name,
            detail,
            count: 1,
            needs: std::mem::replace(&mut needs, vec![id]),
        });
    }
}
