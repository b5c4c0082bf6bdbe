//! The examples that close each `--help` and man page.

use clap::Command;

pub const OVERVIEW: &str = "\
Start in the folder that holds install-config.yaml:
  upi init       # write inventory.yaml
  upi prepare    # make the Ignition files
  upi up         # build the cluster, through to a finished install
  upi down       # remove it

Exit status:
  0              Done
  1              Failed; finished work is kept
  2              Refused; nothing was changed
  3              `plan --check` found work to do, or `test` found a fault
  129, 130, 143  Interrupted; finished work is kept";

/// Arguments, and what they do. Each is shown under the command that it begins with.
const EXAMPLES: &[(&str, &str)] = &[
    ("init", "ask, and write inventory.yaml"),
    ("init --infra-id demo-x7k2p", "take over a cluster whose folder you do not have"),
    ("prepare", "from install-config.yaml to the Ignition files"),
    ("prepare manifests", "only the edits after `create manifests`"),
    ("check --skip-check quota,mtu", "every check but these"),
    ("up", "build, or resume, to a finished install"),
    ("up --until compute-nodes", "the cloud's part only"),
    ("up security-groups network", "these steps only"),
    ("up -e os_compute_nodes_number=2 --prune", "drain and remove the other workers"),
    ("up -e os_disposable=true --down-on-failure", "for CI"),
    ("down", "show the plan, ask, and remove everything"),
    ("down bootstrap", "one step's part only"),
    ("down --infra-id demo-x7k2p --yes", "without the installer's folder"),
    ("plan --check", "exit with 3 if `up` has work to do"),
    ("plan --down", "what `down` would delete"),
    ("plan --graph", "as Mermaid"),
    ("plan --output markdown", "for a pull request"),
    ("outputs api_fip", "one bare value"),
    ("outputs --format ssh-config", "to include in ~/.ssh/config"),
    ("status --dir clusters/demo", "from another folder"),
    ("test --junit test.xml", "with a report for CI"),
    ("upgrade --dry-run", "which workers differ from the inventory"),
    ("upgrade --no-surge --max-unavailable 1", "with no quota for an extra node"),
    ("upgrade --max-surge 5", "five at a time, after one canary"),
    ("upgrade --control-plane", "the masters too"),
    ("rollback", "undo the last upgrade"),
    ("replace worker-1", "drain it, and make it anew"),
    ("replace master-1", "with a backup first, and its place in etcd"),
    ("stop --shelve", "also free the hosts"),
    ("start", "also for one server that someone switched off"),
    ("backup --to /srv/backups", "both files, verified"),
    ("credentials create", "before `upi prepare`"),
    ("credentials rotate", "on a running cluster"),
    ("config --output json", "for a script"),
    ("render", "what the `nova` step applies"),
    ("gather", "into the installer's folder"),
    ("gather --ssh --jump-host core@bastion", "with the logs from inside the machines"),
    ("gather --infra-id demo-x7k2p --archive a.tar.gz", "without that folder"),
    ("list --cloud ci", "the clusters in that cloud's project"),
    ("reap --older-than 6h --dry-run", "show what would go"),
    ("reap --older-than 6h --yes --delete-volumes", "from a scheduled job"),
    ("completions bash", "save it as bash-completion/completions/upi"),
    ("man /usr/local/share/man/man1", "install the pages"),
];

fn of(command: &str) -> impl Iterator<Item = &(&str, &str)> {
    EXAMPLES.iter().filter(move |(arguments, _)| arguments.split(' ').next() == Some(command))
}

pub fn add_to(command: Command) -> Command {
    let rows =
        of(command.get_name()).map(|(arguments, effect)| vec![format!("  upi {arguments}"), format!("# {effect}")]);
    let examples = crate::report::table(&rows.collect::<Vec<_>>());
    command.after_help(format!("Examples:\n{examples}"))
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::commands::cli::Cli;

    #[test]
    fn every_command_has_examples_that_parse() {
        for command in Cli::command().get_subcommands() {
            assert!(of(command.get_name()).count() > 0, "`{}` has no example", command.get_name());
            for (arguments, _) in of(command.get_name()) {
                Cli::try_parse_from(["upi"].into_iter().chain(arguments.split(' '))).map(drop).unwrap();
                assert!(command.get_after_help().unwrap().to_string().contains(arguments));
            }
        }
    }
}
