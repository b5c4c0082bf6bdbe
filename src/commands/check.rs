//! `upi check`.

use serde_json::json;

use super::{App, Exit, forecast, up};
use crate::base::error::Result;
use crate::base::step::Step;

#[derive(clap::Args)]
pub struct Args {
    /// The steps of `up` to check for [default: all]
    #[arg(value_name = "STEP", value_parser = Step::parse_up)]
    steps: Vec<Step>,
    #[command(flatten)]
    options: up::Options,
}

/// Stops where `up` would make its first change.
pub async fn run(app: &App, args: Args) -> Result<Exit> {
    let (run, intent) = forecast::of_up(app, &args.options, &args.steps).await?;
    let (_, advice) = run.check(&intent).await?;
    if app.reporter.is_json() {
        app.reporter
            .document(&json!({"problems": [], "warnings": advice.warnings, "workers_wait": advice.workers_wait}));
        return Ok(Exit::Done);
    }
    if advice.workers_wait {
        app.reporter
            .print("The quota has room for the workers only without bootstrap, so they will wait for its removal.");
    }
    app.reporter.print(&match advice.warnings.len() {
        0 => "No fault found.".to_owned(),
        1 => "No fault found; 1 warning.".to_owned(),
        count => format!("No fault found; {count} warnings."),
    });
    Ok(Exit::Done)
}
