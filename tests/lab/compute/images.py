"""Which installation of Nova stands for an image. The tag 2025.1 is that release, and any other is the lab's own."""

from pathlib import Path

from cloud.releases import Release
from places import VENV

NEXT = Release("nova-2025.1", services=())


def environment(image: str) -> Path:
    return NEXT.prefix if image.endswith(":2025.1") else VENV
