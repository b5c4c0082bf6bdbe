//! How tasks, counts, times and tables are worded.

use std::time::Duration;

use crate::base::events::{Task, Verb};

pub const VERBS: [Verb; 5] = [Verb::Create, Verb::Update, Verb::Delete, Verb::Wait, Verb::Run];

pub struct Forms {
    pub plain: &'static str,
    pub ongoing: &'static str,
    pub past: &'static str,
}

pub fn forms(verb: Verb) -> Forms {
    let (plain, ongoing, past) = match verb {
        Verb::Create => ("create", "Creating", "Created"),
        Verb::Update => ("update", "Updating", "Updated"),
        Verb::Delete => ("delete", "Deleting", "Deleted"),
        Verb::Wait => ("wait for", "Waiting for", "Waited for"),
        Verb::Run => ("run", "Running", "Ran"),
    };
    Forms { plain, ongoing, past }
}

/// `floating-ip` as `floating IP`.
pub fn noun(kind: &str) -> String {
    let words = kind.split('-').map(|word| match word {
        "ip" | "dns" | "csr" | "api" | "url" | "vip" => word.to_uppercase(),
        _ => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}

pub fn counted(count: usize, kind: &str) -> String {
    format!("{count} {}", inflected(count, kind))
}

fn inflected(count: usize, kind: &str) -> String {
    let noun = noun(kind);
    match noun.strip_suffix('y') {
        _ if count == 1 => noun,
        Some(stem) if !stem.ends_with(['a', 'e', 'o']) => format!("{stem}ies"),
        _ if noun.ends_with("ss") => format!("{noun}es"),
        _ if noun.ends_with('s') => noun,
        _ => format!("{noun}s"),
    }
}

/// `server demo-master-0`
pub fn subject(task: &Task) -> String {
    match task.kind {
        // These are named in words of their own, such as `operators`.
        "cluster" => task.name.clone(),
        "rule" => format!("{} of {}", inflected(task.count, task.kind), task.name),
        kind => format!("{} {}", inflected(task.count, kind), task.name).trim().to_owned(),
    }
}

/// `create server demo-master-0`
pub fn label(task: &Task) -> String {
    format!("{} {}", forms(task.verb).plain, subject(task))
}

pub fn listed(items: &[String]) -> String {
    match items {
        [rest @ .., last] if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..172_800 => format!("{}h {:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d {:02}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

pub fn titled_table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    table(&Vec::from_iter([header.iter().map(|title| title.to_string()).collect()].into_iter().chain(rows)))
}

/// Left-aligned columns, two spaces apart. A cell never spills onto another line.
pub fn table(rows: &[Vec<String>]) -> String {
    let cells = |row: &Vec<String>| row.iter().map(|cell| crate::base::redact::one_line(cell)).collect();
    let rows: Vec<Vec<String>> = rows.iter().map(cells).collect();
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0))
        .map(|column| {
            // A row's last cell pushes nothing aside.
            let padded = rows.iter().filter(|row| column + 1 < row.len()).filter_map(|row| row.get(column));
            padded.map(|cell| console::measure_text_width(cell)).max().unwrap_or(0)
        })
        .collect();
    let lines = rows.iter().map(|row| {
        let pad = |(cell, width): (&String, &usize)| {
            console::pad_str(cell, *width, console::Alignment::Left, None).into_owned()
        };
        row.iter().zip(&widths).map(pad).collect::<Vec<_>>().join("  ").trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let rows = [["NAME", "STATE"], ["集群", "up"], ["a\nb", ""]].map(|row| row.map(String::from).to_vec());
        assert_eq!(table(&rows), "NAME  STATE\n集群  up\na b");
    }

    #[test]
    fn counts_read_as_english() {
        let counts = [counted(1, "port"), counted(2, "floating-ip"), counted(2, "retry"), counted(3, "address")];
        assert_eq!(listed(&counts), "1 port, 2 floating IPs, 2 retries and 3 addresses");
    }
}
