"""One turn of one contender: a new project, each phase timed, and the end state after each."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(TESTS / "lab"))
import playbooks
import tofu
from floor import Floor
from process import Cost, cloud_cpu_seconds, lab_environment, logged_requests, measure
from results import Sample

from project import cluster, snapshot

UPI = {
    "up": ["up", "--until", "compute-nodes"],
    "again": ["up", "--until", "compute-nodes"],
    "plan": ["plan", "--until", "compute-nodes", "--check"],
    "status": ["status"],
    "down": ["down", "--yes"],
}
# How each is known in the proxy's log.
AGENTS = {
    "upi": "^upi/",
    "floor": "^python-requests/",
    "tofu": "(?i)terraform|tofu|gophercloud",
    "playbooks": "(?i)ansible|openstacksdk|keystoneauth|^python-[a-z]+client",
}
EMPTY = ["floating-ip bound=None"] * 3


@dataclass(frozen=True)
class Setting:
    workers: int
    upi: Path | None
    playbooks: Path | None
    skip_again: bool


def turn(name: str, setting: Setting, folder: Path) -> Iterator[Sample]:
    project, infra_id, phases = prepare(name, setting, folder)
    for phase, run in phases.items():
        before = cloud_cpu_seconds()
        with logged_requests() as seen:
            cost = run(phase)
        cpu = cloud_cpu_seconds() - before
        requests = [request for request in seen if re.search(AGENTS[name], request["agent"])]
        changes = [request for request in requests if request["method"] not in ("GET", "HEAD")]
        logins = sum(request["method"] == "POST" and "/auth/tokens" in request["path"] for request in changes)
        writes = len(changes) - logins
        facts = [fact.replace(infra_id, "ID") for fact in snapshot.facts(project)]
        differences = check(name, phase, facts, setting.workers)
        if name == "upi" and phase in ("again", "plan", "status") and writes:
            sys.exit(f"upi {phase} wrote {writes} times with nothing to do; see {folder}")
        others = len(seen) - len(requests)
        yield Sample(name, phase, cost.seconds, cost.peak_mb, cpu, len(requests), writes, logins, others, differences)


def prepare(name: str, setting: Setting, folder: Path) -> tuple[str, str, dict[str, Callable[[str], Cost]]]:
    if name == "floor":
        floor = Floor(setting.workers)

        def run_floor(phase: str) -> Cost:
            began = time.monotonic()
            (floor.up if phase == "up" else floor.down)()
            return Cost(time.monotonic() - began)

        return floor.project, "ID", dict.fromkeys(("up", "down"), run_floor)

    project, infra_id = cluster.create(folder, setting.workers)
    env = lab_environment()

    def run(phase: str) -> Cost:
        if name == "upi":
            return measure([str(setting.upi), *UPI[phase]], folder / "upi.log", env)
        if name == "playbooks" and setting.playbooks:
            return playbooks.run(setting.playbooks, folder, ["down" if phase == "down" else "up"])
        return tofu.run(folder, phase, [])

    of_peers = ("up", "down") if setting.skip_again else ("up", "again", "down")
    return project, infra_id, dict.fromkeys(UPI if name == "upi" else of_peers, run)


def expected(workers: int) -> list[str]:
    """The playbooks' own end state, for this many workers."""
    facts = []
    for fact in (TESTS / "golden/4.14.txt").read_text().splitlines():
        if fact.startswith("server-group ID-worker"):
            members = sorted(f"ID-worker-{index}" for index in range(workers))
            facts.append(f"{fact.split(' [')[0]} {members}")
        elif re.search(r"worker-(port-)?0", fact):
            facts += [re.sub(r"(worker-(?:port-)?)0", rf"\g<1>{index}", fact) for index in range(workers)]
        elif not re.search(r"worker-(port-)?\d", fact):
            facts.append(fact)
    return facts


def check(name: str, phase: str, facts: list[str], workers: int) -> list[str]:
    """Everyone must get the servers right. A peer's other differences are returned, and upi may have none."""
    servers = [fact.split()[2] for fact in facts if fact.startswith("server ")]
    if servers != ([] if phase == "down" else ["ACTIVE"] * (workers + 4)):
        sys.exit(f"after {name} {phase} the servers are {servers}")
    if name == "floor" and phase == "up":
        return []
    wanted = EMPTY if phase == "down" else expected(workers)
    further = () if phase == "down" else ("tag ", "metadata ")
    differences = [f"missing: {fact}" for fact in wanted if fact not in facts]
    differences += [f"extra: {fact}" for fact in facts if fact not in wanted and not fact.startswith(further)]
    if name == "upi" and differences:
        sys.exit("\n".join([f"upi {phase} left the wrong state:", *differences]))
    return differences
