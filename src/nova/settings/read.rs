//! Reads the `nova` block. A setting of a cell or pool falls back to the general one.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::reader::{Map, Reader};
use super::{Account, Cell, ControlPlane, CpuSet, Daemon, Existing, HostPool, Keystone, Service, Settings, Source};
use crate::base::error::{Error, Result};
use crate::base::redact::holds_secret;
use crate::config::inventory::{Block, Cluster, Pool};
use crate::nova::ini::{self, Ini};

const INTERFACES: [&str; 3] = ["public", "internal", "admin"];
const NAME_RULE: &str = "lower-case letters, digits and hyphens";
/// With the longest prefix and suffix, an object's name must still fit a label.
const LONGEST_NAME: usize = 35;
/// Of one `config`. Nova has fewer options than this, and a service's three layers must fit a ConfigMap's 1 MiB.
const MOST_OPTIONS: usize = 1000;
const LARGEST_CONFIG_KIB: usize = 128;

impl Settings {
    /// `None` for a cluster that does not ask for Nova.
    pub fn of(cluster: &Cluster) -> Result<Option<Self>> {
        let pools: Vec<&Pool> = cluster.workers.iter().filter(|pool| pool.nova_compute).collect();
        match (&cluster.nova, pools.first()) {
            (Some(block), _) => Self::read(block, cluster.infra_id.as_deref().unwrap_or_default(), &pools).map(Some),
            (None, None) => Ok(None),
            (None, Some(pool)) => Err(Error::refused(format!(
                "pool {} has `role: nova-compute`, but the inventory has no `nova` block",
                pool.name
            ))
            .hint("add one that names the control plane for these hosts; see docs/nova.md")),
        }
    }

    fn read(block: &Block, infra_id: &str, pools: &[&Pool]) -> Result<Self> {
        let reader = Reader::new(block);
        let settings = settings(&reader.root(), infra_id, pools);
        reader.finish().map(|()| settings)
    }
}

/// What every service and pool starts from.
struct Shared<'a> {
    images: Map<'a>,
    config: Ini,
    has_existing: bool,
}

impl Shared<'_> {
    /// The image that the nearest of `maps` names, or else Kolla's `name` under the common prefix and tag.
    fn image(&self, maps: &[&Map], name: &str) -> String {
        let reference =
            |map: &Map, key| map.checked(key, "text without spaces", |text| !text.is_empty() && !text.contains(' '));
        let common = reference(&self.images, "prefix").zip(reference(&self.images, "tag"));
        nearest(maps, |map| reference(map, "image")).unwrap_or_else(|| {
            self.images.require("prefix", "say where the Kolla images are, such as registry.example.com/kolla/");
            self.images.require("tag", "name the Kolla images' tag, such as 2025.1-ubuntu-noble");
            common.map(|(prefix, tag)| format!("{prefix}{name}:{tag}")).unwrap_or_default()
        })
    }

    /// A secret that the existing Secret holds under `usual_key`, unless the inventory says otherwise.
    fn source_or_existing(&self, given: Option<Source>, map: &Map, key: &str, usual_key: &str) -> Source {
        match given {
            Some(source) => source,
            None if self.has_existing => Source::key(usual_key, map.place(key)),
            None => required_source(map, key),
        }
    }
}

/// Reads every map, so that each one's faults are found, and takes the last value.
fn nearest<T>(maps: &[&Map], read: impl Fn(&Map) -> Option<T>) -> Option<T> {
    maps.iter().filter_map(|map| read(map)).fold(None, |_, value| Some(value))
}

fn required_source(map: &Map, key: &str) -> Source {
    map.require(key, "say where it is kept: {file: PATH}, {env: VARIABLE} or {secret: KEY}");
    map.source(key).unwrap_or_default()
}

fn is_name(text: &str, longest: usize) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=longest).contains(&text.len()) && text.chars().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

fn object_name(map: &Map, key: &str) -> Option<String> {
    map.checked(key, NAME_RULE, |text| text.split('.').all(|part| is_name(part, 63)))
}

fn settings(root: &Map, infra_id: &str, pools: &[&Pool]) -> Settings {
    let namespace = root.checked("namespace", NAME_RULE, |text| is_name(text, 63)).unwrap_or("nova".into());
    let existing = existing(&root.map("existing"));
    let shared = Shared { images: root.map("images"), config: config(root), has_existing: existing.is_some() };
    let control_plane = control_plane(&root.map("control_plane"), &shared, &namespace);
    if control_plane.is_none() && pools.is_empty() {
        let hint = "add it, or give a pool in os_compute_pools `role: nova-compute`";
        root.report("control_plane", "is missing and there is no compute host, so there is nothing to run", hint);
    }
    let endpoints = root.map("endpoints");
    let endpoints: BTreeMap<_, _> =
        ["glance", "neutron", "placement"].into_iter().filter_map(|name| Some((name, endpoints.url(name)?))).collect();
    Settings {
        infra_id: infra_id.to_owned(),
        region: root.text("region").unwrap_or("RegionOne".into()),
        keystone: keystone(&root.map("keystone"), &shared),
        memcached: root.list("memcached"),
        console_ca_file: root.file("console_ca_file"),
        pull_secret: object_name(&shared.images, "pull_secret"),
        pools: host_pools(&root.map("compute"), &shared, control_plane.as_ref(), infra_id, pools),
        namespace,
        existing,
        endpoints,
        control_plane,
    }
}

fn existing(map: &Map) -> Option<Existing> {
    let config_map = object_name(map, "config_map").unwrap_or("common-config".into());
    let secret = object_name(map, "secret").unwrap_or("osp-secrets".into());
    map.is_given().then_some(Existing { config_map, secret })
}

fn keystone(map: &Map, shared: &Shared) -> Keystone {
    if !shared.has_existing {
        map.require("url", "give the URL of the Keystone that this Nova belongs to");
    }
    let password = shared.source_or_existing(map.source("password"), map, "password", "NovaPassword");
    let service = account(map, "nova", "service", password);
    let admin = map.map("admin");
    let own_account = ["username", "password", "project"].iter().any(|key| admin.value(key).is_some());
    Keystone {
        url: map.url("url"),
        interface: map.choice("interface", &INTERFACES).unwrap_or("internal".into()),
        ca_file: map.file("ca_file"),
        admin: if own_account {
            account(&admin, "admin", "admin", required_source(&admin, "password"))
        } else {
            service.clone()
        },
        admin_url: admin.url("url"),
        admin_interface: admin.choice("interface", &INTERFACES).unwrap_or("public".into()),
        service,
    }
}

fn account(map: &Map, username: &str, project: &str, password: Source) -> Account {
    let text = |key, default: &str| map.text(key).unwrap_or(default.into());
    Account {
        username: text("username", username),
        project: text("project", project),
        user_domain: text("user_domain", "Default"),
        project_domain: text("project_domain", "Default"),
        password,
    }
}

/// `config: {SECTION: {OPTION: VALUE}}`.
fn config(parent: &Map) -> Ini {
    let is_word =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c));
    let mut ini = Ini::default();
    if parent.value("config").is_some_and(is_too_large) {
        let fault = format!("is larger than the limit of {MOST_OPTIONS} options and {LARGEST_CONFIG_KIB} KiB");
        parent.report("config", &fault, "keep only the options that differ from Nova's defaults");
        return ini;
    }
    let sections = parent.map("config");
    for section in sections.keys() {
        let options = sections.map(section);
        for option in options.keys() {
            let Some(value) = options.value(option) else { continue };
            if !is_word(section) || !is_word(option) || option.contains(':') {
                options.report(option, "is not an option of nova.conf", "name a section, and an option under it");
            } else if value.is_object() || value[0].is_object() || holds_secret(option) {
                ini.set_secrets(section, option, options.sources(option));
            } else {
                let values = options.list(option);
                if values.iter().any(|value| ini::has_password(value)) {
                    options.report_secret(option);
                }
                ini.set_verbatim(section, option, values);
            }
        }
        if section == "libvirt" {
            // Either would stop every live migration, and the first nova-compute itself.
            for (option, needed) in [("live_migration_tunnelled", false), ("live_migration_with_native_tls", true)] {
                if options.flag(option) == Some(!needed) {
                    options.report(option, "conflicts with the TLS that the hosts require of a migration", "remove it");
                }
            }
            if options.list("remote_filesystem_transport") == ["rsync"] {
                options.report("remote_filesystem_transport", "is not one that the migration key allows", "remove it");
            }
        }
    }
    ini
}

fn is_too_large(config: &Value) -> bool {
    let sections = config.as_object().into_iter().flat_map(|sections| sections.values());
    let options: usize = sections.map(|section| section.as_object().map_or(1, |options| options.len().max(1))).sum();
    options > MOST_OPTIONS || config.to_string().len() > LARGEST_CONFIG_KIB << 10
}

fn layered_config(shared: &Shared, maps: &[&Map]) -> Ini {
    maps.iter().fold(shared.config.clone(), |ini, map| ini.overlaid(&config(map)))
}

fn resources(maps: &[&Map]) -> Value {
    let is_quantity = |text: &str| {
        let number = text.trim_end_matches(char::is_alphabetic);
        let units = ["", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti"];
        number.parse::<f64>().is_ok_and(|number| number >= 0.0)
            && text.strip_prefix(number).is_some_and(|unit| units.contains(&unit))
    };
    let read = |map: &Map| {
        let resources = map.map("resources");
        let bounds = ["requests", "limits"].into_iter().filter_map(|bound| {
            let amounts = resources.map(bound);
            let amount = |name| Some((name, amounts.checked(name, "a quantity, such as 500m or 2Gi", is_quantity)?));
            let given: Value = amounts.keys().into_iter().filter_map(amount).collect();
            amounts.is_given().then_some((bound, given))
        });
        let bounds: Value = bounds.collect();
        resources.is_given().then_some(bounds)
    };
    nearest(maps, read).unwrap_or(json!({}))
}

fn service(maps: &[&Map], shared: &Shared, image: &str, listens: bool) -> Service {
    let service_type = |map: &Map| map.choice("service_type", &["ClusterIP", "NodePort", "LoadBalancer"]);
    Service {
        replicas: nearest(maps, |map| map.number("replicas")).unwrap_or(1),
        image: shared.image(maps, image),
        resources: resources(maps),
        config: layered_config(shared, maps),
        service_type: listens.then(|| nearest(maps, service_type)).flatten().unwrap_or("ClusterIP".into()),
    }
}

/// A service without which no guest could be booted or moved.
fn vital_service(maps: &[&Map], shared: &Shared, image: &str, listens: bool) -> Service {
    for map in maps.iter().filter(|map| map.number("replicas") == Some(0)) {
        map.report("replicas", "is 0, but Nova cannot work without this service", "give 1 or more");
    }
    service(maps, shared, image, listens)
}

fn control_plane(map: &Map, shared: &Shared, namespace: &str) -> Option<ControlPlane> {
    if !map.is_given() {
        return None;
    }
    map.require("public_url", "give the URL at which users reach this API, such as https://nova.apps.example.com/v2.1");
    let (conductor, console_proxy, cells) = (map.map("conductor"), map.map("console_proxy"), map.map("cells"));
    if cells.keys().is_empty() {
        map.report("cells", "names no cell", "add `cell1` with its `database` and `transport_url`");
        // Otherwise only a cell reads them, and each of their keys would be called unknown.
        vital_service(&[&conductor], shared, "nova-conductor", false);
        service(&[&console_proxy], shared, "nova-novncproxy", true);
    }
    let cell = |name: &str| {
        if name == "cell0" {
            cells.report(name, "is built in", "remove it; its database is `cell0_database`");
        } else if !is_name(name, LONGEST_NAME) {
            cells.report(name, "is not a cell's name", &format!("use at most {LONGEST_NAME} {NAME_RULE}"));
        }
        let cell = cells.map(name);
        Cell {
            name: name.to_owned(),
            database: required_source(&cell, "database"),
            transport_url: required_source(&cell, "transport_url"),
            console_url: cell.url("console_url"),
            conductor: vital_service(&[&conductor, &cell.map("conductor")], shared, "nova-conductor", false),
            console_proxy: service(&[&console_proxy, &cell.map("console_proxy")], shared, "nova-novncproxy", true),
        }
    };
    Some(ControlPlane {
        public_url: map.url("public_url").unwrap_or_default(),
        internal_url: map.url("internal_url").unwrap_or(format!("http://nova-api.{namespace}.svc:8774/v2.1")),
        ingress: map.flag("ingress").unwrap_or(true),
        api_database: required_source(map, "api_database"),
        cell0_database: required_source(map, "cell0_database"),
        transport_url: shared.source_or_existing(
            map.source("transport_url"),
            map,
            "transport_url",
            "RabbitTransportURL",
        ),
        metadata_secret: map.source("metadata_secret"),
        cells: cells.keys().into_iter().map(cell).collect(),
        api: vital_service(&[&map.map("api")], shared, "nova-api", true),
        scheduler: vital_service(&[&map.map("scheduler")], shared, "nova-scheduler", false),
        conductor: vital_service(&[&conductor], shared, "nova-conductor", false),
        metadata: service(&[&map.map("metadata")], shared, "nova-api", true),
    })
}

fn host_pools(
    general: &Map,
    shared: &Shared,
    ours: Option<&ControlPlane>,
    infra_id: &str,
    pools: &[&Pool],
) -> Vec<HostPool> {
    let own = general.map("pools");
    for name in own.keys().into_iter().filter(|name| pools.iter().all(|pool| pool.name != *name)) {
        own.value(name);
        own.report(name, "is not a pool with `role: nova-compute`", "name one of those in os_compute_pools");
    }
    if pools.is_empty() {
        // The general settings outlive the last pool, so that it can be pruned.
        general.keys().into_iter().for_each(|key| _ = general.value(key));
    }
    let read = |pool: &&Pool| {
        if !is_name(&pool.name, LONGEST_NAME) {
            own.report(
                &pool.name,
                "cannot name DaemonSets",
                &format!("name the pool with at most {LONGEST_NAME} {NAME_RULE}"),
            );
        }
        if pool.name == "control-plane" {
            own.report(&pool.name, "is the masters' role, so Nova would run on them", "give the pool another name");
        }
        let hosts = pool.indexes().into_iter().map(|index| pool.machine(infra_id, index).name).collect();
        host_pool(general, &own.map(&pool.name), shared, ours, &pool.name, hosts)
    };
    pools.iter().map(read).collect()
}

fn host_pool(
    general: &Map,
    own: &Map,
    shared: &Shared,
    ours: Option<&ControlPlane>,
    name: &str,
    hosts: Vec<String>,
) -> HostPool {
    let maps = [general, own];
    let cpus = |key| nearest(&maps, |map| map.parsed(key, "a set of CPUs, such as \"4-12,^8\"", CpuSet::parse));
    let (dedicated_cpus, shared_cpus) = (cpus("cpu_dedicated_set"), cpus("cpu_shared_set"));
    if let Some(both) = dedicated_cpus.as_ref().zip(shared_cpus.as_ref()).and_then(|(a, b)| a.overlap(b)) {
        let map = if own.value("cpu_dedicated_set").is_some() { own } else { general };
        let fault = format!("overlaps cpu_shared_set in pool {name}: both have {both}");
        map.report("cpu_dedicated_set", &fault, "put each CPU in one set only");
    }
    let (cell, transport_url, console_url) = match ours {
        Some(control_plane) => {
            let names: Vec<&str> = control_plane.cells.iter().map(|cell| cell.name.as_str()).collect();
            if names.len() > 1 && own.value("cell").is_none() {
                general.require("cell", &format!("say which of {} the hosts join", names.join(", ")));
            }
            let chosen = nearest(&maps, |map| map.choice("cell", &names));
            let cell = control_plane.cells.iter().find(|cell| chosen.as_ref().is_none_or(|name| *name == cell.name));
            cell.map(|cell| (Some(cell.name.clone()), cell.transport_url.clone(), cell.console_url.clone()))
                .unwrap_or_default()
        }
        None => {
            let given = nearest(&maps, |map| map.source("transport_url"));
            let bus = shared.source_or_existing(given, general, "transport_url", "RabbitTransportURL");
            (None, bus, nearest(&maps, |map| map.url("console_url")))
        }
    };
    let daemon = |maps: &[&Map], image| Daemon { image: shared.image(maps, image), resources: resources(maps) };
    let helper = |key, image| daemon(&[&general.map(key), &own.map(key)], image);
    HostPool {
        name: name.to_owned(),
        virt_type: nearest(&maps, |map| map.choice("virt_type", &["kvm", "qemu"])).unwrap_or("kvm".into()),
        reserved_memory_mb: nearest(&maps, |map| map.number("reserved_memory_mb")).unwrap_or(4096),
        config: layered_config(shared, &maps),
        compute: daemon(&maps, "nova-compute"),
        libvirtd: helper("libvirtd", "nova-libvirt"),
        virtlogd: helper("virtlogd", "nova-libvirt"),
        iscsid: helper("iscsid", "iscsid"),
        migration_target: helper("migration_target", "nova-ssh"),
        hosts,
        cell,
        transport_url,
        console_url,
        dedicated_cpus,
        shared_cpus,
    }
}
