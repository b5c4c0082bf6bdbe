//! The machines: bootstrap, the masters and each pool of workers.

mod node_marks;
mod settings;

use std::collections::HashSet;
use std::net::IpAddr;

use super::section::Section;
use super::values::{self, Parsed};
use super::{Network, Platform, Pool, Role, network};
use crate::config::files::yaml::Node;

/// Kubernetes' own limit.
const MAX_NODES: usize = 5000;
/// What a host name's 63 characters leave beside the longest infra ID and index.
const MAX_POOL_NAME: usize = 30;
/// Over all roles and pools, each of which has a copy of what it inherits.
const MAX_SETTINGS: usize = 50_000;

pub struct Pools {
    pub bootstrap: Pool,
    pub masters: Pool,
    pub workers: Vec<Pool>,
}

pub fn read(top: &mut Section, network: &Network, platform: Platform) -> Pools {
    let vips = [network.api, network.ingress].into_iter();
    let taken = vips.flat_map(|vip| [vip.ipv4.map(IpAddr::from), vip.ipv6.map(IpAddr::from)]).flatten().collect();
    let mut reader = Reader { network, platform, taken, settings: 0, config_drive: settings::config_drive(top, "os_") };
    let defaults = reader.defaults(top);
    let of_role = |role, name: &str, count, flavor: Option<String>| Pool {
        role,
        name: name.to_owned(),
        count,
        flavor: flavor.unwrap_or_default(),
        ..defaults.clone()
    };

    let count = top.or("os_cp_nodes_number", values::number(1..=MAX_NODES), 3);
    if count.is_multiple_of(2) {
        top.warn(
            "os_cp_nodes_number",
            format!("etcd survives no more failures with {count} members than with one less"),
            "use 3",
        );
    }
    let masters = of_role(Role::Master, "master", count, top.get("os_flavor_master", values::name));
    let masters = top.map_or_empty("os_control_plane", |map| reader.pool(map, masters.clone()));
    let bootstrap = Pool {
        role: Role::Bootstrap,
        name: "bootstrap".to_owned(),
        count: 1,
        addresses: Vec::new(),
        labels: Default::default(),
        taints: Vec::new(),
        snippets: defaults.snippets.clone(),
        ..masters.clone()
    };
    let bootstrap = top.map_or_empty("os_bootstrap", |map| reader.pool(map, bootstrap.clone()));

    if !top.has("os_compute_nodes_number") && !top.has("os_compute_pools") {
        top.refuse("os_compute_nodes_number", "is missing", "set it to the number of workers, which may be 0");
    }
    let count = top.or("os_compute_nodes_number", values::number(0..=MAX_NODES), 0);
    let worker = of_role(Role::Worker, "worker", count, top.get("os_flavor_worker", values::name));
    let first = Pool { networks: top.maps("additionalNetworks", settings::extra_network), ..worker.clone() };
    let mut workers = vec![top.map_or_empty("os_compute", |map| reader.pool(map, first.clone()))];
    let mut names = HashSet::new();
    workers.extend(top.maps("os_compute_pools", |map| reader.named_pool(map, &worker, &mut names)));

    if reader.settings > MAX_SETTINGS {
        let cause = format!("with what each inherits, the pools have more settings than the limit of {MAX_SETTINGS}");
        top.refuse("os_compute_pools", cause, "use fewer pools, or less metadata and shorter lists");
    }

    let pools = Pools { bootstrap, masters, workers };
    check(top, &pools, network);
    pools
}

struct Reader<'a> {
    network: &'a Network,
    platform: Platform,
    /// The VIPs, and the fixed addresses read so far.
    taken: HashSet<IpAddr>,
    /// The size of the pools read so far.
    settings: usize,
    /// `os_config_drive`.
    config_drive: Option<bool>,
}

impl Reader<'_> {
    fn defaults(&self, top: &mut Section) -> Pool {
        let mut defaults = Pool {
            name: String::new(),
            role: Role::Worker,
            nova_compute: false,
            count: 0,
            skip: Vec::new(),
            flavor: String::new(),
            image: top.get("os_image_rhcos", values::name).unwrap_or_default(),
            zones: Vec::new(),
            root_volume: None,
            server_group_policy: "soft-anti-affinity".to_owned(),
            security_groups: Vec::new(),
            key_pair: None,
            // Without IPv4 there may be no way to the metadata service.
            config_drive: !top.has("os_subnet_range") && !top.has("os_machines_subnet"),
            metadata: Default::default(),
            addresses: Vec::new(),
            networks: Vec::new(),
            labels: Default::default(),
            taints: Vec::new(),
            snippets: Vec::new(),
            needs_hostname: self.platform == Platform::None,
        };
        defaults.config_drive = self.config_drive.unwrap_or(defaults.config_drive);
        settings::read_shared(top, "os_", &mut defaults);
        defaults
    }

    /// `pool` with the keys of `map` on top.
    fn pool(&mut self, map: &mut Section, mut pool: Pool) -> Pool {
        pool.flavor = map.or("flavor", values::name, pool.flavor);
        pool.image = map.or("image", values::name, pool.image);
        settings::read_shared(map, "", &mut pool);
        self.settings += settings::size(&pool);
        let networks = map.maps("networks", settings::extra_network);
        if pool.role == Role::Bootstrap && map.has("networks") {
            pool.networks.clear();
        }
        pool.networks.extend(networks);
        let by_default = pool.config_drive || (self.config_drive.is_none() && !pool.networks.is_empty());
        pool.config_drive = settings::config_drive(map, "").unwrap_or(by_default);
        map.show("config_drive", pool.config_drive);
        pool.addresses = map.list("addresses", machine_addresses).unwrap_or_default();
        self.check_addresses(map, &pool);
        if pool.role == Role::Worker {
            pool.skip = map.words("skip", values::number(0..=MAX_NODES)).unwrap_or_default();
        }
        if pool.role != Role::Bootstrap {
            node_marks::read(map, &mut pool);
        }
        pool
    }

    fn named_pool(&mut self, map: &mut Section, worker: &Pool, names: &mut HashSet<String>) -> Option<Pool> {
        if self.settings > MAX_SETTINGS {
            map.skip();
            return None;
        }
        let name = map.require("name", pool_name, "a short name such as infra");
        if name.as_ref().is_some_and(|name| !names.insert(name.clone())) {
            map.refuse("name", "an earlier pool has the same name", "give each pool its own");
        }
        let count = map.require("count", values::number(0..=MAX_NODES), "the number of machines, which may be 0");
        let role = map.or("role", values::choice(&["worker", "nova-compute"]), "worker".to_owned());
        let start =
            Pool { name: name.clone().unwrap_or_default(), nova_compute: role == "nova-compute", ..worker.clone() };
        let pool = self.pool(map, start);
        name.and(Some(Pool { count: count?, ..pool }))
    }

    fn check_addresses(&mut self, map: &mut Section, pool: &Pool) {
        let own_subnet6 = self.network.ipv6.as_ref().filter(|_| self.network.existing_subnets.is_empty());
        for &address in pool.addresses.iter().flatten() {
            if let Some(cause) = network::unusable(self.network, address) {
                map.refuse("addresses", cause, "choose a free address of the nodes' subnet");
            } else if !self.taken.insert(address) {
                map.refuse("addresses", format!("{address} is already a VIP or another machine's"), "choose another");
            } else if address.is_ipv6() && own_subnet6.is_some_and(|subnet| subnet.assigns_addresses_itself()) {
                let fix = "remove it, or set os_subnet6_address_mode: dhcpv6-stateful";
                map.refuse(
                    "addresses",
                    format!("{address} cannot be chosen, as nodes derive theirs from the MAC"),
                    fix,
                );
            }
        }
    }
}

fn pool_name(node: &Node) -> Parsed<String> {
    let name = values::name(node)?;
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if name.len() > MAX_POOL_NAME || !name.chars().all(allowed) || name.starts_with('-') || name.ends_with('-') {
        let fix = format!("use up to {MAX_POOL_NAME} lower-case letters and digits, with dashes between");
        return Err(values::wrong(node, "fit for a host name", fix));
    }
    // A server's role is read from its name, by `upi` and by other tools.
    if name == "worker" || matches!(name.split('-').next(), Some("master" | "bootstrap")) {
        let fix = "choose another name; os_compute, os_control_plane and os_bootstrap set up the built-in roles";
        return Err(values::wrong(node, "free: it collides with the names of a built-in role", fix));
    }
    Ok(name)
}

/// One address, or a list with one of each family.
fn machine_addresses(node: &Node) -> Parsed<Vec<IpAddr>> {
    let nodes = if node.text().is_some() { std::slice::from_ref(node) } else { node.items() };
    match nodes.iter().map(values::address).collect::<Parsed<Vec<_>>>()?.as_slice() {
        [one] => Ok(vec![*one]),
        [one, other] if one.is_ipv4() != other.is_ipv4() => Ok(vec![*one, *other]),
        _ => {
            Err(values::wrong(node, "one machine's addresses", "give one address, or a list of one IPv4 and one IPv6"))
        }
    }
}

fn check(top: &mut Section, pools: &Pools, network: &Network) {
    let all = || [&pools.bootstrap, &pools.masters].into_iter().chain(&pools.workers).filter(|pool| pool.count > 0);
    for pool in all() {
        let flavor_key = if pool.role == Role::Worker { "os_flavor_worker" } else { "os_flavor_master" };
        for (value, key, what) in
            [(&pool.flavor, flavor_key, "a flavor"), (&pool.image, "os_image_rhcos", "the RHCOS image")]
        {
            if value.is_empty() && !top.has(key) {
                top.refuse(key, "is missing", format!("set it to the name or ID of {what}"));
            }
        }
    }
    let machines: usize = all().map(|pool| pool.count).sum();
    let own_range = network.ipv4.filter(|_| network.existing_subnets.is_empty());
    if machines - 1 > MAX_NODES {
        let cause = format!("the pools add up to {} nodes, over the limit of {MAX_NODES}", machines - 1);
        top.refuse("os_compute_nodes_number", cause, "lower the counts");
    } else if let Some(range) =
        own_range.filter(|&range| (1..=machines).contains(&(network::pool_size(range) as usize)))
    {
        let size = network::pool_size(range);
        let cause = format!("{range} leaves {size} addresses for {machines} machines and the cloud's DHCP port");
        top.refuse("os_subnet_range", cause, "use a larger range, or fewer machines");
    }
}
