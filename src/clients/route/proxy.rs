//! Which proxy a request goes through. Each peer is reached as its own tools would reach it.

use std::net::IpAddr;

use ipnet::IpNet;
use reqwest::Url;

use crate::base::error::{Error, Result};
use crate::config::inventory;

const SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rules {
    /// Python's, and so the `openstack` command's.
    Requests,
    /// Those of `oc` and of Ignition.
    Go,
}

/// Has no `Debug`, because a proxy's URL may hold a password.
#[derive(Clone)]
pub struct Proxies {
    rules: Rules,
    http: Option<Setting>,
    https: Option<Setting>,
    exceptions: String,
    /// For what none of the above applies to.
    last_resort: Option<Url>,
}

#[derive(Clone)]
struct Setting {
    /// The variable or key that gave it.
    origin: String,
    url: String,
}

impl Setting {
    fn parse(&self) -> Result<Url> {
        let scheme = if self.url.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{}", self.url.trim())).ok();
        url.filter(|url| url.has_host() && SCHEMES.contains(&url.scheme())).ok_or_else(|| {
            Error::refused(format!("{} is not a proxy's URL", self.origin))
                .hint("Write it like http://proxy.example:3128, with any special character of a password escaped")
        })
    }
}

impl Proxies {
    pub(super) fn for_openstack() -> Self {
        Self::from_variables(Rules::Requests, &|name| std::env::var(name).ok())
    }

    pub(super) fn for_kubernetes() -> Self {
        Self::from_variables(Rules::Go, &|name| std::env::var(name).ok())
    }

    /// As Ignition will choose. It uses the HTTP proxy for HTTPS too, unless that has its own.
    pub fn for_guest(proxy: &inventory::Proxy) -> Self {
        let setting = |url: &String| Setting { origin: "os_ignition_proxy".to_owned(), url: url.clone() };
        let (http, https) = (proxy.http.as_ref(), proxy.https.as_ref());
        let exceptions = proxy.no_proxy.join(",");
        Self {
            rules: Rules::Go,
            http: http.map(setting),
            https: https.or(http).map(setting),
            exceptions,
            last_resort: None,
        }
    }

    pub(super) fn or_else(self, last_resort: Option<Url>) -> Self {
        Self { last_resort, ..self }
    }

    fn from_variables(rules: Rules, variable: &dyn Fn(&str) -> Option<String>) -> Self {
        let spellings = |lower: &str| {
            let (lower, upper) = (lower.to_owned(), lower.to_uppercase());
            let names = if rules == Rules::Requests { [lower, upper] } else { [upper, lower] };
            names.into_iter().filter_map(|origin| Some(Setting { url: variable(&origin)?, origin }))
        };
        let filled = |setting: &Setting| !setting.url.is_empty();
        // In Python an empty `https_proxy` cancels `HTTPS_PROXY`.
        let first = |name| spellings(name).next().filter(filled);
        let proxy = |name| match rules {
            Rules::Requests => first(name).or_else(|| first("all_proxy")),
            Rules::Go => spellings(name).find(filled),
        };
        let exceptions = spellings("no_proxy").find(filled).map(|setting| setting.url).unwrap_or_default();
        Self { rules, http: proxy("http_proxy"), https: proxy("https_proxy"), exceptions, last_resort: None }
    }

    /// `None` means directly.
    pub(super) fn choose(&self, target: &Url) -> Result<Option<Url>> {
        let setting = if target.scheme() == "https" { &self.https } else { &self.http };
        setting.as_ref().filter(|_| !self.exempts(target)).map(Setting::parse).transpose()
    }

    pub fn into_reqwest(self) -> reqwest::Proxy {
        reqwest::Proxy::custom(move |target| self.choose(target).ok().flatten().or_else(|| self.last_resort.clone()))
    }

    fn exempts(&self, target: &Url) -> bool {
        let (host, port) = (target.host_str().unwrap_or_default(), target.port_or_known_default());
        let address = address_in(host);
        let is_local = host == "localhost" || address.is_some_and(|address| address.is_loopback());
        let covers = |entry: &str| {
            if let Ok(network) = entry.parse::<IpNet>() {
                return address.is_some_and(|address| network.contains(&address));
            }
            let with_port = entry.rsplit_once(':').filter(|_| address_in(entry).is_none());
            let (name, wanted_port) = with_port.map_or((entry, None), |(name, port)| (name, Some(port)));
            let is_named = if address.is_some() { address_in(name) == address } else { self.names(name, host) };
            entry == "*" || is_named && wanted_port.is_none_or(|wanted| wanted.parse().ok() == port)
        };
        self.rules == Rules::Go && is_local || self.exceptions.to_lowercase().split(',').map(str::trim).any(covers)
    }

    /// Only whole labels count, although to requests `ample.com` also covers `example.com`.
    fn names(&self, name: &str, host: &str) -> bool {
        let below_only = name.strip_prefix('.').or(name.strip_prefix("*.")).filter(|_| self.rules == Rules::Go);
        let domain = below_only.unwrap_or(name.trim_start_matches('.'));
        let above = host.strip_suffix(domain).filter(|_| !domain.is_empty());
        above.is_some_and(|above| above.ends_with('.') || above.is_empty() && below_only.is_none())
    }
}

fn address_in(host: &str) -> Option<IpAddr> {
    super::bare(host).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The proxy's host under requests' rules and under Go's.
    fn chosen(variables: &[(&str, &str)], target: &str) -> [Option<String>; 2] {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, it)| it.to_string());
        [Rules::Requests, Rules::Go].map(|rules| {
            let proxy = Proxies::from_variables(rules, &variable).choose(&target.parse().unwrap()).unwrap();
            proxy.map(|url| url.host_str().unwrap().to_owned())
        })
    }

    #[test]
    fn no_proxy_is_read_as_each_peers_own_tools_read_it() {
        for (no_proxy, target, direct) in [
            ("example.com", "api.demo.example.com:6443", [true, true]),
            ("other, EXAMPLE.com,", "example.com", [true, true]),
            ("other,", "example.com.", [false, false]),
            ("ample.com", "example.com", [false, false]),
            (".example.com", "example.com", [true, false]),
            (".example.com", "a.example.com", [true, true]),
            ("*.example.com", "a.example.com", [false, true]),
            ("cloud:5000", "cloud:5000", [true, true]),
            ("cloud:5000", "cloud:9292", [false, false]),
            ("*", "192.0.2.1", [true, true]),
            ("192.0.2.0/24", "192.0.2.1", [true, true]),
            ("2.1", "192.0.2.1", [false, false]),
            ("2001:db8::1", "[2001:db8:0::1]:6443", [true, true]),
            ("[2001:db8::1]:443", "[2001:db8::1]:6443", [false, false]),
            ("", "127.0.0.1", [false, true]),
            ("", "localhost", [false, true]),
        ] {
            let proxies = chosen(&[("HTTPS_PROXY", "p:3128"), ("NO_PROXY", no_proxy)], &format!("https://{target}"));
            assert_eq!(proxies.map(|proxy| proxy.is_none()), direct, "{target} with NO_PROXY={no_proxy}");
        }
    }

    #[test]
    fn each_has_its_own_order_of_variables() {
        for (variables, expected) in [
            ([("https_proxy", "lower"), ("HTTPS_PROXY", "upper")], [Some("lower"), Some("upper")]),
            ([("https_proxy", ""), ("HTTPS_PROXY", "upper")], [None, Some("upper")]),
            ([("http_proxy", "plain"), ("ALL_PROXY", "socks5h://all")], [Some("all"), None]),
        ] {
            assert_eq!(chosen(&variables, "https://cloud").each_ref().map(Option::as_deref), expected);
        }
    }
}
