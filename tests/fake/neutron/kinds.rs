//! Neutron's resources, their attributes and its extensions.

use std::sync::LazyLock;

use serde_json::{Value, json};

/// What an old cloud has, and OpenShift needs.
pub const BASIC_EXTENSIONS: &[&str] = &[
    "allowed-address-pairs",
    "binding",
    "external-net",
    "net-mtu",
    "pagination",
    "port-security",
    "project-id",
    "quotas",
    "router",
    "security-group",
    "standard-attr-description",
    "standard-attr-revisions",
    "standard-attr-tag",
    "standard-attr-timestamp",
    "subnet_allocation",
];

pub const FURTHER_EXTENSIONS: &[&str] = &[
    "filter-validation",
    "net-mtu-writable",
    "port-security-groups-filtering",
    "quota_details",
    "revision-if-match",
    "sorting",
    "tag-creation",
    "trunk",
    "trunk-details",
];

const READ_ONLY: &[&str] = &[
    "id",
    "tags",
    "project_id",
    "tenant_id",
    "network_id",
    "cidr",
    "ip_version",
    "status",
    "floating_ip_address",
    "created_at",
    "updated_at",
    "revision_number",
    "subnets",
    "availability_zone_hints",
    "subnetpool_id",
    "ipv6_ra_mode",
    "ipv6_address_mode",
    "sub_ports",
    "floating_network_id",
    "router_id",
];

/// Spelt as Neutron's error types spell them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Network,
    Subnet,
    Subnetpool,
    Router,
    Port,
    Trunk,
    FloatingIP,
    SecurityGroup,
    SecurityGroupRule,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Network,
        Self::Subnet,
        Self::Subnetpool,
        Self::Router,
        Self::Port,
        Self::Trunk,
        Self::FloatingIP,
        Self::SecurityGroup,
        Self::SecurityGroupRule,
    ];

    pub fn at(collection: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.plural() == collection.replace('-', "_"))
    }

    pub fn singular(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::Subnet => "subnet",
            Self::Subnetpool => "subnetpool",
            Self::Router => "router",
            Self::Port => "port",
            Self::Trunk => "trunk",
            Self::FloatingIP => "floatingip",
            Self::SecurityGroup => "security_group",
            Self::SecurityGroupRule => "security_group_rule",
        }
    }

    /// The one without which Neutron has no such collection.
    pub fn extension(self) -> Option<&'static str> {
        match self {
            Self::Router | Self::FloatingIP => Some("router"),
            Self::Trunk => Some("trunk"),
            _ => None,
        }
    }

    pub fn is_read_only(self, key: &str) -> bool {
        READ_ONLY.contains(&key)
            || matches!((self, key), (Self::SecurityGroupRule, _) | (Self::Trunk, "port_id"))
            || matches!((self, key), (Self::SecurityGroup | Self::Subnetpool, "shared"))
    }

    /// Neutron's default policy lets no member update these.
    pub fn is_administrators(self, key: &str) -> bool {
        ["shared", "router:external", "is_default", "mac_address"].contains(&key)
            || self == Self::Network && key.starts_with("provider:")
    }

    pub fn plural(self) -> String {
        format!("{}s", self.singular())
    }

    /// The attributes of this kind alone. Any other in a request is refused.
    pub fn defaults(self) -> &'static Value {
        static DEFAULTS: LazyLock<[Value; 9]> = LazyLock::new(|| Kind::ALL.map(Kind::attributes));
        &DEFAULTS[self as usize]
    }

    fn attributes(self) -> Value {
        match self {
            Self::Network => json!({
                "admin_state_up": true, "mtu": null, "status": "ACTIVE", "subnets": [], "shared": false,
                "port_security_enabled": true, "router:external": false, "is_default": false,
                "availability_zone_hints": [], "provider:network_type": null, "provider:physical_network": null,
                "provider:segmentation_id": null,
            }),
            Self::Subnet => json!({
                "network_id": null, "ip_version": null, "subnetpool_id": null, "enable_dhcp": true, "cidr": null,
                "ipv6_ra_mode": null, "ipv6_address_mode": null, "gateway_ip": null, "allocation_pools": [],
                "host_routes": [], "dns_nameservers": [], "service_types": [],
            }),
            Self::Subnetpool => json!({
                "prefixes": [], "default_prefixlen": "8", "min_prefixlen": "8", "max_prefixlen": "32", "ip_version": 4,
                "shared": false, "is_default": false,
            }),
            Self::Router => json!({
                "admin_state_up": true, "status": "ACTIVE", "external_gateway_info": null, "routes": [],
                "availability_zone_hints": [],
            }),
            Self::Port => json!({
                "network_id": null, "mac_address": null, "admin_state_up": true, "status": "DOWN", "device_id": "",
                "device_owner": "", "fixed_ips": [], "binding:vnic_type": "normal", "port_security_enabled": true,
                "security_groups": [], "allowed_address_pairs": [], "extra_dhcp_opts": [],
            }),
            Self::Trunk => json!({"admin_state_up": true, "port_id": null, "status": "DOWN", "sub_ports": []}),
            Self::FloatingIP => json!({
                "floating_ip_address": null, "floating_network_id": null, "router_id": null, "port_id": null,
                "fixed_ip_address": null, "status": "DOWN",
            }),
            Self::SecurityGroup => json!({"stateful": true, "shared": false}),
            Self::SecurityGroupRule => json!({
                "security_group_id": null, "ethertype": "IPv4", "direction": null, "protocol": null,
                "port_range_min": null, "port_range_max": null, "remote_ip_prefix": null, "remote_group_id": null,
                "remote_address_group_id": null,
            }),
        }
    }
}
