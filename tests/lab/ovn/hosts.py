"""A server as a machine: namespaces on its disk, plugged into its port. It learns its addresses from the network."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any

from ovn import switch
from ovn.namespaces import Namespace
from ovn.programs import BUSYBOX

HERE = Path(__file__).parent
ADDRESS_SECONDS = 60


class NoAddressError(Exception):
    pass


def addresses(host: Namespace) -> set[str]:
    """Those that it can use now, VIPs among them."""
    devices = json.loads(host.run("ip", "-json", "address", "show", "dev", "eth0", "scope", "global", "-tentative"))
    return {each["local"] for device in devices for each in device["addr_info"] if each}


class Host:
    def __init__(self, name: str, server_id: str, disk: Path, port: dict[str, Any]) -> None:
        self.disk, self.cable = disk, f"tap{port['id'][:11]}"
        self.addresses = sorted((ip["ip_address"] for ip in port["fixed_ips"]), key=lambda address: ":" in address)
        self.namespace = Namespace.create(name, HERE / "machine.sh", name, server_id, disk)
        switch.plug(self.namespace, self.cable, switch.INTEGRATION, "address", port["mac_address"])
        switch.bind(self.cable, port["id"])

    def ask_for_addresses(self) -> None:
        """IPv4 by DHCP; IPv6 from the router's advertisements."""
        self.namespace.run("ip", "link", "set", "eth0", "up")
        if ":" not in self.addresses[0]:
            dhcp = [BUSYBOX, "udhcpc", "-fnq", "-T1", f"-t{ADDRESS_SECONDS}", "-Omtu", "-s", HERE / "dhcp_lease.sh"]
            asked = subprocess.run(self.namespace.command(*dhcp), check=False, capture_output=True, text=True)
            if asked.returncode:
                raise NoAddressError(asked.stderr.splitlines()[-1])
        deadline = time.monotonic() + ADDRESS_SECONDS
        while missing := set(self.addresses) - addresses(self.namespace):
            if time.monotonic() > deadline:
                raise NoAddressError(f"the network did not give it {', '.join(missing)}")
            time.sleep(0.3)

    def power_off(self) -> None:
        self.namespace.end()
        switch.unplug(self.cable)
