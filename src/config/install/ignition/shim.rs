//! The bootstrap server's user data: a small config that fetches the large one.

use ring::digest::{SHA512, digest};
use serde_json::{Map, Value, json};

use super::config::{Config, data_url};
use super::{add_bootstrap_parts, single_certificates, within_user_data_limit};
use crate::base::error::Result;
use crate::config::inventory::{Machine, Proxy};

const TEMPLATE: &[u8] = include_bytes!("../../../../ignition/bootstrap-shim.json");

pub struct Shim<'a> {
    pub source: &'a str,
    pub token: Option<&'a str>,
    /// What `source` serves, for Ignition to verify it by. Empty means no verification.
    pub content: &'a [u8],
    /// What Ignition is to trust, in PEM.
    pub roots: &'a [String],
    /// The cloud's CA, which only `extra` needs.
    pub ca_certificates: &'a [String],
    pub proxy: Option<&'a Proxy>,
    /// Set when `source` serves the installer's file untouched, so that the shim has to carry the
    /// host name, the cloud's CA and the snippets.
    pub extra: Option<&'a Machine>,
}

impl Shim<'_> {
    pub fn render(&self) -> Result<Vec<u8>> {
        let mut config = Config::parse("the shim's template".to_owned(), TEMPLATE.to_vec())?;
        config.merge(json!({"ignition": {"config": {"merge": [self.resource()]}}}));
        // Older Ignition trusts only the first certificate of an entry.
        for certificate in single_certificates(self.roots) {
            let authority = json!({"source": data_url(certificate.as_bytes())});
            config.merge(json!({"ignition": {"security": {"tls": {"certificateAuthorities": [authority]}}}}));
        }
        if let Some(proxy) = self.proxy {
            let urls = [("httpProxy", &proxy.http), ("httpsProxy", &proxy.https)];
            let urls = urls.into_iter().filter_map(|(key, url)| Some((key, json!(url.as_ref()?))));
            let settings: Value = urls.chain([("noProxy", json!(proxy.no_proxy))]).collect();
            config.merge(json!({"ignition": {"proxy": settings}}));
        }
        if let Some(machine) = self.extra {
            add_bootstrap_parts(&mut config, machine, self.ca_certificates)?;
        }
        within_user_data_limit(config.to_bytes(), "the bootstrap server")
    }

    fn resource(&self) -> Map<String, Value> {
        let mut resource = Map::from_iter([("source".to_owned(), self.source.into())]);
        if let Some(token) = self.token {
            resource.insert("httpHeaders".to_owned(), json!([{"name": "X-Auth-Token", "value": token}]));
        }
        if !self.content.is_empty() {
            let hash = data_encoding::HEXLOWER.encode(digest(&SHA512, self.content).as_ref());
            resource.insert("verification".to_owned(), json!({"hash": format!("sha512-{hash}")}));
        }
        resource
    }
}
