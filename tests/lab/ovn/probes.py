"""Sends packets between hosts, and tells where each arrived.

Raw sockets on every host see whatever its kernel accepts, so a port needs no listener and silence is the switch's doing.
"""

import contextlib
import errno
import itertools
import random
import resource
import selectors
import socket
import struct
import time
from dataclasses import dataclass, field
from functools import partial

from ovn import switch
from ovn.namespaces import Namespace

V4, V6 = socket.AF_INET, socket.AF_INET6
NUMBERS = {"tcp": 6, "udp": 17, "icmp": 1, "esp": 50, "vrrp": 112}
ICMP_V6 = 58
ECHO_REQUEST, ECHO_REPLY = {V4: 8, V6: 128}, {V4: 0, V6: 129}
SYN, ACK = 0x02, 0x10
# A packet is known by its source port, or by the same number in its body. No host uses these ports otherwise.
TAGS = range(11000, 22000)
MARK = b"upi-lab-probe"
FEWEST_ROUNDS, QUIET_ROUNDS = 2, 15
GAP_SECONDS, ROUND_SECONDS = 0.001, 0.7


@dataclass
class Probe:
    sender: str
    address: str
    protocol: str
    port: int = 0
    source: str | None = None
    awaited: bool = False  # It is sent again for as long as such probes keep getting through.
    reached: set[str] = field(default_factory=set)
    answered: bool = False

    @property
    def family(self) -> socket.AddressFamily:
        return V6 if ":" in self.address else V4

    @property
    def passed(self) -> bool:
        """A kernel answers TCP and pings by itself, so those must make the way back too."""
        return bool(self.reached) and (self.answered or self.protocol not in ("tcp", "icmp"))


def _number(protocol: str, family: int) -> int:
    return ICMP_V6 if (protocol, family) == ("icmp", V6) else NUMBERS[protocol]


def _echo_request(family: int, body: bytes) -> bytes:
    packet = struct.pack("!B7x", ECHO_REQUEST[family]) + body
    total = sum(word for (word,) in struct.iter_unpack("!H", packet + bytes(len(packet) % 2)))
    return packet[:2] + struct.pack("!H", -total % 0xFFFF) + packet[4:]


class Survey:
    def __init__(self, hosts: dict[str, Namespace]) -> None:
        self.hosts, self.events = hosts, selectors.DefaultSelector()
        self.sent: dict[int, Probe] = {}
        # An earlier survey's connections may still be tracked.
        self.tags = itertools.islice(itertools.cycle(TAGS), random.randrange(len(TAGS)), None)
        self.connecting: set[socket.socket] = set()
        for host, family, protocol in itertools.product(hosts.values(), (V4, V6), NUMBERS):
            ear = host.socket(family, socket.SOCK_RAW, _number(protocol, family))
            ear.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
            self.events.register(ear, selectors.EVENT_READ, partial(self._hear, host.name, protocol))

    def _hear(self, host: str, protocol: str, ear: socket.socket) -> None:
        packet = ear.recv(2048)
        packet = packet[(packet[0] & 15) * 4:] if ear.family == V4 else packet
        if protocol in ("tcp", "udp"):
            tag, port = struct.unpack_from("!HH", packet)
            if protocol == "tcp" and packet[13] & (SYN | ACK) != SYN:
                return
        elif packet[8:-2] == MARK:
            tag, port = int.from_bytes(packet[-2:]), 0
        else:
            return
        if (probe := self.sent.get(tag)) and (probe.protocol, probe.port) == (protocol, port):
            if protocol == "icmp" and packet[0] == ECHO_REPLY[ear.family]:
                probe.answered = True
            else:
                probe.reached.add(host)

    def _connected(self, probe: Probe, client: socket.socket) -> None:
        probe.answered |= client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) in (0, errno.ECONNREFUSED)
        self._hang_up(client)

    def _hang_up(self, client: socket.socket) -> None:
        self.events.unregister(client)
        self.connecting.remove(client)
        client.close()

    def _send(self, probe: Probe) -> None:
        tag, host = next(self.tags), self.hosts[probe.sender]
        self.sent[tag] = probe
        if probe.protocol == "tcp":
            client = host.socket(probe.family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.bind((probe.source or "", tag))
            if (error := client.connect_ex((probe.address, probe.port))) != errno.EINPROGRESS:
                raise OSError(error, f"cannot send {probe}")
            self.connecting.add(client)
            self.events.register(client, selectors.EVENT_WRITE, partial(self._connected, probe))
            return
        body = MARK + tag.to_bytes(2)
        packet = _echo_request(probe.family, body) if probe.protocol == "icmp" else bytes(8) + body
        kind = socket.SOCK_DGRAM if probe.protocol == "udp" else socket.SOCK_RAW
        with host.socket(probe.family, kind, _number(probe.protocol, probe.family)) as client:
            client.bind((probe.source or "", tag))
            client.sendto(packet, (probe.address, probe.port))

    def _listen(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            for key, _ in self.events.select(left):
                with contextlib.suppress(struct.error, IndexError):
                    key.data(key.fileobj)

    def _round(self, probes: list[Probe]) -> None:
        for probe in probes:
            self._send(probe)
            self._listen(GAP_SECONDS)
        self._listen(ROUND_SECONDS)
        for client in list(self.connecting):
            self._hang_up(client)

    def complete(self, probes: list[Probe]) -> None:
        """A probe that does not pass is sent at least as often as the slowest that does."""
        quiet = 0
        for done in itertools.count(1):
            waiting = [probe for probe in probes if not probe.passed]
            self._round(waiting)
            quiet = 0 if any(probe.passed for probe in waiting) else quiet + 1
            if quiet == QUIET_ROUNDS or (done >= FEWEST_ROUNDS and all(probe.passed for probe in probes if probe.awaited)):
                return


def send(hosts: dict[str, Namespace], probes: list[Probe]) -> None:
    """Fills in each probe."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    survey, crashes = Survey(hosts), None
    # Silence proves nothing if the switch was down meanwhile.
    while crashes != (crashes := switch.crashes()):
        switch.settle()
        survey.complete(probes)
