//! The validated description of a cluster. Comments name the inventory keys behind each field.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::Serialize;

/// Where the installer puts the VIPs unless it is told otherwise, counted from the subnet's own address.
pub const API_OFFSET: u32 = 5;
pub const INGRESS_OFFSET: u32 = 7;
/// Where the allocation pool starts. The VIPs lie below it, out of DHCP's reach.
pub const POOL_OFFSET: u32 = 10;

/// The installer's own minimums: vCPUs, and MiB of memory.
pub const MASTER_MINIMUM: (u64, u64) = (4, 16_384);
pub const WORKER_MINIMUM: (u64, u64) = (2, 8_192);
pub const RECOMMENDED_DISK_GIB: u64 = 100;

/// The address `offset` after the range's own.
pub fn nth_address(range: Ipv4Net, offset: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(range.network().to_bits().saturating_add(offset))
}

#[derive(Debug, Clone, PartialEq)]
pub struct Cluster {
    pub generation: Generation,
    /// `os_platform`, or what the installer's files say.
    pub platform: Platform,
    /// From `metadata.json`. Only the newer generations can be without it.
    pub infra_id: Option<String>,
    /// `os_net_id`, from `netid.json`.
    pub net_id: Option<String>,
    pub network: Network,
    pub security: Security,
    /// The masters' settings with `os_bootstrap` on top. Its count is 1 and its name `bootstrap`.
    pub bootstrap: Pool,
    /// `os_cp_nodes_number`, `os_flavor_master` and `os_control_plane`. Named `master`.
    pub masters: Pool,
    /// First `worker` (`os_compute_nodes_number`, `os_flavor_worker`, `os_compute`), even when its
    /// count is 0, then `os_compute_pools`.
    pub workers: Vec<Pool>,
    /// `os_image_source`: where to get the image that `os_image_rhcos` names.
    pub image: Option<ImageSource>,
    /// `os_dns_zone`: the Designate zone that holds the two records.
    pub dns_zone: Option<String>,
    pub ignition: Ignition,
    /// `os_hooks`.
    pub hooks: Vec<Hook>,
    /// `os_checks`: the user's own checks for `upi test`.
    pub checks: Vec<UserCheck>,
    /// `os_disposable`.
    pub disposable: bool,
    /// `os_protected`: `down` and `reap` refuse the cluster. Without the key, the cluster's record stands.
    pub protected: Option<bool>,
    /// `nova`, with its Jinja resolved. The `nova` module reads it.
    pub nova: Option<Block>,
    /// `os_api_address`: where to connect for the API's name.
    pub api_address: Option<IpAddr>,
    /// `os_jump_host`.
    pub jump_host: Option<super::JumpHost>,
    /// The label of the credential in `auth/clouds.yaml`.
    pub credential: Option<String>,
    /// `--kubeconfig`, which no inventory can set.
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Generation {
    /// Up to 4.14: the network's names come from the infra ID.
    #[serde(rename = "4.14")]
    InfraId,
    /// Early 4.15: they are in the inventory.
    #[serde(rename = "4.15")]
    Named,
    /// Up to 4.21: they come from `netid.json`.
    #[serde(rename = "4.21")]
    NetId,
}

/// What the installer is told that the machines run on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Platform {
    OpenStack,
    /// The cluster runs no VIPs, name server or cloud controller, and holds no cloud credential.
    None,
}

/// Who serves the API's and the ingress address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Balancer {
    /// The nodes themselves, which takes VIP ports and address pairs.
    BuiltIn,
    UserManaged,
    /// Without a provider, the cloud's default.
    Octavia(Option<Provider>),
}

impl Balancer {
    pub fn is_octavia(self) -> bool {
        matches!(self, Balancer::Octavia(_))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Provider {
    Amphora,
    Ovn,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Network {
    pub names: NetworkNames,
    /// `os_subnet_range`. Absent in single-stack IPv6, and optional beside `os_machines_subnet`.
    pub ipv4: Option<Ipv4Net>,
    /// Present only when IPv6 is switched on, by the generation's own switch or `os_dualstack`.
    pub ipv6: Option<Ipv6Subnet>,
    /// `os_machines_subnet` and `os_machines_subnet6`, by name or ID. With any, `upi` makes no
    /// network, subnet or router.
    pub existing_subnets: Vec<String>,
    /// `os_external_network`.
    pub external: Option<String>,
    /// `os_create_router`, which defaults to having an external network and no existing subnet.
    pub router: bool,
    /// `os_external_dns`. `None` leaves the subnet's resolvers alone.
    pub resolvers: Option<Vec<IpAddr>>,
    /// `os_network_mtu`.
    pub mtu: Option<u32>,
    /// `os_apiVIP`, `os_apiVIP6`, `os_api_fip`.
    pub api: Vip,
    /// `os_ingressVIP`, `os_ingressVIP6`, `os_ingress_fip`.
    pub ingress: Vip,
    /// `os_bootstrap_fip`.
    pub bootstrap_floating: Option<Floating>,
    /// `os_load_balancer` and `os_octavia`.
    pub balancer: Balancer,
    pub kuryr: Option<Kuryr>,
}

/// As the generation's playbooks name them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NetworkNames {
    pub network: String,
    pub subnet: String,
    pub subnet6: String,
    pub router: String,
    pub api_port: String,
    pub ingress_port: String,
}

/// `os_subnet6_range`, `os_subnet6_address_mode`, `os_subnet6_router_advertisements_mode`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ipv6Subnet {
    pub range: Ipv6Net,
    pub address_mode: String,
    pub ra_mode: String,
}

impl Ipv6Subnet {
    /// Whether each address follows from its port's MAC, so that Neutron lets nobody choose one.
    pub fn assigns_addresses_itself(&self) -> bool {
        self.address_mode != "dhcpv6-stateful"
    }
}

/// `service_subnet6_range`, `cluster_network6_cidr`, `cluster_network6_prefix`: for the installer alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Overlay6 {
    pub services: Ipv6Net,
    pub pods: Ipv6Net,
    pub host_prefix: u8,
}

/// An absent address is left for Neutron to pick, or, for IPv4 on an existing subnet whose range the
/// inventory does not give, is offset 5 or 7 of that subnet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Vip {
    pub ipv4: Option<Ipv4Addr>,
    pub ipv6: Option<Ipv6Addr>,
    pub floating: Option<Floating>,
}

impl Vip {
    /// The fixed ones that the inventory gives, IPv4 first.
    pub fn addresses(self) -> Vec<IpAddr> {
        self.ipv4.map(IpAddr::from).into_iter().chain(self.ipv6.map(IpAddr::from)).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Floating {
    /// Allocated by `upi`, and so released by it.
    Auto,
    /// The user's: bound and unbound, never released.
    Given(Ipv4Addr),
}

impl Serialize for Floating {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Floating::Auto => serializer.serialize_str("auto"),
            Floating::Given(address) => serializer.collect_str(address),
        }
    }
}

/// `svc_subnet_range`, `os_svc_network_range`, `cluster_network_cidrs`, `host_prefix`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kuryr {
    pub services: Ipv4Net,
    pub service_network: Ipv4Net,
    pub pods: Ipv4Net,
    pub host_prefix: u8,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Security {
    /// `os_master_schedulable`, which defaults to having no worker in any pool.
    pub masters_schedulable: bool,
    /// `os_api_sources`: who may reach 6443, beside the nodes. Empty means anyone.
    pub api_sources: Vec<IpNet>,
    /// `os_ssh_sources`: who may reach port 22 of the master group, and so of bootstrap.
    pub ssh_sources: Vec<IpNet>,
    /// `os_ipsec`: allow ESP between nodes.
    pub ipsec: bool,
    /// `os_security_rules`.
    pub extra_rules: Vec<ExtraRule>,
}

/// `{groups: [master, worker], protocol: tcp, ports: 8000-8080, source: 192.0.2.0/24}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExtraRule {
    pub masters: bool,
    pub workers: bool,
    /// A lower-case name or a number, as Neutron takes it.
    pub protocol: String,
    pub ports: Option<(u16, u16)>,
    /// `None` means anyone, in each address family that the cluster has.
    pub source: Option<IpNet>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Bootstrap,
    Master,
    Worker,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Role::Bootstrap => "bootstrap",
            Role::Master => "master",
            Role::Worker => "worker",
        }
    }
}

/// Machines that are made alike. The keys of a role's or pool's map are the field names unless
/// noted; `os_<key>` at the top level sets a default for every role where that makes sense.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pool {
    pub name: String,
    pub role: Role,
    /// `role: nova-compute`.
    pub nova_compute: bool,
    pub count: usize,
    /// Indexes that no machine has. Those after them make up the count.
    pub skip: Vec<usize>,
    pub flavor: String,
    pub image: String,
    /// Machine n takes entry n modulo the length.
    pub zones: Vec<String>,
    pub root_volume: Option<RootVolume>,
    pub server_group_policy: String,
    /// Existing groups, by name or ID, beside the cluster's own.
    pub security_groups: Vec<String>,
    pub key_pair: Option<String>,
    /// Defaults to on with extra networks and in single-stack IPv6.
    pub config_drive: bool,
    pub metadata: BTreeMap<String, String>,
    /// Machine n's fixed addresses, at most one of each family. The list may be shorter than the pool.
    pub addresses: Vec<Vec<IpAddr>>,
    /// `networks`; for the `worker` pool also the top-level `additionalNetworks`.
    pub networks: Vec<ExtraNetwork>,
    /// With the role label and taint of a `nova-compute` pool included.
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// `ignition`: snippets to merge, resolved against the inventory's folder.
    pub snippets: Vec<PathBuf>,
    /// With `platform: none` nothing on a worker asks Nova for its name.
    pub needs_hostname: bool,
}

/// `{size, type or types, zone or zones}`. Machine n takes entry n modulo each list's length.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RootVolume {
    pub size_gib: u32,
    pub types: Vec<String>,
    pub zones: Vec<String>,
}

/// `{id, count, type, port_security_enabled, security_groups}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExtraNetwork {
    pub network: String,
    pub count: usize,
    pub vnic_type: String,
    pub port_security: Option<bool>,
    pub security_groups: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Taint {
    pub key: String,
    pub value: Option<String>,
    pub effect: String,
}

/// `{file | url | stream, sha256, architecture, disk_format, properties}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImageSource {
    /// `os_image_rhcos`.
    pub name: String,
    pub origin: ImageOrigin,
    /// Of the file as it is fetched, or of its decompressed form.
    pub sha256: Option<String>,
    pub architecture: String,
    /// `None` means read it from the image's first bytes.
    pub disk_format: Option<String>,
    pub properties: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ImageOrigin {
    File(PathBuf),
    Url(String),
    /// Saved stream metadata; or, for `stream: installer`, `None`: ask `openshift-install`.
    Stream(Option<PathBuf>),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ignition {
    pub host: IgnitionHost,
    /// `os_ignition_proxy: {http, https, no_proxy}`. The URLs may hold passwords.
    pub proxy: Option<Proxy>,
}

/// `os_ignition_host: glance | swift`, or `os_ignition_url`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum IgnitionHost {
    #[default]
    Glance,
    Swift,
    /// The operator serves the installer's `bootstrap.ign` there.
    Url(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Proxy {
    pub http: Option<String>,
    pub https: Option<String>,
    pub no_proxy: Vec<String>,
}

/// `{before or after: NAME, run: COMMAND, timeout: 5m}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hook {
    pub moment: Moment,
    /// A step of `up`, `down-` and a step of `down`, or one of [`PHASES`].
    pub point: String,
    pub command: Command,
    pub timeout: Duration,
}

impl Hook {
    pub fn is_at(&self, moment: Moment, point: &str) -> bool {
        self.moment == moment && self.point == point
    }

    /// Its name and its command, as a plan shows them.
    pub fn line(&self) -> (String, String) {
        (format!("{} {}", self.moment.word(), self.point), self.command.written.clone())
    }

    /// The lines of those among `hooks` that run at this place, in the inventory's order.
    pub fn lines(hooks: &[Hook], moment: Moment, point: &str) -> Vec<(String, String)> {
        hooks.iter().filter(|hook| hook.is_at(moment, point)).map(Hook::line).collect()
    }
}

/// `run`: a list is the program and its arguments, and a string is a script for `sh -c`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    /// With its templates not filled in. Only this is ever shown.
    pub written: String,
    pub words: Vec<String>,
    /// The variables through which a script gets its templates' values.
    pub values: Vec<(String, String)>,
    /// What it was given from outside the inventory, which is kept out of its output.
    pub private: Vec<String>,
}

/// The life-cycle phases that a hook can name.
pub const PHASES: [&str; 7] = ["install", "test", "rollout", "drain", "upgrade", "rollback", "delete"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Before,
    After,
}

impl Moment {
    pub fn word(self) -> &'static str {
        if self == Moment::Before { "before" } else { "after" }
    }
}

/// `{name, run, timeout}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UserCheck {
    pub name: String,
    pub command: Command,
    pub timeout: Duration,
}

/// A part of the inventory that another module reads.
#[derive(Debug, Clone, PartialEq)]
pub struct Block {
    pub value: serde_json::Value,
    /// `FILE:LINE` of the block and of each dotted key under it, for messages. The block's own key is "".
    pub origins: BTreeMap<String, String>,
    /// What relative paths in it start from.
    pub folder: PathBuf,
}

impl Cluster {
    /// The kubeconfig that leads to it, for the installer's folder `dir`.
    pub fn kubeconfig_in(&self, dir: &Path) -> PathBuf {
        self.kubeconfig.clone().unwrap_or_else(|| dir.join("auth/kubeconfig"))
    }

    /// For a plan: what else goes when a machine does.
    pub fn goes_with_a_machine(&self) -> Vec<&'static str> {
        let has_record = self.platform == Platform::None && self.dns_zone.is_some();
        let all = [(self.network.balancer.is_octavia(), "its place in the balancers"), (has_record, "its DNS record")];
        all.into_iter().filter(|(has, _)| *has).map(|(_, phrase)| phrase).collect()
    }

    /// Bootstrap, the masters, then each pool of workers.
    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        [&self.bootstrap, &self.masters].into_iter().chain(&self.workers)
    }

    /// Every machine that the inventory asks for. None can be named before there is an infra ID.
    pub fn machines(&self) -> Vec<Machine> {
        let Some(infra_id) = &self.infra_id else { return Vec::new() };
        let of_pool =
            |pool: Arc<Pool>| pool.indexes().into_iter().map(move |index| Machine::of(pool.clone(), infra_id, index));
        self.pools().cloned().map(Arc::new).flat_map(of_pool).collect()
    }
}

/// One server, with everything that its pool says about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Machine {
    pub name: String,
    pub port_name: String,
    pub index: usize,
    pub pool: Arc<Pool>,
}

impl Pool {
    pub fn indexes(&self) -> Vec<usize> {
        (0..).filter(|index| !self.skip.contains(index)).take(self.count).collect()
    }

    pub fn machine(&self, infra_id: &str, index: usize) -> Machine {
        Machine::of(Arc::new(self.clone()), infra_id, index)
    }
}

impl Machine {
    fn of(pool: Arc<Pool>, infra_id: &str, index: usize) -> Self {
        let stem = format!("{infra_id}-{}", pool.name);
        let (name, port_name) = match pool.role {
            Role::Bootstrap => (stem.clone(), format!("{stem}-port")),
            _ => (format!("{stem}-{index}"), format!("{stem}-port-{index}")),
        };
        Self { name, port_name, index, pool }
    }

    /// This machine's entry in a list that a pool's machines take turns at.
    pub fn pick<'a>(&self, list: &'a [String]) -> Option<&'a str> {
        list.iter().cycle().nth(self.index).map(String::as_str)
    }
}
