"""Single sign-on and Keystone's other logins. README.md describes each command."""

import argparse
import json
import os
from pathlib import Path

from logins import entries, keystone, provider, services
from logins.places import PREFIX


def whoami(file: Path, cloud: str) -> None:
    program = PREFIX / "client/bin/openstack"
    words = ["token", "issue", "--os-cloud", cloud, "-f", "json", "-c", "user_id", "-c", "project_id"]
    os.execve(program, [program, *words], {"OS_CLIENT_CONFIG_FILE": str(file), "HOME": str(file.parent)})


def main() -> None:
    parser = argparse.ArgumentParser(prog="lab logins", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("start", help="install and start the identity provider and Apache")
    entry = commands.add_parser("entry", help="print a clouds.yaml with one cloud, named as the project")
    entry.add_argument("kind", choices=entries.KINDS)
    entry.add_argument("project")
    entry.add_argument("--brief", action="store_true", help="of the Keystone whose tokens end within seconds")
    commands.add_parser("passcode", help="print a user's one-time code").add_argument("user")
    approve = commands.add_parser("approve", help="approve a device's code, as a user in a browser would")
    approve.add_argument("user")
    approve.add_argument("code")
    ask = commands.add_parser("whoami", help="print the user and the project that python-openstackclient logs in as")
    ask.add_argument("file", type=Path)
    ask.add_argument("cloud")
    args = parser.parse_args()

    match args.command:
        case "start":
            services.start()
        case "entry":
            print(json.dumps({"clouds": {args.project: entries.entry(args.kind, args.project, args.brief)}}, indent=2))
        case "passcode":
            print(keystone.passcode(args.user))
        case "approve":
            provider.approve(args.user, args.code)
        case "whoami":
            whoami(args.file, args.cloud)


if __name__ == "__main__":
    main()
