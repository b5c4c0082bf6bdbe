//! Ansible's INI inventories, as the tree that their YAML would be.

mod literal;

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::config::files::yaml::{Node, Value};

/// Setting a key looks through those beside it.
const MAX_ENTRIES: usize = 10_000;

fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', ';']))
}

/// Ansible tries both formats. Going by the name and the first line gives a broken file the error of its own format.
pub fn is_ini(file: &Path, text: &str) -> bool {
    let opens_yaml = |line: &str| {
        line.starts_with(['-', '{', '%']) || line.split_whitespace().next().is_some_and(|word| word.ends_with(':'))
    };
    file.extension().is_none_or(|ending| ["yaml", "yml", "json"].iter().all(|known| ending != *known))
        && lines(text).next().is_some_and(|(_, line)| !opens_yaml(line))
}

fn group_and_part(header: &str) -> Option<(&str, &str)> {
    let (inside, rest) = header.strip_prefix('[')?.split_once(']')?;
    let (group, part) = inside.split_once(':').unwrap_or((inside, "hosts"));
    let is_name = !group.is_empty() && !group.contains(char::is_whitespace);
    let is_alone = rest.trim().is_empty() || rest.trim().starts_with('#');
    (is_name && is_alone && ["hosts", "vars", "children"].contains(&part)).then_some((group, part))
}

/// Without its `:port`.
fn host_name(word: &str) -> &str {
    word.split_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(word, |(name, _)| name)
}

/// No message quotes the file, which may have been encrypted.
pub fn parse(name: &str, text: &str) -> Result<Node> {
    let (mut root, mut section, mut entries) = (Node::new(1, Value::Null), ("ungrouped", "hosts"), 0);
    for (number, line) in lines(text) {
        let expected = |what: &str| Error::refused(format!("{name}:{number}: expected {what}"));
        let (group, part) = section;
        let mut put = |path: &[&str], value: Option<&str>| {
            entries += 1;
            if entries > MAX_ENTRIES {
                return Err(expected(&format!("at most {MAX_ENTRIES} hosts and variables")));
            }
            let path = [&[group, part], path].concat();
            if value.is_some() || root.find(&path).is_none() {
                root.line = number;
                root.put(
                    &path,
                    Some(value.map_or(Node::new(number, Value::Null), |text| literal::parse(number, text))),
                );
            }
            Ok(())
        };
        if let Some(header) = group_and_part(line) {
            section = header;
        } else if line.starts_with('[') && !line.contains("]:") {
            return Err(expected("[GROUP], [GROUP:vars] or [GROUP:children]"));
        } else if part == "vars" {
            let (key, value) = line.split_once('=').ok_or_else(|| expected("key=value"))?;
            put(&[key.trim()], Some(value.trim()))?;
        } else {
            let words = shlex::split(line).ok_or_else(|| expected("every quote to be closed"))?;
            let Some((first, pairs)) = words.split_first() else { continue };
            if first.contains('=') {
                return Err(
                    expected("a name first").hint("put variables after `localhost` on its line, or under [all:vars]")
                );
            }
            put(&[host_name(first)], None)?;
            for pair in pairs {
                let spaced = || expected("key=value after the host").hint("put a value that has spaces in quotes");
                let (key, value) = pair.split_once('=').filter(|_| part == "hosts").ok_or_else(spaced)?;
                put(&[host_name(first), key], Some(value))?;
            }
        }
    }
    Ok(Node { line: 1, ..root })
}
