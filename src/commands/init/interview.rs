//! Settles each value: a flag wins; else the terminal is asked, with `install-config.yaml` or the cloud
//! giving the default; without a terminal that default is taken.

use super::offers::Menu;
use crate::base::error::{Error, Problem, Result};
use crate::commands::App;

/// A longer list would scroll the question away. Any name can still be typed.
const MOST_LISTED: usize = 15;
/// The answer that leaves an optional key unset.
const NONE: &str = "none";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Count,
    Name,
    NameOrNone,
}

pub struct Question<'a> {
    pub subject: &'static str,
    pub flag: &'static str,
    pub given: Option<&'a String>,
    pub carried: Option<String>,
    /// `None` without a cloud, or for a count.
    pub menu: Option<Menu>,
    pub kind: Answer,
}

pub struct Interview<'a> {
    pub app: &'a App,
    pub problems: Vec<Problem>,
}

impl Interview<'_> {
    /// `None` for `none`, and for a fault, which is noted.
    pub fn settle(&mut self, question: Question) -> Result<Option<String>> {
        let default = question.carried.clone().or_else(|| question.menu.as_ref()?.guess.clone());
        let answer = match question.given {
            Some(given) => Some(given.clone()),
            None => self.ask(&question, default.as_deref())?.or(default),
        };
        if let Some(problem) = question.fault(answer.as_deref()) {
            self.problems.push(problem);
            return Ok(None);
        }
        Ok(answer.filter(|answer| !(question.is_optional() && answer == NONE)))
    }

    /// Asks until the answer is valid. `None` means that there is nobody to ask.
    fn ask(&self, question: &Question, default: Option<&str>) -> Result<Option<String>> {
        if self.app.global.yes || !self.app.reporter.can_ask() {
            return Ok(None);
        }
        let choices = question.menu.as_ref().map_or(&[][..], |menu| &menu.choices);
        let listed = (1..).zip(choices.iter().take(MOST_LISTED));
        let mut preface: String =
            listed.map(|(number, it)| format!("{number:>4}. {}  ({})\n", it.name, it.detail)).collect();
        let or_none = if question.is_optional() { format!(", or {NONE}") } else { String::new() };
        let prompt = format!(
            "Choose {}{or_none}{}: ",
            question.subject,
            default.map(|it| format!(" [{it}]")).unwrap_or_default()
        );
        loop {
            let typed = tokio::task::block_in_place(|| self.app.reporter.ask(&format!("{preface}{prompt}")));
            let Some(typed) = typed else {
                self.app.stop.check()?;
                return Err(Error::refused("there was no answer, so nothing was written"));
            };
            let numbered = typed.parse::<usize>().ok().and_then(|number| choices.get(number.checked_sub(1)?));
            let picked = numbered.zip(question.menu.as_ref()).map(|(choice, menu)| menu.value(choice));
            let answer = if typed.is_empty() { default.map(str::to_owned) } else { picked.or(Some(typed)) };
            match question.fault(answer.as_deref()) {
                None => return Ok(answer),
                Some(problem) => preface = format!("{}\n", problem.message),
            }
        }
    }
}

impl Question<'_> {
    fn is_optional(&self) -> bool {
        self.kind == Answer::NameOrNone
    }

    fn fault(&self, answer: Option<&str>) -> Option<Problem> {
        let message = match (answer, &self.menu) {
            (Some(NONE), _) if self.is_optional() => return None,
            (Some(answer), _) if self.kind == Answer::Count && answer.parse::<u16>().is_err() => {
                format!("`{answer}` cannot be {}", self.subject)
            }
            (Some(answer), Some(menu)) if !menu.valid.iter().any(|valid| valid == answer) => {
                format!("the cloud has no `{answer}` to be {}", self.subject)
            }
            (Some(_), _) => return None,
            (None, _) => format!("nothing says which is to be {}", self.subject),
        };
        let values =
            self.menu.iter().flat_map(|menu| menu.choices.iter().take(MOST_LISTED).map(|choice| menu.value(choice)));
        let values: Vec<String> = values.chain(self.is_optional().then(|| NONE.to_owned())).collect();
        let among = if values.is_empty() { String::new() } else { format!(", such as {}", values.join(", ")) };
        Some(Problem::new(message).hint(format!("give it with {}{among}", self.flag)))
    }
}
