"""What OpenShift's own controllers do to nodes, whether the provisioner expects it or not."""

import re
from collections.abc import Callable

from guests import progress
from guests.csr import Request
from guests.kubelet import UNINITIALIZED, Kubelet
from guests.servers import Server
from kube.api import NODES, Json, Kube, Snapshot, conditions
from kube.pki import ec_key

Log = Callable[[str, str, str], None]
SHUTDOWN = "node.cloudprovider.kubernetes.io/shutdown"
ROUTERS = "openshift-ingress"
DAEMON_STARTED = "daemon-started"
GRACE_ROUNDS = 10  # A real ingress operator bears having no router for 60 s.


def cloud_controller(admin: Kube, view: Snapshot, infra_id: str, servers: dict[str, Server], log: Log) -> None:
    """Initialize new Nodes, taint those whose server is off, and delete those whose server has gone."""
    for name, node in view.nodes.items():
        server_id = node["status"].get("nodeInfo", {}).get("systemUUID")
        if not server_id or not name.startswith(infra_id):
            continue
        server, ready = servers.get(server_id), conditions(node).get("Ready") == "True"
        unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
        if not server:
            if not ready and admin.delete(f"{NODES}/{name}", preconditions=unchanged):
                log(name, "node-collected", "its server has gone")
            continue
        present = node["spec"].get("taints", [])
        taints = [taint for taint in present if taint["key"] not in (UNINITIALIZED["key"], SHUTDOWN)]
        if not ready and server.status == "SHUTOFF":
            taints.append({"key": SHUTDOWN, "effect": "NoSchedule"})
        if {taint["key"] for taint in taints} != {taint["key"] for taint in present}:
            spec = {"providerID": f"openstack:///{server_id}", "taints": taints}
            admin.patch(f"{NODES}/{name}", {"metadata": unchanged, "spec": spec}, expected=409)


class Welcome:
    """The machine-config daemon's first uncordon, and the requests that others than the provisioner approve."""

    def __init__(self, admin: Kube, log: Log, renewals: bool) -> None:
        self.admin, self.log, self.renewals = admin, log, renewals
        self.pending: dict[Kubelet, list[str | None]] = {}

    def step(self, kubelets: list[Kubelet]) -> None:
        for kubelet in (each for each in kubelets if each.registered):
            if kubelet not in self.pending:
                network = Request.network(kubelet.name)
                count = 0 if (kubelet.disk / DAEMON_STARTED).exists() else 2
                self.pending[kubelet] = [network.file(kubelet.kube, ec_key()) for _ in range(count)]
            elif kubelet.ready and kubelet.serves:
                self._settle(kubelet)

    def _settle(self, kubelet: Kubelet) -> None:
        while self.pending[kubelet]:
            self.admin.approve(self.pending[kubelet].pop())
        started = kubelet.disk / DAEMON_STARTED
        if not started.exists():
            self.admin.patch(f"{NODES}/{kubelet.name}", {"spec": {"unschedulable": None}})
            started.touch()
            self.log(kubelet.name, "uncordoned", "by the machine-config daemon's first start")
            if self.renewals and kubelet.role == "worker":
                self.pending[kubelet].append(kubelet.serving_request.file(kubelet.kube, ec_key()))


class Ingress:
    """Two routers that cannot share a node, and the operator's conditions that follow from them."""

    def __init__(self, admin: Kube, routers: int | None) -> None:
        self.admin, self.routers = admin, routers
        self.rounds_without = 0
        self.said = (True, True)

    def deploy(self) -> None:
        labels = {"router": "default"}
        ports = [{"containerPort": 443, "hostPort": 443}]
        router = {"name": "router", "image": "router", "imagePullPolicy": "Never", "ports": ports}
        pod = {"nodeSelector": {"node-role.kubernetes.io/worker": ""}, "containers": [router]}
        template = {"metadata": {"labels": labels}, "spec": pod}
        spec: Json = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
        self.admin.create("/api/v1/namespaces", {"metadata": {"name": ROUTERS}})
        deployments = f"/apis/apps/v1/namespaces/{ROUTERS}/deployments"
        self.admin.create(deployments, {"metadata": {"name": "router-default"}, "spec": spec})

    def needed(self, kubelets: list[Kubelet]) -> int:
        """A real one waits for two. Unless told so, this lets a single worker off with one, and none with none."""
        workers = sum(bool(re.search(r"-worker-\d+$", kubelet.server.name)) for kubelet in kubelets)
        return min(2, workers) if self.routers is None else self.routers

    @staticmethod
    def running(view: Snapshot) -> int:
        routers = [pod for pod in view.pods if pod["metadata"]["namespace"] == ROUTERS]
        return sum(conditions(pod).get("Ready") == "True" for pod in routers)

    def report(self, view: Snapshot, needed: int) -> None:
        running = self.running(view)
        self.rounds_without = self.rounds_without + 1 if running < min(needed, 1) else 0
        state = (self.rounds_without <= GRACE_ROUNDS, running >= needed)
        if state != self.said:
            progress.ingress(self.admin, *state)
            self.said = state
