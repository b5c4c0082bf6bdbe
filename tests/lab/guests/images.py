"""The one container image of the real kubelets: BusyBox, which waits until it is told to stop."""

import hashlib
import io
import json
import platform
import tarfile
from pathlib import Path

from ovn.programs import BUSYBOX

NAMES = ("pause", "router", "web")
COMMAND = ["/busybox", "sh", "-c", "trap exit TERM; /busybox sleep inf & wait"]
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def _tar(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def write(path: Path) -> None:
    """As `docker save` would."""
    layer = _tar({"busybox": BUSYBOX.read_bytes()})
    config = {
        "architecture": ARCHITECTURES[platform.machine()], "os": "linux", "config": {"Entrypoint": COMMAND},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [f"{name}:latest" for name in NAMES], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    path.write_bytes(_tar({"layer.tar": layer, **{name: json.dumps(each).encode() for name, each in documents.items()}}))
