"""keepalived on each host, by unicast as in OpenShift. A file for each VIP takes the place of its health checks."""

from dataclasses import dataclass

from ovn.hosts import Host
from ovn.namespaces import Namespace

KINDS = ("api", "ingress")
# By the kind of VIP, the roles that may hold it.
PRIORITIES = {"api": {"bootstrap": 20, "master": 40}, "ingress": {"master": 20, "worker": 40}}
FAVOUR = 100
PID = "/run/keepalived.pid"
HEALTH = "track_file {kind} {{\n file /run/favour-{kind}\n weight 1\n init_file 0\n}}\n"
INSTANCE = """vrrp_instance {kind}_{number} {{
    state BACKUP
    interface eth0
    virtual_router_id {number}
    priority {priority}
    advert_int 1
    unicast_src_ip {own}
    unicast_peer {{
        {peers}
    }}
    virtual_ipaddress {{
        {vip}
    }}
    track_file {{
        {kind}
    }}
}}
"""


def favour(host: Namespace, kind: str, wanted: bool) -> None:
    host.run("sh", "-c", f"echo {FAVOUR * wanted} >/run/favour-{kind}")


@dataclass(frozen=True)
class Vip:
    kind: str
    address: str

    def beside(self, host: Host) -> str:
        """The host's own address in the same family."""
        return next(address for address in host.addresses if (":" in address) == (":" in self.address))


class Keepalived:
    def __init__(self, host: Host, role: str, vips: list[Vip]) -> None:
        self.host, self.role, self.vips = host, role, vips
        self.config = ""

    def follow(self, everyone: list["Keepalived"]) -> None:
        """Starts it, or has it read its peers again."""
        config, path, machine = self._render(everyone), self.host.disk / "keepalived.conf", self.host.namespace
        # Until it has forked, SIGHUP would end it.
        if config == self.config or (self.config and not (self.host.disk / "vrrp.pid").exists()):
            return
        path.write_text(config)
        if self.config:
            machine.run("sh", "-c", f"kill -HUP $(cat {PID})")
        else:
            (self.host.disk / "vrrp.pid").unlink(missing_ok=True)
            machine.start("keepalived", "keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp",
                          f"--use-file={path}", f"--pid={PID}", f"--vrrp_pid={self.host.disk / 'vrrp.pid'}")
        self.config = config

    def _render(self, everyone: list["Keepalived"]) -> str:
        parts = [HEALTH.format(kind=kind) for kind in KINDS if self.role in PRIORITIES[kind]]
        for number, vip in enumerate(self.vips, start=1):
            if priority := PRIORITIES[vip.kind].get(self.role):
                peers = [vip.beside(each.host) for each in everyone if each is not self and each.role in PRIORITIES[vip.kind]]
                parts.append(INSTANCE.format(kind=vip.kind, number=number, priority=priority, vip=vip.address,
                                             own=vip.beside(self.host), peers="\n        ".join(peers)))
        return "".join(parts)
