"""Builds and removes many clusters at once in one project, under a rate limit and with just enough quota."""

import secrets
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "lab"))
import rounds
from contenders import UPI
from floor import Floor
from process import lab_environment, lab_set, measure

from cloud import populate
from cloud.client import Cloud
from project import cluster, snapshot

WORKERS = 3
# Enough to keep the lab busy. With all at once some of its calls and servers fail, which the floor cannot mend.
FLOORS_AT_ONCE = 3
# What the default cluster takes. The project's `default` group comes on top.
NOVA = {"instances": 7, "cores": 44, "ram": 90112, "server_groups": 2}
NEUTRON = {"network": 1, "subnet": 1, "router": 1, "floatingip": 3, "security_group": 2, "port": 11}


def tight_project(clusters: int) -> str:
    name = f"p{secrets.token_hex(4)}"
    project_id, admin = populate.project(name), Cloud()
    nova, neutron = ({key: each * clusters for key, each in needs.items()} for needs in (NOVA, NEUTRON))
    neutron["security_group"] += 1
    admin.call("PUT", "compute", f"/os-quota-sets/{project_id}", {"quota_set": nova})
    admin.call("PUT", "network", f"/v2.0/quotas/{project_id}", {"quota": neutron})
    return name


def at_once(project: str, most: int, builds: list[Callable[[], object]], removals: list[Callable[[], object]]) -> float:
    """The seconds until the last is built and the last is removed."""
    seconds = 0.0
    for jobs, servers in ((builds, NOVA["instances"] * len(builds)), (removals, 0)):
        began = time.monotonic()
        with ThreadPoolExecutor(most) as pool:
            list(pool.map(lambda job: job(), jobs))
        seconds += time.monotonic() - began
        facts = snapshot.facts(project)
        if (active := sum(fact.startswith("server ") and " ACTIVE" in fact for fact in facts)) != servers:
            sys.exit(f"{project} has {active} active servers, not {servers}")
    if left := [fact for fact in facts if fact != "floating-ip bound=None"]:
        sys.exit("\n".join([f"{project} still has:", *left]))
    return seconds


def run_upi(clusters: int, upi: Path, folder: Path) -> float:
    project, folders = tight_project(clusters), [folder / str(number) for number in range(clusters)]
    for each in folders:
        cluster.create(each, WORKERS, project)

    def runs(phase: str) -> list[Callable[[], object]]:
        return [partial(measure, [str(upi), *UPI[phase]], each / "upi.log", lab_environment()) for each in folders]

    return at_once(project, clusters, runs("up"), runs("down"))


def run_floor(clusters: int, *_: Path) -> float:
    project = tight_project(clusters)
    floors = [Floor(WORKERS, project) for _ in range(clusters)]
    return at_once(project, FLOORS_AT_ONCE, [floor.up for floor in floors], [floor.down for floor in floors])


def main() -> None:
    parser = rounds.parser("crowd", __doc__, 1)
    parser.add_argument("--clusters", type=int, default=20, choices=range(1, 201), metavar="N", help="default 20")
    parser.add_argument("--per-second", type=int, default=20, metavar="N", help="requests let through (default 20)")
    args = parser.parse_args()
    rounds.prepare(args)
    with lab_set("faults", "per_second", args.per_second):
        rounds.compare(args, {"upi": partial(run_upi, args.clusters), "floor": partial(run_floor, args.clusters)})


if __name__ == "__main__":
    main()
