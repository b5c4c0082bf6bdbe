//! The product's own list of kinds, so that no sweep can leave a new one out.

use std::sync::LazyLock;

use regex::Regex;

pub static KINDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let variant = Regex::new(r#"(?m)(?:serialize = "([a-z-]+)"\)\]\n)?^    ([A-Z]\w+),$"#).unwrap();
    let word = Regex::new("([a-z])([A-Z])").unwrap();
    let name = |found: regex::Captures| match found.get(1) {
        Some(given) => given.as_str().to_owned(),
        None => word.replace_all(&found[2], "$1-$2").to_lowercase(),
    };
    let kinds = Vec::from_iter(variant.captures_iter(include_str!("../../../src/openstack/kind.rs")).map(name));
    assert!(kinds.iter().any(|kind| kind == "floating-ip"), "{kinds:?}");
    kinds
});
