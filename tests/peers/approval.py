"""Times each certificate request of whole installs on the lab, from its filing to upi's approval.

Both moments are those at which a watch on the Kubernetes API reports them.
"""

import fcntl
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "lab"))
import rounds
from process import LAB, lab, lab_environment, measure

from kube.api import CSRS, Kube, conditions
from kube.paths import API_URL
from places import STATE
from project import cluster


class Stopwatch(threading.Thread):
    """Ends once it has seen `expected` approvals."""

    def __init__(self, expected: int) -> None:
        super().__init__(daemon=True)
        self.expected = expected
        self.seconds: list[float] = []
        kube = Kube.admin()
        version = kube.get(CSRS)["metadata"]["resourceVersion"]
        self.watch = kube.http.get(API_URL + CSRS, params={"watch": "1", "resourceVersion": version}, stream=True)
        self.watch.raise_for_status()

    def run(self) -> None:
        filed: dict[str, float] = {}
        with self.watch:
            for line in self.watch.iter_lines(chunk_size=None):
                now, event = time.monotonic(), json.loads(line)
                name = event["object"]["metadata"]["name"]
                if event["type"] == "ADDED":
                    filed[name] = now
                elif name in filed and "Approved" in conditions(event["object"]):
                    self.seconds.append(now - filed.pop(name))
                    if len(self.seconds) == self.expected:
                        return


def install(upi: Path, workers: int, folder: Path) -> list[float]:
    lab("reset-kube")
    cluster.create(folder, workers)
    # A client and a serving certificate for each worker. The bootstrap machine enrols the masters.
    stopwatch = Stopwatch(2 * workers)
    stopwatch.start()
    with subprocess.Popen([LAB, "guests", folder]) as guests:
        try:
            measure([str(upi), "up"], folder / "upi.log", lab_environment())
        finally:
            guests.terminate()
    stopwatch.join(timeout=10)
    if len(stopwatch.seconds) != stopwatch.expected:
        sys.exit(f"saw {len(stopwatch.seconds)} approvals of {stopwatch.expected}; see {folder}")
    measure([str(upi), "down", "--yes"], folder / "upi.log", lab_environment())
    return stopwatch.seconds


def main() -> None:
    parser = rounds.parser("approval", __doc__, 3)
    parser.add_argument("--workers", type=int, default=3, choices=range(1, 1000), metavar="N", help="default 3")
    args = parser.parse_args()
    rounds.prepare(args)
    # Kept after a failure, for its logs.
    scratch = Path(tempfile.mkdtemp(prefix="upi-bench-"))
    with (STATE / "kube.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        folders = [scratch / str(number) for number in range(args.rounds)]
        seconds = [each for folder in folders for each in install(args.upi, args.workers, folder)]
    shutil.rmtree(scratch)
    print(
        f"From filing to approval, {len(seconds)} requests in {args.rounds} installs of {args.workers} workers: "
        f"median {median(seconds):.2f} s, from {min(seconds):.2f} to {max(seconds):.2f} s"
    )


if __name__ == "__main__":
    main()
