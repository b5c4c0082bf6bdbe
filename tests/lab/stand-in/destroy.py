"""`destroy cluster`: finds each kind as the installer's pkg/destroy/openstack does.

The real one goes on to delete every port of a network that will not go. This one gives up, so it passes only
if each thing carries its own mark. Load balancers and shares, which only a running cluster makes, are left out.
"""

import sys
import time
from collections.abc import Callable
from urllib.parse import quote

from session import Session

from kube.api import Json

ROUNDS = 25
CINDER_KEY = "cinder.csi.openstack.org/cluster"


class Destroyer:
    def __init__(self, metadata: Json, release: str) -> None:
        self.cloud, self.release = Session(metadata["openstack"]["cloud"]), release
        self.id = metadata["openstack"]["identifier"]["openshiftClusterID"]
        self.tag = f"openshiftClusterID={self.id}"

    def run(self) -> None:
        pending = [self.servers, self.server_groups, self.neutron, self.volumes, self.images, self.containers]
        for _ in range(ROUNDS):
            pending = [kind for kind in pending if kind()]
            if not pending:
                return
            time.sleep(1)
        sys.exit(f"level=fatal msg=Unrecoverable error/timed out: {[kind.__name__ for kind in pending]}")

    def sweep(self, service: str, path: str, is_ours: Callable[[Json], object], listing: str = "", **query: str) -> int:
        """Asks for the deletion of each, and returns how many there were. A refusal waits for the next round."""
        found = [item for item in self.cloud.list(service, path + listing, **query) if is_ours(item)]
        for item in found:
            self.cloud.send("DELETE", service, f"{path}/{item['id']}")
        return len(found)

    def tagged(self, kind: str) -> list[Json]:
        return self.cloud.list("network", f"/v2.0/{kind}", **{"tags-any": self.tag})

    def servers(self) -> int:
        return self.sweep("compute", "/servers", lambda it: it["metadata"].get("openshiftClusterID") == self.id, "/detail")

    def server_groups(self) -> int:
        return self.sweep("compute", "/os-server-groups", lambda it: it["name"].startswith(self.id))

    def neutron(self) -> int:
        for port in self.tagged("ports"):
            for address in self.cloud.list("network", "/v2.0/floatingips", port_id=port["id"]):
                self.cloud.send("PUT", "network", f"/v2.0/floatingips/{address['id']}", {"floatingip": {"port_id": None}})
        for router in self.tagged("routers"):
            for subnet in self.tagged("subnets"):
                path = f"/v2.0/routers/{router['id']}/remove_router_interface"
                self.cloud.send("PUT", "network", path, {"subnet_id": subnet["id"]})
        kinds = ["floatingips", "trunks", "ports", "security-groups", "subnets", "networks", "routers"]
        kinds += ["subnetpools"] if self.release == "4.14" else []
        return sum(self.sweep("network", f"/v2.0/{kind}", bool, **{"tags-any": self.tag}) for kind in kinds)

    def volumes(self) -> int:
        def is_ours(volume: Json) -> bool:
            return (volume["name"] or "").startswith(self.id) or volume["metadata"].get(CINDER_KEY) == self.id

        return self.sweep("volumev3", "/volumes", is_ours, "/detail")

    def images(self) -> int:
        return self.sweep("image", "/v2/images", bool, tag=self.tag)

    def containers(self) -> int:
        found = 0
        for container in self.cloud.send("GET", "object-store", "", format="json").json():
            path = f"/{quote(container['name'])}"
            reply = self.cloud.send("GET", "object-store", path, format="json")
            if reply.headers.get("X-Container-Meta-Openshiftclusterid") == self.id:
                found += 1
                for item in reply.json():
                    self.cloud.send("DELETE", "object-store", f"{path}/{quote(item['name'])}")
                self.cloud.send("DELETE", "object-store", path)
        return found
