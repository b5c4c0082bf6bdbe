//! Holds the manual to the code: its reference of flags, its examples, its links and the inventory's schema.

mod examples;
mod links;
mod reference;
mod schema;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::base::error::Result;
use crate::config::inventory::{self, Inventory};
use crate::config::vault::Vault;
use crate::nova;

/// Cargo runs tests in the crate's folder, so every path here starts from that.
fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
}

/// Every file below `folder`, but for those that tools leave there.
fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let paths = folder.as_ref().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_ours = |name: &str| !name.starts_with('.') && name != "__pycache__";
    let paths = paths.filter(|path| is_ours(&path.file_name().unwrap().to_string_lossy()));
    paths.flat_map(|path| if path.is_dir() { files(path) } else { vec![path] }).collect()
}

/// Every Markdown file of the repository.
fn pages() -> Vec<PathBuf> {
    let top = Path::new(".").read_dir().unwrap().map(|entry| PathBuf::from(entry.unwrap().file_name()));
    let all = top.chain(files("docs")).chain(files("tests"));
    all.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// The text outside a page's fenced blocks, and each block's language and text.
fn split(page: &str) -> (String, Vec<(&str, &str)>) {
    let parts: Vec<&str> = page.split("```").collect();
    let blocks = parts.iter().skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect();
    (parts.iter().step_by(2).copied().collect(), blocks)
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn variables_of(example: &str) -> Value {
    yaml(&read(format!("inventory/{example}.yaml")))["all"]["hosts"]["localhost"].take()
}

/// Reads these variables as a command would, the `nova` block included.
fn load(variables: &Value) -> Result<Inventory> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("inventory.json");
    std::fs::write(&file, serde_json::json!({"all": {"hosts": {"localhost": variables}}}).to_string()).unwrap();
    let inventory = inventory::load(dir.path(), &file, &[], &Vault::default(), Some("demo-x7k2p"))?;
    nova::Settings::of(&inventory.cluster).map(|_| inventory)
}
