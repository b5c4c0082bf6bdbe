//! Links between the pages, and the paths of pages that code, scripts and messages name.

use std::path::{Path, PathBuf};

use regex::Regex;

use super::{files, pages, read, split};

/// As GitHub makes it from a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    kept.collect::<String>().replace(' ', "-").to_lowercase()
}

/// Whether `link` leads from `page` to a file, and to a heading if it names one.
fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let is_it = |line: &str| line.starts_with('#') && anchor(line.trim_start_matches('#')) == fragment;
    target.exists() && (fragment.is_empty() || split(&read(&target)).0.lines().any(is_it))
}

fn links(page: &Path) -> Vec<String> {
    let (prose, link) = (split(&read(page)).0, Regex::new(r"\]\(([^)]+)\)").unwrap());
    link.captures_iter(&prose).map(|found| found[1].to_owned()).filter(|link| !link.contains("://")).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let readme = Path::new("README.md");
    assert!(!leads_somewhere(readme, "no-such-page.md") && !leads_somewhere(readme, "#no-such-heading"));

    let mut broken = Vec::new();
    for page in pages() {
        let dead = links(&page).into_iter().filter(|link| !leads_somewhere(&page, link));
        broken.extend(dead.map(|link| format!("{}: {link}", page.display())));
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_index_has_every_page() {
    let index: Vec<PathBuf> = links(Path::new("README.md")).into_iter().map(PathBuf::from).collect();
    let missing: Vec<_> =
        pages().into_iter().filter(|page| page.starts_with("docs") && !index.contains(page)).collect();
    assert!(missing.is_empty(), "README.md does not list {missing:?}");
}

#[test]
fn every_page_that_a_file_names_is_there() {
    let named = Regex::new(r"\bdocs/[\w./-]+\.(?:md|json|svg|sh|yml)(?:#[\w-]+)?").unwrap();
    let (mut count, mut broken) = (0, Vec::new());
    for path in ["src", "scripts", "tests", "inventory", "ignition"].into_iter().flat_map(files) {
        for found in named.find_iter(&String::from_utf8_lossy(&std::fs::read(&path).unwrap())) {
            count += 1;
            if !leads_somewhere(Path::new("README.md"), found.as_str()) {
                broken.push(format!("{}: {}", path.display(), found.as_str()));
            }
        }
    }
    assert!(count > 5, "only {count} paths were found");
    assert_eq!(broken, [""; 0]);
}
