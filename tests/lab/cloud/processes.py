"""Starts the cloud's programs, and waits for them."""

import socket
import subprocess
import sys
import time

from cloud.conf import ETC
from kube.services import start_time
from mode import RELEASE
from places import BROKER_PORT, STATE

BIN = RELEASE.prefix / "bin"
DATA, LOGS, PIDS = STATE / "data", STATE / "logs", STATE / "pids"
EPMD_PORT = 24369
CHILDREN: dict[str, subprocess.Popen[bytes]] = {}
ENV = {
    "PATH": f"{BIN}:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(DATA), "LANG": "C.UTF-8",
    "UPI_LAB_DIR": str(STATE), "PYTHONWARNINGS": "ignore", "EVENTLET_NO_GREENDNS": "yes",
    "OS_KEYSTONE_CONFIG_DIR": str(ETC), "OS_PLACEMENT_CONFIG_DIR": str(ETC),
    "ERL_EPMD_ADDRESS": "127.0.0.1", "ERL_EPMD_PORT": str(EPMD_PORT),
    "RABBITMQ_NODENAME": "lab@localhost", "RABBITMQ_NODE_IP_ADDRESS": "127.0.0.1",
    "RABBITMQ_NODE_PORT": str(BROKER_PORT), "RABBITMQ_DIST_PORT": str(BROKER_PORT + 1),
    "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none",
    "RABBITMQ_MNESIA_BASE": str(DATA / "rabbitmq"), "RABBITMQ_LOG_BASE": str(LOGS),
    "RABBITMQ_ENABLED_PLUGINS_FILE": str(DATA / "rabbitmq/plugins"),
}


def run(*command: object) -> None:
    with (LOGS / "setup.log").open("a") as log:
        subprocess.run([str(word) for word in command], env=ENV, cwd=ETC, stdout=log, stderr=log, check=True)


def spawn(name: str, *command: object) -> None:
    with (LOGS / f"{name}.log").open("w") as log:
        process = subprocess.Popen([str(word) for word in command], env=ENV, cwd=DATA, stdin=subprocess.DEVNULL,
                                   stdout=log, stderr=log, start_new_session=True)
    (PIDS / name).write_text(f"{process.pid} {start_time(process.pid)}")
    CHILDREN[name] = process


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(*ports: int) -> None:
    deadline = time.monotonic() + 600
    while waiting := [port for port in ports if not listening(port)]:
        for name, process in CHILDREN.items():
            if process.poll() is not None:
                sys.exit(f"{name} ended; see {LOGS / name}.log")
        if time.monotonic() > deadline:
            sys.exit(f"nothing listens on {waiting}; see {LOGS}")
        time.sleep(0.3)
