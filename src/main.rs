//! Installs OpenShift on OpenStack with user-provisioned infrastructure.

mod cli;
mod cloud;
mod commands;
mod desired;
mod engine;
mod error;
mod files;
mod install;
mod inventory;
mod kubernetes;
mod lifecycle;
mod nova;
mod preflight;
mod report;
mod resources;
mod run;
mod stop;
mod teardown;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Cli;
use crate::commands::App;
use crate::error::{Class, Error, Problem};
use crate::stop::{Reason, Stop};

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    let app = App::new(global, command.name(), command.changes_things());
    listen(&app.stop, app.global.timeout);
    let (error, code) = match Box::pin(command.run(&app)).await {
        Ok(exit) => (None, exit as u8),
        Err(error) => {
            let (error, code) = conclude(error, app.stop.reason());
            (Some(error), code)
        }
    };
    ExitCode::from(app.reporter.finish(error.as_ref(), code))
}

/// A first signal lets open requests return. A second ends the process at once, which is as safe as any crash.
fn listen(stop: &Stop, timeout: Option<Duration>) {
    for (kind, reason) in [(SignalKind::interrupt(), Reason::Interrupt), (SignalKind::terminate(), Reason::Terminate)] {
        let (Ok(mut signals), stop) = (signal(kind), stop.clone()) else { continue };
        tokio::spawn(async move {
            signals.recv().await;
            stop.request(reason);
            signals.recv().await;
            std::process::exit(exit_code(reason).into());
        });
    }
    if let Some(timeout) = timeout {
        let stop = stop.clone();
        tokio::spawn(async move {
            tokio::time::sleep(timeout).await;
            stop.request(Reason::Timeout);
        });
    }
}

fn exit_code(reason: Reason) -> u8 {
    match reason {
        Reason::Interrupt => 130,
        Reason::Terminate => 143,
        Reason::Timeout => 1,
    }
}

fn conclude(mut error: Error, stopped: Option<Reason>) -> (Error, u8) {
    match (error.class, stopped) {
        (Class::Refused, _) => (error, 2),
        (_, None) => (error, 1),
        (_, Some(reason)) => {
            let what =
                if reason == Reason::Timeout { "the time that --timeout allows has run out" } else { "interrupted" };
            error.problems.push(Problem::new(what).hint("Finished work is kept; run the same command again to resume"));
            (error, exit_code(reason))
        }
    }
}
