//! What only the machines themselves can tell, over SSH.

use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;

use super::bundle::{self, LARGEST_PACKED};
use super::{Content, Piece, file_name, services};
use crate::base::error::{Error, Result};
use crate::base::stop::Stop;
use crate::clients::route::Shell;
use crate::flows::{ClusterHandle, Run};
use crate::openstack::World;
use crate::openstack::server::Server;
use crate::planning::teardown::Removal;
use crate::planning::teardown::owned::Owned;

const BUNDLE: &str = "log-bundle";
const GATHERING_LIMIT: Duration = Duration::from_secs(10 * 60);
const DIAGNOSIS_LIMIT: Duration = Duration::from_secs(30);

/// The script would reach the masters with a forwarded agent. Given loopback in their place, it waits for none.
const OF_BOOTSTRAP: &str = r#"id=upi-$$; /usr/local/bin/installer-gather.sh --id "$id" 127.0.0.1 >/dev/null 2>&1
cat "log-bundle-$id.tar.gz"; status=$?; sudo rm -rf "log-bundle-$id.tar.gz" "/tmp/artifacts-$id"; exit $status"#;
const OF_MASTER: &str = r#"cd "$(mktemp -d)" || exit
sudo journalctl --no-pager --output with-unit --lines 200000 >journal.log 2>&1
systemctl list-units --no-pager --state failed >failed-units.txt 2>&1
sudo crictl ps --all >containers.txt 2>&1
{ ip address; ip route; cat /etc/resolv.conf; } >network.txt 2>&1
tar cz .; rm -r "$PWD""#;
const SERVICE_RECORDS: &str = "sudo tar cz -C /var/log/openshift .";

pub struct Evidence {
    pub pieces: Vec<Piece>,
    /// What became of the first of bootstrap's services that has not succeeded.
    pub diagnosis: Option<String>,
}

pub async fn evidence(handle: &ClusterHandle, world: &World) -> Evidence {
    let machines = Machines { handle, world };
    let bootstrap = match machines.bootstrap() {
        Some(server) => Some(machines.reach(server, None).await),
        None => None,
    };
    let of_bootstrap = async { Some(machines.fetch(bootstrap.clone()?, OF_BOOTSTRAP).await) };
    let masters = Owned::new(world, None).servers().filter(|it| it.is_master(&world.owner)).collect::<Vec<_>>();
    let of_masters = join_all(masters.into_iter().map(async |server| {
        let shell = machines.reach(server, bootstrap.as_ref().and_then(|shell| shell.as_ref().ok())).await;
        under(&format!("masters/{}", file_name(&server.name)), machines.fetch(shell, OF_MASTER).await)
    }));
    let (of_bootstrap, of_masters) = tokio::join!(of_bootstrap, of_masters);
    let files = of_bootstrap.as_ref().and_then(|files| files.as_ref().ok());
    let diagnosis = files.and_then(|files| diagnose(files, "bootstrap/services/"));
    let pieces = of_bootstrap.map(|files| under(BUNDLE, files)).into_iter().chain(of_masters).flatten().collect();
    Evidence { pieces, diagnosis }
}

impl Run {
    /// Whether the user has opened a way for SSH. Without one, nothing tries it unasked.
    pub fn can_ssh(&self) -> bool {
        self.handle.cloud.route().has_jump_host() || !self.cluster.security.ssh_sources.is_empty()
    }

    /// For a wait that has failed, perhaps by `--timeout`, so it has a limit of its own.
    pub(in crate::flows) async fn diagnose_bootstrap(&self) -> Result<Option<String>> {
        let handle = &self.with_stop(&Stop::default()).handle;
        let diagnosis = async {
            let (world, _) = handle.survey(None, &Removal::bootstrap_cleanup()).await?;
            let machines = Machines { handle, world: &world };
            let Some(server) = machines.bootstrap() else { return Ok(None) };
            Ok(diagnose(&machines.fetch(machines.reach(server, None).await, SERVICE_RECORDS).await?, ""))
        };
        tokio::time::timeout(DIAGNOSIS_LIMIT, diagnosis).await.map_err(|_| too_slow(DIAGNOSIS_LIMIT))?
    }
}

struct Machines<'a> {
    handle: &'a ClusterHandle,
    world: &'a World,
}

impl Machines<'_> {
    fn bootstrap(&self) -> Option<&Server> {
        let name = self.world.owner.named("bootstrap")?;
        Owned::new(self.world, None).servers().find(|server| server.name == name)
    }

    /// By its floating IP, through `gateway`, or at its own address.
    async fn reach(&self, server: &Server, gateway: Option<&Shell>) -> Result<Shell> {
        let (world, route) = (self.world, self.handle.cloud.route());
        let mut ports: Vec<_> = world.ports.iter().filter(|port| port.device_id == server.id).collect();
        ports.sort_by_key(|port| &port.common.name);
        let floating_on = |id: &String| world.floating_ips.iter().find(|ip| ip.port_id.as_ref() == Some(id));
        let floating = ports.iter().find_map(|port| floating_on(&port.common.id)).map(|ip| ip.address);
        let fixed: Option<IpAddr> = ports.first().and_then(|port| port.addresses().into_iter().min());
        // From outside the nodes' network, their addresses may be other hosts'.
        let is_outside = !route.has_jump_host() && world.ports.iter().any(|it| floating_on(&it.common.id).is_some());
        let shells = [
            floating.map(|address| Shell::new(route, address)),
            gateway.zip(fixed).map(|(gateway, address)| gateway.onward(address)),
            fixed.filter(|_| !is_outside).map(|address| Shell::new(route, address)),
        ];
        let mut failures = Vec::new();
        for shell in shells.into_iter().flatten() {
            match self.handle.stop.or_abandon(shell.output("true", 1 << 20)).await? {
                Ok(_) => return Ok(shell),
                Err(error) => failures.push(error),
            }
        }
        Error::all(failures)?;
        Err(Error::failed("there is no way to it: that takes os_bootstrap_fip and os_ssh_sources, or --jump-host"))
    }

    async fn fetch(&self, shell: Result<Shell>, script: &str) -> Result<Vec<(String, String)>> {
        let shell = shell?;
        let fetching = tokio::time::timeout(GATHERING_LIMIT, shell.output(script, LARGEST_PACKED));
        bundle::unpack(&self.handle.stop.or_abandon(fetching).await?.map_err(|_| too_slow(GATHERING_LIMIT))??)
    }
}

fn too_slow(limit: Duration) -> Error {
    Error::failed(format!("it did not answer over SSH within {} s", limit.as_secs()))
}

fn diagnose(files: &[(String, String)], folder: &str) -> Option<String> {
    services::first_failure(|service| {
        files.iter().find(|(name, _)| *name == format!("{folder}{service}.json")).map(|(_, text)| text.as_str())
    })
}

fn under(folder: &str, files: Result<Vec<(String, String)>>) -> Vec<Piece> {
    match files {
        Ok(files) => {
            files.into_iter().map(|(name, text)| (format!("{folder}/{name}"), Ok(Content::Text(text)))).collect()
        }
        Err(error) => vec![(format!("{folder}/"), Err(error))],
    }
}
