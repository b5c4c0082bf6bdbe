"""Times a gzipped image from a URL into Glance, beside its download, its decompression and its upload alone.

The image is made up, with the size and the packing of RHCOS's: 1.2 GB that unpack to three times that.
"""

import gzip
import hashlib
import random
import shutil
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import BinaryIO

import yaml

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "lab"))
import rounds
from process import lab_environment, measure

from cloud.client import Cloud
from project import cluster

MIB = 1 << 20


class Files(SimpleHTTPRequestHandler):
    def handle(self) -> None:
        # upi first reads only the start, for the image's format.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass


def make_image(folder: Path, megabytes: int) -> str:
    """Writes it packed and unpacked, and returns the packed one's SHA-256."""
    dice = random.Random(0)
    words = [dice.randbytes(8) for _ in range(256)]
    plain = b"".join(dice.randbytes(800) + b"".join(dice.choices(words, k=300)) + bytes(896) for _ in range(4096))
    packed, digest = gzip.compress(plain, 6), hashlib.sha256()
    with (folder / "image.gz").open("wb") as gz, (folder / "image").open("wb") as raw:
        for _ in range(max(1, megabytes * 1_000_000 // len(packed))):
            gz.write(packed)
            raw.write(plain)
            digest.update(packed)
    return digest.hexdigest()


def drain(open_it: Callable[[], BinaryIO | gzip.GzipFile]) -> float:
    began = time.monotonic()
    with open_it() as stream:
        while stream.read(MIB):
            pass
    return time.monotonic() - began


def upload(file: Path) -> float:
    cloud = Cloud(through_proxy=True)
    image = cloud.call("POST", "image", "/v2/images", {"disk_format": "raw", "container_format": "bare"})["id"]
    began = time.monotonic()
    with file.open("rb") as content:
        cloud.call("PUT", "image", f"/v2/images/{image}/file", data=iter(partial(content.read, MIB), b""),
                   headers={"Content-Type": "application/octet-stream"})
    seconds = time.monotonic() - began
    cloud.call("DELETE", "image", f"/v2/images/{image}")
    return seconds


def run_upi(source: dict[str, str], upi: Path, folder: Path) -> float:
    cluster.create(folder)
    inventory = yaml.safe_load((folder / "inventory.yaml").read_text())
    inventory["all"]["hosts"]["localhost"] |= {"os_image_rhcos": "timed", "os_image_source": source}
    (folder / "inventory.yaml").write_text(yaml.safe_dump(inventory))
    cost = measure([str(upi), "up", "image"], folder / "upi.log", lab_environment())
    print(f"upi's peak memory: {cost.peak_mb:.0f} MB", file=sys.stderr)
    measure([str(upi), "down", "--yes"], folder / "upi.log", lab_environment())
    return cost.seconds


def main() -> None:
    parser = rounds.parser("image", __doc__, 3)
    parser.add_argument("--megabytes", type=int, default=1200, metavar="MB", help="when packed (default 1200)")
    args = parser.parse_args()
    rounds.prepare(args)
    site = Path(tempfile.mkdtemp(prefix="upi-bench-"))
    try:
        sha256 = make_image(site, args.megabytes)
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=str(site)))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/image.gz"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        rounds.compare(args, {
            "upi": partial(run_upi, {"url": url, "sha256": sha256, "disk_format": "raw"}),
            "download": lambda *_: drain(lambda: direct.open(url)),
            "decompression": lambda *_: drain(lambda: gzip.GzipFile(site / "image.gz")),
            "upload": lambda *_: upload(site / "image"),
        })
    finally:
        shutil.rmtree(site)


if __name__ == "__main__":
    main()
