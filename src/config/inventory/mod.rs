//! YAML and Jinja in, one validated [`Cluster`] out.

mod balancer;
mod cluster;
mod command;
mod extras;
mod generation;
mod ini;
mod jinja;
mod jump_host;
mod kuryr;
mod network;
mod overrides;
mod platform;
mod pools;
mod secrets;
mod section;
mod security;
#[cfg(test)]
mod tests;
mod unknown;
mod values;
mod variables;

use crate::config::vault::Vault;
use std::path::Path;

pub use cluster::*;
pub use generation::{new_net_id, save_net_id};
use jinja::Trace;
pub use jump_host::JumpHost;
use secrets::Secrets;
use section::Section;
use variables::Variables;

use crate::base::error::{Error, Problem, Result};
use crate::base::redact::{Redactor, without_secrets};
use crate::config::install::credential::Credential;

#[derive(Debug, Clone)]
pub struct Inventory {
    pub cluster: Cluster,
    /// The variables under their inventory names: typed, with defaults filled in and secrets hidden.
    pub shown: serde_json::Value,
    pub warnings: Vec<Problem>,
    /// The variables that have no effect.
    pub ignored: Vec<String>,
    pub overlay6: Overlay6,
    /// For the reporter to hide.
    pub secrets: Vec<String>,
}

/// Reads `file`, with Ansible's `-e` arguments on top, for the installer's folder `dir`.
pub fn load(dir: &Path, file: &Path, overrides: &[String], vault: &Vault, infra_id: Option<&str>) -> Result<Inventory> {
    let (mut top, trace, mut secrets) = open(dir, file, overrides, vault, infra_id)?;
    let (generation, net_id) = generation::recognise(&mut top, dir);
    let names = generation::names(&mut top, generation, net_id.as_deref().or(infra_id));
    let platform = platform::read(&mut top, dir);
    let network = network::read(&mut top, generation, platform, names);
    let pools::Pools { bootstrap, masters, workers } = pools::read(&mut top, &network, platform);
    top.refuse_empty("os_protected", "write true or false");
    let protected = top.get("os_protected", values::boolean);
    top.show("os_protected", protected.unwrap_or(false));
    let credential = Credential::load(dir);
    let cluster = Cluster {
        generation,
        platform,
        infra_id: infra_id.map(str::to_owned),
        net_id,
        security: security::read(&mut top, &masters, &workers),
        image: extras::image_source(&mut top),
        dns_zone: top.get("os_dns_zone", values::name),
        ignition: extras::ignition(&mut top),
        hooks: extras::hooks(&mut top, &trace.renderings, &secrets),
        checks: extras::checks(&mut top, &trace.renderings, &secrets),
        disposable: top.or("os_disposable", values::boolean, false),
        protected,
        nova: top.block("nova"),
        api_address: top.get("os_api_address", values::address),
        jump_host: top.get("os_jump_host", JumpHost::read),
        credential: credential.as_ref().map(|credential| credential.label.clone()),
        kubeconfig: None,
        network,
        bootstrap,
        masters,
        workers,
    };
    platform::check(&mut top, &cluster);
    let overlay6 = network::overlay6(&mut top, &cluster.network);
    let mut outcome = top.finish();
    let shown = outcome.shown.into();
    secrets.add_urls(&shown);
    secrets.add_installers(dir);
    secrets.named.extend(credential.map(|credential| credential.secret));
    cluster.nova.iter().for_each(|block| secrets.add_sources(&block.value, &block.folder));
    if !outcome.problems.is_empty() {
        // A refusal quotes values, and the reporter learns the secrets only from an inventory that was read.
        let redactor = Redactor::hiding(&secrets.named);
        outcome.problems.iter_mut().for_each(|problem| problem.message = redactor.scrub(&problem.message));
    }
    Error::refuse_any(outcome.problems)?;
    let (warnings, ignored, shown) = (outcome.warnings, outcome.ignored, without_secrets(shown));
    Ok(Inventory { cluster, shown, warnings, ignored, overlay6, secrets: secrets.named })
}

/// Whether the inventory takes its names from a `netid.json` that `dir` does not have yet.
pub fn lacks_net_id(dir: &Path, file: &Path, overrides: &[String], vault: &Vault) -> Result<bool> {
    let (mut top, ..) = open(dir, file, overrides, vault, None)?;
    Ok(generation::guess(&mut top) == Generation::NetId && generation::net_id_is_missing(&top, dir))
}

/// The variables that `-e` arguments set, with their templates as written.
pub fn parse_overrides(arguments: &[String]) -> Result<Vec<(String, crate::config::files::yaml::Node)>> {
    let mut variables = Variables::default();
    arguments.iter().for_each(|argument| overrides::apply(&mut variables, argument));
    Error::refuse_any(variables.problems)?;
    Ok(variables.list.into_iter().map(|variable| (variable.key, variable.node)).collect())
}

fn open(
    dir: &Path,
    file: &Path,
    overrides: &[String],
    vault: &Vault,
    infra_id: Option<&str>,
) -> Result<(Section, Trace, Secrets)> {
    let mut variables = Variables::read(file, vault)?;
    generation::add_installer_facts(&mut variables, dir, infra_id);
    for argument in overrides {
        overrides::apply(&mut variables, argument);
    }
    let (entries, trace) = jinja::resolve(&variables.list, vault);
    let secrets = Secrets::among(&entries, &trace.looked_up);
    Ok((Section::top(entries, variables.origin, variables.problems), trace, secrets))
}
