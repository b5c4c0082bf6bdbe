//! `upi down`.

use super::{App, Exit};
use crate::base::error::{Error, Problem, Result};
use crate::base::events::Task;
use crate::base::step::Step;
use crate::clients::kubernetes::some_of;
use crate::config::inventory::Cluster;
use crate::flows::{self, ClusterHandle, Down, Goal, list_clusters};
use crate::openstack::plan::Note;
use crate::planning::teardown::Removal;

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
    async fn prepare(&self, app: &App, steps: &[Step]) -> Result<(ClusterHandle, Option<Cluster>, Removal)> {
        let removal = Removal::of(steps, self.delete_volumes).abandoning(self.abandon_guests);
        if let Some(infra_id) = &self.infra_id {
            return Ok((app.handle(infra_id).await?, None, removal));
        }
        let by_id = "Without its files, a cluster is removed with `upi down --infra-id ID`; `upi list` shows the IDs";
        let inputs = app.inputs().await.map_err(|mut error| {
            if !app.inventory_file().exists() {
                error.problems.iter_mut().for_each(|problem| problem.hint = None);
            }
            error.hint(by_id)
        })?;
        if inputs.inventory.cluster.infra_id.is_none() && steps != [Step::Network] {
            let mut error = flows::no_metadata(&app.global.dir);
            error.problems.iter_mut().for_each(|problem| {
                problem.hint = Some(format!("{by_id}. A network made before that file goes with `upi down network`"))
            });
            return Err(error);
        }
        let run = app.run_with(inputs).await?;
        run.handle.refuse_another_project()?;
        Ok((run.handle, Some(run.cluster), removal))
    }

    /// What `down` would do.
    pub async fn plan(&self, app: &App, steps: &[Step]) -> Result<(Vec<Task>, Vec<Note>)> {
        let (handle, cluster, removal) = self.prepare(app, steps).await?;
        let mut down = Down::observe(&handle, cluster.as_ref().zip(Some(app.global.dir.as_path())), removal).await?;
        Error::all(down.cloud.planned.unread.clone())?;
        down.cloud.refuse_unworkable()?;
        let pass = down.pass();
        pass.warnings.iter().for_each(|held| app.events.warn(held.clone()));
        let (notes, tasks) = (pass.notes.clone(), handle.outline(pass).tasks(0));
        if tasks.is_empty() {
            self.tell_if_absent(app, &handle).await?;
        }
        Ok((tasks, notes))
    }

    /// For a removal by ID that found no work. It is no failure, since a `down` may be run twice.
    async fn tell_if_absent(&self, app: &App, handle: &ClusterHandle) -> Result<()> {
        let Some(id) = &self.infra_id else { return Ok(()) };
        let ids: Vec<String> =
            list_clusters(&handle.cloud).await?.into_iter().map(|cluster| cluster.infra_id).collect();
        if !ids.contains(id) {
            let project = handle.cloud.project_name();
            let others = if ids.is_empty() { "no other either".to_owned() } else { some_of(&ids) };
            let absent = Problem::new(format!("no such cluster exists: the project {project} has no `{id}`"));
            app.events.warn(absent.hint(format!("It was removed already, or the ID is mistyped. There is {others}")));
        }
        Ok(())
    }
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    let _lock = args.options.infra_id.is_none().then(|| app.lock()).transpose()?;
    let (handle, cluster, removal) = args.options.prepare(app, &args.steps).await?;
    let files = cluster.as_ref().zip(Some(app.global.dir.as_path()));
    let mut down = Down::observe(&handle, files, Removal { hurried: true, ..removal }).await?;
    down.cloud.refuse_unworkable()?;
    handle.converge(&mut down).await?;
    if !down.cloud.had_work() {
        args.options.tell_if_absent(app, &handle).await?;
    }
    Ok(Exit::Done)
}
