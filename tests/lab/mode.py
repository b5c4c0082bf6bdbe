"""Which lab runs. `lab up` records its options here, and every later command reads them."""

import argparse
import json
import subprocess

from cloud import releases
from places import HERE, STATE

RECORD = STATE / "mode.json"
DEFAULT = {"ovn": False, "release": releases.DEFAULT.name}
MODE = json.loads(RECORD.read_text()) if RECORD.exists() else DEFAULT
OVN, RELEASE = MODE["ovn"], releases.RELEASES[MODE["release"]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="lab up")
    parser.add_argument("--ovn", action="store_true", help="move packets, with Neutron's OVN driver")
    parser.add_argument("--release", choices=releases.RELEASES, default=DEFAULT["release"], help="of OpenStack")
    wanted = vars(parser.parse_args())
    if wanted["ovn"] and wanted["release"] != DEFAULT["release"]:
        parser.error(f"--ovn needs release {DEFAULT['release']}")
    if wanted != MODE:
        subprocess.run([HERE / "lab", "down"], check=True)
    STATE.mkdir(parents=True, exist_ok=True)
    RECORD.write_text(json.dumps(wanted))


if __name__ == "__main__":
    main()
