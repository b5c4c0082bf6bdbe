"""What the benchmarks with a few timed parts share: their flags, their rounds and their report."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from process import lab, prepared_upi
from ratios import ratio

Contender = Callable[[Path, Path], float]
"""Takes upi and a folder of its own, and returns its seconds."""


def parser(name: str, description: str | None, rounds: int) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(prog=f"scripts/bench {name}", description=description)
    made.add_argument("--rounds", type=int, default=rounds, choices=range(1, 1000), metavar="N", help=f"default {rounds}")
    made.add_argument("--upi", type=Path, metavar="FILE", help="the binary to time (default: build a release)")
    return made


def prepare(args: argparse.Namespace) -> None:
    args.upi = prepared_upi(args.upi)
    lab("up")


def compare(args: argparse.Namespace, contenders: dict[str, Contender]) -> None:
    """`upi` is set beside the slowest of the others."""
    # Kept after a failure, for its logs.
    scratch = Path(tempfile.mkdtemp(prefix="upi-bench-"))
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(args.rounds):
        for name in reversed(contenders) if number % 2 else contenders:
            seconds[name].append(contenders[name](args.upi, scratch / f"{name}{number}"))
            print(f"round {number + 1}: {name}: {seconds[name][-1]:.2f} s", file=sys.stderr)
    shutil.rmtree(scratch)
    for name, times in seconds.items():
        print(f"{name}: median {median(times):.2f} s, from {min(times):.2f} to {max(times):.2f}")
    slowest = max((name for name in seconds if name != "upi"), key=lambda name: median(seconds[name]))
    print(f"upi ÷ {slowest}: {ratio(seconds['upi'], seconds[slowest])}")
