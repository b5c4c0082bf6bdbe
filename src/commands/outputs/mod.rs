//! `upi outputs`: the cluster's facts, as the cloud has them now.

mod formats;

use std::net::IpAddr;

use serde::Serialize;
use serde_json::{Value, json};

use self::formats::Format;
use super::prepare::nodes_subnets;
use super::{App, Exit};
use crate::base::error::{Error, Result};
use crate::commands::init::take_over::{self, Subject};
use crate::config::install;
use crate::config::inventory::{Balancer, Machine, Vip};
use crate::openstack::port::Port;
use crate::openstack::{World, floating_ip, load_balancer};

#[derive(clap::Args)]
pub struct Args {
    /// Print only this key's value
    #[arg(conflicts_with = "format")]
    key: Option<String>,
    /// Print them for another tool
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Name the cluster, so that no file is needed but the cloud's settings
    #[arg(long, value_name = "ID", value_parser = super::down::infra_id)]
    infra_id: Option<String>,
}

#[derive(Serialize)]
pub struct Facts {
    infra_id: Option<String>,
    domain: Option<String>,
    api_url: Option<String>,
    console_url: Option<String>,
    pub api_fip: Option<IpAddr>,
    pub ingress_fip: Option<IpAddr>,
    pub api_vip: Option<IpAddr>,
    pub ingress_vip: Option<IpAddr>,
    network_id: Option<String>,
    subnet_id: Option<String>,
    kubeconfig: Option<String>,
    machines: Vec<Host>,
}

/// A machine of the inventory that has a server.
#[derive(Serialize)]
struct Host {
    name: String,
    role: &'static str,
    pool: String,
    id: String,
    /// On the nodes' network; IPv4 where it has both.
    address: Option<IpAddr>,
    floating_ip: Option<IpAddr>,
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    if app.reporter.is_json() && args.format.is_some() {
        return Err(Error::refused("--format and --output json ask for different things").hint("Give one of them"));
    }
    let subject = take_over::subject(app, args.infra_id.as_deref()).await?;
    let facts = Facts::of(&subject, &subject.run.observe(&subject.run.cluster.machines()).await?);
    let all = json!(facts);
    match (&args.key, args.format) {
        (Some(key), _) => {
            let value = pick(&all, key)?;
            match app.reporter.is_json() {
                true => app.reporter.document(&json!({ key: value })),
                false if key == "machines" => app.reporter.print(&formats::machines(&facts)),
                false => app.reporter.print(value.as_str().unwrap_or_default()),
            }
        }
        (None, _) if app.reporter.is_json() => app.reporter.document(&all),
        (None, Some(format)) => app.reporter.print(&format.of(&facts)),
        (None, None) => app.reporter.print(&formats::text(&facts)),
    }
    Ok(Exit::Done)
}

fn pick<'a>(all: &'a Value, key: &str) -> Result<&'a Value> {
    let keys = || Vec::from_iter(all.as_object().into_iter().flatten().map(|(key, _)| key.as_str())).join(", ");
    let unknown = || Error::refused(format!("there is no output `{key}`")).hint(format!("Choose from {}", keys()));
    let value = all.get(key).ok_or_else(unknown)?;
    if value.is_null() || value == &json!([]) {
        return Err(Error::failed(format!("this cluster has no {key}")).hint("`upi status` shows what is built"));
    }
    Ok(value)
}

impl Facts {
    pub fn of(Subject { run, domain, .. }: &Subject, world: &World) -> Self {
        let (network, domain) = (&run.cluster.network, domain.clone());
        let subnet = nodes_subnets(network, world).ok().and_then(|subnets| subnets.first().copied());
        let ports = || world.ports.iter().filter(|port| subnet.is_some_and(|it| it.network_id == port.network_id));
        let address =
            |port: &Port| port.addresses().into_iter().find(|ip| subnet.is_some_and(|it| it.cidr.contains(ip)));
        let bound =
            |id: &String| world.floating_ips.iter().find(|ip| ip.port_id.as_ref() == Some(id)).map(|ip| ip.address);
        let floating = |port: &Port| bound(&port.common.id);
        let vip = |purpose: &str, name: &str, given: Vip| match ports().find(|port| port.common.name == name) {
            Some(port) => (address(port), floating(port)),
            None if network.balancer == Balancer::UserManaged => {
                (given.ipv4.map(IpAddr::from).or(given.ipv6.map(IpAddr::from)), None)
            }
            None => {
                load_balancer::find(world, purpose).map_or((None, None), |it| (it.vip_address, bound(&it.vip_port_id)))
            }
        };
        let host = |machine: Machine| {
            let id = world.server(&machine.name).filter(|server| !server.is_being_deleted())?.id.clone();
            let port = ports().find(|port| port.device_id == id && port.common.name == machine.port_name);
            let role = machine.pool.role.name();
            let (address, floating_ip) = (port.and_then(address), port.and_then(floating));
            Some(Host { name: machine.name, role, pool: machine.pool.name.clone(), id, address, floating_ip })
        };
        let (api_vip, api_fip) = vip(floating_ip::API, &network.names.api_port, network.api);
        let (ingress_vip, ingress_fip) = vip(floating_ip::INGRESS, &network.names.ingress_port, network.ingress);
        let kubeconfig = std::path::absolute(run.cluster.kubeconfig_in(&run.dir)).ok();
        Self {
            infra_id: run.cluster.infra_id.clone(),
            api_url: domain.as_ref().map(|domain| format!("https://api.{domain}:6443")),
            console_url: domain.as_deref().map(install::console_url),
            domain,
            api_fip,
            ingress_fip,
            api_vip,
            ingress_vip,
            network_id: subnet.map(|subnet| subnet.network_id.clone()),
            subnet_id: subnet.map(|subnet| subnet.common.id.clone()),
            kubeconfig: kubeconfig.filter(|file| file.exists()).map(|file| file.display().to_string()),
            machines: run.cluster.machines().into_iter().filter_map(host).collect(),
        }
    }
}
