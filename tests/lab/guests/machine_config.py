"""The machine-config operator's habits with workers in a pool of their own.

It renders each pool's MachineConfigs, and drains and reboots one node at a time for them, by name. It passes over a cordoned
node, and its counts lag. It moves no guest of Nova's: rebooting a host that has one is the provisioner's fault,
`rebooted-in-service`. So is rebooting one that could get a guest, for the provisioner's own isolation of CPUs.
"""

import hashlib
import time
from collections.abc import Callable

import requests

from compute.region import sql
from guests import pods
from guests.kubelet import Kubelet
from kube.api import MACHINE_CONFIG_POOLS, MACHINE_CONFIGS, NODES, Json, Kube, Snapshot

PLAIN = "rendered-worker-0"
CURRENT, DESIRED, STATE = (f"machineconfiguration.openshift.io/{key}" for key in ("currentConfig", "desiredConfig", "state"))
REBOOT_SECONDS = 2
LAG_SECONDS = 5  # The node controller's own delay.


def exposure(host: str, foreseen: bool) -> str:
    """Why Nova cannot spare the host, if it cannot."""
    guests, mapped = sql(
        f"SELECT COUNT(*) FROM two_cell1.instances WHERE host = '{host}' AND deleted = 0;"
        "SELECT COUNT(*) FROM two_cell1.services JOIN two_api.host_mappings USING (host) "
        f"WHERE host = '{host}' AND deleted = 0 AND NOT disabled"
    ).split()
    return f"it has {guests} guests" if int(guests) else "it could get a guest" if int(mapped) and foreseen else ""


class MachineConfigOperator:
    def __init__(self, admin: Kube, log: Callable[[str, str, str], None]) -> None:
        self.admin, self.log = admin, log
        self.kernel_arguments: dict[str, list[str]] = {PLAIN: []}
        self.targets: dict[str, str] = {}
        self.next_look = self.back_at = 0.0
        self.to_evict: dict[str, Json] | None = None  # By UID, while a drain lasts.

    def step(self, view: Snapshot, kubelets: list[Kubelet]) -> list[Kubelet]:
        """Returns the kubelets whose machine is not rebooting."""
        workers = sorted((each for each in kubelets if each.role == "worker" and each.name in view.nodes), key=lambda each: each.name)
        notes = {each.name: view.nodes[each.name]["metadata"].get("annotations", {}) for each in workers}
        for name in (name for name in notes if STATE not in notes[name]):
            self._note(name, {CURRENT: PLAIN, DESIRED: PLAIN, STATE: "Done"})
        if time.monotonic() >= self.next_look:
            self.targets = {name: config for pool in self.admin.items(MACHINE_CONFIG_POOLS) for name, config in self._render(pool, view)}
            self.next_look = time.monotonic() + LAG_SECONDS
        if busy := next((each for each in workers if notes[each.name].get(STATE) == "Working"), None):
            if self.to_evict is not None:
                if not self._drained(busy, view):
                    return kubelets
                self._reboot(busy, view, notes[busy.name])
            elif time.monotonic() >= self.back_at:
                self._finish(busy, notes[busy.name][DESIRED])
        else:
            behind = (each for each in workers if notes[each.name].get(CURRENT, PLAIN) != self.targets.get(each.name, PLAIN))
            if chosen := next((each for each in behind if each.ready and not view.nodes[each.name]["spec"].get("unschedulable")), None):
                self._cordon(chosen, view)
        return [each for each in kubelets if each is not busy]

    def _render(self, pool: Json, view: Snapshot) -> list[tuple[str, str]]:
        """Returns each of the pool's nodes with the config that it is to get."""
        (rule,) = pool["spec"]["machineConfigSelector"]["matchExpressions"]
        configs = [each for each in self.admin.items(MACHINE_CONFIGS) if each["metadata"].get("labels", {}).get(rule["key"]) in rule["values"]]
        arguments = [argument for each in configs for argument in each["spec"].get("kernelArguments", [])]
        name = f"rendered-{pool['metadata']['name']}-{hashlib.sha256(str(arguments).encode()).hexdigest()[:32]}"
        self.kernel_arguments[name] = arguments
        configuration = {"name": name, "source": [{"name": each["metadata"]["name"]} for each in configs]}
        wanted = pool["spec"]["nodeSelector"]["matchLabels"].items()
        members = [node["metadata"] for node in view.nodes.values() if wanted <= node["metadata"]["labels"].items()]
        updated = sum(each.get("annotations", {}).get(CURRENT) == name for each in members)
        status = {"machineCount": len(members), "updatedMachineCount": updated}
        path = f"{MACHINE_CONFIG_POOLS}/{pool['metadata']['name']}"
        self.admin.patch(path, {"spec": {"configuration": configuration}})
        self.admin.patch(f"{path}/status", {"status": status | ({"configuration": configuration} if updated == len(members) else {})})
        return [(each["name"], name) for each in members]

    def _cordon(self, kubelet: Kubelet, view: Snapshot) -> None:
        self._note(kubelet.name, {DESIRED: self.targets.get(kubelet.name, PLAIN), STATE: "Working"}, unschedulable=True)
        here = (pod for pod in view.pods if pod["spec"].get("nodeName") == kubelet.name)
        self.to_evict = {
            pod["metadata"]["uid"]: pod for pod in here
            if all(owner["kind"] != "DaemonSet" for owner in pod["metadata"].get("ownerReferences", []))
        }

    def _drained(self, kubelet: Kubelet, view: Snapshot) -> bool:
        """As `oc adm drain`: it evicts the pods that it found at first, and waits until those are gone."""
        left = [pod for pod in view.pods if pod["metadata"]["uid"] in (self.to_evict or {})]
        for pod in (pod for pod in left if "deletionTimestamp" not in pod["metadata"]):
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
            try:
                self.admin.create(f"{pods.path(pod)}/eviction", eviction)
            except requests.HTTPError as refusal:
                if "disruption budget" not in str(refusal):
                    raise
                self.log(kubelet.name, "drain-held", pod["metadata"]["name"])
        return not left

    def _reboot(self, kubelet: Kubelet, view: Snapshot, notes: dict[str, str]) -> None:
        before, after = ([each for each in self.kernel_arguments.get(notes[key], []) if "isolcpus" in each] for key in (CURRENT, DESIRED))
        if why := exposure(kubelet.name, foreseen=before != after):
            self.log(kubelet.name, "rebooted-in-service", why)
        self.to_evict = None
        kubelet.power_off(view)
        self.back_at = time.monotonic() + REBOOT_SECONDS

    def _finish(self, kubelet: Kubelet, config: str) -> None:
        (kubelet.disk / "cmdline").write_text(" ".join(self.kernel_arguments.get(config, [])))
        self._note(kubelet.name, {CURRENT: config, STATE: "Done"}, unschedulable=False)
        self.log(kubelet.name, "rebooted", config)

    def _note(self, node: str, annotations: dict[str, str], **spec: bool) -> None:
        self.admin.patch(f"{NODES}/{node}", {"metadata": {"annotations": annotations}, "spec": spec})
