//! The Ignition config of each machine. The installer's files are read, never written.

mod config;
mod expiry;
mod merge;
mod shim;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use config::Config;
pub use expiry::earliest_expiry;
pub use shim::Shim;

use crate::base::error::{Error, Result};
use crate::config::files::yaml;
use crate::config::inventory::{Machine, Role};

const BOOTSTRAP: &str = "bootstrap.ign";
/// Takes the place of the installer's files until it has run, so that the snippets can be checked.
pub const BLANK: &[u8] = br#"{"ignition": {"version": "3.2.0"}}"#;
const HOSTNAME: &str = "/etc/hostname";
const CLOUD_CA: &str = "/opt/openshift/tls/cloud-ca-cert.pem";
const DNS_MANIFEST: &str = "/opt/openshift/manifests/cluster-dns-02-config.yml";
/// Nova's limit, which applies to the base64 form.
const MAX_USER_DATA: usize = 65_535;

/// `bootstrap.ign` with the machine's host name, the cloud's CA and the snippets. The same input
/// gives the same bytes, so that an upload can be recognised by its checksum.
pub fn bootstrap_config(dir: &Path, machine: &Machine, ca_certificates: &[String]) -> Result<Vec<u8>> {
    let mut config = Config::load(&dir.join(BOOTSTRAP))?;
    add_bootstrap_parts(&mut config, machine, ca_certificates)?;
    Ok(config.to_bytes())
}

/// What `upi` will add to a `bootstrap.ign` that is not there yet.
pub fn bootstrap_additions(machine: &Machine) -> Result<Vec<u8>> {
    let mut config = Config::parse(BOOTSTRAP.to_owned(), BLANK.to_vec())?;
    add_bootstrap_parts(&mut config, machine, &[])?;
    Ok(config.to_bytes())
}

fn add_bootstrap_parts(config: &mut Config, machine: &Machine, ca_certificates: &[String]) -> Result<()> {
    // A CA that the user or the installer put there may be fuller than the one that this machine needs.
    if !ca_certificates.is_empty() && config.file(CLOUD_CA).is_none() {
        config.set_file(CLOUD_CA, single_certificates(ca_certificates).concat().as_bytes());
    }
    config.merge_snippets(&machine.pool.snippets)?;
    config.set_file(HOSTNAME, format!("{}\n", machine.name).as_bytes());
    Ok(())
}

/// A running cluster's own config, which stands in for a role's file.
#[derive(Clone)]
pub struct Pointer {
    pub role: Role,
    pub bytes: Vec<u8>,
}

/// The installer's file for the masters or the workers.
pub fn role_file(dir: &Path, role: Role) -> PathBuf {
    dir.join(format!("{}.ign", role.name()))
}

/// The user data of a master or worker. `base` stands in for the role's file.
pub fn node_config(dir: &Path, machine: &Machine, base: Option<&[u8]>) -> Result<Vec<u8>> {
    let is_master = machine.pool.role == Role::Master;
    let prepared = dir.join(format!("{}-ignition.json", machine.name));
    let is_prepared = prepared.exists();
    let mut config = match base {
        _ if is_prepared => Config::load(&prepared)?,
        Some(bytes) => Config::parse("the cluster's own Ignition config".to_owned(), bytes.to_vec())?,
        None => Config::load(&role_file(dir, machine.pool.role))?,
    };
    // The user's own file is theirs: nothing is added to it.
    if !is_prepared {
        config.merge_snippets(&machine.pool.snippets)?;
        if is_master || machine.pool.needs_hostname {
            config.set_file(HOSTNAME, machine.name.as_bytes());
        }
    }
    within_user_data_limit(config.to_bytes(), &machine.name)
}

/// `bootstrap.ign` byte for byte, as an operator who hosts it serves it.
pub fn hosted_original(dir: &Path) -> Result<Vec<u8>> {
    Ok(Config::load(&dir.join(BOOTSTRAP))?.to_bytes())
}

/// The VIP at which the masters look for their config, unless they look for a name.
pub fn api_address(dir: &Path) -> Result<Option<IpAddr>> {
    let config = Config::load(&dir.join("master.ign"))?;
    let sources = config.list("/ignition/config/merge").iter().filter_map(|entry| entry.get("source")?.as_str());
    let mut pointers =
        sources.filter_map(|source| reqwest::Url::parse(source).ok()).filter(|url| url.path().starts_with("/config/"));
    Ok(pointers.find_map(|url| url.host_str()?.trim_matches(['[', ']']).parse().ok()))
}

/// `<name>.<base domain>`, from the manifest that tells the cluster.
pub fn cluster_domain(dir: &Path) -> Option<String> {
    let content = config::inline_content(Config::load(&dir.join(BOOTSTRAP)).ok()?.file(DNS_MANIFEST)?)?;
    let manifest = yaml::parse(DNS_MANIFEST, std::str::from_utf8(&content).ok()?).ok()?;
    Some(manifest.find(&["spec", "baseDomain"])?.text()?.to_owned())
}

fn within_user_data_limit(bytes: Vec<u8>, owner: &str) -> Result<Vec<u8>> {
    let encoded = bytes.len().div_ceil(3) * 4;
    if encoded <= MAX_USER_DATA {
        return Ok(bytes);
    }
    let message =
        format!("the user data of {owner} is {encoded} bytes in base64, over Nova's limit of {MAX_USER_DATA}");
    Err(Error::refused(message).hint(
        "have snippets fetch their large files from a URL, and keep in the cloud's CA file only what the cloud needs",
    ))
}

/// Each certificate once and on its own, however they were bundled. Keys and comments are left out.
fn single_certificates(bundles: &[String]) -> Vec<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let mut certificates = Vec::new();
    for (body, _) in
        bundles.iter().flat_map(|bundle| bundle.split(BEGIN).skip(1)).filter_map(|rest| rest.split_once(END))
    {
        let certificate = format!("{BEGIN}\n{}\n{END}\n", body.split_whitespace().collect::<Vec<_>>().join("\n"));
        if !certificates.contains(&certificate) {
            certificates.push(certificate);
        }
    }
    certificates
}
