//! `upi down`.

use super::{App, Exit};
use crate::engine::step::Step;
use crate::error::Result;
use crate::inventory::Cluster;
use crate::report;
use crate::run::{self, NovaRemoval, Site};
use crate::teardown::Removal;

#[derive(clap::Args)]
pub struct Args {
    /// The steps to undo, by their own names or their playbooks' [default: all]
    #[arg(value_name = "STEP", value_parser = Step::parse_down)]
    pub steps: Vec<Step>,
    #[command(flatten)]
    pub options: Options,
}

/// The flags that `plan --down` takes too.
#[derive(clap::Args)]
#[group(id = "down-options")]
pub struct Options {
    /// The cluster to remove; no file is read but the cloud's settings
    #[arg(long, value_name = "ID", value_parser = infra_id)]
    pub infra_id: Option<String>,
    /// Also delete the cluster's persistent volumes, snapshots and shares
    #[arg(long)]
    pub delete_volumes: bool,
    /// Remove Nova's compute hosts even if they have guests, or if Nova cannot be asked
    #[arg(long)]
    pub abandon_guests: bool,
}

/// A script's unset variable, or a pattern, must never reach a filter.
pub fn infra_id(text: &str) -> Result<String, &'static str> {
    let valid = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    valid
        .then(|| text.to_owned())
        .ok_or("an infra ID has only letters, digits and dashes; `upi list` shows the project's")
}

impl Options {
    pub async fn prepare(&self, app: &App, steps: &[Step]) -> Result<(Site, Option<Cluster>, Removal)> {
        let removal = Removal::of(steps, self.delete_volumes);
        if let Some(infra_id) = &self.infra_id {
            return Ok((app.site(infra_id).await?, None, removal));
        }
        let by_id = "Without its files, a cluster is removed with `upi down --infra-id ID`; `upi list` shows the IDs";
        let inputs = app.inputs().map_err(|mut error| {
            if !app.inventory_file().exists() {
                error.problems.iter_mut().for_each(|problem| problem.hint = None);
            }
            error.hint(by_id)
        })?;
        if inputs.inventory.cluster.infra_id.is_none() && steps != [Step::Network] {
            let mut error = run::no_metadata(&app.global.dir);
            error.problems.iter_mut().for_each(|problem| {
                problem.hint = Some(format!("{by_id}. A network made before that file goes with `upi down network`"))
            });
            return Err(error);
        }
        let run = app.run_with(inputs).await?;
        Ok((run.site, Some(run.cluster), removal))
    }

    pub async fn nova(
        &self,
        app: &App,
        site: &Site,
        cluster: Option<&Cluster>,
        removal: &Removal,
    ) -> Result<Option<NovaRemoval>> {
        let Some(cluster) = cluster else { return Ok(None) };
        Box::pin(NovaRemoval::plan(site, cluster, &app.global.dir, removal, self.abandon_guests)).await
    }
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    let _lock = args.options.infra_id.is_none().then(|| app.lock()).transpose()?;
    let (site, cluster, removal) = args.options.prepare(app, &args.steps).await?;
    let Some(nova) = args.options.nova(app, &site, cluster.as_ref(), &removal).await? else {
        site.remove(cluster.as_ref(), &removal, &|plan| app.confirm_plan(plan)).await?;
        return Ok(Exit::Done);
    };
    // Nova goes first, so the one question must come before it.
    let plan = site.demolition(cluster.as_ref(), &removal).await?.1.plan;
    if args.options.abandon_guests || plan.actions.iter().any(|action| action.destructive) {
        app.confirm(&report::plan_text(&nova.before(&plan)), "Delete these?")?;
    }
    Box::pin(nova.carry_out()).await?;
    site.remove(cluster.as_ref(), &removal, &|_| Ok(())).await?;
    Ok(Exit::Done)
}
