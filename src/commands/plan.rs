//! `upi plan`.

use serde_json::json;

use super::{App, Exit, down, forecast, up};
use crate::base::error::{Error, Result};
use crate::base::events::Task;
use crate::base::redact::one_line;
use crate::base::step::Step;
use crate::flows::{Goal, Up};
use crate::openstack::plan::{Finding, Note};
use crate::report::{self, Format};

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
        let notes: String =
            notes.iter().map(|note| one_line(&format!("note: {} {}", note.name, note.message)) + "\n").collect();
        let plan = match differs && tasks.is_empty() {
            true => {
                "`upi up` has nothing to do, but the cluster differs from the inventory; see the notes above.".into()
            }
            false => report::plan_text(&tasks),
        };
        let text = notes + &plan;
        app.reporter.print(&if app.global.output == Format::Markdown { report::markdown(&text, &tasks) } else { text });
    }
    Ok(if args.check && differs { Exit::Found } else { Exit::Done })
}

async fn plan_up(app: &App, args: &Args, steps: &[Step]) -> Result<(Vec<Task>, Vec<Note>)> {
    if args.down_options.infra_id.is_some() || args.down_options.delete_volumes {
        return Err(Error::refused("--infra-id and --delete-volumes belong to `down`").hint("Add --down"));
    }
    let (run, intent) = forecast::of_up(app, &args.up_options, steps).await?;
    let pruning = args.up_options.pruning.settings(&intent)?;
    let (mut up, silence) = Box::pin(Up::preview(&run, intent, pruning)).await?;
    let pass = up.pass();
    let (mut notes, tasks) = (pass.notes.clone(), run.handle.outline(pass).tasks(0));
    if let Some(error) = silence {
        let error = error.context("the Nodes were not compared").hint("`--until compute-nodes` plans the cloud alone");
        // The cloud's part may show why the API is silent. Without one, "nothing to do" would be a guess.
        let marked = run.cluster.pools().any(|pool| !pool.labels.is_empty() || !pool.taints.is_empty());
        if marked && tasks.is_empty() {
            return Err(error);
        }
        error.problems.into_iter().for_each(|problem| app.events.warn(problem));
    }
    notes.extend(run.hooks.of_phases().map(|(name, command)| Note {
        step: Step::ComputeNodes,
        finding: Finding::Remark,
        name: format!("hook {name}"),
        message: format!("runs in that phase: {command}"),
    }));
    Ok((tasks, notes))
}
