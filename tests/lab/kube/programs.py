"""Fetch Kubernetes and etcd, and print their folder.

The slow tier runs this where no lab was ever installed, so it may import only the standard library.
"""

import fcntl
import subprocess
import sys

from kube import paths

BIN = paths.KUBE_PREFIX / "bin"
PACKAGES = ["kubernetes-server=1.34", "kubernetes-client=1.34", "kubernetes-node=1.34", "etcd=3.4"]
PROGRAMS = ["etcd", "etcdctl", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet"]


def fetch_programs() -> None:
    paths.CACHE.mkdir(parents=True, exist_ok=True)
    with (paths.CACHE / "kube.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not all((BIN / name).exists() for name in PROGRAMS):
            print("lab: installing Kubernetes and etcd", file=sys.stderr)
            create = ["micromamba", "create", "-qy", "-p", str(paths.KUBE_PREFIX), "--override-channels"]
            subprocess.run([*create, "-c", "conda-forge", *PACKAGES], check=True, stdout=sys.stderr)


if __name__ == "__main__":
    fetch_programs()
    print(BIN)
