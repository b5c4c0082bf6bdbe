"""The world beyond the cloud: one host, which is the external network's gateway and has the documentation ranges."""

from cloud.populate import EXTERNAL_RANGE
from ovn import switch
from ovn.namespaces import Namespace

NAME = "outside"
GATEWAY = str(EXTERNAL_RANGE[1])
RANGES = ("192.0.2.0/24", "203.0.113.0/24")


def create() -> None:
    host = Namespace.create(NAME, outlives_caller=True)
    switch.plug(host, NAME, switch.BRIDGES["public"])
    host.run("ip", "address", "add", f"{GATEWAY}/{EXTERNAL_RANGE.prefixlen}", "dev", "eth0")
    host.run("ip", "link", "set", "eth0", "up")
    for addresses in RANGES:
        host.run("ip", "route", "add", "local", addresses, "dev", "lo")
