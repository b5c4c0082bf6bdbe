//! The new inventory: the default example, with its comments, and the values that differ.

use serde::Serialize;

use crate::config::files::yaml::{self, Node};

const TEMPLATE: &str = include_str!("../../../inventory/default.yaml");
const INDENT: &str = "      ";

#[derive(Default)]
pub struct Draft {
    /// Each key with its value in YAML, or with none to leave it as a comment.
    values: Vec<(String, Option<String>)>,
}

impl Draft {
    /// Null unsets the key. A text that looks like a template stays text.
    pub fn set(&mut self, key: &str, value: impl Serialize) {
        let json = serde_json::to_value(value).unwrap_or_default();
        let line = yaml::to_line(&Node::from_json(1, &json));
        let tag = if line.contains("{{") || line.contains("{%") { "!unsafe " } else { "" };
        self.put(key, (!json.is_null()).then(|| format!("{tag}{line}")));
    }

    /// Takes a value as the user wrote it, templates included.
    pub fn set_verbatim(&mut self, key: &str, node: &Node) {
        self.put(key, Some(yaml::to_line(node)));
    }

    fn put(&mut self, key: &str, value: Option<String>) {
        self.values.retain(|(earlier, _)| earlier != key);
        self.values.push((key.to_owned(), value));
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.iter().any(|(name, value)| name == key && value.is_some())
    }

    pub fn text(&self) -> String {
        let mut lines: Vec<String> = TEMPLATE.lines().map(str::to_owned).collect();
        let mut further = Vec::new();
        for (key, value) in &self.values {
            let start = format!("{key}:");
            let place = lines.iter_mut().find(|line| line.trim_start_matches([' ', '#']).starts_with(&start));
            match (place, value) {
                (Some(line), Some(value)) => *line = format!("{INDENT}{start} {value}"),
                (Some(line), None) => *line = format!("{INDENT}# {}", line.trim_start_matches([' ', '#'])),
                (None, Some(value)) => further.push(format!("{INDENT}{start} {value}")),
                (None, None) => {}
            }
        }
        if !further.is_empty() {
            lines.push(String::new());
        }
        lines.into_iter().chain(further).map(|line| line + "\n").collect()
    }
}
