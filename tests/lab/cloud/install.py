"""Installs a release of OpenStack, with the lab's plugins, into the cache."""

import shutil
import subprocess
import sys

from cloud.releases import DEFAULT, Release
from places import HERE, VENV

ENTRY_POINTS = "[neutron.ml2.mechanism_drivers]\nlab = lab_ml2:Driver\n[octavia.api.drivers]\nlab = lab_lb:Driver\n"


def install(release: Release) -> None:
    if release is not DEFAULT:
        # It has uv, and runs the proxy and any Nova on the cluster.
        install(DEFAULT)
    installed = release.prefix / "requirements.txt"
    if not installed.exists() or installed.read_text() != release.pins.read_text():
        print(f"lab: installing OpenStack {release.name}", file=sys.stderr)
        create_environment(release)
        # Old source packages build only with the setuptools of their time.
        subprocess.run([VENV / "bin/uv", "pip", "install", "-q", "--compile-bytecode", "--python", release.prefix / "bin/python",
                        "-r", release.pins, *(["--build-constraints", release.pins] if release.python else [])], check=True)
        shutil.copyfile(release.pins, installed)
    install_plugins(release)


def create_environment(release: Release) -> None:
    if release.python:
        if not shutil.which("micromamba"):
            sys.exit(f"The lab needs micromamba on PATH, to install Python {release.python} for {release.name}.")
        shutil.rmtree(release.prefix, ignore_errors=True)
        subprocess.run(["micromamba", "create", "-qy", "-p", release.prefix, "--override-channels", "-c", "conda-forge",
                        f"python={release.python}"], check=True)
    else:
        subprocess.run([sys.executable, "-m", "venv", release.prefix], check=True)
    if release is DEFAULT:
        subprocess.run([VENV / "bin/python", "-m", "pip", "install", "-q", "uv"], check=True)


def install_plugins(release: Release = DEFAULT) -> None:
    site = next(release.prefix.glob("lib/python3.*/site-packages"))
    for plugin in (HERE / "cloud/plugins").glob("*.py"):
        # Nova loads hypervisor drivers from its own package only.
        shutil.copyfile(plugin, (site / "nova/virt" if plugin.stem.startswith("lab_virt") else site) / plugin.name)
    info = site / "lab_plugins-1.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lab-plugins\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
