//! The variables that Ansible would give to the host that runs the playbooks.

use super::ini;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Problem, Result};
use crate::config::files::yaml::{self, Node, Value};
use crate::config::files::{decode, folder_of, read_text};
use crate::config::vault::{Vault, is_encrypted};

/// For the inventory and all its files of variables together, with aliases expanded.
const MAX_FILES: usize = 1000;
const MAX_VALUES: usize = 200_000;
const MAX_MIB: usize = 16;
/// Ends a ring of links, too.
const MAX_FOLDER_DEPTH: usize = 8;
const ENDINGS: [&str; 4] = ["", ".yml", ".yaml", ".json"];

/// Where something was written.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    /// `None` for the command line.
    pub file: Option<PathBuf>,
    pub line: usize,
}

impl Origin {
    pub fn in_file(file: &Path, line: usize) -> Self {
        Self { file: Some(file.to_owned()), line }
    }

    pub fn at(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line }
    }

    /// What relative paths written here start from.
    pub fn folder(&self) -> &Path {
        self.file.as_deref().map_or(Path::new("."), folder_of)
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{}:{}", file.display(), self.line),
            None => f.write_str("-e"),
        }
    }
}

pub struct Variable {
    pub key: String,
    pub origin: Origin,
    pub node: Node,
    /// Supplied by `upi` for templates to use, so never reported as unknown.
    pub built_in: bool,
}

#[derive(Default)]
pub struct Variables {
    pub list: Vec<Variable>,
    /// The host's place in the inventory: where a missing key belongs.
    pub origin: Origin,
    pub problems: Vec<Problem>,
    positions: HashMap<String, usize>,
    spent: Spent,
    /// `None` where the variables are to be written out.
    vault: Option<Vault>,
}

#[derive(Default)]
struct Spent {
    files: usize,
    values: usize,
    bytes: usize,
}

impl Spent {
    fn load(&mut self, file: &Path, vault: Option<&Vault>, may_be_ini: bool) -> Result<(Node, Vec<Problem>)> {
        let (name, text) = (file.display().to_string(), read_text(file)?);
        let parse = |text: &str| match may_be_ini && ini::is_ini(file, text) {
            true => ini::parse(&name, text).map(|node| (node, Vec::new())),
            false => yaml::parse_leniently(&name, text),
        };
        let parsed = match vault {
            _ if !is_encrypted(&text) => parse(&text),
            Some(vault) => {
                let plain = vault.open(&text).map_err(|error| error.context(&name))?;
                parse(&decode(&name, &plain)?).inspect(|(node, _)| vault.guard(node))
            }
            None => Err(Error::refused(format!("{name} is encrypted, and its values would be written out"))
                .hint("leave it out here, and pass it to the later commands")),
        };
        let parts = || parsed.iter().flat_map(|(node, _)| node.parts());
        let keys = parts().flat_map(Node::entries).map(|(key, _)| key.as_str());
        self.values += parts().count();
        self.bytes += parts().filter_map(Node::text).chain(keys).map(str::len).sum::<usize>().max(text.len());
        self.count(file).and(parsed)
    }

    fn count(&mut self, path: &Path) -> Result<()> {
        self.files += 1;
        if self.files <= MAX_FILES && self.values <= MAX_VALUES && self.bytes <= MAX_MIB << 20 {
            return Ok(());
        }
        let limit = format!("{MAX_FILES} files, {MAX_VALUES} values or {MAX_MIB} MiB");
        Err(Error::refused(format!(
            "{}: with this, the variables are past the limit of {limit} in all",
            path.display()
        ))
        .hint("keep the inventory in a folder of its own, with only the variables that it needs"))
    }
}

impl Variables {
    /// Each source overrides those before it, in Ansible's order: the groups from the widest down,
    /// `group_vars/`, the host, `host_vars/`.
    pub fn read(file: &Path, vault: &Vault) -> Result<Self> {
        if !file.exists() {
            let message = format!("there is no inventory at {}", file.display());
            return Err(Error::refused(message).hint("name one with --inventory, or write one with `upi init`"));
        }
        let mut spent = Spent::default();
        let (root, problems) = spent.load(file, Some(vault), true)?;
        let origin = Origin::in_file(file, root.line);
        let mut variables = Self { origin, problems, spent, vault: Some(vault.clone()), ..Self::default() };
        let mut tree = Tree::default();
        for (name, group) in root.entries() {
            tree.add(name, group, "all");
        }
        for (key, line) in &tree.misplaced {
            let problem =
                Problem::new(format!("{}: {key} is not a variable of any host", Origin::in_file(file, *line)));
            variables.problems.push(problem.hint("indent it to lie under all.hosts.localhost"));
        }
        let Some((host, line)) = tree.local_host() else {
            let fault = if root.value == Value::Null { "is empty" } else { "has no host `localhost`" };
            let problem = Problem::new(format!("{}: the inventory {fault}", variables.origin));
            variables
                .problems
                .push(problem.hint("put its variables under all.hosts.localhost, or in INI on the line of that host"));
            return Error::refuse_any(std::mem::take(&mut variables.problems)).map(|()| variables);
        };
        variables.origin.line = line;

        let folder = std::path::absolute(folder_of(file)).unwrap_or_default();
        for key in ["inventory_dir", "playbook_dir"] {
            variables.supply(key, &folder.to_string_lossy());
        }
        variables.supply("inventory_hostname", host);
        let groups = tree.groups_of(host);
        for group in &groups {
            for (_, node) in tree.group_variables.iter().filter(|(name, _)| name == group) {
                variables.extend(Some(file), node);
            }
        }
        for group in &groups {
            variables.extend_from_folder(&folder_of(file).join("group_vars"), group)?;
        }
        for listed in tree.hosts.iter().filter(|listed| listed.name == host) {
            variables.extend(Some(file), listed.node);
        }
        variables.extend_from_folder(&folder_of(file).join("host_vars"), host)?;
        Ok(variables)
    }

    pub fn set(&mut self, variable: Variable) {
        let position = *self.positions.entry(variable.key.clone()).or_insert(self.list.len());
        match self.list.get_mut(position) {
            Some(earlier) => *earlier = variable,
            None => self.list.push(variable),
        }
    }

    /// Offers templates a fact that is not a template itself.
    pub fn supply(&mut self, key: &str, text: &str) {
        let node = Node { tag: Some("unsafe".to_owned()), ..Node::from_json(self.origin.line, &text.into()) };
        self.set(Variable { key: key.to_owned(), origin: self.origin.clone(), node, built_in: true });
    }

    /// Takes each key of the map `node`.
    pub fn extend(&mut self, file: Option<&Path>, node: &Node) {
        let origin = Origin { file: file.map(Path::to_owned), line: node.line };
        if !matches!(node.value, Value::Map(_) | Value::Null) {
            let problem = Problem::new(format!("{origin}: expected variables, as `key: value`"));
            self.problems.push(problem.hint("check the indentation, and that a space follows each colon"));
        }
        for (key, node) in node.entries() {
            self.set(Variable { key: key.clone(), origin: origin.at(node.line), node: node.clone(), built_in: false });
        }
    }

    pub fn extend_from_file(&mut self, file: &Path) -> Result<()> {
        let (node, problems) = self.spent.load(file, self.vault.as_ref(), false)?;
        self.problems.extend(problems);
        self.extend(Some(file), &node);
        Ok(())
    }

    /// Ansible takes the first of `NAME`, `NAME.yml`, `NAME.yaml` and `NAME.json`.
    fn extend_from_folder(&mut self, folder: &Path, name: &str) -> Result<()> {
        let path = ENDINGS
            .iter()
            .map(|end| folder.join(format!("{name}{end}")))
            .find(|path| path.is_symlink() || path.exists());
        path.map_or(Ok(()), |path| self.extend_from_tree(&path, 0))
    }

    /// A file, or a folder of files and folders in the order of their names.
    fn extend_from_tree(&mut self, path: &Path, depth: usize) -> Result<()> {
        if !path.is_dir() {
            return self.extend_from_file(path);
        }
        self.spent.count(path)?;
        if depth > MAX_FOLDER_DEPTH {
            let message = format!("{}: folders nest deeper than the limit of {MAX_FOLDER_DEPTH}", path.display());
            return Err(Error::refused(message).hint("look for a link that leads back"));
        }
        let listing = path.read_dir().and_then(|listing| listing.map(|entry| Ok(entry?.path())).collect());
        let mut children: Vec<PathBuf> =
            listing.map_err(|error| Error::refused(format!("cannot read {}: {error}", path.display())))?;
        children.retain(|child| {
            let name = child.file_name().unwrap_or_default().to_string_lossy();
            let ending = name.rfind('.').map_or("", |dot| name.split_at(dot).1);
            let is_read = if child.is_dir() { ending.is_empty() } else { child.is_file() && ENDINGS.contains(&ending) };
            is_read && !name.starts_with('.') && !name.ends_with('~')
        });
        children.sort();
        children.iter().try_for_each(|child| self.extend_from_tree(child, depth + 1))
    }
}

struct Host<'a> {
    name: &'a str,
    group: &'a str,
    node: &'a Node,
}

#[derive(Default)]
struct Tree<'a> {
    hosts: Vec<Host<'a>>,
    group_variables: Vec<(&'a str, &'a Node)>,
    parents: BTreeMap<&'a str, Vec<&'a str>>,
    /// Our keys that sit where Ansible would take them for a group or a host, with their lines.
    misplaced: Vec<(&'a str, usize)>,
}

impl<'a> Tree<'a> {
    fn add(&mut self, name: &'a str, group: &'a Node, parent: &'a str) {
        if self.is_misplaced(name, group) {
            return;
        }
        self.parents.entry(name).or_default().push(parent);
        for (key, node) in group.entries() {
            match key.as_str() {
                "vars" => self.group_variables.push((name, node)),
                "children" => node.entries().iter().for_each(|(child, node)| self.add(child, node, name)),
                "hosts" => {
                    // A group's only host may be given as a bare name.
                    static NO_VARIABLES: Node = Node { line: 1, tag: None, value: Value::Null };
                    self.hosts.extend(node.text().map(|host| Host { name: host, group: name, node: &NO_VARIABLES }));
                    for (host, node) in node.entries() {
                        if !self.is_misplaced(host, node) {
                            self.hosts.push(Host { name: host, group: name, node });
                        }
                    }
                }
                // Under a misspelt `vars` or `hosts`, a restriction would be lost without a word.
                _ if !self.is_misplaced(key, node) => {
                    let keys = node.parts().flat_map(Node::entries).filter(|(key, _)| key.starts_with("os_"));
                    self.misplaced.extend(keys.take(1).map(|(key, node)| (key.as_str(), node.line)));
                }
                _ => {}
            }
        }
    }

    fn is_misplaced(&mut self, key: &'a str, node: &Node) -> bool {
        let is_group = ["hosts", "children", "vars"].iter().any(|part| node.get(part).is_some());
        let misplaced = !is_group && (key.starts_with("os_") || ["additionalNetworks", "nova"].contains(&key));
        if misplaced {
            self.misplaced.push((key, node.line));
        }
        misplaced
    }

    /// `localhost` by any of its names, else a host with a local connection, else the only one.
    fn local_host(&self) -> Option<(&'a str, usize)> {
        let named = |host: &&Host| ["localhost", "127.0.0.1", "::1"].contains(&host.name);
        let local = |host: &&Host| host.node.get("ansible_connection").and_then(Node::text) == Some("local");
        let only = self.hosts.first().filter(|first| self.hosts.iter().all(|host| host.name == first.name));
        let host = self.hosts.iter().find(named).or_else(|| self.hosts.iter().find(local)).or(only)?;
        Some((host.name, host.node.line))
    }

    /// `all` first, then the groups furthest from the host; equals go by name.
    fn groups_of(&self, host: &str) -> Vec<&'a str> {
        let mut ancestry: Vec<&str> =
            self.hosts.iter().filter(|each| each.name == host).map(|each| each.group).collect();
        let mut depths: BTreeMap<&str, usize> = BTreeMap::from([("all", 0)]);
        while let Some(group) = ancestry.pop() {
            if !depths.contains_key(group) {
                depths.insert(group, self.depth(group));
                ancestry.extend(self.parents.get(group).into_iter().flatten());
            }
        }
        let mut groups: Vec<&str> = depths.keys().copied().collect();
        groups.sort_by_key(|group| depths.get(group));
        groups
    }

    fn depth(&self, group: &str) -> usize {
        let parent = |group: &&str| self.parents.get(*group)?.iter().copied().find(|&parent| parent != "all");
        // The limit ends a ring of groups that are each other's children.
        std::iter::successors(Some(group), parent).take(64).count()
    }
}
