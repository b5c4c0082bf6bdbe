//! The API without DNS or a route, and a cloud behind a jump host. `upi` runs on a host that reaches only what is named.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use crate::support::hosts::{Host, Offer};
use crate::support::pki::API_NAME;
use crate::support::prelude::*;
use crate::support::run::Run;

scenarios! {
    lab: [an_install_goes_through_a_jump_host_and_a_dropped_tunnel],
    slow: [
        a_name_that_does_not_resolve_leads_to_the_known_address,
        the_address_that_octavia_chose_is_known,
        an_install_goes_through_a_jump_host_and_a_dropped_tunnel,
        a_jump_host_is_trusted_and_entered_only_as_ssh_would,
        a_cloud_takes_the_jump_host_only_if_it_needs_it,
    ],
}

pub const JUMP: &str = "core@192.0.2.22:2222";
const VIP: &str = "10.0.0.5:6443";

/// The operator's machine. It reaches the cloud, and knows the API only by a name that resolves nowhere.
pub struct Desk {
    pub env: Env,
    pub host: Host,
    pub api: SocketAddr,
    cloud: Option<Offer>,
}

impl Desk {
    pub fn new(tier: Tier) -> Self {
        let (env, host) = (Env::of(tier, "4.14", 1), Host::new());
        let kubeconfig = env.read("auth/kubeconfig");
        let api = regex::Regex::new(r"127\.0\.0\.1:\d+").unwrap().find(&kubeconfig).unwrap().as_str();
        env.write("auth/kubeconfig", kubeconfig.replace(api, &format!("{API_NAME}:6443")));
        Self { cloud: Some(reach_cloud(&host, &env)), api: api.parse().unwrap(), env, host }
    }

    pub fn upi(&self, arguments: &str) -> Run {
        self.env.start(&mut self.host.command(&self.env, arguments)).wait()
    }

    /// One that the user knows and may enter, with `~/.ssh/id_ed25519`.
    pub fn jump_host(&self) -> (Host, Offer) {
        let jump = Host::new();
        jump.admit(&self.env.ssh_key("id_ed25519"));
        self.env.know_host("[192.0.2.22]:2222", &jump);
        let way = self.host.reaches_sshd("192.0.2.22:2222", &jump);
        (jump, way)
    }
}

fn reach_cloud(host: &Host, env: &Env) -> Offer {
    let url = env.url(Identity);
    let address = url.split('/').nth(2).unwrap();
    host.reaches(address, address.parse().unwrap())
}

fn a_name_that_does_not_resolve_leads_to_the_known_address(tier: Tier) {
    let desk = Desk::new(tier);
    let env = &desk.env;
    env.guests();
    env.set(json!({"os_api_fip": "auto"}));
    let up = env.start(&mut desk.host.command(env, "up"));
    up.until_it_says("does not resolve, so upi connects to 198.18.");
    let floating = env.upi("outputs api_fip --api-address 127.0.0.1").ok().stdout.trim().to_owned();
    let (way, stranger) = (desk.host.reaches(&format!("{floating}:6443"), desk.api), desk.host.reaches(VIP, desk.api));
    up.wait().ok().says(&floating);
    assert!(way.connections() > 0 && stranger.connections() == 0);

    // The certificate is good for the address too, but not for this name.
    let kubeconfig = env.read("auth/kubeconfig");
    env.write("auth/kubeconfig", kubeconfig.replace(API_NAME, "api.other.test"));
    let _on_loopback = desk.host.reaches("127.0.0.1:6443", desk.api);
    for command in ["test", "test --api-address 127.0.0.1"] {
        desk.upi(command).exits(3).says("not valid for name");
    }
    env.write("auth/kubeconfig", kubeconfig);

    drop(way);
    desk.upi("test -e os_api_address=192.0.2.9 --api-address 10.0.0.5").ok().never_says("does not resolve");
    desk.upi("test -e os_api_address=10.0.0.5").ok();
    desk.upi("status -e os_api_fip=").ok().says("connects to 10.0.0.5").says("Ready");
    desk.host.append("hosts", &format!("10.0.0.5 {API_NAME}"));
    desk.upi("test").ok().never_says("does not resolve");
}

fn the_address_that_octavia_chose_is_known(tier: Tier) {
    let desk = Desk::new(tier);
    let env = &desk.env;
    env.bring_subnet(json!({}), json!({}));
    env.set(json!({"os_load_balancer": "Octavia", "os_subnet_range": null, "os_apiVIP": null, "os_ingressVIP": null}));
    env.upi("up network").ok();
    let address = env.in_octavia("loadbalancers", "api-lb").0["vip_address"].take();
    let _way = desk.host.reaches(&format!("{}:6443", address.text()), desk.api);
    env.guests();
    desk.upi("up").ok();
    desk.upi("status").ok().says(&format!("connects to {}", address.text()));
}

fn an_install_goes_through_a_jump_host_and_a_dropped_tunnel(tier: Tier) {
    let desk = Desk::new(tier);
    let (env, (jump, way)) = (&desk.env, desk.jump_host());
    let api = jump.reaches(VIP, desk.api);
    env.set(json!({"os_jump_host": JUMP}));
    let up = env.start(desk.host.command(env, "up").env("TMPDIR", jump.path("home")));
    up.until("it asked for the API", || api.connections() > 2);
    assert_eq!(way.connections(), 1, "each connection logged in for itself");
    way.cut();
    up.until_it_says("Connecting to the jump host core@192.0.2.22:2222 again");
    env.guests();
    up.wait().ok().says("connects to 198.18.").says("or 10.0.0.5").never_says("is reached through");
    assert_eq!(fs::read_dir(jump.path("home")).unwrap().count(), 0, "the tunnel's folder is left");

    jump.append("hosts", &format!("10.0.0.5 {API_NAME}"));
    desk.upi("replace worker-0 --yes").ok().never_says("does not resolve");
    desk.upi("test -e os_jump_host=").exits(3).says("has no route from this machine");
    jump.append("sshd_config", "AllowTcpForwarding no");
    desk.upi("test").exits(3).says("administratively prohibited");
    drop(way);
    desk.upi("down --yes").ok();
}

fn a_jump_host_is_trusted_and_entered_only_as_ssh_would(tier: Tier) {
    let desk = Desk::new(tier);
    let (env, (jump, _way)) = (&desk.env, desk.jump_host());
    let (ssh, check) = (env.home.path().join(".ssh"), format!("check --jump-host {JUMP}"));
    let refused = |why: &str| {
        let known = fs::read(ssh.join("known_hosts")).unwrap();
        desk.upi(&format!("up --jump-host {JUMP}")).exits(2).blames(why).writes_nothing();
        assert_eq!(fs::read(ssh.join("known_hosts")).unwrap(), known);
    };
    desk.upi(&check).ok();
    fs::write(ssh.join("config"), "StrictHostKeyChecking no\n").unwrap();
    env.know_host("another", &jump);
    refused("is not in known_hosts");
    env.know_host("[192.0.2.22]:2222", &desk.host);
    refused("has changed");
    env.know_host("[192.0.2.22]:2222", &jump);

    let key = env.ssh_key("elsewhere");
    jump.admit(&key);
    refused("accepts none of your keys");
    let socket = ssh.join("agent");
    let mut agent =
        Command::new("ssh-agent").arg("-Da").arg(&socket).stdout(std::process::Stdio::null()).spawn().unwrap();
    eventually("the agent", || {
        Command::new("ssh-add").arg("-q").arg(&key).env("SSH_AUTH_SOCK", &socket).output().unwrap().status.success()
    });
    let with_agent = env.start(desk.host.command(env, &check).env("SSH_AUTH_SOCK", &socket)).wait();
    agent.kill().and_then(|()| agent.wait()).unwrap();
    with_agent.ok();
    let entry = format!("Host bastion\nHostName 192.0.2.22\nPort 2222\nUser core\nIdentityFile {}\n", key.display());
    fs::write(ssh.join("config"), entry).unwrap();
    desk.upi("check --jump-host bastion").ok();

    desk.upi("check --jump-host 192.0.2.23").exits(1).blames("the jump host 192.0.2.23 cannot be reached");
    desk.upi("check -e os_jump_host=-oProxyCommand=true").exits(2).blames("os_jump_host");
    env.start(desk.host.command(env, &check).env("PATH", "/none")).wait().exits(2).blames("cannot start ssh");
}

fn a_cloud_takes_the_jump_host_only_if_it_needs_it(tier: Tier) {
    let mut desk = Desk::new(tier);
    let (jump, way) = desk.jump_host();
    let with_jump = |desk: &Desk, command: &str| desk.upi(&format!("{command} --jump-host {JUMP}"));
    with_jump(&desk, "list").ok();
    assert_eq!(way.connections(), 0);

    desk.cloud = None;
    with_jump(&desk, "list").exits(1).blames("does not answer from here").says("Connection refused");
    let _cloud = reach_cloud(&jump, &desk.env);
    desk.upi("list").exits(1);
    with_jump(&desk, "up --until compute-nodes").ok().says("127.0.0.1 is reached through the jump host");
    with_jump(&desk, "down --yes").ok();
    desk.env.know_host("another", &jump);
    with_jump(&desk, "list").exits(2).blames("is not in known_hosts");
}
