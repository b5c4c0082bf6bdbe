//! What the pages tell a user to type.

use clap::Parser;
use clap::error::ErrorKind;
use regex::Regex;

use super::{load, pages, read, split, variables_of, yaml};
use crate::commands::cli::Cli;

/// Why `upi` would not take these arguments. A sentence may name a command without those that it requires.
fn fault(arguments: &str, in_a_sentence: bool) -> Option<String> {
    let words = shlex::split(&format!("upi {}", arguments.replace("COMMAND", "up"))).unwrap();
    let error = Cli::try_parse_from(words).err()?;
    let is_fine = !error.use_stderr() || (in_a_sentence && error.kind() == ErrorKind::MissingRequiredArgument);
    (!is_fine).then(|| format!("upi {arguments}: {}", error.kind()))
}

#[test]
fn every_command_line_parses() {
    assert!(fault("up --no-such-flag", true).is_some() && fault("up no-such-step", true).is_some());
    assert!(fault("reap", false).is_some());

    let in_script = Regex::new(r"(?m)(?:^|\$\(|&& |=\S+ |ExecStart=\S*/)upi ([^\n#|>)&]+)").unwrap();
    let in_sentence = Regex::new(r"`upi ([^`]+)`").unwrap();
    let (mut count, mut faults) = (0, Vec::new());
    // That page is made from the parser, and has its patterns of usage too.
    for path in pages().iter().filter(|path| !path.ends_with("commands.md")) {
        let page = read(path);
        let (prose, blocks) = split(&page);
        let scripts = blocks.iter().filter(|(language, _)| ["sh", "ini"].contains(language));
        let lines = scripts.flat_map(|(_, text)| in_script.captures_iter(text)).map(|found| (found, false));
        for (found, in_a_sentence) in lines.chain(in_sentence.captures_iter(&prose).map(|found| (found, true))) {
            count += 1;
            faults.extend(fault(&found[1], in_a_sentence).map(|fault| format!("{}: {fault}", path.display())));
        }
    }
    assert!(count > 100, "only {count} command lines were found");
    assert_eq!(faults, [""; 0]);
}

/// A snippet is laid over the default inventory.
#[test]
fn every_inventory_loads_and_has_no_unknown_key() {
    let mut count = 0;
    for path in pages().iter().filter(|path| !path.starts_with("tests")) {
        for (_, text) in split(&read(path)).1.into_iter().filter(|(language, _)| *language == "yaml") {
            let (example, mut variables) = (yaml(text), variables_of("default"));
            match example.pointer("/all/hosts/localhost") {
                Some(whole) => variables = whole.clone(),
                None if example.get("clouds").is_some() => continue,
                None => variables.as_object_mut().unwrap().extend(example.as_object().unwrap().clone()),
            }
            let inventory = load(&variables).unwrap_or_else(|error| panic!("{}: {error}\n{text}", path.display()));
            assert_eq!(inventory.warnings, [], "{}:\n{text}", path.display());
            count += 1;
        }
    }
    assert!(count > 5, "only {count} inventories were found");
}
