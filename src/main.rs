//! Installs OpenShift on OpenStack with user-provisioned infrastructure.

mod base;
mod clients;
mod commands;
mod config;
mod engine;
mod flows;
mod nova;
mod openstack;
mod planning;
mod report;

use std::process::ExitCode;

use clap::Parser;

use crate::base::error::{Class, Error, Problem};
use crate::base::stop::Reason;
use crate::commands::App;
use crate::commands::cli::Cli;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    let app = App::new(global, command.name(), command.changes_things());
    app.stop.listen(app.global.timeout, &app.events);
    let (error, code) = match Box::pin(command.run(&app)).await {
        Ok(exit) => (None, exit as u8),
        Err(error) => {
            let (error, code) = conclude(error, app.stop.reason());
            (Some(error), code)
        }
    };
    ExitCode::from(app.reporter.finish(error.as_ref(), code))
}

fn conclude(mut error: Error, stopped: Option<Reason>) -> (Error, u8) {
    match (error.class, stopped) {
        (Class::Refused, _) => (error, 2),
        (_, None) => (error, 1),
        (_, Some(reason)) => {
            if !error.problems.iter().any(|problem| problem.message == reason.message()) {
                let resume = "Finished work is kept; run the same command again to resume";
                let hint = (reason != Reason::Removed).then(|| resume.to_owned());
                error.problems.push(Problem { hint, ..Problem::new(reason.message()) });
            }
            (error, reason.exit_code())
        }
    }
}
