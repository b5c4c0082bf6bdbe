"""Octavia's real OVN provider. It is added on request, so that only the tests that use it pay for its start."""

import configparser
import os
import signal
import subprocess
import time

from cloud.client import Cloud
from cloud.conf import ETC
from cloud.processes import DATA, PIDS, listening, spawn, wait_for
from cloud.services import spawn_wsgi, tool
from ovn import switch
from places import CACHE, HERE, SERVICES, VENV, internal

RELEASE = "7.0.0"  # That of OpenStack 2024.2, whose environment has all that it needs.
PREFIX = CACHE / f"ovn-octavia-provider-{RELEASE}"
AGENT = "octavia-driver-agent"
SETTINGS = {
    "api_settings": {"enabled_provider_drivers": "lab:lab,ovn:ovn"},
    "driver_agent": {
        "enabled_provider_agents": "ovn",
        **{f"{name}_socket_path": str(DATA / f"octavia/{name}.sock") for name in ("status", "stats", "get")},
    },
    "neutron": {"endpoint_override": internal("network")},  # It would take the public one, whose CA it lacks.
    "ovn": {"ovn_nb_connection": switch.NORTH, "ovn_sb_connection": switch.SOUTH},
}


def install() -> None:
    if not (PREFIX / "ovn_octavia_provider").exists():
        subprocess.run([VENV / "bin/uv", "pip", "install", "-q", "--no-deps", "--python", VENV / "bin/python",
                        "--target", PREFIX, f"ovn-octavia-provider=={RELEASE}"], check=True)


def start() -> None:
    """Starts the driver agent, and Octavia's API again with the provider."""
    if (PIDS / AGENT).exists():
        return
    install()
    config, path = configparser.RawConfigParser(default_section="none"), ETC / "octavia.conf"
    config.read(path)
    config.read_dict(SETTINGS)
    with path.open("w") as file:
        config.write(file)
    modules, port = f"{PREFIX}:{HERE / 'ovn/site'}", SERVICES["load-balancer"][2]
    spawn(AGENT, "env", f"PYTHONPATH={modules}", "PYTHONDONTWRITEBYTECODE=1", *tool(AGENT))
    os.killpg(int((PIDS / "octavia").read_text().split()[0]), signal.SIGKILL)
    while listening(port):
        time.sleep(0.1)
    spawn_wsgi("load-balancer", "octavia.api.app:setup_app(argv=sys.argv)", PYTHONPATH=modules, PYTHONDONTWRITEBYTECODE=1)
    wait_for(port)
    Cloud().call("GET", "load-balancer", "/v2/lbaas/providers")
