//! `-e`, as Ansible takes it: `key=value` pairs, a JSON or YAML map, or `@file`.

use std::path::Path;

use super::variables::Variables;
use crate::error::Problem;
use crate::files::yaml::{self, Node, Value};

pub fn apply(variables: &mut Variables, argument: &str) {
    let argument = argument.trim();
    if let Some(file) = argument.strip_prefix('@') {
        return variables.extend_from_file(Path::new(file));
    }
    let parsed = if argument.starts_with(['{', '[']) {
        yaml::parse("-e", argument).map_err(|error| error.problems)
    } else {
        pairs(argument).ok_or_else(|| {
            let problem = Problem::new("-e: expected key=value, a JSON or YAML map, or @file");
            vec![problem.hint("close every quote, and put a value that has spaces in quotes: -e \"key='a b'\"")]
        })
    };
    match parsed {
        Ok(node) => variables.extend(None, &node),
        Err(problems) => variables.problems.extend(problems),
    }
}

fn pairs(argument: &str) -> Option<Node> {
    let pair = |word: &str| {
        let (key, text) = word.split_once('=').filter(|(key, _)| !key.is_empty())?;
        Some((key.to_owned(), value(text)))
    };
    Some(Node::new(1, Value::Map(words(argument)?.into_iter().map(pair).collect::<Option<_>>()?)))
}

/// A string, unless it is written as a list or a map.
fn value(text: &str) -> Node {
    let unquoted = ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote));
    let text = unquoted.unwrap_or(text);
    let is_collection = text.starts_with(['[', '{']) && !text.starts_with("{{") && !text.starts_with("{%");
    let collection = is_collection.then(|| yaml::parse("-e", text).ok()).flatten();
    collection.unwrap_or_else(|| Node::from_json(1, &text.into()))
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
