"""One cluster's machines on OVN: their hosts, the API on those that would serve it, and keepalived."""

from pathlib import Path

from cloud.client import Cloud
from guests.ignition import BootError
from guests.servers import Server
from kube.paths import API_NAME, API_PORT, VIP_API_PORT
from ovn.hosts import Host, NoAddressError
from ovn.keepalived import KINDS, Keepalived, Vip
from ovn.relay import Relay


class Network:
    def __init__(self) -> None:
        self.cloud = Cloud()
        self.hosts: dict[str, Host] = {}
        self.relays: dict[str, Relay] = {}
        self.keepers: dict[str, Keepalived] = {}
        self.vips: list[Vip] = []
        self.balanced_api: list[str] = []

    def power_on(self, server: Server, disk: Path) -> Host:
        """Plugs in the port that has the server's first address."""
        ports = self._ports(device_id=server.id)
        first = [port for port in ports if any(ip["ip_address"] in server.fixed_ips[:1] for ip in port["fixed_ips"])]
        if not first:
            raise BootError("the server has no port")
        self.vips = self.vips or self._find_vips(first[0]["network_id"])
        self.balanced_api = self.balanced_api or self._find_balanced_api(first[0]["network_id"])
        host = self.hosts[server.id] = Host(server.name, server.id, disk, first[0])
        try:
            host.ask_for_addresses()
        except NoAddressError as error:
            raise BootError(str(error)) from error
        # What OpenShift's own DNS on each node would answer, or without a platform the record `api-int`.
        addresses = [vip.address for vip in self.vips if vip.kind == "api"] + self.balanced_api
        api = [f"{address} {API_NAME}" for address in addresses]
        names = ["127.0.0.1 localhost", *(f"{address} {server.name}" for address in host.addresses), *api[:1]]
        host.namespace.run("sh", "-c", 'echo "$0" >/etc/hosts', "\n".join(names))
        return host

    def serve(self, server: Server, role: str) -> None:
        host = self.hosts[server.id]
        if role != "worker":
            self.relays[server.id] = Relay(host.namespace, VIP_API_PORT, API_PORT)
        self.keepers[server.id] = Keepalived(host, role, self.vips)

    def step(self) -> None:
        keepers = list(self.keepers.values())
        for keeper in keepers if self.vips else []:
            keeper.follow(keepers)

    def power_off(self, server_id: str) -> None:
        self.keepers.pop(server_id, None)
        if host := self.hosts.pop(server_id, None):
            host.power_off()
        if relay := self.relays.pop(server_id, None):
            relay.close()

    def power_all_off(self) -> None:
        for server_id in list(self.hosts):
            self.power_off(server_id)

    def _ports(self, **query: str) -> list[dict]:
        return self.cloud.list("network", "/v2.0/ports", "ports", **query)

    def _find_balanced_api(self, network_id: str) -> list[str]:
        if self.vips:
            return []
        balancers = self.cloud.list("load-balancer", "/v2/lbaas/loadbalancers", "loadbalancers", vip_network_id=network_id)
        return [balancer["vip_address"] for balancer in balancers if balancer["name"].endswith("-api-lb")]

    def _find_vips(self, network_id: str) -> list[Vip]:
        """By their ports' names. Going by the address pairs would hide a missing one."""
        ports = self._ports(network_id=network_id)
        vips = [Vip(kind, ip["ip_address"]) for kind in KINDS for port in ports for ip in port["fixed_ips"]
                if port["name"].endswith(f"-{kind}-port")]
        return sorted(vips, key=lambda vip: ":" in vip.address)
