"""Times upi from its start to the request that creates the bootstrap server, beside the shortest chain of calls.

The chain checks nothing and takes no lease. It makes only what that server needs to boot and to fetch its config.
"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "lab"))
import rounds
from floor import Floor, rules
from process import lab_environment, lab_set, logged_requests, measure

from cloud.client import Cloud
from project import cluster


class Chain(Floor):
    def token(self) -> None:
        cloud = self.cloud
        image = cloud.call("POST", "image", "/v2/images", {"disk_format": "raw", "container_format": "bare"})["id"]
        self.go(cloud.call, "PUT", "image", f"/v2/images/{image}/file", data=bytes(300_000),
                headers={"Content-Type": "application/octet-stream"})
        path = f"/v3/users/{cloud.user_id}/application_credentials"
        made = cloud.create("identity", path, "application_credential", name="chain")
        login = {"methods": ["application_credential"], "application_credential": {key: made[key] for key in ("id", "secret")}}
        cloud.call("POST", "identity", "/v3/auth/tokens?nocatalog", {"auth": {"identity": login}})

    def run(self) -> float:
        began = time.monotonic()
        self.cloud = cloud = Cloud(self.project, through_proxy=True)
        self.go(self.token)
        router = self.go(self.neutron, "router", external_gateway_info={"network_id": self.external})
        network = self.go(self.neutron, "network")
        subnet = self.go(lambda: self.neutron("subnet", network_id=network.result()["id"], cidr="10.0.0.0/16", ip_version=4))
        self.go(lambda: cloud.call("PUT", "network", f"/v2.0/routers/{router.result()['id']}/add_router_interface",
                                   {"subnet_id": subnet.result()["id"]}))
        group = self.neutron("security_group", name="chain")["id"]
        self.go(cloud.call, "POST", "network", "/v2.0/security-group-rules", {"security_group_rules": rules("master", group)})
        common = {"network_id": subnet.result()["network_id"], "security_groups": [group]}
        wanted = [{"fixed_ips": [{"ip_address": "10.0.0.5"}]}, {"allowed_address_pairs": [{"ip_address": "10.0.0.5"}]}]
        cloud.call("POST", "network", "/v2.0/ports", {"ports": [common | port for port in wanted]})
        self.settle()
        return time.monotonic() - began


def run_upi(upi: Path, folder: Path) -> float:
    _, infra_id = cluster.create(folder)
    with logged_requests() as requests:
        began = time.time()
        measure([str(upi), "up", "--until", "compute-nodes"], folder / "upi.log", lab_environment())
    measure([str(upi), "down", "--yes"], folder / "upi.log", lab_environment())
    return next(float(request["time"]) - began for request in requests if request["server"] == f"{infra_id}-bootstrap")


def main() -> None:
    parser = rounds.parser("bootstrap", __doc__, 5)
    parser.add_argument("--latency-ms", type=int, default=50, metavar="MS", help="added to each request (default 50)")
    args = parser.parse_args()
    rounds.prepare(args)
    with lab_set("faults", "latency_ms", args.latency_ms):
        rounds.compare(args, {"upi": run_upi, "chain": lambda *_: Chain(0).run()})


if __name__ == "__main__":
    main()
