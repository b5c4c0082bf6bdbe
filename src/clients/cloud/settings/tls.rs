//! `cacert`, `verify`, `cert` and `key`, and the HTTP client that they describe.

use std::path::PathBuf;
use std::sync::Arc;

use reqwest::Client;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::pem::parse_x509_pem;

use super::values::Values;
use crate::base::error::{Problem, Result};
use crate::clients::cloud::transport::client;
use crate::clients::cloud::trust::{Identity, Trust};
use crate::clients::route::Proxies;
use crate::config::files::read_text;

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

#[derive(Clone)]
pub struct Tls {
    pub verify: bool,
    pub ca_certificates: Vec<String>,
    identity: Option<Arc<Identity>>,
}

impl Tls {
    pub(super) fn read(values: &mut Values) -> Self {
        let verify = values.boolean("verify").unwrap_or(true) & !values.boolean("insecure").unwrap_or(false);
        if !verify {
            let message = format!("the cloud `{}` has `verify: false`, so upi checks no certificate", values.cloud);
            let hint = "Ignition always verifies: unless a public CA signed the cloud's certificate, set `cacert`";
            values.warnings.push(Problem::new(message).hint(hint));
        }
        Self { verify, ca_certificates: ca_certificates(values).unwrap_or_default(), identity: identity(values) }
    }

    /// As for the `openstack` command, `cacert` takes the place of the system's roots.
    pub fn client(&self, proxies: Proxies) -> Result<(Client, Arc<Trust>)> {
        let trust = Trust::new(&self.ca_certificates, self.verify && self.ca_certificates.is_empty(), self.verify);
        Ok((client(&trust, self.identity.as_deref(), proxies, |builder| builder)?, trust))
    }
}

fn file(values: &mut Values, key: &str) -> Option<String> {
    let name = values.text(key)?;
    let path = match (name.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(&name),
    };
    // Its text must not reach a message, since it may be a key.
    let fault = match read_text(&path) {
        Ok(text) => return Some(text),
        Err(_) if name.contains("-----BEGIN") => "must be a file's path, not its contents".to_owned(),
        Err(error) => format!("is not usable: {error}"),
    };
    values.reject(key, &fault, "name a PEM file; a relative path starts from the working directory");
    None
}

fn ca_certificates(values: &mut Values) -> Option<Vec<String>> {
    let bundle = file(values, "cacert")?;
    let one = |after_begin: &str| {
        let lines: Vec<&str> = after_begin.split_once(END)?.0.split_whitespace().collect();
        let pem = format!("{BEGIN}\n{}\n{END}\n", lines.join("\n"));
        parse_x509_pem(pem.as_bytes()).ok()?.1.parse_x509().ok()?;
        Some(pem)
    };
    let certificates: Vec<Option<String>> = bundle.split(BEGIN).skip(1).map(one).collect();
    let fault = match certificates.iter().position(Option::is_none) {
        Some(index) => format!("names a file whose certificate number {} is damaged", index + 1),
        None if certificates.is_empty() => "names a file that holds no certificate".to_owned(),
        None => return certificates.into_iter().collect(),
    };
    values.reject("cacert", &fault, "give it the CA's certificates in PEM form");
    None
}

fn identity(values: &mut Values) -> Option<Arc<Identity>> {
    let key = file(values, "key").unwrap_or_default();
    if values.has("key") && !values.has("cert") {
        values.reject("key", "is set without cert", "set `cert` to the client certificate's file");
    }
    let both = format!("{key}\n{}", file(values, "cert")?);
    let chain: Option<Vec<_>> = CertificateDer::pem_slice_iter(both.as_bytes()).map(Result::ok).collect();
    let key = PrivateKeyDer::from_pem_slice(both.as_bytes()).ok();
    let identity = chain.filter(|chain| !chain.is_empty()).zip(key).map(Arc::new);
    if identity.is_none() {
        let hint = "`cert` and `key` take a PEM certificate and its PEM key, which must have no passphrase";
        values.reject("cert", "and key are not a certificate and a private key", hint);
    }
    identity
}
