//! The facts as each of their readers wants them. Whatever a value holds, it stays one value there.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::json;

use super::{Facts, Host};
use crate::base::redact::shell_word;
use crate::report::{table, titled_table};

#[derive(clap::ValueEnum, Debug, Clone, Copy)]
pub enum Format {
    /// Variables for a POSIX shell
    Env,
    /// A YAML inventory, with a group for each role and pool
    Ansible,
    /// A `Host` for each machine
    SshConfig,
    /// Lines for /etc/hosts
    Hosts,
}

impl Format {
    pub(super) fn of(self, facts: &Facts) -> String {
        let lines = match self {
            Format::Env => env(facts),
            Format::Ansible => ansible(facts),
            Format::SshConfig => ssh_config(facts),
            Format::Hosts => hosts(facts),
        };
        lines.join("\n")
    }
}

pub(super) fn text(facts: &Facts) -> String {
    let rows = values(facts).into_iter().map(|(key, value)| vec![key, value.unwrap_or("-".into())]);
    format!("{}\n\n{}", table(&Vec::from_iter(rows)), machines(facts))
}

pub(super) fn machines(facts: &Facts) -> String {
    let shown = |address: Option<IpAddr>| address.map_or("-".to_owned(), |address| address.to_string());
    let row =
        |it: &Host| vec![it.name.clone(), it.pool.clone(), shown(it.address), shown(it.floating_ip), it.id.clone()];
    titled_table(&["MACHINE", "POOL", "ADDRESS", "FLOATING IP", "ID"], facts.machines.iter().map(row))
}

/// Every key but `machines`.
fn values(facts: &Facts) -> Vec<(String, Option<String>)> {
    let all = json!(facts);
    let plain = all.as_object().into_iter().flatten().filter(|(_, value)| !value.is_array());
    plain.map(|(key, value)| (key.clone(), value.as_str().map(str::to_owned))).collect()
}

/// The machines that can be reached, with the address to use from outside.
fn reachable(facts: &Facts) -> impl Iterator<Item = (&Host, IpAddr)> {
    facts.machines.iter().filter_map(|host| Some((host, host.floating_ip.or(host.address)?)))
}

/// A key without a value is set too, so that an earlier cluster's does not linger.
fn env(facts: &Facts) -> Vec<String> {
    let of_role = |role: &str| {
        let addresses = facts.machines.iter().filter(|host| host.role == role).filter_map(|host| host.address);
        (format!("{role}_addresses"), Some(Vec::from_iter(addresses.map(|it| it.to_string())).join(" ")))
    };
    let all = values(facts).into_iter().chain(["master", "worker"].map(of_role));
    all.map(|(key, value)| format!("export UPI_{}={}", key.to_uppercase(), shell_word(&value.unwrap_or_default())))
        .collect()
}

fn ansible(facts: &Facts) -> Vec<String> {
    let mut lines = ["all:", "  vars:", "    ansible_user: core"].map(String::from).to_vec();
    // Without the tag, Ansible would evaluate a value as a template.
    let variable = |(key, value): (String, Option<String>)| Some(format!("    upi_{key}: !unsafe {}", json!(value?)));
    lines.extend(values(facts).into_iter().filter_map(variable));
    let mut groups: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (host, address) in reachable(facts) {
        let entry = format!("        {}: {{ansible_host: \"{address}\"}}", json!(host.name));
        let pool = (host.role == "worker").then(|| format!("pool_{}", host.pool.replace('-', "_")));
        [host.role.to_owned()]
            .into_iter()
            .chain(pool)
            .for_each(|group| groups.entry(group).or_default().push(entry.clone()));
    }
    lines.extend((!groups.is_empty()).then(|| "  children:".to_owned()));
    lines.extend(groups.into_iter().map(|(group, hosts)| format!("    {group}:\n      hosts:\n{}", hosts.join("\n"))));
    lines
}

fn ssh_config(facts: &Facts) -> Vec<String> {
    reachable(facts).map(|(host, address)| format!("Host {}\n  HostName {address}\n  User core", host.name)).collect()
}

fn hosts(facts: &Facts) -> Vec<String> {
    let (api, ingress) = (facts.api_fip.or(facts.api_vip), facts.ingress_fip.or(facts.ingress_vip));
    let apps = ["console-openshift-console.apps", "oauth-openshift.apps", "downloads-openshift-console.apps"];
    // This format has no quoting.
    let domain = facts.domain.as_ref().filter(|it| it.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)));
    let names = [(api, "api")].into_iter().chain(apps.map(|name| (ingress, name)));
    let names = names.filter_map(|(address, name)| Some(format!("{} {name}.{}", address?, domain?)));
    names.chain(reachable(facts).map(|(host, address)| format!("{address} {}", host.name))).collect()
}
