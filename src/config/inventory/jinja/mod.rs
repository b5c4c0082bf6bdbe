//! Evaluates the templates in variables, as Ansible does with native types.

mod addresses;
mod environment;
mod screen;
mod trace;

use crate::config::vault::Vault;
use std::collections::{HashMap, HashSet};

use minijinja::value::{Serde, Value as Jinja};
use minijinja::{Environment, ErrorKind};

use self::environment::Budget;
use self::trace::Recorder;
pub use self::trace::{HOLE, Inserted, Rendering, Trace};
use super::section::Entry;
use super::variables::{Origin, Variable};
use crate::base::error::Problem;
use crate::config::files::yaml::{Node, Value};
use crate::config::files::{garbled, is_garbled};

/// Levels of lists, maps and references together.
const MAX_DEPTH: usize = 100;

/// A fault stays with its variable, and counts only if something reads that variable.
pub fn resolve(variables: &[Variable], vault: &Vault) -> (Vec<Entry>, Trace) {
    let (budget, recorder) = (Budget::default(), Recorder::default());
    let mut resolver = Resolver {
        environment: environment::new(&budget, &recorder),
        budget,
        recorder,
        vault,
        variables: variables.iter().map(|variable| (variable.key.as_str(), variable)).collect(),
        done: HashMap::new(),
        open: Vec::new(),
        referred_to: HashSet::new(),
    };
    // Ansible's own settings use facts that only Ansible has.
    let ours = || variables.iter().filter(|variable| !variable.key.starts_with("ansible_"));
    let values: Vec<_> = ours().map(|variable| resolver.variable(variable, 0)).collect();
    let entry = |(variable, value): (&Variable, _)| Entry {
        key: variable.key.clone(),
        origin: variable.origin.clone(),
        written: variable.node.clone(),
        value,
        used: variable.built_in || resolver.referred_to.contains(variable.key.as_str()),
    };
    (ours().zip(values).map(entry).collect(), resolver.recorder.finish())
}

type Resolved = Result<Node, Vec<Problem>>;

struct Resolver<'a> {
    environment: Environment<'static>,
    budget: Budget,
    recorder: Recorder,
    vault: &'a Vault,
    variables: HashMap<&'a str, &'a Variable>,
    done: HashMap<&'a str, Resolved>,
    /// The chain of references that is being followed.
    open: Vec<&'a str>,
    referred_to: HashSet<&'a str>,
}

impl<'a> Resolver<'a> {
    fn variable(&mut self, variable: &'a Variable, depth: usize) -> Resolved {
        let key = variable.key.as_str();
        if let Some(resolved) = self.done.get(key) {
            return resolved.clone();
        }
        if self.open.contains(&key) {
            let ring: Vec<&str> = self.open.iter().copied().skip_while(|&open| open != key).chain([key]).collect();
            let message = format!("{}: {key}: refers to itself ({})", variable.origin, ring.join(" -> "));
            return Err(vec![Problem::new(message).hint("give one of them a plain value")]);
        }
        self.open.push(key);
        let mut node = variable.node.clone();
        let mut problems = Vec::new();
        self.fill(variable, &mut node, depth, &mut problems);
        self.open.pop();
        let resolved = if problems.is_empty() { Ok(node) } else { Err(problems) };
        self.done.insert(key, resolved.clone());
        resolved
    }

    /// Replaces each template in `node` with its value.
    fn fill(&mut self, variable: &'a Variable, node: &mut Node, depth: usize, problems: &mut Vec<Problem>) {
        let origin = variable.origin.at(node.line);
        let fault = |problem: Problem| Problem {
            message: format!("{origin}: {}: {}", variable.key, problem.message),
            ..problem
        };
        let holds_garbled = |node: &Node| node.parts().filter_map(Node::text).any(is_garbled);
        let is_final = node.text().is_some() || node.tag.is_some();
        if is_final && holds_garbled(node) {
            return problems.push(fault(garbled()));
        }
        match (node.tag.as_deref(), &mut node.value) {
            (Some("unsafe"), _) => {}
            (Some("vault"), Value::Scalar { text, .. }) => match self.vault.open(text).map(String::from_utf8) {
                Ok(Ok(text)) => {
                    *node = Node::from_json(node.line, &text.into());
                    self.vault.guard(node);
                }
                Ok(Err(_)) => problems.push(fault(garbled())),
                Err(error) => problems.extend(error.problems.into_iter().map(fault)),
            },
            (Some(tag), _) => {
                let problem = Problem::new(format!("upi cannot read a value tagged !{tag}"));
                problems.push(fault(problem.hint("pass it with -e, or use \"{{ lookup('env', 'NAME') }}\"")));
            }
            _ if depth > MAX_DEPTH => {
                problems.push(fault(Problem::new(format!("references nest deeper than the limit of {MAX_DEPTH}"))));
            }
            (_, Value::List(items)) => items.iter_mut().for_each(|item| self.fill(variable, item, depth + 1, problems)),
            (_, Value::Map(entries)) => {
                entries.iter_mut().for_each(|(_, item)| self.fill(variable, item, depth + 1, problems));
            }
            (_, Value::Scalar { text, .. }) if text.contains("{{") || text.contains("{%") => {
                match self.evaluate(text, &origin, depth).map(|json| Node::from_json(origin.line, &json)) {
                    Ok(made) if holds_garbled(&made) => problems.push(fault(garbled())),
                    Ok(made) => *node = made,
                    Err(Failure::Own(problem)) => problems.push(fault(problem)),
                    Err(Failure::Inherited(causes)) => {
                        let new: Vec<Problem> = causes.into_iter().filter(|cause| !problems.contains(cause)).collect();
                        problems.extend(new);
                    }
                }
            }
            _ => {}
        }
    }

    fn evaluate(&mut self, template: &str, origin: &Origin, depth: usize) -> Result<serde_json::Value, Failure> {
        self.budget.spend(template.len()).map_err(explain)?;
        let screened = screen::screen(template).map_err(Failure::Own)?;
        let mut context = vec![(environment::FOLDER, Jinja::from(origin.folder().to_string_lossy().as_ref()))];
        let mut inherited = Vec::new();
        for name in &screened.names {
            let Some(&variable) = self.variables.get(name) else { continue };
            self.referred_to.insert(&variable.key);
            // A broken variable is left undefined, so that `default` and an untaken branch still work.
            match self.variable(variable, depth + 1) {
                Ok(node) => {
                    let value = self.budget.charge(Jinja::from(Serde(node.to_json()))).map_err(explain)?;
                    context.push((&variable.key, value));
                }
                Err(problems) if inherited.is_empty() => inherited = problems,
                Err(_) => {}
            }
        }
        let context = Jinja::from_pairs(context);
        let value = match screened.lone_expression() {
            Some(expression) => {
                self.environment.compile_expression_owned(expression.to_owned()).and_then(|it| it.eval(context))
            }
            None => self.recorder.record(|| self.environment.render_str(&screened.source, context)).map(Jinja::from),
        };
        let value = value
            .and_then(|value| if holds_undefined(&value) { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) });
        match value.and_then(|value| self.budget.charge(value)) {
            Ok(value) => serde_json::to_value(value).map_err(|error| Failure::Own(Problem::new(error.to_string()))),
            Err(_) if !inherited.is_empty() => Err(Failure::Inherited(inherited)),
            Err(error) if error.kind() == ErrorKind::UndefinedError => Err(self.undefined(&screened.source)),
            Err(error) => Err(explain(error)),
        }
    }

    fn undefined(&self, source: &str) -> Failure {
        let names = self.environment.template_from_str(source).map(|it| it.undeclared_variables(false));
        let known = |name: &String| {
            self.variables.contains_key(name.as_str()) || self.environment.globals().any(|(global, _)| global == name)
        };
        let problem = match names.into_iter().flatten().filter(|name| !known(name)).min() {
            Some(name) => {
                let hint = match super::unknown::nearest(&name, self.variables.keys().copied()) {
                    Some(meant) => format!("did you mean {meant}?"),
                    None => format!("define {name}, or add `| default(...)`"),
                };
                Problem::new(format!("its template uses {name}, which is undefined")).hint(hint)
            }
            None => {
                Problem::new("its template reads an item or attribute that is undefined").hint("add `| default(...)`")
            }
        };
        Failure::Own(problem)
    }
}

enum Failure {
    Own(Problem),
    /// The faults of a variable that the template refers to.
    Inherited(Vec<Problem>),
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Own(problem)
    }
}

fn explain(error: minijinja::Error) -> Failure {
    let cause = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
    let hint = match error.kind() {
        ErrorKind::UnknownFilter | ErrorKind::UnknownTest | ErrorKind::UnknownFunction | ErrorKind::UnknownMethod => {
            "upi has only the common parts of Ansible's Jinja; write the value out, or pass it with -e"
        }
        _ => "correct the template, or tag the value !unsafe to keep it as it is",
    };
    Problem::new(format!("its template fails: {cause}")).hint(hint).into()
}

fn holds_undefined(value: &Jinja) -> bool {
    use minijinja::value::ValueKind;
    let mut parts = value.try_iter().into_iter().flatten();
    match value.kind() {
        ValueKind::Undefined | ValueKind::Invalid => true,
        ValueKind::Seq | ValueKind::Iterable => parts.any(|item| holds_undefined(&item)),
        ValueKind::Map => parts.any(|key| value.get_item(&key).is_ok_and(|item| holds_undefined(&item))),
        _ => false,
    }
}
