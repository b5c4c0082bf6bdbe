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

use crate::base::error::{Class, Error, Origin};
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
            if !error.has(Origin::Stop) {
                let resume = "Finished work is kept; run the same command again to resume";
                let why = if reason == Reason::Removed { reason.error() } else { reason.error().hint(resume) };
                error.problems.extend(why.problems);
            }
            (error, reason.exit_code())
        }
    }
}
