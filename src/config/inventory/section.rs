//! One map of the inventory, read key by key. It notes every fault and goes on, so that one run reports
//! them all, and it records what it read, for `upi config`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::values::{self, Parsed};
use super::variables::Origin;
use super::{Block, unknown};
use crate::base::error::Problem;
use crate::config::files::yaml::{Node, Value};

/// Past this, more messages only bury the first ones.
const MAX_MESSAGES: usize = 100;

pub struct Entry {
    pub key: String,
    pub origin: Origin,
    /// Before its templates were evaluated.
    pub written: Node,
    pub value: Result<Node, Vec<Problem>>,
    pub used: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub shown: Map<String, Json>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    pub ignored: Vec<String>,
}

pub struct Section {
    /// What comes before a key in messages, such as `os_compute_pools[0].`.
    path: String,
    origin: Origin,
    entries: Vec<Entry>,
    /// Every key that was asked for, and so every key that is valid here.
    known: Vec<String>,
    outcome: Outcome,
}

impl Section {
    pub fn top(entries: Vec<Entry>, origin: Origin, problems: Vec<Problem>) -> Self {
        Self {
            path: String::new(),
            origin,
            entries,
            known: Vec::new(),
            outcome: Outcome { problems, ..Outcome::default() },
        }
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    fn origin_of(&self, key: &str) -> &Origin {
        self.entry(key).map_or(&self.origin, |entry| &entry.origin)
    }

    /// Whether the key is there at all, even without a value.
    pub fn mentions(&self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// Whether the key has a value, be it a wrong one. Null and the empty string mean unset.
    pub fn has(&self, key: &str) -> bool {
        self.entry(key).is_some_and(|entry| !entry.value.as_ref().is_ok_and(is_unset))
    }

    /// Before its templates were evaluated. For a key that a template made, that template.
    pub fn written(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.written)
    }

    /// For a key whose absence means less safety: an unset variable must not be able to leave it out.
    pub fn refuse_empty(&mut self, key: &str, fix: &str) {
        let is_blank = |part: &Node| {
            part.entries().is_empty()
                && part.text().is_none_or(|text| text.chars().all(|c| c.is_whitespace() || c == ','))
        };
        if self.entry(key).is_some_and(|entry| entry.value.as_ref().is_ok_and(|node| node.parts().all(is_blank))) {
            self.refuse(key, "is empty", fix);
        }
    }

    /// Whether the key switches off what would be inherited.
    pub fn is_false(&mut self, key: &str) -> bool {
        self.allow(key);
        self.entry(key).is_some_and(|entry| entry.value.as_ref().is_ok_and(|node| node.boolean() == Some(false)))
    }

    /// Marks the key as valid here without reading it.
    pub fn allow(&mut self, key: &str) {
        self.known.push(key.to_owned());
    }

    /// Leaves a map unread and unjudged, once the inventory is refused anyway.
    pub fn skip(&mut self) {
        self.entries.clear();
    }

    fn node(&mut self, key: &str) -> Option<Node> {
        self.allow(key);
        self.show(key, Json::Null);
        match self.entry(key)?.value.clone() {
            Ok(node) => Some(node).filter(|node| !is_unset(node)),
            Err(problems) => {
                problems.into_iter().for_each(|problem| note(&mut self.outcome.problems, problem));
                None
            }
        }
    }

    pub fn show(&mut self, key: &str, value: impl Serialize) {
        self.outcome.shown.insert(key.to_owned(), serde_json::to_value(value).unwrap_or_default());
    }

    /// For a value whose templates may have put a secret into it.
    pub fn show_as_written(&mut self, key: &str) {
        if let Some(written) = self.entry(key).map(|entry| entry.written.to_json()) {
            self.show(key, written);
        }
    }

    fn located(&self, origin: &Origin, key: &str, problem: Problem) -> Problem {
        Problem { message: format!("{origin}: {}{key}: {}", self.path, problem.message), ..problem }
    }

    pub fn refuse(&mut self, key: &str, cause: impl Into<String>, fix: impl Into<String>) {
        let problem = self.located(self.origin_of(key), key, Problem::new(cause).hint(fix));
        note(&mut self.outcome.problems, problem);
    }

    pub fn warn(&mut self, key: &str, cause: impl Into<String>, fix: impl Into<String>) {
        let warning = self.located(self.origin_of(key), key, Problem::new(cause).hint(fix));
        note(&mut self.outcome.warnings, warning);
    }

    fn accept<T>(&mut self, key: &str, node: &Node, parsed: Parsed<T>) -> Option<T> {
        let origin = self.origin_of(key).at(node.line);
        let located = parsed.map_err(|problem| self.located(&origin, key, problem));
        located.map_err(|problem| note(&mut self.outcome.problems, problem)).ok()
    }

    /// `None` if the key is unset or wrong.
    pub fn get<T: Serialize>(&mut self, key: &str, parse: impl Fn(&Node) -> Parsed<T>) -> Option<T> {
        let node = self.node(key)?;
        self.accept(key, &node, parse(&node)).inspect(|value| self.show(key, value))
    }

    pub fn or<T: Serialize>(&mut self, key: &str, parse: impl Fn(&Node) -> Parsed<T>, default: T) -> T {
        let value = self.get(key, parse).unwrap_or(default);
        self.show(key, &value);
        value
    }

    /// `what` completes "set it to".
    pub fn require<T: Serialize>(&mut self, key: &str, parse: impl Fn(&Node) -> Parsed<T>, what: &str) -> Option<T> {
        if !self.has(key) {
            self.refuse(key, "is missing", format!("set it to {what}"));
        }
        self.get(key, parse)
    }

    /// Like [`Section::get`], for a key that has no effect on this cluster and so cannot be wrong.
    pub fn glance<T: Serialize>(&mut self, key: &str, parse: impl Fn(&Node) -> Parsed<T>) {
        self.allow(key);
        if let Some(value) = self.entry(key).and_then(|entry| parse(entry.value.as_ref().ok()?).ok()) {
            self.show(key, value);
        }
    }

    /// A lone value counts as a list of one.
    pub fn list<T: Serialize>(&mut self, key: &str, parse: impl Fn(&Node) -> Parsed<T>) -> Option<Vec<T>> {
        let items = into_items(self.node(key)?);
        let list: Vec<T> = items.iter().filter_map(|item| self.accept(key, item, parse(item))).collect();
        self.show(key, &list);
        Some(list)
    }

    /// Like [`Section::list`], and one string may hold several values, with commas or spaces between.
    pub fn words<T: Serialize + PartialEq>(&mut self, key: &str, parse: impl Fn(&Node) -> Parsed<T>) -> Option<Vec<T>> {
        let lists = self.list(key, |item| values::words(item).iter().map(&parse).collect::<Parsed<Vec<T>>>())?;
        let mut unique = Vec::new();
        for value in lists.into_iter().flatten() {
            if unique.len() == values::MAX_LIST {
                self.refuse(key, format!("has more entries than the limit of {}", values::MAX_LIST), "shorten it");
                break;
            } else if !unique.contains(&value) {
                unique.push(value);
            }
        }
        self.show(key, &unique);
        Some(unique)
    }

    /// A path, taken from the folder of the file that names it.
    pub fn path(&self, key: &str, written: &str) -> PathBuf {
        match (written.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.origin_of(key).folder().join(written),
        }
    }

    pub fn map<T>(&mut self, key: &str, read: impl FnOnce(&mut Section) -> T) -> Option<T> {
        let node = self.node(key)?;
        let (value, shown) = self.descend(key, None, node, read)?;
        self.show(key, shown);
        Some(value)
    }

    /// Like [`Section::map`], but reads an empty map when there is none, so that defaults apply.
    pub fn map_or_empty<T>(&mut self, key: &str, mut read: impl FnMut(&mut Section) -> T) -> T {
        self.map(key, &mut read).unwrap_or_else(|| {
            let (value, shown) =
                self.read_child(format!("{}{key}.", self.path), self.origin_of(key).clone(), Vec::new(), read);
            self.show(key, shown);
            value
        })
    }

    /// A list of maps. Those for which `read` gives nothing are left out.
    pub fn maps<T>(&mut self, key: &str, mut read: impl FnMut(&mut Section) -> Option<T>) -> Vec<T> {
        let mut items = self.node(key).map(into_items).unwrap_or_default();
        if items.len() > values::MAX_LIST {
            self.refuse(key, format!("has more entries than the limit of {}", values::MAX_LIST), "shorten it");
            items.clear();
        }
        let read_item = |(index, item)| self.descend(key, Some(index), item, &mut read);
        let (list, shown): (Vec<Option<T>>, Vec<_>) = items.into_iter().enumerate().filter_map(read_item).unzip();
        self.show(key, shown);
        list.into_iter().flatten().collect()
    }

    fn descend<T>(
        &mut self,
        key: &str,
        index: Option<usize>,
        node: Node,
        read: impl FnOnce(&mut Section) -> T,
    ) -> Option<(T, Json)> {
        let origin = self.origin_of(key).at(node.line);
        let Value::Map(entries) = node.value else {
            let problem = Problem::new("must be a map").hint("write it as {key: value}, or as indented keys");
            return self.accept(key, &node, Err(problem));
        };
        let whole = self.written(key)?;
        let written = index.and_then(|index| whole.items().get(index)).unwrap_or(whole);
        // Templates change no key of a map that was written out, nor their order.
        let entry = |(position, (key, node)): (usize, (String, Node))| Entry {
            key,
            origin: origin.at(node.line),
            written: written.entries().get(position).map_or(written, |(_, part)| part).clone(),
            value: Ok(node),
            used: false,
        };
        let entries = entries.into_iter().enumerate().map(entry).collect();
        let label = index.map_or_else(|| key.to_owned(), |index| format!("{key}[{index}]"));
        Some(self.read_child(format!("{}{label}.", self.path), origin, entries, read))
    }

    fn read_child<T>(
        &mut self,
        path: String,
        origin: Origin,
        entries: Vec<Entry>,
        read: impl FnOnce(&mut Section) -> T,
    ) -> (T, Json) {
        let mut child = Section { path, ..Section::top(entries, origin, Vec::new()) };
        let value = read(&mut child);
        let outcome = child.finish();
        outcome.problems.into_iter().for_each(|problem| note(&mut self.outcome.problems, problem));
        outcome.warnings.into_iter().for_each(|warning| note(&mut self.outcome.warnings, warning));
        self.outcome.ignored.extend(outcome.ignored);
        (value, outcome.shown.into())
    }

    /// A value that another module reads.
    pub fn block(&mut self, key: &str) -> Option<Block> {
        let node = self.node(key)?;
        let origin = self.origin_of(key).clone();
        let mut origins = BTreeMap::new();
        let mut pending = vec![(String::new(), &node)];
        while let Some((path, node)) = pending.pop() {
            let items = node.items().iter().enumerate().map(|(index, item)| (index.to_string(), item));
            for (name, child) in node.entries().iter().map(|(name, child)| (name.clone(), child)).chain(items) {
                pending.push((if path.is_empty() { name } else { format!("{path}.{name}") }, child));
            }
            origins.insert(path, origin.at(node.line).to_string());
        }
        let value = node.to_json();
        self.show(key, &value);
        Some(Block { value, origins, folder: origin.folder().to_owned() })
    }

    /// Judges every key that nothing asked for.
    pub fn finish(mut self) -> Outcome {
        self.known.sort();
        self.known.dedup();
        let mut outcome = std::mem::take(&mut self.outcome);
        let mut unshown = 0;
        for entry in self.entries.iter().filter(|entry| self.known.binary_search(&entry.key).is_err()) {
            let located = |cause: &str, fix| self.located(&entry.origin, &entry.key, Problem::new(cause).hint(fix));
            if outcome.problems.len() == MAX_MESSAGES {
                break;
            } else if let Some(fix) = self.objection(entry) {
                note(&mut outcome.problems, located("there is no such key", fix));
            } else if !entry.used {
                outcome.ignored.push(format!("{}{}", self.path, entry.key));
                if outcome.warnings.len() < MAX_MESSAGES {
                    let fix = self.nearest(&entry.key).map(|meant| format!("did you mean {meant}?"));
                    let fix = fix.unwrap_or_else(|| "remove it, unless another tool reads it".to_owned());
                    outcome.warnings.push(located("unknown key, ignored", fix));
                } else {
                    unshown += 1;
                }
            }
        }
        if unshown > 0 {
            let more = Problem::new(format!("{}: {unshown} more unknown keys are ignored", self.origin));
            outcome.warnings.push(more.hint("`upi config` lists them"));
        }
        outcome
    }

    fn nearest(&self, key: &str) -> Option<&str> {
        unknown::nearest(key, self.known.iter().map(String::as_str))
    }

    /// The fix, if an unknown key cannot be ignored. Forks of the playbooks add variables of their own, but none
    /// that is a slip away from ours, and none inside the maps that only `upi` has.
    fn objection(&self, entry: &Entry) -> Option<String> {
        let (key, at_top) = (entry.key.as_str(), self.path.is_empty());
        let suggest = |meant: &str| format!("did you mean {meant}?");
        if self.path.starts_with("os_") {
            let keys = format!("the keys here are {}", self.known.join(", "));
            return Some(
                self.nearest(key).map_or_else(|| keys.clone(), |meant| format!("{} ({keys})", suggest(meant))),
            );
        }
        if let Some(guard) = unknown::guard_like(key).filter(|guard| at_top && !self.mentions(guard))
            && (!entry.used || unknown::is_slip(key, guard))
        {
            return Some(suggest(guard));
        }
        if entry.used || (at_top && !unknown::looks_ours(key)) {
            return None;
        }
        let meant = self.nearest(key)?;
        // No other tool reads our command line.
        let is_slip = unknown::is_slip(key, meant) || entry.origin.file.is_none();
        (is_slip && !(unknown::is_numbered(key, meant) && self.mentions(meant))).then(|| suggest(meant))
    }
}

fn is_unset(node: &Node) -> bool {
    node.value == Value::Null || node.text().is_some_and(|text| text.trim().is_empty())
}

fn into_items(node: Node) -> Vec<Node> {
    if let Value::List(items) = node.value { items } else { vec![node] }
}

fn note(messages: &mut Vec<Problem>, message: Problem) {
    if messages.len() < MAX_MESSAGES && !messages.contains(&message) {
        messages.push(message);
    }
}
