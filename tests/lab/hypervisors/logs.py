"""The kubelet's side of a pod's log, for the compute hosts."""

import functools
import http.server
import ssl
import threading
import time
from urllib.parse import parse_qs, urlsplit

from guests.containers import LOGS
from kube.api import NODES, Kube
from kube.paths import PKI


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        *_, pod, container = url.path.split("/")
        seconds = float(parse_qs(url.query).get("sinceSeconds", [time.time()])[0])
        since = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time.time() - seconds))
        lines = (LOGS / f"{pod}.{container}.log").read_text(errors="replace").splitlines(keepends=True)
        self.send_response(200)
        self.end_headers()
        self.wfile.write("".join(line for line in lines if line[:1].isdigit() and line >= since).encode())

    def log_message(self, *_: object) -> None:
        """The test's own output is no place for requests."""


@functools.cache
def _port() -> int:
    server, tls = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(PKI / "admin.pem")  # The lab's API server checks no kubelet's certificate.
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def announce(node: str) -> None:
    """The lab's API server looks for a kubelet at its Node's ExternalDNS address."""
    admin, here = Kube.admin(), {"type": "ExternalDNS", "address": "localhost"}
    addresses = admin.get(f"{NODES}/{node}").get("status", {}).get("addresses", [here])
    if here not in addresses:
        status = {"addresses": [*addresses, here], "daemonEndpoints": {"kubeletEndpoint": {"Port": _port()}}}
        admin.patch(f"{NODES}/{node}/status", {"status": status})
