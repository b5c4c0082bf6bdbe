"""The daemons of the OVN lab. They are unpacked, not installed: each brings a service, and containerd evicts Docker's."""

import subprocess
import tempfile
from pathlib import Path

from places import CACHE

PREFIX = CACHE / "ovn"
PACKAGES = ["ovn-central", "ovn-host", "openvswitch-switch", "keepalived", "busybox-static", "containerd", "runc",
            "containernetworking-plugins"]
PATH = f"{PREFIX}/usr/bin:{PREFIX}/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
BUSYBOX = PREFIX / "bin/busybox"


def install() -> None:
    record = PREFIX / "packages"
    if record.exists() and record.read_text().split() == PACKAGES:
        return
    PREFIX.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", *PACKAGES], cwd=folder, check=True)
        for package in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg-deb", "-x", package, PREFIX], check=True)
    record.write_text(" ".join(PACKAGES))


def output(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, env={"PATH": PATH}, check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    install()
