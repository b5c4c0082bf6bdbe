"""Two compute hosts on loopback, with real libvirt and QEMU, set up from what `upi` rendered.

usage: qemu-hosts LIBVIRTD_FILES PROXY_FILES OTHER_PROXY_FILES

Beside LIBVIRTD_FILES lie pod.json and the folder nova-generated. It prints what a guest's console and its
migration let through. Runs in the lab's virtual environment, for the console proxy's own client.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import nova.conf
from nova import exception
from nova.console.rfb import auths

from places import HERE

NOBODY = 65534
# As root, libvirtd would take the machine's own folders. Unprivileged, it can set neither a user nor a limit.
USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}
NEEDS_ROOT = re.compile(r"(?m)^(user|group|max_files|max_processes) = .*\n")
PRIVATE = re.compile(r"/etc/nova|/var/lib/libvirt")
GUEST = """<domain type='qemu'><name>guest</name><uuid>{uuid}</uuid><memory unit='MiB'>16</memory>
<os><type arch='x86_64'>hvm</type></os><devices><controller type='usb' model='none'/><memballoon model='none'/>
<disk type='file'><driver type='raw'/><source file='{disk}'/><target dev='vda' bus='virtio'/></disk>
<graphics type='vnc' autoport='yes' listen='{address}'/></devices></domain>"""
GUEST_ID = uuid.uuid4()
NO_AUTHENTICATION = 1


class Host:
    def __init__(self, root: Path, address: str, rendered: Path) -> None:
        self.root, self.address, self.rendered = root, address, rendered
        self.env = {"PATH": f"{root}/bin:/usr/sbin:/usr/bin:/bin", "HOME": str(root), "XDG_RUNTIME_DIR": str(root)}
        self.uri = f"qemu+unix:///session?socket={root}/libvirt/libvirt-sock"
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}
        self.write("bin/chown", (HERE / "compute/image/chown").read_bytes())
        self.write("disk", bytes(1 << 20))
        self.write("guest.xml", GUEST.format(uuid=GUEST_ID, disk=root / "disk", address=address).encode())
        self.write(".config/libvirt/libvirtd.conf", f'host_uuid = "{uuid.uuid4()}"\n'.encode())

    def write(self, name: str, content: bytes) -> None:
        path = self.root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o700)
        for each in (path, *path.parents) if USER else ():
            if each.is_relative_to(self.root.parent):
                os.chown(each, NOBODY, NOBODY)

    def moved(self, text: str) -> str:
        return PRIVATE.sub(lambda found: f"{self.root}{found[0]}", text)

    def run(self, *command: str, check: bool = True, **env: str) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(command, env=self.env | env, cwd=self.root, text=True, capture_output=True, check=False, **USER)
        print(done.stderr, end="", file=sys.stderr)
        if check:
            done.check_returncode()
        return done

    def virsh(self, *words: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self.run("virsh", "-c", self.uri, *words, check=check, LIBVIRT_AUTOSTART="0")

    def run_init_containers(self) -> None:
        pod = json.loads((self.rendered.parent / "pod.json").read_text())
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        fields = {"spec.nodeName": self.root.name, "status.hostIP": self.address}
        for container in pod.get("initContainers", []):
            for mount in container["volumeMounts"]:
                if "subPath" in mount:
                    self.write(mount["mountPath"], (self.rendered / mount["subPath"]).read_bytes())
                elif secret := volumes[mount["name"]].get("secret"):
                    for item in secret["items"]:
                        source = self.rendered.parent / secret["secretName"] / item["key"]
                        self.write(f"{mount['mountPath']}/{item['path']}", source.read_bytes())
            env = {each["name"]: fields[each["valueFrom"]["fieldRef"]["fieldPath"]] for each in container["env"]}
            self.run(*(self.moved(word.replace("$$", "$")) for word in container["command"]), **env)

    def start(self, tls: bool) -> None:
        """Starts libvirtd anew, as a new pod does. Its guests go on."""
        self.stop("libvirtd")
        conf = NEEDS_ROOT.sub("", self.moved((self.rendered / "qemu.conf").read_text()))
        if tls:
            self.run_init_containers()
        else:
            conf = re.sub(r"(?m)^.*tls.*\n", "", conf)
        self.write(".config/libvirt/qemu.conf", f'{conf}migration_address = "{self.address}"\n'.encode())
        for program in ("virtlogd", "libvirtd"):
            if program not in self.daemons:
                self.daemons[program] = subprocess.Popen([program], env=self.env, cwd=self.root, stdout=sys.stderr, **USER)
        deadline = time.monotonic() + 120
        while self.virsh("list", check=time.monotonic() > deadline).returncode:
            time.sleep(0.3)

    def stop(self, program: str) -> None:
        if daemon := self.daemons.pop(program, None):
            daemon.terminate()
            daemon.wait()

    def close(self) -> None:
        self.virsh("destroy", "guest", check=False)
        self.stop("libvirtd")
        self.stop("virtlogd")

    def migrate(self, to: "Host", *options: str, address: str = "", refusal: str = "") -> str:
        """With the flags and the address that Nova gives. It counts as refused only for the expected reason."""
        address = address or to.address
        running = self.virsh("dumpxml", "--migratable", "guest").stdout
        to.write("arriving.xml", running.replace(str(self.root), str(to.root)).replace(self.address, to.address).encode())
        done = self.virsh(
            "migrate", "--live", "--p2p", "--copy-storage-all", "--xml", str(to.root / "arriving.xml"), *options,
            "--listen-address", address, "guest", to.uri, f"tcp://{address}", check=False)
        if not done.returncode:
            return "done" if to.virsh("domstate", "guest").stdout.strip() == "running" else "lost"
        return "refused" if refusal and refusal in done.stderr else done.stderr.strip()

    def console(self) -> tuple[socket.socket, bytes]:
        """A connection to the guest's console, and the kinds of security that it offers."""
        display = int(self.virsh("vncdisplay", "guest").stdout.rsplit(":", 1)[1])
        connection = socket.create_connection((self.address, 5900 + display), timeout=60)
        connection.sendall(connection.recv(12, socket.MSG_WAITALL))
        return connection, connection.recv(connection.recv(1)[0], socket.MSG_WAITALL)

    def console_state(self) -> str:
        connection, offered = self.console()
        connection.close()
        return "open to anyone" if NO_AUTHENTICATION in offered else "needs TLS"

    def connect_as(self, proxy: Path, **overrides: str | None) -> str:
        """With the console proxy's own code and files."""
        conf = nova.conf.CONF
        conf.reset()
        (proxy / "moved.ini").write_text((proxy / "nova.conf").read_text().replace("/etc/nova/nova.conf.d", str(proxy)))
        conf(["--config-file", str(proxy / "moved.ini")], default_config_dirs=[])
        for option, value in overrides.items():
            conf.set_override(f"vencrypt_client_{option}", value, "vnc")
        connection, offered = self.console()
        with connection, suppress(OSError, exception.RFBAuthHandshakeFailed):
            scheme = auths.RFBAuthSchemeList().find_scheme(offered)
            connection.sendall(bytes([scheme.security_type()]))
            with scheme.security_handshake(connection) as secured:
                if secured.recv(4) == bytes(4):
                    return "admitted"
        return "refused"


def main(rendered: Path, proxy: Path, other_proxy: Path) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="upi-qemu-")))
        old, new = (Host(folder / f"host-{number}", f"127.78.0.{number}", rendered) for number in (1, 2))
        stack.callback(old.close)
        stack.callback(new.close)
        old.start(tls=False)
        old.virsh("create", "guest.xml")
        old.start(tls=True)
        new.start(tls=True)
        print("the console of a guest from before TLS:", old.console_state())
        print("a migration in clear:", old.migrate(new, refusal="VIR_MIGRATE_TLS"))
        outcome = old.migrate(new, "--tls", address="127.78.0.3", refusal="does not match the hostname")
        print("a migration to an address that the certificate lacks:", outcome)
        print("a migration over TLS, with its disk:", old.migrate(new, "--tls"))
        print("its console afterwards:", new.console_state())
        print("the console proxy:", new.connect_as(proxy))
        print("the other cluster's proxy:", new.connect_as(other_proxy))
        print("a client without a certificate:", new.connect_as(proxy, key=None, cert=None))
        stem = old.moved("/var/lib/libvirt/pki/migration/client")
        print("a client with a migration's certificate:", new.connect_as(proxy, key=f"{stem}-key.pem", cert=f"{stem}-cert.pem"))
        new.start(tls=True)
        print("a migration back, after the certificates were issued again:", new.migrate(old, "--tls"))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
