//! A tree back to text. Each scalar keeps its type for any YAML reader; comments and anchors are gone.

use super::{Node, Value};

/// A whole document, in block style.
pub fn to_text(node: &Node) -> String {
    let mut text = String::new();
    write_block(node, 0, false, &mut text);
    format!("{}\n", text.trim_start())
}

/// One line, in flow style, with no more quotes than it needs.
pub fn to_line(node: &Node) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match &node.value {
        Value::Null => "null".to_owned(),
        Value::Scalar { text, quoted: true } => string(text),
        Value::Scalar { text, .. } if text.contains(['\n', ',', '[', ']', '{', '}']) => string(text),
        Value::Scalar { text, .. } => text.clone(),
        Value::List(items) => format!("[{}]", join(items.iter().map(to_line).collect())),
        Value::Map(entries) => {
            format!(
                "{{{}}}",
                join(entries.iter().map(|(key, item)| format!("{}: {}", string(key), to_line(item))).collect())
            )
        }
    }
}

/// Continues the line that `out` ends with, and leaves its own last line open.
fn write_block(node: &Node, indent: usize, after_dash: bool, out: &mut String) {
    let new_line = format!("\n{:indent$}", "");
    match &node.value {
        Value::Map(entries) if !entries.is_empty() => {
            for (index, (key, item)) in entries.iter().enumerate() {
                let start = if after_dash && index == 0 { " " } else { &new_line };
                out.push_str(&format!("{start}{}:", string(key)));
                write_block(item, indent + 2, false, out);
            }
        }
        Value::List(items) if !items.is_empty() => {
            for item in items {
                out.push_str(&format!("{new_line}-"));
                write_block(item, indent + 2, true, out);
            }
        }
        Value::Scalar { text, .. } if indent > 0 && suits_literal_block(text) => {
            out.push_str(" |");
            text.lines().for_each(|line| out.push_str(&format!("{new_line}{line}")));
        }
        _ => out.push_str(&format!(" {}", to_line(node))),
    }
}

/// Such as a bundle of certificates.
fn suits_literal_block(text: &str) -> bool {
    let printable = text.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic());
    printable && text.ends_with('\n') && text.lines().all(|line| !line.is_empty() && !line.starts_with(' '))
}

/// Bare where no reader could take it for anything but this string.
fn string(text: &str) -> String {
    const OTHER_TYPES: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
        && !OTHER_TYPES.contains(&text.to_lowercase().as_str());
    if is_word || text.parse::<std::net::Ipv4Addr>().is_ok() || text.parse::<ipnet::Ipv4Net>().is_ok() {
        return text.to_owned();
    }
    let needs_escape =
        |c: char| c.is_control() || ['\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}'].contains(&c);
    if !text.contains(needs_escape) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escape = |c: char| match c {
        '\n' => "\\n".to_owned(),
        '"' | '\\' => format!("\\{c}"),
        _ if needs_escape(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
