//! The filters and functions that templates may use, each paying for the text that it makes.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use minijinja::value::{Kwargs, Rest, Value};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, filters, tests};

use super::addresses;
use super::trace::{HOLE, Recorder};

/// The context's key for the folder of the file that holds the template. No template can spell it.
pub const FOLDER: &str = "template folder";
const FUEL: u64 = 10_000;
const MAX_BYTES: usize = 1 << 20;

/// The text that all of an inventory's templates have read and made.
#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

impl Budget {
    pub fn spend(&self, bytes: usize) -> Result<(), Error> {
        let bytes = bytes.min(MAX_BYTES + 1);
        if self.0.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_BYTES {
            return Err(invalid(format!("the templates make more text than the limit of {} MiB", MAX_BYTES >> 20)));
        }
        Ok(())
    }

    pub fn charge(&self, value: Value) -> Result<Value, Error> {
        self.spend(value.to_string().len()).map(|()| value)
    }
}

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

macro_rules! by_name {
    ($($module:ident :: $function:ident),*) => { [$((stringify!($function), Value::from_function($module::$function))),*] };
}

pub fn new(budget: &Budget, recorder: &Recorder) -> Environment<'static> {
    let mut environment = Environment::empty();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    let noting = recorder.clone();
    environment.set_formatter(move |output, _, value| {
        noting.insert(value.to_string());
        Ok(write!(output, "{HOLE}")?)
    });
    let jinja = by_name![
        filters::abs,
        filters::default,
        filters::first,
        filters::float,
        filters::int,
        filters::last,
        filters::length,
        filters::list,
        filters::lower,
        filters::map,
        filters::max,
        filters::min,
        filters::reject,
        filters::rejectattr,
        filters::reverse,
        filters::round,
        filters::select,
        filters::selectattr,
        filters::sort,
        filters::split,
        filters::string,
        filters::sum,
        filters::trim,
        filters::unique,
        filters::upper,
        self::bool,
        self::join,
        self::mandatory,
        self::number,
        self::replace,
        self::ternary
    ];
    let aliases = [("d", Value::from_function(filters::default)), ("count", Value::from_function(filters::length))];
    let noting = recorder.clone();
    let quote = Value::from_function(move |value: Value| quote(&value).inspect(|text| noting.quoted(text)));
    for (name, function) in jinja.into_iter().chain(aliases).chain([("quote", quote)]) {
        add_filter(&mut environment, budget, name, &["", "ansible.builtin."], function);
    }
    let network = by_name![
        addresses::ipaddr,
        addresses::ipmath,
        addresses::ipsubnet,
        addresses::next_nth_usable,
        addresses::nthhost
    ];
    for (name, function) in network {
        add_filter(&mut environment, budget, name, &["", "ansible.utils.", "ansible.netcommon."], function);
    }
    environment.add_test("defined", tests::is_defined);
    environment.add_test("undefined", tests::is_undefined);
    environment.add_test("none", tests::is_none);
    environment.add_test("string", tests::is_string);
    environment.add_test("number", tests::is_number);
    environment.add_test("equalto", tests::is_eq);
    let (paying, noting) = (budget.clone(), recorder.clone());
    environment.add_function("lookup", move |state: &State, plugin: &str, term: &str, options: Kwargs| {
        let value = paying.charge(lookup(state, plugin, term, &options)?)?;
        noting.looked_up(term, &value.to_string());
        Ok::<_, Error>(value)
    });
    // Python's string methods, which Ansible's templates use as freely as filters.
    environment.set_unknown_method_callback(|state, value, method, arguments| {
        let filter = match method {
            "strip" => "trim",
            "split" | "lower" | "upper" | "replace" => method,
            _ => return Err(ErrorKind::UnknownMethod.into()),
        };
        state.apply_filter(filter, &[std::slice::from_ref(value), arguments].concat())
    });
    environment
}

fn add_filter(environment: &mut Environment, budget: &Budget, name: &str, prefixes: &[&str], function: Value) {
    for prefix in prefixes {
        let (budget, function, takes_undefined) = (budget.clone(), function.clone(), ["default", "d"].contains(&name));
        environment.add_filter(format!("{prefix}{name}"), move |state: &mut State, arguments: Rest<Value>| {
            if !takes_undefined && arguments.first().is_some_and(Value::is_undefined) {
                return Err(ErrorKind::UndefinedError.into());
            }
            budget.charge(function.call(state, &arguments)?)
        });
    }
}

fn lookup(state: &State, plugin: &str, term: &str, options: &Kwargs) -> Result<Value, Error> {
    match plugin.strip_prefix("ansible.builtin.").unwrap_or(plugin) {
        "env" => {
            let default = options.get::<Option<Value>>("default")?.unwrap_or_else(|| "".into());
            let value = std::env::var_os(term).map(|value| value.into_string().map(Value::from));
            value.unwrap_or(Ok(default)).map_err(|_| invalid(format!("the variable {term} is not UTF-8 text")))
        }
        "file" => {
            let folder = state.lookup(FOLDER).unwrap_or_default().to_string();
            let text = crate::config::files::read_secret(&Path::new(&folder).join(term));
            text.map(|text| text.trim_end().into()).map_err(|error| invalid(error.to_string()))
        }
        _ => Err(Error::new(ErrorKind::UnknownFunction, format!("lookup('{plugin}') is not one of env and file"))),
    }
}

/// Ansible's, which reads the word, where Jinja's asks only whether it is empty.
fn bool(value: Value) -> bool {
    ["true", "yes", "on", "1"].contains(&value.to_string().to_lowercase().as_str())
}

/// One word for the shell.
fn quote(value: &Value) -> Result<String, Error> {
    let text = if value.is_none() { String::new() } else { value.to_string() };
    shlex::try_quote(&text).map(String::from).map_err(|error| invalid(error.to_string()))
}

fn ternary(condition: Value, when_true: Value, when_false: Value) -> Value {
    if condition.is_true() { when_true } else { when_false }
}

/// Every filter but `default` refuses an undefined value, so nothing is left to do here.
fn mandatory(value: Value, _message: Option<Value>) -> Value {
    value
}

fn number(value: Value) -> Result<Value, Error> {
    if value.is_number() { Ok(value) } else { Err(invalid("* takes only numbers; convert text with `| int`")) }
}

fn replace(text: String, from: &str, to: &str) -> Result<String, Error> {
    Budget::default().spend(text.matches(from).count().saturating_mul(to.len()))?;
    Ok(text.replace(from, to))
}

fn join(items: Vec<Value>, separator: Option<&str>) -> Result<String, Error> {
    let separator = separator.unwrap_or_default();
    Budget::default().spend(items.len().saturating_mul(separator.len()))?;
    Ok(items.iter().map(Value::to_string).collect::<Vec<_>>().join(separator))
}
