//! Imports point one way. docs/architecture.md has the same table.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Each top-level folder, and those that it may import beside `base`.
const LAYERS: [(&str, &[&str]); 10] = [
    ("base", &[]),
    ("engine", &[]),
    ("config", &[]),
    ("report", &[]),
    ("clients", &["config"]),
    ("openstack", &["engine", "config", "clients"]),
    ("nova", &["engine", "config", "clients"]),
    ("planning", &["engine", "config", "clients", "openstack"]),
    ("flows", &["engine", "config", "report", "clients", "openstack", "nova", "planning"]),
    ("commands", &["engine", "config", "report", "clients", "openstack", "nova", "planning", "flows"]),
];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The path and text of each Rust file below `folder`.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let read = |path: PathBuf| match path.extension() {
        None => sources(&path),
        Some(extension) if extension == "rs" => vec![(path.clone(), std::fs::read_to_string(path).unwrap())],
        Some(_) => Vec::new(),
    };
    folder.read_dir().unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

#[test]
fn each_folder_imports_only_those_above_it() {
    let present: BTreeSet<String> =
        src().read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(present, LAYERS.iter().map(|(name, _)| name.to_string()).chain(["main.rs".to_owned()]).collect());
    let import = Regex::new(r"\bcrate::(\{|\w+)").unwrap();
    for (position, (name, allowed)) in LAYERS.iter().enumerate() {
        assert!(
            allowed.iter().all(|it| LAYERS[..position].iter().any(|(above, _)| above == it)),
            "{name} closes a cycle"
        );
        for (path, text) in sources(&src().join(name)) {
            for used in import.captures_iter(&text).map(|found| found[1].to_owned()) {
                assert!(
                    [*name, "base"].iter().chain(*allowed).any(|it| *it == used),
                    "{} imports {used}",
                    path.display()
                );
            }
        }
    }
}

#[test]
fn planning_makes_no_request() {
    let waits = Regex::new(r"\basync\b|\.await\b").unwrap();
    let sources = sources(&src().join("planning"));
    assert!(!sources.is_empty());
    sources.iter().for_each(|(path, text)| assert!(!waits.is_match(text), "{}", path.display()));
}
