//! What goes into each service's `nova.conf`. The inventory's own options are laid over these.

use super::ini::Ini;
use super::inputs::Inputs;
use super::settings::{ControlPlane, HostPool, Settings, Source};

/// Where every container finds its files. oslo.config reads those that end in `.conf`.
pub const CONFIG_DIR: &str = "/etc/nova/nova.conf.d";
pub const CA_FILE: &str = "ca.pem";

/// The sections through which Nova calls other services.
const CLIENTS: [&str; 5] = ["placement", "neutron", "glance", "cinder", "keystone"];
/// Glance and Keystone are called with the user's token, and so take no account.
const ACCOUNTS: [&str; 5] = ["keystone_authtoken", "service_user", "placement", "neutron", "cinder"];

fn common(settings: &Settings, inputs: &Inputs, transport_url: &Source) -> Ini {
    let (keystone, mut ini) = (&settings.keystone, Ini::default());
    ini.set_secret("DEFAULT", "transport_url", transport_url.clone());
    ini.set("DEFAULT", "state_path", "/var/lib/nova");
    ini.set("DEFAULT", "use_stderr", true);
    ini.set("oslo_concurrency", "lock_path", "/var/lib/nova/tmp");
    ini.set("oslo_messaging_notifications", "driver", "noop");
    ini.set("upgrade_levels", "compute", "auto");
    for section in ACCOUNTS {
        let account = &keystone.service;
        let (username, password) = inputs.own_account(section).unwrap_or((&account.username, account.password.clone()));
        ini.set(section, "auth_type", "password");
        ini.set(section, "auth_url", &inputs.keystone_url);
        ini.set(section, "username", username);
        ini.set_secret(section, "password", password);
        ini.set(section, "project_name", &account.project);
        ini.set(section, "user_domain_name", &account.user_domain);
        ini.set(section, "project_domain_name", &account.project_domain);
    }
    for section in CLIENTS.into_iter().filter(|section| *section != "cinder") {
        ini.set(section, "region_name", &settings.region);
        ini.set(section, "valid_interfaces", &keystone.interface);
    }
    ini.set("cinder", "os_region_name", &settings.region);
    ini.set("cinder", "catalog_info", format!("volumev3::{}URL", keystone.interface));
    for (section, url) in &inputs.endpoints {
        ini.set(section, "endpoint_override", url);
    }
    ini.set("service_user", "send_service_user_token", true);
    ini.set("keystone_authtoken", "www_authenticate_uri", &inputs.keystone_url);
    ini.set("keystone_authtoken", "region_name", &settings.region);
    ini.set("keystone_authtoken", "interface", &keystone.interface);
    ini.set("keystone_authtoken", "service_token_roles_required", true);
    if !inputs.memcached.is_empty() {
        ini.set("keystone_authtoken", "memcached_servers", inputs.memcached.join(","));
    }
    if inputs.ca.is_some() {
        for section in CLIENTS.into_iter().chain(ACCOUNTS) {
            ini.set(section, "cafile", format!("{CONFIG_DIR}/{CA_FILE}"));
        }
    }
    ini
}

/// A service of the control plane. Its replicas share the name `host`, so that none leaves a service record behind.
pub fn control(
    settings: &Settings,
    inputs: &Inputs,
    plane: &ControlPlane,
    host: &str,
    database: &Source,
    bus: &Source,
) -> Ini {
    let mut ini = common(settings, inputs, bus);
    ini.set("DEFAULT", "host", host);
    ini.set_secret("database", "connection", database.clone());
    ini.set_secret("api_database", "connection", plane.api_database.clone());
    // The default is a worker for each of the node's CPUs; here replicas do the scaling.
    ini.set("conductor", "workers", 1);
    ini.set("scheduler", "workers", 1);
    ini
}

pub fn compute(settings: &Settings, inputs: &Inputs, pool: &HostPool) -> Ini {
    let mut ini = common(settings, inputs, &pool.transport_url);
    let my_ip = || vec!["$my_ip".to_owned()];
    ini.set("DEFAULT", "compute_driver", "libvirt.LibvirtDriver");
    ini.set("DEFAULT", "reserved_host_memory_mb", pool.reserved_memory_mb);
    ini.set("DEFAULT", "resume_guests_state_on_host_boot", true);
    ini.set("libvirt", "virt_type", &pool.virt_type);
    ini.set("libvirt", "live_migration_scheme", "ssh");
    // SSH carries only libvirt's own talk. Memory and disks go from QEMU to QEMU.
    ini.set("libvirt", "live_migration_with_native_tls", true);
    ini.set_verbatim("libvirt", "live_migration_inbound_addr", my_ip());
    for (option, cpus) in [("cpu_dedicated_set", &pool.dedicated_cpus), ("cpu_shared_set", &pool.shared_cpus)] {
        if let Some(cpus) = cpus {
            ini.set("compute", option, cpus);
        }
    }
    ini.set("vnc", "enabled", pool.console_url.is_some());
    if let Some(url) = &pool.console_url {
        ini.set("vnc", "novncproxy_base_url", url);
        ini.set_verbatim("vnc", "server_listen", my_ip());
        ini.set_verbatim("vnc", "server_proxyclient_address", my_ip());
    }
    ini.overlaid(&pool.config)
}
