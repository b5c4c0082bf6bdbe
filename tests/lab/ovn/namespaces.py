"""Namespaces that have no name on the machine. A process holds each set, and everything in it ends with that process."""

import contextlib
import ctypes
import os
import signal
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from cloud.processes import CHILDREN, LOGS, PIDS, spawn
from kube.services import start_time
from ovn.programs import PATH, output

LIBC = ctypes.CDLL(None, use_errno=True)
RECORD = "namespace-"
UNSHARE = ["unshare", "--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
# As process 1, the shell reaps what daemons leave behind.
HOLD = 'ip link set lo up && "$@" && echo ready && { sleep infinity & wait; }'


def _enter(network: int) -> None:
    if LIBC.setns(network, 0):
        raise OSError(ctypes.get_errno(), "cannot enter the network namespace")


@dataclass(frozen=True)
class Namespace:
    name: str
    pid: int

    @classmethod
    def create(cls, name: str, *setup: object, outlives_caller: bool = False) -> "Namespace":
        """Returns once the command `setup` has run in it."""
        tie = [] if outlives_caller else ["setpriv", "--pdeathsig", "KILL"]
        spawn(RECORD + name, *tie, *UNSHARE, "bash", "-c", HOLD, name, *setup)
        holder, log = CHILDREN[RECORD + name], LOGS / f"{RECORD}{name}.log"
        while not log.read_text().endswith("ready\n"):
            if holder.poll() is not None:
                sys.exit(f"cannot make the namespaces of {name}: {log.read_text()}")
            time.sleep(0.02)
        return cls(name, holder.pid)

    @classmethod
    def living(cls, prefix: str) -> dict[str, "Namespace"]:
        records = {path.name.removeprefix(RECORD): path.read_text().split() for path in PIDS.glob(f"{RECORD}{prefix}*")}
        return {name: cls(name, int(pid)) for name, (pid, began) in records.items() if start_time(int(pid)) == began}

    @classmethod
    def named(cls, name: str) -> "Namespace":
        return cls.living(name).get(name) or sys.exit(f"there is no host {name}; are `lab up --ovn` and the guests running?")

    def command(self, *words: object) -> list[str]:
        """The command line that runs `words` in here."""
        enter = [f"--target={self.pid}", "--net", "--uts", "--ipc", "--mount", f"--pid=/proc/{self.pid}/ns/pid_for_children"]
        return ["nsenter", *enter, "env", f"PATH={PATH}", *map(str, words)]

    def run(self, *words: object) -> str:
        return output(*self.command(*words))

    def start(self, program: str, *words: object) -> None:
        spawn(f"{self.name}.{program}", *self.command(*words))

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        """A socket stays in the network namespace that it was made in."""
        with Path("/proc/thread-self/ns/net").open() as home, Path(f"/proc/{self.pid}/ns/net").open() as there:
            _enter(there.fileno())
            try:
                return socket.socket(family, kind, protocol)
            finally:
                _enter(home.fileno())

    def end(self) -> None:
        """For the process that created it."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        for name in [RECORD + self.name, *(name for name in CHILDREN if name.startswith(f"{self.name}."))]:
            CHILDREN.pop(name).wait()
            (PIDS / name).unlink(missing_ok=True)
