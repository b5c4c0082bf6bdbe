//! Builds the tree from the parser's events. Messages never quote a value, which may be a password.

use std::collections::HashMap;

use granit_parser::{ErrorKind, Event, Parser, ScanError, StrInput, Tag};

use super::{Node, Value};
use crate::base::error::{Error, Problem, Result};
use crate::config::files::text::garbled_at;
use crate::config::files::{MAX_DEPTH, is_garbled};

/// Both count what aliases expand to.
const MAX_VALUES: usize = 100_000;
const MAX_TEXT_BYTES: usize = 16 << 20;
const MAX_PROBLEMS: usize = 50;

/// `name` says in messages where the text came from.
pub fn parse(name: &str, text: &str) -> Result<Node> {
    let (node, problems) = parse_leniently(name, text)?;
    Error::refuse_any(problems)?;
    let garbled = node.parts().find(|part| part.text().is_some_and(is_garbled)).map(|part| part.line);
    garbled.map_or(Ok(node), |line| Err(garbled_at(name, line)))
}

/// Returns the faults that leave a tree to go on with, so that the caller can add those it finds in it.
/// Garbled values are left to the caller too, which may have no use for them.
pub fn parse_leniently(name: &str, text: &str) -> Result<(Node, Vec<Problem>)> {
    let mut builder = Builder {
        name,
        parser: Parser::new_from_str(text),
        anchors: HashMap::new(),
        spent: Size::default(),
        problems: Vec::new(),
    };
    let fault = match builder.document() {
        Ok(node) => return Ok((node, builder.problems)),
        Err(fault) => fault,
    };
    // The parser stops at the first of these, often a line late, and blames something else.
    let slips: Vec<_> = (1..).zip(text.lines()).filter_map(|(number, line)| Some((number, slip(line)?))).collect();
    if !slips.iter().any(|(number, _)| fault.line.abs_diff(*number) <= 1) {
        let problem = builder.problem(fault.line, &fault.cause);
        builder.problems.push(Problem { hint: fault.hint.map(str::to_owned), ..problem });
    }
    for (number, (cause, hint)) in slips.into_iter().filter(|(number, _)| number + 1 >= fault.line) {
        builder.report(number, cause, hint);
    }
    Err(Error { class: crate::base::error::Class::Refused, problems: builder.problems })
}

/// They look like a space or like nothing, and come with text that was copied from a web page.
const INVISIBLE: [char; 5] = ['\u{a0}', '\u{202f}', '\u{200b}', '\u{3000}', '\u{feff}'];
const INVISIBLE_SLIP: (&str, &str) = ("this line has a no-break or zero-width space", "retype it with plain spaces");
const GARBLED_SLIP: (&str, &str) = ("this is not UTF-8 text", "save the file as UTF-8");

/// The cause and the fix of what editors and pasting do to a line.
fn slip(line: &str) -> Option<(&'static str, &'static str)> {
    let code = line.split('#').next().unwrap_or_default();
    let value = code.split_once(':').map_or("", |(_, value)| value);
    if code.trim_start_matches(' ').starts_with('\t') && !code.trim().is_empty() {
        Some(("a tab is used for indentation", "indent with spaces"))
    } else if code.starts_with("```") {
        Some(("a Markdown code fence is not YAML", "remove this line"))
    } else if is_garbled(code.split(':').next().unwrap_or_default()) {
        Some(GARBLED_SLIP)
    } else if code.strip_suffix(value).is_some_and(|key| key.contains(INVISIBLE)) || value.starts_with(INVISIBLE) {
        Some(INVISIBLE_SLIP)
    } else {
        None
    }
}

/// What ends the parse.
struct Fault {
    line: usize,
    cause: String,
    hint: Option<&'static str>,
}

impl Fault {
    fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into(), hint: None }
    }
}

impl From<ScanError> for Fault {
    fn from(error: ScanError) -> Self {
        let (cause, hint) = match error.kind() {
            ErrorKind::UnexpectedCharacter { .. } => {
                ("a value cannot start with this character".to_owned(), "put the value in quotes")
            }
            ErrorKind::UnknownAnchor => {
                ("an alias names no anchor".to_owned(), "define the anchor first, or quote a value that starts with *")
            }
            _ => (error.info(), "check the indentation, quotes and brackets here and just above"),
        };
        let (line, column) = (error.marker().line(), error.marker().col() + 1);
        Self { line, cause: format!("invalid YAML at column {column}: {cause}"), hint: Some(hint) }
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

struct Builder<'a> {
    name: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Node, Size)>,
    spent: Size,
    problems: Vec<Problem>,
}

impl<'a> Builder<'a> {
    fn problem(&self, line: usize, cause: &str) -> Problem {
        Problem::new(format!("{}:{line}: {cause}", self.name))
    }

    fn report(&mut self, line: usize, cause: &str, hint: &str) {
        let problem = self.problem(line, cause).hint(hint);
        if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// The one document that has content. Empty ones, from a stray `---`, do not count.
    fn document(&mut self) -> Result<Node, Fault> {
        let mut document = Node::new(1, Value::Null);
        while let Some(node) = self.node(0)? {
            if document.value == Value::Null {
                document = node;
            } else if node.value != Value::Null {
                self.report(node.line, "a second YAML document starts here", "remove the `---` above, or one document");
            }
        }
        Ok(document)
    }

    /// The next value, or `None` at the end of a list, a map or the file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Fault> {
        let (event, line) = loop {
            match self.parser.next_event().transpose()? {
                None | Some((Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _)) => return Ok(None),
                Some((event, span)) if event.is_node() => break (event, span.start.line()),
                Some(_) => {}
            }
        };
        let before = self.spent;
        if let Some(anchor) = event.alias_id() {
            return self.alias(anchor, line, depth).map(Some);
        }
        self.spend(Size { values: 1, bytes: event.scalar().map_or(0, |(text, _)| text.len()) }, line, depth)?;
        let tag = event.tag();
        let value = match (&event, event.scalar()) {
            (_, Some((text, style))) => scalar(text, !style.is_plain() || tag.is_some_and(makes_string)),
            (Event::SequenceStart { .. }, _) => {
                Value::List(std::iter::from_fn(|| self.node(depth + 1).transpose()).collect::<Result<_, _>>()?)
            }
            _ => Value::Map(self.entries(depth + 1)?),
        };
        let tag = tag.filter(|tag| tag.is_custom()).map(|tag| tag.suffix().to_owned());
        let node = Node { line, tag, value };
        if let Some(anchor) = event.anchor_id() {
            let size = Size { values: self.spent.values - before.values, bytes: self.spent.bytes - before.bytes };
            // The anchor's copy takes memory too.
            self.spend(size, line, depth)?;
            self.anchors.insert(anchor, (node.clone(), size));
        }
        Ok(Some(node))
    }

    fn alias(&mut self, anchor: usize, line: usize, depth: usize) -> Result<Node, Fault> {
        let Some((node, size)) = self.anchors.get(&anchor) else {
            return Err(Fault::new(line, "an alias refers to the value that holds it"));
        };
        let (node, size) = (node.clone(), *size);
        self.spend(size, line, depth + height(&node))?;
        Ok(node)
    }

    fn spend(&mut self, size: Size, line: usize, depth: usize) -> Result<(), Fault> {
        self.spent.values += size.values;
        self.spent.bytes += size.bytes;
        let cause = if depth > MAX_DEPTH {
            format!("nested deeper than the limit of {MAX_DEPTH} levels")
        } else if self.spent.values > MAX_VALUES {
            format!("more values than the limit of {MAX_VALUES}, with aliases expanded")
        } else if self.spent.bytes > MAX_TEXT_BYTES {
            format!("more text than the limit of {} MiB, with aliases expanded", MAX_TEXT_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Fault::new(line, cause))
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<(String, Node)>, Fault> {
        let mut entries = Vec::new();
        let mut lines: HashMap<String, usize> = HashMap::new();
        let mut merged = Vec::new();
        while let Some(key) = self.node(depth)? {
            let line = key.line;
            let node = Node { line, ..self.node(depth)?.unwrap_or(Node::new(line, Value::Null)) };
            match key.value {
                Value::Scalar { text, quoted: false } if text == "<<" => merged.extend(self.merge_sources(node)),
                // As indentation, they would quietly move the key to another map.
                Value::Scalar { text, quoted: false } if text.starts_with(INVISIBLE) || text.ends_with(INVISIBLE) => {
                    self.report(line, INVISIBLE_SLIP.0, INVISIBLE_SLIP.1);
                }
                Value::Scalar { text, .. } if is_garbled(&text) => {
                    self.report(line, GARBLED_SLIP.0, GARBLED_SLIP.1);
                }
                Value::Scalar { text, .. } => match lines.get(&text) {
                    Some(first) => {
                        let cause = format!("duplicate key {text:?}, first given on line {first}");
                        self.report(line, &cause, "remove one of the two");
                    }
                    None => {
                        lines.insert(text.clone(), line);
                        entries.push((text, node));
                    }
                },
                _ => self.report(line, "a key must be a name", "put a value that starts with {{ in quotes"),
            }
        }
        // A map's own keys win over merged ones, and an earlier source over a later one.
        entries.extend(merged.into_iter().filter(|(key, node)| lines.insert(key.clone(), node.line).is_none()));
        Ok(entries)
    }

    fn merge_sources(&mut self, node: Node) -> Vec<(String, Node)> {
        let line = node.line;
        let mut entries = Vec::new();
        for source in if let Value::List(sources) = node.value { sources } else { vec![node] } {
            match source.value {
                Value::Map(more) => entries.extend(more),
                _ => self.report(line, "`<<` can only merge maps", "give it an alias of a map, or a list of them"),
            }
        }
        entries
    }
}

fn makes_string(tag: &Tag) -> bool {
    tag.is_custom() || tag.is_yaml_core_schema_tag("str")
}

fn scalar(text: &str, quoted: bool) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" if !quoted => Value::Null,
        _ => Value::Scalar { text: text.to_owned(), quoted },
    }
}

fn height(node: &Node) -> usize {
    let children = node.items().iter().chain(node.entries().iter().map(|(_, child)| child));
    children.map(|child| height(child) + 1).max().unwrap_or(0)
}
