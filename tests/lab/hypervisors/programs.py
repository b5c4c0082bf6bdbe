"""What stands for Kolla's images, and the guest's disk. Packages are unpacked, since several bring a service."""

import gzip
import os
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

from places import CACHE, HERE, VENV

PREFIX = CACHE / "hypervisors"
UNPACKED, KERNEL_FILES, GUEST_DISK = PREFIX / "root", PREFIX / "kernel", PREFIX / "guest.img"
PACKAGES = ["python3-libvirt", "qemu-utils", "open-iscsi", "openssh-server", "openssh-client", "sudo", "procps", "iproute2",
            "openvswitch-switch", "busybox-static", "syslinux", "mtools", "genisoimage"]
KERNEL = "linux-image-cloud-amd64"
MODULES = ["virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci", "failover", "net_failover",
           "virtio_net", "virtio_blk"]
MEBIBYTE = 1 << 20
NOVA_ID = 42436
ACCOUNTS = {
    "passwd": f"root:x:0:0::/root:/bin/bash\nsshd:x:74:74::/:/bin/false\nnova:x:{NOVA_ID}:{NOVA_ID}::/var/lib/nova:/bin/bash\n"
              "libvirt-qemu:x:107:107::/:/bin/false\n",
    "group": f"root:x:0:\nsshd:x:74:\nnova:x:{NOVA_ID}:\nlibvirt-qemu:x:107:\n",
    "shadow": "root:*:1:0:::::\nsshd:*:1:0:::::\nnova:!:1:0:::::\n",
}
# Kolla's rules for `nova`.
SUDOERS = f"""Defaults secure_path="{VENV}/bin:/usr/local/bin:/usr/sbin:/usr/bin", !fqdn
nova ALL = (root) NOPASSWD: {VENV}/bin/nova-rootwrap /etc/nova/rootwrap.conf *, {VENV}/bin/privsep-helper *
"""


def _output(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def _unpack(packages: list[str], root: Path) -> None:
    for name in ("bin", "sbin", "lib"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", *packages], cwd=folder, check=True)
        for package in Path(folder).glob("*.deb"):
            archive = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], check=True, stdout=subprocess.PIPE).stdout
            subprocess.run(["tar", "-x", "--keep-directory-symlink", "-C", root], input=archive, check=True)


def _build_guest() -> None:
    """A FAT disk that boots Debian's kernel into BusyBox."""
    env = {"PATH": f"{UNPACKED}/usr/bin:/usr/bin", "LD_LIBRARY_PATH": f"{UNPACKED}/usr/lib/x86_64-linux-gnu"}
    with tempfile.TemporaryDirectory() as name:
        folder, busybox = Path(name), shutil.which("busybox", path=env["PATH"])
        files = shutil.copytree(HERE / "hypervisors/guest", folder / "files")
        shutil.copy(str(busybox), files)
        for number, module in enumerate(MODULES):
            shutil.copy(next((KERNEL_FILES / "usr").rglob(f"{module}.ko")), files / f"{number}.ko")
        listing = "\n".join(str(path.relative_to(files)) for path in files.rglob("*")).encode()
        archive = subprocess.run([str(busybox), "cpio", "-o", "-H", "newc"], input=listing, cwd=files, check=True, capture_output=True)
        (folder / "initrd").write_bytes(gzip.compress(archive.stdout))
        shutil.copy(next((KERNEL_FILES / "boot").glob("vmlinuz-*")), folder / "linux")
        (folder / "syslinux.cfg").write_text("DEFAULT /linux initrd=/initrd console=ttyS0 quiet mitigations=off no_timer_check\n")
        # Nova refuses a boot sector that has no partition table.
        table = struct.pack("<B3xB3xII48xH", 0x80, 0x06, MEBIBYTE // 512, 20 * MEBIBYTE // 512, 0xAA55)
        code = (UNPACKED / "usr/lib/SYSLINUX/mbr.bin").read_bytes()
        GUEST_DISK.write_bytes((code.ljust(446, b"\0") + table).ljust(21 * MEBIBYTE, b"\0"))
        partition = f"{GUEST_DISK}@@{MEBIBYTE}"
        for command in (["mformat", "-i", partition, "-t", 20, "-h", 64, "-s", 32, "-H", MEBIBYTE // 512],
                        ["mcopy", "-i", partition, "linux", "initrd", "syslinux.cfg", "::"], ["syslinux", "-t", MEBIBYTE, GUEST_DISK]):
            subprocess.run([str(word) for word in command], cwd=folder, env=env, check=True)


def _complete_image() -> None:
    etc = UNPACKED / "etc"
    for name, text in ACCOUNTS.items():
        (etc / name).write_text(text)
    (etc / "sudoers").write_text(SUDOERS)
    (etc / "sudoers").chmod(0o440)
    shutil.copytree(VENV / "etc/nova", etc / "nova", dirs_exist_ok=True)
    rootwrap = etc / "nova/rootwrap.conf"
    rootwrap.write_text(rootwrap.read_text().replace("exec_dirs=", f"exec_dirs={VENV}/bin,"))
    shutil.copytree(HERE / "hypervisors/image", UNPACKED / "usr/local/bin", ignore=shutil.ignore_patterns("*.c"), dirs_exist_ok=True)
    _output("gcc", "-shared", "-fPIC", "-o", UNPACKED / "usr/lib/no_iscsi_netlink.so", HERE / "hypervisors/image/no_iscsi_netlink.c")
    # Nova's environment gets libvirt's bindings, and none of Debian's other modules.
    bindings = UNPACKED / "usr/lib/libvirt-python"
    bindings.mkdir(exist_ok=True)
    for source in (UNPACKED / "usr/lib/python3/dist-packages", Path("/usr/lib/python3/dist-packages")):
        for module in filter(Path.is_file, source.glob("libvirt*")):
            shutil.copy(module, bindings)


def install() -> None:
    """Asks the package mirror only the first time."""
    if os.getuid():
        raise SystemExit("Compute hosts need root, to make namespaces.")
    record = PREFIX / "packages"
    if not record.exists() or record.read_text().split() != PACKAGES:
        shutil.rmtree(PREFIX, ignore_errors=True)
        absent = re.findall(r"(?m)^Inst (\S+) \(", _output("apt-get", "-s", "install", "--no-install-recommends", *PACKAGES))
        _unpack(absent, UNPACKED)
        _unpack(re.findall(r"Depends: (\S+)", _output("apt-cache", "depends", KERNEL)), KERNEL_FILES)
        record.write_text(" ".join(PACKAGES))
    _complete_image()
    _build_guest()
