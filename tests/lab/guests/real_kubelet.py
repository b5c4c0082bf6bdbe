"""The real kubelet, with containerd, on a host of the OVN lab. It reaches the API through the API VIP."""

import json

from guests import images
from guests.kubelet import MASTER_TAINT, Log, Registration, role_labels
from guests.servers import Server
from kube.api import NODES, Kube, Snapshot, conditions
from kube.paths import API_NAME, KUBE_PREFIX, PKI, VIP_API_PORT, write_private
from ovn.hosts import Host
from ovn.programs import PREFIX
from places import HERE

CONTAINERD = """version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]  # /opt; modprobe.
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "{plugins}", conf_dir = "{disk}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "/run/runc-without-cgroups" }}
"""
# Pods reach only their own node.
CNI = {"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.128.0.0/23"}}]}
SETTINGS = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "rotateCertificates": True, "serverTLSBootstrap": True,
    "authentication": {"x509": {"clientCAFile": str(PKI / "client-ca.crt")}},
    # The rest keeps it from managing the machine that the lab runs on.
    "cgroupsPerQOS": False, "enforceNodeAllocatable": [], "failCgroupV1": False, "failSwapOn": False,
    "oomScoreAdj": 0, "makeIPTablesUtilChains": False, "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
}


class RealKubelet:
    """Lasts as long as its host has power. It only watches the program, which asks for its certificates itself."""

    def __init__(self, server: Server, node: Registration, role: str, host: Host, admin: Kube, log: Log) -> None:
        self.server, self.role, self.host, self.admin, self.log = server, role, host, admin, log
        self.name, self.has_cloud_controller, self.disk = node.name, node.has_cloud_controller, host.disk
        self.kube = Kube(pem=self.disk / "pki/kubelet-client-current.pem")
        self.started = self.registered = self.ready = False

    @property
    def serves(self) -> bool:
        return (self.disk / "pki/kubelet-server-current.pem").exists()

    def step(self, view: Snapshot) -> None:
        if not self.started:
            self._start()
        node = view.nodes.get(self.name)
        self.registered = bool(node) and node["status"]["nodeInfo"]["systemUUID"] == self.server.id
        self.ready = self.registered and conditions(node).get("Ready") == "True"
        if self.registered:
            if not role_labels(self.role).keys() <= node["metadata"]["labels"].keys():
                self.admin.patch(f"{NODES}/{self.name}", {"metadata": {"labels": role_labels(self.role)}})
            self.log("node-ready" if self.ready else "node-not-ready", self.role)

    def _start(self) -> None:
        cluster = {"server": f"https://{API_NAME}:{VIP_API_PORT}", "certificate-authority": str(PKI / "serving-ca.crt")}
        bootstrap = {
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": self.admin.bootstrap_token()}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}], "current-context": "lab",
        }
        settings = {**SETTINGS, "registerWithTaints": [MASTER_TAINT] if self.role == "master" else []}
        for name, document in {"bootstrap.json": bootstrap, "kubelet.json": settings, "cni/lab.conflist": CNI}.items():
            write_private(self.disk / name, json.dumps(document).encode())
        (self.disk / "containerd.toml").write_text(CONTAINERD.format(plugins=PREFIX / "usr/lib/cni", disk=self.disk))
        images.write(self.disk / "images.tar")
        flags = {
            "config": self.disk / "kubelet.json", "bootstrap-kubeconfig": self.disk / "bootstrap.json",
            "kubeconfig": self.disk / "kubeconfig", "cert-dir": self.disk / "pki",
            "node-ip": ",".join(self.host.addresses), "hostname-override": self.name,
            **({"cloud-provider": "external"} if self.has_cloud_controller else {}),
        }
        self.host.namespace.start("kubelet", HERE / "guests/node.sh", self.disk, KUBE_PREFIX / "bin/kubelet",
                                  *(f"--{flag}={value}" for flag, value in flags.items()))
        self.started = True
        self.log("kubelet-started", "")
