//! A plan as text, as Markdown and as a Mermaid graph. All stay short at a thousand workers.

use std::collections::{BTreeMap, BTreeSet};

use super::words::{self, VERBS, counted, forms};
use crate::base::events::{Task, TaskId, Verb};
use crate::base::redact::one_line;
use crate::base::step::Step;

/// More alike tasks than this are told as one line.
const MAX_LISTED: usize = 10;

pub fn plan_text(tasks: &[Task]) -> String {
    if tasks.is_empty() {
        return "Nothing to do.".to_owned();
    }
    let mut lines = Vec::new();
    for (step, tasks) in by_step(tasks) {
        lines.push(step.to_string());
        for alike in grouped(tasks, |task| (task.verb, task.kind, pattern(&task.name), task.detail.clone())) {
            let parts = alike.chunks(if alike.len() > MAX_LISTED { alike.len() } else { 1 });
            lines.extend(parts.filter_map(plan_line));
        }
    }
    let counts = VERBS.iter().filter_map(|verb| {
        let count = tasks.iter().filter(|task| task.verb == *verb).map(|task| task.count).sum::<usize>();
        (count > 0).then(|| format!("{count} to {}", forms(*verb).plain))
    });
    format!("{}\n\nPlan: {}.", lines.join("\n"), counts.collect::<Vec<_>>().join(", "))
}

/// A comment for a pull request. `text` is shown as a diff, where no name can be taken for markup.
pub fn markdown(text: &str, tasks: &[Task]) -> String {
    let deletions = grouped(tasks.iter().filter(|task| task.verb == Verb::Delete).collect(), |task| task.kind);
    let (mixed, counts): (Vec<_>, Vec<_>) = deletions.iter().partition(|alike| alike[0].kind == "cluster");
    let rest = mixed.first().map(|_| format!("whatever {}is marked `-`", if counts.is_empty() { "" } else { "else " }));
    let deleted = counts.iter().map(|alike| counted(total(alike), alike[0].kind)).chain(rest);
    let deleted = words::listed(&Vec::from_iter(deleted));
    let warning = if deleted.is_empty() { deleted } else { format!("> [!WARNING]\n> **This deletes {deleted}.**\n\n") };
    let line = |line: &str| match line.strip_prefix("  ") {
        Some(task) => task.strip_prefix('~').map_or(task.to_owned(), |rest| format!("!{rest}")),
        None if line.is_empty() => String::new(),
        None => format!("# {line}"),
    };
    // No line starts with a name, so none can close the fence.
    format!("### upi plan\n\n{warning}```diff\n{}\n```", Vec::from_iter(text.lines().map(line)).join("\n"))
}

fn total(tasks: &[&Task]) -> usize {
    tasks.iter().map(|task| task.count).sum()
}

fn plan_line(alike: &[&Task]) -> Option<String> {
    let (first, last) = (alike.first()?, alike.last()?);
    let sign = match first.verb {
        Verb::Create => '+',
        Verb::Update => '~',
        Verb::Delete => '-',
        Verb::Wait | Verb::Run => '>',
    };
    let what = match alike.len() {
        1 => words::subject(first),
        _ => format!("{}, {} ... {}", counted(total(alike), first.kind), first.name, last.name),
    };
    let detail = if first.detail.is_empty() { String::new() } else { format!(" ({})", first.detail) };
    Some(one_line(&format!("  {sign} {} {what}{detail}", forms(first.verb).plain)))
}

/// One node for the tasks of a step that do the same to the same kind, and no edge that others imply.
pub fn mermaid(tasks: &[Task]) -> String {
    let mut lines = vec!["flowchart LR".to_owned()];
    let mut node_of: BTreeMap<TaskId, usize> = BTreeMap::new();
    let mut nodes = 0..;
    for (step, tasks) in by_step(tasks) {
        lines.push(format!("  subgraph {} [\"{step}\"]", step.name().replace('-', "_")));
        let created = tasks.iter().filter(|task| task.verb == Verb::Create);
        let created: BTreeSet<_> = created.map(|task| (task.kind, &task.name)).collect();
        // Tagging what was just made is drawn as part of making it.
        let is_finish = |task: &Task| task.verb == Verb::Update && created.contains(&(task.kind, &task.name));
        let key = |task: &Task| (if is_finish(task) { Verb::Create } else { task.verb }, task.kind);
        for (mut alike, node) in grouped(tasks, key).into_iter().zip(&mut nodes) {
            node_of.extend(alike.iter().map(|task| (task.id, node)));
            alike.retain(|task| !is_finish(task));
            let label = match alike.as_slice() {
                [only] if only.count == 1 => words::label(only),
                [first, ..] => format!("{} {}", forms(first.verb).plain, counted(total(&alike), first.kind)),
                [] => continue,
            };
            lines.push(format!("    n{node}[\"{}\"]", entities(&label)));
        }
        lines.push("  end".to_owned());
    }
    let needs = tasks.iter().flat_map(|task| task.needs.iter().map(|need| (need, &task.id)));
    let mut edges: BTreeSet<(usize, usize)> = needs
        .filter_map(|(from, to)| Some((*node_of.get(from)?, *node_of.get(to)?)))
        .filter(|(from, to)| from != to)
        .collect();
    for edge in edges.clone() {
        edges.remove(&edge);
        if !reaches(&edges, edge.0, edge.1) {
            edges.insert(edge);
        }
    }
    lines.extend(edges.iter().map(|(from, to)| format!("  n{from} --> n{to}")));
    lines.join("\n")
}

fn reaches(edges: &BTreeSet<(usize, usize)>, from: usize, to: usize) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
    while let Some(node) = next.pop() {
        next.extend(edges.range((node, 0)..(node + 1, 0)).map(|edge| edge.1).filter(|node| seen.insert(*node)));
    }
    seen.contains(&to)
}

/// Mermaid reads quotes, HTML and Markdown inside a label.
fn entities(text: &str) -> String {
    let entity = |c: char| match c {
        _ if c.is_alphanumeric() || " -.,:/()".contains(c) => c.to_string(),
        _ => format!("#{};", u32::from(c)),
    };
    one_line(text).chars().map(entity).collect()
}

/// In the order of `down` if the plan only deletes, else of `up`.
fn by_step(tasks: &[Task]) -> Vec<(Step, Vec<&Task>)> {
    let mut steps: BTreeMap<Step, Vec<&Task>> = BTreeMap::new();
    for task in tasks {
        steps.entry(task.step).or_default().push(task);
    }
    let mut steps: Vec<_> = steps.into_iter().collect();
    if steps.iter().all(|(step, _)| Step::DOWN.contains(step))
        && tasks.iter().all(|task| task.verb != Verb::Create)
        && tasks.iter().any(|task| task.verb == Verb::Delete)
    {
        steps.sort_by_key(|(step, _)| Step::DOWN.iter().position(|other| other == step));
    }
    steps
}

/// Keeps the order in which each key first appears.
fn grouped<K: PartialEq>(tasks: Vec<&Task>, key: impl Fn(&Task) -> K) -> Vec<Vec<&Task>> {
    let mut groups: Vec<(K, Vec<&Task>)> = Vec::new();
    for task in tasks {
        let key = key(task);
        match groups.iter_mut().find(|(other, _)| *other == key) {
            Some((_, group)) => group.push(task),
            None => groups.push((key, vec![task])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}

/// Only names that differ in nothing but a closing number are folded, so an odd one out is always shown.
fn pattern(name: &str) -> String {
    name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::ledger::tests::task;

    fn thousand_workers() -> Vec<Task> {
        let mut tasks = vec![task(0, Step::Network, "network", "a\"<b>", &[])];
        for n in 0..1_000 {
            tasks.push(task(2 * n + 1, Step::ComputeNodes, "port", &format!("port-{n}"), &[0]));
            tasks.push(task(2 * n + 2, Step::ComputeNodes, "server", &format!("worker-{n}"), &[0, 2 * n + 1]));
        }
        tasks
    }

    #[test]
    fn a_large_plan_is_short() {
        insta::assert_snapshot!(plan_text(&thousand_workers()), @r#"
        network
          + create network a"<b>
        compute-nodes
          + create 1000 ports, port-0 ... port-999
          + create 1000 servers, worker-0 ... worker-999

        Plan: 2001 to create.
        "#);
    }

    #[test]
    fn a_large_graph_is_small_and_names_stay_text() {
        insta::assert_snapshot!(mermaid(&thousand_workers()), @r#"
        flowchart LR
          subgraph network ["network"]
            n0["create network a#34;#60;b#62;"]
          end
          subgraph compute_nodes ["compute-nodes"]
            n1["create 1000 ports"]
            n2["create 1000 servers"]
          end
          n0 --> n1
          n1 --> n2
        "#);
    }
}
