//! What the templates read, and where they put their values.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Stands for a value in an outline. No value that `upi` uses can hold it.
pub const HOLE: char = '\0';

#[derive(Default)]
pub struct Trace {
    /// The name of each variable or file that `lookup` read, and its value.
    pub looked_up: Vec<(String, String)>,
    /// By the text that came of each.
    pub renderings: HashMap<String, Rendering>,
}

/// A template's result, with its author's text and its values kept apart.
pub struct Rendering {
    pub outline: String,
    /// One for each hole.
    pub values: Vec<Inserted>,
}

pub struct Inserted {
    pub text: String,
    /// It went through the `quote` filter, so it is written in the shell's syntax.
    pub quoted: bool,
}

/// Shared with the filters and functions, which outlive any borrow.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    trace: Trace,
    inserted: Vec<Inserted>,
    just_quoted: bool,
    ever_quoted: HashSet<String>,
}

impl Recorder {
    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn looked_up(&self, name: &str, value: &str) {
        self.notes().trace.looked_up.push((name.to_owned(), value.to_owned()));
    }

    pub fn quoted(&self, text: &str) {
        let mut notes = self.notes();
        notes.just_quoted = true;
        notes.ever_quoted.insert(text.to_owned());
    }

    /// The value of a `{{ }}`, for which the caller leaves a hole.
    pub fn insert(&self, text: String) {
        let mut notes = self.notes();
        let quoted = std::mem::take(&mut notes.just_quoted) || notes.ever_quoted.contains(&text);
        notes.inserted.push(Inserted { text, quoted });
    }

    /// The text of the outline that `render` gives, with its holes filled.
    pub fn record<E>(&self, render: impl FnOnce() -> Result<String, E>) -> Result<String, E> {
        self.notes().just_quoted = false;
        let outline = render();
        let values = std::mem::take(&mut self.notes().inserted);
        let outline = outline?;
        let fillings = values.iter().map(|value| value.text.as_str()).chain([""]);
        let text: String = outline.split(HOLE).zip(fillings).flat_map(|(written, value)| [written, value]).collect();
        self.notes().trace.renderings.insert(text.clone(), Rendering { outline, values });
        Ok(text)
    }

    pub fn finish(&self) -> Trace {
        std::mem::take(&mut self.notes().trace)
    }
}
