//! The `run` of a hook or check. What its author wrote is code, and what a template puts into it is data.

use std::collections::VecDeque;

use super::Command;
use super::jinja::{HOLE, Inserted, Rendering};
use super::secrets::Secrets;
use super::section::Section;
use super::values::{self, Parsed};
use crate::base::error::Problem;
use crate::config::files::yaml::{Node, Value};

pub type Renderings = std::collections::HashMap<String, Rendering>;

pub fn read(section: &mut Section, renderings: &Renderings, secrets: &Secrets) -> Option<Command> {
    let written = section.written("run").cloned().unwrap_or_default();
    let parse = |node: &Node| {
        let (words, values) = match &node.value {
            Value::List(words) if !words.is_empty() => {
                (words.iter().map(values::text).collect::<Parsed<_>>()?, Vec::new())
            }
            Value::Scalar { text, .. } => {
                let rendering = renderings.get(text).filter(|_| written.text() != Some(text));
                let (script, values) = rendering.map_or(Ok((text.clone(), Vec::new())), script)?;
                (vec!["/bin/sh".to_owned(), "-c".to_owned(), script], values)
            }
            _ => {
                let fix = "give a string, in quotes if it has `: `, or a list that is not empty";
                return Err(values::wrong(node, "a command", fix));
            }
        };
        Ok((words, values))
    };
    let (words, values): (Vec<String>, Vec<(String, String)>) =
        section.require("run", parse, "a shell command, or a list of a program and its arguments")?;
    let parts: Vec<&str> = std::iter::once(&written).chain(written.items()).filter_map(Node::text).collect();
    let private = secrets.private_among(words.iter().chain(values.iter().map(|(_, value)| value)));
    Some(Command { written: parts.join(" "), words, values, private })
}

/// The script with a variable in each hole, and those variables. The shell never reads a variable's value as code, so
/// even a script that [`Reader`] misjudges runs nothing but what its author wrote.
fn script(rendering: &Rendering) -> Parsed<(String, Vec<(String, String)>)> {
    let (mut script, mut variables) = (String::new(), Vec::new());
    let mut pass = |text: &str| {
        let name = format!("UPI_VALUE_{}", variables.len() + 1);
        variables.push((name.clone(), text.to_owned()));
        format!("${{{name}}}")
    };
    let mut reader = Reader::default();
    let mut values = rendering.values.iter();
    for written in rendering.outline.split(HOLE) {
        reader.read(written);
        script.push_str(written);
        let Some(Inserted { text, quoted }) = values.next() else { break };
        script += &match reader.place() {
            Place::Code | Place::Backticks => {
                let words = quoted.then(|| shlex::split(text)).flatten().unwrap_or_else(|| vec![text.clone()]);
                words.iter().map(|word| format!("\"{}\"", pass(word))).collect::<Vec<_>>().join(" ")
            }
            Place::SingleQuotes => format!("'\"{}\"'", pass(text)),
            // Some shells do run what they find in a sum.
            Place::Sum if text.trim().parse::<i64>().is_err() => {
                return Err(Problem::new("a template in $(( )) must give a whole number").hint("add `| int`"));
            }
            Place::Document { expands: false, .. } => {
                return Err(Problem::new("a template's value cannot be passed into a quoted here-document")
                    .hint("take the quotes off the word after <<"));
            }
            Place::DoubleQuotes | Place::Sum | Place::Document { .. } | Place::Comment => pass(text),
        };
        reader.in_word = true;
    }
    Ok((script, variables))
}

#[derive(Clone)]
enum Place {
    Code,
    Backticks,
    SingleQuotes,
    DoubleQuotes,
    Sum,
    Comment,
    Document { end: String, expands: bool },
}

/// Follows as much of the shell's syntax as decides how a variable has to be quoted.
#[derive(Default)]
struct Reader {
    open: Vec<Place>,
    /// Here-documents that begin on the next line.
    announced: VecDeque<Place>,
    in_word: bool,
}

impl Reader {
    fn place(&self) -> &Place {
        self.open.last().unwrap_or(&Place::Code)
    }

    fn read(&mut self, mut text: &str) {
        while let Some(first) = text.chars().next() {
            let length = self.step(text, first).unwrap_or(first.len_utf8());
            self.in_word = !first.is_whitespace() && !";&|(".contains(first);
            text = text.get(length..).unwrap_or_default();
        }
    }

    /// Takes in the start of `text`, and gives its length unless that is one character.
    fn step(&mut self, text: &str, first: char) -> Option<usize> {
        use Place::*;
        match (self.place(), first) {
            (Comment, '\n') => {
                self.open.pop();
                return Some(0);
            }
            (Document { end, .. }, '\n') if text.lines().nth(1).is_some_and(|line| line.trim_start() == end) => {
                self.open.pop();
            }
            (SingleQuotes, '\'') | (DoubleQuotes, '"') | (Backticks, '`') | (Code | Sum, ')') => _ = self.open.pop(),
            (SingleQuotes | Comment | Document { expands: false, .. }, _) => {}
            (_, '\\') => return Some(text.chars().take(2).map(char::len_utf8).sum()),
            (_, '$') if text.starts_with("$((") => {
                self.open.extend([Sum, Sum]);
                return Some(3);
            }
            (_, '$') if text.starts_with("$(") => {
                self.open.push(Code);
                return Some(2);
            }
            (_, '`') => self.open.push(Backticks),
            (Sum, '(') => self.open.push(Sum),
            (Code | Backticks, '(') => self.open.push(Code),
            (Code | Backticks, '\'') => self.open.push(SingleQuotes),
            (Code | Backticks, '"') => self.open.push(DoubleQuotes),
            (Code, '#') if !self.in_word => self.open.push(Comment),
            (Code, '<') => {
                let rest = text.strip_prefix("<<")?.trim_start_matches(['-', ' ']);
                let word = rest.split(|c: char| c.is_whitespace() || ";&|<>()".contains(c)).next()?;
                let end = word.replace(['\'', '"', '\\'], "");
                self.announced.extend((!end.is_empty()).then(|| Document { expands: end == word, end }));
                return Some(2);
            }
            (Code, '\n') => {
                self.open.push(self.announced.pop_front()?);
                return Some(0);
            }
            _ => {}
        }
        None
    }
}
