//! `upi completions` and `upi man`, made from the same definition as `--help`.

use std::fs;
use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::{App, Exit};
use crate::base::error::{Error, Result};
use crate::base::step::Step;
use crate::commands::cli::Cli;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell to complete for
    shell: Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// Write a page for every command into this folder [default: print upi(1)]
    #[arg(value_name = "FOLDER")]
    folder: Option<PathBuf>,
}

pub fn completions(app: &App, args: Completions) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command().mut_subcommands(offer_steps), "upi", &mut script);
    app.reporter.print(&String::from_utf8_lossy(&script));
    Ok(Exit::Done)
}

/// The parser also takes playbooks' file names, so it has no list of its own to offer.
fn offer_steps(command: Command) -> Command {
    let steps: &[Step] = if command.get_name() == "down" { &Step::DOWN } else { &Step::UP };
    command.mut_args(|arg| match arg.get_value_names() {
        Some([name]) if name == "STEP" => {
            arg.value_parser(PossibleValuesParser::new(steps.iter().map(|step| step.name())))
        }
        _ => arg,
    })
}

pub fn man(app: &App, args: Man) -> Result<Exit> {
    let command = Cli::command().disable_help_subcommand(true);
    let written = match &args.folder {
        Some(folder) => fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(command, folder)),
        None => {
            let mut page = Vec::new();
            clap_mangen::Man::new(command)
                .render(&mut page)
                .map(|()| app.reporter.print(&String::from_utf8_lossy(&page)))
        }
    };
    written.map_err(|error| {
        Error::failed(format!("cannot write to {}: {error}", args.folder.unwrap_or_default().display()))
    })?;
    Ok(Exit::Done)
}
