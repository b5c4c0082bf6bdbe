//! Judges a server's user data, as the lab's `guests/ignition.py` does with the real Ignition.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::fake::http::Json;
use crate::fake::{Cloud, sha512};
use crate::support::pki::PKI;

/// Each file's mode and bytes, however they are encoded.
type Files = BTreeMap<String, (Value, Vec<Option<Vec<u8>>>)>;

/// Holds the configs that the cluster's folder had at the start.
pub struct Judge {
    infra_id: String,
    /// Without it there is no cloud controller, and nothing on a worker asks Nova for its name.
    pub has_platform: bool,
    configs: HashMap<&'static str, Value>,
}

impl Judge {
    pub fn new(dir: &Path, infra_id: &str) -> Self {
        let read = |role| serde_json::from_slice(&std::fs::read(dir.join(format!("{role}.ign"))).unwrap()).unwrap();
        Self {
            infra_id: infra_id.into(),
            has_platform: std::fs::read_to_string(dir.join("metadata.json")).unwrap().contains(r#""openstack""#),
            configs: ["bootstrap", "master", "worker"].map(|role| (role, read(role))).into(),
        }
    }

    pub fn worker_config(&self) -> Value {
        self.configs["worker"].clone()
    }

    /// The role that the server comes up in, or why it would not.
    pub fn boot(&self, cloud: &mut Cloud, name: &str, user_data: &[u8]) -> Result<&'static str, String> {
        let config = parse(user_data)?;
        // The image's Ignition reads what the lab's does, and what the installer that chose the image writes.
        let spec = config["ignition"]["version"].text();
        if spec > "3.3.0".max(self.configs["worker"]["ignition"]["version"].text()) {
            return Err(format!("unsupported config version {spec}"));
        }
        if name == format!("{}-bootstrap", self.infra_id) {
            return self.boot_bootstrap(cloud, name, config).map(|()| "bootstrap");
        }
        let named =
            ["master", "worker"].into_iter().find(|role| name.starts_with(&format!("{}-{role}-", self.infra_id)));
        let has = pointer(&config);
        let fits = |role: &&str| {
            named.is_none_or(|it| it == *role) && pointer(&self.configs[role]).iter().all(|it| has.contains(it))
        };
        match ["master", "worker"].into_iter().find(fits) {
            Some(role) if role == "master" || !self.has_platform => {
                check_hostname(&files(&config), name).map(|()| role)
            }
            Some(role) => Ok(role),
            None => Err("user data lacks the URL or the CA of the installer's config".into()),
        }
    }

    fn boot_bootstrap(&self, cloud: &mut Cloud, name: &str, shim: Value) -> Result<(), String> {
        let mut configs = vec![shim.clone()];
        for source in shim["ignition"]["config"]["merge"].items() {
            configs.push(parse(&download(cloud, &shim, source)?)?);
        }
        let (merged, original): (Files, _) = (configs.iter().flat_map(files).collect(), &self.configs["bootstrap"]);
        let changed = files(original).into_iter().filter(|(path, file)| merged.get(path) != Some(file));
        let mut lost: Vec<String> = changed.map(|(path, _)| path).collect();
        for (section, list) in [("systemd", "units"), ("passwd", "users")] {
            let kept = |entry: &&Value| {
                configs.iter().flat_map(|it| it[section][list].items()).any(|it| it["name"] == entry["name"])
            };
            lost.extend(
                original[section][list].items().iter().filter(|entry| !kept(entry)).map(|it| it["name"].text().into()),
            );
        }
        match lost.first() {
            Some(first) => Err(format!("{} parts of bootstrap.ign are lost or changed: {first}", lost.len())),
            None => check_hostname(&merged, name),
        }
    }
}

fn parse(raw: &[u8]) -> Result<Value, String> {
    let (_, warnings) =
        ignition_config::Config::parse_slice(raw).map_err(|error| format!("invalid config: {error}"))?;
    let config: Value = serde_json::from_slice(raw).map_err(|error| error.to_string())?;
    match warnings.first() {
        Some(warning) => Err(format!("invalid config: {warning}")),
        None if files(&config).len() < config["storage"]["files"].items().len() => {
            Err("duplicate entry defined".into())
        }
        None => Ok(config),
    }
}

/// Reads the fake cloud's own state; no request leaves the process.
fn download(cloud: &mut Cloud, shim: &Value, source: &Value) -> Result<Vec<u8>, String> {
    if let Some(data) = inline(source) {
        return Ok(data);
    }
    let url = source["source"].text();
    let bare = |pem: &[u8]| -> Vec<u8> { pem.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect() };
    // An old Ignition reads only the first certificate of an entry.
    let trusted = authorities(shim).any(|pem| bare(&pem).starts_with(&bare(PKI.cloud.pem.as_bytes())));
    if url.starts_with("https") && !trusted {
        return Err(format!("GET {url}: x509: certificate signed by unknown authority"));
    }
    let headers: Vec<_> =
        source["httpHeaders"].items().iter().map(|it| (it["name"].text(), it["value"].text())).collect();
    let reply = cloud.fetch(url, &headers).ok_or_else(|| format!("refused a source outside the fake cloud: {url}"))?;
    match source["verification"]["hash"].text().strip_prefix("sha512-") {
        _ if reply.status != 200 => Err(format!("GET {url}: {}", reply.status)),
        Some(hash) if hash != sha512(&reply.body) => Err("hash verification failed".into()),
        _ => Ok(reply.body.into()),
    }
}

/// The bytes of a resource whose source is a data URL.
fn inline(resource: &Value) -> Option<Vec<u8>> {
    let (media, text) = resource["source"].text().strip_prefix("data:")?.split_once(',')?;
    let data = match media.ends_with(";base64") {
        true => BASE64_STANDARD.decode(text).ok()?,
        false => percent_encoding::percent_decode_str(text).collect(),
    };
    if resource["compression"] != "gzip" {
        return Some(data);
    }
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(data.as_slice()).read_to_end(&mut plain).ok().map(|_| plain)
}

fn files(config: &Value) -> Files {
    let file = |entry: &Value| {
        let parts = entry.get("contents").into_iter().chain(entry["append"].items());
        (entry["path"].text().into(), (entry["mode"].clone(), parts.map(inline).collect()))
    };
    config["storage"]["files"].items().iter().map(file).collect()
}

fn authorities(config: &Value) -> impl Iterator<Item = Vec<u8>> {
    config["ignition"]["security"]["tls"]["certificateAuthorities"].items().iter().filter_map(inline)
}

/// The URLs that a config merges and the authorities that it trusts for them.
fn pointer(config: &Value) -> Vec<Vec<u8>> {
    config["ignition"]["config"]["merge"]
        .items()
        .iter()
        .map(|it| it["source"].text().into())
        .chain(authorities(config))
        .collect()
}

fn check_hostname(files: &Files, name: &str) -> Result<(), String> {
    let written =
        files.get("/etc/hostname").and_then(|(_, parts)| parts.first()?.as_deref()).map(String::from_utf8_lossy);
    match written {
        Some(written) if written.trim() == name => Ok(()),
        other => Err(format!("/etc/hostname is {other:?}, not {name:?}")),
    }
}
