//! The four ports that OpenShift needs balanced, and how each provider is asked for them.

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::config::inventory::Provider;
use crate::openstack::floating_ip::{API, INGRESS};
use crate::openstack::owner::Owner;

/// As OpenShift's own balancer. Amphora's 50 s would cut every watch.
const IDLE_MILLISECONDS: u32 = 24 * 60 * 60 * 1000;
/// An API server must be dropped within 30 s of failing its check.
const CHECK_SECONDS: u8 = 10;
const CHECKS_IN_A_ROW: u8 = 2;
const ROUTER_STATISTICS: u16 = 1936;

/// Who may connect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Nodes,
    /// The nodes and `os_api_sources`, or without that key anyone.
    ApiSources,
    /// Anyone, unless the listener has been narrowed by hand.
    Public,
}

#[derive(Debug)]
pub struct Service {
    suffix: &'static str,
    /// That of its balancer.
    pub purpose: &'static str,
    pub port: u16,
    pub audience: Audience,
    check_path: &'static str,
}

pub static SERVICES: [Service; 4] = [
    Service { suffix: "api", purpose: API, port: 6443, audience: Audience::ApiSources, check_path: "/readyz" },
    Service { suffix: "config-server", purpose: API, port: 22623, audience: Audience::Nodes, check_path: "/healthz" },
    Service { suffix: "http", purpose: INGRESS, port: 80, audience: Audience::Public, check_path: "/healthz/ready" },
    Service { suffix: "https", purpose: INGRESS, port: 443, audience: Audience::Public, check_path: "/healthz/ready" },
];

pub fn of(purpose: &str) -> impl Iterator<Item = &'static Service> {
    SERVICES.iter().filter(move |service| service.purpose == purpose)
}

impl Service {
    /// Of its listener, its pool and its monitor.
    pub fn name(&self, owner: &Owner) -> String {
        owner.named(self.suffix).unwrap_or_default()
    }

    /// A proxy hides the client from the nodes' security groups, so its listener has to turn strangers away.
    /// OVN keeps the client's address, and has no such setting.
    pub fn listener(&self, provider: Provider, nodes: IpNet, api_sources: &[IpNet]) -> Value {
        if provider == Provider::Ovn {
            return json!({});
        }
        let mut fields = json!({"timeout_client_data": IDLE_MILLISECONDS, "timeout_member_data": IDLE_MILLISECONDS});
        let others = api_sources.iter().copied().filter(|source| source.addr().is_ipv4() && *source != nodes);
        match self.audience {
            Audience::Nodes => fields["allowed_cidrs"] = json!([nodes]),
            Audience::ApiSources if api_sources.is_empty() => fields["allowed_cidrs"] = Value::Null,
            Audience::ApiSources => fields["allowed_cidrs"] = json!(Vec::from_iter(others.chain([nodes]))),
            Audience::Public => {}
        }
        fields
    }

    pub fn pool(&self, provider: Provider) -> Value {
        let algorithm = if provider == Provider::Ovn { "SOURCE_IP_PORT" } else { "ROUND_ROBIN" };
        json!({"lb_algorithm": algorithm, "session_persistence": null})
    }

    /// OVN can only try to connect.
    pub fn monitor_type(&self, provider: Provider) -> &'static str {
        match provider {
            Provider::Ovn => "TCP",
            Provider::Amphora if self.purpose == API => "HTTPS",
            Provider::Amphora => "HTTP",
        }
    }

    pub fn monitor(&self, provider: Provider) -> Value {
        let timeout = if self.purpose == API { CHECK_SECONDS } else { CHECK_SECONDS / 2 };
        let mut fields = json!({
            "delay": CHECK_SECONDS, "timeout": timeout, "max_retries": CHECKS_IN_A_ROW, "max_retries_down": CHECKS_IN_A_ROW,
        });
        if provider == Provider::Amphora {
            (fields["http_method"], fields["url_path"]) = ("GET".into(), self.check_path.into());
            fields["expected_codes"] = "200".into();
        }
        fields
    }

    /// Where a member is checked, if not on the port that it serves.
    pub fn monitor_port(&self, provider: Provider) -> Option<u16> {
        (provider == Provider::Amphora && self.purpose == INGRESS).then_some(ROUTER_STATISTICS)
    }
}
