//! Single values. Each reader takes what people write for its type, in quotes or not.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::base::error::Problem;
use crate::config::files::yaml::{Node, Value};

/// The caller puts the file, line and key in front of the message.
pub type Parsed<T> = Result<T, Problem>;

pub const MAX_LIST: usize = 1000;
/// OpenStack's limit for names and for metadata.
pub const MAX_NAME: usize = 255;

/// Says that `node` is not `what`.
pub fn wrong(node: &Node, what: &str, fix: impl Into<String>) -> Problem {
    let found = match &node.value {
        Value::Null => "nothing".to_owned(),
        Value::Scalar { text, .. } => format!("{:?}", text.chars().take(60).collect::<String>()),
        Value::List(_) => "a list".to_owned(),
        Value::Map(_) => "a map".to_owned(),
    };
    Problem::new(format!("{found} is not {what}")).hint(fix)
}

pub fn text(node: &Node) -> Parsed<String> {
    node.text().map(str::to_owned).ok_or_else(|| wrong(node, "text", "give one value"))
}

/// The name or ID of something.
pub fn name(node: &Node) -> Parsed<String> {
    let fits = |name: &&str| (1..=MAX_NAME).contains(&name.chars().count()) && !name.contains(char::is_control);
    let name = node.text().map(str::trim).filter(fits).map(str::to_owned);
    name.ok_or_else(|| wrong(node, "a name", format!("give one line of at most {MAX_NAME} characters")))
}

pub fn boolean(node: &Node) -> Parsed<bool> {
    match node.text().map(str::trim) {
        Some("1") => Ok(true),
        Some("0") => Ok(false),
        _ => node.boolean().ok_or_else(|| wrong(node, "a boolean", "write true or false")),
    }
}

pub fn number<T>(range: RangeInclusive<T>) -> impl Fn(&Node) -> Parsed<T>
where
    T: FromStr + PartialOrd + std::fmt::Display,
{
    move |node| {
        let text = node.text().unwrap_or_default().trim();
        let digits = text.strip_suffix(".0").unwrap_or(text);
        if digits.starts_with('0') && digits.parse::<u64>().is_ok_and(|number| number > 9) {
            return Err(wrong(node, "clear, as Ansible reads a leading zero as octal", "remove the zero"));
        }
        digits.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            wrong(
                node,
                &format!("a whole number from {} to {}", range.start(), range.end()),
                "give one, in digits alone",
            )
        })
    }
}

/// One of `choices` in any case, returned as it is spelt there.
pub fn choice(choices: &[&str]) -> impl Fn(&Node) -> Parsed<String> {
    move |node| {
        let text = node.text().unwrap_or_default().trim();
        let found = choices.iter().find(|choice| choice.eq_ignore_ascii_case(text)).map(|&choice| choice.to_owned());
        found.ok_or_else(|| wrong(node, "a valid choice", format!("choose from {}", choices.join(", "))))
    }
}

fn from_text<T: FromStr>(node: &Node, what: &str, example: &str) -> Parsed<T> {
    let parsed = node.text().and_then(|text| text.trim().parse().ok());
    parsed.ok_or_else(|| wrong(node, what, format!("write it like {example}")))
}

pub fn address(node: &Node) -> Parsed<IpAddr> {
    from_text(node, "an IP address", "192.0.2.10")
}

pub fn ipv4(node: &Node) -> Parsed<Ipv4Addr> {
    from_text(node, "an IPv4 address", "192.0.2.10")
}

pub fn ipv6(node: &Node) -> Parsed<Ipv6Addr> {
    from_text(node, "an IPv6 address", "2001:db8::5")
}

pub fn range4(node: &Node) -> Parsed<Ipv4Net> {
    let range: Ipv4Net = from_text(node, "an IPv4 CIDR", "10.0.0.0/16")?;
    without_host_bits(node, range.into()).map(|_| range)
}

pub fn range6(node: &Node) -> Parsed<Ipv6Net> {
    let range: Ipv6Net = from_text(node, "an IPv6 CIDR", "fd2e:6f44:5dd8:c956::/64")?;
    without_host_bits(node, range.into()).map(|_| range)
}

/// A CIDR, or one address.
pub fn source(node: &Node) -> Parsed<IpNet> {
    let range = address(node).map(IpNet::from).or_else(|_| from_text(node, "a CIDR or an address", "192.0.2.0/24"))?;
    without_host_bits(node, range)
}

fn without_host_bits(node: &Node, range: IpNet) -> Parsed<IpNet> {
    if range == range.trunc() {
        Ok(range)
    } else {
        Err(wrong(node, "the start of its range", format!("write {}", range.trunc())))
    }
}

/// The message leaves the text out: a URL may hold a password.
pub fn url(node: &Node) -> Parsed<String> {
    let is_http = |text: &&str| reqwest::Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
    let url = node.text().map(str::trim).filter(|text| !text.contains(char::is_whitespace)).filter(is_http);
    url.map(str::to_owned).ok_or_else(|| {
        Problem::new("is not an http or https URL")
            .hint("write it like https://host:port/path, percent-encoding any password")
    })
}

/// Names with a line of text each. Null stands for the empty text.
pub fn text_map(node: &Node) -> Parsed<BTreeMap<String, String>> {
    let Value::Map(entries) = &node.value else { return Err(wrong(node, "a map", "write it as {key: value}")) };
    if entries.len() > MAX_LIST {
        return Err(Problem::new(format!("has more entries than the limit of {MAX_LIST}")).hint("shorten it"));
    }
    let pair = |(key, value): &(String, Node)| {
        let text = if value.value == Value::Null { Some("") } else { value.text() };
        match text.filter(|text| text.chars().count() <= MAX_NAME && (1..=MAX_NAME).contains(&key.chars().count())) {
            Some(text) => Ok((key.clone(), text.to_owned())),
            None => Err(Problem::new(format!("the value of {key:?} is not a short text"))
                .hint(format!("keys and values are text of at most {MAX_NAME} characters"))),
        }
    };
    entries.iter().map(pair).collect()
}

/// The parts of a string that has commas or spaces between them.
pub fn words(node: &Node) -> Vec<Node> {
    let Some(text) = node.text() else { return vec![node.clone()] };
    let words = text.split([',', ' ', '\n']).filter(|word| !word.is_empty());
    words.take(MAX_LIST + 1).map(|word| Node::from_json(node.line, &word.into())).collect()
}
