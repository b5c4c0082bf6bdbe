//! The inventory against what the installer was told and what it wrote.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Case, Findings};
use crate::config::files::yaml::Node;
use crate::config::install::install_config::InstallConfig;
use crate::config::install::{self, INSTALL_CONFIG, INSTALL_CONFIG_BACKUP, Metadata, ignition};
use crate::config::inventory::{Balancer, Role, Vip};
use crate::openstack::kind::Kind;
use crate::openstack::port::Spec;

const MEND: &str = "Change the inventory to match, or make the installer's files anew with `upi prepare`";

/// The installer deletes its input, so this is a copy, if there is one, with its name.
pub fn install_config(case: &Case) -> Option<(String, InstallConfig)> {
    let path = [INSTALL_CONFIG_BACKUP, INSTALL_CONFIG]
        .map(|name| case.run.dir.join(name))
        .into_iter()
        .find(|path| path.exists())?;
    Some((path.display().to_string(), InstallConfig::load(&path).ok()?))
}

/// The installer's files stop mattering once the control plane is made.
pub fn check(case: &Case, findings: &mut Findings) {
    let (dir, network) = (&case.run.dir, &case.run.cluster.network);
    if let Some((file, theirs)) = install::platform(dir).filter(|(_, theirs)| *theirs != case.run.cluster.platform) {
        let (file, ours) = (dir.join(file), case.run.cluster.platform);
        findings.fault(format!("{} is for the platform {theirs}, but os_platform is {ours}", file.display()), MEND);
    }
    let makes_vips = case.new_ports().any(Spec::is_vip) || case.creates(Kind::LoadBalancer);
    let founds = case.boots(Role::Bootstrap) || (case.boots(Role::Master) && case.intent.lost_masters.is_empty());
    // Until the installer has run, `prepare` is still to make the two agree.
    if case.run.cluster.infra_id.is_none() || case.run.is_forecast || !(makes_vips || founds) {
        return;
    }
    let api = Vips::of(case, &network.names.api_port, network.api);
    let ingress = Vips::of(case, &network.names.ingress_port, network.ingress);
    if let Ok(Some(address)) = ignition::api_address(dir)
        && let Some(ours) = api.other_than(address)
    {
        let message = format!(
            "{} fetches its config from the API VIP {address}, but os_apiVIP is {ours}",
            dir.join("master.ign").display()
        );
        findings.fault(message, MEND);
    }
    let name = Metadata::load(dir).ok().flatten().map(|metadata| metadata.cluster_name).unwrap_or_default();
    let mixed = "These files come from different runs of the installer; make them anew in an empty folder";
    let Some((file, config)) = install_config(case) else {
        if let Some(domain) = install::domain(dir).filter(|domain| !domain.starts_with(&format!("{name}."))) {
            findings.fault(
                format!("auth/kubeconfig is for api.{domain}, but metadata.json is for the cluster `{name}`"),
                mixed,
            );
        }
        return;
    };
    let at = |node: &Node| format!("{file}:{}", node.line);
    if let Some(node) = config.root().find(&["metadata", "name"]).filter(|node| node.text() != Some(&name)) {
        let message = format!(
            "{}: the cluster is `{}`, but in metadata.json it is `{name}`",
            at(node),
            node.text().unwrap_or_default()
        );
        findings.fault(message, mixed);
    }
    for (key, vips) in [("apiVIP", &api), ("ingressVIP", &ingress)] {
        let listed =
            config.platform(&format!("{key}s")).map(Node::items).unwrap_or_default().iter().chain(config.platform(key));
        for (node, address) in listed.filter_map(|node| Some((node, node.text()?.parse::<IpAddr>().ok()?))) {
            if let Some(ours) = vips.other_than(address) {
                findings.fault(format!("{}: {key} is {address}, but os_{key} is {ours}", at(node)), MEND);
            }
        }
    }
    check_cluster_shape(case, &config, &at, findings);
}

fn check_cluster_shape(case: &Case, config: &InstallConfig, at: &dyn Fn(&Node) -> String, findings: &mut Findings) {
    let (cluster, network) = (&case.run.cluster, &case.run.cluster.network);
    if let Some(node) = config.root().find(&["networking", "machineNetwork"]) {
        let theirs: Vec<IpNet> =
            node.items().iter().filter_map(|entry| entry.get("cidr")?.text()?.parse().ok()).collect();
        let brought = case.world.subnets_named(&network.existing_subnets);
        let own = network.ipv4.map(IpNet::from).into_iter().chain(network.ipv6.as_ref().map(|ipv6| ipv6.range.into()));
        for range in
            own.chain(brought.map(|subnet| subnet.cidr)).filter(|range| !theirs.iter().any(|net| net.contains(range)))
        {
            let listed = theirs.iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ");
            findings.fault(
                format!("{}: machineNetwork is {listed}, but the inventory puts the nodes in {range}", at(node)),
                MEND,
            );
        }
    }
    if let Some(node) = config
        .root()
        .find(&["networking", "networkType"])
        .filter(|node| (node.text() == Some("Kuryr")) != network.kuryr.is_some())
    {
        let ours = if network.kuryr.is_some() { "is" } else { "is not" };
        findings.fault(
            format!(
                "{}: networkType is {}, but os_networking_type {ours} Kuryr",
                at(node),
                node.text().unwrap_or_default()
            ),
            MEND,
        );
    }
    let masters = cluster.masters.count.to_string();
    if let Some(node) =
        config.root().find(&["controlPlane", "replicas"]).filter(|node| node.text().is_some_and(|text| text != masters))
    {
        findings.fault(
            format!(
                "{}: controlPlane.replicas is {}, but os_cp_nodes_number is {masters}",
                at(node),
                node.text().unwrap_or_default()
            ),
            MEND,
        );
    }
    let balancer = config.root().find(&["platform", "openstack", "loadBalancer", "type"]);
    let is_users = balancer.and_then(Node::text) == Some("UserManaged") || config.has_no_platform();
    if is_users == (network.balancer == Balancer::BuiltIn) {
        let place = at(balancer.unwrap_or(config.root()));
        let message = match network.balancer {
            Balancer::Octavia(_) => {
                format!("{place}: os_load_balancer: Octavia needs the loadBalancer.type UserManaged")
            }
            _ => format!("{place}: only one of loadBalancer.type and os_load_balancer is UserManaged"),
        };
        findings.fault(message, MEND);
    }
}

/// The addresses that a VIP has or will have. `None` stands for one that cannot be foreseen.
struct Vips(Vec<Option<IpAddr>>);

impl Vips {
    fn of(case: &Case, port: &str, vip: Vip) -> Self {
        let key = Kind::Port.key(port);
        let present = case.plan.known.get(&key).map(|known| known.addresses.iter().copied().map(Some).collect());
        let planned = case.new_ports().find(|spec| spec.key == key);
        let planned = planned.map(|spec| spec.addresses.iter().map(|(_, address)| *address).collect());
        let given = || vip.addresses().into_iter().map(Some).collect();
        Self(present.or(planned).unwrap_or_else(given))
    }

    /// Ours, in words, if `address` cannot be among them.
    fn other_than(&self, address: IpAddr) -> Option<String> {
        let known: Vec<IpAddr> = self.0.iter().flatten().copied().collect();
        let may_be_picked = self.0.contains(&None) && !known.iter().any(|ip| ip.is_ipv6() == address.is_ipv6());
        let differs = !known.is_empty() && !known.contains(&address) && !may_be_picked;
        differs.then(|| known.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" and "))
    }
}
