"""What a user brings to run Nova on the cluster: databases, message buses, and a region in Keystone."""

import base64
import hmac
import subprocess
import time
from pathlib import Path
from typing import Any

import requests
import yaml

from cloud.client import Cloud
from cloud.install import install_plugins
from cloud.processes import run
from kube.api import MACHINE_CONFIG_POOLS, Kube
from kube.paths import write_private
from kube.services import kubectl
from places import BROKER_PORT, DATABASE_PORT, HERE, NOVA_SERVICES, STATE, internal, public

REGION = "RegionTwo"
BACKING_SERVICES = ("identity", "image", "network", "placement")
DATABASES = {"api-database": "two_api", "cell0-database": "two_cell0", "cell1-database": "two_cell1"}
BUSES = {"api-bus": "two_api", "cell1-bus": "two_cell1"}
ACCOUNT_PASSWORD = "s3cret$of-nova"  # oslo.config would expand the $ if nothing escaped it.
API_URL = f"http://{NOVA_SERVICES}:8774/v2.1"


def sql(statements: str) -> str:
    command = ["mariadb", "--no-defaults", "-h127.0.0.1", f"-P{DATABASE_PORT}", "-uroot", "-Ne", statements]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def clear() -> None:
    """Leaves the lab with one region again."""
    admin = Cloud()
    for endpoint in admin.call("GET", "identity", f"/v3/endpoints?region_id={REGION}")["endpoints"]:
        admin.call("DELETE", "identity", f"/v3/endpoints/{endpoint['id']}")
    for kind, name in (("users", "nova"), ("projects", "service")):
        for found in admin.call("GET", "identity", f"/v3/{kind}?name={name}")[kind]:
            admin.call("DELETE", "identity", f"/v3/{kind}/{found['id']}")
    sql("".join(f"DROP DATABASE IF EXISTS {name};" for name in DATABASES.values()))
    kube, ours = Kube.admin(), "/api/v1/namespaces?labelSelector=app.kubernetes.io/part-of=nova"
    kube.delete(MACHINE_CONFIG_POOLS)
    deadline = time.monotonic() + 60
    while (left := kube.items(ours)) and time.monotonic() < deadline:
        for space in left:
            path = f"/api/v1/namespaces/{space['metadata']['name']}"
            kube.delete(path)
            kube.delete(f"{path}/pods")
        time.sleep(1)


def make_backing_services() -> None:
    sql("".join(f"CREATE DATABASE {name} CHARACTER SET utf8;" for name in DATABASES.values()))
    # One call, since each starts an Erlang node. An earlier run's queues go with its virtual host.
    calls = (
        f'rabbit_vhost:exists(<<"{name}">>) andalso rabbit_vhost:delete(<<"{name}">>, <<"lab">>), '
        f'rabbit_vhost:add(<<"{name}">>, <<"lab">>), '
        f'rabbit_auth_backend_internal:set_permissions(<<"guest">>, <<"{name}">>, <<".*">>, <<".*">>, <<".*">>, <<"lab">>)'
        for name in BUSES.values()
    )
    run("/usr/lib/rabbitmq/bin/rabbitmqctl", "eval", ", ".join(calls) + ".")
    admin = Cloud()
    for service in admin.call("GET", "identity", "/v3/services")["services"]:
        kind = service["type"]
        for interface, url in (("public", public(kind)), ("internal", internal(kind))) if kind in BACKING_SERVICES else ():
            admin.create("identity", "/v3/endpoints", "endpoint", service_id=service["id"], interface=interface, url=url, region=REGION)
    project = admin.create("identity", "/v3/projects", "project", name="service", domain_id="default")["id"]
    user = admin.create("identity", "/v3/users", "user", name="nova", password=ACCOUNT_PASSWORD, domain_id="default")["id"]
    for role in admin.call("GET", "identity", "/v3/roles")["roles"]:
        if role["name"] in ("admin", "service"):
            admin.call("PUT", "identity", f"/v3/projects/{project}/users/{user}/roles/{role['id']}")


def nova_block(folder: Path) -> dict[str, Any]:
    """Writes the secrets' files, and returns the block that names them."""
    secrets = {
        "password": ACCOUNT_PASSWORD,
        **{file: f"mysql+pymysql://root@127.0.0.1:{DATABASE_PORT}/{name}?charset=utf8" for file, name in DATABASES.items()},
        **{file: f"rabbit://guest:guest@127.0.0.1:{BROKER_PORT}/{name}" for file, name in BUSES.items()},
    }
    for name, value in secrets.items():
        write_private(folder / "secrets" / name, f"{value}\n".encode())
    source = {name: {"file": f"secrets/{name}"} for name in secrets}
    return {
        "region": REGION,
        "images": {"prefix": "registry.example/kolla/", "tag": "2024.2"},
        "keystone": {
            "url": internal("identity") + "/v3", "password": source["password"],
            "ca_file": str(STATE / "tls/ca.pem"), "admin": {"url": public("identity")},
        },
        "control_plane": {
            "public_url": API_URL, "internal_url": API_URL, "transport_url": source["api-bus"],
            "api_database": source["api-database"], "cell0_database": source["cell0-database"],
            "cells": {"cell1": {
                "database": source["cell1-database"], "transport_url": source["cell1-bus"],
                "console_url": f"http://{NOVA_SERVICES}:6080/vnc_lite.html",
            }},
            "console_proxy": {"config": {"DEFAULT": {"web": str(HERE / "compute/image")}}},
        },
        "compute": {
            "cpu_dedicated_set": "4-7", "cpu_shared_set": "0-3",
            "config": {
                "DEFAULT": {"compute_driver": "lab_virt_host.Driver"},
                # The lab's Neutron sends its events to the first region only.
                "compute": {"live_migration_wait_for_vif_plug": False},
            },
        },
    }


def create(folder: Path, hosts: int) -> None:
    """Adds the pool `worker-osp` and a `nova` block to the inventory in `folder`."""
    install_plugins()
    kubectl("apply", "--validate=false", "-f", str(HERE / "kube/openshift.yaml"))
    clear()
    make_backing_services()
    inventory = yaml.safe_load((folder / "inventory.yaml").read_text())
    inventory["all"]["hosts"]["localhost"].update(
        os_compute_pools=[{"name": "worker-osp", "count": hosts, "role": "nova-compute"}], nova=nova_block(folder))
    (folder / "inventory.yaml").write_text(yaml.safe_dump(inventory, sort_keys=False))


class Region(Cloud):
    """The cluster's Nova, as the lab's administrator."""

    def __init__(self) -> None:
        super().__init__()
        self.endpoint = lambda service: API_URL.removesuffix("/v2.1") if service == "compute" else internal(service)


def boot(name: str, host: str | None) -> None:
    """Boots a guest with a port, through the cluster's Nova, and waits for it."""
    nova = Region()
    flavors = nova.list("compute", "/flavors", "flavors")
    flavor = flavors[0] if flavors else nova.create("compute", "/flavors", "flavor", name="small", vcpus=1, ram=512, disk=1)
    image = nova.list("image", "/v2/images", "images", name="rhcos", visibility="public")[0]
    networks = nova.list("network", "/v2.0/networks", "networks", name="nova-guests")
    network = networks[0] if networks else nova.create("network", "/v2.0/networks", "network", name="nova-guests")
    if not network["subnets"]:
        nova.create("network", "/v2.0/subnets", "subnet", network_id=network["id"], cidr="192.0.2.0/24", ip_version=4)
    guest = nova.create("compute", "/servers", "server", name=name, flavorRef=flavor["id"], imageRef=image["id"],
                        networks=[{"uuid": network["id"]}], user_data=base64.b64encode(f"the user data of {name}".encode()).decode(),
                        **({"host": host} if host else {}))
    deadline = time.monotonic() + 180
    while guest.get("status") not in ("ACTIVE", "ERROR") and time.monotonic() < deadline:
        time.sleep(1)
        guest = nova.call("GET", "compute", f"/servers/{guest['id']}")["server"]
    if guest["status"] != "ACTIVE":
        raise SystemExit(f"{name} is {guest['status']}: {guest.get('fault', {}).get('message')}")


def show() -> None:
    """Prints the hosts and guests that the cluster's Nova knows."""
    nova = Region()
    for host in nova.list("compute", "/os-services", "services", binary="nova-compute"):
        print("host", host["host"], host["state"], host["status"])
    for guest in nova.list("compute", "/servers/detail", "servers"):
        print("guest", guest["name"], guest["status"], guest["OS-EXT-SRV-ATTR:host"])


def user_data(name: str, secret: str) -> None:
    """Asks the cluster's nova-metadata for a guest's user data: as any pod could, then as Neutron's agent does."""
    (guest,) = Region().list("compute", "/servers/detail", "servers", name=f"^{name}$")
    address = guest["addresses"]["nova-guests"][0]["addr"]
    signature = hmac.new(secret.encode(), guest["id"].encode(), "sha256").hexdigest()
    signed = {"X-Instance-ID": guest["id"], "X-Tenant-ID": guest["tenant_id"], "X-Instance-ID-Signature": signature}
    with requests.Session() as http:
        http.trust_env = False
        for how, headers in (("by address", {}), ("signed", signed)):
            url = f"http://{NOVA_SERVICES}:8775/openstack/latest/user_data"
            reply = http.get(url, headers={"X-Forwarded-For": address, **headers}, timeout=120)
            print(f"{how}: {reply.text if reply.ok else reply.status_code}")


def act(name: str, action: str) -> None:
    """Stops or deletes a guest, and waits for that."""
    nova = Region()
    (guest,) = nova.list("compute", "/servers", "servers", name=f"^{name}$")
    if action == "stop":
        nova.call("POST", "compute", f"/servers/{guest['id']}/action", {"os-stop": None})
    else:
        nova.call("DELETE", "compute", f"/servers/{guest['id']}")
    for _ in range(120):
        states = [each["status"] for each in nova.list("compute", "/servers/detail", "servers", name=f"^{name}$")]
        if states == (["SHUTOFF"] if action == "stop" else []):
            return
        time.sleep(0.5)
    raise SystemExit(f"{name} did not {action}")
