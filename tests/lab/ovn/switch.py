"""OVN's databases and northd, and one chassis with the userspace datapath, in a namespace of their own."""

import subprocess

from cloud.processes import DATA, LOGS
from ovn.namespaces import Namespace
from ovn.programs import PREFIX, output

CHASSIS = "chassis"
RUN = DATA / "ovn"
NORTH, SOUTH, SWITCH = (f"unix:{RUN / name}.sock" for name in ("north", "south", "db"))
# Without these, the programs would share the system's sockets and take its chassis name.
FOLDERS = [f"{product}_{kind}DIR={RUN}" for product in ("OVS", "OVN") for kind in ("RUN", "DB", "LOG", "SYSCONF")]
INTEGRATION = "br-int"
BRIDGES = {"public": "br-ex", "radio": "br-radio"}
DATABASES = {
    "north": ("ovn/ovn-nb.ovsschema", NORTH),
    "south": ("ovn/ovn-sb.ovsschema", SOUTH),
    "switch": ("openvswitch/vswitch.ovsschema", SWITCH),
}
SETTINGS = {
    "system-id": "lab",
    "hostname": "lab",  # Nova's `host`. Neutron binds a port only where a chassis has that name.
    "ovn-remote": SOUTH,
    "ovn-encap-type": "geneve", "ovn-encap-ip": "127.0.0.1",  # Required, though one chassis makes no tunnel.
    "ovn-bridge-datapath-type": "netdev",
    "ovn-bridge-mappings": ",".join(f"{network}:{bridge}" for network, bridge in BRIDGES.items()),
    "ovn-cms-options": "enable-chassis-as-gw",
}
PATIENCE = "--timeout=120"


def vsctl(*arguments: object) -> str:
    return output("ovs-vsctl", f"--db={SWITCH}", "--retry", PATIENCE, *arguments)


def nbctl(*arguments: object) -> str:
    return output("ovn-nbctl", f"--db={NORTH}", PATIENCE, *arguments)


def settle() -> None:
    """Returns once the switch acts on all that Neutron has written."""
    nbctl("--wait=hv", "sync")


def start_datapath(chassis: Namespace) -> None:
    """Open vSwitch 3.1.0 can fail an assertion in its userspace connection tracker. The monitor starts it again."""
    program = PREFIX / "usr/lib/openvswitch-switch/ovs-vswitchd"
    chassis.start("vswitchd", *FOLDERS, program, SWITCH, "--disable-system", "--monitor")


def crashes() -> int:
    return (LOGS / f"{CHASSIS}.vswitchd.log").read_text().count(" crashes: ")


def start() -> None:
    RUN.mkdir(parents=True)
    chassis = Namespace.create(CHASSIS, outlives_caller=True)
    for name, (schema, remote) in DATABASES.items():
        output("ovsdb-tool", "create", RUN / f"{name}.db", PREFIX / "usr/share" / schema)
        chassis.start(name, *FOLDERS, "ovsdb-server", RUN / f"{name}.db", f"--remote=p{remote}", f"--unixctl={name}.ctl")
    vsctl("--no-wait", "init", "--", "set", "Open_vSwitch", ".", *(f'external_ids:{k}="{v}"' for k, v in SETTINGS.items()))
    chassis.start("northd", *FOLDERS, "ovn-northd", f"--ovnnb-db={NORTH}", f"--ovnsb-db={SOUTH}")
    start_datapath(chassis)
    for bridge in BRIDGES.values():
        vsctl("add-br", bridge, "--", "set", "Bridge", bridge, "datapath_type=netdev")
    chassis.start("controller", *FOLDERS, "ovn-controller", SWITCH)
    output("ovn-sbctl", f"--db={SOUTH}", PATIENCE, "wait-until", "Chassis", SETTINGS["system-id"])


def plug(host: Namespace, cable: str, bridge: str, *link: object) -> None:
    """Gives the host an `eth0` with the settings `link`. The other end is called `cable`."""
    chassis = Namespace.named(CHASSIS)
    output("nsenter", f"--target={chassis.pid}", "--net",
           "ip", "link", "add", cable, "type", "veth", "peer", "name", "eth0", *link, "netns", host.pid)
    chassis.run("sh", "-c", f"ip link set {cable} addrgenmode none && ip link set {cable} up")
    # The userspace datapath completes no checksum: with offload on, ping works and TCP and UDP do not.
    host.run("ethtool", "--offload", "eth0", "tx", "off")
    vsctl("--if-exists", "del-port", cable, "--", "add-port", bridge, cable)


def bind(cable: str, port_id: str) -> None:
    """Tells OVN which of Neutron's ports the cable is, as a hypervisor does, and waits for its flows."""
    vsctl("set", "Interface", cable, f"external_ids:iface-id={port_id}")
    vsctl("wait-until", "Interface", cable, "external_ids:ovn-installed=true")


def unplug(cable: str) -> None:
    vsctl("--if-exists", "del-port", cable)
    # It may have gone with its host already.
    subprocess.run(Namespace.named(CHASSIS).command("ip", "link", "delete", cable), check=False, capture_output=True)
