//! A value of an INI inventory: a Python literal if it is one, and otherwise text.

use crate::config::files::yaml::{Node, Value};

const MAX_DEPTH: usize = 32;

struct Reader<'a> {
    rest: &'a str,
    line: usize,
}

pub fn parse(line: usize, text: &str) -> Node {
    let mut reader = Reader { rest: text, line };
    let literal = reader.tuple(None, 0).filter(|_| reader.is_at(None));
    literal.unwrap_or_else(|| Node::from_json(line, &text.into()))
}

/// As a number, `007` is an error in Python.
fn is_number(word: &str) -> bool {
    let digits = word.strip_prefix(['-', '+']).unwrap_or(word);
    let is_padded = digits.starts_with('0') && digits.parse::<u64>().is_ok_and(|number| number > 0);
    digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') && digits.parse::<f64>().is_ok() && !is_padded
}

impl Reader<'_> {
    fn take(&mut self, mark: char) -> bool {
        self.rest.trim_start().strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    /// `None` is the end, where a comment may follow.
    fn is_at(&self, end: Option<char>) -> bool {
        let next = self.rest.trim_start().chars().next();
        next == end || (end.is_none() && next == Some('#'))
    }

    /// Items between commas, and whether there was a comma.
    fn items<T>(&mut self, end: Option<char>, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<(Vec<T>, bool)> {
        let (mut items, mut had_comma) = (Vec::new(), false);
        while !self.is_at(end) {
            items.push(item(self)?);
            if !self.take(',') {
                break;
            }
            had_comma = true;
        }
        end.is_none_or(|end| self.take(end)).then_some((items, had_comma))
    }

    /// Without a comma, one item stands for itself.
    fn tuple(&mut self, end: Option<char>, depth: usize) -> Option<Node> {
        let (mut items, had_comma) = self.items(end, |reader| reader.one(depth))?;
        let is_list = had_comma || (items.is_empty() && end.is_some());
        if is_list { Some(Node::new(self.line, Value::List(items))) } else { items.pop() }
    }

    fn one(&mut self, depth: usize) -> Option<Node> {
        let value = if depth > MAX_DEPTH {
            return None;
        } else if self.take('(') {
            return self.tuple(Some(')'), depth + 1);
        } else if self.take('[') {
            Value::List(self.items(Some(']'), |reader| reader.one(depth + 1))?.0)
        } else if self.take('{') {
            let entry = |reader: &mut Self| {
                let key = reader.one(depth + 1)?.text().filter(|_| reader.take(':'))?.to_owned();
                Some((key, reader.one(depth + 1)?))
            };
            let mut entries = self.items(Some('}'), entry)?.0;
            // The last of a repeated key counts.
            let mut seen = std::collections::HashSet::new();
            entries.reverse();
            entries.retain(|(key, _)| seen.insert(key.clone()));
            entries.reverse();
            Value::Map(entries)
        } else if let Some(quote) = ['\'', '"'].into_iter().find(|quote| self.take(*quote)) {
            Value::Scalar { text: self.string(quote)?, quoted: true }
        } else {
            let rest = self.rest.trim_start();
            let (word, rest) =
                rest.split_at(rest.find(|c: char| c.is_whitespace() || ",:)]}#".contains(c)).unwrap_or(rest.len()));
            self.rest = rest;
            match word {
                "None" => Value::Null,
                _ if is_number(word) || ["True", "False"].contains(&word) => {
                    Value::Scalar { text: word.into(), quoted: false }
                }
                _ => return None,
            }
        };
        Some(Node::new(self.line, value))
    }

    /// From after the opening quote.
    fn string(&mut self, quote: char) -> Option<String> {
        let (mut text, mut rest) = (String::new(), self.rest.chars());
        let coded = |rest: &mut std::str::Chars, length| {
            char::from_u32(u32::from_str_radix(&String::from_iter(rest.take(length)), 16).ok()?)
        };
        loop {
            match rest.next()? {
                '\\' => match rest.next()? {
                    'n' => text.push('\n'),
                    'r' => text.push('\r'),
                    't' => text.push('\t'),
                    'x' => text.push(coded(&mut rest, 2)?),
                    'u' => text.push(coded(&mut rest, 4)?),
                    plain @ ('\\' | '\'' | '"') => text.push(plain),
                    other => text.extend(['\\', other]),
                },
                end if end == quote => break,
                other => text.push(other),
            }
        }
        self.rest = rest.as_str();
        Some(text)
    }
}
