//! `-e`, as Ansible takes it: `key=value` pairs, a JSON or YAML map, or `@file`.

use std::path::Path;

use super::variables::Variables;
use crate::base::error::{Error, Result};
use crate::config::files::yaml::{self, Node, Value};

pub fn apply(variables: &mut Variables, argument: &str) {
    let argument = argument.trim();
    if let Some(file) = argument.strip_prefix('@') {
        let read = variables.extend_from_file(Path::new(file));
        return variables.problems.extend(read.err().into_iter().flat_map(|error| error.problems));
    }
    let parsed = if argument.starts_with(['{', '[']) { yaml::parse("-e", argument) } else { pairs(argument) };
    match parsed {
        Ok(node) => variables.extend(None, &node),
        Err(error) => variables.problems.extend(error.problems),
    }
}

fn pairs(argument: &str) -> Result<Node> {
    let malformed = || {
        Error::refused("-e: expected key=value, a JSON or YAML map, or @file")
            .hint("close every quote and bracket, and put a value that has spaces in quotes: -e \"key='a b'\"")
    };
    let pair = |word: &str| -> Result<(String, Node)> {
        let (key, text) = word.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or_else(malformed)?;
        Ok((key.to_owned(), value(key, text)?))
    };
    Ok(Node::new(1, Value::Map(words(argument).ok_or_else(malformed)?.into_iter().map(pair).collect::<Result<_>>()?)))
}

/// A string, unless it is written as a list or a map.
fn value(key: &str, text: &str) -> Result<Node> {
    let unquoted = ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote));
    let text = unquoted.unwrap_or(text);
    if !text.starts_with(['[', '{']) || text.starts_with("{{") || text.starts_with("{%") {
        return Ok(Node::from_json(1, &text.into()));
    }
    yaml::parse(&format!("-e {key}"), text).map_err(|mut error| {
        let hint =
            format!("correct the list or map; pass text that starts with a bracket as -e '{{\"{key}\": \"...\"}}'");
        error.problems.iter_mut().for_each(|problem| problem.hint = Some(hint.clone()));
        error
    })
}

/// Splits at the spaces that are outside quotes and brackets. `None` if one of those is left open.
fn words(argument: &str) -> Option<Vec<&str>> {
    let (mut quote, mut depth) = (None, 0_usize);
    let separates = |character: char| {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (None, '"' | '\'') => quote = Some(character),
            (None, '{' | '[') => depth += 1,
            (None, '}' | ']') => depth = depth.saturating_sub(1),
            _ => {}
        }
        character.is_whitespace() && quote.is_none() && depth == 0
    };
    let words = argument.split(separates).filter(|word| !word.is_empty()).collect();
    (quote.is_none() && depth == 0).then_some(words)
}
