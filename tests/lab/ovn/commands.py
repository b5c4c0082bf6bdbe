"""`lab ovn ...`: looks at the packet path, and moves VIPs. Answers are JSON."""

import argparse
import json
import os
import sys

from cloud.client import Cloud
from ovn import hosts, keepalived, outside, probes, switch
from ovn import octavia as provider
from ovn.namespaces import Namespace
from ovn.programs import BUSYBOX


def probe(args: argparse.Namespace) -> object:
    asked = [probes.Probe(**fields) for fields in json.load(sys.stdin)]
    probes.send({**Namespace.living(args.infra_id), outside.NAME: Namespace.named(outside.NAME)}, asked)
    return [{"reached": sorted(each.reached), "passed": each.passed} for each in asked]


def addresses(args: argparse.Namespace) -> object:
    return {name: sorted(hosts.addresses(host)) for name, host in Namespace.living(args.infra_id).items()}


def favour(args: argparse.Namespace) -> object:
    machines = Namespace.living(args.infra_id)
    for name, host in machines.items():
        keepalived.favour(host, args.vip, name == args.host)
    return args.host in machines


def parents(args: argparse.Namespace) -> object:
    table = json.loads(switch.nbctl("--format=json", "--columns=name,options", "find", "Logical_Switch_Port", "type=virtual"))
    names = {port["id"]: port["name"] for port in Cloud(args.project).list("network", "/v2.0/ports", "ports")}
    listed = {port: dict(options[1]).get("virtual-parents", "").split(",") for port, options in table["data"] if port in names}
    return {names[port]: sorted(names.get(parent, parent) for parent in each) for port, each in listed.items()}


def listen(args: argparse.Namespace) -> object:
    Namespace.named(args.host).run(BUSYBOX, "httpd", "-p", args.port, "-h", "/run")
    return True


def octavia(_: argparse.Namespace) -> object:
    provider.start()
    return True


def on(args: argparse.Namespace) -> object:
    os.execvp("nsenter", Namespace.named(args.host).command(*args.words))


def main() -> None:
    parser = argparse.ArgumentParser(prog="lab ovn", description=__doc__)
    commands = parser.add_subparsers(required=True)

    def add(action: object, about: str, *arguments: str) -> argparse.ArgumentParser:
        command = commands.add_parser(action.__name__, help=about)
        command.set_defaults(action=action)
        for argument in arguments:
            command.add_argument(argument, choices=keepalived.KINDS if argument == "vip" else None)
        return command

    add(probe, "send the packets that standard input lists, and tell where each arrived", "infra_id")
    add(addresses, "each host's addresses, with the VIPs that it holds", "infra_id")
    add(favour, "give one host the highest priority for a VIP", "infra_id", "vip", "host")
    add(parents, "the ports that OVN lets claim each VIP", "project")
    add(listen, "have a server answer on a TCP port, until it is powered off", "host", "port")
    add(octavia, "give Octavia its OVN provider, until the lab is stopped")
    add(on, "run a command on a server, `outside` or `chassis`", "host").add_argument("words", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    print(json.dumps(args.action(args)))


if __name__ == "__main__":
    main()
