"""Shows that the upi in a root folder resolves names and trusts CAs by that folder's own files and libraries.

usage: reach.py ROOT BUNDLE [EMULATOR]

BUNDLE is where that system keeps its CA roots. The cloud is a Keystone on loopback that rejects every login.
"""

import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

# resolv.conf cannot name a port, so the resolver has a loopback address of its own.
RESOLVER = "127.53.0.1"
BY_DNS, BY_FILE, UNKNOWN = "dns.upi.test", "hosts.upi.test", "unknown.upi.test"


class Keystone(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.logins += 1
        body = b'{"error": {"code": 401, "message": "The request you have made requires authentication."}}'
        self.send_response(401)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def certify(folder, name, *options):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", "-days", "1", "-subj", f"/CN={name}", "-out", f"{name}.pem", *key, *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def serve(folder):
    certify(folder, "ca")
    extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=DNS:{BY_DNS},DNS:{BY_FILE}"]
    certify(folder, "cloud", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cloud.pem", folder / "cloud.key")
    server = HTTPServer(("127.0.0.1", 0), Keystone)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def check(root, bundle, emulator, folder):
    server = serve(folder)

    def expect(host, logins, words):
        server.logins = 0
        login = {"OS_AUTH_URL": f"https://{host}:{server.server_port}/v3", "OS_PROJECT_ID": "p", "OS_USER_ID": "u"}
        run = subprocess.run(
            [shutil.which("chroot"), root, *emulator, "/usr/local/bin/upi", "list", "--timeout", "60s"],
            env={"HOME": "/", "OS_PASSWORD": "not-the-password", **login},
            capture_output=True,
            text=True,
            check=False,
        )
        if server.logins != logins or words not in run.stderr:
            sys.exit(f"{host}: expected {logins} login(s) and {words!r}, got {server.logins} and:\n{run.stderr}")
        print(f"{host}: {words}")

    (root / "etc/resolv.conf").write_text(f"nameserver {RESOLVER}\n")
    (root / "etc/hosts").write_text(f"127.0.0.1 {BY_FILE}\n")
    expect(BY_DNS, 0, "cacert")
    bundle.parent.mkdir(parents=True, exist_ok=True)
    with bundle.open("a") as roots:
        roots.write((folder / "ca.pem").read_text())
    expect(BY_DNS, 1, "401")
    expect(BY_FILE, 1, "401")
    expect(UNKNOWN, 0, "Name or service not known")


def main(root, bundle, *emulator):
    root = Path(root)
    for program in emulator:
        shutil.copy(program, root / "emulator")
    options = ["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--bind-interfaces", "--local=/#/"]
    options += [f"--listen-address={RESOLVER}", f"--host-record={BY_DNS},127.0.0.1"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(["dnsmasq", *options], stderr=subprocess.PIPE, text=True) as resolver,
    ):
        try:
            if "started" not in (line := resolver.stderr.readline()):
                sys.exit(line + resolver.stderr.read())
            check(root, root / bundle.lstrip("/"), ["/emulator"] if emulator else [], Path(folder))
        finally:
            resolver.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
