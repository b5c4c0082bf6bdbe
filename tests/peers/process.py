"""Runs a contender's program and measures it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from places import STATE

ROOT = Path(__file__).resolve().parents[2]
LAB = ROOT / "scripts/lab"
# A child of Python starts with Python's own peak memory, so a small program must stand between them.
GNU_TIME = Path("/usr/bin/time")


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    peak_mb: float | None = None
    """Of the largest single process. None without GNU time."""

    def __add__(self, other: "Cost") -> "Cost":
        peaks = [peak for peak in (self.peak_mb, other.peak_mb) if peak is not None]
        return Cost(self.seconds + other.seconds, max(peaks, default=None))


def lab(*words: str) -> None:
    subprocess.run([LAB, *words], check=True, stdout=sys.stderr)


def cloud_cpu_seconds() -> float:
    """What the lab's OpenStack has used so far. Each of its services leads a session of its own."""
    sessions = {record.read_text().split()[0] for record in (STATE / "pids").iterdir()}
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            if fields[3] in sessions:
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


@contextmanager
def logged_requests() -> Iterator[list[dict[str, Any]]]:
    """Filled, when the block ends, with what the lab's proxy answered meanwhile."""
    log, requests = STATE / "requests.jsonl", list[dict[str, Any]]()
    offset = log.stat().st_size
    yield requests
    with log.open() as file:
        file.seek(offset)
        requests += [json.loads(line) for line in file if line.endswith("\n")]


@contextmanager
def lab_set(command: str, key: str, value: object) -> Iterator[None]:
    if value:
        lab(command, json.dumps({key: value}))
    try:
        yield
    finally:
        if value:
            lab(command, "{}")


def prepared_upi(given: Path | None) -> Path:
    """The given binary, or a release build."""
    if not given:
        subprocess.run(["cargo", "build", "--release", "--locked", "--target-dir", "target"], cwd=ROOT, check=True)
    return (given or ROOT / "target/release/upi").resolve()


def lab_environment() -> dict[str, str]:
    """Without anything that would send a contender to another cloud, or through a proxy."""
    return {"OS_CLIENT_CONFIG_FILE": str(STATE / "clouds.yaml")} | {
        key: value
        for key, value in os.environ.items()
        if not key.startswith("OS_") and not key.upper().endswith(("_PROXY", "_CA_BUNDLE"))
    }


def measure(command: list[str], log: Path, env: dict[str, str]) -> Cost:
    """Runs in the log's folder, and exits if the command fails."""
    peak = log.with_suffix(".peak")
    meter = [str(GNU_TIME), "-f", "%M", "-o", str(peak)] if GNU_TIME.exists() else []
    with log.open("a") as file:
        began = time.monotonic()
        status = subprocess.call(
            meter + command, cwd=log.parent, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
        seconds = time.monotonic() - began
    if status:
        sys.exit(f"`{' '.join(command)}` exited with {status}; see {log}")
    return Cost(seconds, int(peak.read_text()) / 1024 if meter else None)
