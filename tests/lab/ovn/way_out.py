"""Puts the cloud's public endpoints beyond the router, as a host sees them.

The catalog names loopback, where `upi` runs. On the host those ports are translated to `outside`, which relays them.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from ovn import outside
from ovn.namespaces import Namespace
from ovn.relay import Relay

RULES = """table ip way_out {{
    chain output {{ type nat hook output priority -100; ip daddr 127.0.0.1 tcp dport {port} dnat to {gateway}; }}
    chain leaving {{ type nat hook postrouting priority 100; oif eth0 ip saddr 127.0.0.0/8 masquerade; }}
}}"""


@contextmanager
def through_the_router(host: Namespace, ports: set[int]) -> Iterator[set[str]]:
    """Yields a set that has, afterwards, the addresses that `outside` saw the host come from."""
    relays = [Relay(Namespace.named(outside.NAME), port, port) for port in ports]
    host.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet")
    # TCP takes its segment size from the device of the untranslated address.
    host.run("ip", "link", "set", "lo", "mtu", json.loads(host.run("ip", "-json", "link", "show", "eth0"))[0]["mtu"])
    for port in ports:
        host.run("nft", RULES.format(port=port, gateway=outside.GATEWAY))
    seen: set[str] = set()
    try:
        yield seen
    finally:
        for relay in relays:
            relay.close()
            seen |= relay.clients
        host.run("nft", "flush", "ruleset")
