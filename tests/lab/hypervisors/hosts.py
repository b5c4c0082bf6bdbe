"""Each compute host is a set of namespaces on a switch, which is one more. None has a link to the machine's network."""

import itertools
import shutil
import subprocess
from pathlib import Path

from hypervisors.programs import UNPACKED
from ovn.namespaces import Namespace
from ovn.programs import output
from ovn.relay import Relay
from places import BROKER_PORT, DATABASE_PORT, HERE, SERVICES, STATE, VENV

# It exists while the lab's compute hosts are real, and holds what the commands need to find their containers.
RECORDS = STATE / "hypervisors"
SWITCH, NETWORK = "hypervisor-switch", "198.51.100"
SCRIPTS = HERE / "hypervisors"
IMAGE_PATH = f"{VENV}/bin:/usr/local/bin:/usr/sbin:/usr/bin"
CLOUD_PORTS = [BROKER_PORT, *(port for service in SERVICES.values() for port in service[1:3])]


def in_network(namespace: Namespace, *command: object) -> list[str]:
    return ["nsenter", f"--target={namespace.pid}", "--net", *map(str, command)]


def _ip(namespace: Namespace, *lines: str) -> None:
    for line in lines:
        output(*in_network(namespace, "ip", *line.split()))


class Switch:
    """The bridge `nodes` joins the hosts, and `guests` their guests. The console proxy runs here."""

    def __init__(self) -> None:
        self.namespace = Namespace.create(SWITCH, "true")
        _ip(self.namespace, "link add nodes up type bridge", "link add guests up type bridge ageing_time 0 mcast_snooping 0",
            f"address add {NETWORK}.1/24 dev nodes", "address add fe80::1/64 dev guests nodad")
        self.relays = [Relay(self.namespace, port, port) for port in (DATABASE_PORT, *CLOUD_PORTS)]
        self.numbers = itertools.count(2)

    def plug(self, host: Namespace, address: str) -> None:
        number = next(self.numbers)
        for bridge, device in (("nodes", "eth0"), ("guests", "eth1")):
            _ip(self.namespace, f"link add {bridge}{number} up master {bridge} type veth peer name {device} netns {host.pid}")
        _ip(host, f"address add {address}/24 dev eth0", "link set eth0 up",
            "link add guests up type bridge ageing_time 0 mcast_snooping 0", "link set eth1 up master guests")


class Host:
    def __init__(self, name: str, disk: Path, address: str, switch: Switch) -> None:
        self.disk, self.root, self.address = disk, disk / "host", address
        (disk / "cmdline").touch()
        self.namespace = Namespace.create(name, SCRIPTS / "node.sh", name, disk.name, self.root)
        switch.plug(self.namespace, address)
        self.relays = [Relay(self.namespace, port, port) for port in CLOUD_PORTS]
        agent = disk / "network-agent"
        shutil.rmtree(agent, ignore_errors=True)
        mounts = [f"{self.root}/run /run rw", f"{SCRIPTS}/network-agent.sh /network-agent ro"]
        self.namespace.start("network-agent", *self.container(agent, mounts, ["/network-agent"], host_pid=True))

    def container(self, folder: Path, mounts: list[str], command: list[str], host_pid: bool) -> list[str]:
        """The command line for this host's namespaces. As a privileged one does, it has the node's devices."""
        folder.mkdir(parents=True, exist_ok=True)
        targets = [line.split()[1] for line in mounts]
        given = [f"{self.root}{path} {path} rw" for path in ("/dev", "/sys") if path not in targets]
        (folder / "mounts").write_text("".join(f"{line}\n" for line in given + mounts))
        # The namespace is pinned to this file, so that no later one gets its number.
        (folder / "cgroup-namespace").touch()
        return [
            "unshare", f"--cgroup={folder}/cgroup-namespace", "unshare", "--mount", *([] if host_pid else ["--pid", "--kill-child"]),
            *map(str, (SCRIPTS / "container.sh", folder, UNPACKED, VENV, self.disk / "cmdline", folder / "mounts")), *command,
        ]

    def power_off(self) -> None:
        for relay in self.relays:
            relay.close()
        self.namespace.end()


class Fleet:
    def __init__(self) -> None:
        self.hosts: dict[Path, Host] = {}
        self.addresses: dict[Path, str] = {}
        self._switch: Switch | None = None

    @property
    def switch(self) -> Switch:
        self._switch = self._switch or Switch()
        return self._switch

    def address(self, disk: Path) -> str:
        return self.addresses.setdefault(disk, f"{NETWORK}.{10 + len(self.addresses)}")

    def host(self, name: str, disk: Path) -> Host:
        if disk not in self.hosts:
            self.hosts[disk] = Host(name, disk, self.address(disk), self.switch)
        return self.hosts[disk]

    def power_off(self, disk: Path) -> None:
        """Its guests end with it."""
        if host := self.hosts.pop(disk, None):
            host.power_off()


def throttle(name: str, rate: str) -> None:
    """Limits what a host sends to the others; `none` lifts that."""
    change = ["del", "dev", "eth0", "root"] if rate == "none" else f"replace dev eth0 root tbf rate {rate} burst 32k latency 1s".split()
    subprocess.run(in_network(Namespace.named(name), "tc", "qdisc", *change), check=True)


FLEET = Fleet()
