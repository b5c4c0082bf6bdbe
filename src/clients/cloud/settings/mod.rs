//! How to reach one cloud, read from the same places and by the same rules as openstacksdk.

mod credentials;
mod factors;
mod oauth;
mod other_login;
mod profiles;
mod sources;
mod tls;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use credentials::{Credentials, Method};
pub(super) use factors::{Factor, Factors};
pub(super) use oauth::{Client, Endpoint, Federation, GrantType, Provider};
pub use profiles::{Habits, Network};
use reqwest::Url;
use serde_json::{Map, Value, json};
use sources::Environment;
use tls::Tls;
use values::{Entry, Values};

use super::catalog::web_url;
use super::service::Service;
use crate::base::error::{Error, Problem, Result};
use crate::base::person::Person;
use crate::config::files::yaml::{self, Node};

const LONGEST_API_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Settings {
    /// The cloud's name in `clouds.yaml`, or `envvars`.
    pub name: String,
    pub warnings: Vec<Problem>,
    /// Who is asked for a one-time code, and from whom the secrets that a login gets are hidden.
    pub person: Option<Arc<dyn Person>>,
    pub(super) auth_url: Url,
    pub(super) credentials: Credentials,
    pub(super) region: Option<String>,
    pub(super) interface: &'static str,
    pub(super) services: BTreeMap<Service, ServiceSettings>,
    pub(super) tls: Tls,
    pub(super) api_timeout: Option<Duration>,
    pub(super) habits: Habits,
    shown: Value,
}

/// `has_<service>`, `<service>_endpoint_override`, `<service>_interface` and `<service>_region_name`.
#[derive(Clone)]
pub(super) struct ServiceSettings {
    pub turned_off: bool,
    pub endpoint: Option<String>,
    pub interface: Option<&'static str>,
    pub region: Option<String>,
}

impl Settings {
    /// The cloud that `--cloud` names, else `OS_CLOUD`, else `metadata.json`, else the `OS_*` variables.
    pub async fn load(
        flag: Option<&str>,
        from_metadata: Option<&str>,
        network: Network<'_>,
    ) -> Result<Option<Settings>> {
        let mut values = Environment::of_process().find(flag, from_metadata, network).await?;
        values.iter_mut().for_each(credentials::add_secrets_from_variables);
        values.map(Settings::resolve).transpose()
    }

    /// A cloud from these keys of `clouds.yaml` alone, which no file or variable can add to.
    pub fn explicit(origin: &str, keys: &[(&str, &String)]) -> Result<Settings> {
        let mut values = Values::new(origin);
        for (key, text) in keys {
            let node = Node::new(0, yaml::Value::Scalar { text: text.to_string(), quoted: true });
            values.set(key, Entry { node, origin: origin.to_owned() });
        }
        Settings::resolve(values)
    }

    fn resolve(mut values: Values) -> Result<Settings> {
        values.reject_misspelling_of("region_name");
        let region = values.text("region_name");
        let auth_url = auth_url(&mut values, region.as_deref());
        let credentials = Credentials::read(&mut values);
        let interface = read_interface(&mut values, &["interface", "endpoint_type"]).unwrap_or("public");
        let services: BTreeMap<_, _> = Service::ALL.map(|service| (service, read_service(&mut values, service))).into();
        let tls = Tls::read(&mut values);
        let (api_timeout, habits) = (api_timeout(&mut values), Habits::read(&mut values));

        let (Some(auth_url), Some(credentials), true) = (auth_url, credentials, values.problems.is_empty()) else {
            return Err(Error { class: crate::base::error::Class::Refused, problems: values.problems });
        };
        let overrides: Map<String, Value> = services
            .iter()
            .filter_map(|(service, own)| Some((service.types().next()?.to_owned(), own.endpoint.clone()?.into())))
            .collect();
        let turned_off: Vec<String> =
            services.iter().filter(|(_, own)| own.turned_off).map(|(it, _)| it.key()).collect();
        let mut shown = json!({
            "name": values.cloud,
            "auth_url": values.text("auth_url").map(|url| fill_in_region(&url, region.as_deref())),
            "auth_type": credentials.auth_type,
            "region_name": region,
            "interface": interface,
            "verify": tls.verify,
            "endpoint_overrides": overrides,
            "turned_off": turned_off,
            "sources": values.sources,
        });
        for key in credentials::NAMING_KEYS.into_iter().chain(["cacert", "cert", "key"]) {
            if let Some(text) = values.text(key) {
                shown[key] = text.into();
            }
        }
        let Values { cloud: name, warnings, .. } = values;
        Ok(Settings {
            name,
            warnings,
            person: None,
            auth_url,
            credentials,
            region,
            interface,
            services,
            tls,
            api_timeout,
            habits,
            shown,
        })
    }

    /// For `upi config`. Holds no secret.
    pub fn shown(&self) -> Value {
        self.shown.clone()
    }

    /// Each certificate of `cacert` as a PEM of its own.
    pub fn ca_certificates(&self) -> &[String] {
        &self.tls.ca_certificates
    }

    /// What must never be printed.
    pub fn secrets(&self) -> Vec<String> {
        self.credentials.secrets()
    }

    /// Whether `openshift-install` and the cluster can log in with these settings, now and later.
    pub fn installer_can_log_in(&self) -> bool {
        self.credentials.suit_the_installer() && !self.habits.is_from_vendor
    }
}

/// Vendors' profiles have `{region_name}` in their URL.
fn fill_in_region(url: &str, region: Option<&str>) -> String {
    url.replace("{region_name}", region.unwrap_or_default())
}

fn auth_url(values: &mut Values, region: Option<&str>) -> Option<Url> {
    let text = values.required("auth_url")?;
    checked_url(values, "auth_url", &fill_in_region(&text, region))
}

fn checked_url(values: &mut Values, key: &str, text: &str) -> Option<Url> {
    let url = web_url(text).filter(|url| url.username().is_empty() && url.password().is_none());
    if url.is_none() {
        values.reject(key, "is not a plain http or https URL", "write it like https://cloud.example:13000/v3");
    }
    url
}

fn read_interface(values: &mut Values, keys: &[impl AsRef<str>]) -> Option<&'static str> {
    let (key, text) = values.first(keys)?;
    let name = text.trim().to_lowercase();
    let name = name.strip_suffix("url").unwrap_or(&name);
    let interface = ["public", "internal", "admin"].into_iter().find(|known| *known == name);
    if interface.is_none() {
        values.reject(&key, &format!("is `{text}`"), "use public, internal or admin");
    }
    interface
}

fn read_service(values: &mut Values, service: Service) -> ServiceSettings {
    let keys = |suffixes: &[&str]| -> Vec<String> {
        let prefixes = service.types().map(|kind| kind.replace('-', "_"));
        prefixes.flat_map(|prefix| suffixes.iter().map(move |suffix| format!("{prefix}_{suffix}"))).collect()
    };
    let region = values.first(&keys(&["region_name"])).map(|(_, region)| region);
    let place = region.clone().or_else(|| values.text("region_name"));
    let endpoint = values.first(&keys(&["endpoint_override", "endpoint"]));
    let endpoint = endpoint.map(|(key, text)| (key, fill_in_region(&text, place.as_deref())));
    let switch = service.types().find_map(|kind| values.boolean(&format!("has_{}", kind.replace('-', "_"))));
    ServiceSettings {
        turned_off: switch == Some(false) && service != Service::Identity,
        endpoint: endpoint.filter(|(key, text)| checked_url(values, key, text).is_some()).map(|(_, text)| text),
        interface: read_interface(values, &keys(&["interface", "endpoint_type"])),
        region,
    }
}

fn api_timeout(values: &mut Values) -> Option<Duration> {
    let seconds =
        values.text("api_timeout")?.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let timeout = seconds.filter(|timeout| !timeout.is_zero());
    if timeout.is_none() {
        values.reject("api_timeout", "is not a positive number", "give it in seconds");
    }
    timeout.map(|timeout| timeout.min(LONGEST_API_TIMEOUT))
}
