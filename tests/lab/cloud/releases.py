"""The releases of OpenStack that the lab can run. `pins/` has the packages of each."""

from dataclasses import dataclass
from pathlib import Path

from places import CACHE, HERE, SERVICES, VENV

CORE = ("identity", "image", "network", "compute", "placement", "load-balancer")  # Kuryr needs the last.


@dataclass(frozen=True)
class Release:
    name: str
    services: tuple[str, ...] = CORE
    python: str | None = None  # From conda-forge, where Debian's is too new.
    wsgi_only: bool = False  # Glance, Neutron and Nova have lost their own web servers.

    @property
    def prefix(self) -> Path:
        return VENV if self is DEFAULT else CACHE / f"openstack-{self.name}"

    @property
    def pins(self) -> Path:
        return HERE / f"cloud/pins/{self.name}.txt"


DEFAULT = Release("2024.2", services=tuple(SERVICES))
RELEASES = {release.name: release for release in (
    Release("train", python="3.7.12"),
    DEFAULT,
    Release("2026.2", wsgi_only=True),
)}
