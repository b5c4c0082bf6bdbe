"""Runs a compute host's containers as rendered: user, command, files, mounts, probes and hooks."""

import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from guests.containers import Container, volume_files
from hypervisors import logs
from hypervisors.hosts import FLEET, IMAGE_PATH, RECORDS, in_network
from kube.api import Json, Kube

ENV = {"PATH": IMAGE_PATH, "LANG": "C.UTF-8", "PYTHONWARNINGS": "ignore", "EVENTLET_NO_GREENDNS": "yes"}


def is_of_host(pod: Json) -> bool:
    return RECORDS.exists() and pod["spec"].get("serviceAccountName") == "nova"


def create(pod: Json, spec: Json, disk: Path, address: str) -> Container:
    if is_of_host(pod):
        return HostContainer(pod, spec, disk, FLEET.address(disk))
    is_proxy = RECORDS.exists() and "nova-novncproxy:" in spec["image"]
    return (ConsoleProxy if is_proxy else Container)(pod, spec, disk, address)


def _within_limits(text: str) -> str:
    """Root in a sandbox may be unable to raise a hard limit, as libvirt does for QEMU."""
    for option, limit in (("max_files", resource.RLIMIT_NOFILE), ("max_processes", resource.RLIMIT_NPROC)):
        most, found = resource.getrlimit(limit)[1], re.search(rf"(?m)^{option} = (\d+)$", text)
        if found and 0 <= most < int(found[1]):
            text = text.replace(found[0], f"{option} = {most - 1}")  # libvirt adds one.
    return text


def _child(pid: int) -> int:
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])


class ConsoleProxy(Container):
    """It must reach the hosts, so it runs on their switch."""

    def _launcher(self, command: list[str], env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
        (RECORDS / "console-proxy").write_text(self.address)
        return in_network(FLEET.switch.namespace, *command), env

    def _probe(self, session: int) -> bool:
        with FLEET.switch.namespace.socket(socket.AF_INET, socket.SOCK_STREAM) as probe:
            return probe.connect_ex((self.address, self.spec["readinessProbe"]["tcpSocket"]["port"])) == 0


class HostContainer(Container):
    stop_seconds = 10

    def __init__(self, pod: Json, spec: Json, disk: Path, address: str) -> None:
        super().__init__(pod, spec, disk, address)
        self.node, self.host_pid = pod["spec"]["nodeName"], pod["spec"].get("hostPID", False)
        self.mounts: list[str] = []
        self.probed_at, self.failures = 0.0, 0
        user, group = spec["securityContext"]["runAsUser"], pod["spec"].get("securityContext", {}).get("fsGroup")
        self.as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", f"--groups={group or user}"]

    def _moved(self, text: str) -> str:
        return text

    def _lay_out(self, kube: Kube) -> None:
        host = FLEET.host(self.node, self.disk)
        logs.announce(self.node)
        shutil.rmtree(self.root, ignore_errors=True)
        (self.root / "dev").mkdir(parents=True)
        (self.root / "dev/termination-log").touch()
        volumes, self.mounts = {volume["name"]: volume for volume in self.pod["spec"]["volumes"]}, []
        for mount in sorted(self.spec["volumeMounts"], key=lambda mount: mount["mountPath"].count("/")):
            volume = volumes[mount["name"]]
            if on_node := volume.get("hostPath"):
                source, mode = f"{host.root}{on_node['path']}", "ro" if mount.get("readOnly") else "rw"
                self.mounts.append(f"{source} {mount['mountPath']} {mode} {on_node.get('type', '')}")
            else:
                self.mounts.append(f"{self._project(kube, volume) / mount.get('subPath', '')} {mount['mountPath']} ro")

    def _project(self, kube: Kube, volume: Json) -> Path:
        """With the modes and the group that a kubelet gives the files."""
        folder, source = self.root / "volumes" / volume["name"], volume.get("secret") or volume["projected"]
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o1777)
        modes = {item["path"]: item["mode"] for item in source.get("items", []) if "mode" in item}
        group = self.pod["spec"].get("securityContext", {}).get("fsGroup")
        for name, text in volume_files(kube, self.pod, volume).items():
            (folder / name).write_text(_within_limits(text))
            (folder / name).chmod(modes.get(name, source["defaultMode"]) | (0o440 if group else 0))
            os.chown(folder / name, 0, group or 0)
        return folder

    def _launcher(self, command: list[str], env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
        host = FLEET.host(self.node, self.disk)
        env = {each["name"]: env[each["name"]] for each in self.spec.get("env", [])} | ENV
        # Without the node's network it has none, since the lab has none between pods.
        alone = [] if self.pod["spec"].get("hostNetwork") else ["unshare", "--net"]
        inner = host.container(self.root, self.mounts, [*self.as_user, "env", f"PATH={IMAGE_PATH}", *command], self.host_pid)
        return host.namespace.command(*alone, *inner), env

    def _main(self) -> int:
        """Raises LookupError or OSError unless its command runs."""
        pid = _child(self.process.pid if self.process else 0)
        pid = pid if self.host_pid else _child(pid)
        if not Path(f"/proc/{pid}/root/old").exists():
            raise LookupError(pid)
        return pid

    def _entry(self) -> list[str]:
        return ["nsenter", f"--target={self._main()}", "--mount", "--net", "--uts", "--ipc", "--pid", *self.as_user]

    def _passes(self, action: Json) -> bool:
        with suppress(OSError, LookupError, subprocess.TimeoutExpired):
            (RECORDS / f"{self.node}.{self.spec['name']}").write_text(json.dumps(self._entry()))
            if "exec" in action:
                command, seconds = self._entry() + action["exec"]["command"], action.get("timeoutSeconds", 10)
                return not subprocess.run(command, env=ENV, capture_output=True, timeout=seconds, check=False).returncode
            with FLEET.hosts[self.disk].namespace.socket(socket.AF_INET, socket.SOCK_STREAM) as probe:
                return probe.connect_ex((self.address, action["tcpSocket"]["port"])) == 0
        return False

    def poll(self) -> None:
        super().poll()
        probe = self.spec.get("readinessProbe" if self.ready or "startupProbe" not in self.spec else "startupProbe")
        if self.process and probe and time.monotonic() > self.probed_at + probe["periodSeconds"]:
            self.failures = 0 if self._passes(probe) else self.failures + 1
            self.ready = not self.failures or (self.ready and self.failures < probe["failureThreshold"])
            self.probed_at = time.monotonic()

    def _probe(self, session: int) -> bool:
        return "readinessProbe" not in self.spec

    def _terminate(self) -> None:
        if hook := self.spec.get("lifecycle", {}).get("preStop"):
            self._passes(hook)
        with suppress(OSError, LookupError):
            os.kill(self._main(), signal.SIGTERM)

    def _members(self) -> list[int]:
        """The processes that are still in the container's cgroup."""
        members, record = [], self.root / "cgroup"
        cgroup = record.read_text().strip() if self.disk in FLEET.hosts and record.exists() else None
        for pid in filter(str.isdigit, os.listdir("/proc")) if cgroup else ():
            with suppress(OSError):
                members += [int(pid)] if os.readlink(f"/proc/{pid}/ns/cgroup") == cgroup else []
        return members

    def kill(self) -> None:
        if self.process:
            for pid in self._members():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            # What has left the cgroup is spared, so only the launcher is left to end.
            self.process.kill()
            self.process.wait()
            self.record.unlink(missing_ok=True)
        self.process, self.ready = None, False
