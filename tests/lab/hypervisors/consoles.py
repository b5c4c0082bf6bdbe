"""A guest's screen, asked for as a browser does and as a stranger on the node subnet would."""

import itertools
import socket
from collections.abc import Iterator
from urllib.parse import parse_qs, urlsplit

from hypervisors.hosts import RECORDS, SWITCH
from ovn.namespaces import Namespace

NO_AUTHENTICATION = 1
PROXY_PORT = 6080


def _connect(address: str, port: int) -> socket.socket:
    connection = Namespace.named(SWITCH).socket(socket.AF_INET, socket.SOCK_STREAM)
    connection.settimeout(60)
    connection.connect((address, port))
    return connection


def through_proxy(url: str) -> str:
    """The name of the screen, which QEMU tells only a client that it has let in."""
    with _connect((RECORDS / "console-proxy").read_text(), PROXY_PORT) as connection, connection.makefile("rb") as replies:
        connection.sendall((
            f"GET /{parse_qs(urlsplit(url).query)['path'][0]} HTTP/1.1\r\nHost: {urlsplit(url).netloc}\r\nUpgrade: websocket\r\n"
            "Connection: Upgrade\r\nSec-WebSocket-Key: dGhlIGxhYidzIG5vbmNlLg==\r\nSec-WebSocket-Version: 13\r\n\r\n"
        ).encode())
        while replies.readline().strip():
            pass

        def payloads() -> Iterator[int]:
            while head := replies.read(2):
                yield from replies.read(head[1])

        def exchange(message: bytes, length: int) -> bytes:
            if message:
                connection.sendall(bytes([0x82, 0x80 | len(message), 0, 0, 0, 0]) + message)
            return bytes(itertools.islice(stream, length))

        stream = payloads()
        exchange(exchange(b"", 12), 2)
        exchange(bytes([NO_AUTHENTICATION]), 4)
        return exchange(b"", exchange(b"\1", 24)[-1]).decode()


def directly(address: str, port: int) -> str:
    with _connect(address, port) as connection:
        connection.sendall(connection.recv(12, socket.MSG_WAITALL))
        offered = connection.recv(connection.recv(1)[0], socket.MSG_WAITALL)
    return "open to anyone" if NO_AUTHENTICATION in offered else "needs a certificate"
