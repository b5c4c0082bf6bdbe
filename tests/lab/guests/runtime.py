"""The part of a kubelet that really runs pods. It takes Nova's own; libvirt, iSCSI and ssh are only reported."""

import itertools
import re
import select
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path

from guests import pods as guest_pods
from guests.containers import Container
from hypervisors.containers import create, is_of_host
from kube.api import Json, Kube, condition, timestamp
from places import NOVA_SERVICES

RUNNABLE = re.compile(r"\bnova-(api|conductor|scheduler|novncproxy|compute):")


class Pod:
    def __init__(self, pod: Json, disk: Path, address: str) -> None:
        self.pod, self.address = pod, address
        self.inits = [create(pod, spec, disk, address) for spec in pod["spec"].get("initContainers", [])]
        (self.main,) = (create(pod, spec, disk, address) for spec in pod["spec"]["containers"])
        self.reported: Json = {}

    @property
    def containers(self) -> list[Container]:
        return [*self.inits, self.main]

    def _final(self, container: Container) -> bool:
        if not container.ended or container.process:
            return False
        return self.pod["spec"]["restartPolicy"] == "Never" or (container in self.inits and not container.ended["exitCode"])

    def step(self, kube: Kube, pod: Json) -> None:
        for container in self.containers:
            container.poll()
            if not self._final(container):
                if not container.process:
                    container.start(kube)
                break
        initialized = all(map(self._final, self.inits))
        phase = "Running" if initialized and self.main.started_at else "Pending"
        if self.main.ended and self._final(self.main):
            phase = "Failed" if self.main.ended["exitCode"] else "Succeeded"
        status = {
            "phase": phase,
            "initContainerStatuses": [each.status(self._final(each)) for each in self.inits],
            "containerStatuses": [self.main.status(self._final(self.main))],
        }
        if status != self.reported:
            states = {"PodScheduled": True, "Initialized": initialized, "ContainersReady": self.main.ready, "Ready": self.main.ready}
            times = {"startTime": pod["status"].get("startTime") or timestamp()}
            conditions = [condition(kind, state) for kind, state in states.items()]
            kube.patch(f"{guest_pods.path(pod)}/status", {"status": {**status, **times, "conditions": conditions}})
            self.reported = status


class ServiceProxy(socketserver.ThreadingTCPServer):
    """Passes each connection to a ready pod of the Service that has this port."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, port: int, pods: dict[str, Pod]) -> None:
        super().__init__((NOVA_SERVICES, port), socketserver.BaseRequestHandler)
        self.port, self.pods = port, pods
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def _backend(self) -> tuple[str, int] | None:
        for service, pod in itertools.product(Kube.admin().items("/api/v1/services"), list(self.pods.values())):
            selector = service["spec"].get("selector")
            if selector and selector.items() <= pod.pod["metadata"]["labels"].items() and pod.main.ready:
                for port in filter(lambda port: port["port"] == self.port, service["spec"]["ports"]):
                    return pod.address, port["targetPort"]
        return None

    def finish_request(self, request: socket.socket | tuple[bytes, socket.socket], client_address: object) -> None:
        with suppress(OSError):
            if isinstance(request, socket.socket) and (backend := self._backend()):
                with socket.create_connection(backend) as upstream:
                    peers = {request: upstream, upstream: request}
                    while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
                        peers[source].sendall(data)


class Runtime:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.proxies: dict[int, ServiceProxy] = {}
        self.addresses = (f"127.77.{1 + number // 250}.{1 + number % 250}" for number in itertools.count())

    @staticmethod
    def takes(pod: Json) -> bool:
        image = pod["spec"]["containers"][0]["image"]
        return (bool(RUNNABLE.search(image)) or is_of_host(pod)) and "broken" not in image

    def run(self, kube: Kube, pod: Json, disk: Path) -> None:
        uid = pod["metadata"]["uid"]
        if "deletionTimestamp" in pod["metadata"]:
            stopped = [each.stop() for each in self.pods[uid].containers] if uid in self.pods else []
            if all(stopped):
                guest_pods.run(kube, pod)
        elif pod["status"]["phase"] not in ("Succeeded", "Failed"):
            if uid not in self.pods:
                self.pods[uid] = Pod(pod, disk, next(self.addresses))
                for port in {each["containerPort"] for each in self.pods[uid].main.spec.get("ports", [])} - self.proxies.keys():
                    self.proxies[port] = ServiceProxy(port, self.pods)
            self.pods[uid].step(kube, pod)

    def keep_only(self, pods: list[Json]) -> None:
        """Ends the processes of every other pod."""
        for uid in self.pods.keys() - {pod["metadata"]["uid"] for pod in pods}:
            for container in self.pods.pop(uid).containers:
                container.kill()


RUNTIME = Runtime()
