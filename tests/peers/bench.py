"""Times upi, the floor, OpenTofu and the playbooks in turn on the lab, and checks what each leaves.

The lab's boot time and latency are set for the whole run, so nothing else should use it meanwhile.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import results
from contenders import Setting, turn
from process import ROOT, lab, lab_set, prepared_upi
from results import NAMES, PHASES, Sample

from places import STATE

OTHERS = "tests/peers/README.md lists the other benchmarks."


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__, epilog=OTHERS)
    add = parser.add_argument
    add("--workers", type=int, default=3, metavar="N", help="default 3")
    add("--boot-seconds", type=float, default=0, metavar="S", help="how long each server takes to boot")
    add("--latency-ms", type=int, default=0, metavar="MS", help="added to each request")
    add("--only", nargs="+", choices=NAMES, metavar="NAME", help=f"among {', '.join(NAMES)}")
    add("--rounds", type=int, default=3, metavar="N", help="rounds that count (default 3)")
    add("--warm-up", type=int, default=1, metavar="N", help="rounds discarded first, without the playbooks (default 1)")
    add("--playbooks", type=Path, metavar="DIR", help="the 4.14 playbooks; ansible-playbook must be on PATH")
    add("--playbook-rounds", type=int, default=1, metavar="N", help="rounds that they take part in (default 1)")
    add("--skip-again", action="store_true", help="do not run the peers again on a finished cluster")
    add("--upi", type=Path, metavar="FILE", help="the binary to time (default: build a release)")
    add("--json", type=Path, metavar="FILE", help="where to save the samples (default: in target/bench/)")
    add("--chart", type=Path, metavar="FILE", help="also draw the medians as SVG")
    add("--load", type=Path, nargs="+", metavar="FILE", help="run nothing; report these saved runs of one setting")
    args = parser.parse_args()
    args.only = args.only or [name for name in NAMES if name != "playbooks" or args.playbooks]
    if min(args.rounds, args.playbook_rounds) < 1 or min(args.workers, args.warm_up) < 0:
        parser.error("there must be at least one round, and no count may be negative")
    if "playbooks" in args.only:
        if not (args.playbooks and (args.playbooks / "network.yaml").exists()):
            parser.error("--playbooks must name the folder that holds network.yaml")
        if not (shutil.which("ansible-playbook") and shutil.which("openstack")):
            parser.error("put an environment with tests/peers/playbook-requirements.txt on PATH")
    return args


def run(args: argparse.Namespace) -> Iterator[Sample]:
    upi = prepared_upi(args.upi) if "upi" in args.only else None
    setting = Setting(args.workers, upi, args.playbooks, args.skip_again)
    if not (STATE / "READY").exists():
        lab("up")
    # Kept after a failure, for its logs.
    scratch = Path(tempfile.mkdtemp(prefix="upi-bench-"))
    with lab_set("hypervisor", "boot_seconds", args.boot_seconds), lab_set("faults", "latency_ms", args.latency_ms):
        for number in range(1 - args.warm_up, args.rounds + 1):
            # The lab drifts as it runs, so nobody always goes first.
            for name in args.only if number % 2 else reversed(args.only):
                if name == "playbooks" and not 1 <= number <= args.playbook_rounds:
                    continue
                for sample in turn(name, setting, scratch / f"{name}{number}"):
                    title = f"round {number}" if number > 0 else "warm-up"
                    print(f"{title}: {name}, {PHASES[sample.phase].lower()}: {sample.seconds:.1f} s", file=sys.stderr)
                    if number > 0:
                        yield sample
    shutil.rmtree(scratch)


def main() -> None:
    args = arguments()
    samples: list[Sample] = []
    if args.load:
        saved = [json.loads(path.read_text()) for path in args.load]
        setting = saved[0]["setting"]
        if any(other["setting"] != setting for other in saved):
            sys.exit("these runs were made with different settings")
        samples = [Sample(**sample) for one in saved for sample in one["samples"]]
    else:
        setting = {key: getattr(args, key) for key in ("workers", "boot_seconds", "latency_ms")}
        setting["cores"] = len(os.sched_getaffinity(0))
        path = args.json or ROOT / "target/bench/{workers}w-{boot_seconds:g}s-{latency_ms}ms.json".format(**setting)
        path.parent.mkdir(parents=True, exist_ok=True)
        for sample in run(args):
            samples.append(sample)
            path.write_text(json.dumps({"setting": setting, "samples": list(map(asdict, samples))}, indent=1) + "\n")
        print(f"saved {path}", file=sys.stderr)
    caption = (
        "Median seconds for 3 masters and {workers} workers; {boot_seconds:g} s boots, "
        "{latency_ms} ms of added latency, {cores} cores shared with the cloud"
    ).format(**setting)
    print(caption, results.table(samples), *results.remarks(samples), sep="\n\n")
    if args.chart:
        args.chart.write_text(results.chart(samples, caption))


if __name__ == "__main__":
    main()
