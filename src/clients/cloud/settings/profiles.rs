//! Vendors' profiles, by name or by URL, and what they say that changes `upi`'s work.

use reqwest::Url;

use super::tls::Tls;
use super::values::Values;
use crate::base::error::{Error, Result};
use crate::base::events::Events;
use crate::base::stop::Stop;
use crate::clients::cloud::catalog::web_url;
use crate::clients::cloud::throttle::Priority;
use crate::clients::cloud::transport::{Call, Redirects, Transport, client};
use crate::clients::cloud::trust::Trust;
use crate::clients::cloud::{Request, Service};
use crate::clients::route::Route;
use crate::config::files::yaml::{self, Node};

const BUILT_IN: &str = include_str!("profiles.yaml");
const WELL_KNOWN: &str = "/.well-known/openstack/api";
const LARGEST_PROFILE: usize = 1 << 20;
/// A web site has no say in which certificates are trusted, or which of this machine's files are read.
const LOCAL_KEYS: [&str; 5] = ["verify", "insecure", "cacert", "cert", "key"];

/// What it takes to fetch a profile.
#[derive(Clone, Copy)]
pub struct Network<'a> {
    pub route: &'a Route,
    pub events: &'a Events,
    pub stop: &'a Stop,
}

/// Lays the profile under `values`, and returns whether there is one. `own` has the cloud's own keys.
pub(super) async fn apply(name: &str, own: Values, values: &mut Values, network: Network<'_>) -> Result<bool> {
    let table = yaml::parse("the built-in profiles", BUILT_IN)?;
    let mut built_in = table.get(name).map(|profile| (name, profile));
    if let Some(url) = web_url(built_in.and_then(|(_, profile)| profile.get("profile")?.text()).unwrap_or(name)) {
        let (origin, document) = fetch(url, own, network).await?;
        let mut profile = document.get("profile").cloned().unwrap_or_default();
        for key in LOCAL_KEYS {
            profile.put(&[key], None);
            profile.put(&["auth", key], None);
        }
        values.overlay(&origin, &profile);
        let called = document.get("name").and_then(Node::text);
        built_in = table.entries().iter().find(|(it, _)| Some(&**it) == called).map(|(it, profile)| (&**it, profile));
    } else if built_in.is_none() {
        return Ok(false);
    }
    if let Some((name, profile)) = built_in {
        values.overlay(&format!("the profile {name}"), profile);
    }
    values.has_vendors_keys = true;
    let why = values.text("message").map(|message| format!(": {message}")).unwrap_or_default();
    match values.text("status").as_deref() {
        Some("shutdown") => Err(Error::refused(format!("the cloud of the profile `{name}` has shut down{why}"))
            .hint("Remove `profile` from clouds.yaml, and write the auth_url that you were given")),
        Some("deprecated") => {
            values.warnings.extend(Error::refused(format!("the profile `{name}` is deprecated{why}")).problems);
            Ok(true)
        }
        _ => Ok(true),
    }
}

async fn fetch(mut url: Url, mut own: Values, Network { route, events, stop }: Network<'_>) -> Result<(String, Node)> {
    url = Url::parse(&format!("{}{WELL_KNOWN}", url.origin().ascii_serialization())).unwrap_or(url);
    let fetched = async {
        stop.or_abandon(route.check_way_to(&url)).await??;
        let Tls { ca_certificates, verify, .. } = Tls::read(&mut own);
        let client = client(&Trust::new(&ca_certificates, verify, verify), None, route.proxies()?, |builder| builder)?;
        let (transport, request) = (Transport::new(events.clone(), 1, None), Request::get(Service::Identity, &[]));
        let (peer, redirects, priority) = ("the vendor's site", Redirects::WithoutToken, Priority::Urgent);
        let call = Call { client: &client, peer, request: &request, url: &url, token: None, redirects, priority };
        let retry = transport.retry(&request, &url, stop).first_contact().brief(true);
        let body = transport.persist(call, retry, stop).await?.body;
        if body.len() > LARGEST_PROFILE {
            return Err(Error::failed(format!("it is over {} MiB", LARGEST_PROFILE >> 20)));
        }
        let document = yaml::parse(url.as_str(), &String::from_utf8_lossy(&body))?;
        match document.get("profile").is_some_and(|profile| !profile.entries().is_empty()) {
            true => Ok(document),
            false => Err(Error::failed("it holds no `profile`")),
        }
    };
    let document = fetched.await.map_err(|mut error: Error| {
        let hint = "Check `profile` in clouds.yaml, or write the vendor's auth_url in its place";
        error.problems.iter_mut().for_each(|problem| problem.hint = Some(hint.to_owned()));
        error.context(format!("cannot read the profile at {url}"))
    })?;
    Ok((url.into(), document))
}

/// How a vendor's cloud departs from plain OpenStack. The user's own cloud may say so too.
#[derive(Debug, Clone)]
pub struct Habits {
    /// `image_format`, where it is set.
    pub image_format: Option<String>,
    /// The installer knows no profile but those of clouds-public.yaml.
    pub(super) is_from_vendor: bool,
    pub uploads_by_tasks: bool,
    pub requires_floating_ip: bool,
    pub has_floating_ips: bool,
    pub has_security_groups: bool,
}

impl Habits {
    pub(super) fn read(values: &mut Values) -> Self {
        let mut from_neutron = |key| values.text(key).is_none_or(|source| source.eq_ignore_ascii_case("neutron"));
        Self {
            has_floating_ips: from_neutron("floating_ip_source"),
            has_security_groups: from_neutron("secgroup_source"),
            image_format: values.text("image_format"),
            is_from_vendor: values.has_vendors_keys,
            uploads_by_tasks: values.boolean("image_api_use_tasks").unwrap_or(false),
            requires_floating_ip: values.boolean("requires_floating_ip").unwrap_or(false),
        }
    }
}
