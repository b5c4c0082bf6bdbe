"""`lab hypervisors`: compute hosts that run guests. README.md describes each command."""

import argparse
import json
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import yaml

from compute import region
from hypervisors import consoles, hosts, programs
from hypervisors.containers import ENV
from hypervisors.hosts import RECORDS, SWITCH
from kube.api import MACHINE_CONFIGS, Kube
from ovn.namespaces import Namespace

IMAGE = NETWORK = "counter"


def prepare(folder: Path, count: int) -> None:
    programs.install()
    region.create(folder, count)
    RECORDS.mkdir(exist_ok=True)
    inventory = yaml.safe_load((folder / "inventory.yaml").read_text())
    inventory["all"]["hosts"]["localhost"]["nova"]["compute"] = {
        "virt_type": "qemu", "reserved_memory_mb": 512,
        # The lab's Neutron sends its events to the first region only.
        "config": {"DEFAULT": {"vif_plugging_timeout": 0}, "compute": {"live_migration_wait_for_vif_plug": False}},
    }
    (folder / "inventory.yaml").write_text(yaml.safe_dump(inventory, sort_keys=False))


def clear() -> None:
    shutil.rmtree(RECORDS, ignore_errors=True)
    region.clear()
    Kube.admin().delete(MACHINE_CONFIGS)


def _named(nova: region.Region, service: str, path: str, kind: str, name: str, **fields: Any) -> str:
    found = [each for each in nova.list(service, path, f"{kind}s") if each["name"] == name]
    return str((found[0] if found else nova.create(service, path, kind, name=name, **fields))["id"])


def _image(nova: region.Region) -> str:
    if found := nova.list("image", "/v2/images", "images", name=IMAGE, status="active"):
        return str(found[0]["id"])
    image = nova.call("POST", "image", "/v2/images", {"name": IMAGE, "disk_format": "raw", "container_format": "bare"})["id"]
    nova.call("PUT", "image", f"/v2/images/{image}/file", data=programs.GUEST_DISK.read_bytes(),
              headers={"Content-Type": "application/octet-stream"})
    return str(image)


def boot(name: str, host: str) -> None:
    nova = region.Region()
    flavor = _named(nova, "compute", "/flavors", "flavor", IMAGE, vcpus=1, ram=160, disk=1)
    network = _named(nova, "network", "/v2.0/networks", "network", NETWORK)
    _named(nova, "network", "/v2.0/subnets", "subnet", NETWORK, network_id=network, cidr="192.0.2.0/24", ip_version=4)
    nova.create("compute", "/servers", "server", name=name, flavorRef=flavor, imageRef=_image(nova), networks=[{"uuid": network}], host=host)
    deadline = time.monotonic() + 300
    while (guest := _guest(name))["status"] == "BUILD" and time.monotonic() < deadline:
        time.sleep(1)
    if guest["status"] != "ACTIVE":
        sys.exit(f"{name} is {guest['status']}: {guest.get('fault', {}).get('message')}")


def _guest(name: str) -> dict[str, Any]:
    (guest,) = region.Region().list("compute", "/servers/detail", "servers", name=f"^{name}$")
    return guest


def _act(name: str, path: str, body: dict[str, Any]) -> Any:
    return region.Region().call("POST", "compute", f"/servers/{_guest(name)['id']}/{path}", body)


def ask(name: str, path: str) -> str:
    """Asks at the link-local address of the guest's port, until it answers."""
    mac = bytes.fromhex(_guest(name)["addresses"][NETWORK][0]["OS-EXT-IPS-MAC:mac_addr"].replace(":", ""))
    address = socket.inet_ntop(socket.AF_INET6, b"\xfe\x80" + bytes(6) + bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:])
    switch, deadline = Namespace.named(SWITCH), time.monotonic() + 180
    while True:
        with switch.socket(socket.AF_INET6, socket.SOCK_STREAM) as connection:
            try:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"guests")
                connection.settimeout(10)
                connection.connect((address, 80))
                connection.sendall(f"GET /{path} HTTP/1.0\r\n\r\n".encode())
                head, _, body = connection.makefile().read().partition("\n\n")
                if " 200 " in head:
                    return body
            except OSError as error:
                head = str(error)
        if time.monotonic() > deadline:
            sys.exit(f"{name} does not answer: {head}")
        time.sleep(0.5)


def entry(host: str, container: str) -> list[str]:
    return list(json.loads((RECORDS / f"{host}.{container}").read_text()))


def screen(name: str) -> None:
    guest = _guest(name)
    url = _act(name, "remote-consoles", {"remote_console": {"protocol": "vnc", "type": "novnc"}})["remote_console"]["url"]
    print("through the proxy:", re.sub(r"-\w+", "", consoles.through_proxy(url)))
    command = [*entry(guest["OS-EXT-SRV-ATTR:host"], "libvirtd"), "virsh", "vncdisplay", guest["id"]]
    address, display = subprocess.run(command, env=ENV, check=True, stdout=subprocess.PIPE, text=True).stdout.split(":")
    print("directly:", consoles.directly(address, 5900 + int(display)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="lab hypervisors", description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    for verb, words in {
        "install": [], "prepare": ["dir"], "clear": [], "boot": ["guest", "host"], "start": ["guest"], "ask": ["guest", "path"],
        "console": ["guest"], "screen": ["guest"], "throttle": ["host", "rate"], "exec": ["host", "container"],
    }.items():
        command = verbs.add_parser(verb)
        for word in words:
            command.add_argument(word)
    verbs.choices["prepare"].add_argument("--hosts", type=int, default=2)
    verbs.choices["exec"].add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    match args.verb:
        case "install":
            programs.install()
        case "prepare":
            prepare(Path(args.dir), args.hosts)
        case "clear":
            clear()
        case "boot":
            boot(args.guest, args.host)
        case "start":
            _act(args.guest, "action", {"os-start": None})
        case "ask":
            print(ask(args.guest, args.path), end="")
        case "console":
            print(_act(args.guest, "action", {"os-getConsoleOutput": {}})["output"], end="")
        case "screen":
            screen(args.guest)
        case "throttle":
            hosts.throttle(args.host, args.rate)
        case "exec":
            sys.exit(subprocess.run(entry(args.host, args.container) + args.command, env=ENV, check=False).returncode)


if __name__ == "__main__":
    main()
