"""More that a user brings to Nova's control plane: a second cell, new passwords, the next release, or a plane of their own."""

import argparse
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import requests

from cloud import conf
from cloud.client import Cloud
from cloud.install import install
from cloud.processes import DATA, LOGS, PIDS, run, spawn
from compute.images import NEXT
from compute.region import API_URL, BUSES, DATABASES, REGION, Region, sql
from kube.paths import write_private
from kube.services import start_time
from places import BROKER_PORT, DATABASE_PORT, NOVA_SERVICES

ACCOUNT = "two_cell2"  # The second cell's database and bus, and its user on each.
PROGRAMS = ("nova-conductor", "nova-scheduler", "nova-api")


def on_the_broker(*calls: str) -> None:
    run("/usr/lib/rabbitmq/bin/rabbitmqctl", "eval", ", ".join(calls) + ".")


def set_password(folder: Path, service: str, password: str) -> None:
    """The old one stops working at once, also for the connections that were made with it."""
    if service == "database":
        sql(f"ALTER USER {ACCOUNT} IDENTIFIED BY '{password}'; KILL USER {ACCOUNT}")
        url = f"mysql+pymysql://{ACCOUNT}:{password}@127.0.0.1:{DATABASE_PORT}/{ACCOUNT}?charset=utf8"
    else:
        on_the_broker(
            f'rabbit_auth_backend_internal:change_password(<<"{ACCOUNT}">>, <<"{password}">>, <<"lab">>)',
            f'rabbit_networking:close_all_user_connections(<<"{ACCOUNT}">>, "new password")')
        url = f"rabbit://{ACCOUNT}:{password}@127.0.0.1:{BROKER_PORT}/{ACCOUNT}"
    write_private(folder / f"secrets/cell2-{service}", f"{url}\n".encode())


def add_cell(folder: Path) -> None:
    sql(f"DROP DATABASE IF EXISTS {ACCOUNT}; CREATE DATABASE {ACCOUNT} CHARACTER SET utf8; "
        f"CREATE USER IF NOT EXISTS {ACCOUNT}; GRANT ALL ON {ACCOUNT}.* TO {ACCOUNT}")
    name = f'<<"{ACCOUNT}">>'
    on_the_broker(
        f'rabbit_vhost:exists({name}) andalso rabbit_vhost:delete({name}, <<"lab">>)', f'rabbit_vhost:add({name}, <<"lab">>)',
        f'rabbit_auth_backend_internal:exists({name}) orelse rabbit_auth_backend_internal:add_user({name}, {name}, <<"lab">>)',
        f'rabbit_auth_backend_internal:set_permissions({name}, {name}, <<".*">>, <<".*">>, <<".*">>, <<"lab">>)')
    for service in ("database", "bus"):
        set_password(folder, service, "first")


def manage(*arguments: str) -> None:
    run("nova-manage", "--config-file", conf.ETC / "by-hand.conf", *arguments)


def start_by_hand() -> None:
    """A control plane of one cell in the second region, as an operator would run it on a machine of theirs."""
    client = {**conf.CLIENT, "region_name": REGION}
    (DATA / "by-hand").mkdir(exist_ok=True)
    file = conf.write("by-hand", conf.common("by-hand"), {
        "DEFAULT": {
            "transport_url": f"rabbit://guest:guest@127.0.0.1:{BROKER_PORT}/{BUSES['cell1-bus']}",
            "enabled_apis": "osapi_compute", "osapi_compute_listen": NOVA_SERVICES, "osapi_compute_workers": 1,
        },
        "database": {"connection": conf.database(DATABASES["cell1-database"])},
        "api_database": {"connection": conf.database(DATABASES["api-database"])},
        "wsgi": {"api_paste_config": conf.PACKAGED / "nova/api-paste.ini"},
        "conductor": {"workers": 1}, "scheduler": {"workers": 1},
        "placement": client, "neutron": client, "keystone": client, "glance": client,
    })
    manage("api_db", "sync")
    manage("cell_v2", "map_cell0", "--database_connection", conf.database(DATABASES["cell0-database"]))
    manage("cell_v2", "create_cell", "--name", "theirs")
    manage("db", "sync")
    for program in PROGRAMS:
        spawn(f"by-hand-{program}", program, "--config-file", file)
    admin = Cloud()
    (service,) = admin.call("GET", "identity", "/v3/services?type=compute")["services"]
    for interface in ("public", "internal"):
        admin.create("identity", "/v3/endpoints", "endpoint", service_id=service["id"], interface=interface, url=API_URL, region=REGION)
    for _ in range(600):
        with suppress(requests.ConnectionError):
            Region().list("compute", "/os-services", "services")
            return
        time.sleep(0.5)
    raise SystemExit(f"its API does not answer; see {LOGS}/by-hand-nova-api.log")


def stop_by_hand() -> None:
    for record in PIDS.glob("by-hand-*"):
        pid, started = record.read_text().split()
        with suppress(OSError):
            if str(start_time(int(pid))) == started:
                os.killpg(int(pid), signal.SIGKILL)
        record.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(prog="lab nova-plane", description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("add-cell", help="write DIR/secrets/cell2-database and cell2-bus").add_argument("dir", type=Path)
    password = verbs.add_parser("password", help="change one of those")
    password.add_argument("dir", type=Path)
    password.add_argument("service", choices=["database", "bus"])
    password.add_argument("password")
    verbs.add_parser("install-next", help="install the Nova that images tagged 2025.1 stand for")
    verbs.add_parser("by-hand", help="a control plane outside the cluster").add_argument("action", choices=["start", "discover", "stop"])
    args = parser.parse_args()
    match args.verb, getattr(args, "action", None):
        case "add-cell", _:
            add_cell(args.dir)
        case "password", _:
            set_password(args.dir, args.service, args.password)
        case "install-next", _:
            install(NEXT)
        case _, "start":
            start_by_hand()
        case _, "discover":
            manage("cell_v2", "discover_hosts", "--by-service")
        case _, "stop":
            stop_by_hand()


if __name__ == "__main__":
    main()
