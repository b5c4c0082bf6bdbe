"""Runs Nova's containers as local processes, from the lab's own Nova.

A container gets its rendered command, variables and files. It has no file system of its own, so the
paths in PRIVATE are moved under its folder wherever they appear. Each pod has a loopback address.
"""

import base64
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import requests

from compute.images import environment
from kube.api import Json, Kube, timestamp
from kube.services import start_time
from places import HERE, STATE

PRIVATE = re.compile(r"/etc/nova|/etc/ssh|/var/lib/nova|/dev/termination-log|/proc/cmdline")
LOGS = STATE / "logs/pods"


def pod_field(pod: Json, path: str, address: str) -> str:
    return {"spec.nodeName": pod["spec"]["nodeName"], "status.podIP": address, "status.hostIP": address}[path]


def volume_files(kube: Kube, pod: Json, volume: Json) -> dict[str, str]:
    """Raises LookupError while an object or key is missing, for which a kubelet waits too."""
    sources = volume.get("projected", {}).get("sources", [])
    if secret := volume.get("secret"):
        sources = [{"secret": {"name": secret["secretName"], "items": secret.get("items")}}]
    files: dict[str, str] = {}
    for ((kind, source),) in (source.items() for source in sources):
        data = kube.get(f"/api/v1/namespaces/{pod['metadata']['namespace']}/{kind.lower()}s/{source['name']}")["data"]
        for item in source.get("items") or [{"key": key, "path": key} for key in data]:
            value = data[item["key"]]
            files[item["path"]] = base64.b64decode(value).decode() if kind == "secret" else value
    return files


def connected(session: int, ports: list[int]) -> bool:
    """What the images' `healthcheck_port` asks: whether the container has a connection to one of the ports."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    sockets = {f"socket:[{row[9]}]" for row in rows if row[3] == "01" and int(row[2][-4:], 16) in ports}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.getsid(int(pid)) == session and any(os.readlink(fd) in sockets for fd in Path(f"/proc/{pid}/fd").iterdir()):
                return True
    return False


class Container:
    stop_seconds = 3  # The rendered grace periods are for busy hosts.

    def __init__(self, pod: Json, spec: Json, disk: Path, address: str) -> None:
        self.pod, self.spec, self.disk, self.address = pod, spec, disk, address
        self.label = f"{pod['metadata']['name']}.{spec['name']}"
        self.venv = environment(spec["image"])
        self.root = disk / "pods" / self.label
        self.record = STATE / "pids" / f"pod-{self.label}"  # So that `lab down` ends it too.
        self.process: subprocess.Popen[bytes] | None = None
        self.ready = False
        self.restarts = 0
        self.ended: Json | None = None
        self.started_at, self.waiting = "", {"reason": "ContainerCreating"}
        self.not_before = self.kill_at = 0.0

    def _moved(self, text: str) -> str:
        return PRIVATE.sub(lambda found: f"{self.root}{found[0]}", text)

    def _lay_out(self, kube: Kube) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        shutil.copytree(self.venv / "etc/nova", self.root / "etc/nova")
        (self.root / "dev").mkdir()
        (self.root / "dev/termination-log").touch()
        (self.root / "proc").mkdir()
        cmdline = self.disk / "cmdline"
        (self.root / "proc/cmdline").write_text(cmdline.read_text() if cmdline.exists() else "")
        volumes = {volume["name"]: volume for volume in self.pod["spec"]["volumes"]}
        for mount in filter(lambda mount: PRIVATE.match(mount["mountPath"]), self.spec["volumeMounts"]):
            volume, target = volumes[mount["name"]], Path(self._moved(mount["mountPath"]))
            target.parent.mkdir(parents=True, exist_ok=True)
            files = volume_files(kube, self.pod, volume)
            if "hostPath" in volume:
                on_node = self.disk / "host" / volume["hostPath"]["path"].lstrip("/")
                on_node.mkdir(parents=True, exist_ok=True)
                target.symlink_to(on_node)
            elif "subPath" in mount:
                target.write_text(self._moved(files[mount["subPath"]]))
            else:
                target.mkdir()
                for name, text in files.items():
                    (target / name).write_text(self._moved(text))

    def _launcher(self, command: list[str], env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
        """The command and variables that put the container's own in their place."""
        return command, env

    def start(self, kube: Kube) -> None:
        if time.monotonic() < self.not_before:
            return
        try:
            self._lay_out(kube)
        except LookupError as missing:
            self.waiting = {"reason": "ContainerCreating", "message": f"a volume lacks {missing}"}
            return
        env = {
            "PATH": f"{HERE / 'compute/image'}:{self.venv / 'bin'}:/usr/bin:/bin", "HOME": str(self.root), "LANG": "C.UTF-8",
            "VIRTUAL_ENV": str(self.venv), "PYTHONWARNINGS": "ignore", "EVENTLET_NO_GREENDNS": "yes",
        }
        for variable in self.spec.get("env", []):
            path = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            env[variable["name"]] = pod_field(self.pod, path, self.address) if path else self._moved(variable["value"])
        # Kubernetes turns $$ into $.
        command, env = self._launcher([self._moved(word.replace("$$", "$")) for word in self.spec["command"]], env)
        LOGS.mkdir(parents=True, exist_ok=True)
        with (LOGS / f"{self.label}.log").open("a") as log:
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                env=env, cwd=self.root, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True,
            )
        self.record.write_text(f"{self.process.pid} {start_time(self.process.pid)}")
        self.restarts += self.ended is not None
        self.started_at = timestamp()

    def poll(self) -> None:
        if not self.process:
            return
        code = self.process.poll()
        if code is None:
            self.ready = self.ready or self._probe(self.process.pid)
            return
        message = (self.root / "dev/termination-log").read_text()
        if code and not message and self.spec.get("terminationMessagePolicy") == "FallbackToLogsOnError":
            message = (LOGS / f"{self.label}.log").read_text(errors="replace")[-2048:]
        self.kill()
        self.ended = {
            "exitCode": code if code >= 0 else 128 - code, "reason": "Error" if code else "Completed",
            "message": message, "startedAt": self.started_at, "finishedAt": timestamp(),
        }
        self.waiting, self.not_before = {"reason": "CrashLoopBackOff"}, time.monotonic() + 2 ** min(self.restarts, 6)

    def _probe(self, session: int) -> bool:
        probe = self.spec.get("readinessProbe")
        if not probe:
            return True
        if "exec" in probe:
            program, _, *ports = probe["exec"]["command"]
            return program == "healthcheck_port" and connected(session, [int(port) for port in ports])
        with suppress(OSError), requests.Session() as http:
            if get := probe.get("httpGet"):
                http.trust_env = False
                return http.get(f"http://{self.address}:{get['port']}{get['path']}", timeout=0.3).ok
            socket.create_connection((self.address, probe["tcpSocket"]["port"]), timeout=0.3).close()
            return True
        return False

    def _terminate(self) -> None:
        if self.process:
            self.process.terminate()

    def stop(self) -> bool:
        """Asks it to end, and says whether it has."""
        self.ready = False
        if self.process and not self.kill_at:
            self._terminate()
            self.kill_at = time.monotonic() + self.stop_seconds
        if self.process and (self.process.poll() is not None or time.monotonic() > self.kill_at):
            self.kill()
        return self.process is None

    def kill(self) -> None:
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.record.unlink(missing_ok=True)
        self.process, self.ready = None, False

    def status(self, final: bool) -> Json:
        """`final` says that it will not be started again."""
        states: Json = {"state": {"running": {"startedAt": self.started_at}} if self.process else {"waiting": self.waiting}}
        if self.ended:
            states["state" if final else "lastState"] = {"terminated": self.ended}
        return {
            "name": self.spec["name"], "image": self.spec["image"], "imageID": "", "ready": self.ready,
            "started": self.ready, "restartCount": self.restarts, **states,
        }
