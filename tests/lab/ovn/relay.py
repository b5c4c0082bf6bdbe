"""Lets a host serve something that really listens on this machine's loopback."""

import contextlib
import select
import socket
import threading

from ovn.namespaces import Namespace


class Relay:
    def __init__(self, host: Namespace, port: int, loopback_port: int) -> None:
        self.loopback_port = loopback_port
        self.clients: set[str] = set()
        self.closed = threading.Event()
        self.listener = host.socket(socket.AF_INET, socket.SOCK_STREAM)
        self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.listener.bind(("", port))
        self.listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with self.listener, contextlib.suppress(OSError):
            while True:
                client, (address, _) = self.listener.accept()
                self.clients.add(address)
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.loopback_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peers = {client: server, server: client}
            while not self.closed.is_set():
                for source in select.select(list(peers), [], [], 5)[0]:
                    if not (data := source.recv(65536)):
                        return
                    peers[source].sendall(data)

    def close(self) -> None:
        self.closed.set()
        self.listener.shutdown(socket.SHUT_RDWR)
